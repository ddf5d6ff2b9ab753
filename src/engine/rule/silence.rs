//! The `silence` function: one `offline` event when a device has been quiet for a time, one `online` when it is back.

use serde_json::json;

use crate::engine::runtime::availability::BACKLOG_WAIT;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Operator;
use crate::engine::schema::{CHECK, Due, Entry, OFFLINE, RECHECK};
use crate::function::Expiry;
use crate::model::record::Urgency;
use crate::model::time::Span;
use crate::plan::SilenceSpec;
use crate::storage::Result;

/// An online device has the `CHECK` or the `RECHECK` timer, and an offline device has the `OFFLINE` value.
pub(super) struct Silence {
    after: Span,
    /// Sorted, for binary search.
    expected: Vec<String>,
}

fn report(context: &mut Context, state: &str) -> Result<()> {
    context.emit_data(Urgency::Event, context.timing_now(), json!({ "state": state }))
}

impl Silence {
    pub fn new(spec: &SilenceSpec) -> Silence {
        let mut expected = spec.expected.clone();
        expected.sort_unstable();
        Silence { after: spec.after, expected }
    }

    fn expects(&self, device: &str) -> bool {
        self.expected.binary_search_by(|name| name.as_str().cmp(device)).is_ok()
    }

    /// Sets the timer unless it is already set early enough, and returns whether this call set it. The timer is not
    /// moved for every reading. Instead, `on_timer` checks how long the device has been quiet.
    fn watch(&self, context: &mut Context) -> bool {
        let latest = context.now() + self.after;
        let is_watched = matches!(context.timer(CHECK), Some(Due::Gateway(time)) if time <= latest);
        if !is_watched {
            context.set_timer(CHECK, Some(Due::Gateway(latest)));
            context.set_timer(RECHECK, None);
        }
        !is_watched
    }
}

impl Operator for Silence {
    fn watches_arrivals(&self) -> bool {
        true
    }

    fn expected(&self) -> &[String] {
        &self.expected
    }

    fn on_start(&self, context: &mut Context) {
        if context.usage().is_empty() && context.timer(RECHECK).is_none() {
            self.watch(context);
        }
    }

    fn on_arrival(&self, context: &mut Context) -> Result<()> {
        context.note_input();
        if self.watch(context) && context.write_entry(&context.slot_key(OFFLINE), None)?.is_some() {
            report(context, "online")?;
        }
        Ok(())
    }

    /// A shorter `after` must not wait for the old timer. `on_timer` works the deadline out again.
    fn on_reconfigured(&self, context: &mut Context) -> Result<()> {
        if context.timer(CHECK).or(context.timer(RECHECK)).is_some() {
            context.set_timer(RECHECK, None);
            context.set_timer(CHECK, Some(Due::Gateway(context.now())));
        }
        Ok(())
    }

    /// An outage starts the wait again, since it may have hidden a reading. It does so only once, or a gateway that
    /// reconnects every night would never report a device that has a day to answer.
    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()> {
        let now = context.now();
        let brief = self.after.min(BACKLOG_WAIT);
        let Some(quiet_since) = context.quiet_since() else {
            let is_brief = context.deaf_since().is_some_and(|since| now - since < brief);
            context
                .set_timer(if name == RECHECK && is_brief { RECHECK } else { CHECK }, Some(Due::Gateway(now + brief)));
            return Ok(());
        };
        // The timer is late if it ran out while the gateway was down.
        let has_waited_again = name == RECHECK && matches!(due, Due::Gateway(due) if quiet_since - due < brief);
        let deadline = quiet_since + if has_waited_again { brief } else { self.after };
        if deadline > now {
            let is_after_outage = context.last_input() < Some(quiet_since);
            context.set_timer(if is_after_outage { RECHECK } else { CHECK }, Some(Due::Gateway(deadline)));
        } else if context.has_event_time() || self.expects(context.key()) {
            context
                .write_entry(&context.slot_key(OFFLINE), Some(Entry { value: true.into(), bytes: 1, expires: None }))?;
            report(context, "offline")?;
        }
        Ok(())
    }

    fn expires_after(&self, context: &Context) -> Option<Span> {
        let default = || context.rule.spec.expire_after.unwrap_or(context.forget_after());
        Some(if self.expects(context.key()) { Span(i64::MAX) } else { default() })
    }

    /// No `online` can follow for a device that the rule no longer watches, and upstream must not wait for one.
    fn on_expire(&self, context: &mut Context, why: Expiry) -> Result<()> {
        if why == Expiry::Removed && !context.usage().is_empty() {
            report(context, "expired")?;
        }
        Ok(())
    }
}

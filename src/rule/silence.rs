//! The `silence` function: one `offline` event when a device has been quiet for a time, one `online` when it is back.

use serde_json::json;

use super::Logic;
use crate::engine::{Context, Due};
use crate::record::Body;
use crate::state::Result;
use crate::time::Span;

const CHECK: &str = "check";

/// A device that is online has the timer, and one that is offline has an empty row.
pub(super) struct Silence {
    pub after: Span,
}

fn report(context: &mut Context, state: &str) {
    let event = Body::Event {
        rule: context.rule.spec.name.clone(),
        source: context.source().map(|source| source.name.clone()),
        key: context.key.into(),
        time: context.world.root.clock.wall().as_event_time(),
        data: json!({ "state": state }),
    };
    context.world.emit(event, context.world.by_gateway_clock());
}

impl Logic for Silence {
    fn watches_arrivals(&self) -> bool {
        true
    }

    fn on_arrival(&self, context: &mut Context) -> Result<()> {
        // The timer is not moved for every reading; it looks at the device when it fires.
        let latest = context.world.now() + self.after;
        if matches!(context.timer(CHECK), Some(Due::Gateway(at)) if at <= latest) {
            return Ok(());
        }
        context.set_timer(CHECK, Some(Due::Gateway(latest)));
        let offline = context.rows();
        if context.world.state.rows.get(&offline)?.is_some() {
            context.world.state.rows.delete(&offline)?;
            report(context, "online");
        }
        Ok(())
    }

    fn on_timer(&self, context: &mut Context, _: &str, _: Due) -> Result<()> {
        let now = context.world.now();
        let deadline = context.quiet_since().unwrap_or(now) + self.after;
        if deadline > now {
            context.set_timer(CHECK, Some(Due::Gateway(deadline)));
        } else {
            context.world.state.rows.put(&context.rows(), Vec::new());
            report(context, "offline");
        }
        Ok(())
    }
}

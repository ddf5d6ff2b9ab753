//! The `threshold` function: raises an alarm when a field stays beyond a limit, and clears the alarm when the field is
//! back inside the limit by the hysteresis.

pub(super) mod schema;
mod settings;

use schema::{ALARM, Run, STATE, Side, State};
use serde_json::{Value, json};

use super::{Call, Expiry, Function, Outcome, Sample, reaches};
use crate::model::reading::Reading;
use crate::model::time::{EventTime, Span};

pub(super) use schema::Threshold;

/// Emits an event about the stored alarm, if there is one.
fn report(call: &mut dyn Call, state: &str, value: Option<f64>) -> Outcome {
    let Some(Value::Object(mut data)) = call.get(ALARM)? else { return Ok(()) };
    data.extend([("state".into(), state.into()), ("value".into(), value.into())]);
    call.alarm(data.into())
}

impl Threshold {
    /// The limit, and how far the value is beyond it.
    fn excess(&self, side: Side, value: f64) -> Option<(f64, f64)> {
        match side {
            Side::Above => self.above.map(|limit| (limit, value - limit)),
            Side::Below => self.below.map(|limit| (limit, limit - value)),
        }
    }

    /// Stores the alarm's field, side and limit, for [`report`].
    fn save_alarm(&self, call: &mut dyn Call, side: Side) -> Outcome {
        let limit = self.excess(side, 0.0).map(|(limit, _)| limit);
        call.set(ALARM, json!({ "field": self.field, "side": side, "limit": limit }), None)
    }

    /// Raises or clears the alarm for the newest reading, and returns the run that the reading is part of.
    fn judge(&self, call: &mut dyn Call, mut run: Option<Run>, value: f64, time: EventTime) -> Outcome<Option<Run>> {
        if let Some(Run { side, is_raised: true, .. }) = run {
            let is_same_field = call.get(ALARM)?.is_some_and(|alarm| alarm["field"] == self.field);
            if is_same_field && let Some((limit, excess)) = self.excess(side, value) {
                if !reaches(-excess, self.hysteresis, limit) {
                    return Ok(run);
                }
                self.save_alarm(call, side)?;
                report(call, "cleared", Some(value))?;
            } else {
                // The settings have changed, and don't have the alarm's field or limit.
                report(call, "expired", None)?;
            }
            call.remove(ALARM)?;
            run = None;
        }
        let Some(side) = self.side_of(value) else { return Ok(None) };
        let since = match run {
            Some(run) if run.side == side => run.since,
            _ => time,
        };
        let is_raised = (time - since).max(Span::ZERO) >= self.hold;
        if is_raised {
            self.save_alarm(call, side)?;
            report(call, "raised", Some(value))?;
        }
        Ok(Some(Run { side, since, is_raised }))
    }

    fn side_of(&self, value: f64) -> Option<Side> {
        let is_beyond = |side: &Side| self.excess(*side, value).is_some_and(|(_, excess)| excess > 0.0);
        [Side::Above, Side::Below].into_iter().find(is_beyond)
    }
}

impl Function for Threshold {
    fn takes(&self, reading: &Reading) -> bool {
        reading.number(&self.field).is_some()
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let Some(value) = sample.reading.number(&self.field) else { return Ok(()) };
        let position = sample.position();
        let (newest, run) = call.load::<State>(STATE)?.unwrap_or((position, None));
        if sample.is_overtaken_in_group(call)? || position.is_behind(newest) {
            // An out-of-order reading neither raises nor clears the alarm, but may show that the run was interrupted.
            let Some(run) = run else { return Ok(()) };
            let is_interrupted = run.since <= position.time() && self.side_of(value) != Some(run.side);
            if is_interrupted && !run.is_raised {
                call.save(STATE, &(newest, Some(Run { since: newest.time(), ..run })))?;
            }
            return Ok(());
        }
        // Times of different epochs aren't comparable, so a new epoch ends a run that hasn't raised the alarm.
        let run = run.filter(|run| run.is_raised || !position.is_new_epoch_since(newest));
        let run = self.judge(call, run, value, position.time())?;
        call.save(STATE, &(position, run))
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }

    /// Reports a raised alarm as `expired`: no `cleared` can follow, and upstream must not wait for one.
    fn on_expire(&self, call: &mut dyn Call, why: Expiry) -> Outcome {
        if why == Expiry::EndOfInput { Ok(()) } else { report(call, "expired", None) }
    }
}

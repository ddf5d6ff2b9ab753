//! The `threshold` function: an alarm when a field stays beyond a limit, and one when it is well back.

pub(super) mod schema;
mod settings;

use schema::{ALARM, Run, STATE, Side, State};
use serde_json::{Value, json};

use super::{Call, Expiry, Function, Outcome, Sample, reaches};
use crate::model::reading::Reading;
use crate::model::time::{EventTime, Span};

pub(super) use schema::Threshold;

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

    fn describe(&self, call: &mut dyn Call, side: Side) -> Outcome {
        let about =
            json!({ "field": self.field, "side": side, "limit": self.excess(side, 0.0).map(|(limit, _)| limit) });
        call.set(ALARM, about, None)
    }

    fn judge(&self, call: &mut dyn Call, mut run: Option<Run>, value: f64, time: EventTime) -> Outcome<Option<Run>> {
        if let Some(Run { side, is_raised: true, .. }) = run {
            let is_same_field = call.get(ALARM)?.is_some_and(|about| about["field"] == self.field);
            match self.excess(side, value).filter(|_| is_same_field) {
                Some((limit, excess)) if !reaches(-excess, self.hysteresis, limit) => return Ok(run),
                Some(_) => self.describe(call, side).and_then(|()| report(call, "cleared", Some(value)))?,
                None => report(call, "expired", None)?,
            }
            call.remove(ALARM)?;
            run = None;
        }
        let Some(side) = self.side_of(value) else { return Ok(None) };
        let since = run.filter(|run| run.side == side).map_or(time, |run| run.since);
        let is_raised = (time - since).max(Span::ZERO) >= self.hold;
        if is_raised {
            self.describe(call, side).and_then(|()| report(call, "raised", Some(value)))?;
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
            // It says nothing of the present, but may show that the run was broken.
            let is_break =
                |run: &Run| !run.is_raised && run.since <= position.2 && self.side_of(value) != Some(run.side);
            let Some(run) = run.filter(is_break) else { return Ok(()) };
            return call.save(STATE, &(newest, Some(Run { since: newest.2, ..run })));
        }
        let run = run.filter(|run| run.is_raised || !position.is_after_a_break(newest));
        let run = self.judge(call, run, value, position.2)?;
        call.save(STATE, &(position, run))
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }

    /// No `cleared` can follow, and upstream must not wait for one.
    fn on_expire(&self, call: &mut dyn Call, why: Expiry) -> Outcome {
        if why == Expiry::EndOfInput { Ok(()) } else { report(call, "expired", None) }
    }
}

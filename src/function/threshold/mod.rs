//! The `threshold` function: raises an alarm when a field stays beyond a limit, and clears the alarm when the field is
//! back inside the limit by the hysteresis.
//!
//! A value holds until the next one. So a run that lasts for `for` raises the alarm at that time, whether a timer finds
//! that out or a later reading does.

pub(super) mod schema;
mod settings;

use schema::{ALARM, Excess, Limit, PENDING, Run, STATE, Side, State, TIMER};
use serde_json::{Value, json};

use super::{Call, Expiry, Failure, Function, Outcome, Sample, Timing, Wait, reaches};
use crate::model::reading::{Reading, Stamp};
use crate::model::time::{EventTime, Mono, Span};
use crate::model::value::Operand;

pub(super) use schema::Threshold;

/// After an outage, the gateway listens this long at most before a timer raises an alarm. The reading that ended the
/// run may be waiting at the broker.
const CATCH_UP: Span = Span::seconds(30);

/// The timer waits this much longer at most, so that a reading which is due at the same moment comes first.
const JITTER: Span = Span(500);

/// A smaller difference between two clocks may be delay.
const MIN_STEP: Span = Span::seconds(5);

/// Emits an event about the stored alarm, if there is one.
fn report(call: &mut dyn Call, timing: Timing, state: &str, value: Option<f64>) -> Outcome {
    let Some(Value::Object(mut data)) = call.get(ALARM)? else { return Ok(()) };
    data.extend([("state".into(), state.into()), ("value".into(), value.into())]);
    call.alarm_at(timing, data.into())
}

fn report_expired(call: &mut dyn Call) -> Outcome {
    let now = call.timing();
    report(call, now, "expired", None)
}

/// Stores the alarm's field, side and limit, for [`report`].
fn save_alarm(call: &mut dyn Call, field: &str, side: Side, limit: f64) -> Outcome {
    call.set(ALARM, json!({ "field": field, "side": side, "limit": limit }), None)
}

fn raise(call: &mut dyn Call, run: &mut Run, excess: &Excess) -> Outcome {
    stop_waiting(call)?;
    run.is_raised = true;
    save_alarm(call, &excess.field, run.side, excess.limit)?;
    report(call, excess.timing, "raised", Some(excess.value))
}

fn stop_waiting(call: &mut dyn Call) -> Outcome {
    call.cancel_timer(TIMER);
    call.remove(PENDING)
}

/// The earliest gateway time at which a reading with this time can have been measured.
fn measured_at(call: &dyn Call, time: EventTime) -> Option<Mono> {
    let reception = call.reception()?;
    let age = call.now().as_event_time() - time + reception.skew.max(Span::ZERO);
    Some(reception.now - age.max(Span::ZERO))
}

/// How far the clock has jumped forward since the pending value, if more time lies between that and `time` than can
/// have passed.
fn clock_step(call: &mut dyn Call, time: EventTime) -> Outcome<Option<Span>> {
    let Some(Excess { timing, measured: Some(measured), .. }) = call.load(PENDING)? else { return Ok(None) };
    let Some(reception) = call.reception() else { return Ok(None) };
    let step = (time - timing.time) - (reception.now - measured);
    Ok((step > MIN_STEP).then_some(step))
}

/// Moves a waiting run along with a step ahead of the gateway's clock, if its times are from that. Returns whether it
/// has.
fn follow_step(call: &mut dyn Call, run: &mut Run, sample: &Sample) -> Outcome<bool> {
    if sample.reading.stamp != Stamp::Arrival {
        return Ok(false);
    }
    let (Some(step), Some(mut excess)) = (clock_step(call, sample.time())?, call.load::<Excess>(PENDING)?) else {
        return Ok(false);
    };
    run.since = run.since + step;
    excess.timing.time = excess.timing.time + step;
    call.save(PENDING, &excess).map(|()| true)
}

impl Side {
    /// How far a value is beyond a limit on this side.
    fn distance(self, value: f64, limit: f64) -> f64 {
        match self {
            Side::Above => value - limit,
            Side::Below => limit - value,
        }
    }
}

impl Threshold {
    fn setting(&self, side: Side) -> Option<&Limit> {
        match side {
            Side::Above => self.above.as_ref(),
            Side::Below => self.below.as_ref(),
        }
    }

    /// Absent if the side has no limit, or its expression is unknown for this reading.
    fn limit(&self, side: Side, reading: &Reading) -> Option<f64> {
        match self.setting(side)? {
            Limit::Fixed(limit) => Some(*limit),
            Limit::Computed(expression) => expression.evaluate(|name| reading.operand(name)).float(),
        }
    }

    /// The side and the limit that a value is beyond.
    fn crossed_limit(&self, value: f64, reading: &Reading) -> Option<(Side, f64)> {
        let mut limits =
            [Side::Above, Side::Below].into_iter().filter_map(|side| Some((side, self.limit(side, reading)?)));
        limits.find(|(side, limit)| side.distance(value, *limit) > 0.0)
    }

    /// Whether the settings still have the field and the side of the stored alarm.
    fn can_clear(&self, call: &mut dyn Call, side: Side) -> Outcome<bool> {
        Ok(self.setting(side).is_some() && call.get(ALARM)?.is_some_and(|alarm| alarm["field"] == self.field))
    }

    /// The last value of a waiting run, unless the settings have changed so that it is no longer beyond a limit.
    fn pending(&self, call: &mut dyn Call, side: Side) -> Outcome<Option<Excess>> {
        let Some(mut excess) = call.load::<Excess>(PENDING)? else { return Ok(None) };
        match self.setting(side) {
            None => return Ok(None),
            Some(Limit::Fixed(limit)) => excess.limit = *limit,
            Some(Limit::Computed(_)) => {}
        }
        Ok((excess.field == self.field && side.distance(excess.value, excess.limit) > 0.0).then_some(excess))
    }

    /// Raises the alarm of a run whose last value has held until the end of `for`.
    fn raise_held(&self, call: &mut dyn Call, run: &mut Run) -> Outcome {
        let Some(mut excess) = self.pending(call, run.side)? else { return Ok(()) };
        excess.timing.time = excess.timing.time.max(run.since + self.hold);
        raise(call, run, &excess)?;
        run.raised_ahead = Some(excess.timing.time);
        Ok(())
    }

    /// Raises the alarm of a waiting run if a reading shows that `for` has ended, before the timer could.
    fn catch_up(&self, call: &mut dyn Call, run: &mut Run, sample: &Sample) -> Outcome {
        if run.is_raised || sample.time() <= run.since + self.hold {
            return Ok(());
        }
        // A device's stamps may run ahead for other reasons, so they count, but no value is taken to hold across them.
        if clock_step(call, sample.time())?.is_none() { self.raise_held(call, run) } else { Ok(()) }
    }

    /// Fails if a limit is text, such as a label with its unit. The alarm would never be raised.
    fn check_limits(&self, reading: &Reading) -> Outcome {
        for limit in [&self.above, &self.below] {
            if let Some(Limit::Computed(expression)) = limit
                && let Operand { number: None, text: Some(text) } = expression.evaluate(|name| reading.operand(name))
            {
                return Err(Failure(format!("the limit `{}` is {text:?}, which is no number", expression.text())));
            }
        }
        Ok(())
    }

    /// Sets the timer of a waiting run whose newest reading has this time.
    fn wait(&self, call: &mut dyn Call, run: &Run, newest: EventTime) -> Outcome {
        let left = (run.since + self.hold - newest).min(self.hold);
        call.set_timer(TIMER, Wait::For(left + JITTER.min(self.hold / 10)))
    }

    /// Ends a raised alarm if the value is back by the hysteresis, and returns whether the alarm has ended.
    fn try_clear(&self, call: &mut dyn Call, run: &Run, value: f64, sample: &Sample) -> Outcome<bool> {
        // A timer can be ahead of a delayed reading, but an alarm must not end before it began.
        let timing = Timing { time: sample.time().max(run.raised_ahead.unwrap_or(EventTime::MIN)), ..sample.timing };
        if self.can_clear(call, run.side)? {
            let limit = match self.limit(run.side, sample.reading) {
                Some(limit) => limit,
                None => call.get(ALARM)?.and_then(|alarm| alarm["limit"].as_f64()).unwrap_or(value),
            };
            if !reaches(-run.side.distance(value, limit), self.hysteresis, limit) {
                return Ok(false);
            }
            save_alarm(call, &self.field, run.side, limit)?;
            report(call, timing, "cleared", Some(value))?;
        } else {
            report(call, timing, "expired", None)?;
        }
        call.remove(ALARM)?;
        Ok(true)
    }

    /// Raises or clears the alarm for the newest reading, and returns the run that the reading is part of.
    fn judge(&self, call: &mut dyn Call, mut run: Option<Run>, value: f64, sample: &Sample) -> Outcome<Option<Run>> {
        let time = sample.time();
        if let Some(run) = &mut run {
            self.catch_up(call, run, sample)?;
        }
        if let Some(raised) = run.filter(|run| run.is_raised) {
            if !self.try_clear(call, &raised, value, sample)? {
                return Ok(Some(Run { raised_ahead: raised.raised_ahead.filter(|raised| *raised > time), ..raised }));
            }
            run = None;
        }
        let Some((side, limit)) = self.crossed_limit(value, sample.reading) else {
            if run.is_some() {
                stop_waiting(call)?;
            }
            return Ok(None);
        };
        let since = run.filter(|run| run.side == side).map_or(time, |run| run.since);
        let mut run = Run { side, since, is_raised: false, raised_ahead: None };
        let excess = Excess {
            field: self.field.clone(),
            value,
            limit,
            timing: sample.timing,
            measured: measured_at(call, time),
        };
        if (time - since).max(Span::ZERO) >= self.hold {
            raise(call, &mut run, &excess)?;
        } else if sample.window.is_none() {
            // A window's figure says nothing about the time after it, so only a reading's value holds.
            call.save(PENDING, &excess)?;
            self.wait(call, &run, time)?;
        }
        Ok(Some(run))
    }
}

impl Function for Threshold {
    fn takes(&self, reading: &Reading) -> bool {
        reading.number(&self.field).is_some()
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let Some(value) = sample.reading.number(&self.field) else { return Ok(()) };
        self.check_limits(sample.reading)?;
        let position = sample.position();
        let (newest, mut run) = call.load::<State>(STATE)?.unwrap_or((position, None));
        if sample.is_overtaken_in_group(call)? || position.is_behind(newest) {
            // A calm reading can end an alarm only in the past, so a little disorder is not worth a look.
            let is_backlog = call.watermark().is_none_or(|watermark| sample.time() <= watermark);
            if is_backlog || self.crossed_limit(value, sample.reading).is_some() {
                call.look_back(sample.time())?;
            }
            // An out-of-order reading neither raises nor clears the alarm, but may show that the run was interrupted.
            let Some(run) = run.filter(|run| !run.is_raised && run.since <= position.time()) else { return Ok(()) };
            if self.crossed_limit(value, sample.reading).is_none_or(|(side, _)| side != run.side) {
                let run = Run { since: newest.time(), ..run };
                call.save(STATE, &(newest, Some(run)))?;
                self.wait(call, &run, newest.time())?;
            }
            return Ok(());
        }
        let has_stepped = match &mut run {
            Some(run) if !run.is_raised => follow_step(call, run, sample)?,
            _ => false,
        };
        // Times of different epochs aren't comparable, so any other new epoch ends a run that hasn't raised the alarm.
        if position.is_new_epoch_since(newest) && !has_stepped {
            stop_waiting(call)?;
            run = run.filter(|run| run.is_raised).map(|run| Run { raised_ahead: None, ..run });
        }
        let run = self.judge(call, run, value, sample)?;
        call.save(STATE, &(position, run))
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }

    /// The field has another value now, so the last one that counted no longer holds.
    fn on_passed_over(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let Some((newest, Some(mut run))) = call.load::<State>(STATE)? else { return Ok(()) };
        if run.is_raised || !sample.position().follows(newest) {
            return Ok(());
        }
        follow_step(call, &mut run, sample)?;
        self.catch_up(call, &mut run, sample)?;
        stop_waiting(call)?;
        call.save(STATE, &(newest, Some(run)))
    }

    fn on_timer(&self, call: &mut dyn Call, _: &str) -> Outcome {
        let Some((newest, Some(mut run))) = call.load::<State>(STATE)? else { return Ok(()) };
        match call.reception().and_then(|reception| reception.listening_for) {
            None => return call.set_timer(TIMER, Wait::For(CATCH_UP)),
            Some(listened) if listened < CATCH_UP.min(self.hold) => {
                return call.set_timer(TIMER, Wait::For(CATCH_UP.min(self.hold) - listened));
            }
            Some(_) => {}
        }
        self.raise_held(call, &mut run)?;
        call.save(STATE, &(newest, Some(run)))
    }

    fn on_reconfigured(&self, call: &mut dyn Call) -> Outcome {
        let Some((newest, Some(run))) = call.load::<State>(STATE)? else { return Ok(()) };
        if run.is_raised {
            if self.can_clear(call, run.side)? {
                return Ok(());
            }
            report_expired(call)?;
            call.remove(ALARM)?;
        } else if call.get(PENDING)?.is_none() {
            return Ok(());
        } else if self.pending(call, run.side)?.is_some() {
            // `for` may have changed.
            return self.wait(call, &run, newest.time());
        }
        stop_waiting(call)?;
        call.save(STATE, &(newest, None::<Run>))
    }

    /// Reports a raised alarm as `expired`: no `cleared` can follow, and upstream must not wait for one.
    fn on_expire(&self, call: &mut dyn Call, why: Expiry) -> Outcome {
        if why == Expiry::EndOfInput { Ok(()) } else { report_expired(call) }
    }
}

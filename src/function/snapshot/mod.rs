//! The `snapshot` function: the readings around the moment at which a condition became true.
//!
//! Readings are buffered in a map, in time order. They are judged in that order once the watermark has passed them, so
//! the order of arrival makes no difference. A reading is dropped when no snapshot can reach back to it.

pub(super) mod schema;
mod settings;

use schema::{Buffered, HOLDING, PROGRESS, Progress, READINGS, TIMER, TRIGGERS, Trigger, key};
use serde_json::{Value, json};

use super::{Call, Collection, Function, Outcome, Sample, Slot, Wait};
use crate::model::reading::Reading;
use crate::model::time::EventTime;

pub(super) use schema::Snapshot;

/// A map's first entry whose key is `from` or later.
fn first_from<T: serde::de::DeserializeOwned>(
    call: &mut dyn Call,
    map: &str,
    from: &str,
) -> Outcome<Option<(String, T)>> {
    let Some((key, value)) = call.entries(map, from, 1)?.pop() else { return Ok(None) };
    Ok(Some((key, serde_json::from_value(value)?)))
}

fn oldest_reading(call: &mut dyn Call) -> Outcome<Option<(String, Buffered)>> {
    first_from(call, READINGS, "")
}

fn reading_after(call: &mut dyn Call, key: &str) -> Outcome<Option<(String, Buffered)>> {
    // Keys have one length, so a key with a suffix sorts between that key and the next.
    first_from(call, READINGS, &format!("{key}+"))
}

impl Buffered {
    fn time(&self) -> EventTime {
        self.0.time
    }

    fn meets_condition(&self) -> bool {
        self.2 == Some(true)
    }

    fn into_item(self) -> Option<Value> {
        self.3
    }
}

impl Progress {
    fn first_unjudged(&self, call: &mut dyn Call) -> Outcome<Option<(String, Buffered)>> {
        match &self.judged {
            Some((key, _)) => reading_after(call, key),
            None => oldest_reading(call),
        }
    }

    /// Judges the readings up to `up_to`. A reading becomes a trigger if it turns the condition true for its device.
    fn judge(&mut self, call: &mut dyn Call, up_to: EventTime) -> Outcome {
        let mut next = self.first_unjudged(call)?;
        while let Some((key, buffered)) = next.take_if(|(_, buffered)| buffered.time() <= up_to) {
            let Buffered(timing, device, truth, _) = buffered;
            let holding = Slot::Entry(HOLDING, &device);
            match truth {
                Some(true) if call.get(holding)?.is_none() => {
                    call.save(holding, &())?;
                    call.save(Slot::Entry(TRIGGERS, &key), &(timing, &device))?;
                }
                Some(false) => call.remove(holding)?,
                _ => {}
            }
            self.judged = Some((key, timing.time));
            next = self.first_unjudged(call)?;
        }
        if self.suspect.is_some_and(|suspect| suspect <= up_to) {
            // The suspect has been judged, so find the next reading that meets the condition.
            while let Some((key, _)) = next.take_if(|(_, buffered)| !buffered.meets_condition()) {
                next = reading_after(call, &key)?;
            }
            self.suspect = next.map(|(_, buffered)| buffered.time());
        }
        Ok(())
    }

    /// Drops the oldest readings until there is room for `buffered`, and for the entries that judging it may add.
    fn make_room(&mut self, call: &mut dyn Call, buffered: &Value) -> Outcome {
        while !call.has_room_for(buffered)
            && let Some((key, oldest)) = oldest_reading(call)?
        {
            self.judge(call, oldest.time())?;
            self.dropped = self.dropped.max(Some(oldest.time()));
            call.remove(Slot::Entry(READINGS, &key))?;
        }
        Ok(())
    }
}

impl Snapshot {
    fn send(&self, call: &mut dyn Call, progress: &Progress, (timing, device): Trigger) -> Outcome {
        let start = timing.time - self.before;
        let end = timing.time + self.after;
        let mut readings = Vec::new();
        let mut next = first_from::<Buffered>(call, READINGS, &key(start, 0))?;
        while let Some((key, buffered)) = next.take_if(|(_, buffered)| buffered.time() <= end) {
            readings.extend(buffered.into_item());
            next = reading_after(call, &key)?;
        }
        let mut data = json!({ "device": device, "count": readings.len() });
        data["readings"] = readings.into();
        if next.is_none() && call.watermark().is_some_and(|watermark| watermark < end || watermark == EventTime::MAX) {
            data["idle"] = true.into();
        }
        if progress.dropped.is_some_and(|dropped| dropped >= start) {
            data["truncated"] = true.into();
        }
        call.emit_at(timing, data)
    }

    /// Treats the readings up to `up_to` as complete: judges them, sends a snapshot that is due, and sets the timer.
    fn advance(&self, call: &mut dyn Call, mut progress: Progress, up_to: EventTime) -> Outcome {
        progress.judge(call, up_to)?;
        let mut trigger = first_from::<Trigger>(call, TRIGGERS, "")?;
        // A call sends at most one snapshot. The timer causes another call for the next.
        if let Some((key, due)) = trigger.take_if(|(_, (timing, _))| timing.time + self.after <= up_to) {
            self.send(call, &progress, due)?;
            call.remove(Slot::Entry(TRIGGERS, &key))?;
            trigger = first_from(call, TRIGGERS, "")?;
        }
        let trigger_time = trigger.map(|(_, (timing, _))| timing.time);
        let judged_time = progress.judged.as_ref().map(|(_, time)| *time);
        let keep_from = trigger_time.or(judged_time).unwrap_or(EventTime::MIN) - self.before;
        while let Some((key, oldest)) = oldest_reading(call)?
            && oldest.time() < keep_from
        {
            call.remove(Slot::Entry(READINGS, &key))?;
        }
        let snapshot_end = trigger_time.map(|time| time + self.after);
        match [progress.suspect, snapshot_end].into_iter().flatten().min() {
            Some(due) => call.set_timer(TIMER, Wait::WatermarkOrIdle(due))?,
            None => call.cancel_timer(TIMER),
        }
        call.save(PROGRESS, &progress)
    }
}

impl Function for Snapshot {
    fn takes(&self, reading: &Reading) -> bool {
        self.fields.as_ref().is_none_or(|names| reading.has_any(names))
            || self.when.evaluate(|name| reading.operand(name)).truth().is_some()
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        let truth = self.when.evaluate(|name| sample.reading.operand(name)).truth();
        let item = sample.to_item(self.fields.as_deref());
        let mut progress = call.load::<Progress>(PROGRESS)?.unwrap_or_default();
        if progress.epoch != call.epoch() {
            // Every snapshot was sent when the previous epoch ended.
            call.clear(Collection::Map(READINGS))?;
            progress = Progress { epoch: call.epoch(), ..Progress::default() };
        }
        progress.arrivals = progress.arrivals.wrapping_add(1);
        // A window's key doesn't depend on its arrival, so that a revision replaces the earlier record.
        let arrival = if sample.window.is_some() { 0 } else { progress.arrivals };
        let key = key(sample.time(), arrival);
        if truth == Some(true) && progress.judged.as_ref().is_none_or(|(judged_key, _)| key > *judged_key) {
            progress.suspect = Some(progress.suspect.map_or(sample.time(), |suspect| suspect.min(sample.time())));
        }
        let buffered = serde_json::to_value(Buffered(sample.timing, sample.reading.device.clone(), truth, item))?;
        progress.make_room(call, &buffered)?;
        call.set(Slot::Entry(READINGS, &key), buffered, None)?;
        let watermark = call.watermark().unwrap_or(EventTime::MIN);
        self.advance(call, progress, watermark)
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }

    fn on_timer(&self, call: &mut dyn Call, _: &str) -> Outcome {
        let progress = call.load(PROGRESS)?.unwrap_or_default();
        let time = call.timing().time;
        self.advance(call, progress, time)
    }
}

//! The `snapshot` function: the readings around the moment at which a condition became true.
//!
//! Readings wait in a map, in the order of their times. They are judged in that order once the watermark has passed
//! them, so the order of arrival makes no difference, and are dropped when no snapshot can reach back to them.

pub(super) mod schema;
mod settings;

use schema::{Buffered, HOLDING, PROGRESS, Progress, READINGS, TIMER, TRIGGERS, Trigger, key};
use serde_json::{Value, json};

use super::{Call, Collection, Function, Outcome, Sample, Slot, Wait};
use crate::model::reading::Reading;
use crate::model::time::EventTime;

pub(super) use schema::Snapshot;

fn first_from<T: serde::de::DeserializeOwned>(
    call: &mut dyn Call,
    map: &str,
    from: &str,
) -> Outcome<Option<(String, T)>> {
    let Some((key, value)) = call.entries(map, from, 1)?.pop() else { return Ok(None) };
    Ok(Some((key, serde_json::from_value(value)?)))
}

fn next_reading(call: &mut dyn Call, after: Option<&str>) -> Outcome<Option<(String, Buffered)>> {
    first_from(call, READINGS, &after.map(|key| format!("{key}+")).unwrap_or_default())
}

impl Progress {
    fn unjudged(&self, call: &mut dyn Call) -> Outcome<Option<(String, Buffered)>> {
        next_reading(call, self.judged.as_ref().map(|(key, _)| key.as_str()))
    }

    fn judge(&mut self, call: &mut dyn Call, up_to: EventTime) -> Outcome {
        let mut next = self.unjudged(call)?;
        while let Some((key, Buffered(timing, device, truth, _))) =
            next.take_if(|(_, buffered)| buffered.0.time <= up_to)
        {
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
            next = self.unjudged(call)?;
        }
        if self.suspect.take_if(|suspect| *suspect <= up_to).is_some() {
            while let Some((key, _)) = next.take_if(|(_, buffered)| buffered.2 != Some(true)) {
                next = next_reading(call, Some(&key))?;
            }
            self.suspect = next.map(|(_, buffered)| buffered.0.time);
        }
        Ok(())
    }

    /// Drops the oldest readings until there is room for this one, and for the entries that judging it may add.
    fn make_room(&mut self, call: &mut dyn Call, buffered: &Value) -> Outcome {
        while !call.has_room_for(buffered)
            && let Some((key, oldest)) = next_reading(call, None)?
        {
            self.judge(call, oldest.0.time)?;
            self.dropped = self.dropped.max(Some(oldest.0.time));
            call.remove(Slot::Entry(READINGS, &key))?;
        }
        Ok(())
    }
}

impl Snapshot {
    fn send(&self, call: &mut dyn Call, progress: &Progress, (timing, device): Trigger) -> Outcome {
        let (start, end) = (timing.time - self.before, timing.time + self.after);
        let (mut readings, mut next) = (Vec::new(), first_from::<Buffered>(call, READINGS, &key(start, 0))?);
        while let Some((key, buffered)) = next.take_if(|(_, buffered)| buffered.0.time <= end) {
            readings.extend(buffered.3);
            next = next_reading(call, Some(&key))?;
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

    /// Takes the readings up to a time for complete.
    fn advance(&self, call: &mut dyn Call, mut progress: Progress, up_to: EventTime) -> Outcome {
        progress.judge(call, up_to)?;
        let mut trigger = first_from::<Trigger>(call, TRIGGERS, "")?;
        // One to a call. The timer brings the next.
        if let Some((key, due)) = trigger.take_if(|(_, (timing, _))| timing.time + self.after <= up_to) {
            self.send(call, &progress, due)?;
            call.remove(Slot::Entry(TRIGGERS, &key))?;
            trigger = first_from(call, TRIGGERS, "")?;
        }
        let trigger = trigger.map(|(_, (timing, _))| timing.time);
        let needed =
            trigger.or(progress.judged.as_ref().map(|(_, time)| *time)).unwrap_or(EventTime::MIN) - self.before;
        while let Some((key, _)) = next_reading(call, None)?.filter(|(_, oldest)| oldest.0.time < needed) {
            call.remove(Slot::Entry(READINGS, &key))?;
        }
        match [progress.suspect, trigger.map(|time| time + self.after)].into_iter().flatten().min() {
            Some(next) => call.set_timer(TIMER, Wait::WatermarkOrIdle(next))?,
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
            // The end of the last epoch has sent every snapshot.
            call.clear(Collection::Map(READINGS))?;
            progress = Progress { epoch: call.epoch(), ..Progress::default() };
        }
        progress.arrivals = progress.arrivals.wrapping_add(1);
        // A window's revision takes its place.
        let key = key(sample.time(), if sample.window.is_some() { 0 } else { progress.arrivals });
        if truth == Some(true) && progress.judged.as_ref().is_none_or(|(judged, _)| key > *judged) {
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
        let (progress, time) = (call.load(PROGRESS)?.unwrap_or_default(), call.timing().time);
        self.advance(call, progress, time)
    }
}

//! The `snapshot` function: the readings around the moment at which a condition became true.
//!
//! Readings are buffered in a map, in time order. They are judged in that order once the watermark has passed them, so
//! the order of arrival makes no difference. A reading is dropped when no snapshot can reach back to it.

pub(super) mod schema;
mod settings;

use schema::{Buffered, HOLDING, PROGRESS, Progress, READINGS, TIMER, TRIGGERS, Trigger, is_after, key};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::{Call, Collection, Function, Outcome, Sample, Slot, Wait};
use crate::model::reading::Reading;
use crate::model::time::{EventTime, Span};

pub(super) use schema::Snapshot;

/// A reading without its item.
type Head = Buffered<IgnoredAny>;

/// A map's first entry whose key is `from` or later.
fn first_from<T: DeserializeOwned>(call: &mut dyn Call, map: &str, from: &str) -> Outcome<Option<(String, T)>> {
    let Some(key) = call.keys(map, from, 1)?.pop() else { return Ok(None) };
    Ok(call.load(Slot::Entry(map, &key))?.map(|value| (key, value)))
}

/// Keys have one length, so a key with a suffix sorts between that key and the next.
fn after(key: &str) -> String {
    [key, "+"].concat()
}

/// Calls `visit` with the key of each reading from `from` on, up to the time `until`. Returns the next reading's key.
fn each_reading(
    call: &mut dyn Call,
    mut from: String,
    until: EventTime,
    mut visit: impl FnMut(&mut dyn Call, &str) -> Outcome,
) -> Outcome<Option<String>> {
    // The usual call visits one reading, and sees that the next is later.
    let mut wanted = 2;
    loop {
        let keys = call.keys(READINGS, &from, wanted)?;
        for key in &keys {
            if is_after(key, until) {
                return Ok(Some(key.clone()));
            }
            visit(call, key)?;
        }
        let Some(last) = keys.get(wanted - 1) else { return Ok(None) };
        (from, wanted) = (after(last), 16);
    }
}

impl Progress {
    /// Judges the readings up to `up_to`. A reading becomes a trigger if it turns the condition true for its device.
    fn judge(&mut self, call: &mut dyn Call, up_to: EventTime) -> Outcome {
        let unjudged = self.judged.as_ref().map(|(key, _)| after(key)).unwrap_or_default();
        let mut next = each_reading(call, unjudged, up_to, |call, key| {
            let Some(Buffered(timing, device, truth, _)) = call.load::<Head>(Slot::Entry(READINGS, key))? else {
                return Ok(());
            };
            let holding = Slot::Entry(HOLDING, &device);
            match truth {
                Some(true) if call.get(holding)?.is_none() => {
                    call.save(holding, &())?;
                    call.save(Slot::Entry(TRIGGERS, key), &(timing, &device))?;
                }
                Some(false) => call.remove(holding)?,
                _ => {}
            }
            self.judged = Some((key.into(), timing.time));
            Ok(())
        })?;
        if self.suspect.take_if(|suspect| *suspect <= up_to).is_some() {
            // The suspect has been judged, so find the next reading that meets the condition.
            while let Some(from) = next.take()
                && let Some((key, Buffered(timing, _, truth, _))) = first_from::<Head>(call, READINGS, &from)?
            {
                match truth {
                    Some(true) => self.suspect = Some(timing.time),
                    _ => next = Some(after(&key)),
                }
            }
        }
        Ok(())
    }

    /// Drops the oldest readings until there is room for `buffered`, and for the entries that judging it may add.
    fn make_room(&mut self, call: &mut dyn Call, buffered: &Value) -> Outcome {
        while !call.has_room_for(buffered)
            && let Some((key, Buffered(oldest, ..))) = first_from::<Head>(call, READINGS, "")?
        {
            self.judge(call, oldest.time)?;
            self.dropped = self.dropped.max(Some(oldest.time));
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
        let next = each_reading(call, key(start, 0), end, |call, key| {
            readings.extend(call.load::<Buffered>(Slot::Entry(READINGS, key))?.and_then(|Buffered(.., item)| item));
            Ok(())
        })?;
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
        each_reading(call, String::new(), keep_from - Span::MILLI, |call, key| {
            call.remove(Slot::Entry(READINGS, key))
        })?;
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
        if progress.judged.as_ref().is_some_and(|(_, judged)| sample.time() < *judged) {
            call.count_as_late();
        }
        if truth == Some(true) && progress.judged.as_ref().is_none_or(|(judged_key, _)| key > *judged_key) {
            progress.suspect = Some(progress.suspect.map_or(sample.time(), |suspect| suspect.min(sample.time())));
        }
        let mut buffered = serde_json::to_value(Buffered(sample.timing, sample.reading.device.clone(), truth, ()))?;
        // Serialising would copy the item.
        buffered[3] = item.into();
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

//! Moves records to their true times once the gateway's clock is set.
//!
//! Nothing is rewritten in place. A record keeps its mark, and the correction is applied each time the record is
//! read, so a repeat has the same content and a large backlog costs no writes.

use serde_json::Value;

use super::{Body, Record, Row, UnsyncedPeriod, Window};
use crate::model::time::{EventTime, Span};

/// How far off the clock turned out to be in one unsynced period.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Correction {
    pub unsynced_period: UnsyncedPeriod,
    pub step: Span,
    /// Records with a lower sequence number may have left the gateway, so they stay as they are.
    pub from: u64,
    /// Records that were sent ahead of their turn, and so also stay as they are.
    pub except: Vec<u64>,
    /// The rules whose windows are cut again from the history. Their records are dropped, and not moved.
    pub recut: Vec<String>,
}

/// The mark on a record whose times came from an unsynced clock. It holds what is needed to correct them later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsynced {
    pub unsynced_period: UnsyncedPeriod,
    /// The sequence number of the window's first record. All revisions move, or none does.
    pub first: u64,
    /// The unsynced period in which the record was made, which may be later than `unsynced_period`.
    pub made_in: Option<UnsyncedPeriod>,
}

impl Unsynced {
    fn is_covered_by(self, correction: &Correction) -> bool {
        self.first >= correction.from && !correction.except.contains(&self.first)
    }

    /// Whether a window of this rule is dropped under its period's correction.
    pub fn is_recut(self, rule: &str, correction: &Correction) -> bool {
        self.is_covered_by(correction) && correction.recut.iter().any(|recut| recut == rule)
    }

    /// Moves the record, if `find` has a correction that covers it.
    pub fn correct<E>(
        self,
        record: &mut Record,
        find: impl Fn(UnsyncedPeriod) -> Result<Option<Correction>, E>,
    ) -> Result<(), E> {
        let Some(correction) = find(self.unsynced_period)? else { return Ok(()) };
        if !self.is_covered_by(&correction) {
            return Ok(());
        }
        if let Some(period) = self.made_in
            && let Some(made_in) = find(period)?
        {
            record.at = record.at + made_in.step;
        }
        record.unsynced = false;
        move_times(&mut record.body, correction.step);
        Ok(())
    }
}

fn move_times(body: &mut Body, step: Span) {
    match body {
        Body::Window(Window { epoch, start, end, replaces, .. })
        | Body::Row(Row { epoch, start, end, replaces, .. }) => {
            (*start, *end) = (*start + step, *end + step);
            for bounds in replaces {
                *bounds = (bounds.0 + step, bounds.1 + step);
            }
            // The engine's epochs are even, so a moved window can't collide with a window that was not moved.
            if step != Span::ZERO {
                *epoch |= 1;
            }
        }
        Body::Event(output) | Body::Data(output) | Body::Health(output) => {
            output.time = output.time + step;
            move_readings(&mut output.data, step);
            for name in std::mem::take(&mut output.times) {
                move_time(output.data.get_mut(&*name), step);
            }
        }
        Body::Late { reading, .. } | Body::Outlier(reading) | Body::Reading(reading) => {
            reading.time = reading.time + step
        }
        Body::Rejected(_) => {}
    }
    if let Body::Row(Row { data, times, .. }) = body {
        for (_, value) in data.0.iter_mut().filter(|(name, _)| times.contains(name)) {
            move_time(Some(value), step);
        }
        times.clear();
    }
}

fn move_time(value: Option<&mut Value>, step: Span) {
    if let Some(value) = value
        && let Some(time) = value.as_i64()
    {
        *value = (EventTime(time) + step).0.into();
    }
}

/// Moves the marked items of a batch or a snapshot.
fn move_readings(data: &mut Value, step: Span) {
    let Some(items) = data.get_mut("readings").and_then(Value::as_array_mut) else { return };
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if item.remove("unsynced").is_none() {
            continue;
        }
        for name in ["time", "start", "end"] {
            move_time(item.get_mut(name), step);
        }
    }
}

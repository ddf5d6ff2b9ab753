//! A function's input: a reading that has its time, or another rule's record in the same shape.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schema::{NEWEST, Position, StoredTiming};
use super::{Call, Outcome, Slot};
use crate::model::reading::{FieldName, Reading};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Span};

/// A time, and which clock gave it. A record that is emitted with it is marked and corrected accordingly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredTiming", into = "StoredTiming")]
pub struct Timing {
    /// The time itself.
    pub time: EventTime,
    pub(crate) corrected: bool,
    pub(crate) unsynced_period: Option<UnsyncedPeriod>,
}

/// The window that a sample stands for.
#[derive(Clone, Copy, Debug)]
pub struct WindowMark {
    /// Its first millisecond.
    pub start: EventTime,
    /// The first millisecond after it.
    pub end: EventTime,
    /// Counts the records of this window, from zero.
    pub revision: u64,
}

/// The input of one call.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// For a record, its `device` is the record's key, and its fields are named as in `temp.mean`.
    pub reading: &'a Reading,
    /// Absent for the record of a group.
    pub source: Option<&'a str>,
    /// A window's time is its last millisecond.
    pub timing: Timing,
    /// The device's. Times compare only within one epoch.
    pub epoch: i64,
    /// Those that go out with the device's records.
    pub labels: &'a [(FieldName, String)],
    /// Present for a window's record.
    pub window: Option<WindowMark>,
    /// That of a function's record, whole.
    pub data: Option<&'a Value>,
}

impl Sample<'_> {
    /// When the reading was measured.
    pub fn time(&self) -> EventTime {
        self.timing.time
    }

    /// As an item of a record's `readings`. Absent if it has none of the `wanted` fields.
    pub fn to_item(&self, wanted: Option<&[String]>) -> Option<Value> {
        let is_wanted = |name: &str| wanted.is_none_or(|wanted| wanted.iter().any(|own| own == name));
        let fields = self.reading.fields.iter().filter(|field| is_wanted(&field.name));
        let fields: Map<_, _> = fields.map(|field| (field.name.to_string(), field.to_json())).collect();
        let data = self.data.filter(|_| wanted.is_none());
        if fields.is_empty() && data.is_none() {
            return None;
        }
        let mut item = json!({ "device": self.reading.device, "time": self.time() });
        item["fields"] = data.cloned().unwrap_or(fields.into());
        if !self.labels.is_empty() {
            item["labels"] = self.labels.iter().map(|(name, text)| (&**name, text.as_str())).collect();
        }
        if self.timing.unsynced_period.is_some() {
            item["unsynced"] = true.into();
        }
        if let Some(source) = self.source {
            item["source"] = source.into();
        }
        if let Some(WindowMark { start, end, revision, .. }) = self.window {
            (item["start"], item["end"], item["revision"]) = (start.0.into(), end.0.into(), revision.into());
            item["epoch"] = self.epoch.into();
        }
        Some(item)
    }

    /// In a group, whether its device has sent a later one. An instance for one device knows that from its own state.
    pub(super) fn is_overtaken_in_group(&self, call: &mut dyn Call) -> Outcome<bool> {
        let slot = Slot::Entry(NEWEST, &self.reading.device);
        if call.address().source.is_some() {
            return Ok(false);
        }
        let is_overtaken = call.load(slot)?.is_some_and(|newest| self.position().is_behind(newest));
        if !is_overtaken {
            // Members come and go.
            call.set(slot, serde_json::to_value(self.position())?, Some(Span::DAY))?;
        }
        Ok(is_overtaken)
    }

    /// Where it stands among its device's readings.
    pub(super) fn position(&self) -> Position {
        let device = xxhash_rust::xxh3::xxh3_64(self.reading.device.as_bytes()) as u32;
        Position(device, self.epoch, self.time())
    }
}

impl Position {
    /// Whether the same clock has already shown a later time.
    pub fn is_behind(self, other: Position) -> bool {
        (self.0, self.1) == (other.0, other.1) && self.2 < other.2
    }

    /// Whether the device's times have started afresh since.
    pub fn is_after_a_break(self, other: Position) -> bool {
        self.0 == other.0 && self.1 != other.1
    }
}

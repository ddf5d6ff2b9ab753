//! A function's input: a reading that has its time, or another rule's record in the same shape.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::schema::{NEWEST, Position, StoredTiming};
use super::{Call, Outcome, Slot};
use crate::model::reading::{FieldName, Reading};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Span};

/// A time, and which clock gave it. A record that is emitted with this timing is marked and corrected accordingly.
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
    /// The window's first millisecond.
    pub start: EventTime,
    /// The first millisecond after the window.
    pub end: EventTime,
    /// Counts the records of this window, from zero.
    pub revision: u64,
}

/// The input of one call.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The reading. For a record, `device` is the record's key, and the fields have names such as `temp.mean`.
    pub reading: &'a Reading,
    /// The device's source, or `None` for the record of a group.
    pub source: Option<&'a str>,
    /// The sample's time. A window's time is its last millisecond.
    pub timing: Timing,
    /// The device's epoch. Times are comparable only within one epoch.
    pub epoch: i64,
    /// The labels that go out with the device's records.
    pub labels: &'a [(FieldName, String)],
    /// The window, if the input is a window's record.
    pub window: Option<WindowMark>,
    /// The record's whole `data`, if the input is a function's record.
    pub data: Option<&'a Value>,
}

impl Sample<'_> {
    /// When the reading was measured.
    pub fn time(&self) -> EventTime {
        self.timing.time
    }

    /// The sample as an item of a record's `readings`, or `None` if it has none of the `wanted` fields.
    pub fn to_item(&self, wanted: Option<&[String]>) -> Option<Value> {
        let is_wanted = |name: &str| wanted.is_none_or(|wanted| wanted.iter().any(|wanted_name| wanted_name == name));
        let fields = self.reading.fields.iter().filter(|field| is_wanted(&field.name));
        let fields: Map<_, _> = fields.map(|field| (field.name.to_string(), field.to_json())).collect();
        let data = if wanted.is_none() { self.data } else { None };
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
            item["start"] = start.0.into();
            item["end"] = end.0.into();
            item["revision"] = revision.into();
            item["epoch"] = self.epoch.into();
        }
        Some(item)
    }

    /// Whether a group has already had a later reading from this sample's device. If not, the sample is recorded as the
    /// device's newest. Always false in an instance for one device, which can tell from its own state.
    pub(super) fn is_overtaken_in_group(&self, call: &mut dyn Call) -> Outcome<bool> {
        let is_per_device = call.address().source.is_some();
        if is_per_device {
            return Ok(false);
        }
        let slot = Slot::Entry(NEWEST, &self.reading.device);
        if call.load(slot)?.is_some_and(|newest| self.position().is_behind(newest)) {
            return Ok(true);
        }
        // The entry expires, because members come and go.
        call.set(slot, serde_json::to_value(self.position())?, Some(Span::DAY))?;
        Ok(false)
    }

    /// Where the sample stands among its device's readings.
    pub(super) fn position(&self) -> Position {
        let device = xxhash_rust::xxh3::xxh3_64(self.reading.device.as_bytes()) as u32;
        Position(device, self.epoch, self.time())
    }
}

impl Position {
    fn device_hash(self) -> u32 {
        self.0
    }

    fn epoch(self) -> i64 {
        self.1
    }

    pub fn time(self) -> EventTime {
        self.2
    }

    /// Whether `other` is a later time of the same device and epoch.
    pub fn is_behind(self, other: Position) -> bool {
        self.device_hash() == other.device_hash() && self.epoch() == other.epoch() && self.time() < other.time()
    }

    /// Whether `other` is an earlier time of the same device and epoch, or the same time.
    pub fn follows(self, other: Position) -> bool {
        self.device_hash() == other.device_hash() && self.epoch() == other.epoch() && self.time() >= other.time()
    }

    /// Whether the device's times have started afresh since `other`.
    pub fn is_new_epoch_since(self, other: Position) -> bool {
        self.device_hash() == other.device_hash() && self.epoch() != other.epoch()
    }
}

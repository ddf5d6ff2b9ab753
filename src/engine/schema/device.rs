//! A device's rows: its own, its held readings, and the sequence numbers that it has sent.

use std::borrow::Cow;
use std::cell::Cell;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{ClockEpoch, DeviceClock, Observation, RuleId};
use crate::model::reading::{Field, Labels, Reading, Stamp};
use crate::model::time::{EventTime, Mono, Span};
use crate::model::value::{Number, Value};
use crate::storage::codec::{self, is_default};
use crate::storage::{self, Shortcut, Stored, schema};

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub epoch: i64,
    pub heard: Mono,
    pub watermark: EventTime,
    pub highest: EventTime,
    /// The lead of the highest time when it arrived, by which the device's time is projected.
    pub projection: Span,
    /// Absent until the first reading of an epoch.
    pub basis: Option<Basis>,
    pub clock: DeviceClock,
    /// The gateway's count of boots when the device was last looked at.
    pub boots: u32,
    pub wake: Option<Mono>,
    /// The numbers of the device's held readings.
    #[serde(default, skip_serializing_if = "is_default", with = "codec::range")]
    pub held: Range<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_uptime: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Box<SequenceState>>,
    #[serde(default, skip_serializing_if = "is_default", with = "serde_bytes")]
    pub memo: Vec<u8>,
    /// The next periodic call of the watermark generator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub periodic: Option<Mono>,
    /// The latest text of each label that its readings have brought.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub counters: StoredDeviceCounters,
    /// Its name was given by a `[[device]]` table, in place of its id.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_renamed: bool,
    /// Not stored: shortcuts to its instances. Rules beyond this many take turns.
    #[serde(skip)]
    pub shortcuts: [Cell<(RuleId, Shortcut)>; 4],
}

/// Which clock a device's times are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    Own,
    Moved(ClockEpoch),
    Arrival(ClockEpoch),
}

#[derive(Default, Serialize, Deserialize)]
pub struct SequenceState {
    pub highest: u64,
    /// Bit n is set while `highest - 1 - n` has not come.
    pub awaited: u64,
    #[serde(with = "codec::range")]
    pub pages: Range<u64>,
    /// The page of the last reading, if that was a repeat. A replay goes on from there.
    pub replaying: Option<u64>,
    /// A page, and a date that no reading on that page or a later one is after.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dated_until: Option<(u64, EventTime)>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SequencePage {
    pub written: Mono,
    /// Numbers, and hashes of the content.
    pub readings: Vec<(u64, u32)>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredDeviceCounters {
    pub late: u32,
    pub outliers: u32,
    pub rejected: u32,
}

/// What has happened to a device's counters.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Incidents {
    pub glitches: u32,
    pub restarts: u32,
    pub meter_changes: u32,
    /// The latest incidents, each as a hash of its field's name and its time. Several windows may find the same one.
    pub recent: Vec<(u32, EventTime)>,
}

/// A reading that waits for a jump of its clock to be explained. The flag says that it repeats an earlier one, and
/// counts only if the clock has stepped.
#[derive(Serialize, Deserialize)]
pub struct HeldReading(
    pub Observation,
    #[serde(with = "StoredReading")] pub Reading,
    #[serde(default, skip_serializing_if = "is_default")] pub bool,
);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reading")]
pub(super) struct StoredReading {
    device: String,
    #[serde(with = "StoredStamp")]
    stamp: Stamp,
    #[serde(with = "schema::fields")]
    fields: Vec<Field>,
    labels: Labels,
    sequence: Option<u64>,
    complete: Option<Span>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Stamp")]
enum StoredStamp {
    Arrival,
    NeverSet,
    Clock(EventTime),
    Uptime(EventTime),
}

/// The hash by which a [`SequencePage`] knows a reading's content. The type of a number makes no difference to it.
pub fn content_digest(reading: &Reading) -> storage::Result<u32> {
    #[derive(Serialize)]
    struct Content<'a>(#[serde(with = "StoredStamp")] Stamp, Vec<ContentField<'a>>);

    #[derive(Serialize)]
    struct ContentField<'a> {
        name: &'a str,
        number: Option<f64>,
        text: Option<Cow<'a, str>>,
    }

    let fields = reading.fields.iter().map(|field| ContentField {
        name: &field.name,
        number: field.number().map(Number::to_float),
        text: match &field.value {
            bytes @ Value::Bytes(_) => Some(bytes.to_string().into()),
            other => other.text().map(Cow::Borrowed),
        },
    });
    Ok(codec::digest(&Content(reading.stamp, fields.collect()))? as u32)
}

impl Stored for Device {}
impl Stored for Incidents {}
impl Stored for HeldReading {}
impl Stored for SequencePage {}

//! What a `snapshot` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::function::{Slot, Timing};
use crate::model::expression::Expression;
use crate::model::time::{EventTime, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub when: Expression,
    pub before: Span,
    pub after: Span,
    /// Absent for all.
    pub fields: Option<Vec<String>>,
}

pub const READINGS: &str = "readings";

/// The readings that made the condition true, and whose snapshots have yet to be sent.
pub const TRIGGERS: &str = "triggers";

/// The devices for which the condition is true.
pub const HOLDING: &str = "holding";

pub const PROGRESS: Slot = Slot::Value("progress");

/// A reading: its time and device, what the condition made of it, and its item unless it has no wanted field.
#[derive(Serialize, Deserialize)]
pub struct Buffered<Item = Option<Value>>(pub Timing, pub String, pub Option<bool>, pub Item);

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    pub epoch: i64,
    pub arrivals: u32,
    /// The key of the last reading that was judged, and its time.
    pub judged: Option<(String, EventTime)>,
    /// The earliest reading that meets the condition and has not been judged.
    pub suspect: Option<EventTime>,
    /// The newest reading that was dropped for want of room.
    pub dropped: Option<EventTime>,
}

/// Keys sort by time, and then by arrival.
pub fn key(time: EventTime, arrival: u32) -> String {
    format!("{:016x}{arrival:08x}", time.0 ^ i64::MIN)
}

/// Whether a key is that of a reading after `time`.
pub fn is_after(key_of_reading: &str, time: EventTime) -> bool {
    key_of_reading.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok())
        > Some((time.0 ^ i64::MIN).cast_unsigned())
}

/// The time and the device of a reading that made the condition true.
pub type Trigger = (Timing, String);

pub const TIMER: &str = "next";

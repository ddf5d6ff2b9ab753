//! The row of one rule at one key, and the rows of a function's state.

use std::borrow::Cow;
use std::cell::Cell;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::aggregate::Merges;
use crate::engine::filling::Filling;
use crate::model::time::{EventTime, Mono};
use crate::storage::codec::is_default;
use crate::storage::{Stored, json};

/// An instance without timers and state has no row.
#[derive(Default, Serialize, Deserialize)]
pub struct Instance {
    pub timers: Vec<Timer>,
    pub wake: Option<Mono>,
    /// The time of the last input, if the instance can expire and its device's row doesn't have that time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active: Option<Mono>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: StateUsage,
    /// The rule's `where` has changed, and no reading has shown yet whether it leaves this alarm's key out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unconfirmed: bool,
    /// Since when every input has lacked the field that this alarm is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unused_since: Option<Mono>,
    /// The windows that start by this time may be wrong as the live state has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tainted_until: Option<EventTime>,
    /// A revision from the history has sent one of those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_revised: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_panes: Option<Box<LatePanes>>,
    /// Not stored: it is made again from a sliding window's slices whenever it is missing.
    #[serde(skip)]
    pub merges: Option<Box<Merges>>,
    // These two last until a timer changes. They are cells, since noting them is no change to the stored row.
    #[serde(skip)]
    pub filling: Cell<Option<Filling>>,
    #[serde(skip)]
    pub next_event: Cell<Option<EventTime>>,
}

/// The fired windows that late readings have changed since a time. Each is named by its last millisecond.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LatePanes {
    pub first: EventTime,
    pub last: EventTime,
    pub since: Mono,
}

/// A timer's name, when it fires, and the hop count of the call that it makes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Timer(pub Cow<'static, str>, pub Due, #[serde(default, skip_serializing_if = "is_default")] pub u16);

/// When a timer fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Due {
    /// When the key's watermark reaches this time.
    Event(EventTime),
    /// When the key is idle, and its projected time has passed this one.
    Projected(EventTime),
    Gateway(Mono),
    /// At the first of `Event` and `Projected`.
    Either(EventTime),
}

/// The size of an instance's state.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StateUsage {
    pub entries: u64,
    pub bytes: u64,
    /// How many items have been appended to its lists. This gives each item its number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub appended: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    #[serde(deserialize_with = "json::read")]
    pub value: Value,
    /// The approximate size on disk.
    pub bytes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Mono>,
}

/// An entry, and the time under which it is in the timer index.
#[derive(Default, Serialize, Deserialize)]
pub struct EntryRow(pub Entry, #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Mono>);

impl Stored for Instance {}
impl Stored for EntryRow {}

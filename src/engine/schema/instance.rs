//! The row of one rule at one key, and the rows of a function's state.

use std::borrow::Cow;
use std::cell::Cell;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::aggregate::Merges;
use crate::model::time::{EventTime, Mono};
use crate::storage::codec::is_default;
use crate::storage::{Shortcut, Stored, json};

/// An instance without timers and state has no row.
#[derive(Default, Serialize, Deserialize)]
pub struct Instance {
    pub timers: Vec<Timer>,
    pub wake: Option<Mono>,
    /// Its last input, if it can expire and its device's row doesn't tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active: Option<Mono>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: StateUsage,
    /// Not stored: it is made again from a sliding window's slices whenever it is missing.
    #[serde(skip)]
    pub merges: Option<Box<Merges>>,
    // These two last until a timer changes. They are cells, since noting them is no change to the stored row.
    #[serde(skip)]
    pub filling: Cell<Option<Filling>>,
    #[serde(skip)]
    pub next_event: Cell<Option<EventTime>>,
}

/// The slice that took a window's last reading. Its timers are set, so another reading only has to be added.
#[derive(Clone, Copy)]
pub struct Filling {
    /// Where it starts and ends on the window's axis.
    pub places: (i64, i64),
    /// The last millisecond of the first window that holds it.
    pub closes: EventTime,
    pub row: Shortcut,
}

/// Its name, when it fires, and the hops of the call that it makes.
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

/// What an instance's state amounts to.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct StateUsage {
    pub entries: u64,
    pub bytes: u64,
    /// Numbers the items of its lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub appended: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Entry {
    #[serde(deserialize_with = "json::read")]
    pub value: Value,
    /// About what it takes on disk.
    pub bytes: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Mono>,
}

/// An entry, and the time at which the wake index has it.
#[derive(Default, Serialize, Deserialize)]
pub struct EntryRow(pub Entry, #[serde(default, skip_serializing_if = "Option::is_none")] pub Option<Mono>);

impl Stored for Instance {}
impl Stored for EntryRow {}

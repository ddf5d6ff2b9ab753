//! All that a function can do while it is called.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::StoredAddress;
use super::{Outcome, Timing};
use crate::model::time::{EventTime, Span, Wall};

/// One instance of a function. Every address always exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredAddress", into = "StoredAddress")]
pub struct Address {
    /// The name of the `[[function]]`.
    pub function: String,
    /// A device's id, or what the function's `group_by` gives.
    pub id: String,
    /// The device's source. A sender may leave it out if it is its own, or the only one that the function takes.
    pub source: Option<String>,
}

/// A place for one value in an instance's state.
#[derive(Clone, Copy, Debug)]
pub enum Slot<'a> {
    /// The name of a single value.
    Value(&'a str),
    /// The name of a map, and a key in it.
    Entry(&'a str, &'a str),
}

/// A list or a map in an instance's state.
#[derive(Clone, Copy, Debug)]
pub enum Collection<'a> {
    /// The name of a list.
    List(&'a str),
    /// The name of a map.
    Map(&'a str),
}

/// What a timer waits for.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    /// This much gateway time.
    For(Span),
    /// The watermark of the instance's device or group. Silence never moves that.
    Watermark(EventTime),
    /// The same, or the projected time if the device or group has fallen idle.
    WatermarkOrIdle(EventTime),
}

/// A function's way to its state, its timers, other instances and upstream.
///
/// A time to live (`ttl`) runs in gateway time from the write, and belongs to that one value, item or entry.
pub trait Call {
    /// The address of the instance that is called.
    fn address(&self) -> Address;
    /// The gateway's time.
    fn now(&self) -> Wall;
    /// The time that records get: the reading's, an event-time timer's, that of a message's sender, or else now.
    fn timing(&self) -> Timing;
    /// Absent if the instance has neither a device nor a group.
    fn watermark(&self) -> Option<EventTime>;
    /// It changes when the times of the instance's device or group start afresh.
    fn epoch(&self) -> i64;

    /// Absent if nothing is stored there, or it has expired.
    fn get(&mut self, slot: Slot) -> Outcome<Option<Value>>;
    /// Stores a value, in place of any that is there.
    fn set(&mut self, slot: Slot, value: Value, ttl: Option<Span>) -> Outcome;
    /// Deletes a value, if there is one.
    fn remove(&mut self, slot: Slot) -> Outcome;
    /// Adds an item to the end of a list. Only that item is written.
    fn append(&mut self, list: &str, value: Value, ttl: Option<Span>) -> Outcome;
    /// A list's items, oldest first.
    fn items(&mut self, list: &str) -> Outcome<Vec<Value>>;
    /// Takes a list's oldest item out of it.
    fn pop_first(&mut self, list: &str) -> Outcome<Option<Value>>;
    /// A map's entries in the order of their keys, from a key on.
    fn entries(&mut self, map: &str, from: &str, most: usize) -> Outcome<Vec<(String, Value)>>;
    /// The number of items or entries.
    fn count(&mut self, collection: Collection) -> Outcome<usize>;
    /// Deletes all items or entries.
    fn clear(&mut self, collection: Collection) -> Outcome;
    /// Whether the instance's state could take this value too.
    fn has_room_for(&self, value: &Value) -> bool;

    /// Sets a timer, in place of any with this name.
    fn set_timer(&mut self, name: &str, wait: Wait) -> Outcome;
    /// Does nothing if there is no timer of this name.
    fn cancel_timer(&mut self, name: &str);

    /// The message is delivered before the engine takes its next input.
    fn send(&mut self, to: Address, body: Value) -> Outcome;
    /// With a name, it replaces this instance's waiting message of that name, and can be cancelled.
    fn send_after(&mut self, delay: Span, to: Address, body: Value, name: Option<&str>) -> Outcome;
    /// Takes back the delayed message of this name, if it still waits.
    fn cancel_send(&mut self, name: &str) -> Outcome;

    /// A `data` record, which waits for the ordinary commit. `data` is an object.
    fn emit_at(&mut self, timing: Timing, data: Value) -> Outcome;
    /// An `event` record, which is committed and sent at once.
    fn alarm(&mut self, data: Value) -> Outcome;

    /// As [`emit_at`](Call::emit_at), with the time of this call.
    fn emit(&mut self, data: Value) -> Outcome {
        self.emit_at(self.timing(), data)
    }
}

impl dyn Call + '_ {
    /// [`get`](Call::get), as a type of your own.
    pub fn load<T: DeserializeOwned>(&mut self, slot: Slot) -> Outcome<Option<T>> {
        Ok(self.get(slot)?.map(serde_json::from_value).transpose()?)
    }

    /// [`set`](Call::set), without a time to live.
    pub fn save(&mut self, slot: Slot, value: &impl Serialize) -> Outcome {
        self.set(slot, serde_json::to_value(value)?, None)
    }
}

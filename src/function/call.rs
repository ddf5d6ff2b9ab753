//! All that a function can do while it is called.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Outcome, Timing};
use crate::model::time::{EventTime, Span, Wall};

/// One instance of a function. Every address always exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub function: String,
    /// A device's id, or what the function's `group_by` gives.
    pub id: String,
    /// The device's source. A sender may leave it out if it is its own, or the only one that the function takes.
    pub source: Option<String>,
}

/// A place for one value in an instance's state.
#[derive(Clone, Copy, Debug)]
pub enum Slot<'a> {
    Value(&'a str),
    /// The name of a map, and a key in it.
    Entry(&'a str, &'a str),
}

#[derive(Clone, Copy, Debug)]
pub enum Collection<'a> {
    List(&'a str),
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

/// A time to live (`ttl`) runs in gateway time from the write, and belongs to that one value, item or entry.
pub trait Call {
    fn address(&self) -> Address;
    /// The gateway's time.
    fn now(&self) -> Wall;
    /// The time that records get: the reading's, an event-time timer's, that of a message's sender, or else now.
    fn timing(&self) -> Timing;
    /// Absent if the instance has neither a device nor a group.
    fn watermark(&self) -> Option<EventTime>;
    /// It changes when the times of the instance's device or group start afresh.
    fn epoch(&self) -> i64;

    fn get(&mut self, slot: Slot) -> Outcome<Option<Value>>;
    fn set(&mut self, slot: Slot, value: Value, ttl: Option<Span>) -> Outcome;
    fn remove(&mut self, slot: Slot) -> Outcome;
    /// It writes only the new item.
    fn append(&mut self, list: &str, value: Value, ttl: Option<Span>) -> Outcome;
    fn items(&mut self, list: &str) -> Outcome<Vec<Value>>;
    fn pop_first(&mut self, list: &str) -> Outcome<Option<Value>>;
    /// A map's entries in the order of their keys, from a key on.
    fn entries(&mut self, map: &str, from: &str, most: usize) -> Outcome<Vec<(String, Value)>>;
    fn count(&mut self, collection: Collection) -> Outcome<usize>;
    fn clear(&mut self, collection: Collection) -> Outcome;
    /// Whether the instance's state could take this value too.
    fn has_room_for(&self, value: &Value) -> bool;

    /// It replaces the timer of this name.
    fn set_timer(&mut self, name: &str, wait: Wait) -> Outcome;
    fn cancel_timer(&mut self, name: &str);

    /// The message is delivered before the engine takes its next input.
    fn send(&mut self, to: Address, body: Value) -> Outcome;
    /// With a name, it replaces this instance's waiting message of that name, and can be cancelled.
    fn send_after(&mut self, delay: Span, to: Address, body: Value, name: Option<&str>) -> Outcome;
    fn cancel_send(&mut self, name: &str) -> Outcome;

    /// A `data` record, which waits for the ordinary commit. `data` is an object.
    fn emit_at(&mut self, timing: Timing, data: Value) -> Outcome;
    /// An `event` record, which is committed and sent at once.
    fn alarm(&mut self, data: Value) -> Outcome;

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

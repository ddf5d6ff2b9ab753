//! All that a function can do while it is called.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::schema::StoredAddress;
use super::{Outcome, Timing};
use crate::model::time::{EventTime, Mono, Span, Wall};

/// One instance of a function. Every address always exists.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredAddress", into = "StoredAddress")]
pub struct Address {
    /// The name of the `[[function]]`.
    pub function: String,
    /// A device's id, or what the function's `group_by` gives.
    pub id: String,
    /// The device's source. A sender may leave this out to mean its own source, or the function's only source.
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
    /// The watermark of the instance's device or group. Silence never moves a watermark.
    Watermark(EventTime),
    /// The watermark, or the projected time if the device or group has fallen idle.
    WatermarkOrIdle(EventTime),
}

/// How an instance's readings reach the gateway, for the built-in functions.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Reception {
    pub now: Mono,
    /// The device's clock less the gateway's.
    pub skew: Span,
    /// How long the gateway has been able to hear the instance's sources without a break. Absent while it can't.
    pub listening_for: Option<Span>,
}

/// A function's access to its state, its timers, other instances and upstream.
///
/// A time to live (`ttl`) runs in gateway time from the write, and belongs to that one value, item or entry.
pub trait Call {
    /// The address of the instance that is called.
    fn address(&self) -> Address;
    /// The gateway's time.
    fn now(&self) -> Wall;
    /// The time that records get: the time of the reading, event-time timer or message's sender, or else the present.
    fn timing(&self) -> Timing;
    /// The watermark of the instance's device or group, or `None` if the instance has neither.
    fn watermark(&self) -> Option<EventTime>;
    /// The epoch of the instance's device or group. The epoch changes when their times start afresh.
    fn epoch(&self) -> i64;
    /// Absent where there is no gateway time.
    #[doc(hidden)]
    fn reception(&self) -> Option<Reception> {
        None
    }
    /// Has the time around an input that came out of order looked at again, for an alarm that lies in the past.
    #[doc(hidden)]
    fn look_back(&mut self, _time: EventTime) -> Outcome {
        Ok(())
    }
    /// Counts this call's input as late, because the function has gone on to later inputs and can't go back.
    #[doc(hidden)]
    fn count_as_late(&mut self) {}

    /// Reads a value. Returns `None` if the slot is empty or its value has expired.
    fn get(&mut self, slot: Slot) -> Outcome<Option<Value>>;
    /// As `get`, without a copy.
    #[doc(hidden)]
    fn look(&mut self, slot: Slot, look: &mut dyn FnMut(&Value)) -> Outcome {
        self.get(slot)?.iter().for_each(look);
        Ok(())
    }
    /// As `entries`, without the values, for a map in which nothing expires.
    #[doc(hidden)]
    fn keys(&mut self, map: &str, from: &str, max: usize) -> Outcome<Vec<String>> {
        Ok(self.entries(map, from, max)?.into_iter().map(|(key, _)| key).collect())
    }
    /// Stores a value, in place of any that is there.
    fn set(&mut self, slot: Slot, value: Value, ttl: Option<Span>) -> Outcome;
    /// Deletes a value, if there is one.
    fn remove(&mut self, slot: Slot) -> Outcome;
    /// Adds an item to the end of a list. Only that item is written.
    fn append(&mut self, list: &str, value: Value, ttl: Option<Span>) -> Outcome;
    /// A list's items, oldest first.
    fn items(&mut self, list: &str) -> Outcome<Vec<Value>>;
    /// Removes and returns a list's oldest item.
    fn pop_first(&mut self, list: &str) -> Outcome<Option<Value>>;
    /// Up to `max` entries of a map in key order, starting at the key `from`.
    fn entries(&mut self, map: &str, from: &str, max: usize) -> Outcome<Vec<(String, Value)>>;
    /// The number of items or entries.
    fn count(&mut self, collection: Collection) -> Outcome<usize>;
    /// Deletes all items or entries.
    fn clear(&mut self, collection: Collection) -> Outcome;
    /// Whether the instance's state could take this value too.
    fn has_room_for(&self, value: &Value) -> bool;

    /// Sets a timer, in place of any with this name.
    fn set_timer(&mut self, name: &str, wait: Wait) -> Outcome;
    /// Cancels a timer. Does nothing if there is no timer of this name.
    fn cancel_timer(&mut self, name: &str);

    /// Sends a message, which is delivered before the engine takes its next input.
    fn send(&mut self, to: Address, body: Value) -> Outcome;
    /// Sends a message after a delay. A named message replaces this instance's waiting message of that name, and can be
    /// cancelled.
    fn send_after(&mut self, delay: Span, to: Address, body: Value, name: Option<&str>) -> Outcome;
    /// Cancels the delayed message of this name, if it is still waiting.
    fn cancel_send(&mut self, name: &str) -> Outcome;

    /// Emits a `data` record, which waits for the ordinary commit. `data` is an object.
    fn emit_at(&mut self, timing: Timing, data: Value) -> Outcome;
    /// Emits an `event` record, which is committed and sent at once.
    fn alarm_at(&mut self, timing: Timing, data: Value) -> Outcome;

    /// As [`alarm_at`](Call::alarm_at), with the time of this call.
    fn alarm(&mut self, data: Value) -> Outcome {
        self.alarm_at(self.timing(), data)
    }

    /// As [`emit_at`](Call::emit_at), with the time of this call.
    fn emit(&mut self, data: Value) -> Outcome {
        self.emit_at(self.timing(), data)
    }
}

impl dyn Call + '_ {
    /// [`get`](Call::get), as a type of your own.
    pub fn load<T: DeserializeOwned>(&mut self, slot: Slot) -> Outcome<Option<T>> {
        let mut found = None;
        self.look(slot, &mut |value| found = Some(T::deserialize(value)))?;
        Ok(found.transpose()?)
    }

    /// [`set`](Call::set), without a time to live.
    pub fn save(&mut self, slot: Slot, value: &impl Serialize) -> Outcome {
        self.set(slot, serde_json::to_value(value)?, None)
    }
}

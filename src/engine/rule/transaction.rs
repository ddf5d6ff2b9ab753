//! One call of a function. State and timers change at once, with an undo log. Records and messages wait until the call
//! has succeeded.

use serde_json::Value;

use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::schema::{Due, Entry, Message, Timer};
use crate::function::{Address, Call, Collection, Failure, Outcome, Reception, Slot, Timing, Wait};
use crate::model::limits;
use crate::model::record::Urgency;
use crate::model::time::{EventTime, Mono, Span, Wall};
use crate::storage::{End, Key, Result, StateError};

/// Bytes charged for each row, record and message, so that the limit on bytes bounds their number too.
const OVERHEAD: usize = 64;
const KEYS_PER_SEARCH: usize = 128;
/// A timer or delayed message with this many hops may be part of a loop. Ordinary work has fewer hops.
const SUSPECT_HOPS: u16 = 3;

#[derive(Clone, Copy)]
pub(super) enum Cause {
    Input(Timing),
    EventTimer(Timing),
}

enum Undo {
    Entry(Key, Option<Entry>),
    Timer(String, Option<Timer>),
}

enum Effect {
    Emit(Urgency, Timing, Value),
    Send(Message),
    Delay(Message, Mono, Option<String>),
    Cancel(String),
}

pub(super) struct Transaction<'t, 'a, 'w> {
    context: &'t mut Context<'a, 'w>,
    cause: Cause,
    is_limited: bool,
    undo: Vec<Undo>,
    effects: Vec<Effect>,
    /// The bytes that the call has read, written and sent.
    traffic: usize,
    sent: usize,
    delayed: usize,
    /// What becomes of the input if the call succeeds.
    pub disposition: Disposition,
    /// The first storage error. The function may ignore the failure, but the engine must not.
    storage_error: Option<StateError>,
}

/// Roughly how many bytes a value takes when stored.
fn stored_size(value: &Value, depth: usize) -> Outcome<usize> {
    if depth > limits::NESTING + 4 {
        return Err("the value is nested too deeply".into());
    }
    match value {
        Value::String(text) => Ok(text.len() + 2),
        Value::Array(items) => {
            let mut bytes = 2;
            for item in items {
                bytes += stored_size(item, depth + 1)?;
            }
            Ok(bytes)
        }
        Value::Object(fields) => {
            let mut bytes = 2;
            for (name, field) in fields {
                bytes += name.len() + 1 + stored_size(field, depth + 1)?;
            }
            Ok(bytes)
        }
        _ => Ok(9),
    }
}

fn over_limit(what: &str, limit: usize) -> Failure {
    Failure(format!("this is over the limit of {limit} {what}"))
}

fn check_name(name: &str) -> Outcome {
    if name.len() > limits::NAME_BYTES { Err(over_limit("bytes in a name or key", limits::NAME_BYTES)) } else { Ok(()) }
}

fn loop_stopped() -> Failure {
    "stopped a loop of messages or timers".into()
}

impl<'t, 'a, 'w> Transaction<'t, 'a, 'w> {
    pub fn begin(context: &'t mut Context<'a, 'w>, cause: Cause, is_limited: bool) -> Self {
        Transaction {
            context,
            cause,
            is_limited,
            undo: Vec::new(),
            effects: Vec::new(),
            traffic: 0,
            sent: 0,
            delayed: 0,
            disposition: Disposition::Accepted,
            storage_error: None,
        }
    }

    /// Applies the call's effects if it has succeeded, or else undoes its changes.
    pub fn end(self, has_succeeded: bool) -> Result<()> {
        let Transaction { context, undo, effects, storage_error, .. } = self;
        if let Some(error) = storage_error {
            return Err(error);
        }
        if !has_succeeded {
            for change in undo.into_iter().rev() {
                match change {
                    Undo::Entry(key, old) => {
                        context.write_entry(&key, old)?;
                    }
                    Undo::Timer(name, old) => {
                        context.replace_timer(&name, old);
                    }
                }
            }
            return Ok(());
        }
        if !undo.is_empty() || effects.iter().any(|effect| !matches!(effect, Effect::Emit(..))) {
            context.note_state();
        }
        for effect in effects {
            match effect {
                Effect::Emit(urgency, timing, data) => context.emit_data(urgency, timing, data)?,
                Effect::Send(message) => context.send(message),
                Effect::Delay(message, due, name) => context.delay(message, due, name.as_deref())?,
                Effect::Cancel(name) => context.cancel_message(&name)?,
            }
        }
        Ok(())
    }

    /// Runs a storage operation. An error is kept for `end`, and fails every later operation of the call.
    fn with_storage<T>(&mut self, operation: impl FnOnce(&mut Context) -> Result<T>) -> Outcome<T> {
        if self.storage_error.is_none() {
            match operation(self.context) {
                Ok(found) => return Ok(found),
                Err(error) => self.storage_error = Some(error),
            }
        }
        Err("the state can't be read".into())
    }

    fn charge(&mut self, bytes: usize) -> Outcome {
        self.traffic = self.traffic.saturating_add(bytes + OVERHEAD);
        if self.is_limited && self.traffic > limits::CALL_BYTES {
            return Err(over_limit("bytes that one call reads, writes and sends", limits::CALL_BYTES));
        }
        Ok(())
    }

    /// Charges the call for a value that it hands over, and returns the value's size.
    fn charge_value(&mut self, value: &Value) -> Outcome<usize> {
        let bytes = stored_size(value, 0)?;
        self.charge(bytes)?;
        Ok(bytes)
    }

    fn fits(&self, entries: u64, bytes: usize) -> bool {
        let usage = self.context.usage();
        usage.entries + entries <= limits::STATE_ENTRIES as u64
            && usage.bytes + bytes as u64 <= limits::STATE_BYTES as u64
    }

    fn read<T>(&mut self, key: &Key, look: impl FnOnce(&Value) -> T) -> Outcome<Option<T>> {
        let found = self.with_storage(|context| context.read_entry(key, |entry| (look(&entry.value), entry.bytes)))?;
        self.charge(found.as_ref().map_or(0, |(_, bytes)| *bytes as usize))?;
        Ok(found.map(|(value, _)| value))
    }

    fn write(&mut self, key: Key, value: Value, ttl: Option<Span>) -> Outcome {
        let bytes = u32::try_from(self.charge_value(&value)?).unwrap_or(u32::MAX);
        let entry = Entry { value, bytes, expires: ttl.map(|ttl| self.context.now() + ttl) };
        let old = self.with_storage(|context| context.write_entry(&key, Some(entry)))?;
        if self.is_limited && !self.fits(0, 0) {
            self.with_storage(|context| context.write_entry(&key, old))?;
            let entries = limits::STATE_ENTRIES;
            let bytes = limits::STATE_BYTES;
            return Err(Failure(format!("the state of one address is limited to {entries} entries and {bytes} bytes")));
        }
        self.undo.push(Undo::Entry(key, old));
        Ok(())
    }

    fn delete(&mut self, key: Key) -> Outcome {
        self.charge(0)?;
        let old = self.with_storage(|context| context.write_entry(&key, None))?;
        if old.is_some() {
            self.undo.push(Undo::Entry(key, old));
        }
        Ok(())
    }

    /// Calls `visit` with each key of a collection, starting at `from`, until `visit` returns false. That is likely
    /// after `expected` keys.
    fn scan(
        &mut self,
        collection: Collection,
        from: &str,
        expected: usize,
        mut visit: impl FnMut(&mut Self, &Key) -> Outcome<bool>,
    ) -> Outcome {
        let prefix = self.context.collection_key(collection);
        let (mut from, end) = (Key::of([&prefix, from.as_bytes()]), prefix.end());
        let wanted = expected.clamp(1, KEYS_PER_SEARCH);
        let mut keys = Vec::with_capacity(wanted);
        loop {
            let mut gather = |key: &[u8], _: &[u8]| {
                keys.push(Key::from(key));
                Ok(keys.len() < wanted)
            };
            self.with_storage(|context| context.rows().scan(&from..&end, End::First, &mut gather))?;
            for key in &keys {
                if !visit(self, key)? {
                    return Ok(());
                }
            }
            let Some(last) = keys.get(wanted - 1) else { return Ok(()) };
            from = last.successor();
            keys.clear();
        }
    }

    /// The hop count of a call that this call causes after `wait`.
    fn hops_after(&self, wait: Span) -> Outcome<u16> {
        if !self.is_limited || wait >= limits::REAL_WAIT {
            return Ok(0);
        }
        if self.context.hops >= limits::HOPS {
            return Err(loop_stopped());
        }
        Ok(self.context.hops + 1)
    }

    /// Like `hops_after`, for a timer or a delayed message. The hop count bounds the length of a loop, and the count of
    /// suspects bounds its breadth.
    fn hops_of_wait(&mut self, wait: Span) -> Outcome<u16> {
        let hops = self.hops_after(wait)?;
        if hops >= SUSPECT_HOPS && self.context.count_suspect() > limits::MESSAGES {
            return Err(loop_stopped());
        }
        Ok(hops)
    }

    fn message(&mut self, to: Address, body: Value, hops: u16) -> Outcome<Message> {
        let from = self.address();
        let bytes = self.charge_value(&body)? + OVERHEAD;
        let to = self.context.resolve(to).map_err(Failure)?;
        Ok(Message { to, from, body, bytes, hops, timing: None })
    }

    fn output(&mut self, urgency: Urgency, timing: Timing, data: Value) -> Outcome {
        if !data.is_object() {
            return Err("a record's data is an object, such as #{ count: 1 }".into());
        }
        self.charge_value(&data)?;
        self.queue_effect(Effect::Emit(urgency, timing, data))
    }

    fn queue_effect(&mut self, effect: Effect) -> Outcome {
        if self.effects.len() >= limits::MESSAGES {
            return Err(over_limit("records and messages from one call", limits::MESSAGES));
        }
        self.effects.push(effect);
        Ok(())
    }

    fn replace_timer(&mut self, name: &str, new: Option<Timer>) {
        let old = self.context.replace_timer(name, new);
        self.undo.push(Undo::Timer(name.into(), old));
    }
}

impl Call for Transaction<'_, '_, '_> {
    fn address(&self) -> Address {
        self.context.own_address()
    }

    fn now(&self) -> Wall {
        self.context.wall()
    }

    fn timing(&self) -> Timing {
        let (Cause::Input(timing) | Cause::EventTimer(timing)) = self.cause;
        timing
    }

    fn watermark(&self) -> Option<EventTime> {
        // `EventTime::MIN` would overflow in a script's arithmetic.
        self.context.has_event_time().then_some(self.context.watermark.max(EventTime::PLAUSIBLE.start))
    }

    fn epoch(&self) -> i64 {
        self.context.epoch()
    }

    fn reception(&self) -> Option<Reception> {
        self.context.reception()
    }

    fn look_back(&mut self, time: EventTime) -> Outcome {
        self.with_storage(|context| context.mark_for_alarm(time))
    }

    fn count_as_late(&mut self) {
        self.disposition = Disposition::Late;
    }

    fn get(&mut self, slot: Slot) -> Outcome<Option<Value>> {
        self.read(&self.context.slot_key(slot), Value::clone)
    }

    fn look(&mut self, slot: Slot, look: &mut dyn FnMut(&Value)) -> Outcome {
        self.read(&self.context.slot_key(slot), look).map(drop)
    }

    fn keys(&mut self, map: &str, from: &str, max: usize) -> Outcome<Vec<String>> {
        let prefix = self.context.collection_key(Collection::Map(map)).len();
        let mut keys = Vec::new();
        self.scan(Collection::Map(map), from, max, |_, key| {
            keys.extend(key.get(prefix..).map(|name| String::from_utf8_lossy(name).into_owned()));
            Ok(keys.len() < max)
        })?;
        Ok(keys)
    }

    fn set(&mut self, slot: Slot, value: Value, ttl: Option<Span>) -> Outcome {
        match slot {
            Slot::Value(name) => check_name(name)?,
            Slot::Entry(map, key) => {
                check_name(map)?;
                check_name(key)?;
            }
        }
        self.write(self.context.slot_key(slot), value, ttl)
    }

    fn remove(&mut self, slot: Slot) -> Outcome {
        self.delete(self.context.slot_key(slot))
    }

    fn append(&mut self, list: &str, value: Value, ttl: Option<Span>) -> Outcome {
        check_name(list)?;
        let key = self.context.next_item_key(list);
        self.write(key, value, ttl)
    }

    fn items(&mut self, list: &str) -> Outcome<Vec<Value>> {
        let mut items = Vec::new();
        self.scan(Collection::List(list), "", usize::MAX, |call, key| {
            if let Some(item) = call.read(key, Value::clone)? {
                items.push(item);
            }
            Ok(true)
        })?;
        Ok(items)
    }

    fn pop_first(&mut self, list: &str) -> Outcome<Option<Value>> {
        let mut first = None;
        self.scan(Collection::List(list), "", 1, |call, key| {
            first = call.read(key, Value::clone)?;
            call.delete(key.clone())?;
            Ok(first.is_none())
        })?;
        Ok(first)
    }

    fn entries(&mut self, map: &str, from: &str, max: usize) -> Outcome<Vec<(String, Value)>> {
        let prefix = self.context.collection_key(Collection::Map(map));
        let mut entries = Vec::new();
        self.scan(Collection::Map(map), from, max, |call, key| {
            if let Some(value) = call.read(key, Value::clone)?
                && max > 0
            {
                let name = String::from_utf8_lossy(&key.after(&prefix).rest()).into_owned();
                entries.push((name, value));
            }
            Ok(entries.len() < max)
        })?;
        Ok(entries)
    }

    fn count(&mut self, collection: Collection) -> Outcome<usize> {
        let mut count = 0;
        self.scan(collection, "", usize::MAX, |call, key| {
            count += call.with_storage(|context| context.read_entry(key, |_| 1))?.unwrap_or(0);
            call.charge(0)?;
            Ok(true)
        })?;
        Ok(count)
    }

    fn clear(&mut self, collection: Collection) -> Outcome {
        self.scan(collection, "", usize::MAX, |call, key| {
            call.delete(key.clone())?;
            Ok(true)
        })
    }

    fn has_room_for(&self, value: &Value) -> bool {
        self.fits(1, stored_size(value, 0).unwrap_or_default())
    }

    fn set_timer(&mut self, name: &str, wait: Wait) -> Outcome {
        // The call is charged even if the name is refused.
        let charged = self.charge(0);
        check_name(name)?;
        charged?;
        let context = &*self.context;
        let from = if let Cause::EventTimer(firing) = self.cause { firing.time } else { context.watermark };
        let (due, distance) = match wait {
            Wait::For(delay) => (Due::Gateway(context.now() + delay.max(Span::ZERO)), delay),
            _ if !context.has_event_time() => {
                return Err("this address has neither a device nor a group, so it has no event time; set a timer in gateway time".into());
            }
            Wait::Watermark(time) => (Due::Event(time), time - from),
            Wait::WatermarkOrIdle(time) => (Due::Either(time), time - from),
        };
        if self.is_limited
            && let Cause::EventTimer(firing) = self.cause
            && due.event_time().is_some()
        {
            // When event time runs to its end, a timer that sets itself again would repeat for ever.
            if context.watermark == EventTime::MAX && firing.time >= context.highest() {
                self.cancel_timer(name);
                return Ok(());
            }
            if context.timers_fired() as usize > limits::MESSAGES {
                return Err(loop_stopped());
            }
        }
        if context.timers().len() >= limits::TIMERS && context.timer(name).is_none() {
            return Err(over_limit("timers at one address", limits::TIMERS));
        }
        let hops = self.hops_of_wait(distance)?;
        self.replace_timer(name, Some(Timer(name.to_owned().into(), due, hops)));
        Ok(())
    }

    fn cancel_timer(&mut self, name: &str) {
        if self.context.timer(name).is_some() {
            self.replace_timer(name, None);
        }
    }

    fn send(&mut self, to: Address, body: Value) -> Outcome {
        let hops = self.hops_after(Span::ZERO)?;
        let mut message = self.message(to, body, hops)?;
        message.timing = Some(self.timing());
        self.sent += 1;
        if !self.context.has_room_for_messages(self.sent, message.bytes) {
            return Err(loop_stopped());
        }
        self.queue_effect(Effect::Send(message))
    }

    fn send_after(&mut self, delay: Span, to: Address, body: Value, name: Option<&str>) -> Outcome {
        if let Some(name) = name {
            check_name(name)?;
        }
        let hops = self.hops_of_wait(delay)?;
        let message = self.message(to, body, hops)?;
        self.delayed += 1;
        if self.with_storage(|context| context.delayed_messages())? + self.delayed > limits::TIMERS {
            return Err(over_limit("delayed messages from one address", limits::TIMERS));
        }
        self.queue_effect(Effect::Delay(message, self.context.now() + delay.max(Span::ZERO), name.map(Into::into)))
    }

    fn cancel_send(&mut self, name: &str) -> Outcome {
        check_name(name)?;
        self.queue_effect(Effect::Cancel(name.into()))
    }

    fn emit_at(&mut self, timing: Timing, data: Value) -> Outcome {
        self.output(Urgency::Data, timing, data)
    }

    fn alarm_at(&mut self, timing: Timing, data: Value) -> Outcome {
        self.output(Urgency::Event, timing, data)
    }
}

//! Messages between addresses. An immediate message waits in a queue, which is drained before the next input is taken.
//! A delayed message is a row with an entry in the timer index, and outlives its sender.

use std::collections::VecDeque;

use super::Runtime;
use super::context::InstanceKey;
use super::device::DeviceHandle;
use crate::engine::catalog::{Rule, Source};
use crate::engine::schema::{DelayedCount, DelayedMessage, Message, MessageRow, NamedMessage};
use crate::function::Address;
use crate::model::limits;
use crate::model::time::Mono;
use crate::storage::{Key, Result, Space};

#[derive(Default)]
pub(crate) struct MessageQueue {
    queue: VecDeque<Message>,
    bytes: usize,
    /// Set while the queue is being drained: how many more messages the deliveries may send.
    allowance: Option<usize>,
    /// Set in the last round at the end of a replay, when no more messages are accepted.
    pub is_closed: bool,
}

impl MessageQueue {
    pub fn has_room_for(&self, messages: usize, bytes: usize) -> bool {
        !self.is_closed
            && self.allowance.is_none_or(|left| messages <= left)
            && self.bytes + bytes <= 4 * limits::STATE_BYTES
    }

    pub fn push(&mut self, message: Message) {
        self.bytes += message.bytes;
        self.allowance = self.allowance.map(|left| left.saturating_sub(1));
        self.queue.push_back(message);
    }
}

/// The key of a delayed message. Messages are numbered, so those with equal deadlines arrive in the order of sending.
fn message_key(number: i64) -> Key {
    Key::new(Space::Message).byte(MessageRow::Delayed as u8).number(number)
}

/// The key of the row that counts a sender's delayed messages. It is also the prefix of the sender's named messages.
fn sender_key(from: &Address) -> Key {
    Key::new(Space::Message)
        .byte(MessageRow::Sender as u8)
        .text(&from.function)
        .text(from.source.as_deref().unwrap_or_default())
        .text(&from.id)
}

impl<'w> Runtime<'w> {
    /// Finds the function at an address, and its source if the function is keyed by device. An address without a source
    /// gets `default_source`, or else the function's only source.
    pub fn find(
        &self,
        to: &Address,
        default_source: Option<&str>,
    ) -> std::result::Result<(&'w Rule, Option<&'w Source>), String> {
        let catalog = self.catalog;
        let name = &to.function;
        let rule = catalog
            .rules
            .iter()
            .find(|rule| !rule.retired && rule.spec.name == *name && rule.spec.kind.takes_messages());
        let rule = rule.ok_or_else(|| format!("there is no script called `{name}` to take the message"))?;
        if !(1..=limits::NAME_BYTES).contains(&to.id.len()) {
            return Err(format!("the id in an address has 1 to {} bytes", limits::NAME_BYTES));
        }
        if !rule.spec.is_per_device() {
            return Ok((rule, None));
        }
        let candidates = || {
            catalog
                .sources
                .iter()
                .filter(|source| catalog.planned.contains(&source.id) && rule.spec.takes(&source.name))
        };
        let named = |wanted: Option<&str>| candidates().find(|source| Some(source.name.as_str()) == wanted);
        let source = match &to.source {
            Some(source) => named(Some(source)),
            None => named(default_source).or_else(|| candidates().next().filter(|_| candidates().count() == 1)),
        };
        if source.is_none() {
            let names: Vec<_> = candidates().map(|source| source.name.as_str()).collect();
            return Err(format!(
                "`{name}` is keyed by device, so the address needs a `source`, one of `{}`",
                names.join("`, `")
            ));
        }
        Ok((rule, source))
    }

    /// Delivers the queued messages, unless a delivery is already under way. `open_device` is the device whose row the
    /// caller holds.
    pub(in crate::engine) fn deliver_messages(&mut self, open_device: Option<&DeviceHandle>) -> Result<()> {
        let is_draining = self.messages.allowance.is_some();
        if self.messages.queue.is_empty() || is_draining {
            return Ok(());
        }
        self.drain_queue(open_device)
    }

    fn drain_queue(&mut self, open_device: Option<&DeviceHandle>) -> Result<()> {
        self.messages.allowance = Some(limits::MESSAGES);
        while let Some(message) = self.messages.queue.pop_front() {
            self.messages.bytes -= message.bytes;
            self.deliver_message(&message, open_device)?;
        }
        self.messages.allowance = None;
        Ok(())
    }

    fn deliver_message(&mut self, message: &Message, open_device: Option<&DeviceHandle>) -> Result<()> {
        let deliver = |runtime: &mut Runtime<'w>, rule, key: InstanceKey| {
            let mut context = runtime.enter(rule, key)?;
            context.call(message.hops, |context| context.rule.operator.on_message(context, message))?;
            context.finish()
        };
        let (rule, source) = match self.find(&message.to, None) {
            Ok(found) => found,
            Err(reason) => {
                self.report_failure(&message.to, reason, &message.body);
                return Ok(());
            }
        };
        let Some(source) = source else {
            return deliver(self, rule, InstanceKey::Named(&message.to.id));
        };
        if let Some(handle) = open_device
            && handle.source.id == source.id
            && handle.name == message.to.id
        {
            return deliver(self, rule, InstanceKey::Device(handle));
        }
        let handle = self.open_device(source, &message.to.id)?;
        deliver(self, rule, InstanceKey::Device(&handle))?;
        self.close_device(handle)
    }

    pub fn delayed_messages(&self, from: &Address) -> Result<usize> {
        let DelayedCount(count) = self.state.rows.load(&sender_key(from))?.unwrap_or_default();
        Ok(count)
    }

    pub fn delay(&mut self, message: Message, due: Mono, name: Option<&str>) -> Result<()> {
        if !self.options.has_clock {
            return Ok(());
        }
        let sender = sender_key(&message.from);
        self.meta.last_message += 1;
        self.meta.changed = true;
        if let Some(name) = name {
            self.cancel_message(&message.from, name)?;
            self.state.rows.save(&sender.clone().text(name), &NamedMessage(due, self.meta.last_message))?;
        }
        let key = message_key(self.meta.last_message);
        let waiting = self.delayed_messages(&message.from)?;
        self.state.rows.save(&sender, &DelayedCount(waiting + 1))?;
        self.state.rows.save(&key, &DelayedMessage(message, name.map(Into::into)))?;
        self.schedule_wake(|| key, None, Some(due)).map(drop)
    }

    pub fn cancel_message(&mut self, from: &Address, name: &str) -> Result<()> {
        let Some(NamedMessage(due, number)) = self.state.rows.load(&sender_key(from).text(name))? else {
            return Ok(());
        };
        self.schedule_wake(|| message_key(number), Some(due), None)?;
        self.take_message(&message_key(number)).map(drop)
    }

    /// Handles a delayed message's entry in the timer index, by moving the message to the queue.
    pub(in crate::engine) fn wake_message(&mut self, key: &Key) -> Result<()> {
        if let Some(message) = self.take_message(key)? {
            self.messages.push(message);
        }
        Ok(())
    }

    /// Returns `None` if damage has cost the message.
    fn take_message(&mut self, key: &Key) -> Result<Option<Message>> {
        let Some(DelayedMessage(message, name)) = self.state.rows.load(key)? else { return Ok(None) };
        let sender = sender_key(&message.from);
        self.state.rows.delete(key)?;
        if let Some(name) = name {
            self.state.rows.delete(&sender.clone().text(&name))?;
        }
        match self.delayed_messages(&message.from)? {
            0 | 1 => self.state.rows.delete(&sender)?,
            waiting => self.state.rows.save(&sender, &DelayedCount(waiting - 1))?,
        }
        self.meta.changed = true;
        Ok(Some(message))
    }
}

//! Messages between addresses. One that is sent now waits in a queue, which is empty before the next input is taken.
//! A delayed one is a row with an entry in the wake index, and outlives its sender.

use std::collections::VecDeque;

use super::Runtime;
use super::context::InstanceKey;
use super::device::DeviceHandle;
use crate::engine::catalog::{Rule, Source};
use crate::engine::schema::{DelayedCount, DelayedMessage, Message, MessageRow, NamedMessage};
use crate::function::Address;
use crate::model::limits;
use crate::model::time::Mono;
use crate::storage::{Key, Result, Space, StateError};

#[derive(Default)]
pub(crate) struct MessageQueue {
    queue: VecDeque<Message>,
    bytes: usize,
    /// While the queue is drained: how many more letters its deliveries may cause.
    allowance: Option<usize>,
    /// The end of a replay has gone on for long enough.
    pub is_closed: bool,
}

impl MessageQueue {
    pub fn has_room_for(&self, messages: usize, bytes: usize) -> bool {
        !self.is_closed
            && self.allowance.is_none_or(|left| messages <= left)
            && self.bytes + bytes <= 4 * limits::STATE_BYTES
    }

    pub fn push(&mut self, message: Message) {
        (self.bytes, self.allowance) = (self.bytes + message.bytes, self.allowance.map(|left| left.saturating_sub(1)));
        self.queue.push_back(message);
    }
}

/// Equal deadlines are in the order of sending.
fn message_key(number: i64) -> Key {
    Key::new(Space::Message).byte(MessageRow::Delayed as u8).number(number)
}

/// The row that counts a sender's delayed letters. Those with names are listed below it.
fn sender_key(from: &Address) -> Key {
    Key::new(Space::Message)
        .byte(MessageRow::Sender as u8)
        .text(&from.function)
        .text(from.source.as_deref().unwrap_or_default())
        .text(&from.id)
}

impl<'w> Runtime<'w> {
    /// The function at an address, and its source if it is keyed by device. `usual` stands in for a missing source.
    pub fn find(
        &self,
        to: &Address,
        usual: Option<&str>,
    ) -> std::result::Result<(&'w Rule, Option<&'w Source>), String> {
        let (catalog, name) = (self.catalog, &to.function);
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
        let taken =
            || catalog.sources.iter().filter(|own| catalog.planned.contains(&own.id) && rule.spec.takes(&own.name));
        let named = |wanted: Option<&str>| taken().find(|source| Some(source.name.as_str()) == wanted);
        let source = match &to.source {
            Some(source) => named(Some(source)),
            None => named(usual).or_else(|| taken().next().filter(|_| taken().count() == 1)),
        };
        let names = || taken().map(|source| source.name.as_str()).collect::<Vec<_>>().join("`, `");
        source.map(|source| (rule, Some(source))).ok_or_else(|| {
            format!("`{name}` is keyed by device, so the address needs a `source`, one of `{}`", names())
        })
    }

    /// `present` is the device that the caller is working on.
    pub(in crate::engine) fn deliver_messages(&mut self, present: Option<&DeviceHandle>) -> Result<()> {
        if self.messages.queue.is_empty() || self.messages.allowance.is_some() {
            Ok(())
        } else {
            self.empty_queue(present)
        }
    }

    fn empty_queue(&mut self, present: Option<&DeviceHandle>) -> Result<()> {
        self.messages.allowance = Some(limits::MESSAGES);
        while let Some(message) = self.messages.queue.pop_front() {
            self.messages.bytes -= message.bytes;
            self.deliver_message(&message, present)?;
        }
        self.messages.allowance = None;
        Ok(())
    }

    fn deliver_message(&mut self, message: &Message, present: Option<&DeviceHandle>) -> Result<()> {
        let deliver = |runtime: &mut Runtime<'w>, rule, key: InstanceKey| {
            let mut context = runtime.enter(rule, key)?;
            context.call(message.hops, |context| context.rule.operator.on_message(context, message))?;
            context.finish()
        };
        match self.find(&message.to, None) {
            Ok((rule, None)) => deliver(self, rule, InstanceKey::Named(&message.to.id)),
            Ok((rule, Some(source)))
                if let Some(handle) =
                    present.filter(|handle| handle.source.id == source.id && handle.name == message.to.id) =>
            {
                deliver(self, rule, InstanceKey::Device(handle))
            }
            Ok((rule, Some(source))) => {
                let handle = self.open_device(source, &message.to.id)?;
                deliver(self, rule, InstanceKey::Device(&handle))?;
                self.close_device(handle)
            }
            Err(reason) => {
                self.report_failure(&message.to, reason, &message.body);
                Ok(())
            }
        }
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
        (self.meta.last_message, self.meta.changed) = (self.meta.last_message + 1, true);
        if let Some(name) = name {
            self.cancel_message(&message.from, name)?;
            self.state.rows.save(&sender.clone().text(name), &NamedMessage(due, self.meta.last_message))?;
        }
        let (key, waiting) = (message_key(self.meta.last_message), self.delayed_messages(&message.from)?);
        self.state.rows.save(&sender, &DelayedCount(waiting + 1))?;
        self.state.rows.save(&key, &DelayedMessage(message, name.map(Into::into)))?;
        self.wake(|| key, None, Some(due)).map(drop)
    }

    pub fn cancel_message(&mut self, from: &Address, name: &str) -> Result<()> {
        let Some(NamedMessage(due, number)) = self.state.rows.load(&sender_key(from).text(name))? else {
            return Ok(());
        };
        self.wake(|| message_key(number), Some(due), None)?;
        self.take_message(&message_key(number)).map(drop)
    }

    /// The letter's entry in the wake index came up.
    pub(in crate::engine) fn wake_message(&mut self, key: &Key) -> Result<()> {
        self.take_message(key).map(|message| self.messages.push(message))
    }

    fn take_message(&mut self, key: &Key) -> Result<Message> {
        let stored = self.state.rows.load(key)?;
        let DelayedMessage(message, name) =
            stored.ok_or_else(|| StateError::Bug("a delayed message is gone".into()))?;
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
        Ok(message)
    }
}

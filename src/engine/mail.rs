//! Messages between addresses. One that is sent now waits in a queue, which is empty before the next input is taken.
//! A delayed one is a row with an entry in the wake index, and outlives its sender.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::catalog::{Rule, Source};
use super::context::Place;
use super::device::Visit;
use super::world::World;
use crate::function::{Address, Timing};
use crate::limits;
use crate::state::{Key, Result, Space, StateError};
use crate::time::Mono;

#[derive(Serialize, Deserialize)]
pub(crate) struct Letter {
    pub from: Address,
    pub to: Address,
    pub body: Value,
    /// About what the body takes.
    pub bytes: usize,
    pub hops: u16,
    /// Its sender's, unless it was delayed.
    pub timing: Option<Timing>,
}

#[derive(Default)]
pub(crate) struct Post {
    queue: VecDeque<Letter>,
    bytes: usize,
    /// While the queue is drained: how many more letters its deliveries may cause.
    allowance: Option<usize>,
    /// The end of a replay has gone on for long enough.
    pub is_closed: bool,
}

impl Post {
    pub fn has_room_for(&self, letters: usize, bytes: usize) -> bool {
        !self.is_closed
            && self.allowance.is_none_or(|left| letters <= left)
            && self.bytes + bytes <= 4 * limits::STATE_BYTES
    }

    pub fn push(&mut self, letter: Letter) {
        (self.bytes, self.allowance) = (self.bytes + letter.bytes, self.allowance.map(|left| left.saturating_sub(1)));
        self.queue.push_back(letter);
    }
}

/// Equal deadlines are in the order of sending.
fn letter_key(number: i64) -> Key {
    Key::new(Space::Mail).byte(0).number(number)
}

/// The row that counts a sender's delayed letters. Those with names are listed below it.
fn sender_key(from: &Address) -> Key {
    Key::new(Space::Mail).byte(1).text(&from.function).text(from.source.as_deref().unwrap_or_default()).text(&from.id)
}

impl<'w> World<'w> {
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
    #[inline]
    pub(super) fn deliver_letters(&mut self, present: Option<&Visit>) -> Result<()> {
        if self.post.queue.is_empty() || self.post.allowance.is_some() { Ok(()) } else { self.empty_queue(present) }
    }

    fn empty_queue(&mut self, present: Option<&Visit>) -> Result<()> {
        self.post.allowance = Some(limits::MESSAGES);
        while let Some(letter) = self.post.queue.pop_front() {
            self.post.bytes -= letter.bytes;
            self.deliver_letter(&letter, present)?;
        }
        self.post.allowance = None;
        Ok(())
    }

    fn deliver_letter(&mut self, letter: &Letter, present: Option<&Visit>) -> Result<()> {
        let deliver = |world: &mut World<'w>, rule, place: Place| {
            let mut context = world.enter(rule, place)?;
            context.call(letter.hops, |context| context.rule.logic.on_message(context, letter))?;
            context.finish()
        };
        match self.find(&letter.to, None) {
            Ok((rule, None)) => deliver(self, rule, Place::Named(&letter.to.id)),
            Ok((rule, Some(source)))
                if let Some(visit) =
                    present.filter(|visit| visit.source.id == source.id && visit.name == letter.to.id) =>
            {
                deliver(self, rule, Place::Device(visit))
            }
            Ok((rule, Some(source))) => {
                let visit = self.visit(source, &letter.to.id)?;
                deliver(self, rule, Place::Device(&visit))?;
                self.leave(visit)
            }
            Err(reason) => {
                self.report_failure(&letter.to, reason, &letter.body);
                Ok(())
            }
        }
    }

    pub fn delayed_letters(&self, from: &Address) -> Result<usize> {
        Ok(self.state.rows.load(&sender_key(from))?.unwrap_or(0))
    }

    pub fn delay(&mut self, letter: &Letter, due: Mono, name: Option<&str>) -> Result<()> {
        if !self.options.has_clock {
            return Ok(());
        }
        let sender = sender_key(&letter.from);
        (self.root.last_letter, self.root.changed) = (self.root.last_letter + 1, true);
        if let Some(name) = name {
            self.cancel_letter(&letter.from, name)?;
            self.state.rows.save(&sender.clone().text(name), &(due, self.root.last_letter))?;
        }
        let (key, waiting) = (letter_key(self.root.last_letter), self.delayed_letters(&letter.from)?);
        self.state.rows.save(&sender, &(waiting + 1))?;
        self.state.rows.save(&key, &(letter, name))?;
        self.wake(|| key, None, Some(due)).map(drop)
    }

    pub fn cancel_letter(&mut self, from: &Address, name: &str) -> Result<()> {
        let Some((due, number)) = self.state.rows.load(&sender_key(from).text(name))? else { return Ok(()) };
        self.wake(|| letter_key(number), Some(due), None)?;
        self.take_letter(&letter_key(number)).map(drop)
    }

    /// The letter's entry in the wake index came up.
    pub(super) fn wake_letter(&mut self, key: &Key) -> Result<()> {
        self.take_letter(key).map(|letter| self.post.push(letter))
    }

    fn take_letter(&mut self, key: &Key) -> Result<Letter> {
        let stored = self.state.rows.load::<(Letter, Option<String>)>(key)?;
        let (letter, name) = stored.ok_or_else(|| StateError::Damaged("a delayed message is gone".into()))?;
        let sender = sender_key(&letter.from);
        self.state.rows.delete(key)?;
        if let Some(name) = name {
            self.state.rows.delete(&sender.clone().text(&name))?;
        }
        match self.delayed_letters(&letter.from)? {
            0 | 1 => self.state.rows.delete(&sender)?,
            waiting => self.state.rows.save(&sender, &(waiting - 1))?,
        }
        self.root.changed = true;
        Ok(letter)
    }
}

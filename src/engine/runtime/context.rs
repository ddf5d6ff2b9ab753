//! The keyed runtime: one rule at one key, with its state, its timers and its way to emit records.
//!
//! Every call of a rule goes through a [`Context`], which afterwards fires the timers that are due, arranges a wake for
//! the next, and hands the rule's records down its chain.

use super::Runtime;
use super::address::Owner;
use super::chain::ChainedRecord;
use super::device::DeviceHandle;
use super::operator::Element;
use crate::aggregate::Merges;
use crate::engine::catalog::{Rule, Source};
use crate::engine::schema::{Basis, Filling, Group, Instance, RowPart};
use crate::function::Expiry;
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::{Key, Lease, Result};

/// The key of an instance.
#[derive(Clone, Copy)]
pub(crate) enum InstanceKey<'a> {
    Device(&'a DeviceHandle<'a>),
    Named(&'a str),
}

/// Whose time an instance follows.
pub(in crate::engine) enum TimeSource<'a> {
    Device(&'a DeviceHandle<'a>),
    Group(Lease<Group>),
    Nothing,
}

/// A reading that is on its way through a chain of rules.
#[derive(Clone, Copy)]
pub(crate) struct IncomingReading<'a> {
    pub element: &'a Element<'a>,
    pub handle: &'a DeviceHandle<'a>,
    /// It has passed the `where` of the chain's first rule, so its device joins the group.
    pub is_wanted: bool,
}

pub(crate) struct Context<'a, 'w> {
    pub(super) runtime: &'a mut Runtime<'w>,
    pub rule: &'a Rule,
    pub watermark: EventTime,
    /// The steps that led to this call since an input or a real wait.
    pub hops: u16,
    /// What the rule puts out now takes the place of an earlier record.
    pub is_revising: bool,
    /// The watermark that the rules further down may assume when they get the next record.
    pub(in crate::engine) hold: EventTime,
    /// Timers that have fired in this context.
    pub(in crate::engine) fired: u32,
    pub(in crate::engine) passed: Option<Vec<ChainedRecord>>,
    pub(in crate::engine) owner: Owner<'a>,
    pub(in crate::engine) time_source: TimeSource<'a>,
    /// Its device is known, or its group has a member.
    pub(in crate::engine) has_time: bool,
    pub(in crate::engine) instance: Lease<Instance>,
}

impl<'a, 'w> Context<'a, 'w> {
    pub fn open(runtime: &'a mut Runtime<'w>, rule: &'a Rule, key: InstanceKey<'a>) -> Result<Self> {
        let mut context = Context::load(runtime, rule, key)?;
        context.review_group()?;
        Ok(context)
    }

    /// A group is as its last call left it.
    pub(in crate::engine) fn load(runtime: &'a mut Runtime<'w>, rule: &'a Rule, key: InstanceKey<'a>) -> Result<Self> {
        let name = match key {
            InstanceKey::Device(handle) => {
                return runtime
                    .instance_at(handle, rule)
                    .map(|instance| Context::at_device(runtime, rule, handle, instance));
            }
            InstanceKey::Named(name) => name,
        };
        let owner = Owner { source: None, name };
        let (address, now) = (owner.instance(rule.id), runtime.now());
        let instance = runtime.state.lease_or(&address, Instance::default)?;
        let mut context = Context::new(runtime, rule, owner, instance);
        if rule.spec.has_groups() {
            let group = context.runtime.state.lease_or(&address.part(RowPart::Group), || Group::new(now))?;
            (context.watermark, context.has_time) = (group.watermark, !group.is_new());
            context.time_source = TimeSource::Group(group);
        }
        Ok(context)
    }

    pub(in crate::engine) fn at_device(
        runtime: &'a mut Runtime<'w>,
        rule: &'a Rule,
        handle: &'a DeviceHandle<'a>,
        instance: Lease<Instance>,
    ) -> Self {
        let watermark = handle.device.watermark_now(&runtime.meta.clock);
        let (time_source, has_time) = (TimeSource::Device(handle), handle.is_known());
        Context { watermark, time_source, has_time, ..Context::new(runtime, rule, handle.owner(), instance) }
    }

    /// One without event time.
    fn new(runtime: &'a mut Runtime<'w>, rule: &'a Rule, owner: Owner<'a>, instance: Lease<Instance>) -> Self {
        Context {
            runtime,
            rule,
            watermark: EventTime::MAX,
            hops: 0,
            is_revising: false,
            hold: EventTime::MIN,
            fired: 0,
            passed: None,
            owner,
            time_source: TimeSource::Nothing,
            has_time: false,
            instance,
        }
    }

    /// The device's id, or the group's name.
    pub fn key(&self) -> &'a str {
        self.owner.name
    }

    pub(in crate::engine) fn address(&self) -> Key {
        self.owner.instance(self.rule.id)
    }

    pub(in crate::engine) fn instance_key(&self) -> InstanceKey<'a> {
        if let TimeSource::Device(handle) = self.time_source {
            InstanceKey::Device(handle)
        } else {
            InstanceKey::Named(self.key())
        }
    }

    /// The prefix of all rows that the rule keeps for this key.
    pub fn prefix(&self) -> Key {
        self.address().byte(RowPart::State as u8)
    }

    pub fn filling(&self) -> Option<Filling> {
        self.instance.filling.get()
    }

    pub fn set_filling(&self, filling: Filling) {
        self.instance.filling.set(Some(filling));
    }

    pub fn merges(&self) -> Option<&Merges> {
        self.instance.merges.as_deref()
    }

    pub fn replace_merges(&mut self, new: Option<Box<Merges>>) -> Option<Box<Merges>> {
        std::mem::replace(&mut self.instance.merges, new)
    }

    /// Absent unless the key is a device.
    pub fn source(&self) -> Option<&'a Source> {
        if let TimeSource::Device(handle) = self.time_source { Some(handle.source) } else { None }
    }

    pub fn has_event_time(&self) -> bool {
        self.has_time
    }

    /// It rises whenever the key starts afresh or the rule is changed.
    pub fn epoch(&self) -> i64 {
        let of_key = match &self.time_source {
            TimeSource::Device(handle) => handle.device.epoch,
            TimeSource::Group(group) => group.epoch,
            TimeSource::Nothing => 0,
        };
        of_key.saturating_add(2 * self.rule.generation)
    }

    /// The highest time of any reading at this key.
    pub fn highest(&self) -> EventTime {
        match &self.time_source {
            TimeSource::Device(handle) => handle.device.highest,
            TimeSource::Group(group) => group.highest,
            TimeSource::Nothing => EventTime::MIN,
        }
    }

    pub fn skew(&self) -> Option<Span> {
        let TimeSource::Device(handle) = self.time_source else { return None };
        handle.device.clock.skew(self.runtime.now(), self.runtime.meta.clock.lead())
    }

    /// Whether the key's device has its stamps moved onto the gateway's clock.
    pub fn is_corrected(&self) -> bool {
        matches!(self.time_source, TimeSource::Device(handle) if matches!(handle.device.basis, Some(Basis::Moved(_))))
    }

    /// The doubt about the key's times, if the gateway's clock gave them while unsynchronised.
    pub fn unsynced_period(&self) -> Option<UnsyncedPeriod> {
        let clock_epoch = match &self.time_source {
            TimeSource::Device(handle) => handle.device.basis.and_then(Basis::clock_epoch),
            TimeSource::Group(group) => group.clock_epoch,
            TimeSource::Nothing => None,
        };
        self.runtime.meta.clock.unsynced_period_of(clock_epoch?)
    }

    /// When its device was last incoming, if every reading of that is an input. Then no reading need rewrite this row.
    fn heard(&self) -> Option<Mono> {
        let TimeSource::Device(handle) = self.time_source else { return None };
        (self.has_time && self.rule.takes_every_reading_of(handle.source)).then_some(handle.device.heard)
    }

    pub fn last_input(&self) -> Option<Mono> {
        self.instance.active.max(self.heard())
    }

    /// Puts its expiry off.
    pub fn note_input(&mut self) {
        let now = Some(self.runtime.now());
        if self.last_input() < now && self.rule.operator.expires_after(self).is_some() {
            self.instance.active = now;
        }
    }

    /// From when it has had no input. Absent while the gateway can't hear its device.
    pub fn quiet_since(&self) -> Option<Mono> {
        let (source, availability) = (self.source()?.id, &self.runtime.meta.availability);
        availability.can_hear(source).then(|| availability.quiet_since(source, self.last_input().unwrap_or(Mono::MIN)))
    }

    fn expires_at(&mut self) -> Option<Mono> {
        let Some(after) = self.rule.operator.expires_after(self).filter(|_| !self.instance.is_empty()) else {
            if self.instance.active.is_some() {
                self.instance.active = None;
            }
            return None;
        };
        if self.last_input().is_none() {
            self.note_input();
        }
        Some(self.runtime.meta.availability.lapses_at(self.source().map(|source| source.id), self.last_input()?, after))
    }

    /// Gives the rule its input, and then the watermark that a reading causes. Only `release` may follow.
    pub(in crate::engine) fn take(
        &mut self,
        incoming: IncomingReading,
        input: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let after = self.watermark;
        let is_member = match self.time_source {
            TimeSource::Device(_) => {
                self.watermark = incoming.element.device_watermark;
                false
            }
            _ => self.admit(incoming)?,
        };
        input(self)?;
        self.watermark = self.watermark.max(after);
        if is_member {
            self.update_member(incoming.handle)?;
        }
        self.conclude(Some(&incoming))
    }

    /// Calls the rule at the present watermark.
    pub(in crate::engine) fn call(&mut self, hops: u16, act: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.fire_event_timers()?;
        (self.hops, self.hold, self.is_revising) = (hops, self.hold.max(self.watermark), false);
        act(self)
    }

    /// The entry in the wake index came up, which was for this time.
    pub(in crate::engine) fn wake(mut self, due: Mono) -> Result<()> {
        self.instance.wake = None;
        self.fire_gateway_timers(due)?;
        if self.expires_at().is_some_and(|at| at <= due) {
            self.last_call(Expiry::Idle)?;
        }
        self.finish()
    }

    /// Ends the call.
    pub fn finish(mut self) -> Result<()> {
        self.conclude(None)?;
        self.release()
    }

    fn conclude(&mut self, incoming: Option<&IncomingReading>) -> Result<()> {
        if self.is_deserted() {
            self.lose_key()?;
        }
        let next = Mono::sooner(self.fire_timers()?, self.next_review());
        let next = if self.rule.spec.kind.is_function() { Mono::sooner(next, self.expires_at()) } else { next };
        let (owner, rule) = (self.owner, self.rule.id);
        let wake = self.runtime.wake(|| owner.instance(rule), self.instance.wake, next)?;
        if wake != self.instance.wake {
            self.instance.wake = wake;
        }
        if self.has_followers() {
            self.pass_on(incoming.copied())?;
        }
        Ok(())
    }

    pub(in crate::engine) fn release(self) -> Result<()> {
        if let TimeSource::Group(group) = self.time_source {
            self.runtime.state.release(group)?;
        }
        Instance::put_back(self.instance, &mut self.runtime.state)
    }

    /// Lets event time run to its end. The key's times may then start again anywhere.
    pub fn end_epoch(&mut self) -> Result<()> {
        if self.has_time {
            self.run_out_event_time()?;
            self.rule.operator.on_epoch_end(self)?;
        }
        self.pass_on_unreviewed()
    }

    fn run_out_event_time(&mut self) -> Result<()> {
        let (reached, hold) = (std::mem::replace(&mut self.watermark, EventTime::MAX), self.hold);
        self.fire_event_timers()?;
        (self.watermark, self.hold) = (reached, hold);
        Ok(())
    }

    /// Its device or group is forgotten. A function outlives that, until its own expiry.
    pub(in crate::engine) fn lose_key(&mut self) -> Result<()> {
        self.end_epoch()?;
        if !self.rule.spec.kind.is_function() {
            self.instance.timers_mut().clear();
            self.runtime.state.delete_range(&self.prefix(), &self.prefix().end())?;
        } else if !self.instance.is_empty() && self.heard() > self.instance.active {
            self.instance.active = self.heard();
        }
        self.disband()
    }

    /// Sends what a function holds, and deletes its state and timers.
    fn last_call(&mut self, why: Expiry) -> Result<()> {
        self.run_out_event_time()?;
        if !self.instance.is_empty() {
            self.call(0, |context| context.rule.operator.on_expire(context, why))?;
            self.instance.timers_mut().clear();
            self.delete_entries()?;
        }
        Ok(())
    }

    /// Ends the instance, whatever it waits for.
    pub fn expire(mut self, why: Expiry) -> Result<()> {
        self.lose_key()?;
        self.last_call(why)?;
        self.finish()
    }
}

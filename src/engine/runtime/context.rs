//! The keyed runtime: one rule at one key, with its state, its timers and its way to emit records.
//!
//! Every call of a rule goes through a [`Context`]. After the call, the context fires the timers that are due,
//! schedules a wake-up for the next timer, and hands the rule's records down its chain.

use super::Runtime;
use super::address::Owner;
use super::chain::ChainedRecord;
use super::device::DeviceHandle;
use super::ending::Ending;
use super::operator::Element;
use crate::aggregate::Merges;
use crate::engine::catalog::{Rule, Source};
use crate::engine::filling::Filling;
use crate::engine::schema::{Basis, EpochEnd, Group, Instance, LatePanes, RowPart};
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
    /// The reading passed the `where` of the chain's first rule, so its device joins the group.
    pub is_wanted: bool,
}

/// An open instance: one rule at one key.
pub(crate) struct Context<'a, 'w> {
    pub(super) runtime: &'a mut Runtime<'w>,
    pub rule: &'a Rule,
    pub watermark: EventTime,
    /// How many messages and timers in a row led to this call, since the last input or real wait.
    pub hops: u16,
    /// The records of the present call replace earlier records.
    pub is_revising: bool,
    pub ending: Option<Ending>,
    /// The watermark that the rule's followers may assume when they get its next record.
    pub(in crate::engine) hold: EventTime,
    /// How many timers have fired in this context.
    pub(in crate::engine) fired: u32,
    /// The records that have yet to be handed to the rule's followers.
    pub(in crate::engine) passed: Option<Vec<ChainedRecord>>,
    pub(in crate::engine) owner: Owner<'a>,
    pub(in crate::engine) time_source: TimeSource<'a>,
    /// Whether the key has event time: its device is known, or its group has a member.
    pub(in crate::engine) has_time: bool,
    pub(in crate::engine) instance: Lease<Instance>,
}

impl<'a, 'w> Context<'a, 'w> {
    /// Loads an instance, and brings its group, if any, up to date with the gateway's clock.
    pub fn open(runtime: &'a mut Runtime<'w>, rule: &'a Rule, key: InstanceKey<'a>) -> Result<Self> {
        let mut context = Context::load(runtime, rule, key)?;
        context.review_group()?;
        Ok(context)
    }

    /// Loads an instance. Its group, if any, stays as the last call left it.
    pub(in crate::engine) fn load(runtime: &'a mut Runtime<'w>, rule: &'a Rule, key: InstanceKey<'a>) -> Result<Self> {
        let name = match key {
            InstanceKey::Device(handle) => {
                let instance = runtime.instance_at(handle, rule)?;
                return Ok(Context::at_device(runtime, rule, handle, instance));
            }
            InstanceKey::Named(name) => name,
        };
        let owner = Owner { source: None, name };
        let address = owner.instance(rule.id);
        let now = runtime.now();
        let instance = runtime.state.lease_or(&address, Instance::default)?;
        let mut context = Context::new(runtime, rule, owner, instance);
        if rule.spec.has_groups() {
            let key = address.part(RowPart::Group);
            let group = match context.runtime.state.lease(&key)? {
                Some(group) => group,
                None => {
                    let era = context.runtime.first_era_of(rule, owner)?;
                    context.runtime.state.lease_or(&key, || Group::new(now, era))?
                }
            };
            context.watermark = group.watermark;
            context.has_time = !group.is_new();
            context.time_source = TimeSource::Group(group);
        }
        Ok(context)
    }

    #[inline(always)]
    pub(in crate::engine) fn at_device(
        runtime: &'a mut Runtime<'w>,
        rule: &'a Rule,
        handle: &'a DeviceHandle<'a>,
        instance: Lease<Instance>,
    ) -> Self {
        let watermark = handle.device.watermark_now(&runtime.meta.clock);
        let time_source = TimeSource::Device(handle);
        let has_time = handle.is_known();
        Context { watermark, time_source, has_time, ..Context::new(runtime, rule, handle.owner(), instance) }
    }

    /// A context without event time.
    fn new(runtime: &'a mut Runtime<'w>, rule: &'a Rule, owner: Owner<'a>, instance: Lease<Instance>) -> Self {
        Context {
            runtime,
            rule,
            watermark: EventTime::MAX,
            hops: 0,
            is_revising: false,
            ending: None,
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

    pub fn set_filling(&self, filling: Option<Filling>) {
        self.instance.filling.set(filling);
    }

    pub fn merges(&self) -> Option<&Merges> {
        self.instance.merges.as_deref()
    }

    pub fn merges_mut(&mut self) -> Option<&mut Merges> {
        // Borrowing the row mutably marks it as changed.
        self.merges()?;
        self.instance.merges.as_deref_mut()
    }

    pub fn replace_merges(&mut self, new: Option<Box<Merges>>) -> Option<Box<Merges>> {
        std::mem::replace(&mut self.instance.merges, new)
    }

    pub fn has_late_panes(&self) -> bool {
        self.instance.late_panes.is_some()
    }

    pub fn late_panes(&mut self) -> &mut Option<Box<LatePanes>> {
        &mut self.instance.late_panes
    }

    /// The lowest watermark that fires a timer.
    pub fn next_event_timer(&self) -> EventTime {
        self.instance.next_event()
    }

    /// The device's source, or `None` if the key is not a device.
    pub fn source(&self) -> Option<&'a Source> {
        if let TimeSource::Device(handle) = self.time_source { Some(handle.source) } else { None }
    }

    pub fn has_event_time(&self) -> bool {
        self.has_time
    }

    /// The epoch rises whenever the key starts afresh or the rule is changed.
    pub fn epoch(&self) -> i64 {
        let key_epoch = match &self.time_source {
            TimeSource::Device(handle) => handle.device.epoch,
            TimeSource::Group(group) => group.epoch,
            TimeSource::Nothing => 0,
        };
        key_epoch.saturating_add(2 * self.rule.generation)
    }

    /// The highest time of any reading at this key.
    pub fn highest(&self) -> EventTime {
        match &self.time_source {
            TimeSource::Device(handle) => handle.device.highest,
            TimeSource::Group(group) => group.highest,
            TimeSource::Nothing => EventTime::MIN,
        }
    }

    /// The time that the key's clock has reached by now, or by the arrival of a held reading that is being delivered.
    pub fn present(&self) -> EventTime {
        let reached = match self.time_source {
            TimeSource::Device(handle) if self.runtime.options.has_clock && handle.device.basis.is_some() => {
                handle.arrival.unwrap_or(self.runtime.now()).shown_with(handle.device.projection)
            }
            TimeSource::Group(_) => self.watermark,
            _ => EventTime::MIN,
        };
        reached.max(self.highest())
    }

    pub fn skew(&self) -> Option<Span> {
        let TimeSource::Device(handle) = self.time_source else { return None };
        handle.device.clock.skew(self.runtime.now(), self.runtime.meta.clock.lead())
    }

    /// Whether the timestamps of the key's device are corrected to the gateway's clock.
    pub fn is_corrected(&self) -> bool {
        matches!(self.time_source, TimeSource::Device(handle) if matches!(handle.device.basis, Some(Basis::Moved(_))))
    }

    /// The unsynchronised period of the gateway's clock that the key's times came from, if any.
    pub fn unsynced_period(&self) -> Option<UnsyncedPeriod> {
        let clock_epoch = match &self.time_source {
            TimeSource::Device(handle) => handle.device.basis.and_then(Basis::clock_epoch),
            TimeSource::Group(group) => group.clock_epoch,
            TimeSource::Nothing => None,
        };
        self.runtime.meta.clock.unsynced_period_of(clock_epoch?)
    }

    /// When the device was last heard, if each of its readings is an input of this rule. The device's row then has the
    /// time of the last input, so readings need not rewrite the instance's row.
    pub(super) fn device_heard(&self) -> Option<Mono> {
        let TimeSource::Device(handle) = self.time_source else { return None };
        if self.has_time && self.rule.takes_every_reading_of(handle.source) { Some(handle.device.heard) } else { None }
    }

    pub fn last_input(&self) -> Option<Mono> {
        self.instance.unused_since.or(self.instance.active.max(self.device_heard()))
    }

    /// Notes that the instance has had an input, which postpones its expiry.
    pub fn note_input(&mut self) {
        let now = Some(self.runtime.now());
        if self.last_input() < now && self.rule.operator.expires_after(self).is_some() {
            self.instance.active = now;
        }
    }

    /// Since when the instance has had no input. `None` if the key is not a device, or while the gateway can't hear the
    /// device.
    pub fn quiet_since(&self) -> Option<Mono> {
        let source = self.source()?;
        let availability = &self.runtime.meta.availability;
        if !availability.can_hear(source) {
            return None;
        }
        Some(availability.quiet_since(source.id, self.last_input().unwrap_or(Mono::MIN)))
    }

    /// While the gateway can't hear the device: since when.
    pub fn deaf_since(&self) -> Option<Mono> {
        Some(self.runtime.meta.availability.quiet_since(self.source()?.id, Mono::MIN))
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
        let source = self.source().map(|source| source.id);
        Some(self.runtime.meta.availability.lapses_at(source, self.last_input()?, after))
    }

    /// Runs `input` at the watermark from before the reading, and then advances to the watermark that the reading
    /// causes. Only `release` may be called afterwards.
    #[inline(always)]
    pub(in crate::engine) fn process_reading(
        &mut self,
        incoming: IncomingReading,
        input: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let watermark_after = self.watermark;
        let is_member = match self.time_source {
            TimeSource::Device(_) => {
                self.watermark = incoming.element.device_watermark;
                false
            }
            _ => self.admit(incoming)?,
        };
        input(self)?;
        self.watermark = self.watermark.max(watermark_after);
        if is_member {
            self.update_member(incoming.handle)?;
        }
        self.conclude(Some(&incoming))
    }

    /// Calls the rule at the present watermark.
    #[inline(always)]
    pub(in crate::engine) fn call(&mut self, hops: u16, handler: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.fire_event_timers()?;
        self.hops = hops;
        self.hold = self.hold.max(self.watermark);
        self.is_revising = false;
        handler(self)
    }

    /// Handles the instance's entry in the timer index, which was set for `due`.
    pub(in crate::engine) fn wake(mut self, due: Mono) -> Result<()> {
        self.instance.wake = None;
        self.fire_gateway_timers(due)?;
        if self.expires_at().is_some_and(|expiry| expiry <= due) {
            self.last_call(Expiry::Idle)?;
        }
        self.finish()
    }

    /// Ends the call: fires due timers, schedules the next wake-up, passes records on and releases the rows.
    pub fn finish(mut self) -> Result<()> {
        self.conclude(None)?;
        self.release()
    }

    #[inline(always)]
    fn conclude(&mut self, incoming: Option<&IncomingReading>) -> Result<()> {
        if self.is_deserted() {
            self.lose_key(EpochEnd::KeyLost)?;
        }
        let next_timer = self.fire_timers()?;
        let mut next = Mono::sooner(next_timer, self.next_review());
        if self.rule.spec.kind.is_function() {
            next = Mono::sooner(next, self.expires_at());
        }
        let owner = self.owner;
        let rule = self.rule.id;
        let wake = self.runtime.schedule_wake(|| owner.instance(rule), self.instance.wake, next)?;
        // An assignment marks the row as changed, even if the value is the same.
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
}

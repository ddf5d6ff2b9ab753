//! The keyed runtime: one rule at one key, with its state, its timers and its way to emit records.
//!
//! Every call of a rule goes through a [`Context`], which afterwards fires the timers that are due, arranges a wake for
//! the next, and hands the rule's records down its chain.

use super::address::{Owner, Part};
use super::catalog::{Rule, Source};
use super::chain::Passed;
use super::device::{Basis, Visit};
use super::group::Group;
use super::instance::{Filling, Instance};
use super::world::World;
use crate::aggregate::Merges;
use crate::function::Expiry;
use crate::record::Doubt;
use crate::rule::Timed;
use crate::state::{Key, Lease, Result};
use crate::time::{EventTime, Mono, Span};

/// The key of an instance.
#[derive(Clone, Copy)]
pub(crate) enum Place<'a> {
    Device(&'a Visit<'a>),
    Named(&'a str),
}

/// Whose time an instance follows.
pub(super) enum Follows<'a> {
    Device(&'a Visit<'a>),
    Group(Lease<Group>),
    Nothing,
}

/// A reading that is on its way through a chain of rules.
#[derive(Clone, Copy)]
pub(crate) struct Heard<'a> {
    pub timed: &'a Timed<'a>,
    pub visit: &'a Visit<'a>,
    /// It has passed the `where` of the chain's first rule, so its device joins the group.
    pub is_wanted: bool,
}

pub(crate) struct Context<'a, 'w> {
    pub world: &'a mut World<'w>,
    pub rule: &'a Rule,
    pub watermark: EventTime,
    /// The steps that led to this call since an input or a real wait.
    pub hops: u16,
    /// What the rule puts out now takes the place of an earlier record.
    pub is_revising: bool,
    /// The watermark that the rules further down may assume when they get the next record.
    pub(super) hold: EventTime,
    /// Timers that have fired in this context.
    pub(super) fired: u32,
    pub(super) passed: Option<Vec<Passed>>,
    pub(super) owner: Owner<'a>,
    pub(super) follows: Follows<'a>,
    /// Its device is known, or its group has a member.
    pub(super) has_time: bool,
    pub(super) instance: Lease<Instance>,
}

impl<'a, 'w> Context<'a, 'w> {
    pub fn open(world: &'a mut World<'w>, rule: &'a Rule, place: Place<'a>) -> Result<Self> {
        let mut context = Context::load(world, rule, place)?;
        context.review_group()?;
        Ok(context)
    }

    /// A group is as its last call left it.
    pub(super) fn load(world: &'a mut World<'w>, rule: &'a Rule, place: Place<'a>) -> Result<Self> {
        let name = match place {
            Place::Device(visit) => {
                return world.instance_at(visit, rule).map(|instance| Context::at_device(world, rule, visit, instance));
            }
            Place::Named(name) => name,
        };
        let owner = Owner { source: None, name };
        let (address, now) = (owner.instance(rule.id), world.now());
        let instance = world.state.lease_or(&address, Instance::default)?;
        let mut context = Context::new(world, rule, owner, instance);
        if rule.spec.has_groups() {
            let group = context.world.state.lease_or(&address.part(Part::Group), || Group::new(now))?;
            (context.watermark, context.has_time) = (group.watermark, !group.is_new());
            context.follows = Follows::Group(group);
        }
        Ok(context)
    }

    #[inline(always)]
    pub(super) fn at_device(
        world: &'a mut World<'w>,
        rule: &'a Rule,
        visit: &'a Visit<'a>,
        instance: Lease<Instance>,
    ) -> Self {
        let watermark = visit.device.watermark_now(&world.root.clock);
        let (follows, has_time) = (Follows::Device(visit), visit.is_known());
        Context { watermark, follows, has_time, ..Context::new(world, rule, visit.owner(), instance) }
    }

    /// One without event time.
    #[inline(always)]
    fn new(world: &'a mut World<'w>, rule: &'a Rule, owner: Owner<'a>, instance: Lease<Instance>) -> Self {
        Context {
            world,
            rule,
            watermark: EventTime::MAX,
            hops: 0,
            is_revising: false,
            hold: EventTime::MIN,
            fired: 0,
            passed: None,
            owner,
            follows: Follows::Nothing,
            has_time: false,
            instance,
        }
    }

    /// The device's id, or the group's name.
    pub fn key(&self) -> &'a str {
        self.owner.name
    }

    pub(super) fn address(&self) -> Key {
        self.owner.instance(self.rule.id)
    }

    pub(super) fn place(&self) -> Place<'a> {
        if let Follows::Device(visit) = self.follows { Place::Device(visit) } else { Place::Named(self.key()) }
    }

    /// The prefix of all rows that the rule keeps for this key.
    pub fn rows(&self) -> Key {
        self.address().byte(Part::State as u8)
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
        if let Follows::Device(visit) = self.follows { Some(visit.source) } else { None }
    }

    pub fn has_event_time(&self) -> bool {
        self.has_time
    }

    /// It rises whenever the key starts afresh or the rule is changed.
    pub fn epoch(&self) -> i64 {
        let of_key = match &self.follows {
            Follows::Device(visit) => visit.device.epoch,
            Follows::Group(group) => group.epoch,
            Follows::Nothing => 0,
        };
        of_key.saturating_add(2 * self.rule.generation)
    }

    /// The highest time of any reading at this key.
    pub fn highest(&self) -> EventTime {
        match &self.follows {
            Follows::Device(visit) => visit.device.highest,
            Follows::Group(group) => group.highest,
            Follows::Nothing => EventTime::MIN,
        }
    }

    pub fn skew(&self) -> Option<Span> {
        let Follows::Device(visit) = self.follows else { return None };
        visit.device.clock.skew(self.world.now(), self.world.root.clock.lead())
    }

    /// Whether the key's device has its stamps moved onto the gateway's clock.
    pub fn is_corrected(&self) -> bool {
        matches!(self.follows, Follows::Device(visit) if matches!(visit.device.basis, Some(Basis::Moved(_))))
    }

    /// The doubt about the key's times, if the gateway's clock gave them while unsynchronised.
    pub fn doubt(&self) -> Option<Doubt> {
        let era = match &self.follows {
            Follows::Device(visit) => visit.device.basis.and_then(Basis::era),
            Follows::Group(group) => group.era,
            Follows::Nothing => None,
        };
        self.world.root.clock.doubt_in(era?)
    }

    /// When its device was last heard, if every reading of that is an input. Then no reading need rewrite this row.
    fn heard(&self) -> Option<Mono> {
        let Follows::Device(visit) = self.follows else { return None };
        (self.has_time && self.rule.takes_every_reading_of(visit.source)).then_some(visit.device.heard)
    }

    pub fn last_input(&self) -> Option<Mono> {
        self.instance.active.max(self.heard())
    }

    /// Puts its expiry off.
    pub fn note_input(&mut self) {
        let now = Some(self.world.now());
        if self.last_input() < now && self.rule.logic.expires_after(self).is_some() {
            self.instance.active = now;
        }
    }

    /// From when it has had no input. Absent while the gateway can't hear its device.
    pub fn quiet_since(&self) -> Option<Mono> {
        let (source, hearing) = (self.source()?.id, &self.world.root.hearing);
        hearing.can_hear(source).then(|| hearing.quiet_since(source, self.last_input().unwrap_or(Mono::MIN)))
    }

    fn expires_at(&mut self) -> Option<Mono> {
        let Some(after) = self.rule.logic.expires_after(self).filter(|_| !self.instance.is_empty()) else {
            if self.instance.active.is_some() {
                self.instance.active = None;
            }
            return None;
        };
        if self.last_input().is_none() {
            self.note_input();
        }
        Some(self.world.root.hearing.lapses_at(self.source().map(|source| source.id), self.last_input()?, after))
    }

    /// Gives the rule its input, and then the watermark that a reading causes. Only `release` may follow.
    #[inline(always)]
    pub(super) fn take(&mut self, heard: Heard, input: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let after = self.watermark;
        let is_member = match self.follows {
            Follows::Device(_) => {
                self.watermark = heard.timed.device_watermark;
                false
            }
            _ => self.admit(heard)?,
        };
        input(self)?;
        self.watermark = self.watermark.max(after);
        if is_member {
            self.update_member(heard.visit)?;
        }
        self.conclude(Some(&heard))
    }

    /// Calls the rule at the present watermark.
    #[inline(always)]
    pub(super) fn call(&mut self, hops: u16, act: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.fire_event_timers()?;
        (self.hops, self.hold, self.is_revising) = (hops, self.hold.max(self.watermark), false);
        act(self)
    }

    /// The entry in the wake index came up, which was for this time.
    pub(super) fn wake(mut self, due: Mono) -> Result<()> {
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

    #[inline(always)]
    fn conclude(&mut self, heard: Option<&Heard>) -> Result<()> {
        if self.is_deserted() {
            self.lose_key()?;
        }
        let next = Mono::sooner(self.fire_timers()?, self.next_review());
        let next = if self.rule.spec.kind.is_function() { Mono::sooner(next, self.expires_at()) } else { next };
        let (owner, rule) = (self.owner, self.rule.id);
        let wake = self.world.wake(|| owner.instance(rule), self.instance.wake, next)?;
        if wake != self.instance.wake {
            self.instance.wake = wake;
        }
        if self.has_followers() {
            self.pass_on(heard.copied())?;
        }
        Ok(())
    }

    pub(super) fn release(self) -> Result<()> {
        if let Follows::Group(group) = self.follows {
            self.world.state.release(group)?;
        }
        Instance::put_back(self.instance, &mut self.world.state)
    }

    /// Lets event time run to its end. The key's times may then start again anywhere.
    pub fn end_epoch(&mut self) -> Result<()> {
        if self.has_time {
            self.run_out_event_time()?;
            self.rule.logic.on_epoch_end(self)?;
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
    pub(super) fn lose_key(&mut self) -> Result<()> {
        self.end_epoch()?;
        if !self.rule.spec.kind.is_function() {
            self.instance.timers_mut().clear();
            self.world.state.delete_range(&self.rows(), &self.rows().end())?;
        } else if !self.instance.is_empty() && self.heard() > self.instance.active {
            self.instance.active = self.heard();
        }
        self.disband()
    }

    /// Sends what a function holds, and deletes its state and timers.
    fn last_call(&mut self, why: Expiry) -> Result<()> {
        self.run_out_event_time()?;
        if !self.instance.is_empty() {
            self.call(0, |context| context.rule.logic.on_expire(context, why))?;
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

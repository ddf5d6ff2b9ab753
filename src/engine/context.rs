//! The keyed runtime: one rule at one key, with its state, its timers and its way to emit records.
//!
//! Every call of a rule goes through a [`Context`], which afterwards fires the timers that are due and arranges a
//! wake for the next.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::address::{Owner, Part};
use super::catalog::{Rule, Source};
use super::device::{Basis, Device, Visit};
use super::group::Group;
use super::world::World;
use crate::record::Doubt;
use crate::rule::Timed;
use crate::state::{Key, Lease, Result, Row};
use crate::time::{EventTime, Mono, Span};

/// When a timer fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Due {
    /// When the key's watermark reaches this time.
    Event(EventTime),
    /// When the key is idle, and its projected time has passed this one.
    Projected(EventTime),
    Gateway(Mono),
}

/// The row at an instance's address. An instance without timers has none.
#[derive(Default, Serialize, Deserialize)]
struct Timers {
    named: Vec<(Cow<'static, str>, Due)>,
    wake: Option<Mono>,
}

impl Row for Timers {
    fn heap_bytes(&self) -> usize {
        self.named.capacity() * size_of::<(Cow<str>, Due)>()
    }
}

/// Whose time an instance follows.
pub(super) enum Follows<'a> {
    Device(&'a Source, &'a Device),
    Group(Lease<Group>),
}

pub(crate) struct Context<'a, 'w> {
    pub world: &'a mut World<'w>,
    pub rule: &'a Rule,
    /// The device's id, or the group's name.
    pub key: &'a str,
    pub watermark: EventTime,
    pub(super) address: Key,
    pub(super) follows: Follows<'a>,
    timers: Lease<Timers>,
}

impl<'a, 'w> Context<'a, 'w> {
    pub fn for_device(world: &'a mut World<'w>, rule: &'a Rule, visit: &'a Visit) -> Result<Self> {
        let address = visit.owner().instance(rule.id);
        let timers = world.state.lease_or(&address, Timers::default)?;
        let watermark = visit.device.watermark_now(&world.root.clock);
        let follows = Follows::Device(visit.source, &visit.device);
        Ok(Context { world, rule, key: visit.name, watermark, address, follows, timers })
    }

    pub fn for_group(world: &'a mut World<'w>, rule: &'a Rule, name: &'a str) -> Result<Self> {
        let (address, now) = (Owner { source: None, name }.instance(rule.id), world.now());
        let timers = world.state.lease_or(&address, Timers::default)?;
        let follows = Follows::Group(world.state.lease_or(&address.part(Part::Group), || Group::new(now))?);
        let mut context = Context { world, rule, key: name, watermark: EventTime::MIN, address, follows, timers };
        context.review_group()?;
        Ok(context)
    }

    /// The prefix of all rows that the rule keeps for this key.
    pub fn rows(&self) -> Key {
        self.address.part(Part::State)
    }

    /// Absent for a group.
    pub fn source(&self) -> Option<&'a Source> {
        match self.follows {
            Follows::Device(source, _) => Some(source),
            Follows::Group(_) => None,
        }
    }

    /// It rises whenever the key starts afresh or the rule is changed.
    pub fn epoch(&self) -> i64 {
        let of_key = match &self.follows {
            Follows::Device(_, device) => device.epoch,
            Follows::Group(group) => group.epoch,
        };
        of_key.saturating_add(2 * self.rule.generation)
    }

    /// The highest time of any reading at this key.
    pub fn highest(&self) -> EventTime {
        match &self.follows {
            Follows::Device(_, device) => device.highest,
            Follows::Group(group) => group.highest,
        }
    }

    pub fn skew(&self) -> Option<Span> {
        let Follows::Device(_, device) = self.follows else { return None };
        device.clock.skew(self.world.now(), self.world.root.clock.lead())
    }

    /// The doubt about the key's times, if the gateway's clock gave them while unsynchronised.
    pub fn doubt(&self) -> Option<Doubt> {
        let era = match &self.follows {
            Follows::Device(_, device) => device.basis.and_then(Basis::era),
            Follows::Group(group) => group.era,
        };
        self.world.root.clock.doubt_in(era?)
    }

    /// From when the key's device has been silent. Absent while the gateway can't hear it, and for a group.
    pub fn quiet_since(&self) -> Option<Mono> {
        let (Follows::Device(source, device), hearing) = (&self.follows, &self.world.root.hearing) else { return None };
        hearing.can_hear(source.id).then(|| hearing.quiet_since(source.id, device.heard))
    }

    pub fn timer(&self, name: &str) -> Option<Due> {
        self.timers.named.iter().find(|(own, _)| own == name).map(|(_, due)| *due)
    }

    /// Sets or cancels the timer of this name, so that one name never fires twice.
    pub fn set_timer(&mut self, name: &'static str, due: Option<Due>) {
        if self.timer(name) != due {
            self.timers.named.retain(|(own, _)| own != name);
            self.timers.named.extend(due.map(|due| (name.into(), due)));
        }
    }

    /// Gives the rule a reading, and then the watermark that the reading causes.
    pub fn take(mut self, timed: &Timed, visit: &Visit) -> Result<()> {
        let after = self.watermark;
        match self.follows {
            Follows::Device(..) => self.watermark = timed.device_watermark,
            Follows::Group(_) => self.admit(timed),
        }
        self.fire_event_timers()?;
        if !timed.reading.is_marker() {
            self.rule.logic.on_reading(&mut self, timed)?;
        }
        self.watermark = self.watermark.max(after);
        self.update_member(visit)?;
        self.finish()
    }

    /// The entry in the wake index came up.
    pub fn wake(mut self) -> Result<()> {
        self.timers.wake = None;
        self.finish()
    }

    fn fire(&mut self, at: usize) -> Result<()> {
        let (name, due) = self.timers.named.remove(at);
        self.rule.logic.on_timer(self, &name, due)
    }

    /// In the order of their times, and then of their names.
    fn fire_event_timers(&mut self) -> Result<()> {
        loop {
            let passed = self.timers.named.iter().enumerate().filter_map(|(at, (name, due))| match due {
                Due::Event(time) if *time <= self.watermark => Some((*time, name, at)),
                _ => None,
            });
            let Some((_, _, at)) = passed.min() else { return Ok(()) };
            self.fire(at)?;
        }
    }

    /// The gateway time at which a timer fires if no reading comes first.
    fn deadline(&mut self, due: Due) -> Result<Option<Mono>> {
        let root = &*self.world.root;
        Ok(match (due, &self.follows) {
            (Due::Gateway(at), _) => Some(at),
            (_, Follows::Group(_)) => self.group_deadline(due)?,
            (Due::Event(time), Follows::Device(_, device)) => {
                device.follows(&root.clock).then(|| time.passed_with(root.clock.lead()))
            }
            (Due::Projected(time), Follows::Device(source, device)) => (!device.follows(&root.clock)).then(|| {
                let idle = root.hearing.quiet_since(source.id, device.heard) + source.clock.idle_after;
                idle.max(time.passed_with(device.projection))
            }),
        })
    }

    /// Fires all that is due, and returns the next deadline.
    fn fire_timers(&mut self) -> Result<Option<Mono>> {
        loop {
            self.fire_event_timers()?;
            if !self.world.options.has_clock {
                return Ok(None);
            }
            let mut next: Option<(Mono, usize)> = None;
            for at in 0..self.timers.named.len() {
                let Some(deadline) = self.deadline(self.timers.named[at].1)? else { continue };
                let name = |at: usize| &self.timers.named[at].0;
                if next.is_none_or(|(soonest, other)| (deadline, name(at)) < (soonest, name(other))) {
                    next = Some((deadline, at));
                }
            }
            match next {
                Some((deadline, at)) if deadline <= self.world.now() => self.fire(at)?,
                _ => return Ok(next.map(|(deadline, _)| deadline)),
            }
        }
    }

    /// Ends the call.
    pub fn finish(mut self) -> Result<()> {
        if self.is_deserted() {
            return self.expire();
        }
        let next = [self.fire_timers()?, self.next_review()].into_iter().flatten().min();
        let wake = self.world.wake(&self.address, self.timers.wake, next)?;
        if wake != self.timers.wake {
            self.timers.wake = wake;
        }
        let state = &mut self.world.state;
        if let Follows::Group(group) = self.follows {
            state.release(group)?;
        }
        if self.timers.named.is_empty() && wake.is_none() {
            state.remove(self.timers).map(drop)
        } else {
            state.release(self.timers)
        }
    }

    /// Lets event time run to its end. The key's times may then start again anywhere.
    pub fn end_epoch(&mut self) -> Result<()> {
        self.watermark = EventTime::MAX;
        self.fire_event_timers()?;
        self.watermark = EventTime::MIN;
        self.rule.logic.on_epoch_end(self)
    }

    /// Sends what the instance holds, and deletes it with its timers.
    pub fn expire(mut self) -> Result<()> {
        self.end_epoch()?;
        self.world.wake(&self.address, self.timers.wake, None)?;
        let state = &mut self.world.state;
        if let Follows::Group(group) = self.follows {
            state.remove(group)?;
        }
        state.remove(self.timers)?;
        state.delete_range(&self.address, &self.address.end())
    }
}

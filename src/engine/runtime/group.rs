//! A group's time: the lowest watermark of its members, and the lowest of their projections.
//!
//! Members are rows, with an index by watermark, so a group of any size takes the same memory. Devices whose readings
//! are stamped on arrival all have the gateway's clock as their watermark, and count as one member.

use super::Runtime;
use super::address::Owner;
use super::context::{Context, IncomingReading, TimeSource};
use super::device::{DeviceHandle, new_epoch};
use crate::decode::ClockSpec;
use crate::engine::catalog::Rule;
use crate::engine::schema::EpochEnd;
use crate::engine::schema::{Basis, Dormant, Due, Goal, Group, Laggard, Member, RowPart, Slowest, SourceId};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::{Key, Result, Row, StateError};

impl Row for Group {}

impl Row for Member {}

impl Group {
    pub fn new(now: Mono, era: u32) -> Group {
        Group {
            epoch: new_epoch(None, now),
            highest: EventTime::MIN,
            clock_epoch: None,
            watermark: EventTime::MIN,
            follows_gateway: None,
            slowest: None,
            laggard: None,
            dormant: None,
            era,
        }
    }
}

impl Goal {
    /// When a member's projection passes this.
    fn passed(self, idle: Mono, projection: Span) -> Mono {
        if self.is_passed { idle } else { idle.max(self.time.passed_with(projection)) }
    }
}

impl Dormant {
    /// Others with the member's watermark may not be idle, so `below` doesn't pass that.
    fn add(&mut self, name: &Key, member: &Member, idle: Mono) {
        self.below = self.below.max(member.watermark);
        self.idle = self.idle.max(idle);
        if member.projection <= self.furthest_behind.1 {
            self.furthest_behind = (name.clone(), member.projection);
        }
    }
}

/// The member rows of one group.
struct Members<'a, 'w> {
    runtime: &'a mut Runtime<'w>,
    address: Key,
}

impl<'a, 'w> Members<'a, 'w> {
    fn of(owner: Owner, rule: &Rule, runtime: &'a mut Runtime<'w>) -> Self {
        Members { address: owner.instance(rule.id), runtime }
    }

    fn row_key(&self, member: &Key) -> Key {
        self.address.part(RowPart::Member).bytes(member)
    }

    fn index_key(&self, watermark: EventTime, member: &[u8]) -> Key {
        self.address.part(RowPart::MemberByWatermark).number(watermark.0).bytes(member)
    }

    fn get(&mut self, member: &Key) -> Result<Option<Member>> {
        self.runtime.state.read(&self.row_key(member), |member: &Member| *member)
    }

    fn set(&mut self, member: &Key, new: Member) -> Result<()> {
        let mut row = self.runtime.state.lease_or(&self.row_key(member), || new)?;
        if row.is_new() || row.watermark != new.watermark {
            self.runtime.state.rows.delete(&self.index_key(row.watermark, member))?;
            self.runtime.state.rows.put(&self.index_key(new.watermark, member), Vec::new());
        }
        *row = new;
        self.runtime.state.release(row)
    }

    /// The first member at or after a key of the index.
    fn first_from(&mut self, from: &Key) -> Result<Option<(Key, Member)>> {
        let prefix = self.address.part(RowPart::MemberByWatermark);
        let Some(entry) = self.runtime.state.rows.first_from(&prefix, from)? else { return Ok(None) };
        let name = entry.after(&prefix.number(0)).rest();
        let member = self.get(&name)?.ok_or_else(|| StateError::Bug("a group's member is gone".into()))?;
        Ok(Some((name, member)))
    }

    /// Finds the member with the lowest watermark, given that none is below `floor`. On the way, removes members that
    /// are due to be forgotten.
    fn slowest(&mut self, mut floor: EventTime) -> Result<Option<Slowest>> {
        while let Some((name, member)) = self.first_from(&self.index_key(floor, &[]))? {
            let forget_after = self.clock(&name)?.forget_after;
            let leaves = self.runtime.meta.availability.lapses_at(Some(member.source), member.heard, forget_after);
            if leaves > self.runtime.now() {
                return Ok(Some(Slowest { member: name, watermark: member.watermark, leaves }));
            }
            self.runtime.state.delete(&self.row_key(&name))?;
            self.runtime.state.rows.delete(&self.index_key(member.watermark, &name))?;
            floor = member.watermark;
        }
        Ok(None)
    }

    /// Among the members whose watermark is below the goal, finds the last one whose projection will pass the goal.
    /// On the way, adds the idle ones with the lowest watermarks to `dormant`, so that the next search can skip them.
    fn laggard(&mut self, floor: EventTime, goal: Goal, dormant: &mut Option<Box<Dormant>>) -> Result<Option<Laggard>> {
        let now = self.runtime.now();
        if let Some(known) = dormant
            && !self.still_holds(known)?
        {
            *dormant = None;
        }
        let mut from = self.index_key(floor, &[]);
        let mut last: Option<Laggard> = None;
        let mut is_gathering = dormant.as_ref().is_none_or(|dormant| dormant.below < goal.time);
        if let Some(Dormant { below, idle, furthest_behind: (member, projection), .. }) =
            dormant.as_deref().filter(|_| is_gathering)
        {
            from = self.index_key(floor.max(*below), &[]);
            last = Some(Laggard { member: member.clone(), goal, deadline: goal.passed(*idle, *projection) });
        }
        while let Some((name, member)) = self.first_from(&from)? {
            if member.watermark >= goal.time {
                break;
            }
            from = self.index_key(member.watermark, &name).successor();
            let idle = self.idle(&name, &member)?;
            is_gathering &= idle <= now;
            if is_gathering {
                let new =
                    || Dormant { below: floor, since: now, idle, furthest_behind: (name.clone(), member.projection) };
                dormant.get_or_insert_with(|| new().into()).add(&name, &member, idle);
            }
            let deadline = goal.passed(idle, member.projection);
            // On a tie, the member with the highest watermark is likely to be the last to report again.
            if last.as_ref().is_none_or(|last| deadline >= last.deadline) {
                last = Some(Laggard { member: name, goal, deadline });
            }
        }
        Ok(last)
    }

    fn still_holds(&mut self, dormant: &Dormant) -> Result<bool> {
        let (name, projection) = &dormant.furthest_behind;
        let is_unchanged = |member: Member| member.projection == *projection && member.watermark <= dormant.below;
        Ok(self.runtime.meta.availability.last_change() < Some(dormant.since)
            && self.get(name)?.is_some_and(is_unchanged))
    }

    fn clock(&self, member: &Key) -> Result<ClockSpec> {
        let mut parts = member.after(&Key::default());
        Ok(*self.runtime.catalog.source(SourceId(parts.id()?))?.clock_of(parts.text()?))
    }

    /// When a member falls idle.
    fn idle(&self, name: &Key, member: &Member) -> Result<Mono> {
        Ok(self.runtime.meta.availability.quiet_since(member.source, member.heard) + self.clock(name)?.idle_after)
    }

    /// Makes every member hold the group's watermark back until it reports again.
    fn await_all(&mut self) -> Result<()> {
        let from = self.index_key(EventTime::MIN + Span::MILLI, &[]);
        let projection = self.runtime.meta.clock.lead();
        while let Some((name, member)) = self.first_from(&from)? {
            self.set(&name, Member { watermark: EventTime::MIN, projection, ..member })?;
        }
        Ok(())
    }
}

fn member_name(handle: &DeviceHandle) -> Key {
    Key::default().id(handle.source.id.0).text(handle.name)
}

/// These methods do nothing for an instance that follows a device's time.
impl Context<'_, '_> {
    /// Brings the group up to date with the gateway's clock.
    pub(in crate::engine) fn review_group(&mut self) -> Result<()> {
        let TimeSource::Group(group) = &self.time_source else { return Ok(()) };
        let now = self.runtime.now();
        let clock_epoch_ended =
            group.clock_epoch.is_some_and(|clock_epoch| clock_epoch != self.runtime.meta.clock.clock_epoch());
        if clock_epoch_ended {
            self.end_epoch(EpochEnd::NewClock)?;
        }
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        let mut members = Members::of(self.owner, self.rule, self.runtime);
        if clock_epoch_ended {
            members.await_all()?;
            let epoch = new_epoch(Some(group.epoch), now);
            let follows_gateway = group.follows_gateway;
            let clock_epoch = follows_gateway.map(|_| members.runtime.meta.clock.clock_epoch());
            **group = Group {
                epoch,
                clock_epoch,
                follows_gateway,
                slowest: members.slowest(EventTime::MIN)?,
                ..Group::new(now, members.runtime.meta.era)
            };
        }
        if let Some(slowest) = &group.slowest
            && slowest.leaves <= now
        {
            let floor = slowest.watermark;
            group.slowest = members.slowest(floor)?;
            group.laggard = None;
        }
        if group.follows_gateway.is_some_and(|until| until <= now) {
            group.follows_gateway = None;
        }
        self.advance_group();
        Ok(())
    }

    fn advance_group(&mut self) {
        let TimeSource::Group(group) = &mut self.time_source else { return };
        let gateway = group.follows_gateway.map(|_| self.runtime.meta.clock.wall().as_event_time() - Span::MILLI);
        let lowest = [gateway, group.slowest.as_ref().map(|slowest| slowest.watermark)].into_iter().flatten().min();
        if let Some(lowest) = lowest
            && lowest > group.watermark
        {
            group.watermark = lowest;
        }
        self.watermark = group.watermark;
    }

    /// Notes a reading that the rule is about to get, and returns whether its device is a member. A reading that
    /// `where` filters out doesn't make its device a member, but does advance the watermark of an existing member.
    pub(in crate::engine) fn admit(
        &mut self,
        IncomingReading { element, handle, is_wanted }: IncomingReading,
    ) -> Result<bool> {
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(false) };
        if !is_wanted && Members::of(self.owner, self.rule, self.runtime).get(&member_name(handle))?.is_none() {
            return Ok(false);
        }
        group.clock_epoch = handle.device.basis.and_then(Basis::clock_epoch).or(group.clock_epoch);
        group.highest = group.highest.max(element.sample.time());
        self.has_time = true;
        Ok(true)
    }

    /// Adds a device whose first readings are on hold to the group, so that the group waits for them.
    pub(in crate::engine) fn await_member(&mut self, handle: &DeviceHandle) -> Result<()> {
        let name = member_name(handle);
        let projection = self.runtime.meta.clock.lead();
        if Members::of(self.owner, self.rule, self.runtime).get(&name)?.is_some() {
            return Ok(());
        }
        self.set_member(
            name,
            Member { source: handle.source.id, watermark: EventTime::MIN, projection, heard: handle.device.heard },
        )
    }

    /// Copies the device's watermark and projection to its member row after a reading.
    pub(in crate::engine) fn update_member(&mut self, handle: &DeviceHandle) -> Result<()> {
        let DeviceHandle { source, device, .. } = handle;
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        if device.follows(&self.runtime.meta.clock) {
            group.follows_gateway = group.follows_gateway.max(Some(device.heard + handle.clock.forget_after));
            self.advance_group();
            return Ok(());
        }
        let mut watermark = device.watermark;
        // A device's first stamp is trusted without proof, but the group's watermark could never go back after a wrong
        // stamp. So the gateway's clock caps the watermark until the device's clock is proven.
        if self.runtime.options.has_clock && !device.clock.is_proven() {
            let now = self.runtime.meta.clock.wall().as_event_time();
            watermark = watermark.min(now - handle.clock.out_of_order - Span::MILLI);
        }
        let member = Member { source: source.id, watermark, projection: device.projection, heard: device.heard };
        self.set_member(member_name(handle), member)
    }

    fn set_member(&mut self, name: Key, member: Member) -> Result<()> {
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        let mut members = Members::of(self.owner, self.rule, self.runtime);
        members.set(&name, member)?;
        group.dormant.take_if(|dormant| member.watermark < dormant.below);
        if let Some(laggard) = &mut group.laggard
            && laggard.member == name
        {
            if member.watermark >= laggard.goal.time {
                group.laggard = None;
            } else {
                laggard.deadline = laggard.goal.passed(members.idle(&name, &member)?, member.projection);
            }
        }
        match &group.slowest {
            None => group.slowest = members.slowest(member.watermark)?,
            Some(slowest) if slowest.member == name || member.watermark < slowest.watermark => {
                let floor = slowest.watermark.min(member.watermark);
                group.slowest = members.slowest(floor)?;
            }
            Some(_) => {}
        }
        self.advance_group();
        Ok(())
    }

    /// The gateway time at which one of the group's event-time timers fires if no reading comes first.
    pub(in crate::engine) fn group_deadline(&mut self, due: Due) -> Result<Option<Mono>> {
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(None) };
        let Some(time) = due.event_time() else { return Ok(None) };
        let now = self.runtime.now();
        let by_gateway = group.follows_gateway.map(|_| time.passed_with(self.runtime.meta.clock.lead()));
        let floor = match &group.slowest {
            Some(slowest) if slowest.watermark < time => slowest.watermark,
            _ => return Ok(by_gateway),
        };
        if matches!(due, Due::Event(_)) {
            return Ok(None);
        }
        let goal = Goal { time, is_passed: group.highest > time };
        if group.laggard.as_ref().is_none_or(|laggard| laggard.goal != goal || laggard.deadline <= now) {
            group.laggard =
                Members::of(self.owner, self.rule, self.runtime).laggard(floor, goal, &mut group.dormant)?;
        }
        Ok(by_gateway.max(group.laggard.as_ref().map(|laggard| laggard.deadline)))
    }

    /// Drops what was worked out from the members' `idle_after`, which may have changed.
    pub(in crate::engine) fn forget_deadlines(&mut self) {
        if let TimeSource::Group(group) = &mut self.time_source
            && group.dormant.is_some()
        {
            group.dormant = None;
            group.laggard = None;
        }
    }

    /// The next time at which a member may be due to be forgotten.
    pub(in crate::engine) fn next_review(&self) -> Option<Mono> {
        let TimeSource::Group(group) = &self.time_source else { return None };
        Mono::sooner(group.follows_gateway, group.slowest.as_ref().map(|slowest| slowest.leaves))
    }

    /// Deletes the group's rows. The instance has no event time until a reading brings a member.
    pub(in crate::engine) fn disband(&mut self) -> Result<()> {
        if let TimeSource::Device(_) = self.time_source {
            return Ok(());
        }
        if let TimeSource::Group(group) = std::mem::replace(&mut self.time_source, TimeSource::Nothing) {
            self.runtime.state.remove(group)?;
            let address = self.address();
            self.runtime
                .state
                .delete_range(&address.part(RowPart::Member), &address.part(RowPart::MemberByWatermark).end())?;
        }
        self.has_time = false;
        Ok(())
    }

    /// Whether this is a group that has no member left.
    pub(in crate::engine) fn is_deserted(&self) -> bool {
        matches!(self.time_source, TimeSource::Group(_)) && self.next_review().is_none()
    }
}

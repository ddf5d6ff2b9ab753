//! A group's time: the lowest watermark of its members, and the lowest of their projections.
//!
//! Members are rows, with an index by watermark, so a group of any size takes the same memory. Devices whose readings
//! are stamped on arrival all have the gateway's clock for a watermark, and count as one member.

use super::Runtime;
use super::address::Owner;
use super::context::{Context, IncomingReading, TimeSource};
use super::device::{DeviceHandle, new_epoch};
use crate::decode::ClockSpec;
use crate::engine::catalog::Rule;
use crate::engine::schema::{Basis, Due, Goal, Group, Laggard, Member, RowPart, Slowest, SourceId};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::{Key, Result, Row, StateError};

impl Row for Group {}

impl Row for Member {}

impl Group {
    pub fn new(now: Mono) -> Group {
        Group {
            epoch: new_epoch(None, now),
            highest: EventTime::MIN,
            clock_epoch: None,
            watermark: EventTime::MIN,
            follows_gateway: None,
            slowest: None,
            laggard: None,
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

    fn row(&self, member: &Key) -> Key {
        self.address.part(RowPart::Member).bytes(member)
    }

    fn index(&self, watermark: EventTime, member: &[u8]) -> Key {
        self.address.part(RowPart::MemberByWatermark).number(watermark.0).bytes(member)
    }

    fn get(&mut self, member: &Key) -> Result<Option<Member>> {
        self.runtime.state.read(&self.row(member), |member: &Member| *member)
    }

    fn set(&mut self, member: &Key, new: Member) -> Result<()> {
        let mut row = self.runtime.state.lease_or(&self.row(member), || new)?;
        if row.is_new() || row.watermark != new.watermark {
            self.runtime.state.rows.delete(&self.index(row.watermark, member))?;
            self.runtime.state.rows.put(&self.index(new.watermark, member), Vec::new());
        }
        *row = new;
        self.runtime.state.release(row)
    }

    /// The first member at or after a place in the index.
    fn first_from(&mut self, from: &Key) -> Result<Option<(Key, Member)>> {
        let prefix = self.address.part(RowPart::MemberByWatermark);
        let Some(entry) = self.runtime.state.rows.first_from(&prefix, from)? else { return Ok(None) };
        let name = entry.after(&prefix.number(0)).rest();
        let member = self.get(&name)?.ok_or_else(|| StateError::Bug("a group's member is gone".into()))?;
        Ok(Some((name, member)))
    }

    /// Finds the slowest member, given that none is below `floor`. Those that are due to be forgotten leave first.
    fn slowest(&mut self, mut floor: EventTime) -> Result<Option<Slowest>> {
        while let Some((name, member)) = self.first_from(&self.index(floor, &[]))? {
            let leaves = self.runtime.meta.availability.lapses_at(
                Some(member.source),
                member.heard,
                self.clock(&name)?.forget_after,
            );
            if leaves > self.runtime.now() {
                return Ok(Some(Slowest { member: name, watermark: member.watermark, leaves }));
            }
            self.runtime.state.delete(&self.row(&name))?;
            self.runtime.state.rows.delete(&self.index(member.watermark, &name))?;
            floor = member.watermark;
        }
        Ok(None)
    }

    /// Of the members whose watermark has not reached the goal, the last whose projection passes it.
    fn laggard(&mut self, floor: EventTime, goal: Goal) -> Result<Option<Laggard>> {
        let (mut from, mut last) = (self.index(floor, &[]), None::<Laggard>);
        while let Some((name, member)) = self.first_from(&from)?.filter(|(_, member)| member.watermark < goal.time) {
            from = self.index(member.watermark, &name).successor();
            let deadline = self.deadline(&name, &member, goal)?;
            // Of equals, the one that is furthest on is likely to be the last to report again.
            if last.as_ref().is_none_or(|last| deadline >= last.deadline) {
                last = Some(Laggard { member: name, goal, deadline });
            }
        }
        Ok(last)
    }

    fn clock(&self, member: &Key) -> Result<ClockSpec> {
        let mut parts = member.after(&Key::default());
        Ok(*self.runtime.catalog.source(SourceId(parts.id()?))?.clock_of(parts.text()?))
    }

    fn deadline(&self, name: &Key, member: &Member, goal: Goal) -> Result<Mono> {
        let idle_after = self.clock(name)?.idle_after;
        let idle = self.runtime.meta.availability.quiet_since(member.source, member.heard) + idle_after;
        Ok(if goal.is_passed { idle } else { idle.max(goal.time.passed_with(member.projection)) })
    }

    /// Makes every member hold the group's watermark back until it reports again.
    fn await_all(&mut self) -> Result<()> {
        let (from, projection) = (self.index(EventTime::MIN + Span::MILLI, &[]), self.runtime.meta.clock.lead());
        while let Some((name, member)) = self.first_from(&from)? {
            self.set(&name, Member { watermark: EventTime::MIN, projection, ..member })?;
        }
        Ok(())
    }
}

fn member_name(handle: &DeviceHandle) -> Key {
    Key::default().id(handle.source.id.0).text(handle.name)
}

/// These do nothing for an instance that follows a device.
impl Context<'_, '_> {
    /// Brings the group up to date with the gateway's clock.
    pub(in crate::engine) fn review_group(&mut self) -> Result<()> {
        let TimeSource::Group(group) = &self.time_source else { return Ok(()) };
        let now = self.runtime.now();
        let clock_epoch_ended =
            group.clock_epoch.is_some_and(|clock_epoch| clock_epoch != self.runtime.meta.clock.clock_epoch());
        if clock_epoch_ended {
            self.end_epoch()?;
        }
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        let mut members = Members::of(self.owner, self.rule, self.runtime);
        if clock_epoch_ended {
            members.await_all()?;
            let (epoch, follows_gateway) = (new_epoch(Some(group.epoch), now), group.follows_gateway);
            let clock_epoch = follows_gateway.map(|_| members.runtime.meta.clock.clock_epoch());
            **group = Group {
                epoch,
                clock_epoch,
                follows_gateway,
                slowest: members.slowest(EventTime::MIN)?,
                ..Group::new(now)
            };
        }
        if let Some(floor) =
            group.slowest.as_ref().filter(|slowest| slowest.leaves <= now).map(|slowest| slowest.watermark)
        {
            (group.slowest, group.laggard) = (members.slowest(floor)?, None);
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
        if let Some(lowest) = lowest.filter(|lowest| *lowest > group.watermark) {
            group.watermark = lowest;
        }
        self.watermark = group.watermark;
    }

    /// Notes a reading that the rule is about to get. Says whether its device is a member: one that `where` keeps out
    /// moves the watermark of a group that it is in, and joins none.
    pub(in crate::engine) fn admit(
        &mut self,
        IncomingReading { element, handle, is_wanted }: IncomingReading,
    ) -> Result<bool> {
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(false) };
        if !is_wanted && Members::of(self.owner, self.rule, self.runtime).get(&member_name(handle))?.is_none() {
            return Ok(false);
        }
        group.clock_epoch = handle.device.basis.and_then(Basis::clock_epoch).or(group.clock_epoch);
        (group.highest, self.has_time) = (group.highest.max(element.sample.time()), true);
        Ok(true)
    }

    /// Makes a device whose first readings are on hold a member.
    pub(in crate::engine) fn await_member(&mut self, handle: &DeviceHandle) -> Result<()> {
        let (name, projection) = (member_name(handle), self.runtime.meta.clock.lead());
        if Members::of(self.owner, self.rule, self.runtime).get(&name)?.is_some() {
            return Ok(());
        }
        self.set_member(
            name,
            Member { source: handle.source.id, watermark: EventTime::MIN, projection, heard: handle.device.heard },
        )
    }

    /// Takes over the device's watermark and projection after a reading.
    pub(in crate::engine) fn update_member(&mut self, handle: &DeviceHandle) -> Result<()> {
        let DeviceHandle { source, device, .. } = handle;
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        if device.follows(&self.runtime.meta.clock) {
            group.follows_gateway = group.follows_gateway.max(Some(device.heard + handle.clock.forget_after));
            self.advance_group();
            return Ok(());
        }
        let (mut watermark, projection, heard) = (device.watermark, device.projection, device.heard);
        // A first stamp is believed, but the group's watermark could never come back from a wrong one.
        if self.runtime.options.has_clock && !device.clock.is_proven() {
            watermark =
                watermark.min(self.runtime.meta.clock.wall().as_event_time() - handle.clock.out_of_order - Span::MILLI);
        }
        self.set_member(member_name(handle), Member { source: source.id, watermark, projection, heard })
    }

    fn set_member(&mut self, name: Key, member: Member) -> Result<()> {
        let TimeSource::Group(group) = &mut self.time_source else { return Ok(()) };
        let mut members = Members::of(self.owner, self.rule, self.runtime);
        members.set(&name, member)?;
        group.laggard.take_if(|laggard| laggard.member == name && member.watermark >= laggard.goal.time);
        if let Some(laggard) = group.laggard.as_mut().filter(|laggard| laggard.member == name) {
            laggard.deadline = members.deadline(&name, &member, laggard.goal)?;
        }
        let other = group.slowest.as_ref().filter(|slowest| slowest.member != name);
        if other.is_none_or(|slowest| member.watermark < slowest.watermark) {
            let floor =
                group.slowest.as_ref().map_or(member.watermark, |slowest| slowest.watermark.min(member.watermark));
            group.slowest = members.slowest(floor)?;
        }
        self.advance_group();
        Ok(())
    }

    pub(in crate::engine) fn group_deadline(&mut self, due: Due) -> Result<Option<Mono>> {
        let (TimeSource::Group(group), Some(time)) = (&mut self.time_source, due.event_time()) else {
            return Ok(None);
        };
        let now = self.runtime.now();
        let by_gateway = group.follows_gateway.map(|_| time.passed_with(self.runtime.meta.clock.lead()));
        let Some(floor) = group.slowest.as_ref().map(|slowest| slowest.watermark).filter(|slowest| *slowest < time)
        else {
            return Ok(by_gateway);
        };
        if matches!(due, Due::Event(_)) {
            return Ok(None);
        }
        let goal = Goal { time, is_passed: group.highest > time };
        if group.laggard.as_ref().is_none_or(|laggard| laggard.goal != goal || laggard.deadline <= now) {
            group.laggard = Members::of(self.owner, self.rule, self.runtime).laggard(floor, goal)?;
        }
        Ok(by_gateway.max(group.laggard.as_ref().map(|laggard| laggard.deadline)))
    }

    /// When a member may next have to leave.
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

//! A device's row: its watermark and epoch, its clock, and when it is next due for a call.

use std::cell::Cell;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::address::{Owner, RuleId};
use super::catalog::{Rule, Source};
use super::context::{Context, Place};
use super::instance::Instance;
use super::sequence::Counter;
use super::tally::Mishaps;
use super::world::World;
use crate::clock::{DeviceClock, Ending, Era, GatewayClock, Surroundings};
use crate::limits;
use crate::plan::ClockSpec;
use crate::reading::{Labels, Reading};
use crate::state::codec::is_default;
use crate::state::{Key, Lease, Result, Row, Shortcut};
use crate::time::{EventTime, Mono, Span};
use crate::watermark::DeviceTime;

/// Which clock a device's times are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Basis {
    Own,
    Moved(Era),
    Arrival(Era),
}

impl Basis {
    pub fn era(self) -> Option<Era> {
        match self {
            Basis::Own => None,
            Basis::Moved(era) | Basis::Arrival(era) => Some(era),
        }
    }
}

/// The first epoch of a key, or the one after `previous`. It follows monotonic time, so it differs from those of a
/// forgotten key or a wiped store, and it owes nothing to other keys. Odd numbers are left to moved records.
pub(crate) fn new_epoch(previous: Option<i64>, now: Mono) -> i64 {
    previous.map_or(i64::MIN, |previous| previous.saturating_add(2)).max(now.0 & !1)
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Device {
    pub epoch: i64,
    pub heard: Mono,
    pub watermark: EventTime,
    pub highest: EventTime,
    /// The lead of the highest time when it arrived, by which the device's time is projected.
    pub projection: Span,
    /// Absent until the first reading of an epoch.
    pub basis: Option<Basis>,
    pub clock: DeviceClock,
    /// The gateway's count of boots when the device was last looked at.
    boots: u32,
    wake: Option<Mono>,
    /// The numbers of its held readings.
    #[serde(default, skip_serializing_if = "is_default", with = "crate::state::codec::range")]
    pub held: Range<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts_uptime: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Box<Counter>>,
    #[serde(default, skip_serializing_if = "is_default", with = "serde_bytes")]
    memo: Vec<u8>,
    /// The next periodic call of the watermark generator.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    periodic: Option<Mono>,
    /// The latest text of each label that its readings have brought.
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mishaps: Mishaps,
    /// To its instances. Rules beyond this many take turns.
    #[serde(skip)]
    shortcuts: [Cell<(RuleId, Shortcut)>; 4],
}

impl Row for Device {
    fn heap_bytes(&self) -> usize {
        self.labels.iter().map(|(_, text)| text.len() + 96).sum::<usize>()
            + self.memo.capacity()
            + if self.held.is_empty() { 0 } else { 256 }
    }
}

impl Device {
    pub fn new(clock: &GatewayClock) -> Device {
        Device {
            epoch: new_epoch(None, clock.mono()),
            heard: clock.mono(),
            watermark: EventTime::MIN,
            highest: EventTime::MIN,
            projection: clock.lead(),
            basis: None,
            clock: DeviceClock::default(),
            boots: clock.boots(),
            wake: None,
            held: 0..0,
            counts_uptime: false,
            counter: None,
            memo: Vec::new(),
            periodic: None,
            labels: Labels::new(),
            mishaps: Mishaps::default(),
            shortcuts: Default::default(),
        }
    }

    /// Whether its watermark moves with the gateway's clock.
    pub fn follows(&self, clock: &GatewayClock) -> bool {
        self.basis == Some(Basis::Arrival(clock.era()))
    }

    pub fn watermark_now(&self, clock: &GatewayClock) -> EventTime {
        if self.follows(clock) { clock.wall().as_event_time() - Span::MILLI } else { self.watermark }
    }

    /// What goes out with its records.
    pub fn labels_at(&self, source: &Source, name: &str) -> Labels {
        let mut labels = source.known.named(name).map(|known| known.labels.clone()).unwrap_or_default();
        for label in self.labels.iter().filter(|(name, _)| source.labels.contains(name)) {
            if labels.iter().all(|(name, _)| *name != label.0) {
                labels.push(label.clone());
            }
        }
        labels
    }

    pub fn as_seen_by_generator(&mut self, quiet_for: Span) -> DeviceTime<'_> {
        DeviceTime { watermark: &mut self.watermark, memo: &mut self.memo, highest: self.highest, quiet_for }
    }
}

/// A device that the engine is working on.
pub(crate) struct Visit<'a> {
    pub source: &'a Source,
    pub name: &'a str,
    /// Its source's, unless it has its own.
    pub clock: &'a ClockSpec,
    pub device: Lease<Device>,
    /// The engine is taking one of its readings.
    pub is_speaking: bool,
}

impl<'a> Visit<'a> {
    #[inline(always)]
    pub(super) fn new(source: &'a Source, name: &'a str, device: Lease<Device>) -> Visit<'a> {
        Visit { source, name, clock: source.clock_of(name), device, is_speaking: false }
    }

    pub fn owner(&self) -> Owner<'a> {
        Owner { source: Some(self.source.id), name: self.name }
    }

    pub fn key(&self) -> Key {
        self.owner().device()
    }

    #[inline]
    pub fn has_labels(&self) -> bool {
        !self.device.labels.is_empty() || !self.source.known.is_empty()
    }

    pub fn labels(&self) -> Labels {
        self.device.labels_at(self.source, self.name)
    }

    pub fn note_labels(&mut self, reading: &Reading) {
        for name in &self.source.labels {
            let Some(text) = reading.label(name) else { continue };
            let text = &text[..text.floor_char_boundary(limits::NAME_BYTES)];
            match self.device.labels.iter_mut().find(|(own, _)| own == name) {
                Some((_, own)) => text.clone_into(own),
                None => self.device.labels.push((name.clone(), text.into())),
            }
        }
    }

    /// A message or a timer can lead to a device that has never been heard, or has been forgotten.
    pub fn is_known(&self) -> bool {
        let device = &self.device;
        !device.is_new()
            || device.basis.is_some()
            || !device.held.is_empty()
            || device.counter.is_some()
            || self.is_speaking
    }
}

impl World<'_> {
    /// Loads a device, or makes one, and brings it up to date with what the gateway's clock has done since.
    #[inline(never)]
    pub fn visit<'a>(&mut self, source: &'a Source, name: &'a str) -> Result<Visit<'a>> {
        let mut visit = Visit::new(source, name, self.device(source, name)?);
        self.catch_up(&mut visit).map(|()| visit)
    }

    #[inline(always)]
    pub(super) fn device(&mut self, source: &Source, name: &str) -> Result<Lease<Device>> {
        let (clock, mut key) = (&self.root.clock, Key::default());
        Owner { source: Some(source.id), name }.write(RuleId::DEVICE, &mut key);
        self.state.lease_or_inline(&key, || Device::new(clock))
    }

    #[inline(always)]
    pub(super) fn catch_up(&mut self, visit: &mut Visit) -> Result<()> {
        if visit.device.basis.and_then(Basis::era).is_some_and(|era| era != self.root.clock.era()) {
            self.start_epoch(visit)?;
        }
        if visit.device.boots != self.root.clock.boots() {
            self.note_reboot(visit)?;
        }
        Ok(())
    }

    #[cold]
    fn note_reboot(&mut self, visit: &mut Visit) -> Result<()> {
        let (now, around) = (self.now(), self.surroundings(visit));
        if visit.device.clock.is_moved(now, &around) {
            self.settle(visit, Ending::Silent)?;
        }
        visit.device.clock.doubt(now, &around);
        visit.device.boots = self.root.clock.boots();
        Ok(())
    }

    #[inline(always)]
    pub(super) fn instance_at(&mut self, visit: &Visit, rule: &Rule) -> Result<Lease<Instance>> {
        let known = &visit.device.shortcuts[rule.place % visit.device.shortcuts.len()];
        if let (id, shortcut) = known.get()
            && id == rule.id
            && let Some(instance) = self.state.lease_again(shortcut)?
        {
            return Ok(instance);
        }
        let instance = self.state.lease_or(&visit.owner().instance(rule.id), Instance::default)?;
        known.set((rule.id, self.state.shortcut_to(&instance)));
        Ok(instance)
    }

    /// Puts a device back, with a call arranged for its next deadline.
    #[inline]
    pub fn leave(&mut self, mut visit: Visit) -> Result<()> {
        if !visit.is_known() {
            return self.state.remove(visit.device).map(drop);
        }
        if self.options.has_clock {
            self.arrange_call(&mut visit)?;
        }
        self.state.release(visit.device)
    }

    fn arrange_call(&mut self, visit: &mut Visit) -> Result<()> {
        let periodic = visit.source.watermarks.period().map(|period| self.now() + period.max(Span::MILLI));
        if periodic.is_some() != visit.device.periodic.is_some() {
            visit.device.periodic = periodic;
        }
        let next =
            Mono::sooner(Mono::sooner(self.hold_ends_at(visit), visit.device.periodic), Some(self.forgets_at(visit)));
        let wake = self.wake(|| visit.key(), visit.device.wake, next)?;
        if wake != visit.device.wake {
            visit.device.wake = wake;
        }
        Ok(())
    }

    pub fn surroundings(&self, visit: &Visit) -> Surroundings {
        Surroundings {
            gateway: self.root.clock.lead(),
            always_moved: visit.clock.corrected || visit.device.counts_uptime,
            out_of_order: visit.clock.out_of_order,
            watermark: (visit.device.basis == Some(Basis::Own)).then_some(visit.device.watermark),
        }
    }

    fn forgets_at(&self, visit: &Visit) -> Mono {
        self.root.hearing.lapses_at(Some(visit.source.id), visit.device.heard, visit.clock.forget_after)
    }

    #[inline]
    fn hold_ends_at(&self, visit: &Visit) -> Option<Mono> {
        let (Visit { source, device, .. }, hearing) = (visit, &self.root.hearing);
        let patience =
            device.clock.patience(visit.clock.idle_after, hearing.can_hear(source.id), &self.surroundings(visit))?;
        Some(hearing.quiet_since(source.id, device.heard) + patience)
    }

    /// The device's entry in the wake index came up.
    pub fn wake_device(&mut self, source: &Source, name: &str) -> Result<()> {
        let (mut visit, now) = (self.visit(source, name)?, self.now());
        visit.device.wake = None;
        let is_forgotten = self.forgets_at(&visit) <= now;
        if is_forgotten && visit.device.held.is_empty() {
            return self.forget(visit);
        }
        if is_forgotten {
            // Its readings begin their wait only now. A key that began and ended at once could get its epoch twice.
            visit.device.heard = now;
        }
        if is_forgotten || self.hold_ends_at(&visit).is_some_and(|end| end <= now) {
            self.settle(&mut visit, Ending::Silent)?;
        }
        if visit.device.periodic.is_some_and(|due| due <= now) {
            visit.device.periodic = None;
            let quiet_for = now - self.root.hearing.quiet_since(source.id, visit.device.heard);
            source.watermarks.on_periodic(&mut visit.device.as_seen_by_generator(quiet_for));
            self.for_each_instance(&visit, |instance| instance.finish())?;
        }
        self.leave(visit)
    }

    /// Calls `act` on the instance of each rule that is keyed by this device.
    pub fn for_each_instance(&mut self, visit: &Visit, act: impl Fn(Context) -> Result<()>) -> Result<()> {
        for rule in self.catalog.rules.iter().filter(|rule| rule.spec.is_per_device()) {
            act(Context::open(self, rule, Place::Device(visit))?)?;
        }
        Ok(())
    }

    /// Closes the device's windows, so that its times may start again anywhere.
    pub fn start_epoch(&mut self, visit: &mut Visit) -> Result<()> {
        self.for_each_instance(visit, |mut instance| instance.end_epoch().and_then(|()| instance.finish()))?;
        let device = &mut *visit.device;
        device.epoch = new_epoch(Some(device.epoch), self.now());
        (device.watermark, device.highest, device.basis) = (EventTime::MIN, EventTime::MIN, None);
        device.memo.clear();
        Ok(())
    }

    /// Closes the device's windows, and deletes its rows.
    fn forget(&mut self, visit: Visit) -> Result<()> {
        self.for_each_instance(&visit, |mut instance| instance.lose_key().and_then(|()| instance.finish()))?;
        self.delete_device(visit)
    }

    pub fn delete_device(&mut self, visit: Visit) -> Result<()> {
        let key = visit.key();
        self.wake(|| visit.key(), visit.device.wake, None)?;
        self.state.remove(visit.device)?;
        self.state.delete_range(&key, &key.end())
    }
}

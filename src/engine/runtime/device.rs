//! A device's row: its watermark, epoch and clock, and its next wake-up.

use super::Runtime;
use super::address::Owner;
use super::context::{Context, InstanceKey};
use crate::decode::ClockSpec;
use crate::engine::catalog::{Rule, Source};
use crate::engine::clock::{ClockContext, Ending};
use crate::engine::schema::EpochEnd;
use crate::engine::schema::{Basis, ClockEpoch, Device, DeviceClock, GatewayClock, Instance, StoredDeviceCounters};
use crate::model::limits;
use crate::model::reading::{Labels, Reading};
use crate::model::time::{EventTime, Mono, Span};
use crate::model::watermark::DeviceTime;
use crate::storage::{Key, Lease, Result, Row};

impl Basis {
    pub fn clock_epoch(self) -> Option<ClockEpoch> {
        match self {
            Basis::Own => None,
            Basis::Moved(clock_epoch) | Basis::Arrival(clock_epoch) => Some(clock_epoch),
        }
    }
}

/// The first epoch of a key, or the epoch after `previous`. Epochs follow monotonic time, so they differ from those of
/// a forgotten key or a wiped store, and don't depend on other keys. Odd numbers are reserved for records whose times
/// are corrected later.
pub(crate) fn new_epoch(previous: Option<i64>, now: Mono) -> i64 {
    previous.map_or(i64::MIN, |previous| previous.saturating_add(2)).max(now.0 & !1)
}

impl Row for Device {
    fn heap_bytes(&self) -> usize {
        let labels: usize = self.labels.iter().map(|(_, text)| text.len() + 96).sum();
        let hold = if self.held.is_empty() { 0 } else { 256 };
        labels + self.memo.capacity() + hold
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
            counters: StoredDeviceCounters::default(),
            is_renamed: false,
            shortcuts: Default::default(),
        }
    }

    /// Whether the device's watermark advances with the gateway's clock.
    pub fn follows(&self, clock: &GatewayClock) -> bool {
        self.basis == Some(Basis::Arrival(clock.clock_epoch()))
    }

    pub fn watermark_now(&self, clock: &GatewayClock) -> EventTime {
        if self.follows(clock) { clock.wall().as_event_time() - Span::MILLI } else { self.watermark }
    }

    /// The labels of the device's records. A configured label wins over a label from a reading.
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
pub(crate) struct DeviceHandle<'a> {
    pub source: &'a Source,
    pub name: &'a str,
    /// The device's own clock settings, or else its source's.
    pub clock: &'a ClockSpec,
    pub device: Lease<Device>,
    /// The engine is processing a reading of this device.
    pub is_taking_reading: bool,
    /// When the held reading arrived that is being delivered.
    pub arrival: Option<Mono>,
    /// The outbox is full, so the reading is only for the alarms and the history.
    pub is_withheld: bool,
}

impl<'a> DeviceHandle<'a> {
    pub fn owner(&self) -> Owner<'a> {
        Owner { source: Some(self.source.id), name: self.name }
    }

    pub fn key(&self) -> Key {
        self.owner().device()
    }

    pub fn has_labels(&self) -> bool {
        !self.device.labels.is_empty() || !self.source.known.is_empty()
    }

    pub fn labels(&self) -> Labels {
        self.device.labels_at(self.source, self.name)
    }

    #[inline]
    pub fn note_labels(&mut self, reading: &Reading) {
        for name in &self.source.labels {
            let Some(text) = reading.label(name) else { continue };
            let text = &text[..text.floor_char_boundary(limits::NAME_BYTES)];
            match self.device.labels.iter_mut().find(|(stored_name, _)| stored_name == name) {
                Some((_, stored_text)) => text.clone_into(stored_text),
                None => self.device.labels.push((name.clone(), text.into())),
            }
        }
    }

    /// False if a message or a timer has opened a device that was never heard, or has been forgotten.
    pub fn is_known(&self) -> bool {
        let device = &self.device;
        !device.is_new()
            || device.basis.is_some()
            || !device.held.is_empty()
            || device.counter.is_some()
            || self.is_taking_reading
    }
}

impl Runtime<'_> {
    /// Loads or creates a device, and catches up with any step of the gateway's clock or reboot since its last use.
    #[inline(always)]
    pub fn open_device<'a>(&mut self, source: &'a Source, name: &'a str) -> Result<DeviceHandle<'a>> {
        let key = Owner { source: Some(source.id), name }.device();
        let device = self.state.lease_or(&key, || Device::new(&self.meta.clock))?;
        let mut handle = DeviceHandle {
            source,
            name,
            clock: source.clock_of(name),
            device,
            is_taking_reading: false,
            arrival: None,
            is_withheld: false,
        };

        let clock_epoch = handle.device.basis.and_then(Basis::clock_epoch);
        if clock_epoch.is_some_and(|clock_epoch| clock_epoch != self.meta.clock.clock_epoch()) {
            self.start_epoch(&mut handle)?;
        }
        if handle.device.boots != self.meta.clock.boots() {
            self.note_reboot(&mut handle)?;
        }
        Ok(handle)
    }

    #[cold]
    fn note_reboot(&mut self, handle: &mut DeviceHandle) -> Result<()> {
        let now = self.now();
        let context = self.clock_context(handle);
        if handle.device.clock.is_moved(now, &context) {
            self.settle_in_full(handle, Ending::Silent)?;
        }
        handle.device.clock.note_reboot(now, &context);
        handle.device.boots = self.meta.clock.boots();
        Ok(())
    }

    #[inline(always)]
    pub(in crate::engine) fn instance_at(&mut self, handle: &DeviceHandle, rule: &Rule) -> Result<Lease<Instance>> {
        let cached = &handle.device.shortcuts[rule.index % handle.device.shortcuts.len()];
        if let (id, shortcut) = cached.get()
            && id == rule.id
            && let Some(instance) = self.state.lease_again(shortcut)?
        {
            return Ok(instance);
        }
        let instance = self.state.lease_or(&handle.owner().instance(rule.id), Instance::default)?;
        cached.set((rule.id, self.state.shortcut_to(&instance)));
        Ok(instance)
    }

    /// Releases a device's row, and schedules a wake-up for its next deadline. An unknown device is not stored.
    #[inline(always)]
    pub fn close_device(&mut self, mut handle: DeviceHandle) -> Result<()> {
        if !handle.is_known() {
            return self.state.remove(handle.device).map(drop);
        }
        if self.options.has_clock {
            self.schedule_device(&mut handle)?;
        }
        self.state.release(handle.device)
    }

    fn schedule_device(&mut self, handle: &mut DeviceHandle) -> Result<()> {
        let periodic = handle.source.watermarks.period().map(|period| self.now() + period.max(Span::MILLI));
        if periodic.is_some() != handle.device.periodic.is_some() {
            handle.device.periodic = periodic;
        }
        let next = Mono::sooner(self.hold_ends_at(handle), handle.device.periodic);
        let next = Mono::sooner(next, Some(self.forgets_at(handle)));
        let wake = self.schedule_wake(|| handle.key(), handle.device.wake, next)?;
        if wake != handle.device.wake {
            handle.device.wake = wake;
        }
        Ok(())
    }

    pub fn clock_context(&self, handle: &DeviceHandle) -> ClockContext {
        ClockContext {
            gateway: self.meta.clock.lead(),
            always_moved: handle.clock.corrected || handle.device.counts_uptime,
            counts_uptime: handle.device.counts_uptime,
            out_of_order: handle.clock.out_of_order,
            watermark: (handle.device.basis == Some(Basis::Own)).then_some(handle.device.watermark),
        }
    }

    fn forgets_at(&self, handle: &DeviceHandle) -> Mono {
        self.meta.availability.lapses_at(Some(handle.source.id), handle.device.heard, handle.clock.forget_after)
    }

    fn hold_ends_at(&self, handle: &DeviceHandle) -> Option<Mono> {
        let DeviceHandle { source, device, .. } = handle;
        let availability = &self.meta.availability;
        let patience = device.clock.patience(
            handle.clock.idle_after,
            availability.can_hear(source),
            &self.clock_context(handle),
        )?;
        Some(availability.quiet_since(source.id, device.heard) + patience)
    }

    /// Handles the device's entry in the timer index.
    pub fn wake_device(&mut self, source: &Source, name: &str) -> Result<()> {
        let mut handle = self.open_device(source, name)?;
        let now = self.now();
        handle.device.wake = None;
        let is_forgotten = self.forgets_at(&handle) <= now;
        if is_forgotten && handle.device.held.is_empty() {
            return self.forget(handle);
        }
        if is_forgotten {
            // The held readings are delivered below, so the wait to forget the device starts again. A key that began
            // and ended at the same moment could get the same epoch twice.
            handle.device.heard = now;
        }
        if is_forgotten || self.hold_ends_at(&handle).is_some_and(|end| end <= now) {
            self.settle(&mut handle, Ending::Silent)?;
        }
        if handle.device.periodic.is_some_and(|due| due <= now) {
            handle.device.periodic = None;
            let quiet_for = now - self.meta.availability.quiet_since(source.id, handle.device.heard);
            source.watermarks.on_periodic(&mut handle.device.as_seen_by_generator(quiet_for));
            self.for_each_instance(&handle, |instance| instance.finish())?;
        }
        self.close_device(handle)
    }

    /// Calls `action` on the instance of each rule that is keyed by this device.
    pub fn for_each_instance(&mut self, handle: &DeviceHandle, action: impl Fn(Context) -> Result<()>) -> Result<()> {
        for rule in self.catalog.rules.iter().filter(|rule| rule.spec.is_per_device()) {
            action(Context::open(self, rule, InstanceKey::Device(handle))?)?;
        }
        Ok(())
    }

    /// Closes the device's windows, so that its times may start again anywhere.
    pub fn start_epoch(&mut self, handle: &mut DeviceHandle) -> Result<()> {
        self.for_each_instance(handle, |mut instance| {
            instance.end_epoch(EpochEnd::NewClock)?;
            instance.finish()
        })?;
        let device = &mut *handle.device;
        device.epoch = new_epoch(Some(device.epoch), self.now());
        device.watermark = EventTime::MIN;
        device.highest = EventTime::MIN;
        device.basis = None;
        device.memo.clear();
        Ok(())
    }

    /// Closes the device's windows, and deletes its rows.
    fn forget(&mut self, handle: DeviceHandle) -> Result<()> {
        self.for_each_instance(&handle, |mut instance| {
            instance.lose_key(EpochEnd::KeyLost)?;
            instance.finish()
        })?;
        self.delete_device(handle)
    }

    pub fn delete_device(&mut self, handle: DeviceHandle) -> Result<()> {
        let key = handle.key();
        self.schedule_wake(|| handle.key(), handle.device.wake, None)?;
        self.state.remove(handle.device)?;
        self.state.delete_range(&key, &key.end())
    }
}

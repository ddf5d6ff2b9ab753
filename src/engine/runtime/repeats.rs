//! Recognises a reading that a device uploads again: one with the date and the values of an earlier reading.
//!
//! The earlier readings are in the history or on hold. What the history has can change without a step, so the verdict
//! goes into the journal in the place of the reading. Only a reading that is not its device's newest is looked up.

use std::ops::Range;

use hashbrown::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Runtime;
use super::address::Owner;
use super::counters::Disposition;
use super::device::DeviceHandle;
use super::hold::held_key;
use crate::engine::catalog::Source;
use crate::engine::clock::{Ending, Verdict};
use crate::engine::schema::{Device, HeldReading, Observation};
use crate::model::limits;
use crate::model::reading::{Field, Labels, Reading, Stamp};
use crate::model::time::{EventTime, Mono, NEVER_SET, Span};
use crate::storage::Result;
use crate::storage::history::Coverage;
use crate::storage::packed::{Pack, pack_value};

/// Equal readings that come closer together on one connection are both real.
pub(crate) const REPEAT_AFTER: Span = Span::seconds(2);
/// How many readings are remembered, in about 4 MiB. A device counts as `DEVICE_WEIGHT` of them.
const MAX_REMEMBERED: usize = 200_000;
const DEVICE_WEIGHT: usize = 4;
/// The dates that the first lookup reads, on each side of its own.
const FIRST_REACH: Span = Span::MINUTE;
/// All is forgotten this long after the last lookup.
const UNUSED: Span = Span::MINUTE;

/// The digests of some devices' readings, so that an upload reads the history only a few times.
#[derive(Default)]
pub(crate) struct Repeats {
    /// For each device, the dates whose readings are all known.
    devices: HashMap<u64, Range<EventTime>>,
    /// By its digest, how long after `since` a reading first came.
    arrivals: HashMap<[u32; 2], i32>,
    since: Mono,
    used: Mono,
    /// How long the connection of the present input has been open.
    pub connected_for: Span,
    /// When each open stream first brought something, by its source and peer.
    streams: HashMap<u64, Mono>,
    buffer: Vec<u8>,
}

impl Repeats {
    fn digest(&mut self, device: u64, date: EventTime, labels: &Labels, fields: &[Field]) -> [u32; 2] {
        let buffer = &mut self.buffer;
        buffer.clear();
        buffer.signed(date.0);
        buffer.labels(labels);
        for field in fields {
            buffer.bytes(field.name.as_bytes());
            pack_value(&field.value, buffer);
        }
        let digest = xxh3_64_with_seed(buffer, device);
        [digest as u32, (digest >> 32) as u32]
    }

    /// Returns when the reading first came, which is `arrival` unless it is known.
    fn remember(&mut self, digest: [u32; 2], arrival: Mono) -> Mono {
        let offset = (arrival - self.since).0.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let first = self.arrivals.entry(digest).or_insert(offset);
        *first = offset.min(*first);
        self.since + Span((*first).into())
    }

    fn forget(&mut self, now: Mono) {
        (self.devices, self.arrivals) = Default::default();
        self.since = now;
        self.used = now;
    }

    pub fn note_stream(&mut self, source: usize, peer: &str, now: Mono) {
        self.connected_for =
            now - *self.streams.entry(xxh3_64_with_seed(peer.as_bytes(), source as u64)).or_insert(now);
    }

    pub fn end_stream(&mut self, source: usize, peer: &str) {
        self.streams.remove(&xxh3_64_with_seed(peer.as_bytes(), source as u64));
    }

    fn is_full(&self) -> bool {
        self.arrivals.len() + DEVICE_WEIGHT * self.devices.len() >= MAX_REMEMBERED
    }

    fn is_repeat(&self, original: Mono, now: Mono) -> bool {
        now - original > REPEAT_AFTER.min(self.connected_for)
    }
}

impl Runtime<'_> {
    /// Whether a reading repeats an earlier one. This changes no stored state.
    #[inline(always)]
    pub(super) fn is_uploaded_again(&mut self, source: &Source, device: &Device, reading: &Reading) -> Result<bool> {
        let Stamp::Clock(date) = reading.stamp else { return Ok(false) };
        let newest = device.clock.newest.max(device.clock.hold.as_ref().map(|hold| hold.highest));
        // A device that was forgotten may have had older readings.
        let age = self.meta.clock.wall().as_event_time() - date;
        let may_be_known =
            Some(date) <= newest || age > source.clock.forget_after && self.now() - Mono(device.epoch) < Span::DAY;
        if !may_be_known && self.repeats.devices.is_empty() {
            return Ok(false);
        }
        let has_real_date = age < NEVER_SET && !device.clock.has_stopped_at(date);
        let is_checked = has_real_date && reading.sequence.is_none() && !reading.is_marker();
        if !is_checked || !self.options.has_clock || self.meta.history == Coverage::Off {
            return Ok(false);
        }
        self.look_up(source, device, reading, date, may_be_known)
    }

    /// Counts a repeat. It is kept on hold if it may yet show that its clock has stepped back.
    #[inline(never)]
    pub(in crate::engine) fn take_repeat(&mut self, mut handle: DeviceHandle, reading: &Reading) -> Result<()> {
        self.count(handle.source, Disposition::Repeated, 1);
        if let Stamp::Clock(stamp) = reading.stamp
            && handle.is_known()
        {
            self.watch_for_step(&mut handle, reading, Observation { stamp, arrival: self.now() })?;
        }
        self.close_device(handle)?;
        self.deliver_messages(None)
    }

    fn watch_for_step(&mut self, handle: &mut DeviceHandle, reading: &Reading, observation: Observation) -> Result<()> {
        let context = self.clock_context(handle);
        let device = &mut *handle.device;
        device.clock.note_gap(observation.arrival - std::mem::replace(&mut device.heard, observation.arrival));
        if device.clock.holds_only_repeats() && !device.clock.keeps_pace(observation) {
            self.end_hold_of_repeats(handle, observation)?;
        }
        let clock = &mut handle.device.clock;
        if !clock.may_have_stepped_to(observation, &context) {
            return Ok(());
        }
        let is_first = clock.hold.is_none();
        let held = HeldReading(observation, reading.clone(), true);
        match clock.observe(observation, &context) {
            Verdict::Take | Verdict::TakeAtArrival => Ok(()),
            Verdict::Hold => {
                if let Some(hold) = clock.hold.as_mut().filter(|_| is_first) {
                    hold.has_only_repeats = true;
                }
                self.hold(handle, held)
            }
            Verdict::End(ending) => {
                self.enqueue(handle, &held)?;
                self.settle(handle, ending)
            }
        }
    }

    /// Drops the held repeats, unless the next reading goes on at their pace.
    #[cold]
    pub(super) fn end_hold_of_repeats(&mut self, handle: &mut DeviceHandle, next: Observation) -> Result<()> {
        let clock = &mut handle.device.clock;
        if !clock.keeps_pace(next) {
            clock.election = None;
            clock.is_uploading = clock.is_in_burst;
            return self.settle_in_full(handle, Ending::DidNotMove);
        }
        if let Some(hold) = &mut clock.hold {
            hold.has_only_repeats = false;
        }
        Ok(())
    }

    /// Like [`is_uploaded_again`](Self::is_uploaded_again), for a reading that has to wait its turn.
    pub(in crate::engine) fn will_repeat(&mut self, source: &Source, reading: &Reading) -> Result<bool> {
        let key = Owner { source: Some(source.id), name: &reading.device }.device();
        let device = self.state.lease_or(&key, || Device::new(&self.meta.clock))?;
        let is_repeat = self.is_uploaded_again(source, &device, reading)?;
        self.state.release(device).map(|()| is_repeat)
    }

    #[inline(never)]
    fn look_up(
        &mut self,
        source: &Source,
        device: &Device,
        reading: &Reading,
        date: EventTime,
        may_be_known: bool,
    ) -> Result<bool> {
        let now = self.now();
        if self.repeats.is_full() || now - self.repeats.used > UNUSED || now - self.repeats.since > Span::DAY {
            self.repeats.forget(now);
        }
        let id = xxh3_64(reading.device.as_bytes()) ^ u64::from(source.id.0);
        let known = self.repeats.devices.get(&id).cloned();
        // Several messages for one stamp are common, and need no search.
        let is_fresh_stamp = device.clock.last.is_some_and(|last| {
            last.stamp == date && device.clock.newest == Some(date) && !self.repeats.is_repeat(last.arrival, now)
        });
        if !known.as_ref().is_some_and(|known| known.contains(&date)) {
            if !may_be_known || is_fresh_stamp {
                return Ok(false);
            }
            self.load_around(source, device, (id, &reading.device), date, known)?;
        }
        if may_be_known {
            self.repeats.used = now;
        }
        let digest = self.repeats.digest(id, date, &reading.labels, &reading.fields);
        let original = self.repeats.remember(digest, now);
        Ok(may_be_known && self.repeats.is_repeat(original, now))
    }

    /// Extends the dates that are `known` of a device to `date`, and well beyond.
    fn load_around(
        &mut self,
        source: &Source,
        device: &Device,
        (id, name): (u64, &str),
        date: EventTime,
        known: Option<Range<EventTime>>,
    ) -> Result<()> {
        let mut reach = known.as_ref().map_or(FIRST_REACH, |known| (known.end - known.start) * 3);
        let (mut missing, mut whole) = match known {
            Some(known) if date < known.start => (date - reach..known.start, date - reach..known.end),
            Some(known) => (known.end..date + reach, known.start..date + reach),
            None => (date - reach..date + reach, date - reach..date + reach),
        };
        let now = self.now();
        let Runtime { repeats, state, .. } = self;
        while let Some(history) = state.rows.history() {
            let is_loaded = history.visit_dated(
                (&source.name, name),
                missing,
                MAX_REMEMBERED / 2,
                |date, labels, fields, arrival| {
                    let digest = repeats.digest(id, date, labels, fields);
                    repeats.remember(digest, arrival.unwrap_or(Mono::MIN));
                },
            )?;
            if is_loaded && !repeats.is_full() || reach == Span::MILLI {
                break;
            }
            repeats.forget(now);
            reach = (reach / 8).max(Span::MILLI);
            whole = date - reach..date + reach;
            missing = whole.clone();
        }
        let key = Owner { source: Some(source.id), name }.device();
        for number in device.held.clone().rev().take(limits::HELD_READINGS as usize) {
            if let Some(HeldReading(observation, reading, _)) = state.rows.load(&held_key(&key, number))?
                && whole.contains(&observation.stamp)
            {
                let digest = repeats.digest(id, observation.stamp, &reading.labels, &reading.fields);
                repeats.remember(digest, observation.arrival);
            }
        }
        repeats.devices.insert(id, whole);
        Ok(())
    }
}

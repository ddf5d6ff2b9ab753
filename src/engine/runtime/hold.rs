//! A device's hold: the readings that wait for a jump of its clock to be explained.

use super::Runtime;
use super::context::InstanceKey;
use super::device::DeviceHandle;
use crate::engine::BUDGET;
use crate::engine::clock::Ending;
use crate::engine::schema::{HeldReading, Observation, RowPart, Settling};
use crate::model::limits;
use crate::model::reading::Reading;
use crate::storage::{Key, Result, StateError};

/// How many of the oldest readings a full hold settles at once.
const OVERFLOW: usize = 1000;

fn held_key(handle: &DeviceHandle, number: u64) -> Key {
    handle.key().part(RowPart::Held).number(number.cast_signed())
}

impl Runtime<'_> {
    #[inline(never)]
    pub(super) fn enqueue(
        &mut self,
        handle: &mut DeviceHandle,
        reading: &Reading,
        observation: Observation,
    ) -> Result<()> {
        self.state.rows.save(&held_key(handle, handle.device.held.end), &HeldReading(observation, reading.clone()))?;
        handle.device.held.end += 1;
        self.counters().adjust(handle.source, |counters| counters.held += u64::from(!reading.is_marker()));
        Ok(())
    }

    #[inline(never)]
    pub(super) fn hold(
        &mut self,
        handle: &mut DeviceHandle,
        reading: &Reading,
        observation: Observation,
    ) -> Result<()> {
        self.enqueue(handle, reading, observation)?;
        // The device's groups must wait for the reading, or it would be late by the time that it is settled.
        for rule in self.rules_of(handle.source) {
            if !rule.spec.has_groups() || !self.catalog.head_of(rule).wants(reading) {
                continue;
            }
            let Some(template) = &rule.spec.group_by else { continue };
            let Ok(name) = rule.group_of(template, reading) else { continue };
            let mut group = self.enter(rule, InstanceKey::Named(&name))?;
            group.await_member(handle)?;
            group.finish()?;
        }
        if handle.device.held.end - handle.device.held.start > limits::HELD_READINGS {
            self.settle_oldest(handle, &Ending::Overflow, OVERFLOW)?;
        }
        Ok(())
    }

    /// Ends the device's hold, if it has one. If its readings make many records, the engine is left busy with the rest.
    pub fn settle(&mut self, handle: &mut DeviceHandle, ending: Ending) -> Result<()> {
        if handle.device.held.is_empty() { Ok(()) } else { self.settle_oldest(handle, &ending, usize::MAX) }
    }

    /// Ends the device's hold at once, however many records that makes.
    pub(super) fn settle_in_full(&mut self, handle: &mut DeviceHandle, ending: Ending) -> Result<()> {
        self.settle(handle, ending)?;
        while let Some(settling) =
            self.meta.settling.take_if(|settling| settling.source == handle.source.id && settling.device == handle.name)
        {
            self.deliver_held(handle, settling)?;
        }
        Ok(())
    }

    pub(in crate::engine) fn go_on_settling(&mut self, settling: Settling) -> Result<()> {
        let name = settling.device.clone();
        let mut handle = self.open_device(self.catalog.source(settling.source)?, &name)?;
        self.deliver_held(&mut handle, settling)?;
        self.close_device(handle)?;
        self.deliver_messages(None)
    }

    fn settle_oldest(&mut self, handle: &mut DeviceHandle, ending: &Ending, max: usize) -> Result<()> {
        let observations = handle.device.held.clone().map(|number| self.load_held(handle, number).map(|held| held.0));
        let fates =
            handle.device.clock.fates(ending, &observations.collect::<Result<Vec<_>>>()?, &self.clock_context(handle));
        let fates = fates.into_iter().take(max).collect();
        self.deliver_held(
            handle,
            Settling {
                source: handle.source.id,
                device: handle.name.into(),
                fates,
                is_end: *ending != Ending::Overflow,
            },
        )
    }

    fn deliver_held(&mut self, handle: &mut DeviceHandle, mut settling: Settling) -> Result<()> {
        let last_record = self.meta.last_record + BUDGET as u64;
        // A held reading may have been acknowledged long before the outbox was full.
        handle.is_withheld = false;
        while let Some(fate) = settling.fates.pop_front().filter(|_| !handle.device.held.is_empty()) {
            let number = handle.device.held.start;
            let HeldReading(observation, reading) = self.load_held(handle, number)?;
            self.state.rows.delete(&held_key(handle, number))?;
            handle.device.held.start += 1;
            let count = u64::from(!reading.is_marker());
            self.counters().adjust(handle.source, |counters| counters.held = counters.held.saturating_sub(count));
            handle.arrival = Some(observation.arrival);
            self.apply_fate(handle, &reading, observation, fate)?;
            handle.arrival = None;
            if self.meta.last_record >= last_record && !settling.fates.is_empty() && self.meta.settling.is_none() {
                self.meta.settling = Some(settling);
                return Ok(());
            }
        }
        if settling.is_end {
            handle.device.held = 0..0;
            handle.device.clock.end_hold();
        }
        Ok(())
    }

    fn load_held(&self, handle: &DeviceHandle, number: u64) -> Result<HeldReading> {
        self.state.rows.load(&held_key(handle, number))?.ok_or_else(|| StateError::Bug("a held reading is gone".into()))
    }
}

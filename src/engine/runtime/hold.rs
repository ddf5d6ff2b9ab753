//! A device's hold: the readings that wait for a jump of its clock to be explained.

use super::Runtime;
use super::context::InstanceKey;
use super::device::DeviceHandle;
use super::operator::TableRow;
use crate::engine::BUDGET;
use crate::engine::clock::Ending;
use crate::engine::schema::{Fate, HeldReading, Observation, RowPart, Settling};
use crate::model::limits;
use crate::storage::{Key, Result, StateError};

/// How many of the oldest readings a full hold settles at once.
const OVERFLOW: usize = limits::HELD_READINGS as usize / 2;
/// The most held readings that are delivered in one step.
const STEP: usize = 2048;

pub(super) fn held_key(device: &Key, number: u64) -> Key {
    device.part(RowPart::Held).number(number.cast_signed())
}

impl HeldReading {
    /// A marker is no reading, and a repeat has been counted as that.
    fn count(&self) -> u64 {
        u64::from(!self.1.is_marker() && !self.2)
    }
}

fn backlog(handle: &DeviceHandle) -> u64 {
    handle.device.clock.hold.as_ref().map_or(0, |hold| hold.backlog)
}

impl Runtime<'_> {
    #[inline(never)]
    pub(super) fn enqueue(&mut self, handle: &mut DeviceHandle, held: &HeldReading) -> Result<()> {
        self.state.rows.save(&held_key(&handle.key(), handle.device.held.end), held)?;
        handle.device.held.end += 1;
        self.counters().adjust(handle.source, |counters| counters.held += held.count());
        Ok(())
    }

    #[inline(never)]
    pub(super) fn hold(&mut self, handle: &mut DeviceHandle, held: HeldReading) -> Result<()> {
        self.enqueue(handle, &held)?;
        let HeldReading(Observation { stamp, .. }, reading, _) = &held;
        let input = TableRow { table: &handle.source.name, reading, time: *stamp };
        // The device's groups must wait for the reading, or it would be late by the time that it is settled.
        for rule in self.rules_of(handle.source) {
            let head = self.catalog.head_of(rule);
            if !rule.spec.has_groups() || !head.wants(input) {
                continue;
            }
            let Some(template) = &rule.spec.group_by else { continue };
            let Ok(name) = head.group_of(template, input) else { continue };
            let mut group = self.enter(rule, InstanceKey::Named(&name))?;
            group.await_member(handle)?;
            group.finish()?;
        }
        if handle.device.held.end - handle.device.held.start - backlog(handle) <= limits::HELD_READINGS {
            return Ok(());
        }
        let observations = self.observations(handle)?;
        let can_hold_on = handle.device.clock.can_hold_on(&observations, &self.clock_context(handle));
        match &mut handle.device.clock.hold {
            Some(hold) if can_hold_on => {
                hold.backlog += OVERFLOW as u64;
                Ok(())
            }
            _ => self.settle_oldest(handle, &Ending::Overflow, &observations, OVERFLOW),
        }
    }

    /// Those of the held readings that have to be judged.
    fn observations(&self, handle: &DeviceHandle) -> Result<Vec<Observation>> {
        let numbers = handle.device.held.start + backlog(handle)..handle.device.held.end;
        numbers.map(|number| self.load_held(handle, number).map(|held| held.0)).collect()
    }

    /// Ends the device's hold, if it has one. If its readings make many records, the engine is left busy with the rest.
    pub fn settle(&mut self, handle: &mut DeviceHandle, ending: Ending) -> Result<()> {
        if handle.device.held.is_empty() {
            return Ok(());
        }
        self.settle_oldest(handle, &ending, &self.observations(handle)?, usize::MAX)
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

    fn settle_oldest(
        &mut self,
        handle: &mut DeviceHandle,
        ending: &Ending,
        observations: &[Observation],
        max: usize,
    ) -> Result<()> {
        let fates = handle.device.clock.fates(ending, observations, &self.clock_context(handle));
        let settling = Settling {
            source: handle.source.id,
            device: handle.name.into(),
            fates: fates.into_iter().take(max).collect(),
            is_end: !matches!(ending, Ending::Overflow | Ending::Hopeless),
            is_past_step: false,
            backlog: handle.device.clock.hold.as_mut().map_or(0, |hold| std::mem::take(&mut hold.backlog)),
        };
        self.deliver_held(handle, settling)
    }

    fn deliver_held(&mut self, handle: &mut DeviceHandle, mut settling: Settling) -> Result<()> {
        let last_record = self.meta.last_record + BUDGET as u64;
        let last_reading = handle.device.held.start + STEP as u64;
        // A held reading may have been acknowledged long before the outbox was full.
        handle.is_withheld = false;
        while let Some(fate) = settling.fates.pop_front().filter(|_| !handle.device.held.is_empty()) {
            if settling.backlog > 0 {
                settling.backlog -= 1;
                settling.fates.push_front(Fate::Keep);
            }
            let number = handle.device.held.start;
            let held = self.load_held(handle, number)?;
            self.state.rows.delete(&held_key(&handle.key(), number))?;
            handle.device.held.start += 1;
            self.counters()
                .adjust(handle.source, |counters| counters.held = counters.held.saturating_sub(held.count()));
            let HeldReading(observation, reading, is_repeat) = held;
            let is_step = matches!(&fate, Fate::Adopt(skew) if skew.proven);
            settling.is_past_step |= is_step;
            if !is_repeat || settling.is_past_step && handle.device.clock.is_live(&fate, observation) {
                if is_repeat {
                    self.uncount_repeat(handle.source);
                }
                handle.arrival = Some(observation.arrival);
                self.apply_fate(handle, &reading, observation, fate)?;
                handle.arrival = None;
            } else if let Some(next) = settling.fates.front_mut().filter(|next| is_step && **next == Fate::Keep) {
                *next = fate;
            }
            let has_done_enough = self.meta.last_record >= last_record || handle.device.held.start >= last_reading;
            if has_done_enough && !settling.fates.is_empty() && self.meta.settling.is_none() {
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
        self.state
            .rows
            .load(&held_key(&handle.key(), number))?
            .ok_or_else(|| StateError::Bug("a held reading is gone".into()))
    }
}

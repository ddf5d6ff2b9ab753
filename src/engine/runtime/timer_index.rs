//! The index of when each device, instance and source must next be woken, ordered by time and then by address.
//!
//! An entry may be early but is never late. Most deadlines move later with every reading, and that costs no write: the
//! owner is woken at the old time, finds nothing due, and schedules the new time.

use crate::model::time::Mono;
use crate::storage::{Key, Result, Rows, Space};

pub(crate) struct TimerIndex {
    /// A lower bound on all entries. Searches start here, so that they don't walk over deleted rows.
    floor: Option<(Mono, Key)>,
}

pub(in crate::engine) fn entry_key(time: Mono, address: &Key) -> Key {
    Key::new(Space::TimerIndex).number(time.0).bytes(address)
}

impl TimerIndex {
    pub fn load(rows: &dyn Rows) -> Result<TimerIndex> {
        let mut timer_index = TimerIndex { floor: Some((Mono::MIN, Key::default())) };
        timer_index.raise_floor(rows)?;
        Ok(timer_index)
    }

    pub fn earliest(&self) -> Option<Mono> {
        self.floor.as_ref().map(|(time, _)| *time)
    }

    /// Moves an owner's entry from one time to another.
    pub fn replace(
        &mut self,
        rows: &mut dyn Rows,
        address: &Key,
        scheduled: Option<Mono>,
        due: Option<Mono>,
    ) -> Result<()> {
        if let Some(scheduled) = scheduled {
            rows.delete(&entry_key(scheduled, address))?;
        }
        if let Some(due) = due {
            rows.put(&entry_key(due, address), Vec::new());
            if self.floor.as_ref().is_none_or(|(time, lowest)| (due, address) < (*time, lowest)) {
                self.floor = Some((due, address.clone()));
            }
        }
        Ok(())
    }

    /// Removes the first entry, if it is due.
    pub fn take_due(&mut self, rows: &mut dyn Rows, now: Mono) -> Result<Option<(Mono, Key)>> {
        if self.earliest().is_none_or(|time| time > now) {
            return Ok(None);
        }
        self.raise_floor(rows)?;
        let Some((time, address)) = self.floor.clone().filter(|(time, _)| *time <= now) else { return Ok(None) };
        rows.delete(&entry_key(time, &address))?;
        Ok(Some((time, address)))
    }

    fn raise_floor(&mut self, rows: &dyn Rows) -> Result<()> {
        let Some((time, address)) = self.floor.take() else { return Ok(()) };
        let space = Key::new(Space::TimerIndex);
        if let Some(first) = rows.first_from(&space, &entry_key(time, &address))? {
            let mut parts = first.after(&space);
            self.floor = Some((Mono(parts.number()?), parts.rest()));
        }
        Ok(())
    }
}

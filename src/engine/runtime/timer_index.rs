//! The index of when each device, instance and source next needs a call, in time order and then by address.
//!
//! An entry may be early but is never late. A deadline that moves later, as most do with every reading, costs no
//! write: its owner is called at the old time, finds nothing due, and enters the new one.

use crate::model::time::Mono;
use crate::storage::{Key, Result, Rows, Space};

pub(crate) struct TimerIndex {
    /// No entry is below this one. Searches start here, which spares them a walk over deleted rows.
    floor: Option<(Mono, Key)>,
}

fn entry(at: Mono, address: &Key) -> Key {
    Key::new(Space::TimerIndex).number(at.0).bytes(address)
}

impl TimerIndex {
    pub fn load(rows: &dyn Rows) -> Result<TimerIndex> {
        let mut timer_index = TimerIndex { floor: Some((Mono::MIN, Key::default())) };
        timer_index.raise_floor(rows)?;
        Ok(timer_index)
    }

    pub fn earliest(&self) -> Option<Mono> {
        self.floor.as_ref().map(|(at, _)| *at)
    }

    /// Moves an owner's entry from one time to another.
    pub fn replace(
        &mut self,
        rows: &mut dyn Rows,
        address: &Key,
        entered: Option<Mono>,
        due: Option<Mono>,
    ) -> Result<()> {
        if let Some(entered) = entered {
            rows.delete(&entry(entered, address))?;
        }
        if let Some(due) = due {
            rows.put(&entry(due, address), Vec::new());
            if self.floor.as_ref().is_none_or(|(at, lowest)| (due, address) < (*at, lowest)) {
                self.floor = Some((due, address.clone()));
            }
        }
        Ok(())
    }

    /// Removes the first entry, if it is due.
    pub fn take_due(&mut self, rows: &mut dyn Rows, now: Mono) -> Result<Option<(Mono, Key)>> {
        if self.earliest().is_none_or(|at| at > now) {
            return Ok(None);
        }
        self.raise_floor(rows)?;
        let Some((at, address)) = self.floor.clone().filter(|(at, _)| *at <= now) else { return Ok(None) };
        rows.delete(&entry(at, &address))?;
        Ok(Some((at, address)))
    }

    fn raise_floor(&mut self, rows: &dyn Rows) -> Result<()> {
        let (space, Some((at, address))) = (Key::new(Space::TimerIndex), self.floor.take()) else { return Ok(()) };
        if let Some(first) = rows.first_from(&space, &entry(at, &address))? {
            let mut parts = first.after(&space);
            self.floor = Some((Mono(parts.number()?), parts.rest()));
        }
        Ok(())
    }
}

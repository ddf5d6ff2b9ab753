//! The row at an instance's address: its timers, and cached values that save work on the next reading.

use crate::engine::schema::{Due, Instance, Timer};
use crate::model::time::EventTime;
use crate::storage::{CachedRows, Lease, Result, Row};

impl Row for Instance {
    fn heap_bytes(&self) -> usize {
        self.timers.capacity() * size_of::<Timer>()
            + self.timers.iter().map(Timer::heap_bytes).sum::<usize>()
            + self.merges.as_ref().map_or(0, |merges| merges.heap_bytes())
    }
}

impl Instance {
    /// Releases the row, or deletes it if the instance has no timers, state or wake-up.
    #[inline(always)]
    pub fn put_back(lease: Lease<Instance>, state: &mut CachedRows) -> Result<()> {
        if lease.wake.is_none() && lease.is_empty() { state.remove(lease).map(drop) } else { state.release(lease) }
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty() && self.usage.is_empty() && self.tainted_until.is_none()
    }

    pub fn timers(&self) -> &[Timer] {
        &self.timers
    }

    /// Also clears the cached values that depend on the timers.
    pub fn timers_mut(&mut self) -> &mut Vec<Timer> {
        self.filling.set(None);
        self.next_event.set(None);
        &mut self.timers
    }

    /// The lowest watermark that fires a timer.
    #[inline(always)]
    pub fn next_event(&self) -> EventTime {
        self.next_event.get().unwrap_or_else(|| self.find_next_event())
    }

    fn find_next_event(&self) -> EventTime {
        let next = self.timers.iter().filter_map(|Timer(_, due, _)| Due::watermark(*due)).min();
        let next = next.unwrap_or(EventTime::MAX);
        self.next_event.set(Some(next));
        next
    }
}

//! The row at an instance's address: its timers, and what spares the next reading some work.

use std::cell::Cell;

use serde::{Deserialize, Serialize};

use super::entries::StateUsage;
use super::timers::{Due, Timer};
use crate::aggregate::Merges;
use crate::model::time::{EventTime, Mono};
use crate::storage::codec::is_default;
use crate::storage::{CachedRows, Lease, Result, Row, Shortcut};

/// An instance without timers and state has no row.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::engine) struct Instance {
    timers: Vec<Timer>,
    pub wake: Option<Mono>,
    /// Its last input, if it can expire and its device's row doesn't tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub active: Option<Mono>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub usage: StateUsage,
    /// Made again from a sliding window's slices whenever it is missing.
    #[serde(skip)]
    pub merges: Option<Box<Merges>>,
    // These two last until a timer changes. They are cells, since noting them is no change to the stored row.
    #[serde(skip)]
    pub filling: Cell<Option<Filling>>,
    #[serde(skip)]
    next_event: Cell<Option<EventTime>>,
}

/// The slice that took a window's last reading. Its timers are set, so another reading only has to be added.
#[derive(Clone, Copy)]
pub(crate) struct Filling {
    /// Where it starts and ends on the window's axis.
    pub places: (i64, i64),
    /// The last millisecond of the first window that holds it.
    pub closes: EventTime,
    pub row: Shortcut,
}

impl Row for Instance {
    fn heap_bytes(&self) -> usize {
        self.timers.capacity() * size_of::<Timer>()
            + self.timers.iter().map(Timer::heap_bytes).sum::<usize>()
            + self.merges.as_ref().map_or(0, |merges| merges.heap_bytes())
    }
}

impl Instance {
    #[inline(always)]
    pub fn put_back(lease: Lease<Instance>, state: &mut CachedRows) -> Result<()> {
        if lease.wake.is_none() && lease.is_empty() { state.remove(lease).map(drop) } else { state.release(lease) }
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty() && self.usage.is_empty()
    }

    pub fn timers(&self) -> &[Timer] {
        &self.timers
    }

    pub fn timers_mut(&mut self) -> &mut Vec<Timer> {
        (self.filling, self.next_event) = Default::default();
        &mut self.timers
    }

    /// A lower watermark than this fires no timer.
    #[inline]
    pub fn next_event(&self) -> EventTime {
        self.next_event.get().unwrap_or_else(|| self.find_next_event())
    }

    #[inline(never)]
    fn find_next_event(&self) -> EventTime {
        let next = self.timers.iter().filter_map(|Timer(_, due, _)| Due::watermark(*due)).min();
        self.next_event.set(next.or(Some(EventTime::MAX)));
        next.unwrap_or(EventTime::MAX)
    }
}

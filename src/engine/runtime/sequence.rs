//! Drops readings that a device's sequence numbers show to be repeats, and counts the gaps.
//!
//! A number that has come before proves nothing by itself: counters wrap and restart. A repeat has the number *and*
//! the content of a remembered reading. With a date in that content, this is certain. Without one, a restarted
//! counter may meet equal values by chance, so more evidence is asked for, and in doubt the reading counts.

use super::Runtime;
use super::counters::Disposition;
use super::device::DeviceHandle;
use crate::engine::catalog::Source;
use crate::engine::schema::{RowPart, SequencePage, SequenceState, content_digest};
use crate::model::reading::{Reading, Stamp};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::{Key, Result, Row};

const PAGE_READINGS: usize = 16;
/// A device's memory ends at so many pages, or at this age.
const MEMORY: (u64, Span) = (1024, Span::DAY);
/// Retries come this soon after the original, and a broker's replay this soon after it is back.
const SOON: Span = Span::seconds(10);
/// Stamps before 2010 come from clocks that start from the same date after every boot.
const REAL_DATES: EventTime = EventTime(1_262_304_000_000);

impl Row for SequencePage {
    fn heap_bytes(&self) -> usize {
        self.readings.capacity() * size_of::<(u64, u32)>()
    }
}

impl SequencePage {
    /// Whether the device's values differ enough that an equal one is no accident.
    fn is_varied(&self) -> bool {
        let is_new = |at: &usize| self.readings[..*at].iter().all(|earlier| earlier.1 != self.readings[*at].1);
        self.readings.len() >= 4 && (0..self.readings.len()).filter(is_new).count() * 4 >= self.readings.len() * 3
    }
}

fn page_key(handle: &DeviceHandle, page: u64) -> Key {
    handle.key().part(RowPart::Sequence).number(page.cast_signed())
}

impl Runtime<'_> {
    pub fn is_repeat(&mut self, handle: &mut DeviceHandle, reading: &Reading, is_marker: bool) -> Result<bool> {
        let Some(number) = reading.sequence else { return Ok(false) };
        let entry = (number, content_digest(reading)?);
        let is_dated = matches!(reading.stamp, Stamp::Clock(time) if time >= REAL_DATES);
        let known = handle.device.counter.take();
        let is_first = known.is_none();
        let mut counter =
            known.unwrap_or_else(|| Box::new(SequenceState { highest: number, ..SequenceState::default() }));

        let is_next = counter.highest.checked_add(1) == Some(number) && counter.replaying.is_none();
        let may_repeat = !is_next && (is_dated || number <= counter.highest);
        counter.replaying = if may_repeat { self.find_original(handle, &counter, entry, is_dated)? } else { None };
        let is_repeat = counter.replaying.is_some();
        if is_repeat {
            self.count(handle.source, Disposition::Repeated, u64::from(!is_marker));
        } else {
            let restarted = !is_first && self.count_gap(handle.source, &mut counter, number);
            // Without dates, the new round's readings could be taken for the old one's.
            self.remember(handle, &mut counter, entry, restarted && !is_dated)?;
        }
        handle.device.counter = Some(counter);
        Ok(is_repeat)
    }

    /// The page that holds the reading which this one repeats.
    fn find_original(
        &mut self,
        handle: &DeviceHandle,
        counter: &SequenceState,
        entry: (u64, u32),
        is_dated: bool,
    ) -> Result<Option<u64>> {
        let now = self.now();
        let back_since = self.meta.availability.quiet_since(handle.source.id, Mono::MIN);
        let likely = counter.replaying.into_iter().flat_map(|page| [page, page + 1]);
        for number in likely.chain(counter.pages.clone().rev()) {
            let believed = self.state.read(&page_key(handle, number), |page: &SequencePage| {
                page.readings.contains(&entry).then(|| {
                    let (is_recent, is_back) =
                        (now - page.written <= SOON, now - back_since <= SOON && page.written < back_since);
                    match entry.0 {
                        _ if is_dated => true,
                        // Counters start at 0 or 1.
                        0 | 1 => is_recent && entry.0 == counter.highest || is_back && page.is_varied(),
                        _ => is_recent || is_back || page.is_varied(),
                    }
                })
            })?;
            if let Some(believed) = believed.flatten() {
                return Ok(believed.then_some(number));
            }
        }
        Ok(None)
    }

    /// Counts the numbers that this one skips, or the one that it brings after all. Says if the counter began again.
    fn count_gap(&mut self, source: &Source, counter: &mut SequenceState, number: u64) -> bool {
        let bit = |distance: u64| u32::try_from(distance).ok().and_then(|shift| 1u64.checked_shl(shift));
        if number > counter.highest {
            let skipped = number - counter.highest - 1;
            self.counters().adjust(source, |counters| counters.missing = counters.missing.saturating_add(skipped));
            let earlier = bit(skipped + 1).map_or(0, |shift| counter.awaited.wrapping_mul(shift));
            counter.awaited = earlier | bit(skipped).map_or(u64::MAX, |bit| bit - 1);
            counter.highest = number;
        } else if number < counter.highest {
            let Some(awaited) = bit(counter.highest - number - 1).filter(|bit| counter.awaited & bit != 0) else {
                (counter.highest, counter.awaited) = (number, 0);
                return true;
            };
            counter.awaited &= !awaited;
            self.counters().adjust(source, |counters| counters.missing = counters.missing.saturating_sub(1));
        }
        false
    }

    fn remember(
        &mut self,
        handle: &DeviceHandle,
        counter: &mut SequenceState,
        entry: (u64, u32),
        forget_all: bool,
    ) -> Result<()> {
        let now = self.now();
        let last = page_key(handle, counter.pages.end.saturating_sub(1));
        if forget_all
            || self.state.read(&last, |page: &SequencePage| page.readings.len() >= PAGE_READINGS)?.unwrap_or(true)
        {
            while !counter.pages.is_empty() {
                let oldest = page_key(handle, counter.pages.start);
                let is_young =
                    self.state.read(&oldest, |page: &SequencePage| now - page.written <= MEMORY.1)? == Some(true);
                if is_young && !forget_all && counter.pages.end - counter.pages.start < MEMORY.0 {
                    break;
                }
                self.state.delete(&oldest)?;
                counter.pages.start += 1;
            }
            counter.pages.end += 1;
        }
        let mut page = self.state.lease_or(&page_key(handle, counter.pages.end - 1), SequencePage::default)?;
        page.written = now;
        page.readings.push(entry);
        self.state.release(page)
    }
}

//! Drops readings that a device's sequence numbers show to be repeats, and counts the gaps.
//!
//! A number that has come before proves nothing by itself, because counters wrap and restart. A repeat has the number
//! *and* the content of a remembered reading. If the content includes a date, the match is certain. Without a date, a
//! restarted counter may meet equal values by chance, so more evidence is needed. In doubt, the reading is kept.

use super::Runtime;
use super::counters::Disposition;
use super::device::DeviceHandle;
use crate::engine::catalog::Source;
use crate::engine::schema::{RowPart, SequencePage, SequenceState, content_digest};
use crate::model::reading::{Reading, Stamp};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::{Key, Result, Row};

const PAGE_READINGS: usize = 16;
/// A device keeps at most this many pages of remembered readings.
const MAX_PAGES: u64 = 1024;
/// An older page is deleted when the device starts a new page.
const MAX_PAGE_AGE: Span = Span::DAY;
/// A retry comes within this time of the original, and a broker's replay within this time of the source's return.
const SOON: Span = Span::seconds(10);
/// Stamps before 2010 come from clocks that start from the same date after every boot.
const REAL_DATES: EventTime = EventTime(1_262_304_000_000);

impl Row for SequencePage {
    fn heap_bytes(&self) -> usize {
        self.readings.capacity() * size_of::<(u64, u32)>()
    }
}

impl SequencePage {
    /// Whether the device's values vary enough that an equal value is no accident.
    fn is_varied(&self) -> bool {
        let readings = &self.readings;
        if readings.len() < 4 {
            return false;
        }
        let is_new = |&index: &usize| readings[..index].iter().all(|(_, digest)| *digest != readings[index].1);
        let distinct = (0..readings.len()).filter(is_new).count();
        distinct * 4 >= readings.len() * 3
    }
}

fn page_key(handle: &DeviceHandle, page: u64) -> Key {
    handle.key().part(RowPart::Sequence).number(page.cast_signed())
}

impl Runtime<'_> {
    pub fn is_repeat(&mut self, handle: &mut DeviceHandle, reading: &Reading, is_marker: bool) -> Result<bool> {
        let Some(number) = reading.sequence else { return Ok(false) };
        let entry = (number, content_digest(reading)?);
        let date =
            if let Stamp::Clock(time) = reading.stamp { Some(time).filter(|time| *time >= REAL_DATES) } else { None };
        let is_dated = date.is_some();
        let stored = handle.device.counter.take();
        let is_first = stored.is_none();
        let mut counter =
            stored.unwrap_or_else(|| Box::new(SequenceState { highest: number, ..SequenceState::default() }));

        let is_next = counter.highest.checked_add(1) == Some(number) && counter.replaying.is_none();
        let may_repeat = !is_next && (is_dated || number <= counter.highest);
        counter.replaying = if may_repeat { self.find_original(handle, &counter, entry, date)? } else { None };
        let is_repeat = counter.replaying.is_some();
        if is_repeat {
            self.count(handle.source, Disposition::Repeated, u64::from(!is_marker));
        } else {
            let restarted = !is_first && self.count_gap(handle.source, &mut counter, number);
            if let Some(date) = date {
                // One date far ahead must not spoil the bound for ever.
                let known = counter.dated_until.filter(|(_, until)| *until - date <= MAX_PAGE_AGE);
                counter.dated_until =
                    Some(known.map_or((counter.pages.end, date), |(page, until)| (page, until.max(date))));
            }
            // Without dates, readings after a restart of the counter could be mistaken for readings before it.
            self.remember(handle, &mut counter, entry, restarted && !is_dated)?;
        }
        handle.device.counter = Some(counter);
        Ok(is_repeat)
    }

    /// The page that holds the original of this reading, if the reading is a repeat.
    fn find_original(
        &mut self,
        handle: &DeviceHandle,
        counter: &SequenceState,
        entry: (u64, u32),
        date: Option<EventTime>,
    ) -> Result<Option<u64>> {
        let now = self.now();
        let back_since = self.meta.availability.quiet_since(handle.source.id, Mono::MIN);
        let (sequence, _) = entry;
        // A replay is likely to continue on the same page or the next.
        let likely = counter.replaying.into_iter().flat_map(|page| [page, page + 1]);
        let too_old = counter.dated_until.filter(|(_, until)| date > Some(*until));
        let possible = counter.pages.start..too_old.map_or(counter.pages.end, |(page, _)| page);
        for page_number in likely.chain(possible.rev()) {
            let verdict = self.state.read(&page_key(handle, page_number), |page: &SequencePage| {
                if !page.readings.contains(&entry) {
                    return None;
                }
                if date.is_some() {
                    return Some(true);
                }
                let is_recent = now - page.written <= SOON;
                let follows_outage = now - back_since <= SOON && page.written < back_since;
                // A restarted counter begins at 0 or 1, so these numbers need more evidence.
                if sequence <= 1 {
                    let is_retry = is_recent && sequence == counter.highest;
                    return Some(is_retry || (follows_outage && page.is_varied()));
                }
                Some(is_recent || follows_outage || page.is_varied())
            })?;
            if let Some(is_repeat) = verdict.flatten() {
                return Ok(is_repeat.then_some(page_number));
            }
        }
        Ok(None)
    }

    /// Counts the numbers that `number` skips as missing, or takes `number` off that count if it was awaited. Returns
    /// whether the counter has restarted.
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
                counter.highest = number;
                counter.awaited = 0;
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
        let is_full = |page: &SequencePage| page.readings.len() >= PAGE_READINGS;
        let needs_new_page = forget_all || self.state.read(&last, is_full)?.unwrap_or(true);
        if needs_new_page {
            while !counter.pages.is_empty() {
                let oldest = page_key(handle, counter.pages.start);
                let is_young =
                    self.state.read(&oldest, |page: &SequencePage| now - page.written <= MAX_PAGE_AGE)? == Some(true);
                if is_young && !forget_all && counter.pages.end - counter.pages.start < MAX_PAGES {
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

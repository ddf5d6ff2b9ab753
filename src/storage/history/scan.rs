//! Reads the history in the order of time, in bounded memory.
//!
//! Parts and blocks wait under the time of their first reading, and are opened only when the scan gets there. The open
//! runs are merged.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use super::block::{self, RunBlock};
use super::run::{self, Run, RunReader};
use super::{Entry, Extent, History, Summary};
use crate::model::reading::{Field, Labels};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::Result;
use crate::storage::parts::PartFile;

/// With this much in open runs, the scan goes on with those, even if a block with earlier readings waits.
const MAX_OPEN_BYTES: usize = 8 << 20;
/// Roughly what an open run takes beside its bytes.
const READER_OVERHEAD: usize = 640;

/// Which readings to read.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The sources' names. `None` takes every source.
    pub source: Option<String>,
    pub device: Option<String>,
    pub times: Range<EventTime>,
    /// Takes only readings whose own stamps are these dates.
    pub dates: Option<Range<EventTime>>,
    /// Takes only readings whose times are from the gateway's clock in this period.
    pub unsynced_period: Option<UnsyncedPeriod>,
    /// How far behind the gateway's clock turned out to be in each unsynced period. Those times are corrected as they
    /// are read.
    pub corrections: Vec<(UnsyncedPeriod, Span)>,
    /// Takes only what was sealed by this commit.
    pub sealed_by: Option<u64>,
}

impl Default for Selection {
    fn default() -> Selection {
        Selection {
            source: None,
            device: None,
            times: EventTime::MIN..EventTime::MAX,
            dates: None,
            unsynced_period: None,
            corrections: Vec::new(),
            sealed_by: None,
        }
    }
}

impl Selection {
    /// The earliest time that a wanted reading in the extent may have, unless it can have none.
    fn earliest_in(&self, extent: Extent) -> Option<EventTime> {
        let is_in_extent =
            |period: u32| extent.periods.is_some_and(|(lowest, highest)| (lowest..=highest).contains(&period));
        let has_dates = |wanted: &Range<EventTime>| {
            extent.dates.is_some_and(|(first, last)| first < wanted.end && last >= wanted.start)
        };
        if !self.dates.as_ref().is_none_or(has_dates)
            || !self.unsynced_period.is_none_or(|period| is_in_extent(period.0))
        {
            return None;
        }
        let steps = self.corrections.iter().filter(|(period, _)| is_in_extent(period.0)).map(|(_, step)| *step);
        let moved = steps.chain([Span::ZERO]).map(|step| (extent.first + step, extent.last + step));
        moved.filter(|(first, last)| *first < self.times.end && *last >= self.times.start).map(|(first, _)| first).min()
    }

    /// False if a reading with this time and date is sure not to be wanted.
    pub(super) fn may_take(&self, time: EventTime, date: EventTime) -> bool {
        (self.times.contains(&time) || !self.corrections.is_empty())
            && self.dates.as_ref().is_none_or(|dates| dates.contains(&date))
    }

    /// Whether a reading is wanted. Its time has been corrected.
    fn takes(&self, Entry { placing, corrected_period, .. }: &Entry) -> bool {
        self.times.contains(&placing.time)
            && self.dates.as_ref().is_none_or(|dates| placing.date.is_some_and(|date| dates.contains(&date)))
            && (self.unsynced_period.is_none() || self.unsynced_period == placing.unsynced_period.or(*corrected_period))
    }

    /// The key of the device, if only one is wanted.
    pub(super) fn only_key(&self) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        run::device_key(&mut key, self.source.as_ref()?, self.device.as_ref()?);
        Some(key)
    }

    pub(super) fn takes_key(&self, key: &[u8]) -> bool {
        let fits = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        run::split_key(key).is_ok_and(|(source, device)| fits(&self.source, source) && fits(&self.device, device))
    }

    fn takes_run(&self, key: &[u8], extent: Extent) -> bool {
        self.takes_key(key) && self.earliest_in(extent).is_some()
    }

    fn may_be_in(&self, block: &RunBlock) -> bool {
        let (Ok(first), Ok(last)) = (run::split_key(block.keys.start()), run::split_key(block.keys.end())) else {
            return true;
        };
        if first.0 != last.0 {
            return self.only_key().is_none_or(|key| block.keys.contains(&key.into()));
        }
        let is_between = |device: &String| (first.1..=last.1).contains(&device.as_str());
        self.source.as_ref().is_none_or(|source| source == first.0) && self.device.as_ref().is_none_or(is_between)
    }

    fn correct(&self, entry: &mut Entry) {
        entry.corrected_period = None;
        let Some(period) = entry.placing.unsynced_period else { return };
        if let Some((_, step)) = self.corrections.iter().find(|(corrected, _)| *corrected == period) {
            entry.placing.time = entry.placing.time + *step;
            entry.corrected_period = entry.placing.unsynced_period.take();
        }
    }
}

enum Unopened {
    Part(PartFile),
    Block(PartFile, RunBlock),
    Run(Run),
}

/// An item that waits for its time. Of two with one time, the one that was queued first comes first.
struct Queued<T> {
    rank: Reverse<(EventTime, u64)>,
    item: T,
}

impl<T> PartialEq for Queued<T> {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl<T> Eq for Queued<T> {}

impl<T> PartialOrd for Queued<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Queued<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank)
    }
}

/// The history as it was when the scan was made. It needs nothing of the store, and may move to another thread.
pub struct Scan {
    selection: Selection,
    unopened: BinaryHeap<Queued<Unopened>>,
    open: BinaryHeap<Queued<Box<RunReader>>>,
    open_bytes: usize,
    /// The run whose reading was given out last.
    current: Option<(u64, Box<RunReader>)>,
    queued: u64,
    is_short: bool,
}

impl History {
    pub fn scan(&self, selection: Selection) -> Result<Scan> {
        let mut scan = Scan {
            selection,
            unopened: BinaryHeap::new(),
            open: BinaryHeap::new(),
            open_bytes: 0,
            current: None,
            queued: 0,
            is_short: false,
        };
        for part in &self.parts.list {
            let is_in_time = scan.selection.sealed_by.is_none_or(|commit| part.commit <= commit);
            let extent = Summary::of(part).extent;
            if is_in_time && scan.selection.earliest_in(extent).is_some() {
                match self.parts.file(part)? {
                    Some(file) => scan.queue(extent, Unopened::Part(file)),
                    None => scan.is_short = true,
                }
            }
        }
        if scan.selection.sealed_by.is_some() {
            return Ok(scan);
        }
        for run in self.unsealed.runs(&scan.selection)? {
            scan.queue(run.extent, Unopened::Run(run));
        }
        Ok(scan)
    }

    /// Calls `visit` with each reading of a device whose stamp is among the `dates`, in no order. It gets the date, the
    /// labels, the fields, and the arrival unless the reading is sealed. Returns false, and stops, if there are over
    /// `max` sealed ones.
    pub fn visit_dated(
        &self,
        (source, device): (&str, &str),
        dates: Range<EventTime>,
        max: usize,
        mut visit: impl FnMut(EventTime, &Labels, &[Field], Option<Mono>),
    ) -> Result<bool> {
        let selection = Selection {
            source: Some(source.into()),
            device: Some(device.into()),
            dates: Some(dates),
            ..Selection::default()
        };
        self.unsealed.visit(&selection, |placing, labels, fields, arrival| {
            if let Some(date) = placing.date {
                visit(date, labels, fields, Some(arrival));
            }
        })?;
        let mut scan = self.scan(Selection { sealed_by: Some(u64::MAX), ..selection })?;
        for _ in 0..=max {
            let Some(Entry { placing, reading, .. }) = scan.next_entry()? else { return Ok(true) };
            visit(placing.date.unwrap_or(placing.time), &reading.labels, &reading.fields, None);
        }
        Ok(false)
    }
}

impl Scan {
    fn queue(&mut self, extent: Extent, item: Unopened) {
        if let Some(earliest) = self.selection.earliest_in(extent) {
            self.queued += 1;
            self.unopened.push(Queued { rank: Reverse((earliest, self.queued)), item });
        }
    }

    fn open(&mut self, item: Unopened) -> Result<()> {
        let runs = match item {
            Unopened::Part(file) => {
                for block in block::list_blocks(&file)? {
                    if self.selection.may_be_in(&block) {
                        self.queue(block.extent, Unopened::Block(file.clone(), block));
                    }
                }
                self.is_short |= file.has_lost();
                return Ok(());
            }
            Unopened::Block(file, block) => {
                let runs = block.runs(&file, |key, extent| self.selection.takes_run(key, extent))?;
                self.is_short |= file.has_lost();
                runs
            }
            Unopened::Run(run) => vec![run],
        };
        for run in runs {
            self.open_bytes += run.bytes.len() + READER_OVERHEAD;
            self.queued += 1;
            self.advance(self.queued, Box::new(RunReader::new(run)?))?;
        }
        Ok(())
    }

    /// Queues a run under its next wanted reading, if it has one.
    fn advance(&mut self, number: u64, mut reader: Box<RunReader>) -> Result<()> {
        while reader.advance()? {
            self.selection.correct(&mut reader.entry);
            let time = reader.entry.placing.time;
            if self.selection.takes(&reader.entry) {
                self.open.push(Queued { rank: Reverse((time, number)), item: reader });
                return Ok(());
            }
        }
        self.open_bytes -= reader.run.bytes.len() + READER_OVERHEAD;
        Ok(())
    }

    /// Whether damage has cost readings that the scan might have given by now.
    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// No reading that is yet to come is earlier than both this and the present one.
    pub fn frontier(&self) -> EventTime {
        self.unopened.peek().map_or(EventTime::MAX, |waiting| waiting.rank.0.0)
    }

    /// The reading that [`next_entry`](Self::next_entry) has given last.
    pub fn entry(&self) -> Option<&Entry> {
        self.current.as_ref().map(|(_, reader)| &reader.entry)
    }

    pub fn next_entry(&mut self) -> Result<Option<&Entry>> {
        if let Some((number, reader)) = self.current.take() {
            self.advance(number, reader)?;
        }
        while let Some(waiting) = self.unopened.peek()
            && self.open.peek().is_none_or(|next| waiting.rank.0.0 <= next.rank.0.0 && self.open_bytes < MAX_OPEN_BYTES)
            && let Some(Queued { item, .. }) = self.unopened.pop()
        {
            self.open(item)?;
        }
        self.current = self.open.pop().map(|Queued { rank, item }| (rank.0.1, item));
        Ok(self.entry())
    }
}

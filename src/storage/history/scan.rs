//! Reads the history in the order of time, in bounded memory.
//!
//! Parts and blocks wait under the time of their first reading, and are opened only when the scan gets there. The open runs are
//! merged.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::ops::Range;

use super::block::{self, RunBlock};
use super::run::{self, Run, RunReader};
use super::{Entry, Extent, History, Summary};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Span};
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
    /// How far behind the gateway's clock turned out to be in each unsynced period. Those times are corrected as they are read.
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
        let steps = self.corrections.iter().filter(|(period, _)| is_in_extent(period.0)).map(|(_, step)| *step);
        let moved = steps.chain([Span::ZERO]).map(|step| (extent.first + step, extent.last + step));
        moved.filter(|(first, last)| *first < self.times.end && *last >= self.times.start).map(|(first, _)| first).min()
    }

    fn takes_key(&self, key: &[u8]) -> bool {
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
            return true;
        }
        let is_between = |device: &String| (first.1..=last.1).contains(&device.as_str());
        self.source.as_ref().is_none_or(|source| source == first.0) && self.device.as_ref().is_none_or(is_between)
    }

    fn correct(&self, entry: &mut Entry) {
        let Some(period) = entry.placing.unsynced_period else { return };
        if let Some((_, step)) = self.corrections.iter().find(|(corrected, _)| *corrected == period) {
            entry.placing.time = entry.placing.time + *step;
            entry.placing.unsynced_period = None;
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
        };
        for part in &self.parts.list {
            let is_in_time = scan.selection.sealed_by.is_none_or(|commit| part.commit <= commit);
            let extent = Summary::of(part).extent;
            if is_in_time
                && scan.selection.earliest_in(extent).is_some()
                && let Some(file) = self.parts.file(part)?
            {
                scan.queue(extent, Unopened::Part(file));
            }
        }
        if scan.selection.sealed_by.is_some() {
            return Ok(scan);
        }
        for run in self.unsealed.runs(|key| scan.selection.takes_key(key))? {
            scan.queue(run.extent, Unopened::Run(run));
        }
        Ok(scan)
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
                return Ok(());
            }
            Unopened::Block(file, block) => block.runs(&file, |key, extent| self.selection.takes_run(key, extent))?,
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
            if self.selection.times.contains(&time) {
                self.open.push(Queued { rank: Reverse((time, number)), item: reader });
                return Ok(());
            }
        }
        self.open_bytes -= reader.run.bytes.len() + READER_OVERHEAD;
        Ok(())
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
        Ok(self.current.as_ref().map(|(_, reader)| &reader.entry))
    }
}

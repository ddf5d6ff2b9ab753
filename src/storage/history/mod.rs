//! The history: every accepted reading, as it was given its time.
//!
//! New readings gather in memory. They need no commit of their own, since a recovery makes them
//! again from the log. From time to time they are sealed into a part, in a run for each device. Readings are counted, and a
//! part's name says which counts it holds, so a recovery adds none twice.

mod block;
mod run;
mod scan;
mod unsealed;

use std::sync::Arc;

use run::Run;
use unsealed::{RUN_BYTES, Unsealed};

use super::Result;
use super::parts::{Part, Parts, SMALL_PART};
use crate::model::reading::Reading;
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span};

#[cfg(test)]
pub(super) use run::golden_run;
pub use scan::{Scan, Selection};

pub(super) const HISTORY_FOLDER: &str = "history";
const DEFAULT_MAX_BYTES: u64 = 1 << 30;

/// The settings under `[history]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    /// Zero turns the history off.
    pub keep: Span,
    /// Absent for the default, which depends on the size of the disk.
    pub max_bytes: Option<u64>,
}

/// The clock that a reading's time is from. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeOrigin {
    #[default]
    Device = 0,
    /// The device's stamp was moved onto the gateway's clock.
    Moved = 1,
    Arrival = 2,
}

/// Where in time a reading was put.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Placing {
    pub time: EventTime,
    /// The epoch of its device.
    pub epoch: i64,
    pub origin: TimeOrigin,
    /// Present if the time is from a gateway clock that was not set.
    pub unsynced_period: Option<UnsyncedPeriod>,
    /// The reading's own stamp, if that is a date.
    pub date: Option<EventTime>,
}

/// One reading in the history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub source: Arc<str>,
    pub placing: Placing,
    pub reading: Reading,
}

/// The times of some readings, and the lowest and highest unsynced period among them.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Extent {
    first: EventTime,
    last: EventTime,
    periods: Option<(u32, u32)>,
}

impl Default for Extent {
    fn default() -> Extent {
        Extent::EMPTY
    }
}

impl Extent {
    const EMPTY: Extent = Extent { first: EventTime::MAX, last: EventTime::MIN, periods: None };

    #[inline(always)]
    fn add(&mut self, time: EventTime, period: Option<UnsyncedPeriod>) {
        *self = self.and(Extent { first: time, last: time, periods: period.map(|period| (period.0, period.0)) });
    }

    #[inline(always)]
    fn and(self, other: Extent) -> Extent {
        let periods = match (self.periods, other.periods) {
            (Some(ours), Some(theirs)) => Some((ours.0.min(theirs.0), ours.1.max(theirs.1))),
            (ours, theirs) => ours.or(theirs),
        };
        Extent { first: self.first.min(other.first), last: self.last.max(other.last), periods }
    }

    fn to_numbers(self) -> [i64; 4] {
        let (lowest, highest) = self.periods.unwrap_or_default();
        [self.first.0, self.last.0, lowest.into(), highest.into()]
    }

    fn from_numbers([first, last, lowest, highest]: [i64; 4]) -> Extent {
        Extent {
            first: EventTime(first),
            last: EventTime(last),
            periods: (lowest != 0).then_some((lowest as u32, highest as u32)),
        }
    }
}

/// What the name of a part says, or would say, about its readings.
#[derive(Clone, Copy)]
struct Summary {
    /// When the first and the last reading came, on the engine's monotonic clock, which no step of the wall clock moves.
    stored: (Mono, Mono),
    extent: Extent,
}

impl Summary {
    fn of(part: &Part) -> Summary {
        let note = |index: usize| part.notes.get(index).copied().unwrap_or_default();
        Summary { stored: (Mono(note(0)), Mono(note(1))), extent: Extent::from_numbers([2, 3, 4, 5].map(note)) }
    }

    fn to_notes(self) -> Vec<i64> {
        [self.stored.0.0, self.stored.1.0].into_iter().chain(self.extent.to_numbers()).collect()
    }
}

/// How much the history holds.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// When its oldest reading came.
    pub since: Option<Mono>,
    pub readings: u64,
    pub bytes: u64,
    pub max_bytes: u64,
}

pub struct History {
    pub(super) parts: Parts,
    unsealed: Unsealed,
    /// How many readings have been accepted, ever.
    pub(super) count: u64,
    /// The readings below this count were in a part when the store was opened.
    pub(super) sealed_at_open: u64,
    retention: Retention,
    key: Vec<u8>,
}

impl History {
    pub(super) fn new(parts: Parts, count: u64, retention: Retention) -> History {
        History { sealed_at_open: parts.end(), parts, unsealed: Unsealed::default(), count, retention, key: Vec::new() }
    }

    pub fn set_retention(&mut self, retention: Retention) {
        self.retention = retention;
    }

    pub fn is_on(&self) -> bool {
        self.retention.keep > Span::ZERO
    }

    #[inline]
    pub fn push(&mut self, now: Mono, source: &str, reading: &Reading, placing: &Placing) {
        self.count += 1;
        if self.count <= self.sealed_at_open || !self.is_on() {
            return;
        }
        let unsealed = &mut self.unsealed;
        unsealed.span.get_or_insert((self.count - 1, now, now)).2 = now;
        run::device_key(&mut self.key, source, &reading.device);
        unsealed.push(&self.key, reading, placing);
    }

    fn max_bytes(&self) -> u64 {
        self.retention.max_bytes.unwrap_or_else(|| DEFAULT_MAX_BYTES.min(self.parts.disk.room().total / 10))
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.unsealed.memory_bytes()
    }

    /// The oldest goes a part at a time, so a part must be small beside what is kept.
    pub(super) fn is_seal_due(&self, now: Mono) -> bool {
        let is_old = self.unsealed.span.is_some_and(|(_, first, _)| now - first > self.retention.keep / 8);
        is_old || self.memory_bytes() as u64 > self.max_bytes() / 2
    }

    pub fn reach(&self) -> Reach {
        let unsealed = self.unsealed.span;
        let sealed: u64 = self.parts.list.iter().map(|part| part.items.end - part.items.start).sum();
        Reach {
            since: self
                .parts
                .list
                .front()
                .map(|part| Summary::of(part).stored.0)
                .or(unsealed.map(|(_, first, _)| first)),
            readings: sealed + unsealed.map_or(0, |(first, ..)| self.count - first),
            bytes: self.parts.bytes_on_disk(),
            max_bytes: self.max_bytes(),
        }
    }

    /// Deletes the oldest parts, for as long as they are older than `keep`, the history is over its size, or the disk has less
    /// than `min_free` bytes free.
    pub fn trim(&mut self, now: Mono, min_free: u64) -> Result<()> {
        let max_bytes = self.max_bytes();
        let mut bytes = self.parts.bytes_on_disk();
        let Retention { keep, .. } = self.retention;
        let is_expired = |last: Mono| keep == Span::ZERO || now - last > keep;
        while let Some(oldest) = self.parts.list.front()
            && (is_expired(Summary::of(oldest).stored.1) || bytes > max_bytes || self.parts.disk.room().free < min_free)
        {
            bytes -= oldest.bytes_on_disk();
            self.parts.delete(0)?;
        }
        if self.unsealed.span.is_some_and(|(.., last)| is_expired(last)) {
            self.unsealed = Unsealed::default();
        }
        Ok(())
    }

    /// Writes the unsealed readings to a part, unless that would leave less than `min_free` bytes free. With `may_merge`, a small
    /// last part goes into it too.
    pub(super) fn seal(&mut self, commit: u64, min_free: u64, may_merge: bool) -> Result<()> {
        let unsealed = std::mem::take(&mut self.unsealed);
        let Some((mut start, mut first_stored, last_stored)) = unsealed.span else { return Ok(()) };
        if self.parts.disk.room().free < min_free {
            return Ok(());
        }
        let mut runs = unsealed.runs(|_| true)?;
        drop(unsealed);
        let is_mergeable = |part: &&Part| {
            let is_young = last_stored - Summary::of(part).stored.0 < self.retention.keep / 30;
            may_merge && is_young && part.items.end == start && part.bytes < SMALL_PART.min(self.max_bytes() / 8)
        };
        if let Some(small) = self.parts.list.back().filter(is_mergeable)
            && let Some(file) = self.parts.file(small)?
        {
            let mut older = Vec::new();
            for block in block::list_blocks(&file)? {
                older.extend(block.runs(&file, |_, _| true)?);
            }
            runs.splice(..0, older);
            start = small.items.start;
            first_stored = Summary::of(small).stored.0;
        }
        runs.sort_by(|one, other| one.key.cmp(&other.key));
        let runs = join_short_runs(runs)?;
        let extent = runs.iter().fold(Extent::EMPTY, |extent, run| extent.and(run.extent));
        let notes = Summary { stored: (first_stored, last_stored), extent }.to_notes();
        Ok(self.parts.add(start..self.count, commit, notes, block::write_blocks(runs)?)?)
    }
}

/// Each run repeats its device's names and labels, which outweigh a few readings.
fn join_short_runs(runs: Vec<Run>) -> Result<Vec<Run>> {
    let mut joined = Vec::<Run>::with_capacity(runs.len());
    for run in runs {
        match joined.pop_if(|last| last.key == run.key && last.bytes.len() + run.bytes.len() < RUN_BYTES / 8) {
            Some(last) => joined.push(run::join(vec![last, run])?),
            None => joined.push(run),
        }
    }
    Ok(joined)
}

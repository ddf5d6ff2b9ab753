//! The history: every accepted reading, as it was given its time.
//!
//! New readings gather in memory. They need no commit of their own, since a recovery makes them again from the log.
//! From time to time they are sealed into a part, in a run for each device. Readings are counted, and a part's name
//! says which counts it holds, so a recovery adds none twice.

mod block;
mod extent;
mod run;
mod scan;
mod unsealed;

use std::rc::Rc;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use extent::{Extent, ExtentNumbers, Summary};
use run::Run;
use unsealed::{RUN_BYTES, Unsealed};

use super::Result;
use super::damage::DamageList;
use super::memory_disk::MemoryDisk;
use super::parts::{Part, Parts, SMALL_PART};
use crate::model::reading::Reading;
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span};

#[cfg(test)]
pub(super) use run::golden_run;
pub use scan::{Scan, Selection};

pub(super) const HISTORY_FOLDER: &str = "history";
/// A history in memory is packed once this much has gathered.
const UNSEALED_IN_MEMORY: usize = 2 << 20;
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
    /// A number that rises whenever a rule or a group starts afresh. It tells which of their epochs had the reading.
    pub era: u32,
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
    /// The unsynced period whose correction the time has had.
    pub corrected_period: Option<UnsyncedPeriod>,
    pub reading: Reading,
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

/// Which of the accepted readings are still in the history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Coverage {
    #[default]
    Off,
    /// All that came after this time.
    After(Mono),
}

impl Coverage {
    const WHOLE: Coverage = Coverage::After(Mono::MIN);
}

pub struct History {
    pub(super) parts: Parts,
    unsealed: Unsealed,
    /// How many readings have been accepted, ever.
    pub(super) count: u64,
    /// The readings below this count were in a part when the store was opened.
    pub(super) sealed_at_open: u64,
    retention: Retention,
    /// Absent until it is first asked for.
    coverage: Option<Coverage>,

    key: Vec<u8>,
}

impl History {
    pub(super) fn new(parts: Parts, count: u64, retention: Retention) -> History {
        History {
            sealed_at_open: parts.end(),
            parts,
            unsealed: Unsealed::default(),
            count,
            retention,
            coverage: None,
            key: Vec::new(),
        }
    }

    /// A history that lasts no longer than the program.
    pub fn in_memory() -> Result<History> {
        let parts = Parts::open(Rc::new(MemoryDisk::default()), HISTORY_FOLDER, None, DamageList::default())?;
        Ok(History::new(parts, 0, Retention { keep: Span::ZERO, max_bytes: None }))
    }

    /// Does for a history in memory what the commits do for a stored one.
    pub fn tidy(&mut self, now: Mono) -> Result<()> {
        if self.memory_bytes() > UNSEALED_IN_MEMORY || self.is_seal_due(now) {
            self.seal(0, 0, false)?;
            self.trim(now, 0)?;
        }
        Ok(())
    }

    /// Goes on from this count, in a recovery.
    pub(super) fn resume_at(&mut self, count: u64) {
        if count > self.count.max(self.sealed_at_open)
            && let Some((start, first, last)) = &mut self.unsealed.span
        {
            // The log has lost readings. The gap goes before the unsealed ones, where the names of the parts can show
            // it.
            *start += count - self.count;
            *first = *last;
        }
        self.count = count;
    }

    #[inline]
    pub fn coverage(&mut self, now: Mono) -> Coverage {
        if !self.is_on() {
            self.coverage = None;
            return Coverage::Off;
        }
        let coverage = self.coverage.unwrap_or_else(|| self.find_coverage(now));
        *self.coverage.insert(coverage)
    }

    /// Goes back through the readings for as long as their counts have no gap.
    fn find_coverage(&self, now: Mono) -> Coverage {
        let (mut start, mut since) = self.unsealed.span.map_or((self.count, now), |(start, first, _)| (start, first));
        for part in self.parts.list.iter().rev() {
            if part.items.end != start {
                break;
            }
            (start, since) = (part.items.start, Summary::of(part).stored.0);
        }
        if start == 0 { Coverage::WHOLE } else { Coverage::After(since) }
    }

    /// Notes that readings which came up to this time are gone.
    fn note_missing(&mut self, until: Mono) {
        if let Some(Coverage::After(since)) = &mut self.coverage {
            *since = until.max(*since);
        }
    }

    pub fn set_retention(&mut self, retention: Retention) {
        self.retention = retention;
    }

    pub fn keep(&self) -> Span {
        self.retention.keep
    }

    pub fn is_on(&self) -> bool {
        self.retention.keep > Span::ZERO
    }

    /// Takes a reading, with the time of its arrival and the present time.
    #[inline]
    pub fn push(&mut self, (arrival, now): (Mono, Mono), source: &str, reading: &Reading, placing: &Placing) {
        self.count += 1;
        if self.count <= self.sealed_at_open || !self.is_on() {
            return;
        }
        let unsealed = &mut self.unsealed;
        unsealed.span.get_or_insert((self.count - 1, now, now)).2 = now;
        run::device_key(&mut self.key, source, &reading.device);
        unsealed.push(&self.key, arrival, reading, placing);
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

    /// Deletes the oldest parts, for as long as they are older than `keep`, the history is over its size, or the disk
    /// has less than `min_free` bytes free.
    pub fn trim(&mut self, now: Mono, min_free: u64) -> Result<()> {
        let max_bytes = self.max_bytes();
        let mut bytes = self.parts.bytes_on_disk();
        let Retention { keep, .. } = self.retention;
        let is_expired = |last: Mono| keep == Span::ZERO || now - last > keep;
        while let Some(oldest) = self.parts.list.front()
            && (is_expired(Summary::of(oldest).stored.1) || bytes > max_bytes || self.parts.disk.room().free < min_free)
        {
            bytes -= oldest.bytes_on_disk();
            self.note_missing(Summary::of(oldest).stored.1);
            self.parts.delete(0)?;
        }
        if let Some((.., last)) = self.unsealed.span.filter(|(.., last)| is_expired(*last)) {
            self.note_missing(last);
            self.unsealed = Unsealed::default();
        }
        Ok(())
    }

    /// Writes the unsealed readings to a part, unless that would leave less than `min_free` bytes free. With
    /// `may_merge`, a small last part goes into it too.
    pub(super) fn seal(&mut self, commit: u64, min_free: u64, may_merge: bool) -> Result<()> {
        let unsealed = std::mem::take(&mut self.unsealed);
        let Some((mut start, mut first_stored, last_stored)) = unsealed.span else { return Ok(()) };
        if self.parts.disk.room().free < min_free {
            self.note_missing(last_stored);
            return Ok(());
        }
        let mut runs = unsealed.runs(&Selection::default())?;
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
            // A damaged part stays as it is, so that its readers can tell.
            if !file.has_lost() {
                runs.splice(..0, older);
                start = small.items.start;
                first_stored = Summary::of(small).stored.0;
            }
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

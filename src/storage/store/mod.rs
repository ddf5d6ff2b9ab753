//! All that a gateway stores, and how it becomes durable.
//!
//! A *commit* appends to the log what can't be worked out again: the engine's journal, the new records, and the
//! gateway's own rows. A *checkpoint* writes all changed rows to redb, seals the new records and the new history into
//! parts, and empties the log. A recovery is the last checkpoint, and then the log.

mod backup;
mod migration;
mod open;
mod scratch;

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Weak;

use serde_bytes::Bytes;

use super::damage::{self, Damage, DamageList};
use super::history::History;
use super::log::{self, Effort, Log};
use super::records::RecordQueue;
use super::redb::{Memtable, RedbRows};
use super::schema::{Checkpoint, LogEntry, LoggedCommit};
use super::{Disk, End, Key, Result, Rows, Space, Visitor};
use crate::model::time::{Mono, Span};

pub use backup::Backup;
pub use open::{Opening, Start};
pub use scratch::Scratch;

/// The rows of which the log's header has a second copy.
const VITAL_ROWS: [Space; 4] = [Space::EngineMeta, Space::Catalog, Space::Identity, Space::Outbox];
/// The history leaves a sixteenth of the disk free for the state and the outbox, within these bounds.
const HEADROOM: RangeInclusive<u64> = 3 << 20..=256 << 20;

/// Sizes that affect wear and memory, but not results.
#[derive(Clone, Debug)]
pub struct StoreLimits {
    /// The size of the log. On a small disk it is a 32nd of that.
    pub log_bytes: u64,
    /// The memory for changed rows that are in no cache.
    pub row_bytes: usize,
    /// The memory for records that are in no part.
    pub record_bytes: usize,
    /// The memory for readings that are in no part of the history.
    pub history_bytes: usize,
}

/// What a commit does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Log,
    /// It also seals the records or the history, whichever takes too much memory.
    Seal,
    Checkpoint,
    /// The checkpoint at a stop.
    LastCheckpoint,
}

/// The changed rows that the engine holds in its cache.
#[derive(Clone, Copy, Default)]
pub struct Unflushed {
    pub rows: usize,
    pub bytes: usize,
}

/// What the store is told at each commit.
pub struct Commit<'a> {
    pub scope: Scope,
    /// The engine's time.
    pub now: Mono,
    /// The engine's journal since the last commit.
    pub steps: &'a [u8],
    /// The sequence numbers of the records that no sink is owed.
    pub unwanted: &'a [Range<u64>],
    pub unflushed: Unflushed,
}

/// After an error a store is in no defined state: drop it, and open another.
pub struct Store {
    disk: Rc<dyn Disk>,
    rows: RedbRows,
    /// The changes since the last commit of the rows that are logged.
    unlogged: Memtable,
    log: Log,
    pub records: RecordQueue,
    pub history: History,
    checkpoint: Checkpoint,
    commits: u64,
    /// How many readings the history had been given at the last commit.
    committed_readings: u64,
    committed_at: Mono,
    /// The offsets of the commits that a recovery has to apply.
    logged_commits: Vec<u64>,
    salts: open::Salts,
    limits: StoreLimits,
    damage: DamageList,
    /// Alive while a backup is under way.
    backup: Weak<()>,
}

impl Store {
    /// The number of the last commit.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// The size of what the next commit has to store, beside the engine's journal.
    pub fn pending_bytes(&self) -> usize {
        self.unlogged.memory_bytes() + self.records.uncommitted_bytes()
    }

    /// The size of the database, the log and the outbox.
    pub fn state_bytes(&self) -> Result<u64> {
        Ok(self.rows.file_bytes()? + self.log.file.size()? + self.records.bytes_on_disk())
    }

    /// Whether memory is at a limit that only a commit of a wider scope can free.
    #[inline]
    pub fn is_over_memory(&self) -> bool {
        self.rows.memory_bytes() > self.limits.row_bytes || self.history.memory_bytes() > self.limits.history_bytes
    }

    /// The widest scope that memory, the log or the disk calls for.
    pub fn due_scope(&self, now: Mono, unflushed: Unflushed) -> Result<Scope> {
        // A checkpoint must be made while the disk still has room for it.
        let is_room_short = self.rows.room_to_write(unflushed.rows, unflushed.bytes)? > self.room_within_reach() / 2;
        Ok(if self.rows.memory_bytes() > self.limits.row_bytes || self.log.is_nearly_full() || is_room_short {
            Scope::Checkpoint
        } else if self.are_records_due() || self.is_history_due(now) {
            Scope::Seal
        } else {
            Scope::Log
        })
    }

    /// The room that is free, or that the history would give up.
    fn room_within_reach(&self) -> u64 {
        self.disk.room().free.saturating_add(self.history.parts.bytes_on_disk())
    }

    fn are_records_due(&self) -> bool {
        self.records.unsealed_bytes() > self.limits.record_bytes
    }

    fn is_history_due(&self, now: Mono) -> bool {
        self.history.memory_bytes() > self.limits.history_bytes || self.history.is_seal_due(now)
    }

    fn headroom(&self) -> u64 {
        (self.disk.room().total / 16).clamp(*HEADROOM.start(), *HEADROOM.end())
    }

    /// Deletes what the history has beyond its limits, or in the way of the state and the outbox.
    pub fn trim_history(&mut self, now: Mono) -> Result<()> {
        self.history.trim(now, self.headroom())
    }

    /// Makes all changes durable at once, and returns the scope that it took: a commit that the log has no room for
    /// becomes a checkpoint. A checkpoint calls `flush` for the rows that the engine holds.
    pub fn commit(&mut self, commit: Commit, flush: impl FnOnce(&mut dyn Rows) -> Result<()>) -> Result<Scope> {
        let mut scope = commit.scope;
        self.records.forget(commit.unwanted);
        if scope < Scope::Checkpoint {
            let payload = self.log_payload(&commit)?;
            if self.log.has_room_for(&payload) {
                self.append_to_log(&commit, &payload)?;
            } else {
                scope = Scope::Checkpoint;
            }
        }
        if scope >= Scope::Checkpoint {
            self.make_checkpoint(Commit { scope, ..commit }, |rows, checkpoint| rows.write(checkpoint, flush))?;
        }
        self.committed_at = commit.now;
        self.records.delete_parts(commit.unwanted)?;
        if scope > Scope::Log {
            self.trim_history(commit.now)?;
        }
        Ok(scope)
    }

    fn log_payload(&self, commit: &Commit) -> Result<Vec<u8>> {
        let logged = LoggedCommit {
            number: self.commits + 1,
            readings: self.committed_readings,
            steps: Cow::Borrowed(Bytes::new(commit.steps)),
            rows: self.unlogged.entry(),
            records: self
                .records
                .uncommitted()
                .map(|(sequence, record)| (*sequence, Cow::Borrowed(Bytes::new(record))))
                .collect(),
        };
        let has_time = commit.now - self.committed_at >= Span(400);
        log::compress(&logged, if has_time { Effort::Thorough } else { Effort::Quick })
    }

    fn append_to_log(&mut self, commit: &Commit, payload: &[u8]) -> Result<()> {
        self.log.append(payload)?;
        self.note_committed();
        if commit.scope == Scope::Seal {
            if self.are_records_due() {
                self.trim_history(commit.now)?;
                self.records.seal(self.commits, commit.unwanted, false)?;
            }
            if self.is_history_due(commit.now) {
                self.trim_history(commit.now)?;
                self.history.seal(self.commits, self.headroom(), false)?;
            }
        }
        Ok(())
    }

    fn note_committed(&mut self) {
        self.commits += 1;
        self.committed_readings = self.history.count;
        self.unlogged = Memtable::default();
        self.records.note_committed();
        self.damage.note_committed();
    }

    /// The parts come first. They bear the commit's number, so the next start deletes them if the commit never ends.
    fn make_checkpoint(
        &mut self,
        commit: Commit,
        write: impl FnOnce(&mut RedbRows, Checkpoint) -> Result<()>,
    ) -> Result<()> {
        let number = self.commits + 1;
        if self.backup.strong_count() == 0 {
            self.rows.keep_snapshot(false)?;
        }
        let min_free = self.headroom() + self.rows.room_to_write(commit.unflushed.rows, commit.unflushed.bytes)?;
        self.history.trim(commit.now, min_free)?;
        self.records.seal(number, commit.unwanted, true)?;
        self.history.seal(number, min_free, true)?;
        let checkpoint = Checkpoint {
            salt: self.salts.next(),
            previous_salt: self.checkpoint.salt,
            commit: number,
            readings: self.history.count,
            is_last: commit.scope == Scope::LastCheckpoint,
        };
        write(&mut self.rows, checkpoint)?;
        self.checkpoint = checkpoint;
        self.note_committed();
        self.history.parts.delete_superseded()?;
        self.restart_log()
    }

    fn restart_log(&mut self) -> Result<()> {
        let room = self.disk.room();
        let missing = self.log.lacks(self.limits.log_bytes.min(room.total / 32));
        if missing > 0 && missing < room.free / 4 {
            self.log.grow_by(missing)?;
        }
        let mut vital_rows = Vec::new();
        for key in VITAL_ROWS.map(Key::new) {
            let owned = |bytes: Vec<u8>| Cow::Owned(bytes.into());
            vital_rows.push((owned(key.to_vec()), self.rows.get(&key)?.map(owned)));
        }
        self.log.restart(self.checkpoint, LogEntry(vital_rows))
    }

    /// Gives back to the file system what room it can. There must have been a checkpoint since the rows were deleted.
    pub fn compact(&mut self) -> Result<()> {
        self.rows.compact()
    }

    pub fn has_found_damage(&self) -> bool {
        !self.damage.is_empty()
    }

    /// The damage that has been found since the last call. A part that has lost something is copied first, if there is
    /// room.
    pub fn take_damage(&mut self) -> Vec<Damage> {
        let mut found = self.damage.take();
        let mut copies = Vec::<(String, Option<String>)>::new();
        for damage in found.iter_mut().filter(|damage| damage.lost.is_some() && damage.file.contains('/')) {
            if copies.iter().all(|(file, _)| *file != damage.file) {
                let file = self.disk.open(&damage.file).ok().flatten();
                let copy =
                    |file: super::FileHandle| damage::keep_copy(&*self.disk, &damage.file, &file, 0..file.size()?);
                copies.push((damage.file.clone(), file.and_then(|file| copy(file).ok())));
            }
            damage.kept_as = copies.iter().find(|(file, _)| *file == damage.file).and_then(|(_, copy)| copy.clone());
        }
        found
    }
}

impl Rows for Store {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.rows.get(key)
    }

    fn put(&mut self, key: &[u8], value: Vec<u8>) {
        if Space::is_logged(key) {
            self.unlogged.set(key.into(), Some(value.as_slice().into()));
        }
        self.rows.put(key, value);
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        if Space::is_logged(key) && self.rows.get(key)?.is_some() {
            self.unlogged.set(key.into(), None);
        }
        self.rows.delete(key)
    }

    fn scan(&self, range: Range<&[u8]>, from: End, visit: Visitor) -> Result<()> {
        self.rows.scan(range, from, visit)
    }

    fn history(&mut self) -> Option<&mut History> {
        Some(&mut self.history)
    }
}

//! Rows and outgoing records in one redb file. No other module names redb.
//!
//! Writing each changed row into its B-tree page would cost a page of wear for every device. So a commit appends its
//! changes to a log, and keeps them in memory on top of the keyed table. When the log or that memory has grown, a
//! *checkpoint* moves the changes into the table, a step with each commit, and then deletes the log that it started
//! with. Opening replays the log, which is harmless for the rows that a checkpoint had already moved.

mod disk;
mod empty_ranges;
mod guard;
mod memtable;
mod rows;
mod tables;

use std::cell::RefCell;
use std::ops::Range;

use empty_ranges::EmptyRanges;
use memtable::{Change, Memtable};
use redb::{CompactionMode, Database, ReadableDatabase, ReadableTable, WriteTransaction};
use tables::{LOG, OUTBOX, ROWS, View};

use super::{End, Key, Result, StateError};

pub use disk::{DATABASE_FILE, Disk, Opened, StateDir};

/// With redb's header, a piece of the log fills one page.
const LOG_PIECE: usize = 4064;
/// The low bits of a key in the log number the pieces of one commit.
const PIECE_BITS: u32 = 20;
const ABOVE_ALL_KEYS: &[u8] = &[u8::MAX];
/// The most delivered records that one commit deletes.
const TRIM_STEP: usize = 16_384;
/// The most rows that one transaction deletes on a full disk.
const DRAIN_ONLY_STEP: usize = 64;

/// When a checkpoint starts, and how fast it goes.
#[derive(Clone, Debug)]
pub struct CheckpointLimits {
    /// Memory for changes that are only in the log.
    pub memory_bytes: usize,
    /// The log may grow to four times those changes, within this range.
    pub log_bytes: Range<usize>,
    /// The rows that a step moves. A step is lengthened to twice the commit's own changes, so as to outrun them.
    pub step: usize,
}

impl Default for CheckpointLimits {
    fn default() -> CheckpointLimits {
        CheckpointLimits { memory_bytes: 8 << 20, log_bytes: 512 << 10..16 << 20, step: 2048 }
    }
}

struct Checkpoint {
    /// The key at which the next step starts.
    from: Box<[u8]>,
    /// The first commit whose log entry has to stay.
    since: u64,
}

/// After an error a store is in no defined state: drop it, and open another.
pub struct Store {
    /// Absent only during a commit, which can reuse more pages when there is no reader.
    view: Option<View>,
    database: Database,
    /// The rows that have changed since the last commit.
    pending: Memtable,
    pending_records: Vec<(u64, Vec<u8>)>,
    pending_record_bytes: usize,
    /// The changes that are committed to the log, and not checkpointed yet.
    logged: Memtable,
    /// Scans add to these ranges through a shared reference.
    empty_ranges: RefCell<EmptyRanges>,
    /// The size of the changes that were logged since the last checkpoint began.
    log_bytes: usize,
    commits: u64,
    checkpoint: Option<Checkpoint>,
    limits: CheckpointLimits,
    /// The version of the format that the file had when it was opened.
    format: u64,
    /// The next commit marks the file as being of the present format.
    is_upgrading: bool,
}

impl Store {
    pub fn open(Opened { database, format }: Opened, limits: CheckpointLimits) -> Result<Store> {
        let log = database.begin_read()?.open_table(LOG)?;
        let mut store = Store {
            view: Some(View::of(&database)?),
            database,
            pending: Memtable::default(),
            pending_records: Vec::new(),
            pending_record_bytes: 0,
            logged: Memtable::default(),
            empty_ranges: RefCell::default(),
            log_bytes: 0,
            commits: 0,
            checkpoint: None,
            limits,
            format,
            is_upgrading: false,
        };
        let mut entry = Vec::new();
        for piece in log.range(..)? {
            let (key, bytes) = piece?;
            entry.extend_from_slice(bytes.value());
            if bytes.value().len() < LOG_PIECE {
                store.note_logged(Memtable::decode(&entry)?)?;
                store.commits = key.value() >> PIECE_BITS;
                entry.clear();
            }
        }
        Ok(store)
    }

    /// The version of the format that the file had when it was opened.
    pub fn format(&self) -> u64 {
        self.format
    }

    /// The next commit marks the file as being of the present format, which older programs refuse.
    pub fn upgrade_format(&mut self) {
        self.is_upgrading = true;
    }

    /// The number of the last commit.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// The memory that the next commit will free.
    pub fn pending_bytes(&self) -> usize {
        self.pending.memory_bytes() + self.pending_record_bytes
    }

    /// Adds a record to the outbox, or replaces the record with this number. The record is readable once committed.
    pub fn append(&mut self, sequence: u64, record: Vec<u8>) {
        self.pending_record_bytes += record.len();
        self.pending_records.push((sequence, record));
    }

    /// Calls `visit` with each committed record in a range, in order, until it returns false.
    pub fn records(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u8]) -> Result<bool>) -> Result<()> {
        for record in self.view()?.outbox.range(range)? {
            let (sequence, bytes) = record?;
            if !visit(sequence.value(), bytes.value())? {
                break;
            }
        }
        Ok(())
    }

    pub fn last_record(&self, range: Range<u64>) -> Result<Option<Vec<u8>>> {
        Ok(self.view()?.outbox.range(range)?.next_back().transpose()?.map(|(_, bytes)| bytes.value().to_vec()))
    }

    /// Makes all changes durable at once, and deletes records in the `unwanted` ranges. Returns whether some may be
    /// left. A checkpoint needs room, so `may_checkpoint` is false while the disk is full.
    pub fn commit(&mut self, unwanted: &[Range<u64>], may_checkpoint: bool) -> Result<bool> {
        let pending = std::mem::take(&mut self.pending);
        let entry = pending.encode()?;
        let changes = pending.len();
        self.note_logged(pending.into_changes())?;
        self.view = None;
        self.commits += 1;

        let transaction = self.database.begin_write()?;
        {
            let mut log = transaction.open_table(LOG)?;
            // The last piece is always short, or even empty, which marks the end of the entry.
            let (whole, last) = entry.as_chunks::<LOG_PIECE>();
            for (piece, number) in whole.iter().map(|piece| &piece[..]).chain([last]).zip(0..) {
                log.insert(self.commits << PIECE_BITS | number, piece)?;
            }
        }
        if std::mem::take(&mut self.is_upgrading) {
            tables::write_format(&transaction)?;
        }
        let is_more_unwanted = self.write_outbox(&transaction, unwanted)?;
        if may_checkpoint {
            self.checkpoint_step(&transaction, self.limits.step.max(2 * changes))?;
        }
        transaction.commit()?;
        self.view = Some(View::of(&self.database)?);
        Ok(is_more_unwanted)
    }

    /// Commits, and gives back to the file system what room it can. The log is replaced by one entry with the changes
    /// that still hold, which takes far less room to do than a checkpoint.
    pub fn shrink(&mut self) -> Result<()> {
        let newer = std::mem::replace(&mut self.pending, std::mem::take(&mut self.logged));
        for (key, change) in newer.into_changes() {
            self.pending.set(key, change);
        }
        // A checkpoint that is past the last key only deletes the earlier log.
        self.checkpoint = Some(Checkpoint { from: ABOVE_ALL_KEYS.into(), since: self.commits + 1 });
        self.log_bytes = 0;
        self.commit(&[], true)?;
        self.view = None;
        self.checkpoint_deletions()?;
        self.database.compact(CompactionMode::Maximum)?;
        self.view = Some(View::of(&self.database)?);
        Ok(())
    }

    /// Deleted rows may be what fills the file. Each step needs room for copies of its pages, so the steps are short.
    fn checkpoint_deletions(&mut self) -> Result<()> {
        let mut from = Box::default();
        loop {
            let deleted = self.logged.walk(&from..ABOVE_ALL_KEYS, End::First).filter(|(_, change)| change.is_none());
            let keys = Vec::from_iter(deleted.take(DRAIN_ONLY_STEP).map(|(key, _)| Box::<[u8]>::from(key)));
            if keys.is_empty() {
                return Ok(());
            }
            let transaction = self.database.begin_write()?;
            let mut rows = transaction.open_table(ROWS)?;
            for key in keys {
                rows.remove(&*key)?;
                self.logged.forget(&key);
                from = key;
            }
            drop(rows);
            transaction.commit()?;
        }
    }

    fn view(&self) -> Result<&View> {
        self.view.as_ref().ok_or_else(|| StateError::Io(std::io::Error::other("an earlier commit failed")))
    }

    fn note_logged(&mut self, changes: impl Iterator<Item = (Box<[u8]>, Change)>) -> Result<()> {
        for (key, change) in changes {
            self.log_bytes += memtable::size(&key, &change);
            // Most timers and windows come and go without ever reaching the table, and leave nothing to hide there.
            if change.is_none() && self.view()?.rows.get(&*key)?.is_none() {
                self.logged.forget(&key);
            } else {
                self.logged.set(key, change);
            }
        }
        Ok(())
    }

    fn write_outbox(&mut self, transaction: &WriteTransaction, unwanted: &[Range<u64>]) -> Result<bool> {
        let mut outbox = transaction.open_table(OUTBOX)?;
        let mut budget = TRIM_STEP;
        for range in unwanted {
            let mut count = 0;
            let mut end = range.start;
            for record in outbox.range(range.clone())?.take(budget) {
                let (sequence, _) = record?;
                count += 1;
                end = sequence.value() + 1;
            }
            if count > 0 {
                outbox.retain_in(range.start..end, |_, _| false)?;
            }
            budget -= count;
        }
        for (sequence, record) in self.pending_records.drain(..) {
            outbox.insert(sequence, &record[..])?;
        }
        self.pending_record_bytes = 0;
        Ok(budget == 0)
    }

    fn checkpoint_step(&mut self, transaction: &WriteTransaction, max_rows: usize) -> Result<()> {
        let CheckpointLimits { memory_bytes, log_bytes, .. } = &self.limits;
        let longest_log = (4 * self.logged.content_bytes()).clamp(log_bytes.start, log_bytes.end);
        let is_due = self.logged.memory_bytes() > *memory_bytes || self.log_bytes > longest_log;
        if is_due && self.checkpoint.is_none() {
            self.checkpoint = Some(Checkpoint { from: Box::default(), since: self.commits });
            self.log_bytes = 0;
        }
        let Some(checkpoint) = &mut self.checkpoint else { return Ok(()) };
        let mut rows = transaction.open_table(ROWS)?;
        for _ in 0..max_rows {
            let next =
                self.logged.walk(&checkpoint.from..ABOVE_ALL_KEYS, End::First).next().map(|(key, _)| Key::from(key));
            let Some((key, change)) = next.and_then(|key| self.logged.forget(&key)) else {
                transaction.open_table(LOG)?.retain_in(..checkpoint.since << PIECE_BITS, |_, _| false)?;
                self.checkpoint = None;
                self.empty_ranges = RefCell::default();
                break;
            };
            match change {
                Some(value) => rows.insert(&*key, &*value)?,
                None => rows.remove(&*key)?,
            };
            checkpoint.from = key;
        }
        Ok(())
    }
}

//! Opens a state directory, whatever a crash, a bad card or a restored backup has left there.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Weak;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Store, StoreLimits, migration};
use crate::model::time::Mono;
use crate::storage::damage::{self, DAMAGED, Damage, DamageList};
use crate::storage::frame::Salt;
use crate::storage::history::{HISTORY_FOLDER, History, Retention};
use crate::storage::log::{self, LOG_FILE, Log};
use crate::storage::parts::Parts;
use crate::storage::records::{OUTBOX_FOLDER, RecordQueue, is_within};
use crate::storage::redb::{Checked, DATABASE_FILE, Memtable, RedbRows, salvage};
use crate::storage::schema::{Checkpoint, FORMAT, LoggedCommit};
use crate::storage::{Disk, Result, Rows, StateError};

/// A whole copy of what was legible, which is about to take the place of a damaged database.
const SALVAGED_FILE: &str = "state.salvaged";
/// Rows that are worked out from the history during a repair.
const SCRATCH_FILE: &str = "state.scratch";
/// Where frames are looked for if the log has no header, which takes at least one page.
const FIRST_FRAME: u64 = crate::storage::disk::PAGE;

/// What the store is opened with.
pub struct Opening {
    pub disk: Rc<dyn Disk>,
    pub limits: StoreLimits,
    pub retention: Retention,
    /// A random number.
    pub seed: u64,
    /// An error has ended this process's last use of the files.
    pub is_after_fault: bool,
    /// This process has committed to the store.
    pub has_run: bool,
    /// Takes the damage that is found, now and later.
    pub damage: DamageList,
}

/// How the store was left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    /// By a stop, with nothing in the log.
    Clean,
    /// By a crash. The log's last commits could be lost without a trace, with records that have left.
    Crashed,
    /// The database is not the one that the log was written for. It may be from a backup.
    Restored,
}

/// A source of numbers that no earlier checkpoint has had.
pub(super) struct Salts(u64);

impl Salts {
    pub fn next(&mut self) -> u64 {
        self.0 = xxh3_64(&self.0.to_le_bytes());
        self.0
    }
}

/// Moves the parts of another state out of the way. Nothing deletes them.
pub(super) fn set_parts_aside(disk: &dyn Disk) -> Result<()> {
    const REPLACED: &str = "replaced";
    for folder in [OUTBOX_FOLDER, HISTORY_FOLDER] {
        let files = disk.list(folder)?;
        for (name, _) in &files {
            disk.rename(&format!("{folder}/{name}"), &format!("{REPLACED}/{folder}-{name}"))?;
        }
        if !files.is_empty() {
            tracing::warn!(
                "the {folder} of the state that was here before is now in the folder `{REPLACED}`; delete that when you no longer need it"
            );
            disk.sync_folder(REPLACED)?;
            disk.sync_folder(folder)?;
        }
    }
    Ok(())
}

/// Puts the salvaged copy in the place of the damaged database, and returns the name that the damaged one is kept
/// under.
fn replace_damaged(disk: &dyn Disk) -> Result<Option<String>> {
    let mut kept_as = None;
    if disk.open(DATABASE_FILE)?.is_some() {
        disk.rename(DATABASE_FILE, kept_as.insert(damage::unused_name(disk, DATABASE_FILE)?))?;
        disk.sync_folder(DAMAGED)?;
    }
    disk.rename(SALVAGED_FILE, DATABASE_FILE)?;
    disk.sync_folder("")?;
    Ok(kept_as)
}

fn open_database(opening: &Opening, salts: &mut Salts) -> Result<Checked> {
    let disk = &*opening.disk;
    let report = |lost, kept_as| opening.damage.add(Damage { file: DATABASE_FILE.into(), lost, kept_as }, 0);
    if disk.open(SALVAGED_FILE)?.is_some() {
        report(Some("perhaps a part of the state; the repair was interrupted".into()), replace_damaged(disk)?);
    }
    if disk.open(DATABASE_FILE)?.is_none() {
        if opening.has_run {
            return Err(StateError::Vanished);
        }
        set_parts_aside(disk)?;
        let checkpoint = Checkpoint { salt: salts.next(), is_last: true, ..Checkpoint::default() };
        // The log comes first, so that a database without one always means that something is amiss.
        Log::create(disk, checkpoint)?;
        disk.write_whole(DATABASE_FILE, |file| RedbRows::create(file.clone(), checkpoint)?.close())?;
    }
    let header = log::read_header(disk)?.map(|(header, _)| header);
    let header = header.as_ref();
    let open = || disk.open(DATABASE_FILE)?.ok_or(StateError::Vanished);
    match (Checked::open(open()?), header) {
        (Ok(checked), Some(header))
            if header.checkpoint.previous_salt == checked.checkpoint.salt
                && salvage::hides_checkpoint(open()?, header.checkpoint.salt)? => {}
        (Err(StateError::Corrupt(why)), _) => {
            tracing::error!("{DATABASE_FILE} is damaged ({why}); saving what is legible")
        }
        (sound, _) => return sound,
    }
    let mut losses = Vec::new();
    disk.write_whole(SALVAGED_FILE, |new| {
        salvage::salvage(open()?, new.clone(), header, salts.next()).map(|lost| losses = lost)
    })?;
    report((!losses.is_empty()).then(|| losses.join(", and ")), replace_damaged(disk)?);
    Checked::open(open()?)
}

/// What a first pass over the log has found.
struct LogScan {
    offsets: Vec<u64>,
    last_commit: u64,
    /// No commit is known to be missing.
    is_whole: bool,
}

/// Applies the logged rows, and reports damage.
fn scan_log(
    opening: &Opening,
    log: &mut Log,
    rows: &mut RedbRows,
    checkpoint: Checkpoint,
    may_skip: bool,
) -> Result<LogScan> {
    let damage = &opening.damage;
    let mut scan = LogScan { offsets: Vec::new(), last_commit: checkpoint.commit, is_whole: true };
    let report = |log: &Log, stretch: Range<u64>, lost: String| {
        let kept_as = damage::keep_copy(&*opening.disk, LOG_FILE, &log.file, stretch.clone()).ok();
        damage.add(Damage { file: LOG_FILE.into(), lost: Some(lost), kept_as }, stretch.start);
    };
    while let Some(frame) = log.scan_next(may_skip)? {
        let commit: LoggedCommit = log::decompress(&frame.payload)?;
        if frame.is_repaired {
            damage.add(Damage { file: LOG_FILE.into(), lost: None, kept_as: None }, frame.offset);
        }
        let missing = commit.number.saturating_sub(scan.last_commit + 1);
        if missing > 0 {
            scan.is_whole = false;
            report(
                log,
                frame.skipped,
                format!(
                    "the readings and the undelivered records of {missing} commit{}",
                    if missing == 1 { "" } else { "s" }
                ),
            );
        }
        for (key, value) in commit.rows.0 {
            match value {
                Some(value) => rows.put(&key, value.to_vec()),
                None => rows.delete(&key)?,
            }
        }
        scan.last_commit = commit.number;
        scan.offsets.push(frame.offset);
    }
    // After a failed write, a broken frame is no news.
    if let Some(stretch) = log.broken_tail().filter(|_| !opening.has_run) {
        scan.is_whole = false;
        report(log, stretch, "perhaps the last commit before the crash; if a power cut interrupted it, nothing in it had been acknowledged".into());
    }
    Ok(scan)
}

impl Store {
    /// Opens the last checkpoint, with the gateway's own rows as of the last commit. The caller goes on with
    /// [`load_records`](Self::load_records) and [`replay`](Self::replay).
    pub fn open(opening: Opening) -> Result<(Store, Start)> {
        let disk = opening.disk.clone();
        if opening.is_after_fault {
            disk.drop_cache(DATABASE_FILE)?;
            disk.drop_cache(LOG_FILE)?;
        }
        let mut salts = Salts(opening.seed);
        let damage = opening.damage.clone();
        damage.take_back();
        let checked = open_database(&opening, &mut salts)?;
        let Checked { format, mut checkpoint, .. } = checked;
        // Even a poor seed must not bring an earlier salt back.
        salts.0 = xxh3_64_with_seed(&checkpoint.salt.to_le_bytes(), salts.0);
        let mut rows = checked.into_rows()?;
        disk.remove(SCRATCH_FILE)?;
        if format < FORMAT {
            checkpoint = migration::leave_format_1(&*disk, &mut rows, salts.next())?;
        }
        rows.unpack(&*disk, || set_parts_aside(&*disk))?;

        let header = log::read_header(&*disk)?;
        let logged_salt = header.as_ref().map(|(header, _)| header.checkpoint.salt);
        let mut log = Log::open(&*disk, Salt(checkpoint.salt), header.as_ref().map_or(FIRST_FRAME, |(_, end)| *end))?;
        // In the log of another checkpoint, frames further on would be left over from before a backup was restored.
        let may_skip = logged_salt.is_none_or(|salt| salt == checkpoint.salt);
        let mut scan = scan_log(&opening, &mut log, &mut rows, checkpoint, may_skip)?;
        let is_log_behind = logged_salt == Some(checkpoint.previous_salt) && logged_salt != Some(checkpoint.salt);
        let is_continued = logged_salt == Some(checkpoint.salt) || is_log_behind || !scan.offsets.is_empty();
        let is_cut_short = header.is_some_and(|(header, _)| log.is_cut_short(header.log_bytes));
        // A database that was closed needs no log.
        let lacks_log = if is_continued { is_cut_short } else { !checkpoint.is_last };
        if lacks_log {
            scan.is_whole = false;
            let lost = "any commits that the log had; it is missing, cut short, or not this state's".to_owned();
            damage.add(Damage { file: LOG_FILE.into(), lost: Some(lost), kept_as: None }, u64::MAX);
        }
        let start = if !is_continued {
            Start::Restored
        } else if checkpoint.is_last && scan.offsets.is_empty() && scan.is_whole {
            Start::Clean
        } else {
            Start::Crashed
        };

        // A part of the commit after the last belongs to a checkpoint that never ended, unless that commit is lost.
        let unfinished = ((is_continued || logged_salt.is_none()) && scan.is_whole).then_some(scan.last_commit + 1);
        let records = Parts::open(disk.clone(), OUTBOX_FOLDER, unfinished, damage.clone())?;
        let history = Parts::open(disk.clone(), HISTORY_FOLDER, unfinished, damage.clone())?;
        let commits = records.list.iter().chain(&history.list).map(|part| part.commit).fold(scan.last_commit, u64::max);
        let mut store = Store {
            disk,
            rows,
            unlogged: Memtable::default(),
            log,
            records: RecordQueue::new(records),
            history: History::new(history, checkpoint.readings, opening.retention),
            checkpoint,
            commits,
            committed_readings: checkpoint.readings,
            committed_at: Mono::MIN,
            logged_commits: scan.offsets,
            salts,
            limits: opening.limits,
            backup: Weak::new(),
            damage,
        };
        if is_log_behind && store.logged_commits.is_empty() {
            store.restart_log()?;
        }
        Ok((store, start))
    }

    fn logged_commit(&self, offset: u64) -> Result<LoggedCommit<'static>> {
        log::decompress(&self.log.read(offset)?)
    }

    /// Takes from the log the records that are in no part, and that some sink is owed. `head` is one more than the last
    /// record's number.
    pub fn load_records(&mut self, head: u64, unwanted: &[Range<u64>]) -> Result<()> {
        for index in 0..self.logged_commits.len() {
            for (sequence, record) in self.logged_commit(self.logged_commits[index])?.records {
                if sequence >= self.records.sealed_end() && !is_within(unwanted, sequence) {
                    self.records.append_stored(sequence, record.into_owned().into_vec());
                }
            }
        }
        self.records.note_committed();
        self.records.report_missing(head, unwanted);
        Ok(())
    }

    /// Gives each commit in the log to `apply`, which has to make the engine's changes again.
    pub fn replay(&mut self, mut apply: impl FnMut(&mut Store, LoggedCommit) -> Result<()>) -> Result<()> {
        for offset in std::mem::take(&mut self.logged_commits) {
            let commit = self.logged_commit(offset)?;
            self.history.resume_at(commit.readings);
            apply(self, commit)?;
        }
        self.history.count = self.history.count.max(self.history.sealed_at_open);
        self.committed_readings = self.history.count;
        Ok(())
    }

    /// The number of the commit that the last checkpoint was.
    pub fn checkpoint_commit(&self) -> u64 {
        self.checkpoint.commit
    }

    /// Writes the changed rows as a part of the last checkpoint, if they take too much memory or `is_forced`. This is
    /// for a repair, before the replay.
    pub fn amend_checkpoint(&mut self, is_forced: bool) -> Result<()> {
        if is_forced || self.rows.memory_bytes() > self.limits.row_bytes {
            self.rows.write(self.checkpoint, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Runs `work` on empty rows in a file of their own, which is deleted afterwards.
    pub fn with_scratch_rows<T>(
        &mut self,
        work: impl FnOnce(&mut Store, &mut super::Scratch) -> Result<T>,
    ) -> Result<T> {
        let mut scratch = super::Scratch(RedbRows::create(self.disk.create(SCRATCH_FILE)?, Checkpoint::default())?);
        let outcome = work(self, &mut scratch);
        drop(scratch);
        self.disk.remove(SCRATCH_FILE)?;
        outcome
    }
}

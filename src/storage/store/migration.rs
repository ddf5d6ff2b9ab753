//! The store's part in the migration from format 1, in which the log and the outbox were tables of the database.

use super::open::set_parts_aside;
use super::{Commit, Scope, Store, Unflushed};
use crate::model::time::Mono;
use crate::storage::log::Log;
use crate::storage::redb::{DATABASE_FILE, RedbRows};
use crate::storage::schema::Checkpoint;
use crate::storage::{Damage, Disk, Result};

/// Format 1 noted the number of a recent commit in this file.
const MARK: &str = "mark";
/// With less room than this, a migration takes steps that fit into the reserve of a full disk.
const AMPLE_ROOM: u64 = 64 << 20;
/// With less room than this, a migration first gives back what its steps have freed.
const SCARCE_ROOM: u64 = 1 << 20;

/// Makes a checkpoint of the file. Its rows and records have yet to be converted.
pub(super) fn leave_format_1(disk: &dyn Disk, rows: &mut RedbRows, salt: u64) -> Result<Checkpoint> {
    set_parts_aside(disk)?;
    let commit = rows.apply_old_log(disk.room().free < AMPLE_ROOM)?;
    let mark = disk.open(MARK)?.map(|mark| mark.read_up_to(0, 9)).transpose()?;
    let is_restored = mark.and_then(|mark| mark.try_into().ok()).is_none_or(|mark| commit < u64::from_be_bytes(mark));

    // A file from a backup gets a log that isn't its own, which says the same in the present format.
    // The count of readings starts above zero, since the history lacks those that came before.
    let checkpoint = Checkpoint { salt, previous_salt: salt, commit, readings: 1, is_last: true };
    let logged = Checkpoint { salt: salt ^ u64::from(is_restored), previous_salt: 0, ..checkpoint };
    Log::create(disk, logged)?;
    rows.leave_format_1(checkpoint)?;
    disk.remove(MARK)?;
    Ok(checkpoint)
}

impl Store {
    pub fn is_migrating(&self) -> Result<bool> {
        self.rows.has_old_outbox()
    }

    /// How many bytes the next step of a migration may rewrite.
    pub fn prepare_migration_step(&mut self) -> Result<usize> {
        if self.disk.room().free < SCARCE_ROOM {
            self.rows.compact()?;
        }
        Ok(if self.disk.room().free < AMPLE_ROOM { 128 << 10 } else { 1 << 20 })
    }

    /// The first records that are still in format 1, of about `max_bytes` together.
    pub fn old_records(&self, max_bytes: usize) -> Result<Vec<(u64, Vec<u8>)>> {
        self.rows.old_records(max_bytes)
    }

    /// Reports that an old record can't be converted.
    pub fn note_loss(&self, sequence: u64, lost: String) {
        self.damage.add(Damage { file: DATABASE_FILE.into(), lost: Some(lost), kept_as: None }, sequence);
    }

    /// Commits a step of a migration, and deletes the old records below `moved`. Without that, the migration has ended.
    pub fn commit_migration_step(&mut self, moved: Option<u64>) -> Result<()> {
        // No record can have left since the file was last closed.
        let commit = Commit {
            scope: Scope::LastCheckpoint,
            now: Mono::MIN,
            steps: &[],
            unwanted: &[],
            unflushed: Unflushed::default(),
        };
        self.make_checkpoint(commit, |rows, checkpoint| rows.write_without_old_records(checkpoint, moved))?;
        self.records.delete_parts(&[])?;
        if moved.is_none() { self.rows.compact() } else { Ok(()) }
    }
}

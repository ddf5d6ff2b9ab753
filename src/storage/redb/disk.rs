//! The state directory: its lock, its database file, and a reserve of space for when the disk is full.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use redb::{Database, StorageBackend};
use rustix::fs::Advice;

use super::guard::Guarded;
use super::tables;
use crate::storage::{Result, StateError};

pub const DATABASE_FILE: &str = "state.redb";
const MARK: &str = "mark";
/// redb needs free pages even to delete. The reserve is enough for deleting, and small enough for a small partition.
const RESERVE_BYTES: u64 = 1 << 20;
const CACHE_BYTES: usize = 4 << 20;

/// An open database that has passed its checks.
pub struct Opened {
    pub(super) database: Database,
    pub(super) format: u64,
}

/// Where a store lives.
pub trait Disk {
    /// Opens the database, as it is on the medium.
    fn open(&mut self) -> Result<Opened>;
    /// Takes the reserve, provided that there is room for work beside it.
    fn claim_reserve(&mut self) -> io::Result<()>;
    fn release_reserve(&mut self);

    /// Records, outside the database, that the database has reached this commit.
    fn mark(&mut self, _commit: u64) {}

    /// Whether a database that is at this commit has been restored from a backup.
    fn is_behind_mark(&self, _commit: u64) -> bool {
        false
    }
}

fn builder() -> redb::Builder {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES);
    builder
}

impl Opened {
    /// Verifies every page, since redb may panic on a damaged page. An empty medium gets a new database.
    pub fn on_backend(backend: impl StorageBackend) -> Result<Opened> {
        let is_new = backend.len().is_ok_and(|length| length == 0);
        let database = builder().set_check_integrity_on_open(true).create_with_backend(backend)?;
        if is_new {
            tables::initialise(&database)?;
        }
        let format = tables::read_format(&database)?;
        Ok(Opened { database, format })
    }
}

pub struct StateDir {
    path: PathBuf,
    /// Locked for as long as the daemon runs, also while the database is closed.
    directory: File,
    has_opened: bool,
}

impl StateDir {
    /// Creates the directory if need be. Fails with [`StateError::InUse`] if another daemon holds the lock.
    pub fn lock(path: &Path) -> Result<StateDir> {
        DirBuilder::new().recursive(true).mode(0o750).create(path)?;
        let directory = File::open(path)?;
        match directory.try_lock() {
            Ok(()) => Ok(StateDir { path: path.into(), directory, has_opened: false }),
            Err(fs::TryLockError::WouldBlock) => Err(StateError::InUse),
            Err(fs::TryLockError::Error(error)) => Err(error.into()),
        }
    }

    fn create_private(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(self.path.join(name))
    }

    /// The file gets its name only when it is whole, so a power cut can't leave a file that looks damaged.
    fn create_database(&self) -> Result<()> {
        const DRAFT: &str = "state.new";
        Opened::on_backend(redb::backends::FileBackend::new(self.create_private(DRAFT)?))?.database.close()?;
        fs::rename(self.path.join(DRAFT), self.path.join(DATABASE_FILE))?;
        self.directory.sync_all()?;
        // The directory may be new too, so its parent is synced. A parent that can't be read is skipped.
        if let Ok(parent) = File::open(self.path.join("..")) {
            parent.sync_all()?;
        }
        Ok(())
    }
}

/// Writes random bytes, which take their space even on a file system that compresses.
fn fill_reserve(reserve: &mut File) -> io::Result<()> {
    let mut block = vec![0; 64 << 10];
    for _ in 0..RESERVE_BYTES / block.len() as u64 {
        getrandom::fill(&mut block)?;
        reserve.write_all(&block)?;
    }
    reserve.sync_all()
}

impl Disk for StateDir {
    fn open(&mut self) -> Result<Opened> {
        let path = self.path.join(DATABASE_FILE);
        if !path.try_exists()? {
            if self.has_opened {
                return Err(StateError::Vanished);
            }
            self.create_database()?;
        }
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        if std::mem::replace(&mut self.has_opened, true) {
            // After a failed fsync, Linux keeps pages in its cache that never reached the medium.
            rustix::fs::fadvise(&file, 0, None, Advice::DontNeed).map_err(io::Error::from)?;
        }
        if file.metadata()?.len() == 0 {
            return Err(StateError::Corrupt("it is empty".into()));
        }
        let guarded = Guarded::new(file);
        let opened = Opened::on_backend(guarded.clone())?;
        guarded.lift()?;
        Ok(opened)
    }

    fn claim_reserve(&mut self) -> io::Result<()> {
        if fs::metadata(self.path.join("reserve")).is_ok_and(|reserve| reserve.len() == RESERVE_BYTES) {
            return Ok(());
        }
        let space = rustix::fs::fstatvfs(&self.directory)?;
        let free = if rustix::process::geteuid().is_root() { space.f_bfree } else { space.f_bavail };
        // Some file systems report no size at all.
        if space.f_blocks > 0 && free.saturating_mul(space.f_frsize) < 2 * RESERVE_BYTES {
            return Err(ErrorKind::StorageFull.into());
        }
        let mut reserve = self.create_private("reserve")?;
        fill_reserve(&mut reserve).inspect_err(|_| self.release_reserve())
    }

    fn release_reserve(&mut self) {
        // If the reserve is already gone, or can't be removed, there is nothing more to gain.
        _ = fs::remove_file(self.path.join("reserve"));
    }

    fn mark(&mut self, commit: u64) {
        let written =
            self.create_private(MARK).and_then(|mut file| file.write_all(&commit.to_be_bytes()).and(file.sync_all()));
        // An error is ignored: without the mark, the next start merely takes new record ids that it didn't need.
        _ = written.and_then(|()| self.directory.sync_all());
    }

    fn is_behind_mark(&self, commit: u64) -> bool {
        let mark = fs::read(self.path.join(MARK)).ok().and_then(|bytes| bytes.try_into().ok());
        mark.is_none_or(|mark| commit < u64::from_be_bytes(mark))
    }
}

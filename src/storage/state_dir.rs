//! The state directory on the real disk: its lock, its files, and a reserve of space for when the disk is full.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Advice;
use rustix::io::Errno;

use super::disk::{Disk, DiskFile, FileHandle, PAGE, Room};
use super::{Result, StateError};
use crate::util::liveness;

const RESERVE: &str = "reserve";
/// redb needs free pages even to delete. The reserve is enough for deleting, and small enough for a small partition.
const RESERVE_BYTES: u64 = 1 << 20;

pub struct StateDir {
    path: Arc<Path>,
    /// Locked for as long as the daemon runs, also while the store is closed.
    directory: File,
}

fn make_folder(path: &Path) -> io::Result<()> {
    if path.try_exists()? {
        return Ok(());
    }
    DirBuilder::new().recursive(true).mode(0o750).create(path)?;
    // A parent that can't be read is skipped.
    File::open(path.join("..")).map_or(Ok(()), |parent| parent.sync_all())
}

fn create_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(true).mode(0o600).open(path)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl StateDir {
    /// Creates the directory if need be. Fails with [`StateError::InUse`] if another daemon holds the lock.
    pub fn lock(path: &Path) -> Result<StateDir> {
        make_folder(path)?;
        let directory = File::open(path)?;
        match directory.try_lock() {
            Ok(()) => Ok(StateDir { path: path.into(), directory }),
            Err(fs::TryLockError::WouldBlock) => Err(StateError::InUse),
            Err(fs::TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// The path of a file whose folder exists.
    fn prepare(&self, name: &str) -> io::Result<PathBuf> {
        if let Some((folder, _)) = name.rsplit_once('/') {
            make_folder(&self.path.join(folder))?;
        }
        Ok(self.path.join(name))
    }

    fn handle(&self, file: File) -> FileHandle {
        Arc::new(OpenFile { file, folder: self.path.clone() })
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
    fn open(&self, name: &str) -> io::Result<Option<FileHandle>> {
        let file = unless_missing(OpenOptions::new().read(true).write(true).open(self.path.join(name)))?;
        Ok(file.map(|file| self.handle(file)))
    }

    fn create(&self, name: &str) -> io::Result<FileHandle> {
        Ok(self.handle(create_private(&self.prepare(name)?)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.prepare(to)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        unless_missing(fs::remove_file(self.path.join(name))).map(drop)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let mut files = Vec::new();
        for entry in unless_missing(fs::read_dir(self.path.join(folder)))?.into_iter().flatten() {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if metadata.is_file() {
                files.extend(entry.file_name().into_string().map(|name| (name, metadata.len())));
            }
        }
        Ok(files)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        unless_missing(File::open(self.path.join(folder)))?.map_or(Ok(()), |folder| folder.sync_all())
    }

    fn room(&self) -> Room {
        match rustix::fs::fstatvfs(&self.directory) {
            Ok(space) if space.f_blocks > 0 => {
                let free = if rustix::process::geteuid().is_root() { space.f_bfree } else { space.f_bavail };
                Room { free: free.saturating_mul(space.f_frsize), total: space.f_blocks.saturating_mul(space.f_frsize) }
            }
            _ => Room::UNKNOWN,
        }
    }

    fn claim_reserve(&self) -> io::Result<()> {
        let path = self.path.join(RESERVE);
        if fs::metadata(&path).is_ok_and(|reserve| reserve.len() == RESERVE_BYTES) {
            return Ok(());
        }
        if self.room().free < 2 * RESERVE_BYTES {
            return Err(ErrorKind::StorageFull.into());
        }
        fill_reserve(&mut create_private(&path)?).inspect_err(|_| self.release_reserve())
    }

    fn release_reserve(&self) {
        // If the reserve can't be removed, there is nothing more to gain.
        _ = self.remove(RESERVE);
    }

    fn drop_cache(&self, name: &str) -> io::Result<()> {
        let Some(file) = unless_missing(File::open(self.path.join(name)))? else { return Ok(()) };
        Ok(rustix::fs::fadvise(&file, 0, None, Advice::DontNeed)?)
    }
}

#[derive(Debug)]
struct OpenFile {
    file: File,
    folder: Arc<Path>,
}

/// Wraps a file that lies outside any state directory, such as a backup.
pub(crate) fn plain_file(file: File, folder: &Path) -> FileHandle {
    Arc::new(OpenFile { file, folder: folder.into() })
}

impl OpenFile {
    /// Whether the disk takes a write. If it doesn't, a failed read says nothing about the sector.
    fn is_disk_alive(&self) -> bool {
        let probe = tempfile::tempfile_in(&self.folder);
        probe.and_then(|mut probe| probe.write_all(&[1]).and_then(|()| probe.sync_data())).is_ok()
    }
}

/// A bad sector gives `EIO`, and a file system with checksums of its own may give the other two.
fn may_be_bad_sector(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::BADMSG | Errno::UCLEAN))
}

/// Reads page by page, with zeros for each page that fails both before and after the disk has shown a sign of life.
fn read_around_bad_sectors(
    offset: u64,
    out: &mut [u8],
    read: impl Fn(u64, &mut [u8]) -> io::Result<()>,
    is_disk_alive: impl Fn() -> bool,
) -> io::Result<()> {
    let (first, rest) = out.split_at_mut(out.len().min((PAGE - offset % PAGE) as usize));
    let mut offset = offset;
    for page in [first].into_iter().chain(rest.chunks_mut(PAGE as usize)) {
        match read(offset, page) {
            Err(error) if may_be_bad_sector(&error) && is_disk_alive() => match read(offset, page) {
                Err(error) if may_be_bad_sector(&error) => page.fill(0),
                other => other?,
            },
            other => other?,
        }
        offset += page.len() as u64;
    }
    Ok(())
}

impl DiskFile for OpenFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        liveness::note();
        self.file.read_exact_at(out, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        liveness::note_written(bytes.len());
        self.file.write_all_at(bytes, offset)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn read_legible(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_at(offset, out).or_else(|_| {
            read_around_bad_sectors(offset, out, |offset, page| self.read_at(offset, page), || self.is_disk_alive())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_sector_reads_as_zeros_unless_the_whole_disk_is_gone() {
        let read = |offset: u64, page: &mut [u8]| {
            page.fill(7);
            if offset / PAGE == 1 { Err(Errno::IO.into()) } else { Ok(()) }
        };
        let mut out = vec![1; 9000];
        read_around_bad_sectors(100, &mut out, read, || true).unwrap();
        assert_eq!(out, [vec![7; 3996], vec![0; 4096], vec![7; 908]].concat());
        assert!(read_around_bad_sectors(100, &mut out, read, || false).is_err());
    }
}

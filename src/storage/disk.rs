//! What the store needs of a file system. The daemon has a [`StateDir`](super::StateDir), and tests have disks that
//! fail.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

/// What a disk writes at least, and so what a file takes at least.
pub(super) const PAGE: u64 = 4096;
/// Files are copied and filled in pieces of this size.
pub(super) const PIECE: u64 = 256 << 10;
/// The ending of a file that gets its real name once it is whole.
pub(super) const DRAFT: &str = ".new";

pub trait DiskFile: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Like `read_at`, but a sector that has gone bad reads as zeros. This is for data that has checksums.
    fn read_legible(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_at(offset, out)
    }
}

pub type FileHandle = Arc<dyn DiskFile>;

impl dyn DiskFile {
    /// The legible bytes from `offset` on. They are fewer than `length` if the file ends before.
    pub(crate) fn read_up_to(&self, offset: u64, length: u64) -> io::Result<Vec<u8>> {
        let length = length.min(self.size()?.saturating_sub(offset));
        let mut bytes = vec![0; usize::try_from(length).map_err(io::Error::other)?];
        if length > 0 {
            self.read_legible(offset, &mut bytes)?;
        }
        Ok(bytes)
    }
}

/// The size of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    pub free: u64,
    pub total: u64,
}

impl Room {
    /// For a file system that reports no size.
    pub const UNKNOWN: Room = Room { free: u64::MAX / 2, total: u64::MAX / 2 };
}

/// The state directory. A name is a file's, or a folder's and a file's with a slash between them.
pub trait Disk {
    /// Returns `None` if there is no such file.
    fn open(&self, name: &str) -> io::Result<Option<FileHandle>>;
    /// Makes an empty file, and its folder if need be.
    fn create(&self, name: &str) -> io::Result<FileHandle>;
    /// Replaces any file that has the new name, and makes its folder if need be.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// A file that is already gone is no error.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// The names and sizes of the files in a folder.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;
    /// Makes the names in a folder durable. The top folder's name is empty.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    fn room(&self) -> Room;
    /// Takes the reserve, provided that there is room for work beside it.
    fn claim_reserve(&self) -> io::Result<()>;
    fn release_reserve(&self);
    /// Makes the next reads of a file show what is on the medium. After a failed fsync, Linux keeps pages in its cache
    /// that never got there.
    fn drop_cache(&self, name: &str) -> io::Result<()>;
}

impl dyn Disk + '_ {
    /// Writes a file that gets its name only when it is whole and durable.
    pub(super) fn write_whole<E: From<io::Error>>(
        &self,
        name: &str,
        write: impl FnOnce(&FileHandle) -> Result<(), E>,
    ) -> Result<(), E> {
        let draft = format!("{name}{DRAFT}");
        let file = self.create(&draft)?;
        if let Err(error) = write(&file).and_then(|()| Ok(file.sync()?)) {
            // On a full disk, the draft's room is needed.
            _ = self.remove(&draft);
            return Err(error);
        }
        self.rename(&draft, name)?;
        Ok(self.sync_folder(name.rsplit_once('/').map_or("", |(folder, _)| folder))?)
    }
}

pub fn is_disk_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge)
}

//! A disk that lives only in memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::disk::{Disk, DiskFile, FileHandle, Room};

#[derive(Debug, Default)]
struct MemoryFile(Mutex<Vec<u8>>);

impl MemoryFile {
    fn bytes(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.bytes().len() as u64)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let bytes = self.bytes();
        out.copy_from_slice(bytes.get(offset as usize..offset as usize + out.len()).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, new: &[u8]) -> io::Result<()> {
        let mut bytes = self.bytes();
        let place = offset as usize..offset as usize + new.len();
        if bytes.len() < place.end {
            bytes.resize(place.end, 0);
        }
        bytes[place].copy_from_slice(new);
        Ok(())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.bytes().resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct MemoryDisk(RefCell<BTreeMap<String, FileHandle>>);

impl Disk for MemoryDisk {
    fn open(&self, name: &str) -> io::Result<Option<FileHandle>> {
        Ok(self.0.borrow().get(name).cloned())
    }

    fn create(&self, name: &str) -> io::Result<FileHandle> {
        let file: FileHandle = Arc::new(MemoryFile::default());
        self.0.borrow_mut().insert(name.into(), file.clone());
        Ok(file)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut files = self.0.borrow_mut();
        let file = files.remove(from).ok_or(ErrorKind::NotFound)?;
        files.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.borrow_mut().remove(name);
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let mut found = Vec::new();
        for (path, file) in self.0.borrow().iter() {
            let (its_folder, name) = path.rsplit_once('/').unwrap_or(("", path));
            if its_folder == folder {
                found.push((name.into(), file.size()?));
            }
        }
        Ok(found)
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn room(&self) -> Room {
        Room::UNKNOWN
    }

    fn claim_reserve(&self) -> io::Result<()> {
        Ok(())
    }

    fn release_reserve(&self) {}

    fn drop_cache(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}

//! Keeps redb from writing to a file until the file has passed its checks. redb writes even as it opens and repairs a
//! file, and a file that is refused must stay as it was.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redb::{BackendError, StorageBackend};

use crate::storage::{DiskFile, FileHandle};

#[derive(Debug)]
enum Call {
    Write(u64, Vec<u8>),
    Resize(u64),
    Sync,
}

#[derive(Clone, Debug)]
pub(super) struct Guarded {
    file: FileHandle,
    /// The calls that are held back. Absent once the guard is lifted.
    held: Arc<Mutex<Option<Vec<Call>>>>,
}

impl Guarded {
    pub fn new(file: FileHandle) -> Guarded {
        Guarded { file, held: Arc::new(Mutex::new(Some(Vec::new()))) }
    }

    fn held(&self) -> MutexGuard<'_, Option<Vec<Call>>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the held calls in order, and lets all later calls through. If a call fails, no call gets through after it.
    pub fn lift(&self) -> io::Result<()> {
        let mut held = self.held();
        for call in held.iter().flatten() {
            match call {
                Call::Write(offset, bytes) => self.file.write_at(*offset, bytes)?,
                Call::Resize(length) => self.file.set_size(*length)?,
                Call::Sync => self.file.sync()?,
            }
        }
        *held = None;
        Ok(())
    }

    /// Holds a call back while the guard is up, and otherwise makes the call.
    fn call(
        &self,
        describe: impl FnOnce() -> Call,
        perform: impl FnOnce(&dyn DiskFile) -> io::Result<()>,
    ) -> Result<(), BackendError> {
        match &mut *self.held() {
            Some(held) => held.push(describe()),
            None => perform(&*self.file)?,
        }
        Ok(())
    }
}

impl StorageBackend for Guarded {
    fn len(&self) -> Result<u64, BackendError> {
        let resized = |call: &Call| if let Call::Resize(length) = call { Some(*length) } else { None };
        Ok(self.held().iter().flatten().rev().find_map(resized).unwrap_or(self.file.size()?))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        let end = offset.saturating_add(out.len() as u64);
        if self.held().is_none() {
            return Ok(self.file.read_at(offset, out)?);
        }
        if end > self.len()? {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it is shorter than its contents say").into());
        }
        let on_disk = self.file.size()?.clamp(offset, end) - offset;
        let (stored, grown) = out.split_at_mut(on_disk as usize);
        if !stored.is_empty() {
            self.file.read_legible(offset, stored)?;
        }
        grown.fill(0);
        for call in self.held().iter().flatten() {
            let Call::Write(write_offset, bytes) = call else { continue };
            let from = offset.max(*write_offset);
            let to = end.min(write_offset + bytes.len() as u64);
            if from < to {
                let within = |start: u64| (from - start) as usize..(to - start) as usize;
                out[within(offset)].copy_from_slice(&bytes[within(*write_offset)]);
            }
        }
        Ok(())
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.call(|| Call::Resize(length), |file| file.set_size(length))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.call(|| Call::Sync, |file| file.sync())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.call(|| Call::Write(offset, bytes.into()), |file| file.write_at(offset, bytes))
    }
}

//! A disk that keeps written and synced bytes apart, and fails on a countdown.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use redb::{BackendError, StorageBackend};
use tidegate::storage::Result;
use tidegate::storage::redb::{Disk, Opened};

const SECTOR: usize = 512;

#[derive(Clone, Debug)]
enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The process ends, and the kernel keeps what it was given.
    Kill,
    PowerCut,
    /// This call fails, and later ones work.
    Error,
    /// Writes fail until the fault is cleared.
    Full,
}

#[derive(Debug)]
pub struct State {
    chance: fastrand::Rng,
    /// What reads see.
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
    /// So many calls from now, this happens.
    pub coming: Option<(u32, Fault)>,
    /// The process has ended, and none of its calls does anything.
    pub struck: Option<Fault>,
    pub is_full: bool,
    has_reserve: bool,
    has_failed: bool,
    /// A sabotage: each sync only completes the one before it.
    pub syncs_late: Option<usize>,
}

fn apply(image: &mut Vec<u8>, change: &Change) {
    match change {
        Change::Resize(length) => image.resize(*length, 0),
        Change::Write(offset, bytes) => {
            if let Some(place) = image.get_mut(*offset..offset + bytes.len()) {
                place.copy_from_slice(bytes);
            }
        }
    }
}

impl State {
    /// Each unsynced write is kept, lost or torn between sectors. Changes of size are journalled, so they keep their order.
    fn lose_cache(&mut self) {
        let (mut resizes, survival) = (true, [0.0, 0.5, 0.9, 1.0][self.chance.usize(..4)]);
        for change in std::mem::take(&mut self.unsynced) {
            match &change {
                Change::Resize(_) => {
                    resizes &= self.chance.f64() < survival;
                    if resizes {
                        apply(&mut self.synced, &change);
                    }
                }
                Change::Write(offset, bytes) if self.chance.f64() < survival => {
                    let is_torn = survival < 1.0 && self.chance.u8(..4) == 0;
                    for (at, sector) in bytes.chunks(SECTOR).enumerate().filter(|_| !is_torn || self.chance.bool()) {
                        apply(&mut self.synced, &Change::Write(offset + at * SECTOR, sector.to_vec()));
                    }
                }
                Change::Write(..) => {}
            }
        }
        self.cached.clone_from(&self.synced);
        self.syncs_late = self.syncs_late.map(|_| 0);
    }

    /// The machine is back.
    pub fn revive(&mut self) {
        if self.struck.take() == Some(Fault::PowerCut) {
            self.lose_cache();
        }
    }

    fn call(&mut self) -> io::Result<()> {
        match self.coming.take() {
            _ if self.struck.is_some() => {}
            Some((0, Fault::Full)) => self.is_full = true,
            Some((0, Fault::Error)) => {
                self.has_failed = true;
                return Err(io::Error::other("injected"));
            }
            Some((0, fault)) => self.struck = Some(fault),
            coming => self.coming = coming.map(|(calls, fault)| (calls - 1, fault)),
        }
        if self.struck.is_some() { Err(io::Error::other("the process has ended")) } else { Ok(()) }
    }

    fn change(&mut self, change: Change) -> io::Result<()> {
        self.call()?;
        // Giving up the reserve makes room for most writes.
        if self.is_full && (self.has_reserve || self.chance.u8(..60) == 0) {
            return Err(ErrorKind::StorageFull.into());
        }
        apply(&mut self.cached, &change);
        self.unsynced.push(change);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Medium(Arc<Mutex<State>>);

impl Medium {
    /// It holds an empty database: a real one is created under another name.
    pub fn new(seed: u64) -> Medium {
        let state = State {
            chance: fastrand::Rng::with_seed(seed),
            cached: Vec::new(),
            synced: Vec::new(),
            unsynced: Vec::new(),
            coming: None,
            struck: None,
            is_full: false,
            has_reserve: false,
            has_failed: false,
            syncs_late: None,
        };
        let medium = Medium(Arc::new(Mutex::new(state)));
        drop(Opened::on_backend(medium.clone()).unwrap());
        medium
    }

    pub fn image(&self) -> Vec<u8> {
        self.state().synced.clone()
    }

    /// The process that has it open can do nothing more, and the next finds these bytes.
    pub fn swap(&self, image: Vec<u8>, fault: Fault) {
        let mut state = self.state();
        (state.struck, state.cached, state.synced) = (Some(fault), image.clone(), image);
        state.unsynced.clear();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl StorageBackend for Medium {
    fn len(&self) -> std::result::Result<u64, BackendError> {
        Ok(self.state().cached.len() as u64)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> std::result::Result<(), BackendError> {
        let mut state = self.state();
        state.call()?;
        let bytes = state.cached.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn set_len(&self, length: u64) -> std::result::Result<(), BackendError> {
        Ok(self.state().change(Change::Resize(length as usize))?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> std::result::Result<(), BackendError> {
        Ok(self.state().change(Change::Write(offset as usize, bytes.to_vec()))?)
    }

    fn sync_data(&self) -> std::result::Result<(), BackendError> {
        let state = &mut *self.state();
        state.call()?;
        let done = state.syncs_late.unwrap_or(state.unsynced.len());
        state.unsynced.drain(..done).for_each(|change| apply(&mut state.synced, &change));
        state.syncs_late = state.syncs_late.map(|_| state.unsynced.len());
        Ok(())
    }
}

impl Disk for Medium {
    fn open(&mut self) -> Result<Opened> {
        let mut state = self.state();
        // What the kernel failed to write, it has given up on.
        if state.struck.is_none() && std::mem::take(&mut state.has_failed) {
            state.lose_cache();
        }
        drop(state);
        Opened::on_backend(self.clone())
    }

    fn claim_reserve(&mut self) -> io::Result<()> {
        let mut state = self.state();
        state.has_reserve |= !state.is_full;
        if state.has_reserve { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    fn release_reserve(&mut self) {
        self.state().has_reserve = false;
    }
}

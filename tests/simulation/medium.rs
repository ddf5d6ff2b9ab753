//! A disk that keeps written and synced bytes apart, and fails on a countdown.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex, MutexGuard};

use tidegate::storage::{Disk, DiskFile, FileHandle, Room};

const SECTOR: usize = 512;
const TOTAL_BYTES: u64 = 32 << 20;

/// The files of a state directory, by name.
pub type Image = BTreeMap<String, Vec<u8>>;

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

#[derive(Debug, Default)]
struct Inode {
    /// What reads see.
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

/// Names that come or go at once.
type Renaming = Vec<(String, Option<usize>)>;

#[derive(Debug, Default)]
pub struct State {
    chance: fastrand::Rng,
    inodes: Vec<Inode>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    unsynced_names: Vec<Renaming>,
    /// So many calls from now, this happens.
    pub coming: Option<(u32, Fault)>,
    /// The process has ended, and none of its calls does anything.
    pub struck: Option<Fault>,
    pub is_full: bool,
    pub has_been_full: bool,
    has_reserve: bool,
    has_failed: bool,
    /// A sabotage: a sync of the log does nothing.
    pub skips_syncs: bool,
    /// The bytes that have been read from each file.
    pub bytes_read: BTreeMap<String, usize>,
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

fn rename(names: &mut BTreeMap<String, usize>, renaming: &Renaming) {
    for (name, inode) in renaming {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

fn split(name: &str) -> (&str, &str) {
    name.rsplit_once('/').unwrap_or(("", name))
}

impl Inode {
    /// Each unsynced write is kept, lost or torn between sectors. Changes of size are journalled, so they keep their
    /// order.
    fn lose_cache(&mut self, chance: &mut fastrand::Rng) {
        if self.unsynced.is_empty() {
            return;
        }
        let (mut resizes, survival) = (true, [0.0, 0.5, 0.9, 1.0][chance.usize(..4)]);
        for change in std::mem::take(&mut self.unsynced) {
            match &change {
                Change::Resize(_) => {
                    resizes &= chance.f64() < survival;
                    if resizes {
                        apply(&mut self.synced, &change);
                    }
                }
                Change::Write(offset, bytes) if chance.f64() < survival => {
                    let is_torn = survival < 1.0 && chance.bool();
                    for (at, sector) in bytes.chunks(SECTOR).enumerate().filter(|_| !is_torn || chance.bool()) {
                        apply(&mut self.synced, &Change::Write(offset + at * SECTOR, sector.to_vec()));
                    }
                }
                Change::Write(..) => {}
            }
        }
        self.cached.clone_from(&self.synced);
    }
}

impl State {
    fn lose_written(&mut self) {
        self.inodes.iter_mut().for_each(|inode| inode.lose_cache(&mut self.chance));
    }

    /// The machine is back.
    pub fn revive(&mut self) {
        if self.struck.take() != Some(Fault::PowerCut) {
            return;
        }
        self.lose_written();
        let survivors = self.chance.usize(..=self.unsynced_names.len());
        self.unsynced_names.drain(..).take(survivors).for_each(|renaming| rename(&mut self.synced_names, &renaming));
        self.names.clone_from(&self.synced_names);
    }

    /// Changes the bytes of a file on the medium.
    pub fn damage(&mut self, name: &str, damage: impl Fn(&mut Vec<u8>)) {
        let inode = &mut self.inodes[self.names[name]];
        damage(&mut inode.cached);
        inode.synced.clone_from(&inode.cached);
        inode.unsynced.clear();
    }

    pub fn sizes(&self) -> Vec<(String, usize)> {
        self.names.iter().map(|(name, inode)| (name.clone(), self.inodes[*inode].cached.len())).collect()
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
        self.has_been_full |= self.is_full;
        if self.struck.is_some() { Err(io::Error::other("the process has ended")) } else { Ok(()) }
    }

    fn change(&mut self, inode: usize, change: Change) -> io::Result<()> {
        self.call()?;
        // Giving up the reserve makes room for most writes.
        if self.is_full && (self.has_reserve || self.chance.u8(..60) == 0) {
            return Err(ErrorKind::StorageFull.into());
        }
        let inode = &mut self.inodes[inode];
        let growth = match &change {
            Change::Write(offset, bytes) if offset + bytes.len() > inode.cached.len() => {
                Some(Change::Resize(offset + bytes.len()))
            }
            _ => None,
        };
        for change in growth.into_iter().chain([change]) {
            apply(&mut inode.cached, &change);
            inode.unsynced.push(change);
        }
        Ok(())
    }

    fn change_names(&mut self, renaming: Renaming) -> io::Result<()> {
        self.call()?;
        rename(&mut self.names, &renaming);
        self.unsynced_names.push(renaming);
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Medium(Arc<Mutex<State>>);

impl Medium {
    pub fn new(seed: u64) -> Medium {
        Medium(Arc::new(Mutex::new(State { chance: fastrand::Rng::with_seed(seed), ..State::default() })))
    }

    pub fn image(&self) -> Image {
        let state = self.state();
        state.names.iter().map(|(name, inode)| (name.clone(), state.inodes[*inode].synced.clone())).collect()
    }

    /// The process that has it open can do nothing more, and the next finds these files.
    pub fn swap(&self, image: Image, fault: Fault) {
        let mut state = self.state();
        state.struck = Some(fault);
        state.names.clear();
        for (name, bytes) in image {
            let inode = state.inodes.len();
            state.names.insert(name, inode);
            state.inodes.push(Inode { cached: bytes.clone(), synced: bytes, unsynced: Vec::new() });
        }
        state.synced_names = state.names.clone();
        state.unsynced_names.clear();
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    fn handle(&self, name: &str, inode: usize) -> FileHandle {
        Arc::new(File { medium: self.clone(), name: name.into(), inode })
    }
}

#[derive(Debug)]
struct File {
    medium: Medium,
    name: String,
    inode: usize,
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.medium.state().inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let mut state = self.medium.state();
        // A start searches hundreds of the log's pages, which must not take most of the faults.
        if self.name != "log" || out.len() > SECTOR {
            state.call()?;
        }
        *state.bytes_read.entry(self.name.clone()).or_default() += out.len();
        let bytes = state.inodes[self.inode].cached.get(offset as usize..offset as usize + out.len());
        out.copy_from_slice(bytes.ok_or(io::Error::from(ErrorKind::UnexpectedEof))?);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.medium.state().change(self.inode, Change::Write(offset as usize, bytes.to_vec()))
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.medium.state().change(self.inode, Change::Resize(size as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.medium.state();
        state.call()?;
        if !(state.skips_syncs && self.name == "log") {
            let Inode { synced, unsynced, .. } = &mut state.inodes[self.inode];
            unsynced.drain(..).for_each(|change| apply(synced, &change));
        }
        Ok(())
    }
}

impl Disk for Medium {
    fn open(&self, name: &str) -> io::Result<Option<FileHandle>> {
        let inode = self.state().names.get(name).copied();
        Ok(inode.map(|inode| self.handle(name, inode)))
    }

    fn create(&self, name: &str) -> io::Result<FileHandle> {
        let mut state = self.state();
        let inode = state.inodes.len();
        state.inodes.push(Inode::default());
        state.change_names(vec![(name.into(), Some(inode))])?;
        Ok(self.handle(name, inode))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let inode = *state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.change_names(vec![(from.into(), None), (to.into(), Some(inode))])
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        if state.names.contains_key(name) { state.change_names(vec![(name.into(), None)]) } else { Ok(()) }
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let files = self.state().sizes().into_iter().filter(|(name, _)| split(name).0 == folder);
        Ok(files.map(|(name, size)| (split(&name).1.into(), size as u64)).collect())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.state();
        state.call()?;
        let is_in_folder = |renaming: &mut Renaming| renaming.iter().any(|(name, _)| split(name).0 == folder);
        state
            .unsynced_names
            .extract_if(.., is_in_folder)
            .for_each(|renaming| rename(&mut state.synced_names, &renaming));
        Ok(())
    }

    fn room(&self) -> Room {
        Room { free: if self.state().is_full { 0 } else { TOTAL_BYTES }, total: TOTAL_BYTES }
    }

    fn claim_reserve(&self) -> io::Result<()> {
        let mut state = self.state();
        state.has_reserve |= !state.is_full;
        if state.has_reserve { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
    }

    fn release_reserve(&self) {
        self.state().has_reserve = false;
    }

    fn drop_cache(&self, _: &str) -> io::Result<()> {
        let mut state = self.state();
        // What the kernel failed to write, it has given up on.
        if state.struck.is_none() && std::mem::take(&mut state.has_failed) {
            state.lose_written();
        }
        Ok(())
    }
}

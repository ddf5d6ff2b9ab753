//! Damage that has been found on the medium, on its way to the operator.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::disk::{Disk, FileHandle, PIECE};

/// The folder in which damaged files are kept.
pub(super) const DAMAGED: &str = "damaged";

#[derive(Clone, Debug, PartialEq)]
pub struct Damage {
    /// The file's name in the state directory.
    pub file: String,
    /// What the damage has cost, in words. Absent if it was repaired in full.
    pub lost: Option<String>,
    /// The name under which the damaged bytes are kept.
    pub kept_as: Option<String>,
}

#[derive(Default)]
struct Findings {
    new: Vec<Damage>,
    /// What has been taken, and is in no commit yet.
    taken: Vec<Damage>,
    /// A damaged place is reported once, however often it is read.
    known: Vec<(String, u64)>,
}

/// Collects damage from all readers, on whichever thread they run.
#[derive(Clone, Default)]
pub struct DamageList(Arc<Mutex<Findings>>);

impl DamageList {
    /// Notes damage at an offset of its file.
    pub(crate) fn add(&self, damage: Damage, offset: u64) {
        let mut findings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let place = (damage.file.clone(), offset);
        if !findings.known.contains(&place) {
            findings.known.push(place);
            findings.new.push(damage);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).new.is_empty()
    }

    pub(super) fn take(&self) -> Vec<Damage> {
        let mut findings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let new = std::mem::take(&mut findings.new);
        findings.taken.extend(new.iter().cloned());
        new
    }

    pub(super) fn note_committed(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).taken.clear();
    }

    /// Makes what was taken new again, since the commit that was to store it has failed.
    pub(super) fn take_back(&self) {
        let Findings { new, taken, .. } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        new.splice(..0, taken.drain(..));
    }
}

/// A name in the folder of damaged files that is not in use.
pub(super) fn unused_name(disk: &dyn Disk, file: &str) -> io::Result<String> {
    let taken = disk.list(DAMAGED)?;
    let number = taken.iter().filter_map(|(name, _)| name.split_once('-')?.0.parse::<u32>().ok()).max();
    Ok(format!("{DAMAGED}/{}-{}", number.unwrap_or(0).saturating_add(1), file.replace('/', "-")))
}

/// Copies a stretch of a damaged file to the folder of damaged files, and returns the copy's name.
pub(super) fn keep_copy(disk: &dyn Disk, name: &str, file: &FileHandle, stretch: Range<u64>) -> io::Result<String> {
    let kept_as = unused_name(disk, name)?;
    disk.write_whole(&kept_as, |copy| {
        for offset in stretch.clone().step_by(PIECE as usize) {
            copy.write_at(offset - stretch.start, &file.read_up_to(offset, PIECE.min(stretch.end - offset))?)?;
        }
        io::Result::Ok(())
    })?;
    Ok(kept_as)
}

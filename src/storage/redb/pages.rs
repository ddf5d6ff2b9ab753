//! Reads the pages of a damaged redb file, which redb itself refuses. The layout is that of redb's file format 3, as
//! the design document in redb's repository describes it.
//!
//! A page is believed only if it has the checksum that its parent holds for it. A page that is one byte off is
//! repaired, by trying other values for each byte until the checksum holds.

use std::io;

use xxhash_rust::xxh3::xxh3_128;

use crate::storage::disk::{FileHandle, PAGE};

const LEAF: u8 = 1;
const BRANCH: u8 = 2;
const GOD_BYTE: usize = 9;
const SLOTS: [usize; 2] = [64, 192];
const SLOT_BYTES: usize = 128;
/// redb's default, which tidegate never changes. A file has no region headers.
const REGION_BYTES: u64 = 4 << 30;
/// No row of tidegate's needs a larger page.
const MAX_PAGE_BYTES: u64 = 64 << 20;
/// A tree of this depth would have more rows than a disk has bytes.
const MAX_DEPTH: usize = 32;
/// The bytes that repairs may hash in all: about every value of every byte of four pages.
const REPAIR_BUDGET: u64 = 16 << 30;

/// A page's number and checksum.
#[derive(Clone, Copy)]
pub(super) struct PageRef(u64, u128);

/// The sizes of a table's keys and values, where they are fixed.
#[derive(Clone, Copy, Default)]
pub(super) struct Widths {
    pub key: Option<usize>,
    pub value: Option<usize>,
}

/// What a walk over a tree meets, in the order of the keys.
pub(super) enum Met<'a> {
    Row(&'a [u8], &'a [u8]),
    /// Rows are lost between the row before and the row after.
    Loss,
}

fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

impl PageRef {
    fn at(bytes: &[u8], offset: usize) -> Option<PageRef> {
        Some(PageRef(u64::from_le_bytes(number(bytes, offset)?), u128::from_le_bytes(number(bytes, offset + 8)?)))
    }

    /// The root of a table, from its entry in the tree of tables. An empty table has none.
    pub fn of_table(definition: &[u8]) -> Option<PageRef> {
        PageRef::at(definition, 10).filter(|_| definition[9] != 0)
    }
}

/// A page, with the offsets at which its keys and values end.
struct Page<'a> {
    bytes: &'a [u8],
    widths: Widths,
}

impl Page<'_> {
    fn count(&self) -> Option<usize> {
        number(self.bytes, 2).map(|count| u16::from_le_bytes(count).into())
    }

    fn offset_at(&self, place: usize) -> Option<usize> {
        number(self.bytes, place).map(|offset| u32::from_le_bytes(offset) as usize)
    }

    /// Where a leaf's list of the ends of its values starts, and where its keys start.
    fn leaf_sections(&self) -> Option<(usize, usize)> {
        let list_bytes = |width: Option<usize>| Some(if width.is_none() { 4 * self.count()? } else { 0 });
        let value_ends = 4 + list_bytes(self.widths.key)?;
        Some((value_ends, value_ends + list_bytes(self.widths.value)?))
    }

    /// Where the first `count` keys of a leaf end.
    fn keys_end(&self, count: usize) -> Option<usize> {
        match self.widths.key {
            None if count > 0 => self.offset_at(4 * count),
            width => Some(self.leaf_sections()?.1 + count * width.unwrap_or(0)),
        }
    }

    fn values_end(&self, count: usize) -> Option<usize> {
        match self.widths.value {
            None if count > 0 => self.offset_at(self.leaf_sections()?.0 + 4 * (count - 1)),
            width => self.keys_end(self.count()?)?.checked_add(count * width.unwrap_or(0)),
        }
    }

    fn row(&self, index: usize) -> Option<(&[u8], &[u8])> {
        let key = self.bytes.get(self.keys_end(index)?..self.keys_end(index + 1)?)?;
        Some((key, self.bytes.get(self.values_end(index)?..self.values_end(index + 1)?)?))
    }

    fn child(&self, index: usize) -> Option<PageRef> {
        let page = number(self.bytes, 8 + 16 * (self.count()? + 1) + 8 * index)?;
        Some(PageRef(u64::from_le_bytes(page), u128::from_le_bytes(number(self.bytes, 8 + 16 * index)?)))
    }

    /// The bytes that the checksum covers.
    fn content(&self) -> Option<&[u8]> {
        let count = self.count()?;
        let key_ends = 8 + 24 * (count + 1);
        let end = match (*self.bytes.first()?, self.widths.key) {
            (LEAF, _) => self.values_end(count)?,
            (BRANCH, Some(width)) => key_ends + count * width,
            (BRANCH, None) => self.offset_at(key_ends + 4 * count.checked_sub(1)?)?,
            _ => return None,
        };
        self.bytes.get(..end)
    }
}

pub(super) struct DamagedFile {
    file: FileHandle,
    budget: u64,
}

impl DamagedFile {
    pub fn new(file: FileHandle) -> DamagedFile {
        DamagedFile { file, budget: REPAIR_BUDGET }
    }

    /// Tries to make `is_sound` hold by changing one of the first `length` bytes. The likeliest changes come first.
    fn repair(&mut self, bytes: &mut [u8], length: usize, is_sound: impl Fn(&[u8]) -> bool) -> bool {
        let mut changes = Vec::from_iter(1..=u8::MAX);
        changes.sort_by_key(|change| if *change == u8::MAX { 1 } else { change.count_ones() });
        for change in changes {
            let Some(left) = self.budget.checked_sub((length as u64).pow(2)) else { return false };
            self.budget = left;
            crate::util::liveness::note();
            for index in 0..length {
                bytes[index] ^= change;
                if is_sound(bytes) {
                    return true;
                }
                bytes[index] ^= change;
            }
        }
        false
    }

    /// The roots of the trees of tables of the last two commits, the primary one first. A root is absent if its slot is
    /// lost.
    pub fn commits(&mut self) -> io::Result<[Option<PageRef>; 2]> {
        let mut header = self.file.read_up_to(0, PAGE)?;
        let primary = header.get(GOD_BYTE).map_or(0, |byte| usize::from(byte & 1));
        let is_sound =
            |slot: &[u8]| slot.split_last_chunk().is_some_and(|(content, sum)| xxh3_128(content).to_le_bytes() == *sum);
        Ok([SLOTS[primary], SLOTS[1 - primary]].map(|offset| {
            let slot = header.get_mut(offset..offset + SLOT_BYTES)?;
            let is_legible = is_sound(slot) || self.repair(slot, SLOT_BYTES, is_sound);
            PageRef::at(slot, 8).filter(|_| is_legible && slot[1] != 0)
        }))
    }

    /// The bytes of a page, and whether they have their checksum.
    fn read(&mut self, PageRef(number, checksum): PageRef, widths: Widths) -> io::Result<(Vec<u8>, bool)> {
        let order = number >> 59;
        let size = PAGE << order;
        let offset = PAGE + (number >> 20 & 0xF_FFFF) * REGION_BYTES + (number & 0xF_FFFF >> order) * size;
        let mut bytes = self.file.read_up_to(offset, if size <= MAX_PAGE_BYTES { size } else { 0 })?;
        let is_sound =
            |bytes: &[u8]| Page { bytes, widths }.content().is_some_and(|content| xxh3_128(content) == checksum);
        if is_sound(&bytes) {
            return Ok((bytes, true));
        }
        // The last byte that is in use may have become a zero.
        let length = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| bytes.len().min(last + 9));
        let is_repaired = self.repair(&mut bytes, length, is_sound);
        Ok((bytes, is_repaired))
    }

    pub fn walk<E: From<io::Error>>(
        &mut self,
        root: PageRef,
        widths: Widths,
        visit: &mut dyn FnMut(Met) -> Result<(), E>,
    ) -> Result<(), E> {
        self.walk_from(root, widths, 0, visit)
    }

    fn walk_from<E: From<io::Error>>(
        &mut self,
        page: PageRef,
        widths: Widths,
        depth: usize,
        visit: &mut dyn FnMut(Met) -> Result<(), E>,
    ) -> Result<(), E> {
        let (bytes, is_sound) = self.read(page, widths)?;
        let page = Page { bytes: &bytes, widths };
        let count = page.count().unwrap_or(0);
        match bytes.first() {
            Some(&LEAF) if is_sound => {
                for index in 0..count {
                    visit(page.row(index).map_or(Met::Loss, |(key, value)| Met::Row(key, value)))?;
                }
                Ok(())
            }
            // A damaged branch may still name most of its children, and those have their own checksums.
            Some(&BRANCH) if depth < MAX_DEPTH => {
                let depth = if is_sound { depth + 1 } else { depth + MAX_DEPTH / 2 };
                for child in (0..=count).map_while(|index| page.child(index)) {
                    self.walk_from(child, widths, depth, visit)?;
                }
                if is_sound { Ok(()) } else { visit(Met::Loss) }
            }
            _ => visit(Met::Loss),
        }
    }
}

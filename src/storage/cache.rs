//! Decoded rows, bounded in bytes. A changed row is encoded only when it is flushed or evicted.
//!
//! A row is leased out whole and then released, so that several can be in use at once. A new row's key goes to the
//! backing rows straight away, with an empty value: a search for keys then needs no help from the cache.

use std::any::Any;
use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut, Range};

use hashbrown::{DefaultHashBuilder, HashTable};
use tinyvec::TinyVec;

use super::{End, Key, Result, Rows, StateError, Stored, Unflushed, codec};
use crate::model::compare::same;

/// The bytes that a slot, its table entry and its allocations take beside the row and key themselves.
const SLOT_OVERHEAD: usize = 136;

/// Up to this cache size, keeping a row that is far from its next use costs less than encoding and decoding the row.
const SPARE_BYTES: usize = 8 << 20;

/// A value that can be stored and cached.
pub trait Row: Stored + 'static {
    /// Roughly the bytes that the row owns on the heap.
    fn heap_bytes(&self) -> usize {
        0
    }
}

trait AnyRow: Any {
    fn encode(&self) -> Result<Vec<u8>>;
}

impl<T: Row> AnyRow for T {
    fn encode(&self) -> Result<Vec<u8>> {
        codec::encode(self)
    }
}

#[derive(Default)]
struct CacheSlot {
    /// The key of a device is mostly short enough to lie here, which spares each lookup a miss of the CPU's cache.
    key: TinyVec<[u8; 28]>,
    /// Absent while the row is leased, and in a free slot.
    row: Option<Box<dyn AnyRow>>,
    bytes: usize,
    /// Rises whenever a row comes or goes.
    generation: u64,
    dirty: bool,
    /// Whether `Cache::dirty` lists this slot. The slot stays listed through an eviction.
    listed: bool,
    used: bool,
}

pub struct Cache {
    slots: Vec<CacheSlot>,
    free: Vec<usize>,
    dirty: Vec<usize>,
    /// The index of each row's slot, by the hash of the row's key.
    table: HashTable<u32>,
    hasher: DefaultHashBuilder,
    bytes: usize,
    limit: usize,
    /// The hand of the clock algorithm: eviction goes round the slots, and spares any used since the hand last passed.
    hand: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Cache {
        Cache {
            slots: Vec::new(),
            free: Vec::new(),
            dirty: Vec::new(),
            table: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            bytes: 0,
            limit,
            hand: 0,
        }
    }

    /// About how many rows, of how many bytes, a flush would write.
    pub fn unflushed(&self) -> Unflushed {
        let rows = self.dirty.len().min(self.table.len());
        Unflushed { rows, bytes: self.bytes / self.table.len().max(1) * rows }
    }

    #[inline(always)]
    fn find(&self, key: &[u8]) -> Option<usize> {
        let has_key = |&index: &u32| same(&self.slots[index as usize].key, key);
        self.table.find(self.hasher.hash_one(key), has_key).map(|&index| index as usize)
    }

    fn has_room_to_spare(&self) -> bool {
        self.bytes <= SPARE_BYTES.min(self.limit / 2)
    }

    /// A row and the index of its slot, if the row is cached.
    fn get<T: Row>(&self, key: &[u8]) -> Result<Option<(usize, &T)>> {
        let Some(index) = self.find(key) else { return Ok(None) };
        let row = self.slots[index].row.as_deref().and_then(|row| (row as &dyn Any).downcast_ref());
        row.map(|row| Some((index, row))).ok_or_else(misused)
    }

    /// Adds a stored row that is not cached yet, unless another row would have to be evicted.
    fn offer<T: Row>(&mut self, key: &[u8], row: T) {
        let bytes = weight(key, &row);
        if self.bytes + bytes <= self.limit {
            let index = self.occupy(key, Box::new(row));
            self.slots[index].bytes = bytes;
            self.bytes += bytes;
        }
    }

    #[inline(always)]
    fn lend<T: Row>(&mut self, index: usize) -> Result<Lease<T>> {
        let Some(row) = self.slots[index].row.take() else { return Err(misused()) };
        let Ok(row) = (row as Box<dyn Any>).downcast() else { return Err(misused()) };
        Ok(Lease { row, index, changed: false, stored: true })
    }

    fn occupy(&mut self, key: &[u8], row: Box<dyn AnyRow>) -> usize {
        let index = self.free.pop().unwrap_or_else(|| {
            self.slots.push(CacheSlot::default());
            self.slots.len() - 1
        });
        let slot = &mut self.slots[index];
        slot.key = key.into();
        slot.row = Some(row);
        slot.generation += 1;
        let Cache { table, hasher, slots, .. } = self;
        table.insert_unique(hasher.hash_one(key), index as u32, |&other| hasher.hash_one(&*slots[other as usize].key));
        index
    }

    fn vacate(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if let Ok(entry) = self.table.find_entry(self.hasher.hash_one(&*slot.key), |&other| other as usize == index) {
            entry.remove();
        }
        self.bytes -= slot.bytes;
        *slot = CacheSlot { listed: slot.listed, generation: slot.generation + 1, ..CacheSlot::default() };
        self.free.push(index);
    }

    fn write_back(&mut self, index: usize, rows: &mut dyn Rows) -> Result<()> {
        let slot = &mut self.slots[index];
        if slot.dirty
            && let Some(row) = &slot.row
        {
            rows.put(&slot.key, row.encode()?);
            slot.dirty = false;
        }
        Ok(())
    }

    fn evict(&mut self, index: usize, rows: &mut dyn Rows) -> Result<()> {
        self.write_back(index, rows)?;
        self.vacate(index);
        Ok(())
    }

    /// Encodes every changed row into `rows`.
    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        // In the order of their keys, the rows of one page are written together.
        self.dirty.sort_unstable_by(|one, other| self.slots[*other].key.cmp(&self.slots[*one].key));
        while let Some(index) = self.dirty.pop() {
            self.slots[index].listed = false;
            self.write_back(index, rows)?;
        }
        Ok(())
    }

    fn trim(&mut self, rows: &mut dyn Rows) -> Result<()> {
        // The first round clears every `used` flag, so any row that is left after two rounds is leased.
        for _ in 0..2 * self.slots.len() {
            if self.bytes <= self.limit {
                break;
            }
            self.hand = (self.hand + 1) % self.slots.len();
            let slot = &mut self.slots[self.hand];
            if slot.row.is_none() {
                continue;
            }
            let was_used = std::mem::take(&mut slot.used);
            if !was_used {
                self.evict(self.hand, rows)?;
            }
        }
        Ok(())
    }
}

fn weight<T: Row>(key: &[u8], row: &T) -> usize {
    SLOT_OVERHEAD + key.len() + size_of::<T>() + row.heap_bytes()
}

#[cold]
fn misused() -> StateError {
    StateError::Bug("a row is in use twice, or as two types".into())
}

/// Finds a row without its key, for as long as the row stays in the cache. The default shortcut finds no row.
#[derive(Clone, Copy, Default)]
pub struct Shortcut {
    index: usize,
    generation: u64,
}

/// A row on loan. Borrowing it mutably marks it as changed.
#[must_use = "a lease is released or removed"]
pub struct Lease<T> {
    row: Box<T>,
    index: usize,
    changed: bool,
    stored: bool,
}

impl<T> Lease<T> {
    pub fn is_new(&self) -> bool {
        !self.stored
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.row
    }
}

impl<T> DerefMut for Lease<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.changed = true;
        &mut self.row
    }
}

/// A read-only view of the current rows, which leaves the cache unchanged. The rows that are read must not be leased.
pub struct Peek<'a> {
    pub cache: &'a Cache,
    pub rows: &'a dyn Rows,
}

impl Peek<'_> {
    pub fn read<T: Row, R>(&self, key: &Key, visit: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        match self.cache.get(key)? {
            Some((_, row)) => Ok(Some(visit(row))),
            None => self.rows.get(key)?.map(|bytes| Ok(visit(&codec::decode::<T>(&bytes)?))).transpose(),
        }
    }

    /// Visits the rows whose keys are `prefix` and a number in the range, from one of its ends.
    pub fn each<T: Row>(
        &self,
        prefix: &Key,
        range: Range<i64>,
        from: End,
        mut visit: impl FnMut(i64, &T),
    ) -> Result<()> {
        self.rows.scan_numbered(prefix, range, from, |number, key, value| {
            match self.cache.get(key)? {
                Some((_, row)) => visit(number, row),
                None => visit(number, &codec::decode::<T>(value)?),
            }
            Ok(())
        })
    }
}

/// When a row that has just been read will be needed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextUse {
    /// The row enters the cache, if there is room.
    Soon,
    /// The row leaves the cache, unless the cache has room to spare.
    Distant,
    /// The row stays where it is.
    Unknown,
}

/// Rows seen through a cache. A key is used either through leases or through `rows`, never both.
pub struct CachedRows<'a> {
    pub cache: &'a mut Cache,
    pub rows: &'a mut dyn Rows,
}

impl CachedRows<'_> {
    pub fn lease<T: Row>(&mut self, key: &Key) -> Result<Option<Lease<T>>> {
        let index = match self.cache.find(key) {
            Some(index) => index,
            None => match self.load::<T>(key)? {
                Some(index) => index,
                None => return Ok(None),
            },
        };
        self.cache.lend(index).map(Some)
    }

    /// Reads a row into the cache, and returns the index of its slot, if the row is stored.
    fn load<T: Row>(&mut self, key: &Key) -> Result<Option<usize>> {
        let Some(bytes) = self.rows.get(key)? else { return Ok(None) };
        let row = codec::decode::<T>(&bytes)?;
        Ok(Some(self.cache.occupy(key, Box::new(row))))
    }

    /// A new row that is never changed is never stored.
    #[inline(always)]
    pub fn lease_or<T: Row>(&mut self, key: &Key, new: impl FnOnce() -> T) -> Result<Lease<T>> {
        let (index, stored) = match self.cache.find(key) {
            Some(index) => (index, true),
            None => match self.load::<T>(key)? {
                Some(index) => (index, true),
                None => (self.cache.occupy(key, Box::new(new())), false),
            },
        };
        Ok(Lease { stored, ..self.cache.lend(index)? })
    }

    pub fn shortcut_to<T>(&self, lease: &Lease<T>) -> Shortcut {
        Shortcut { index: lease.index, generation: self.cache.slots[lease.index].generation }
    }

    /// Returns `None` if the row has left the cache since the shortcut was made, though the row may still be stored.
    #[inline(always)]
    pub fn lease_again<T: Row>(&mut self, Shortcut { index, generation }: Shortcut) -> Result<Option<Lease<T>>> {
        match self.cache.slots.get(index) {
            Some(slot) if slot.generation == generation => self.cache.lend(index).map(Some),
            _ => Ok(None),
        }
    }

    #[inline(always)]
    pub fn release<T: Row>(&mut self, lease: Lease<T>) -> Result<()> {
        let Lease { row, index, changed, stored } = lease;
        let slot = &mut self.cache.slots[index];
        let needs_weighing = changed || slot.bytes == 0;
        let bytes = if needs_weighing { weight(&slot.key, &*row) } else { slot.bytes };
        slot.row = Some(row);
        slot.used = true;
        // Usually a row is as large as before, and is either unchanged or already waits for the next flush.
        let becomes_dirty = changed && !slot.dirty;
        if bytes == slot.bytes && !becomes_dirty {
            return Ok(());
        }
        self.account(index, bytes, changed, stored)
    }

    fn account(&mut self, index: usize, bytes: usize, changed: bool, stored: bool) -> Result<()> {
        let cache = &mut *self.cache;
        if !stored && !changed {
            cache.vacate(index);
            return Ok(());
        }
        let slot = &mut cache.slots[index];
        if !stored {
            self.rows.put(&slot.key, Vec::new());
        }
        cache.bytes = cache.bytes - slot.bytes + bytes;
        slot.bytes = bytes;
        if changed {
            slot.dirty = true;
            if !slot.listed {
                slot.listed = true;
                cache.dirty.push(index);
            }
        }
        if cache.bytes > cache.limit { cache.trim(self.rows) } else { Ok(()) }
    }

    /// Deletes the row, and returns its value.
    pub fn remove<T: Row>(&mut self, lease: Lease<T>) -> Result<T> {
        if lease.stored {
            self.rows.delete(&self.cache.slots[lease.index].key)?;
        }
        self.cache.vacate(lease.index);
        Ok(*lease.row)
    }

    /// Looks at a row without changing it.
    pub fn read<T: Row, R>(&mut self, key: &Key, visit: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        let Some(lease) = self.lease::<T>(key)? else { return Ok(None) };
        let seen = visit(&lease);
        self.release(lease)?;
        Ok(Some(seen))
    }

    /// Like [`Peek::each`], but `visit` also says which rows belong in the cache. The rows must not be leased.
    pub fn each<T: Row>(
        &mut self,
        prefix: &Key,
        range: Range<i64>,
        from: End,
        mut visit: impl FnMut(i64, &T) -> NextUse,
    ) -> Result<()> {
        let cache = &mut *self.cache;
        let mut leaving = Vec::new();
        (self.rows as &dyn Rows).scan_numbered(prefix, range, from, |number, key, value| {
            if let Some((index, row)) = cache.get(key)? {
                let is_distant = visit(number, row) == NextUse::Distant;
                if is_distant && !cache.has_room_to_spare() {
                    leaving.push(index);
                }
            } else {
                let row = codec::decode::<T>(value)?;
                if visit(number, &row) == NextUse::Soon {
                    cache.offer(key, row);
                }
            }
            Ok(())
        })?;
        for index in leaving {
            cache.evict(index, self.rows)?;
        }
        Ok(())
    }

    /// Deletes a row of any type. The row must not be leased.
    pub fn delete(&mut self, key: &Key) -> Result<()> {
        if let Some(index) = self.cache.find(key) {
            self.cache.vacate(index);
        }
        self.rows.delete(key)
    }

    /// Deletes the rows from `from` up to, but not including, `to`.
    pub fn delete_range(&mut self, from: &Key, to: &Key) -> Result<()> {
        let mut from = from.clone();
        while let Some(key) = self.rows.first(&from..to)? {
            self.delete(&key)?;
            from = key;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{MemoryRows, Space};

    impl Stored for u8 {}
    impl Row for u8 {}

    #[test]
    fn rows_that_are_not_needed_for_long_take_half_the_cache_and_come_back_while_there_is_room() {
        let prefix = Key::new(Space::Keyed);
        let limit = 8000;
        let mut state = CachedRows { cache: &mut Cache::new(limit), rows: &mut MemoryRows::default() };
        for value in 0..200_u8 {
            let number = i64::from(value);
            let mut lease = state.lease_or(&prefix.clone().number(number), || 0).unwrap();
            *lease = value;
            state.release(lease).unwrap();
            state.each(&prefix, number..number + 1, End::First, |_, _: &u8| NextUse::Distant).unwrap();
            assert!(state.cache.bytes <= limit / 2);
        }
        let mut values = Vec::new();
        let visit = |_, value: &u8| {
            values.push(*value);
            NextUse::Soon
        };
        state.each(&prefix, 0..200, End::Last, visit).unwrap();
        assert_eq!(values, Vec::from_iter((0..200).rev()));
        assert!((limit - 200..=limit).contains(&state.cache.bytes), "{}", state.cache.bytes);

        let _leased = state.lease::<u8>(&prefix.clone().number(7)).unwrap();
        assert!(state.each(&prefix, 0..200, End::First, |_, _: &u8| NextUse::Soon).is_err());
    }

    #[test]
    fn a_shortcut_never_leads_to_a_later_row_in_the_same_slot() {
        let mut state = CachedRows { cache: &mut Cache::new(1 << 20), rows: &mut MemoryRows::default() };
        let store = |state: &mut CachedRows, value: u8| {
            let mut lease = state.lease_or(&Key::new(Space::Keyed).byte(value), || 0).unwrap();
            *lease = value;
            let shortcut = state.shortcut_to(&lease);
            state.release(lease).unwrap();
            shortcut
        };
        let first = store(&mut state, 1);
        assert!(state.lease_again::<u8>(Shortcut::default()).unwrap().is_none());
        let lease = state.lease_again::<u8>(first).unwrap().unwrap();
        assert_eq!(state.remove(lease).unwrap(), 1);
        assert_eq!(store(&mut state, 2).index, first.index);
        assert!(state.lease_again::<u8>(first).unwrap().is_none());
    }
}

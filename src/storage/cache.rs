//! Decoded rows, bounded in bytes. A changed row is encoded only when it is flushed or evicted.
//!
//! A row is leased out whole and then released, so that several can be in use at once. A new row's key goes to the
//! backing rows straight away, with an empty value: a search for keys then needs no help from the cache.

use std::any::Any;
use std::hash::BuildHasher;
use std::ops::{Deref, DerefMut, Range};

use hashbrown::{DefaultHashBuilder, HashTable};

use super::{End, Key, Result, Rows, StateError, Stored, codec};
use crate::model::compare::same;

/// What a slot, its place in the index and its allocations take beside the row and key themselves.
const SLOT_OVERHEAD: usize = 120;

/// Up to here, keeping a row that is far from its next use costs less than encoding and decoding it.
const SPARE_BYTES: usize = 8 << 20;

/// A value that can be stored and cached.
pub trait Row: Stored + 'static {
    /// Roughly the bytes that it owns outside itself.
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
    key: Box<[u8]>,
    /// Absent while it is leased, and in a free slot.
    row: Option<Box<dyn AnyRow>>,
    bytes: usize,
    /// Rises whenever a row comes or goes.
    tenant: u64,
    dirty: bool,
    /// Whether `Cache::dirty` lists this slot. It stays listed through an eviction.
    listed: bool,
    used: bool,
}

pub struct Cache {
    slots: Vec<CacheSlot>,
    free: Vec<usize>,
    dirty: Vec<usize>,
    index: HashTable<u32>,
    hasher: DefaultHashBuilder,
    bytes: usize,
    limit: usize,
    /// Eviction goes round the slots, and spares those that were used since it last passed.
    hand: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Cache {
        Cache {
            slots: Vec::new(),
            free: Vec::new(),
            dirty: Vec::new(),
            index: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            bytes: 0,
            limit,
            hand: 0,
        }
    }

    pub fn has_changes(&self) -> bool {
        !self.dirty.is_empty()
    }

    fn find(&self, key: &[u8]) -> Option<usize> {
        self.index.find(self.hasher.hash_one(key), |&at| same(&self.slots[at as usize].key, key)).map(|&at| at as usize)
    }

    fn has_room_to_spare(&self) -> bool {
        self.bytes <= SPARE_BYTES.min(self.limit / 2)
    }

    /// A row and its slot, if it is here.
    fn get<T: Row>(&self, key: &[u8]) -> Result<Option<(usize, &T)>> {
        let Some(at) = self.find(key) else { return Ok(None) };
        let row = self.slots[at].row.as_deref().and_then(|row| (row as &dyn Any).downcast_ref());
        row.map(|row| Some((at, row))).ok_or_else(misused)
    }

    /// Takes a stored row that it doesn't have yet, unless another would have to leave.
    fn offer<T: Row>(&mut self, key: &[u8], row: T) {
        let bytes = weight(key, &row);
        if self.bytes + bytes <= self.limit {
            let at = self.occupy(key, Box::new(row));
            (self.slots[at].bytes, self.bytes) = (bytes, self.bytes + bytes);
        }
    }

    fn lend<T: Row>(&mut self, at: usize) -> Result<Lease<T>> {
        let Some(row) = self.slots[at].row.take() else { return Err(misused()) };
        let Ok(row) = (row as Box<dyn Any>).downcast() else { return Err(misused()) };
        Ok(Lease { row, at, changed: false, stored: true })
    }

    fn occupy(&mut self, key: &[u8], row: Box<dyn AnyRow>) -> usize {
        let at = self.free.pop().unwrap_or_else(|| {
            self.slots.push(CacheSlot::default());
            self.slots.len() - 1
        });
        let slot = &mut self.slots[at];
        (slot.key, slot.row, slot.tenant) = (key.into(), Some(row), slot.tenant + 1);
        let Cache { index, hasher, slots, .. } = self;
        index.insert_unique(hasher.hash_one(key), at as u32, |&other| hasher.hash_one(&*slots[other as usize].key));
        at
    }

    fn vacate(&mut self, at: usize) {
        let slot = &mut self.slots[at];
        if let Ok(entry) = self.index.find_entry(self.hasher.hash_one(&*slot.key), |&other| other as usize == at) {
            entry.remove();
        }
        self.bytes -= slot.bytes;
        *slot = CacheSlot { listed: slot.listed, tenant: slot.tenant + 1, ..CacheSlot::default() };
        self.free.push(at);
    }

    fn write_back(&mut self, at: usize, rows: &mut dyn Rows) -> Result<()> {
        let slot = &mut self.slots[at];
        if let (true, Some(row)) = (slot.dirty, &slot.row) {
            rows.put(&slot.key, row.encode()?);
            slot.dirty = false;
        }
        Ok(())
    }

    fn evict(&mut self, at: usize, rows: &mut dyn Rows) -> Result<()> {
        self.write_back(at, rows).map(|()| self.vacate(at))
    }

    /// Encodes every changed row into `rows`.
    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        while let Some(at) = self.dirty.pop() {
            self.slots[at].listed = false;
            self.write_back(at, rows)?;
        }
        Ok(())
    }

    fn trim(&mut self, rows: &mut dyn Rows) -> Result<()> {
        // Two rounds clear every mark of use; what is left after them is leased.
        for _ in 0..2 * self.slots.len() {
            if self.bytes <= self.limit {
                break;
            }
            self.hand = (self.hand + 1) % self.slots.len();
            let slot = &mut self.slots[self.hand];
            if slot.row.is_some() && !std::mem::take(&mut slot.used) {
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

/// Leads to a row without its key, for as long as the row stays in the cache. The default leads nowhere.
#[derive(Clone, Copy, Default)]
pub struct Shortcut {
    at: usize,
    tenant: u64,
}

/// A row on loan. Borrowing it mutably marks it as changed.
#[must_use = "a lease is released or removed"]
pub struct Lease<T> {
    row: Box<T>,
    at: usize,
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

/// Rows as they stand, for one who must leave the cache as it is. None that it reads may be leased.
pub struct Peek<'a> {
    pub cache: &'a Cache,
    pub rows: &'a dyn Rows,
}

impl Peek<'_> {
    pub fn read<T: Row, R>(&self, key: &Key, look: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        match self.cache.get(key)? {
            Some((_, row)) => Ok(Some(look(row))),
            None => self.rows.get(key)?.map(|bytes| Ok(look(&codec::decode::<T>(&bytes)?))).transpose(),
        }
    }

    /// Shows the rows whose keys are `prefix` and a number in the range, from one of its ends.
    pub fn each<T: Row>(
        &self,
        prefix: &Key,
        range: Range<i64>,
        from: End,
        mut look: impl FnMut(i64, &T),
    ) -> Result<()> {
        self.rows.scan_numbered(prefix, range, from, |number, key, value| {
            match self.cache.get(key)? {
                Some((_, row)) => look(number, row),
                None => look(number, &codec::decode::<T>(value)?),
            }
            Ok(())
        })
    }
}

/// When a row that has just been read will be needed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextUse {
    /// It enters the cache, if there is room.
    Soon,
    /// It leaves the cache, unless that has room to spare.
    Distant,
    /// It stays where it is.
    Unknown,
}

/// Rows seen through a cache. A key is used either through leases or through `rows`, never both.
pub struct CachedRows<'a> {
    pub cache: &'a mut Cache,
    pub rows: &'a mut dyn Rows,
}

impl CachedRows<'_> {
    pub fn lease<T: Row>(&mut self, key: &Key) -> Result<Option<Lease<T>>> {
        let at = self.cache.find(key).map_or_else(|| self.load::<T>(key), |at| Ok(Some(at)))?;
        at.map(|at| self.cache.lend(at)).transpose()
    }

    /// Returns the row's slot, if it is stored.
    fn load<T: Row>(&mut self, key: &Key) -> Result<Option<usize>> {
        self.rows.get(key)?.map(|bytes| Ok(self.cache.occupy(key, Box::new(codec::decode::<T>(&bytes)?)))).transpose()
    }

    /// A new row that is never changed is never stored.
    pub fn lease_or<T: Row>(&mut self, key: &Key, new: impl FnOnce() -> T) -> Result<Lease<T>> {
        let (at, stored) = match self.cache.find(key) {
            Some(at) => (at, true),
            None => match self.load::<T>(key)? {
                Some(at) => (at, true),
                None => (self.cache.occupy(key, Box::new(new())), false),
            },
        };
        Ok(Lease { stored, ..self.cache.lend(at)? })
    }

    pub fn shortcut_to<T>(&self, lease: &Lease<T>) -> Shortcut {
        Shortcut { at: lease.at, tenant: self.cache.slots[lease.at].tenant }
    }

    /// Absent if the row has left the cache since, though it may still be stored.
    pub fn lease_again<T: Row>(&mut self, Shortcut { at, tenant }: Shortcut) -> Result<Option<Lease<T>>> {
        match self.cache.slots.get(at) {
            Some(slot) if slot.tenant == tenant => self.cache.lend(at).map(Some),
            _ => Ok(None),
        }
    }

    pub fn release<T: Row>(&mut self, lease: Lease<T>) -> Result<()> {
        let Lease { row, at, changed, stored } = lease;
        let slot = &mut self.cache.slots[at];
        let is_weighed = changed || slot.bytes == 0;
        let bytes = if is_weighed { weight(&slot.key, &*row) } else { slot.bytes };
        slot.row = Some(row);
        slot.used = true;
        // Mostly a row is as large as before, and is either unchanged or already waits for the next flush.
        if bytes == slot.bytes && (slot.dirty || !changed) { Ok(()) } else { self.account(at, bytes, changed, stored) }
    }

    fn account(&mut self, at: usize, bytes: usize, changed: bool, stored: bool) -> Result<()> {
        let cache = &mut *self.cache;
        if !stored && !changed {
            cache.vacate(at);
            return Ok(());
        }
        let slot = &mut cache.slots[at];
        if !stored {
            self.rows.put(&slot.key, Vec::new());
        }
        cache.bytes = cache.bytes - std::mem::replace(&mut slot.bytes, bytes) + bytes;
        slot.dirty |= changed;
        if changed && !std::mem::replace(&mut slot.listed, true) {
            cache.dirty.push(at);
        }
        if cache.bytes > cache.limit { cache.trim(self.rows) } else { Ok(()) }
    }

    /// Deletes the row, and hands over what it held.
    pub fn remove<T: Row>(&mut self, lease: Lease<T>) -> Result<T> {
        if lease.stored {
            self.rows.delete(&self.cache.slots[lease.at].key)?;
        }
        self.cache.vacate(lease.at);
        Ok(*lease.row)
    }

    /// Looks at a row without changing it.
    pub fn read<T: Row, R>(&mut self, key: &Key, look: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        let Some(lease) = self.lease::<T>(key)? else { return Ok(None) };
        let seen = look(&lease);
        self.release(lease)?;
        Ok(Some(seen))
    }

    /// As [`Peek::each`], and `look` says which rows belong in the cache. None of them may be leased.
    pub fn each<T: Row>(
        &mut self,
        prefix: &Key,
        range: Range<i64>,
        from: End,
        mut look: impl FnMut(i64, &T) -> NextUse,
    ) -> Result<()> {
        let (cache, mut leaving) = (&mut *self.cache, Vec::new());
        (self.rows as &dyn Rows).scan_numbered(prefix, range, from, |number, key, value| {
            if let Some((at, row)) = cache.get(key)? {
                let is_distant = look(number, row) == NextUse::Distant;
                leaving.extend((is_distant && !cache.has_room_to_spare()).then_some(at));
            } else {
                let row = codec::decode::<T>(value)?;
                if look(number, &row) == NextUse::Soon {
                    cache.offer(key, row);
                }
            }
            Ok(())
        })?;
        leaving.into_iter().try_for_each(|at| cache.evict(at, self.rows))
    }

    /// Deletes a row of any type. It must not be leased.
    pub fn delete(&mut self, key: &Key) -> Result<()> {
        if let Some(at) = self.cache.find(key) {
            self.cache.vacate(at);
        }
        self.rows.delete(key)
    }

    /// Deletes the rows from `from` up to, but without, `to`.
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
        let (prefix, limit) = (Key::new(Space::Keyed), 8000);
        let mut state = CachedRows { cache: &mut Cache::new(limit), rows: &mut MemoryRows::default() };
        for value in 0..200_u8 {
            let place = i64::from(value);
            let mut lease = state.lease_or(&prefix.clone().number(place), || 0).unwrap();
            *lease = value;
            state.release(lease).unwrap();
            state.each(&prefix, place..place + 1, End::First, |_, _: &u8| NextUse::Distant).unwrap();
            assert!(state.cache.bytes <= limit / 2);
        }
        let mut values = Vec::new();
        let look = |_, value: &u8| (values.push(*value), NextUse::Soon).1;
        state.each(&prefix, 0..200, End::Last, look).unwrap();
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
            (state.shortcut_to(&lease), state.release(lease).unwrap()).0
        };
        let first = store(&mut state, 1);
        assert!(state.lease_again::<u8>(Shortcut::default()).unwrap().is_none());
        let lease = state.lease_again::<u8>(first).unwrap().unwrap();
        assert_eq!(state.remove(lease).unwrap(), 1);
        assert_eq!(store(&mut state, 2).at, first.at);
        assert!(state.lease_again::<u8>(first).unwrap().is_none());
    }
}

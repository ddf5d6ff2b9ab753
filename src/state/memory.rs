//! Rows that live only in memory, for `replay` and for tests.

use std::collections::BTreeMap;
use std::collections::btree_map;
use std::ops::{Bound, Range};

use super::{Key, Result, Rows};

#[derive(Clone, Debug, Default)]
pub struct MemoryRows(BTreeMap<Box<[u8]>, Box<[u8]>>);

impl MemoryRows {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The lowest key in the range. A search for one bound costs half as much as for both.
fn first_within<V>(map: &BTreeMap<Box<[u8]>, V>, range: Range<&[u8]>) -> Option<Key> {
    let (key, _) = map.range::<[u8], _>((Bound::Included(range.start), Bound::Unbounded)).next()?;
    (**key < *range.end).then(|| Key::from(&key[..]))
}

/// The entries in `range`, and none if it is upside down.
pub(crate) fn within<'m, V>(
    map: &'m BTreeMap<Box<[u8]>, V>,
    range: Range<&[u8]>,
) -> btree_map::Range<'m, Box<[u8]>, V> {
    map.range::<[u8], _>((Bound::Included(range.start), Bound::Excluded(range.end.max(range.start))))
}

impl Rows for MemoryRows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).map(|value| value.to_vec()))
    }

    fn put(&mut self, key: &[u8], value: Vec<u8>) {
        self.0.insert(key.into(), value.into());
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.0.remove(key);
        Ok(())
    }

    fn first(&self, range: Range<&[u8]>) -> Result<Option<Key>> {
        Ok(first_within(&self.0, range))
    }

    fn last(&self, range: Range<&[u8]>) -> Result<Option<Key>> {
        Ok(within(&self.0, range).next_back().map(|(key, _)| Key::from(&key[..])))
    }
}

//! Rows that live only in memory, for `replay` and for tests.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use super::history::History;
use super::{End, Result, Rows, Visitor};

#[derive(Default)]
pub struct MemoryRows {
    rows: BTreeMap<Box<[u8]>, Box<[u8]>>,
    history: Option<History>,
}

impl MemoryRows {
    /// The engine says how much of the history is kept.
    pub fn with_history() -> Result<MemoryRows> {
        Ok(MemoryRows { rows: BTreeMap::new(), history: Some(History::in_memory()?) })
    }

    /// The same rows, without a history.
    pub fn copy(&self) -> MemoryRows {
        MemoryRows { rows: self.rows.clone(), history: None }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// The entries in a range, from one of its ends. Only that end is looked up, since most walks are short.
pub(crate) fn walk<'a, V>(
    map: &'a BTreeMap<Box<[u8]>, V>,
    range: Range<&'a [u8]>,
    from: End,
) -> impl Iterator<Item = (&'a [u8], &'a V)> {
    let mut entries = map.range::<[u8], _>(match from {
        End::First => (Bound::Included(range.start), Bound::Unbounded),
        End::Last => (Bound::Unbounded, Bound::Excluded(range.end)),
    });
    let entries = std::iter::from_fn(move || from.take(&mut entries).map(|(key, value)| (&**key, value)));
    entries.take_while(move |(key, _)| if from == End::First { *key < range.end } else { *key >= range.start })
}

impl Rows for MemoryRows {
    fn history(&mut self) -> Option<&mut History> {
        self.history.as_mut()
    }

    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.rows.get(key).map(|value| value.to_vec()))
    }

    fn put(&mut self, key: &[u8], value: Vec<u8>) {
        self.rows.insert(key.into(), value.into());
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.rows.remove(key);
        Ok(())
    }

    fn scan(&self, range: Range<&[u8]>, from: End, visit: Visitor) -> Result<()> {
        for (key, value) in walk(&self.rows, range, from) {
            if !visit(key, value)? {
                break;
            }
        }
        Ok(())
    }
}

//! Changed rows that are not in the keyed table yet.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

use serde_bytes::Bytes;

use crate::storage::schema::LogEntry;
use crate::storage::{End, walk};

/// The bytes that an entry of the map and its two allocations take beside their contents.
const ENTRY_OVERHEAD: usize = 80;

/// A row's new value, or `None` for a deleted row.
pub(super) type Change = Option<Box<[u8]>>;

#[derive(Default)]
pub(in crate::storage) struct Memtable {
    rows: BTreeMap<Box<[u8]>, Change>,
    content_bytes: usize,
}

fn size(key: &[u8], change: &Change) -> usize {
    key.len() + change.as_ref().map_or(0, |value| value.len())
}

impl Memtable {
    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.content_bytes + self.rows.len() * ENTRY_OVERHEAD
    }

    pub fn get(&self, key: &[u8]) -> Option<&Change> {
        self.rows.get(key)
    }

    pub fn walk<'a>(&'a self, range: Range<&'a [u8]>, from: End) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> {
        walk(&self.rows, range, from).map(|(key, change)| (key, change.as_deref()))
    }

    pub fn set(&mut self, key: Box<[u8]>, change: Change) {
        self.content_bytes += size(&key, &change);
        let key_bytes = key.len();
        if let Some(old) = self.rows.insert(key, change) {
            self.content_bytes -= key_bytes + size(&[], &old);
        }
    }

    pub fn forget(&mut self, key: &[u8]) -> Option<(Box<[u8]>, Change)> {
        self.rows.remove_entry(key).inspect(|(key, change)| self.content_bytes -= size(key, change))
    }

    pub fn into_changes(self) -> impl Iterator<Item = (Box<[u8]>, Change)> {
        self.rows.into_iter()
    }

    /// The changes as they are logged.
    pub fn entry(&self) -> LogEntry<'_> {
        let changes = self.rows.iter().map(|(key, change)| {
            (Cow::Borrowed(Bytes::new(key)), change.as_deref().map(|value| Cow::Borrowed(Bytes::new(value))))
        });
        LogEntry(changes.collect())
    }
}

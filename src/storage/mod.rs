//! What a gateway stores. The engine sees ordered rows of bytes, a cache that holds them decoded, and the history.

mod cache;
pub mod codec;
mod damage;
mod disk;
mod error;
mod frame;
#[cfg(test)]
pub(crate) mod golden;
pub mod history;
pub(crate) mod json;
mod key;
mod log;
mod memory;
mod memory_disk;
pub(crate) mod packed;
mod parts;
mod records;
pub mod redb;
pub mod schema;
mod state_dir;
mod store;

use std::cmp::Ordering;
use std::ops::Range;

pub use cache::{Cache, CachedRows, Lease, NextUse, Peek, Row, Shortcut};
pub use codec::Stored;
pub use damage::{Damage, DamageList};
pub use disk::{Disk, DiskFile, FileHandle, Room, is_disk_full};
pub use error::{Incompatibility, Result, StateError};
pub use key::{Key, KeyReader, TEXT_END};
pub use memory::MemoryRows;
pub(crate) use memory::walk;
pub use memory_disk::MemoryDisk;
pub use records::record_content;
pub use schema::Space;
pub use state_dir::StateDir;
pub(crate) use state_dir::plain_file;
pub use store::{Backup, Commit, Opening, Scope, Scratch, Start, Store, StoreLimits, Unflushed};

/// The end of a range that a search starts from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    First,
    Last,
}

impl End {
    pub(crate) fn take<T>(self, items: &mut impl DoubleEndedIterator<Item = T>) -> Option<T> {
        if self == End::First { items.next() } else { items.next_back() }
    }

    /// Orders keys so that the key nearer to this end comes first.
    pub(crate) fn order(self, a: &[u8], b: &[u8]) -> Ordering {
        if self == End::First { a.cmp(b) } else { b.cmp(a) }
    }
}

/// A callback that gets a row's key and value, and returns whether to go on.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<bool>;

/// Rows in the order of their keys. Reads see all earlier writes.
pub trait Rows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    fn put(&mut self, key: &[u8], value: Vec<u8>);
    fn delete(&mut self, key: &[u8]) -> Result<()>;
    /// Visits the rows in a range, from one of its ends. Like `get`, a scan doesn't see changes that are in a cache.
    fn scan(&self, range: Range<&[u8]>, from: End, visit: Visitor) -> Result<()>;

    /// The history that goes with these rows, if they have one.
    fn history(&mut self) -> Option<&mut history::History> {
        None
    }
}

impl dyn Rows + '_ {
    /// Reads and decodes a row that is read too seldom to be worth caching.
    pub fn load<T: Stored>(&self, key: &Key) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    pub fn save<T: Stored>(&mut self, key: &Key, value: &T) -> Result<()> {
        self.put(key, codec::encode(value)?);
        Ok(())
    }

    fn nearest(&self, range: Range<&[u8]>, to: End) -> Result<Option<Key>> {
        let mut found = None;
        self.scan(range, to, &mut |key, _| {
            found = Some(key.into());
            Ok(false)
        })?;
        Ok(found)
    }

    /// The lowest key in the range.
    pub fn first(&self, range: Range<&[u8]>) -> Result<Option<Key>> {
        self.nearest(range, End::First)
    }

    /// The highest key in the range.
    pub fn last(&self, range: Range<&[u8]>) -> Result<Option<Key>> {
        self.nearest(range, End::Last)
    }

    /// Calls `visit` with the number, key and value of each row whose key is `prefix` and a number in the range.
    fn scan_numbered(
        &self,
        prefix: &Key,
        range: Range<i64>,
        from: End,
        mut visit: impl FnMut(i64, &[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let start = prefix.clone().number(range.start);
        let end = prefix.clone().number(range.end);
        self.scan(&start..&end, from, &mut |key, value| {
            let number = Key::from(key).after(prefix).number()?;
            visit(number, key, value)?;
            Ok(true)
        })
    }

    /// The lowest key that starts with `prefix` and is not below `from`.
    pub fn first_from(&self, prefix: &Key, from: &Key) -> Result<Option<Key>> {
        self.first(from..&prefix.end())
    }

    /// The keys that start with `prefix`, in order. An error is the last item.
    pub fn keys_under(&self, prefix: &Key) -> impl Iterator<Item = Result<Key>> {
        std::iter::successors(self.first_from(prefix, prefix).transpose(), |last| {
            self.first_from(prefix, &last.as_ref().ok()?.successor()).transpose()
        })
    }
}

//! The engine's only way to stored state: ordered rows of bytes, and a cache that holds them decoded.

mod cache;
mod key;
mod memory;

use std::ops::Range;

pub use crate::cbor::stored as codec;
pub use cache::{Cache, Lease, Peek, Row, Shortcut, State};
pub use key::{Key, Parts, Space};
pub use memory::MemoryRows;
pub(crate) use memory::within;

/// State could not be read or written. Whatever was built on it must be thrown away and loaded again.
#[derive(Debug, thiserror::Error)]
pub enum StateError {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Damaged(String),
    #[error("the file was removed while it was in use")]
    Vanished,
    #[error("another process has the file open")]
    InUse,
    #[error("the file has format version {0}, which is newer than this program")]
    Newer(u64),
}

impl From<serde_json::Error> for StateError {
    fn from(error: serde_json::Error) -> StateError {
        StateError::Damaged(format!("a record is not the JSON that it should be: {error}"))
    }
}

pub type Result<T> = std::result::Result<T, StateError>;

/// Rows in the order of their keys. Reads see all earlier writes.
pub trait Rows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    fn put(&mut self, key: &[u8], value: Vec<u8>);
    fn delete(&mut self, key: &[u8]) -> Result<()>;
    /// The lowest key in the range.
    fn first(&self, range: Range<&[u8]>) -> Result<Option<Key>>;
    /// The highest key in the range.
    fn last(&self, range: Range<&[u8]>) -> Result<Option<Key>>;
}

/// Typed access for rows that are too seldom read to deserve a place in the cache.
impl dyn Rows + '_ {
    pub fn load<T: serde::de::DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(&bytes)).transpose()
    }

    pub fn save<T: serde::Serialize>(&mut self, key: &Key, value: &T) -> Result<()> {
        self.put(key, codec::encode(value)?);
        Ok(())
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

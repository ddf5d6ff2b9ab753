//! Rows for work that may not fit in memory.

use crate::storage::redb::RedbRows;
use crate::storage::{Cache, Result, Rows};

pub struct Scratch(pub(super) RedbRows);

impl Scratch {
    pub fn rows(&mut self) -> &mut dyn Rows {
        &mut self.0
    }

    /// Frees the memory of the changed rows, if they take more than this.
    pub fn keep_within(&mut self, bytes: usize) -> Result<()> {
        if self.0.memory_bytes() > bytes {
            self.0.write(Default::default(), |_| Ok(()))?;
        }
        Ok(())
    }

    /// Takes in the changed rows of a cache.
    pub fn flush(&mut self, cache: &mut Cache) -> Result<()> {
        self.0.write(Default::default(), |rows| cache.flush(rows)).map(drop)
    }
}

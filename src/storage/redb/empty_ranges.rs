//! Ranges of keys that are known to have no row.
//!
//! A deleted row stays in the table until a checkpoint. Where rows are deleted from one end, as a window's slices are,
//! each search from that end would step over all of the deleted rows again.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use crate::storage::{End, Key};

/// The most ranges that are kept. Further ranges are ignored until a checkpoint has cleared the set.
const MAX_RANGES: usize = 4096;

/// The end of each range, by its start. No two ranges touch.
#[derive(Default)]
pub(super) struct EmptyRanges(BTreeMap<Box<[u8]>, Box<[u8]>>);

impl EmptyRanges {
    /// The empty range that holds a key, or ends at the key.
    fn touching(&self, key: &[u8]) -> Option<Range<&[u8]>> {
        let (start, end) = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (*key <= **end).then_some(start..end)
    }

    /// The range, without the empty range at one of its ends. The result's start may lie after its end.
    pub fn narrow(&self, range: Range<&[u8]>, from: End) -> Range<Key> {
        match from {
            End::First => self.touching(range.start).map_or(range.start, |empty| empty.end).into()..range.end.into(),
            End::Last => range.start.into()..self.touching(range.end).map_or(range.end, |empty| empty.start).into(),
        }
    }

    pub fn add(&mut self, empty: Range<&[u8]>) {
        let start: Box<[u8]> = self.touching(empty.start).map_or(empty.start, |earlier| earlier.start).into();
        let end: Box<[u8]> = self.touching(empty.end).map_or(empty.end, |later| later.end).into();
        self.0.extract_if((Excluded(&start), Included(&end)), |_, _| true).for_each(drop);
        if self.0.len() < MAX_RANGES {
            self.0.insert(start, end);
        }
    }

    /// Notes that the key has a row. An empty range that holds the key keeps only the part before the key.
    pub fn fill(&mut self, key: &[u8]) {
        let last = self.0.range_mut::<[u8], _>((Unbounded, Included(key))).next_back();
        if let Some((_, end)) = last
            && *key < **end
        {
            *end = key.into();
        }
    }
}

//! Ranges of keys that are known to have no row.
//!
//! A deleted row stays in the table until a fold. Where rows go from one end, as a window's slices do, each search from
//! that end would step over all of them again.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::Range;

use crate::storage::{End, Key};

/// Beyond this, new ones wait until a fold has made these needless.
const MOST: usize = 4096;

/// The end of each, by its start. No two touch.
#[derive(Default)]
pub(super) struct EmptyRanges(BTreeMap<Box<[u8]>, Box<[u8]>>);

impl EmptyRanges {
    /// The gap that holds a key, or ends at it.
    fn touching(&self, key: &[u8]) -> Option<Range<&[u8]>> {
        let (start, end) = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (*key <= **end).then_some(start..end)
    }

    /// The range, without the gap at one of its ends. It may come out upside down.
    pub fn narrow(&self, range: Range<&[u8]>, from: End) -> Range<Key> {
        match from {
            End::First => self.touching(range.start).map_or(range.start, |gap| gap.end).into()..range.end.into(),
            End::Last => range.start.into()..self.touching(range.end).map_or(range.end, |gap| gap.start).into(),
        }
    }

    pub fn add(&mut self, gap: Range<&[u8]>) {
        let start: Box<[u8]> = self.touching(gap.start).map_or(gap.start, |earlier| earlier.start).into();
        let end: Box<[u8]> = self.touching(gap.end).map_or(gap.end, |later| later.end).into();
        self.0.extract_if((Excluded(&start), Included(&end)), |_, _| true).for_each(drop);
        if self.0.len() < MOST {
            self.0.insert(start, end);
        }
    }

    /// The key has a row now. A gap that holds it keeps the part before it.
    pub fn fill(&mut self, key: &[u8]) {
        let last = self.0.range_mut::<[u8], _>((Unbounded, Included(key))).next_back();
        if let Some((_, end)) = last.filter(|(_, end)| *key < ***end) {
            *end = key.into();
        }
    }
}

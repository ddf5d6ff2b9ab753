//! Merges the slices of one sliding window after another, in a number of steps that doesn't grow with their overlap.
//!
//! The slices are split in two. Each of the older ones is kept merged with all older ones after it, and the newer ones
//! are merged as they come. A window is then one merge. When it has passed the older ones, they are split again.
//! To save memory, only the merge at the start of each block of slices is kept, and a block is taken apart when the
//! window's start comes to it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{SegmentSummary, Summary};
use crate::storage::{End, Key, NextUse, Result};

/// Beyond this, slices are read more often.
const MAX_BYTES: usize = 1 << 20;

/// The slices of a small block. A large block has this many small ones.
const BLOCK: usize = 12;

/// The size of the block that follows so many. Large ones keep the blocks of the longest window to about a hundred.
fn block_size(blocks: usize) -> usize {
    if blocks < BLOCK { BLOCK } else { BLOCK * BLOCK }
}

/// What is known of a stretch of time. The default is an empty one.
pub trait Mergeable: Clone + Default {
    /// Takes in the stretch that follows it.
    fn append(&mut self, later: &Self);
    fn heap_bytes(&self) -> usize;
}

/// Is shown a slice with its place.
pub type Look<'a, T> = &'a mut dyn FnMut(i64, &T) -> NextUse;

/// Things to merge, by their place on an axis.
pub trait Slices<T> {
    /// Shows those in a range, from one of its ends.
    fn each(&mut self, range: Range<i64>, from: End, look: Look<T>) -> Result<()>;
}

#[derive(Default)]
pub struct Rolling<T> {
    window: Range<i64>,
    /// Where the newer slices begin.
    split: i64,
    /// The older slices were several blocks, so the newer ones will wait long for their turn.
    is_long: bool,
    older: Older<T>,
    newer: Newer<T>,
}

/// Consecutive slices.
struct Block<T> {
    /// That of the first.
    place: i64,
    slices: usize,
    merged: T,
}

impl<T: Mergeable> Block<T> {
    fn of(place: i64, slice: &T) -> Block<T> {
        Block { place, slices: 1, merged: slice.clone() }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.merged.heap_bytes()
    }
}

/// Each block is merged with all that follow it.
#[derive(Default)]
struct Older<T> {
    blocks: VecDeque<Block<T>>,
    bytes: usize,
}

/// Each block is merged on its own.
#[derive(Default)]
struct Newer<T> {
    blocks: Vec<Block<T>>,
    /// The merge of the blocks before the last, and their size.
    full: T,
    full_bytes: usize,
}

impl<T: Mergeable> Rolling<T> {
    /// The merge of a window's slices. It is cheap for one that comes a little after the last.
    pub fn slide_to(&mut self, window: Range<i64>, slices: &mut impl Slices<T>) -> Result<T> {
        if !self.window.contains(&window.start) || window.end < self.window.end {
            *self = Rolling { window: window.clone(), split: window.end, ..Rolling::default() };
            self.older.add_blocks(window.clone(), slices)?;
        } else if window.start > self.split {
            let blocks = std::mem::take(&mut self.newer).blocks;
            (self.older, self.split, self.is_long) = (Older::default(), self.window.end, blocks.len() > 1);
            blocks.into_iter().rev().for_each(|block| self.older.prepend(block, false));
        }
        self.older.narrow_to(window.start..self.split, slices)?;
        slices.each(self.window.end..window.end, End::First, &mut |place, slice| {
            self.newer.append(place, slice);
            if self.is_long || self.newer.blocks.len() > 1 { NextUse::Distant } else { NextUse::Unknown }
        })?;
        self.window = window;
        let mut merged = self.older.blocks.front().map(|first| first.merged.clone()).unwrap_or_default();
        merged.append(&self.newer.full);
        self.newer.blocks.last().into_iter().for_each(|last| merged.append(&last.merged));
        Ok(merged)
    }

    fn heap_bytes(&self) -> usize {
        let Newer { blocks, full, full_bytes } = &self.newer;
        let unused = blocks.capacity() - blocks.len() + self.older.blocks.capacity() - self.older.blocks.len();
        let newer = full_bytes + full.heap_bytes() + blocks.last().map_or(0, Block::bytes);
        self.older.bytes + newer + unused * size_of::<Block<T>>()
    }
}

impl<T: Mergeable> Older<T> {
    /// Drops the slices before these places. What is left of a block that they cut is read again.
    fn narrow_to(&mut self, places: Range<i64>, slices: &mut impl Slices<T>) -> Result<()> {
        let mut taken_apart = 0;
        while let Some(passed) = self.blocks.pop_front_if(|block| block.place < places.start) {
            (self.bytes, taken_apart) = (self.bytes - passed.bytes(), passed.slices);
        }
        let rest = places.start..self.blocks.front().map_or(places.end, |next| next.place);
        match taken_apart {
            0 | 1 => Ok(()),
            2..=BLOCK => slices.each(rest, End::Last, &mut |place, slice| {
                self.prepend(Block::of(place, slice), false);
                NextUse::Soon
            }),
            _ => self.add_blocks(rest, slices),
        }
    }

    /// Adds the slices that come just before the present ones.
    fn add_blocks(&mut self, places: Range<i64>, slices: &mut impl Slices<T>) -> Result<()> {
        let (mut added, mut room) = (0, 0);
        slices.each(places, End::Last, &mut |place, slice| {
            self.prepend(Block::of(place, slice), room > 0);
            if room == 0 {
                (added, room) = (added + 1, block_size(added));
            }
            room -= 1;
            NextUse::Unknown
        })
    }

    fn prepend(&mut self, mut block: Block<T>, joins_first: bool) {
        self.blocks.front().into_iter().for_each(|first| block.merged.append(&first.merged));
        if let Some(first) = self.blocks.pop_front_if(|_| joins_first) {
            (self.bytes, block.slices) = (self.bytes - first.bytes(), block.slices + first.slices);
        }
        while let Some(last) = self.blocks.pop_back_if(|_| self.bytes > MAX_BYTES * 3 / 4) {
            self.bytes -= last.bytes();
            self.blocks.back_mut().unwrap_or(&mut block).slices += last.slices;
        }
        self.bytes += block.bytes();
        self.blocks.push_front(block);
    }
}

impl<T: Mergeable> Newer<T> {
    fn append(&mut self, place: i64, slice: &T) {
        if let Some((last, earlier)) = self.blocks.split_last_mut() {
            if last.slices < block_size(earlier.len()) || self.full_bytes > MAX_BYTES / 4 {
                last.slices += 1;
                return last.merged.append(slice);
            }
            self.full.append(&last.merged);
            self.full_bytes += last.bytes();
        }
        self.blocks.push(Block::of(place, slice));
    }
}

/// All that one key keeps from a sliding window for the next. It holds copies, so it must be dropped when a slice that
/// it [has seen](Self::has_seen) changes.
#[derive(Default)]
pub struct Merges {
    slices: Rolling<Summary>,
    /// By the prefix of a series' traces.
    series: BTreeMap<Key, Rolling<SegmentSummary>>,
    series_bytes: usize,
}

impl Merges {
    pub fn has_seen(&self, place: i64) -> bool {
        place < self.slices.window.end
    }

    pub fn summary(&mut self, window: Range<i64>, slices: &mut impl Slices<Summary>) -> Result<Summary> {
        // The series must not have seen more than the slices.
        if window.end < self.slices.window.end {
            self.take_series();
        }
        self.slices.slide_to(window, slices)
    }

    /// Those that are still in use come back through [`keep`](Self::keep).
    pub fn take_series(&mut self) -> BTreeMap<Key, Rolling<SegmentSummary>> {
        self.series_bytes = 0;
        std::mem::take(&mut self.series)
    }

    /// Beyond the bound, a series is merged anew for each window.
    pub fn keep(&mut self, prefix: &Key, series: Rolling<SegmentSummary>) {
        if self.series_bytes < MAX_BYTES {
            self.series_bytes += 2 * size_of::<(Key, Rolling<SegmentSummary>)>() + prefix.len() + series.heap_bytes();
            self.series.insert(prefix.clone(), series);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Merges>() + self.slices.heap_bytes() + self.series_bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use super::*;
    use crate::aggregate::{AccumulatorParts, Aggregate};
    use crate::model::reading::Field;
    use crate::model::time::EventTime;
    use crate::model::value::Value;

    #[derive(Default)]
    struct Counting {
        slices: BTreeMap<i64, Summary>,
        reads: usize,
        /// Those that a cache would not hold, and how often one of them was read.
        shelved: BTreeSet<i64>,
        misses: usize,
    }

    impl Counting {
        /// The reading at place n has the value n, in each of its fields.
        fn of(places: impl Iterator<Item = i64>, fields: usize) -> Counting {
            let slice = |place: i64| {
                let field = |n| Field { name: format!("f{n}").into(), value: Value::Integer(place.into()) };
                let (fields, mut summary) = (Vec::from_iter((0..fields).map(field)), Summary::default());
                summary.add(&fields, EventTime(place), false, AccumulatorParts::of(&[Aggregate::Sum]));
                (place, summary)
            };
            Counting { slices: places.map(slice).collect(), ..Counting::default() }
        }

        fn check(&mut self, rolling: &mut Rolling<Summary>, window: Range<i64>) {
            let merged = rolling.slide_to(window.clone(), self).unwrap();
            let places = Vec::from_iter(self.slices.range(window).map(|(place, _)| *place));
            assert_eq!(merged.readings, places.len() as u64);
            for (_, field) in merged.fields() {
                assert_eq!(field.figure(Aggregate::Sum, None).float(), Some(places.iter().sum::<i64>() as f64));
            }
        }
    }

    impl Slices<Summary> for Counting {
        fn each(&mut self, range: Range<i64>, from: End, look: Look<Summary>) -> Result<()> {
            let mut slices = self.slices.range(range);
            while let Some((place, slice)) = from.take(&mut slices) {
                self.reads += 1;
                self.misses += usize::from(self.shelved.contains(place));
                match look(*place, slice) {
                    NextUse::Soon => _ = self.shelved.remove(place),
                    NextUse::Distant => _ = self.shelved.insert(*place),
                    NextUse::Unknown => {}
                }
            }
            Ok(())
        }
    }

    #[test]
    fn a_window_is_the_merge_of_its_slices_whichever_came_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut slices = Counting::of((-500..500).filter(|_| random.u8(..3) == 0), 1);
        for size in [20, 75, 300, 700] {
            let (mut rolling, mut start) = (Rolling::default(), -500 - size);
            while start < 520 {
                slices.check(&mut rolling, start..start + size);
                start += if random.u8(..40) == 0 { random.i64(-30..100) } else { random.i64(0..3) };
            }
        }
    }

    #[test]
    fn a_slice_is_read_at_most_three_times_and_few_at_once_whatever_the_overlap() {
        for (overlap, times) in [(2, 2), (10, 2), (12, 2), (13, 2), (100, 2), (500, 3)] {
            let (mut slices, mut rolling) = (Counting::of(0..1200, 1), Rolling::default());
            for start in 1 - overlap..1200 {
                let before = slices.reads;
                slices.check(&mut rolling, start..start + overlap);
                assert!(slices.reads - before <= BLOCK * BLOCK, "{overlap} {start}");
            }
            assert!(slices.reads <= times * 1200, "{overlap}: {}", slices.reads);
        }
    }

    #[test]
    fn only_a_long_window_shelves_slices_and_it_keeps_two_small_blocks_at_most() {
        let (mut slices, mut rolling) = (Counting::of(0..1100, 1), Rolling::default());
        (0..1100).for_each(|start| slices.check(&mut rolling, start - 10..start));
        assert!(slices.shelved.is_empty());
        for start in -99..1000 {
            slices.check(&mut rolling, start..start + 100);
            let kept = (start.max(0)..start + 100).filter(|place| !slices.shelved.contains(place)).count();
            assert!(kept <= 2 * BLOCK, "{start}: {kept}");
        }
        assert!(slices.misses <= 1000, "{}", slices.misses);
    }

    #[test]
    fn few_merges_are_kept_of_the_longest_window() {
        let (mut slices, mut rolling) = (Counting::of(0..31_000, 1), Rolling::default());
        for start in 0..21_000 {
            assert_eq!(rolling.slide_to(start..start + 10_000, &mut slices).unwrap().readings, 10_000);
            let kept = rolling.older.blocks.len() + rolling.newer.blocks.len();
            assert!(kept < 120, "{kept}");
        }
    }

    #[test]
    fn large_summaries_stay_within_the_bound() {
        let (mut slices, mut rolling) = (Counting::of(0..900, 250), Rolling::default());
        for start in (0..600).step_by(3) {
            slices.check(&mut rolling, start..start + 300);
            assert!(rolling.heap_bytes() < MAX_BYTES * 11 / 10, "{}", rolling.heap_bytes());
        }
    }
}

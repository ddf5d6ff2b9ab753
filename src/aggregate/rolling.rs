//! Merges the slices of one sliding window after another, in a number of steps that doesn't grow with their overlap.
//!
//! This is the two-stacks algorithm. The slices are split into an older and a newer part. The older part keeps suffix
//! merges: each slice merged with all that follow it in that part. The newer part is merged as its slices come.
//! A window is then one suffix merged with the newer part. When the window's start passes the split, the newer part
//! becomes the older part.
//!
//! To save memory, only the suffix at the start of each block of slices is kept. A block's slices are read again when
//! the window's start moves into the block.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{SegmentSummary, Summary};
use crate::storage::{End, Key, NextUse, Result};

/// The memory budget for merges. Beyond it, fewer merges are kept and slices are read more often.
const MAX_BYTES: usize = 1 << 20;

/// The number of slices in a small block. A large block is as long as this many small blocks.
const BLOCK: usize = 12;

/// The number of slices in the next block, when there are `blocks` blocks already. Large blocks keep the longest window
/// to about a hundred blocks.
fn block_size(blocks: usize) -> usize {
    if blocks < BLOCK { BLOCK } else { BLOCK * BLOCK }
}

/// A summary of a stretch of time. The default value is the empty summary.
pub trait Mergeable: Clone + Default {
    /// Merges in the summary of the stretch that follows.
    fn append(&mut self, later: &Self);
    fn heap_bytes(&self) -> usize;
}

/// A callback that gets a slice's position and the slice, and says when the slice will be needed again.
pub type Look<'a, T> = &'a mut dyn FnMut(i64, &T) -> NextUse;

/// The slices to merge, ordered by position.
pub trait Slices<T> {
    /// Calls `look` for each slice in `range`, starting at the end that `from` names.
    fn each(&mut self, range: Range<i64>, from: End, look: Look<T>) -> Result<()>;
}

/// The merges that one window leaves for the next.
#[derive(Default)]
pub struct Rolling<T> {
    window: Range<i64>,
    /// Where the newer slices begin.
    split: i64,
    /// The older part began with several blocks, so the newer slices won't be read again soon.
    is_long: bool,
    older: Older<T>,
    newer: Newer<T>,
}

/// Consecutive slices.
struct Block<T> {
    /// The position of the first slice.
    position: i64,
    slice_count: usize,
    merged: T,
}

impl<T: Mergeable> Block<T> {
    fn of(position: i64, slice: &T) -> Block<T> {
        Block { position, slice_count: 1, merged: slice.clone() }
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.merged.heap_bytes()
    }
}

/// The slices before the split. Each block's `merged` includes all the blocks that follow it.
#[derive(Default)]
struct Older<T> {
    blocks: VecDeque<Block<T>>,
    bytes: usize,
}

/// The slices from the split on. Each block's `merged` includes only its own slices.
#[derive(Default)]
struct Newer<T> {
    blocks: Vec<Block<T>>,
    /// The merge of the blocks before the last, and their size.
    full: T,
    full_bytes: usize,
}

impl<T: Mergeable> Rolling<T> {
    pub fn has_seen(&self, position: i64) -> bool {
        position < self.window.end
    }

    /// The merge of a window's slices. This is cheap if the window is a little later than the previous window.
    pub fn slide_to(&mut self, window: Range<i64>, slices: &mut impl Slices<T>) -> Result<T> {
        if !self.window.contains(&window.start) || window.end < self.window.end {
            *self = Rolling { window: window.clone(), split: window.end, ..Rolling::default() };
            self.older.add_blocks(window.clone(), slices)?;
        } else if window.start > self.split {
            let blocks = std::mem::take(&mut self.newer).blocks;
            self.older = Older::default();
            self.split = self.window.end;
            self.is_long = blocks.len() > 1;
            for block in blocks.into_iter().rev() {
                self.older.prepend(block, false);
            }
        }
        self.older.narrow_to(window.start..self.split, slices)?;
        slices.each(self.window.end..window.end, End::First, &mut |position, slice| {
            self.newer.append(position, slice);
            if self.is_long || self.newer.blocks.len() > 1 { NextUse::Distant } else { NextUse::Unknown }
        })?;
        self.window = window;
        let mut merged = self.older.blocks.front().map(|first| first.merged.clone()).unwrap_or_default();
        merged.append(&self.newer.full);
        if let Some(last) = self.newer.blocks.last() {
            merged.append(&last.merged);
        }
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
    /// Drops the slices before `positions`. If that cuts a block, the rest of the block is read again.
    fn narrow_to(&mut self, positions: Range<i64>, slices: &mut impl Slices<T>) -> Result<()> {
        let mut cut_block_size = 0;
        while let Some(passed) = self.blocks.pop_front_if(|block| block.position < positions.start) {
            self.bytes -= passed.bytes();
            cut_block_size = passed.slice_count;
        }
        let rest = positions.start..self.blocks.front().map_or(positions.end, |next| next.position);
        match cut_block_size {
            0 | 1 => Ok(()),
            2..=BLOCK => slices.each(rest, End::Last, &mut |position, slice| {
                self.prepend(Block::of(position, slice), false);
                NextUse::Soon
            }),
            _ => self.add_blocks(rest, slices),
        }
    }

    /// Adds the slices that come just before the first block.
    fn add_blocks(&mut self, positions: Range<i64>, slices: &mut impl Slices<T>) -> Result<()> {
        let mut blocks_added = 0;
        // How many more slices the first block can take.
        let mut room = 0;
        slices.each(positions, End::Last, &mut |position, slice| {
            self.prepend(Block::of(position, slice), room > 0);
            if room == 0 {
                room = block_size(blocks_added);
                blocks_added += 1;
            }
            room -= 1;
            NextUse::Unknown
        })
    }

    /// Adds a block at the front. With `joins_first`, the new block absorbs the block that was first.
    fn prepend(&mut self, mut block: Block<T>, joins_first: bool) {
        if let Some(first) = self.blocks.front() {
            block.merged.append(&first.merged);
        }
        if joins_first && let Some(first) = self.blocks.pop_front() {
            self.bytes -= first.bytes();
            block.slice_count += first.slice_count;
        }
        // To stay within the budget, the last block is absorbed by the block before it.
        while self.bytes > MAX_BYTES * 3 / 4
            && let Some(last) = self.blocks.pop_back()
        {
            self.bytes -= last.bytes();
            let previous = self.blocks.back_mut().unwrap_or(&mut block);
            previous.slice_count += last.slice_count;
        }
        self.bytes += block.bytes();
        self.blocks.push_front(block);
    }
}

impl<T: Mergeable> Newer<T> {
    fn append(&mut self, position: i64, slice: &T) {
        if let Some((last, earlier)) = self.blocks.split_last_mut() {
            let has_room = last.slice_count < block_size(earlier.len());
            let is_over_budget = self.full_bytes > MAX_BYTES / 4;
            if has_room || is_over_budget {
                last.slice_count += 1;
                last.merged.append(slice);
                return;
            }
            self.full.append(&last.merged);
            self.full_bytes += last.bytes();
        }
        self.blocks.push(Block::of(position, slice));
    }
}

/// The merges that one key keeps from one sliding window for the next. They are copies, so they must be dropped when a
/// slice changes for which [`has_seen`](Self::has_seen) is true.
#[derive(Default)]
pub struct Merges {
    slices: Rolling<Summary>,
    /// Keyed by the storage prefix of each series' segments.
    series: BTreeMap<Key, Rolling<SegmentSummary>>,
    series_bytes: usize,
}

impl Merges {
    pub fn has_seen(&self, position: i64) -> bool {
        self.slices.has_seen(position)
    }

    pub fn summary(&mut self, window: Range<i64>, slices: &mut impl Slices<Summary>) -> Result<Summary> {
        // `has_seen` checks only the slices, so the series must not be ahead of them.
        if window.end < self.slices.window.end {
            self.take_series();
        }
        self.slices.slide_to(window, slices)
    }

    /// Removes the merges of all series. The caller returns those still in use through [`keep`](Self::keep).
    pub fn take_series(&mut self) -> BTreeMap<Key, Rolling<SegmentSummary>> {
        self.series_bytes = 0;
        std::mem::take(&mut self.series)
    }

    /// Whether the merges of a series include its segment at this position.
    pub fn has_seen_segment(&self, prefix: &Key, position: i64) -> bool {
        self.series.get(prefix).is_some_and(|series| series.has_seen(position))
    }

    pub fn forget_series(&mut self, prefix: &Key) {
        self.series.remove(prefix);
    }

    /// Keeps a series' merges if the memory budget allows. Otherwise the series is merged anew for each window.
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
    struct CountingSlices {
        slices: BTreeMap<i64, Summary>,
        reads: usize,
        /// The slices that a cache would have evicted. `misses` counts the reads of such slices.
        evicted: BTreeSet<i64>,
        misses: usize,
    }

    impl CountingSlices {
        /// The reading at position n has the value n, in each of its fields.
        fn of(positions: impl Iterator<Item = i64>, fields: usize) -> CountingSlices {
            let slice = |position: i64| {
                let field = |n| Field { name: format!("f{n}").into(), value: Value::Integer(position.into()) };
                let fields = Vec::from_iter((0..fields).map(field));
                let mut summary = Summary::default();
                summary.add(&fields, EventTime(position), false, |_| AccumulatorParts::of(&[Aggregate::Sum]));
                (position, summary)
            };
            CountingSlices { slices: positions.map(slice).collect(), ..CountingSlices::default() }
        }

        fn check(&mut self, rolling: &mut Rolling<Summary>, window: Range<i64>) {
            let merged = rolling.slide_to(window.clone(), self).unwrap();
            let positions = Vec::from_iter(self.slices.range(window).map(|(position, _)| *position));
            assert_eq!(merged.readings, positions.len() as u64);
            for (_, field) in merged.fields() {
                assert_eq!(field.figure(Aggregate::Sum, None).float(), Some(positions.iter().sum::<i64>() as f64));
            }
        }
    }

    impl Slices<Summary> for CountingSlices {
        fn each(&mut self, range: Range<i64>, from: End, look: Look<Summary>) -> Result<()> {
            let mut slices = self.slices.range(range);
            while let Some((position, slice)) = from.take(&mut slices) {
                self.reads += 1;
                self.misses += usize::from(self.evicted.contains(position));
                match look(*position, slice) {
                    NextUse::Soon => _ = self.evicted.remove(position),
                    NextUse::Distant => _ = self.evicted.insert(*position),
                    NextUse::Unknown => {}
                }
            }
            Ok(())
        }
    }

    #[test]
    fn a_window_is_the_merge_of_its_slices_whichever_came_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut slices = CountingSlices::of((-500..500).filter(|_| random.u8(..3) == 0), 1);
        for size in [20, 75, 300, 700] {
            let mut rolling = Rolling::default();
            let mut start = -500 - size;
            while start < 520 {
                slices.check(&mut rolling, start..start + size);
                start += if random.u8(..40) == 0 { random.i64(-30..100) } else { random.i64(0..3) };
            }
        }
    }

    #[test]
    fn a_slice_is_read_at_most_three_times_and_few_at_once_whatever_the_overlap() {
        for (overlap, times) in [(2, 2), (10, 2), (12, 2), (13, 2), (100, 2), (500, 3)] {
            let mut slices = CountingSlices::of(0..1200, 1);
            let mut rolling = Rolling::default();
            for start in 1 - overlap..1200 {
                let before = slices.reads;
                slices.check(&mut rolling, start..start + overlap);
                assert!(slices.reads - before <= BLOCK * BLOCK, "{overlap} {start}");
            }
            assert!(slices.reads <= times * 1200, "{overlap}: {}", slices.reads);
        }
    }

    #[test]
    fn only_a_long_window_evicts_slices_and_it_keeps_two_small_blocks_at_most() {
        let mut slices = CountingSlices::of(0..1100, 1);
        let mut rolling = Rolling::default();
        for start in 0..1100 {
            slices.check(&mut rolling, start - 10..start);
        }
        assert!(slices.evicted.is_empty());
        for start in -99..1000 {
            slices.check(&mut rolling, start..start + 100);
            let kept = (start.max(0)..start + 100).filter(|position| !slices.evicted.contains(position)).count();
            assert!(kept <= 2 * BLOCK, "{start}: {kept}");
        }
        assert!(slices.misses <= 1000, "{}", slices.misses);
    }

    #[test]
    fn few_merges_are_kept_of_the_longest_window() {
        let mut slices = CountingSlices::of(0..31_000, 1);
        let mut rolling = Rolling::default();
        for start in 0..21_000 {
            assert_eq!(rolling.slide_to(start..start + 10_000, &mut slices).unwrap().readings, 10_000);
            let kept = rolling.older.blocks.len() + rolling.newer.blocks.len();
            assert!(kept < 120, "{kept}");
        }
    }

    #[test]
    fn large_summaries_stay_within_the_bound() {
        let mut slices = CountingSlices::of(0..900, 250);
        let mut rolling = Rolling::default();
        for start in (0..600).step_by(3) {
            slices.check(&mut rolling, start..start + 300);
            assert!(rolling.heap_bytes() < MAX_BYTES * 11 / 10, "{}", rolling.heap_bytes());
        }
    }
}

//! Merges the slices of one sliding window after another, in a number of steps that doesn't grow with their overlap.
//!
//! The slices are split in two. Each of the older ones is kept merged with all older ones after it, and the newer ones
//! are merged as they come. A window is then one merge. When it has passed the older ones, they are split again.
//! To save memory, most merges of the older ones are dropped, and made again as the window comes to them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::{Passage, Summary};
use crate::state::{Key, Result};

/// Beyond this the slices are split more often.
const MOST_BYTES: usize = 1 << 20;

/// One in so many merges is kept, to make the others from.
const STRIDE: usize = 24;

pub enum End {
    First,
    Last,
}

/// What is known of a stretch of time. The default is an empty one.
pub trait Mergeable: Clone + Default {
    /// Takes in the stretch that follows it.
    fn append(&mut self, later: &Self);
    fn heap_bytes(&self) -> usize;
}

/// Things to merge, by their place on an axis.
pub trait Slices<T> {
    /// The first or last place in the range that has one.
    fn find(&self, end: End, range: Range<i64>) -> Result<Option<i64>>;
    fn append_to(&mut self, place: i64, merged: &mut T) -> Result<()>;
}

#[derive(Default)]
pub struct Rolling<T> {
    window: Range<i64>,
    older: VecDeque<(i64, T)>,
    older_bytes: usize,
    /// No merge is missing from `older` up to this place.
    complete_to: i64,
    newer: T,
}

fn bytes<T: Mergeable>(merged: &T) -> usize {
    size_of::<(i64, T)>() + merged.heap_bytes()
}

impl<T: Mergeable> Rolling<T> {
    /// The merge of a window's slices. It is cheap for one that comes a little after the last.
    pub fn slide_to(&mut self, window: Range<i64>, slices: &mut impl Slices<T>) -> Result<T> {
        self.drop_before(window.start);
        let has_advanced = self.window.start <= window.start && self.window.end <= window.end;
        if let Some(&(oldest, _)) = self.older.front().filter(|_| has_advanced) {
            if oldest > self.complete_to {
                self.complete_to = oldest;
                self.prepend(window.start..oldest, slices)?;
            }
            let mut from = self.window.end;
            while let Some(place) = slices.find(End::First, from..window.end)? {
                slices.append_to(place, &mut self.newer)?;
                from = place + 1;
            }
        } else {
            *self = Rolling::default();
            self.prepend(window.clone(), slices)?;
        }
        self.window = window;
        let mut merged = self.older.front().map(|(_, older)| older.clone()).unwrap_or_default();
        merged.append(&self.newer);
        Ok(merged)
    }

    fn drop_before(&mut self, start: i64) {
        while let Some((_, passed)) = self.older.pop_front_if(|(place, _)| *place < start) {
            self.older_bytes -= bytes(&passed);
        }
    }

    /// Adds to the older slices those that come just before them.
    fn prepend(&mut self, mut places: Range<i64>, slices: &mut impl Slices<T>) -> Result<()> {
        let mut added = 0;
        while let Some(place) = slices.find(End::Last, places.clone())? {
            let mut merged = T::default();
            slices.append_to(place, &mut merged)?;
            self.older.front().into_iter().for_each(|(_, later)| merged.append(later));
            if self.older.is_empty() || added == STRIDE {
                self.drop_before(self.complete_to);
                (self.complete_to, added) = (place, 0);
            }
            while let Some((_, latest)) = self.older.pop_back_if(|_| self.older_bytes > MOST_BYTES) {
                self.older_bytes -= bytes(&latest);
            }
            self.older_bytes += bytes(&merged);
            self.older.push_front((place, merged));
            (places.end, added) = (place, added + 1);
        }
        Ok(())
    }

    fn heap_bytes(&self) -> usize {
        self.older_bytes + self.newer.heap_bytes()
    }
}

/// All that one key keeps from a sliding window for the next. It holds copies, so it must be dropped when a slice that
/// it [has seen](Self::has_seen) changes.
#[derive(Default)]
pub struct Merges {
    slices: Rolling<Summary>,
    /// By the prefix of a series' traces.
    series: BTreeMap<Key, Rolling<Passage>>,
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
    pub fn take_series(&mut self) -> BTreeMap<Key, Rolling<Passage>> {
        self.series_bytes = 0;
        std::mem::take(&mut self.series)
    }

    /// Beyond the bound, a series is merged anew for each window.
    pub fn keep(&mut self, prefix: &Key, series: Rolling<Passage>) {
        if self.series_bytes < MOST_BYTES {
            self.series_bytes += 2 * size_of::<(Key, Rolling<Passage>)>() + prefix.len() + series.heap_bytes();
            self.series.insert(prefix.clone(), series);
        }
    }

    pub fn heap_bytes(&self) -> usize {
        size_of::<Merges>() + self.slices.heap_bytes() + self.series_bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::aggregate::{Aggregate, Needs};
    use crate::reading::Field;
    use crate::time::EventTime;

    #[derive(Default)]
    struct Counting {
        slices: BTreeMap<i64, Summary>,
        merges: usize,
    }

    impl Counting {
        /// The reading at place n has the value n, in each of its fields.
        fn of(places: impl Iterator<Item = i64>, fields: usize) -> Counting {
            let slice = |place: i64| {
                let field = |n| Field { name: format!("f{n}").into(), number: Some(place as f64), text: None };
                let (fields, mut summary) = (Vec::from_iter((0..fields).map(field)), Summary::default());
                summary.add(&fields, EventTime(place), false, Needs::of(&[Aggregate::Sum]));
                (place, summary)
            };
            Counting { slices: places.map(slice).collect(), merges: 0 }
        }

        fn check(&mut self, rolling: &mut Rolling<Summary>, window: Range<i64>) {
            let merged = rolling.slide_to(window.clone(), self).unwrap();
            let places = Vec::from_iter(self.slices.range(window).map(|(place, _)| *place));
            assert_eq!(merged.readings, places.len() as u64);
            for (_, field) in merged.fields() {
                assert_eq!(field.figure(Aggregate::Sum, None).number(), Some(places.iter().sum::<i64>() as f64));
            }
        }
    }

    impl Slices<Summary> for Counting {
        fn find(&self, end: End, range: Range<i64>) -> Result<Option<i64>> {
            let mut places = self.slices.range(range).map(|(place, _)| *place);
            Ok(if matches!(end, End::First) { places.next() } else { places.next_back() })
        }

        fn append_to(&mut self, place: i64, merged: &mut Summary) -> Result<()> {
            self.merges += 1;
            merged.merge(&self.slices[&place]);
            Ok(())
        }
    }

    #[test]
    fn a_window_is_the_merge_of_its_slices_whichever_came_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut slices = Counting::of((-500..500).filter(|_| random.u8(..3) == 0), 1);
        for size in [20, 75, 300] {
            let (mut rolling, mut start) = (Rolling::default(), -500 - size);
            while start < 520 {
                slices.check(&mut rolling, start..start + size);
                start += if random.u8(..40) == 0 { random.i64(-30..100) } else { random.i64(0..3) };
            }
        }
    }

    #[test]
    fn each_slice_is_read_at_most_three_times_whatever_the_overlap() {
        let (mut slices, mut rolling) = (Counting::of(0..1000, 1), Rolling::default());
        (-99..1000).for_each(|start| slices.check(&mut rolling, start..start + 100));
        assert!(slices.merges <= 3000, "{}", slices.merges);
    }

    #[test]
    fn few_merges_are_kept_of_a_long_window() {
        let (mut slices, mut rolling) = (Counting::of(0..2000, 1), Rolling::default());
        for start in 0..1100 {
            slices.check(&mut rolling, start..start + 1000);
            assert!(rolling.older.len() < 70, "{}", rolling.older.len());
        }
    }

    #[test]
    fn large_summaries_stay_within_the_bound() {
        let (mut slices, mut rolling) = (Counting::of(0..300, 200), Rolling::default());
        for start in 0..150 {
            slices.check(&mut rolling, start..start + 150);
            assert!(rolling.heap_bytes() < MOST_BYTES * 11 / 10);
        }
    }
}

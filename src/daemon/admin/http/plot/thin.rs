//! Sums a series up in about as many buckets as a plot has pixels.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::time::{EventTime, Span};

const MAX_BUCKETS: usize = 1200;
/// Each of the latest epochs has a line of its own.
const LINES: usize = 6;

#[derive(Clone, Copy, Serialize)]
struct Bucket {
    /// The mean of the times.
    time: f64,
    count: u64,
    mean: f64,
    min: f64,
    max: f64,
}

impl Bucket {
    fn merge(&mut self, other: Bucket) {
        self.count += other.count;
        let share = other.count as f64 / self.count as f64;
        self.time += (other.time - self.time) * share;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.mean = (self.mean * (1.0 - share) + other.mean * share).max(self.min).min(self.max);
    }
}

/// The buckets widen as the points come, so they suit the stretch that has readings, and not the one that was asked
/// for.
pub(super) struct Thinned {
    width: Span,
    /// The epoch of each line, and its latest time.
    epochs: Vec<(i64, EventTime)>,
    /// By line and number.
    buckets: BTreeMap<(usize, i64), Bucket>,
}

impl Thinned {
    pub fn new() -> Thinned {
        Thinned { width: Span::MILLI, epochs: Vec::new(), buckets: BTreeMap::new() }
    }

    fn line_of(&mut self, epoch: i64, time: EventTime) -> usize {
        let known = self.epochs.iter().position(|(own, _)| *own == epoch);
        if known.is_none() && self.epochs.len() < LINES {
            self.epochs.push((epoch, time));
            return self.epochs.len() - 1;
        }
        let line = known.or_else(|| (0..self.epochs.len()).min_by_key(|line| self.epochs[*line].1)).unwrap_or(0);
        self.epochs[line] = (epoch, time);
        line
    }

    fn merge(&mut self, place: (usize, i64), bucket: Bucket) {
        self.buckets.entry(place).and_modify(|known| known.merge(bucket)).or_insert(bucket);
    }

    pub fn add(&mut self, epoch: i64, time: EventTime, value: f64) {
        let place = (self.line_of(epoch, time), time.0.div_euclid(self.width.0));
        self.merge(place, Bucket { time: time.0 as f64, count: 1, mean: value, min: value, max: value });
        while self.buckets.len() > MAX_BUCKETS {
            self.width = self.width * 2;
            for ((line, number), bucket) in std::mem::take(&mut self.buckets) {
                self.merge((line, number.div_euclid(2)), bucket);
            }
        }
    }

    pub fn lines(&self) -> impl Serialize {
        let line = |line| Vec::from_iter(self.buckets.range((line, i64::MIN)..=(line, i64::MAX)).map(|(_, own)| *own));
        Vec::from_iter((0..self.epochs.len()).map(line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spike_and_the_mean_survive_thinning() {
        let mut thinned = Thinned::new();
        for second in 0..100_000 {
            thinned.add(second / 10_000, EventTime(second * 1000), if second == 77_777 { 100_001.0 } else { 1.0 });
        }
        let buckets = || thinned.buckets.values();
        assert!((MAX_BUCKETS / 2..=MAX_BUCKETS).contains(&buckets().count()));
        assert_eq!(buckets().map(|bucket| bucket.max).fold(0.0, f64::max), 100_001.0);
        assert_eq!(buckets().map(|bucket| bucket.mean * bucket.count as f64).sum::<f64>().round(), 200_000.0);
    }
}

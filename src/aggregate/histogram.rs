//! Percentiles in bounded space.
//!
//! A value's bin is its float bits without the lowest few. No bit is dropped until there are too many bins, and then
//! only as many as needed. So the precision adapts to the data, and depends on the values but not on their order.

use super::schema::Histogram;

const MAX_BINS: usize = 1024;
const SIGN: u64 = 1 << 63;

/// Bits that sort as the floats do.
fn sortable(value: f64) -> u64 {
    if value < 0.0 { !value.to_bits() } else { value.to_bits() | SIGN }
}

fn value_of(sortable: u64) -> f64 {
    f64::from_bits(if sortable & SIGN == 0 { !sortable } else { sortable ^ SIGN })
}

impl Histogram {
    pub fn add(&mut self, value: f64) {
        let bin = sortable(value) >> self.dropped_bits;
        match self.bins.binary_search_by_key(&bin, |&(bin, _)| bin) {
            Ok(at) => self.bins[at].1 += 1,
            Err(at) => self.bins.insert(at, (bin, 1)),
        }
        self.fit();
    }

    pub fn merge(&mut self, other: &Histogram) {
        self.coarsen(other.dropped_bits.saturating_sub(self.dropped_bits));
        let finer_by = self.dropped_bits - other.dropped_bits;
        self.bins.extend(other.bins.iter().map(|&(bin, count)| (bin >> finer_by, count)));
        self.bins.sort();
        self.coarsen(0);
        self.fit();
    }

    fn fit(&mut self) {
        while self.bins.len() > MAX_BINS {
            self.coarsen(1);
        }
    }

    fn coarsen(&mut self, bits: u32) {
        self.dropped_bits += bits;
        self.bins.iter_mut().for_each(|(bin, _)| *bin >>= bits);
        self.bins.dedup_by(|next, kept| {
            let same = next.0 == kept.0;
            kept.1 += if same { next.1 } else { 0 };
            same
        });
    }

    /// The lowest value that so many thousandths of a percent of the values are at or below.
    pub fn percentile(&self, thousandths: u32) -> Option<f64> {
        let total: u64 = self.bins.iter().map(|(_, count)| count).sum();
        let rank = (u128::from(total) * u128::from(thousandths)).div_ceil(100_000).max(1);
        let mut seen = 0;
        let (bin, _) = self.bins.iter().find(|(_, count)| {
            seen += u128::from(*count);
            seen >= rank
        })?;
        let (lowest, middle) = (bin << self.dropped_bits, (1 << self.dropped_bits) >> 1);
        Some(if lowest == SIGN { 0.0 } else { value_of(lowest | middle) })
    }

    pub fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<(u64, u64)>()
    }
}

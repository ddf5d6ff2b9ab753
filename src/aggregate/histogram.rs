//! Percentiles in bounded space.
//!
//! A value's bin is its float bits without the lowest few. No bit is dropped until there are too many bins, and then
//! only as many as needed. So the precision adapts to the data, and depends on the values but not on their order.

use super::schema::Histogram;

const MAX_BINS: usize = 1024;
const SIGN: u64 = 1 << 63;

/// Bits that sort as the floats do.
fn to_sortable(value: f64) -> u64 {
    if value < 0.0 { !value.to_bits() } else { value.to_bits() | SIGN }
}

fn from_sortable(sortable: u64) -> f64 {
    f64::from_bits(if sortable & SIGN == 0 { !sortable } else { sortable ^ SIGN })
}

impl Histogram {
    pub fn add(&mut self, value: f64) {
        let bin = to_sortable(value) >> self.dropped_bits;
        match self.bins.binary_search_by_key(&bin, |&(bin, _)| bin) {
            Ok(index) => self.bins[index].1 += 1,
            Err(index) => self.bins.insert(index, (bin, 1)),
        }
        self.coarsen_to_fit();
    }

    pub fn merge(&mut self, other: &Histogram) {
        self.coarsen(other.dropped_bits.saturating_sub(self.dropped_bits));
        let finer_by = self.dropped_bits - other.dropped_bits;
        self.bins.extend(other.bins.iter().map(|&(bin, count)| (bin >> finer_by, count)));
        self.bins.sort();
        self.merge_equal_bins();
        self.coarsen_to_fit();
    }

    fn coarsen_to_fit(&mut self) {
        while self.bins.len() > MAX_BINS {
            self.coarsen(1);
        }
    }

    fn coarsen(&mut self, bits: u32) {
        self.dropped_bits += bits;
        for (bin, _) in &mut self.bins {
            *bin >>= bits;
        }
        self.merge_equal_bins();
    }

    fn merge_equal_bins(&mut self) {
        self.bins.dedup_by(|(bin, count), (kept_bin, kept_count)| {
            if bin != kept_bin {
                return false;
            }
            *kept_count += *count;
            true
        });
    }

    /// The nearest-rank percentile, as the middle of its bin. `thousandths` is in thousandths of a percent.
    pub fn percentile(&self, thousandths: u32) -> Option<f64> {
        let total: u64 = self.bins.iter().map(|(_, count)| count).sum();
        let rank = (u128::from(total) * u128::from(thousandths)).div_ceil(100_000).max(1);
        let mut seen = 0;
        let (bin, _) = self.bins.iter().find(|(_, count)| {
            seen += u128::from(*count);
            seen >= rank
        })?;
        let bin_start = bin << self.dropped_bits;
        let half_width = (1 << self.dropped_bits) >> 1;
        // The bin that starts at zero gives exactly zero, and not a tiny number.
        Some(if bin_start == SIGN { 0.0 } else { from_sortable(bin_start | half_width) })
    }

    pub fn heap_bytes(&self) -> usize {
        self.bins.capacity() * size_of::<(u64, u64)>()
    }
}

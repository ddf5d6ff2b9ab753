//! Counts in OpenTelemetry's exponential buckets. The scale is fixed, so the counts of any two windows add up.

use super::schema::Buckets;
use crate::model::record::ExponentialHistogram;

/// Each power of two is cut into 2^SCALE buckets.
const SCALE: i32 = 5;
/// Smaller magnitudes count as zero. With [`MAX_MAGNITUDE`], this bounds the number of buckets.
const ZERO_THRESHOLD: f64 = 1.0 / (1u64 << 32) as f64;
const MAX_MAGNITUDE: f64 = (1u128 << 64) as f64;

/// The bucket `i` holds the magnitudes above `base^i`, up to and including `base^(i + 1)`.
fn index(magnitude: f64) -> i32 {
    // The exponent is taken from the bits, so that no rounding moves a value across a power of two.
    let exponent = (magnitude.to_bits() >> 52) as i32 - 1023;
    let mantissa = magnitude / 2f64.powi(exponent);
    let within = (mantissa.log2() * f64::from(1 << SCALE)).ceil() as i32;
    (exponent << SCALE) + within - 1
}

impl Buckets {
    pub fn add(&mut self, value: f64) {
        let magnitude = value.abs();
        if magnitude <= ZERO_THRESHOLD {
            self.zero += 1;
        } else if magnitude > MAX_MAGNITUDE {
            self.has_overflowed = true;
        } else {
            let side = if value > 0.0 { &mut self.positive } else { &mut self.negative };
            *side.entry(index(magnitude)).or_default() += 1;
        }
    }

    pub fn merge(&mut self, other: &Buckets) {
        self.zero += other.zero;
        self.has_overflowed |= other.has_overflowed;
        for (side, other_side) in [(&mut self.positive, &other.positive), (&mut self.negative, &other.negative)] {
            for (index, count) in other_side {
                *side.entry(*index).or_default() += count;
            }
        }
    }

    /// Absent if some value had no bucket.
    pub fn histogram(&self) -> Option<ExponentialHistogram> {
        (!self.has_overflowed).then(|| ExponentialHistogram {
            scale: SCALE,
            zero_count: self.zero,
            positive: self.positive.clone(),
            negative: self.negative.clone(),
        })
    }

    pub fn heap_bytes(&self) -> usize {
        // A B-tree's nodes may be half empty.
        (self.positive.len() + self.negative.len()) * 2 * size_of::<(i32, u64)>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_bound() {
        assert_eq!([0.5, 1.0, 2.0, 1024.0].map(index), [-33, -1, 31, 319]);
        assert_eq!([1f64.next_up(), 2f64.next_down(), 2f64.next_up()].map(index), [0, 31, 32]);
        let base = 2f64.powf(1.0 / 32.0);
        for value in [1e-9, 0.3, 21.5, 1013.25, 1.8e19] {
            let bucket = index(value);
            assert!(base.powi(bucket) < value && value <= base.powi(bucket + 1), "{value}");
        }
    }
}

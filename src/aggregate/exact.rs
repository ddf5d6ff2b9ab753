//! Sums of floats without rounding, so that neither the order of the terms nor their size changes a result.
//!
//! A sum has three parts: a rounded total, its rounding error, and the rounding errors of adding up that error. Sensor
//! values need only the first two.

use tinyvec::TinyVec;

use crate::model::value::Number;

/// The exact sum of its three parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExactSum {
    /// Not finite, once the sum has overflowed.
    rounded: f64,
    error: f64,
    rest: Option<Box<Expansion>>,
}

/// Floats that ascend in size, and whose bits don't overlap (Shewchuk). After an overflow, there is a single part.
#[derive(Clone, Debug, Default, PartialEq)]
struct Expansion(TinyVec<[f64; 4]>);

/// Knuth's TwoSum: the rounded sum, and its exact rounding error.
fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_taken = sum - a;
    (sum, (a - (sum - b_taken)) + (b - b_taken))
}

impl ExactSum {
    #[inline(always)]
    pub fn add(&mut self, term: f64) {
        let (rounded, error) = two_sum(self.rounded, term);
        let (error, rest) = two_sum(self.error, error);
        self.rounded = rounded;
        self.error = error;
        if rest != 0.0 {
            self.add_to_rest(rest);
        }
    }

    #[cold]
    fn add_to_rest(&mut self, rest: f64) {
        if rest.is_finite() {
            self.rest.get_or_insert_default().add(rest);
        } else {
            *self = ExactSum { rounded: f64::NAN, error: 0.0, rest: None };
        }
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = f64> {
        let rest = self.rest.iter().flat_map(|rest| &rest.0).copied();
        [self.rounded, self.error].into_iter().chain(rest).filter(|term| *term != 0.0)
    }

    #[inline(always)]
    pub fn add_number(&mut self, number: Number) {
        let (rounded, rest) = number.parts();
        self.add(rounded);
        if rest != 0.0 {
            self.add(rest);
        }
    }

    pub fn add_square(&mut self, number: Number) {
        let (rounded, rest) = number.parts();
        self.add_product(rounded, rounded);
        if rest != 0.0 {
            self.add_product(rounded, 2.0 * rest);
            self.add_product(rest, rest);
        }
    }

    pub fn add_difference(&mut self, to: Number, from: Number) {
        self.add_number(to);
        let (rounded, rest) = from.parts();
        self.add(-rounded);
        self.add(-rest);
    }

    pub fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        self.add(a.mul_add(b, -product));
        self.add(product);
    }

    pub fn merge(&mut self, other: &ExactSum) {
        for term in other.terms() {
            self.add(term);
        }
    }

    /// Adds `factor` times the other sum.
    pub fn add_scaled(&mut self, other: &ExactSum, factor: f64) {
        for term in other.terms() {
            self.add_product(term, factor);
        }
    }

    pub fn subtract_square(&mut self, other: &ExactSum) {
        for term in other.terms() {
            self.add_scaled(other, -term);
        }
    }

    /// The float nearest to the sum, however it is split into parts.
    pub fn value(&self) -> f64 {
        let Some(rest) = &self.rest else { return self.rounded + self.error };
        let mut whole = Expansion::clone(rest);
        whole.add(self.error);
        whole.add(self.rounded);
        whole.value()
    }

    /// The sum divided by `count`. The remainder corrects the quotient, so the mean of equal values is exact.
    pub fn divided_by(&self, count: f64) -> f64 {
        let quotient = self.value() / count;
        let mut remainder = self.clone();
        remainder.add_product(quotient, -count);
        quotient + remainder.value() / count
    }
}

impl Expansion {
    fn add(&mut self, term: f64) {
        let mut carried = term;
        let mut kept = 0;
        let parts = self.0.as_mut_slice();
        for index in 0..parts.len() {
            let (sum, error) = two_sum(carried, parts[index]);
            carried = sum;
            // A zero is overwritten by the next part, or truncated below.
            parts[kept] = error;
            kept += usize::from(error != 0.0);
        }
        self.0.truncate(if carried.is_finite() { kept } else { 0 });
        if carried != 0.0 {
            self.0.push(carried);
        }
    }

    fn value(&self) -> f64 {
        let mut parts = self.0.iter().rev().copied();
        let mut total = parts.next().unwrap_or(0.0);
        while let Some(part) = parts.next() {
            let (sum, error) = two_sum(total, part);
            total = sum;
            if error != 0.0 {
                // At exactly half a step, the smaller parts decide which way to round.
                let leans_further = parts.next().is_some_and(|next| (next < 0.0) == (error < 0.0));
                let neighbour = total + 2.0 * error;
                let is_tie = neighbour - total == 2.0 * error;
                return if is_tie && leans_further { neighbour } else { total };
            }
        }
        total
    }
}

impl From<Vec<f64>> for ExactSum {
    fn from(terms: Vec<f64>) -> ExactSum {
        let mut sum = ExactSum::default();
        for term in terms {
            sum.add(term);
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::codec;

    #[test]
    fn a_sum_is_the_float_nearest_to_the_true_one_however_it_was_split_and_stored() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let term = |_| i128::from(random.i64(-1 << 40..1 << 40) >> random.u32(..40)) << random.u32(..80);
            let mut terms = Vec::from_iter((0..20).map(term));
            terms.extend(Vec::from_iter(terms.iter().filter(|_| random.bool()).map(|term| -term)));
            random.shuffle(&mut terms);
            let (some, others) = terms.split_at(random.usize(..terms.len()));
            let sum = |terms: &[i128]| ExactSum::from(Vec::from_iter(terms.iter().map(|term| *term as f64)));
            let mut whole: ExactSum = codec::decode(&codec::encode(&sum(some)).unwrap()).unwrap();
            whole.merge(&sum(others));
            assert_eq!(whole.value(), terms.iter().sum::<i128>() as f64, "{terms:?}");
        }
    }

    #[test]
    fn a_sum_that_overflowed_stays_so() {
        let sum = ExactSum::from(vec![1e-300, 1.0, f64::MAX, f64::MAX, -f64::MAX, 1.0]);
        assert!(!codec::decode::<ExactSum>(&codec::encode(&sum).unwrap()).unwrap().value().is_finite());
        assert!(!ExactSum::from(vec![-2.9937604643020797e292, f64::MAX, -f64::MAX]).value().is_finite());
    }
}

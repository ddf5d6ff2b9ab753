//! Sums of floats without rounding, so that neither the order of the terms nor their size changes a result.
//!
//! A sum is a rounded total, what the rounding lost, and what that lost in turn. Sensor values need only the first two.

use tinyvec::TinyVec;

use crate::model::value::Number;

/// The exact sum of its three parts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExactSum {
    /// Not finite, once the sum has overflowed.
    rounded: f64,
    lost: f64,
    rest: Option<Box<Expansion>>,
}

/// Floats that ascend in size, and whose bits don't overlap (Shewchuk). One that overflowed has a single part.
#[derive(Clone, Debug, Default, PartialEq)]
struct Expansion(TinyVec<[f64; 4]>);

/// The rounded sum, and exactly what the rounding lost.
fn split_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_taken = sum - a;
    (sum, (a - (sum - b_taken)) + (b - b_taken))
}

impl ExactSum {
    pub fn add(&mut self, term: f64) {
        let (rounded, lost) = split_sum(self.rounded, term);
        let (lost, rest) = split_sum(self.lost, lost);
        (self.rounded, self.lost) = (rounded, lost);
        if rest != 0.0 {
            self.keep(rest);
        }
    }

    #[cold]
    fn keep(&mut self, rest: f64) {
        if rest.is_finite() {
            self.rest.get_or_insert_default().add(rest);
        } else {
            *self = ExactSum { rounded: f64::NAN, lost: 0.0, rest: None };
        }
    }

    pub(super) fn terms(&self) -> impl Iterator<Item = f64> {
        let rest = self.rest.iter().flat_map(|rest| &rest.0).copied();
        [self.rounded, self.lost].into_iter().chain(rest).filter(|term| *term != 0.0)
    }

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
        other.terms().for_each(|term| self.add(term));
    }

    /// Adds `factor` times the other sum.
    pub fn add_scaled(&mut self, other: &ExactSum, factor: f64) {
        other.terms().for_each(|term| self.add_product(term, factor));
    }

    pub fn subtract_square(&mut self, other: &ExactSum) {
        other.terms().for_each(|term| self.add_scaled(other, -term));
    }

    /// The float nearest to the sum, however it is split into parts.
    pub fn value(&self) -> f64 {
        let Some(rest) = &self.rest else { return self.rounded + self.lost };
        let mut whole = Expansion::clone(rest);
        whole.add(self.lost);
        whole.add(self.rounded);
        whole.value()
    }

    /// The sum divided by `count`. The mean of equal values is that value.
    pub fn over(&self, count: f64) -> f64 {
        let guess = self.value() / count;
        let mut remainder = self.clone();
        remainder.add_product(guess, -count);
        guess + remainder.value() / count
    }
}

impl Expansion {
    fn add(&mut self, term: f64) {
        let (mut carried, mut kept) = (term, 0);
        let parts = self.0.as_mut_slice();
        for at in 0..parts.len() {
            let (sum, lost) = split_sum(carried, parts[at]);
            (carried, parts[kept]) = (sum, lost);
            kept += usize::from(lost != 0.0);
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
            let (sum, lost) = split_sum(total, part);
            total = sum;
            if lost != 0.0 {
                // At exactly half a step, the smaller parts decide which way to round.
                let leans_further = parts.next().is_some_and(|next| (next < 0.0) == (lost < 0.0));
                let across = total + 2.0 * lost;
                return if leans_further && across - total == 2.0 * lost { across } else { total };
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

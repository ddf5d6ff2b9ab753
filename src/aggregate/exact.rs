//! Sums of floats without rounding, so that neither the order of the terms nor their size changes a result.
//!
//! A sum is kept as a few floats whose bits don't overlap (Shewchuk's expansions). Sensor values need two or three.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The parts ascend in size. A sum that overflowed has one part, which is not finite.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ExactSum(SmallVec<[f64; 3]>);

/// The rounded sum, and exactly what the rounding lost.
fn split_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_taken = sum - a;
    (sum, (a - (sum - b_taken)) + (b - b_taken))
}

impl ExactSum {
    pub fn add(&mut self, term: f64) {
        let (mut carried, mut kept) = (term, 0);
        let parts = self.0.as_mut_slice();
        for at in 0..parts.len() {
            let (sum, lost) = split_sum(carried, parts[at]);
            // Whether anything is lost is as good as random, so a branch would be costly.
            (carried, parts[kept]) = (sum, lost);
            kept += usize::from(lost != 0.0);
        }
        self.0.truncate(if carried.is_finite() { kept } else { 0 });
        if carried != 0.0 {
            self.0.push(carried);
        }
    }

    pub fn add_product(&mut self, a: f64, b: f64) {
        let product = a * b;
        self.add(a.mul_add(b, -product));
        self.add(product);
    }

    pub fn merge(&mut self, other: &ExactSum) {
        other.0.iter().for_each(|&part| self.add(part));
    }

    /// Adds `factor` times the other sum.
    pub fn add_scaled(&mut self, other: &ExactSum, factor: f64) {
        other.0.iter().for_each(|&part| self.add_product(part, factor));
    }

    pub fn subtract_square(&mut self, other: &ExactSum) {
        other.0.iter().for_each(|&part| self.add_scaled(other, -part));
    }

    /// The float nearest to the sum, however it is split into parts.
    pub fn value(&self) -> f64 {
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

    /// The sum divided by `count`. The mean of equal values is that value.
    pub fn over(&self, count: f64) -> f64 {
        let guess = self.value() / count;
        let mut remainder = self.clone();
        remainder.add_product(guess, -count);
        guess + remainder.value() / count
    }
}

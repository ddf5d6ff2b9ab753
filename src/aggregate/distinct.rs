//! Counts distinct values by keeping their smallest hashes: exactly while all fit, and by their density after that.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::reading::Field;

const KEPT: usize = 2048;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Distinct(Vec<u64>);

impl Distinct {
    pub fn add(&mut self, field: &Field) {
        let hash = match &field.text {
            Some(text) => xxh3_64_with_seed(text.as_bytes(), 1),
            None => xxh3_64(&field.number.unwrap_or_default().to_le_bytes()),
        };
        if let Err(at @ ..KEPT) = self.0.binary_search(&hash) {
            self.0.truncate(KEPT - 1);
            self.0.insert(at, hash);
        }
    }

    pub fn merge(&mut self, other: &Distinct) {
        self.0.extend(&other.0);
        self.0.sort();
        self.0.dedup();
        self.0.truncate(KEPT);
    }

    pub fn count(&self) -> u64 {
        match self.0.get(KEPT - 1) {
            Some(&largest) => ((KEPT - 1) as f64 * (u64::MAX as f64 / largest as f64)).round().max(KEPT as f64) as u64,
            None => self.0.len() as u64,
        }
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}

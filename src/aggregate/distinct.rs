//! Counts distinct values by keeping their smallest hashes: exactly while all fit, and by their density after that.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::schema::Distinct;
use crate::model::reading::Field;

const KEPT: usize = 2048;

impl Distinct {
    pub fn add(&mut self, field: &Field) {
        // The hashes are stored, so how a value is hashed is part of the format.
        let of_text = |text: &str| xxh3_64_with_seed(text.as_bytes(), 1);
        let hash = match (field.value.text(), field.number()) {
            (Some(text), _) => of_text(text),
            (None, Some(number)) if !number.is_large() => xxh3_64(&number.to_float().to_le_bytes()),
            (None, Some(large)) => of_text(&large.to_string()),
            (None, None) => of_text(&field.value.to_string()),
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

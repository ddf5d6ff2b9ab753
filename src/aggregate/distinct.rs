//! Counts distinct values by keeping their smallest hashes: exactly while all fit, and by their density after that.
//! This is a k-minimum-values (KMV) sketch.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::schema::Distinct;
use crate::model::reading::Field;

impl<const MAX_HASHES: usize> Distinct<MAX_HASHES> {
    pub fn add(&mut self, field: &Field) {
        // The hashes are stored, so how a value is hashed is part of the format.
        let hash_text = |text: &str| xxh3_64_with_seed(text.as_bytes(), 1);
        let hash = match (field.value.text(), field.number()) {
            (Some(text), _) => hash_text(text),
            (None, Some(number)) if !number.is_large() => xxh3_64(&number.to_float().to_le_bytes()),
            (None, Some(large)) => hash_text(&large.to_string()),
            (None, None) => hash_text(&field.value.to_string()),
        };
        if let Err(index) = self.0.binary_search(&hash)
            && index < MAX_HASHES
        {
            self.0.truncate(MAX_HASHES - 1);
            self.0.insert(index, hash);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.extend(&other.0);
        self.0.sort();
        self.0.dedup();
        self.0.truncate(MAX_HASHES);
    }

    pub fn count(&self) -> u64 {
        let Some(&largest) = self.0.get(MAX_HASHES - 1) else { return self.0.len() as u64 };
        let estimate = (MAX_HASHES - 1) as f64 * (u64::MAX as f64 / largest as f64);
        estimate.round().max(MAX_HASHES as f64) as u64
    }

    pub fn heap_bytes(&self) -> usize {
        self.0.capacity() * size_of::<u64>()
    }
}

//! The rows that formats store: data only. `docs/storage.md` has the rules for changing them.

#[cfg(test)]
mod golden;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::storage::Stored;

/// A metric as a Sparkplug birth has declared it.
#[derive(Serialize, Deserialize)]
pub struct BornMetric {
    pub name: String,
    pub datatype: Option<u32>,
}

/// Whether a Sparkplug node or device is alive.
#[derive(Serialize, Deserialize)]
pub struct Presence {
    pub is_dead: bool,
    /// The `bdSeq` of a node's birth.
    pub session: Option<u64>,
}

impl Stored for BornMetric {}
impl Stored for Presence {}

/// How the digests of a source's fields differ between two configurations: by device, and then by field.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DigestDifferences(pub BTreeMap<String, BTreeMap<String, u64>>);

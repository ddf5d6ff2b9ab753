//! The engine's row that belongs to no key.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::GatewayClock;
use crate::model::time::Mono;
use crate::storage::Stored;

/// The engine's one row that belongs to no key. Every commit stores it.
#[derive(Default, Serialize, Deserialize)]
pub struct EngineMeta {
    pub clock: GatewayClock,
    pub availability: SourceAvailability,
    pub counters: AllCounters,
    pub last_record: u64,
    /// The gateway's clock has stepped, and the keys that follow it have yet to be looked at.
    pub has_stepped: bool,
    /// Numbers the delayed messages.
    pub last_message: i64,
    /// Counts the timers and delayed messages of the last second that look like part of a loop.
    pub suspects: (Mono, usize),
    /// The functions whose failure was last announced, and when.
    pub failing: Vec<(String, Mono)>,
    /// Something other than the time has changed, so a commit is due.
    #[serde(skip)]
    pub changed: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SourceAvailability {
    /// The last start, pause or end of a pause.
    pub since: Option<Mono>,
    pub paused: bool,
    /// By source id.
    pub sources: Vec<SourceStatus>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub down: bool,
    pub since: Option<Mono>,
    /// Its outage has been announced, and its return will be.
    pub announced: bool,
    pub wake: Option<Mono>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct AllCounters {
    pub total: StoredCounters,
    /// By source id, less one.
    pub sources: Vec<StoredCounters>,
    /// In the plan's order. A rule keeps its counters for as long as it keeps its name.
    pub rules: Vec<(String, StoredCounters)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StoredCounters {
    pub accepted: u64,
    pub held: u64,
    pub outliers: u64,
    pub rejected: u64,
    pub repeated: u64,
    pub missing: u64,
    pub ignored: u64,
    pub late: u64,
    pub filtered: u64,
    pub failed: u64,
}

impl Stored for EngineMeta {}

/// The names in the configuration that readings have had, each with the source or rule that names it. A restart must not
/// make a rare field look misspelt.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SeenNames(pub BTreeSet<(String, String)>);

impl Stored for SeenNames {}

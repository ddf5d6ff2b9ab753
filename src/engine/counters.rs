//! The counts of what became of readings, as the status and a replay show them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::schema::{Incidents, StoredCounters, StoredDeviceCounters};

/// For a source or a rule, each reading is in exactly one counter. In the total, a reading that a rule finds late,
/// rejects or fails on is counted as `accepted` too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Readings that were given a time and handed to the rules, or that the rule counted.
    pub accepted: u64,
    /// Readings that are waiting for a jump of their device's clock to be explained.
    pub held: u64,
    /// Readings whose timestamps were glitches.
    pub outliers: u64,
    /// Payloads and readings that could not be taken.
    pub rejected: u64,
    /// Readings that their sequence numbers showed to be duplicates.
    pub repeated: u64,
    /// Sequence numbers that never arrived. They don't count as readings.
    pub missing: u64,
    /// Retained or excluded messages.
    pub ignored: u64,
    /// Readings that came after their window had been deleted.
    pub late: u64,
    /// Readings that a `where` left out, or that have no field that a window takes.
    pub filtered: u64,
    /// Calls of functions that failed, and so had no effect.
    pub failed: u64,
}

/// A device's readings that some rule did not count, and what has happened to its counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceCounters {
    /// Readings that came after a window had been deleted.
    pub late: u32,
    /// Readings whose timestamps were glitches.
    pub outliers: u32,
    /// Readings that a source or a rule could not take, or on which a call failed.
    pub rejected: u32,
    /// Falls and spikes of a counter that did not last.
    pub glitches: u32,
    /// Times that a counter started again from zero.
    pub restarts: u32,
    /// Times that a counter became another meter's, or lost its total.
    pub meter_changes: u32,
}

impl Counters {
    /// The name and count of each disposition of a reading.
    pub fn by_disposition(&self) -> [(&'static str, u64); 9] {
        [
            ("accepted", self.accepted),
            ("late", self.late),
            ("outliers", self.outliers),
            ("rejected", self.rejected),
            ("held", self.held),
            ("repeated", self.repeated),
            ("ignored", self.ignored),
            ("filtered", self.filtered),
            ("failed", self.failed),
        ]
    }

    /// The readings that have come to a source or a rule.
    pub fn received(&self) -> u64 {
        self.by_disposition().iter().map(|(_, count)| count).sum()
    }
}

impl fmt::Display for Counters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const ALWAYS_SHOWN: usize = 4;
        let counts = self.by_disposition().into_iter().chain([("missing", self.missing)]);
        let mut shown = Vec::new();
        for (index, (name, count)) in counts.enumerate() {
            if index < ALWAYS_SHOWN || count > 0 {
                shown.push(format!("{count} {name}"));
            }
        }
        f.write_str(&shown.join(", "))
    }
}

impl From<StoredCounters> for Counters {
    fn from(stored: StoredCounters) -> Counters {
        let StoredCounters { accepted, held, outliers, rejected, repeated, missing, ignored, late, filtered, failed } =
            stored;
        Counters { accepted, held, outliers, rejected, repeated, missing, ignored, late, filtered, failed }
    }
}

impl DeviceCounters {
    pub(super) fn new(stored: StoredDeviceCounters, incidents: &Incidents) -> DeviceCounters {
        let StoredDeviceCounters { late, outliers, rejected } = stored;
        let Incidents { glitches, restarts, meter_changes, .. } = *incidents;
        DeviceCounters { late, outliers, rejected, glitches, restarts, meter_changes }
    }
}

//! Where the readings went, as the status and a replay show it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::schema::{StoredCounters, StoredDeviceCounters};

/// For a source or a rule, a reading is in just one of these. In the total, a rule's verdict counts beside `accepted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Given a time and handed to the rules, or counted by the rule.
    pub accepted: u64,
    /// Waiting now for a jump of their clock to be explained.
    pub held: u64,
    /// Their stamps were glitches.
    pub outliers: u64,
    /// Payloads and readings that could not be taken.
    pub rejected: u64,
    /// Dropped by their sequence number.
    pub repeated: u64,
    /// Sequence numbers that never came. These are no readings.
    pub missing: u64,
    /// Retained or excluded messages.
    pub ignored: u64,
    /// They came after their window had been deleted.
    pub late: u64,
    /// Left out by a `where`, or without any field that a window takes.
    pub filtered: u64,
    /// Calls of functions that failed, and so had no effect.
    pub failed: u64,
}

/// A device's readings that some rule did not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceCounters {
    /// They came after a window had been deleted.
    pub late: u32,
    /// Their stamps were glitches.
    pub outliers: u32,
    /// A source or a rule could not take them, or a call failed on them.
    pub rejected: u32,
}

impl Counters {
    /// The name and count of each thing that can become of a reading.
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
        let counts = self.by_disposition().into_iter().chain([("missing", self.missing)]).enumerate();
        let shown = counts.filter(|(index, (_, count))| *index < ALWAYS_SHOWN || *count > 0);
        f.write_str(&Vec::from_iter(shown.map(|(_, (name, count))| format!("{count} {name}"))).join(", "))
    }
}

impl From<StoredCounters> for Counters {
    fn from(stored: StoredCounters) -> Counters {
        let StoredCounters { accepted, held, outliers, rejected, repeated, missing, ignored, late, filtered, failed } =
            stored;
        Counters { accepted, held, outliers, rejected, repeated, missing, ignored, late, filtered, failed }
    }
}

impl From<StoredDeviceCounters> for DeviceCounters {
    fn from(stored: StoredDeviceCounters) -> DeviceCounters {
        let StoredDeviceCounters { late, outliers, rejected } = stored;
        DeviceCounters { late, outliers, rejected }
    }
}

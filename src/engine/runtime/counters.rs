//! Where the readings went, since the state was created: in all, for each source and for each rule.

use serde::{Deserialize, Serialize};

use super::Runtime;
use super::address::Owner;
use super::device::Device;
use crate::engine::catalog::{Rule, Source};
use crate::plan::Plan;
use crate::storage::Result;

/// For a source or a rule, a reading is in just one of these. In the total, a rule's verdict counts beside `accepted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    /// Given a time and handed to the rules, or counted by the rule.
    pub accepted: u64,
    /// Waiting now for a jump of their clock to be explained.
    pub held: u64,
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

/// What became of a reading.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Disposition {
    Accepted,
    Outlier,
    Rejected,
    Repeated,
    Ignored,
    Late,
    Filtered,
    Failed,
}

impl Counters {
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

    fn add(&mut self, fate: Disposition, count: u64) {
        let counter = match fate {
            Disposition::Accepted => &mut self.accepted,
            Disposition::Outlier => &mut self.outliers,
            Disposition::Rejected => &mut self.rejected,
            Disposition::Repeated => &mut self.repeated,
            Disposition::Ignored => &mut self.ignored,
            Disposition::Late => &mut self.late,
            Disposition::Filtered => &mut self.filtered,
            Disposition::Failed => &mut self.failed,
        };
        *counter += count;
    }
}

impl std::fmt::Display for Counters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = self.by_disposition().into_iter().chain([("missing", self.missing)]).enumerate();
        let shown = counts.filter(|(at, (_, count))| *at < 4 || *count > 0);
        f.write_str(&Vec::from_iter(shown.map(|(_, (name, count))| format!("{count} {name}"))).join(", "))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AllCounters {
    pub total: Counters,
    /// By source id, less one.
    sources: Vec<Counters>,
    /// In the plan's order. A rule keeps its tally for as long as it keeps its name.
    rules: Vec<(String, Counters)>,
}

impl AllCounters {
    pub fn arrange(&mut self, plan: &Plan, sources: usize) {
        self.sources.resize(sources, Counters::default());
        let kept =
            |name: &str| self.rules.iter().find(|(own, _)| own == name).map_or_else(Counters::default, |own| own.1);
        self.rules = plan.rules.iter().map(|rule| (rule.name.clone(), kept(&rule.name))).collect();
    }

    pub fn of_source(&self, source: &Source) -> Counters {
        self.sources.get(source.index()).copied().unwrap_or_default()
    }

    /// Its `held` is that of its sources, and is left to the caller.
    pub fn of_rule(&self, rule: &Rule) -> Counters {
        self.rules.get(rule.index).map_or_else(Counters::default, |own| own.1)
    }

    /// Changes the total and a source's own.
    pub fn adjust(&mut self, source: &Source, change: impl Fn(&mut Counters)) {
        change(&mut self.total);
        self.sources.get_mut(source.index()).map(change);
    }
}

impl Runtime<'_> {
    pub fn counters(&mut self) -> &mut AllCounters {
        self.meta.changed = true;
        &mut self.meta.counters
    }

    /// A reading that its source does not accept has the same fate at each rule that would have taken it.
    pub fn count(&mut self, source: &Source, fate: Disposition, count: u64) {
        // What the configuration leaves out is not worth a commit of its own.
        self.meta.changed |= !matches!(fate, Disposition::Ignored | Disposition::Filtered);
        self.meta.counters.adjust(source, |counters| counters.add(fate, count));
        if fate != Disposition::Accepted {
            for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
                self.count_at(rule, fate, count);
            }
        }
    }

    pub fn count_at(&mut self, rule: &Rule, fate: Disposition, count: u64) {
        // A retired rule has no place there.
        if let Some((_, counters)) = self.meta.counters.rules.get_mut(rule.index) {
            counters.add(fate, count);
        }
    }

    /// Only a device that is known has a count, so rejected input can't fill the disk.
    pub fn count_rejection(&mut self, source: &Source, device: Option<&str>) -> Result<()> {
        self.count(source, Disposition::Rejected, 1);
        let Some(device) = device else { return Ok(()) };
        let key = Owner { source: Some(source.id), name: device }.device();
        let Some(mut device) = self.state.lease::<Device>(&key)? else { return Ok(()) };
        device.counters.note(Disposition::Rejected);
        self.state.release(device)
    }
}

/// A device's readings that some rule did not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceCounters {
    pub late: u32,
    pub outliers: u32,
    pub rejected: u32,
}

impl DeviceCounters {
    pub(in crate::engine) fn note(&mut self, fate: Disposition) {
        let counter = match fate {
            Disposition::Late => &mut self.late,
            Disposition::Outlier => &mut self.outliers,
            _ => &mut self.rejected,
        };
        *counter = counter.saturating_add(1);
    }
}

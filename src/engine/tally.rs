//! Where the readings went, since the state was created: in all, for each source and for each rule.

use serde::{Deserialize, Serialize};

use super::address::Owner;
use super::catalog::{Rule, Source};
use super::device::Device;
use super::world::World;
use crate::plan::Plan;
use crate::state::Result;

/// For a source or a rule, a reading is in just one of these. In the total, a rule's verdict counts beside `accepted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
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
pub(crate) enum Counted {
    Accepted,
    Outlier,
    Rejected,
    Repeated,
    Ignored,
    Late,
    Filtered,
    Failed,
}

impl Tally {
    pub fn by_fate(&self) -> [(&'static str, u64); 9] {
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
        self.by_fate().iter().map(|(_, count)| count).sum()
    }

    fn add(&mut self, fate: Counted, count: u64) {
        let counter = match fate {
            Counted::Accepted => &mut self.accepted,
            Counted::Outlier => &mut self.outliers,
            Counted::Rejected => &mut self.rejected,
            Counted::Repeated => &mut self.repeated,
            Counted::Ignored => &mut self.ignored,
            Counted::Late => &mut self.late,
            Counted::Filtered => &mut self.filtered,
            Counted::Failed => &mut self.failed,
        };
        *counter += count;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = self.by_fate().into_iter().chain([("missing", self.missing)]).enumerate();
        let shown = counts.filter(|(at, (_, count))| *at < 4 || *count > 0);
        f.write_str(&Vec::from_iter(shown.map(|(_, (name, count))| format!("{count} {name}"))).join(", "))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tallies {
    pub total: Tally,
    /// By source id, less one.
    sources: Vec<Tally>,
    /// In the plan's order. A rule keeps its tally for as long as it keeps its name.
    rules: Vec<(String, Tally)>,
}

impl Tallies {
    pub fn arrange(&mut self, plan: &Plan, sources: usize) {
        self.sources.resize(sources, Tally::default());
        let kept = |name: &str| self.rules.iter().find(|(own, _)| own == name).map_or_else(Tally::default, |own| own.1);
        self.rules = plan.rules.iter().map(|rule| (rule.name.clone(), kept(&rule.name))).collect();
    }

    pub fn of_source(&self, source: &Source) -> Tally {
        self.sources.get(source.place()).copied().unwrap_or_default()
    }

    /// Its `held` is that of its sources, and is left to the caller.
    pub fn of_rule(&self, rule: &Rule) -> Tally {
        self.rules.get(rule.place).map_or_else(Tally::default, |own| own.1)
    }

    /// Changes the total and a source's own.
    pub fn adjust(&mut self, source: &Source, change: impl Fn(&mut Tally)) {
        change(&mut self.total);
        self.sources.get_mut(source.place()).map(change);
    }
}

impl World<'_> {
    pub fn tallies(&mut self) -> &mut Tallies {
        self.root.changed = true;
        &mut self.root.tallies
    }

    /// A reading that its source does not accept has the same fate at each rule that would have taken it.
    pub fn count(&mut self, source: &Source, fate: Counted, count: u64) {
        // What the configuration leaves out is not worth a commit of its own.
        self.root.changed |= !matches!(fate, Counted::Ignored | Counted::Filtered);
        self.root.tallies.adjust(source, |tally| tally.add(fate, count));
        if fate != Counted::Accepted {
            for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
                self.count_at(rule, fate, count);
            }
        }
    }

    pub fn count_at(&mut self, rule: &Rule, fate: Counted, count: u64) {
        // A retired rule has no place there.
        if let Some((_, tally)) = self.root.tallies.rules.get_mut(rule.place) {
            tally.add(fate, count);
        }
    }

    /// Only a device that is known has a count, so rejected input can't fill the disk.
    pub fn count_rejection(&mut self, source: &Source, device: Option<&str>) -> Result<()> {
        self.count(source, Counted::Rejected, 1);
        let Some(device) = device else { return Ok(()) };
        let key = Owner { source: Some(source.id), name: device }.device();
        let Some(mut device) = self.state.lease::<Device>(&key)? else { return Ok(()) };
        device.mishaps.note(Counted::Rejected);
        self.state.release(device)
    }
}

/// A device's readings that some rule did not count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mishaps {
    pub late: u32,
    pub outliers: u32,
    pub rejected: u32,
}

impl Mishaps {
    pub(super) fn note(&mut self, fate: Counted) {
        let counter = match fate {
            Counted::Late => &mut self.late,
            Counted::Outlier => &mut self.outliers,
            _ => &mut self.rejected,
        };
        *counter = counter.saturating_add(1);
    }
}

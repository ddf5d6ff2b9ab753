//! Counts what became of the readings since the state was created: in total, for each source and for each rule.

use super::Runtime;
use super::address::Owner;
use crate::engine::catalog::{Catalog, Rule, Source};
use crate::engine::schema::{AllCounters, Device, StoredCounters, StoredDeviceCounters};
use crate::storage::Result;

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

impl StoredCounters {
    fn add(&mut self, disposition: Disposition, count: u64) {
        let counter = match disposition {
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

impl AllCounters {
    /// Fits the lists of counters to a plan. A rule keeps its counters for as long as it keeps its name.
    pub(in crate::engine) fn arrange(&mut self, catalog: &Catalog) {
        self.sources.resize(catalog.sources.len(), StoredCounters::default());
        let kept = |name: &str| {
            let old = self.rules.iter().find(|(old_name, _)| old_name == name);
            old.map(|(_, counters)| *counters).unwrap_or_default()
        };
        let names = catalog.rules.iter().filter(|rule| !rule.retired).map(|rule| &rule.spec.name);
        self.rules = names.map(|name| (name.clone(), kept(name))).collect();
    }

    pub fn of_source(&self, source: &Source) -> StoredCounters {
        self.sources.get(source.index()).copied().unwrap_or_default()
    }

    /// The caller fills in `held`, which is the sum over the rule's sources.
    pub fn of_rule(&self, rule: &Rule) -> StoredCounters {
        self.rules.get(rule.index).map(|(_, counters)| *counters).unwrap_or_default()
    }

    /// Applies a change to both the total and the source's counters.
    pub fn adjust(&mut self, source: &Source, change: impl Fn(&mut StoredCounters)) {
        change(&mut self.total);
        if let Some(counters) = self.sources.get_mut(source.index()) {
            change(counters);
        }
    }
}

impl Runtime<'_> {
    pub fn counters(&mut self) -> &mut AllCounters {
        self.meta.changed = true;
        &mut self.meta.counters
    }

    /// Counts readings at a source. Those that the source does not accept are also counted at each rule that would have
    /// taken them.
    pub fn count(&mut self, source: &Source, disposition: Disposition, count: u64) {
        // Readings that the configuration leaves out are not worth a commit of their own.
        if !matches!(disposition, Disposition::Ignored | Disposition::Filtered) {
            self.meta.changed = true;
        }
        self.meta.counters.adjust(source, |counters| counters.add(disposition, count));
        if disposition != Disposition::Accepted {
            for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
                self.count_at(rule, disposition, count);
            }
        }
    }

    /// Takes back the count of a reading that has turned out to be no repeat.
    pub fn uncount_repeat(&mut self, source: &Source) {
        let uncount = |counters: &mut StoredCounters| counters.repeated = counters.repeated.saturating_sub(1);
        self.counters().adjust(source, uncount);
        for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
            if let Some((_, counters)) = self.meta.counters.rules.get_mut(rule.index) {
                uncount(counters);
            }
        }
    }

    pub fn count_at(&mut self, rule: &Rule, disposition: Disposition, count: u64) {
        // A retired rule has no counters.
        if let Some((_, counters)) = self.meta.counters.rules.get_mut(rule.index) {
            counters.add(disposition, count);
        }
    }

    /// Counts a rejected reading. Only a known device gets a count of its own, so rejected input can't fill the disk.
    pub fn count_rejection(&mut self, source: &Source, device: Option<&str>, count: u64) -> Result<()> {
        self.count(source, Disposition::Rejected, count);
        let Some(device) = device else { return Ok(()) };
        let key = Owner { source: Some(source.id), name: device }.device();
        let Some(mut device) = self.state.lease::<Device>(&key)? else { return Ok(()) };
        device.counters.note(Disposition::Rejected);
        self.state.release(device)
    }
}

impl StoredDeviceCounters {
    pub(in crate::engine) fn note(&mut self, disposition: Disposition) {
        let counter = match disposition {
            Disposition::Late => &mut self.late,
            Disposition::Outlier => &mut self.outliers,
            _ => &mut self.rejected,
        };
        *counter = counter.saturating_add(1);
    }
}

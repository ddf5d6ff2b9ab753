//! Where the readings went, since the state was created: in all, for each source and for each rule.

use super::Runtime;
use super::address::Owner;
use crate::engine::catalog::{Rule, Source};
use crate::engine::schema::{AllCounters, Device, StoredCounters, StoredDeviceCounters};
use crate::plan::Plan;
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
    pub fn arrange(&mut self, plan: &Plan, sources: usize) {
        self.sources.resize(sources, StoredCounters::default());
        let kept = |name: &str| {
            self.rules.iter().find(|(own, _)| own == name).map_or_else(StoredCounters::default, |own| own.1)
        };
        self.rules = plan.rules.iter().map(|rule| (rule.name.clone(), kept(&rule.name))).collect();
    }

    pub fn of_source(&self, source: &Source) -> StoredCounters {
        self.sources.get(source.index()).copied().unwrap_or_default()
    }

    /// Its `held` is that of its sources, and is left to the caller.
    pub fn of_rule(&self, rule: &Rule) -> StoredCounters {
        self.rules.get(rule.index).map_or_else(StoredCounters::default, |own| own.1)
    }

    /// Changes the total and a source's own.
    pub fn adjust(&mut self, source: &Source, change: impl Fn(&mut StoredCounters)) {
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
    pub fn count(&mut self, source: &Source, disposition: Disposition, count: u64) {
        // What the configuration leaves out is not worth a commit of its own.
        self.meta.changed |= !matches!(disposition, Disposition::Ignored | Disposition::Filtered);
        self.meta.counters.adjust(source, |counters| counters.add(disposition, count));
        if disposition != Disposition::Accepted {
            for rule in self.rules_of(source).filter(|rule| rule.spec.from.is_none()) {
                self.count_at(rule, disposition, count);
            }
        }
    }

    pub fn count_at(&mut self, rule: &Rule, disposition: Disposition, count: u64) {
        // A retired rule has no place there.
        if let Some((_, counters)) = self.meta.counters.rules.get_mut(rule.index) {
            counters.add(disposition, count);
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

//! Which records one sink is still owed.

use std::ops::Range;

use crate::gateway::schema::{Cursor, Dropped, StoredSelection};
use crate::plan::Selection;

/// The end of the range that takes in new records.
const OPEN: u64 = u64::MAX;

impl Dropped {
    pub fn and(self, other: Option<Dropped>) -> Dropped {
        let Some(other) = other else { return self };
        Dropped { records: self.records + other.records, from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}

impl Cursor {
    pub fn new(sink: &str) -> Cursor {
        Cursor {
            sink: sink.into(),
            owed: Vec::new(),
            dropped: None,
            notice: None,
            selection: StoredSelection::default(),
            earlier: Vec::new(),
            settled: [0; 2],
        }
    }

    pub fn selection_at(&self, sequence: u64) -> &Selection {
        self.earlier.iter().find(|(before, _)| sequence < *before).map_or(&self.selection.0, |(_, earlier)| &earlier.0)
    }

    /// Applies `selection` from `head` on. The sink still gets the last records of the `removed` rules that it took.
    pub fn select(&mut self, selection: &Selection, removed: &[&str], head: u64) {
        let mut selection = selection.clone();
        if !self.owed.is_empty()
            && let Some(rules) = &mut selection.rules
        {
            let taken = removed.iter().filter(|rule| self.selection.0.takes_rule(rule));
            rules.extend(taken.map(|rule| rule.to_string()));
        }
        if selection != self.selection.0 {
            self.earlier.push((head, std::mem::replace(&mut self.selection, StoredSelection(selection))));
        }
        self.earlier.retain(|(before, _)| self.owed.first().is_some_and(|owed| owed.start < *before));
    }

    /// Where the range that takes in new records starts. Absent if the sink has been removed.
    pub fn start(&self) -> Option<u64> {
        self.owed.last().filter(|range| range.end == OPEN).map(|range| range.start)
    }

    /// Makes the sink owed the records from `head` on.
    pub fn activate(&mut self, head: u64) {
        if self.start().is_none() {
            self.owed.push(head..OPEN);
        }
    }

    /// Cancels the records from `head` on. The sink is still owed its backlog.
    pub fn deactivate(&mut self, head: u64) {
        if self.start().is_some() {
            self.cancel(head..OPEN);
        }
    }

    pub fn owes(&self, sequence: u64) -> bool {
        self.owed.iter().any(|range| range.contains(&sequence))
    }

    /// Cancels a range of records. Upstream will be told of the `dropped` records.
    pub fn give_up(&mut self, gone: Range<u64>, dropped: Option<Dropped>) {
        // If the notice of an earlier drop is itself dropped, its count goes into the next notice.
        let untold = self.notice.take_if(|(notice, _)| gone.contains(notice)).map(|(_, untold)| untold);
        if let Some(dropped) = dropped {
            self.dropped = Some(dropped.and(untold).and(self.dropped));
        }
        self.cancel(gone);
    }

    /// Cancels the records of each lane that are below its number.
    pub fn settle(&mut self, done: [u64; 2]) {
        self.cancel(0..done[0].min(done[1]));
        let first_owed = self.owed.first().map_or(OPEN, |owed| owed.start);
        for (settled, done) in self.settled.iter_mut().zip(done) {
            // A number that says no more than the ranges do isn't stored.
            *settled = Some(done.max(*settled)).filter(|settled| *settled > first_owed).unwrap_or(0);
        }
    }

    pub fn cancel(&mut self, gone: Range<u64>) {
        subtract(&mut self.owed, &gone);
    }
}

pub(in crate::gateway) fn subtract(ranges: &mut Vec<Range<u64>>, gone: &Range<u64>) {
    if !gone.is_empty() {
        let rest = ranges
            .iter()
            .flat_map(|range| [range.start..range.end.min(gone.start), range.start.max(gone.end)..range.end]);
        *ranges = rest.filter(|range| !range.is_empty()).collect();
    }
}

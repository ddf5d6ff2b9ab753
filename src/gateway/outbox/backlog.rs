//! An operator's access to the outbox: listing, retrying and dropping waiting records and dead letters, a page at a
//! time.

use serde::{Deserialize, Serialize};

use super::{Outbox, dead_letter_prefix};
use crate::engine::Page;
use crate::gateway::Gateway;
use crate::gateway::durable::Durable;
use crate::gateway::schema::{DeadLetter, Dropped, OutboxEntry};
use crate::model::record::Publication;
use crate::model::time::Wall;
use crate::storage::{Key, Result, Rows, Space};

/// The most records that a page looks at.
const PAGE_RECORDS: usize = 1024;
/// The most bytes of records that a page looks at.
const PAGE_BYTES: usize = 256 << 10;

/// Selects a sink's waiting records, or its dead letters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordSelector {
    pub sink: String,
    pub is_dead_letter: bool,
    /// Records with this sequence number or a later one are left alone.
    pub before: u64,
}

pub struct Waiting {
    pub at: Wall,
    /// The record as JSON.
    pub record: String,
    /// Why upstream refused the record, if it is a dead letter.
    pub reason: Option<String>,
}

/// How far a sink is behind, counting the records in between that are for other sinks.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    pub bytes: u64,
    pub oldest: Option<Wall>,
}

struct Found {
    sequence: u64,
    entry: OutboxEntry,
    reason: Option<String>,
}

impl Durable {
    fn find(&self, selector: &RecordSelector, from: u64) -> Result<Page<Found, u64>> {
        let mut page = Page { items: Vec::new(), next: None };
        let mut seen_records = 0;
        let mut seen_bytes = 0;
        let cursor = self.outbox.state.cursors.iter().find(|cursor| cursor.sink == selector.sink);
        // Returns whether the page has room for more.
        let mut take = |found: Found| {
            seen_records += 1;
            seen_bytes += found.entry.record.len();
            if seen_records >= PAGE_RECORDS || seen_bytes >= PAGE_BYTES {
                page.next = Some(found.sequence + 1);
            }
            if found.reason.is_some() || cursor.is_some_and(|cursor| found.entry.is_for(cursor, found.sequence)) {
                page.items.push(found);
            }
            page.next.is_none()
        };
        if selector.is_dead_letter {
            let rows = &self.store as &dyn Rows;
            let prefix = dead_letter_prefix(&selector.sink);
            let mut from = from;
            while let Some(key) = rows.first_from(&prefix, &prefix.clone().number(from.cast_signed()))? {
                let sequence = key.after(&prefix).number()?.cast_unsigned();
                let Some(DeadLetter(reason, entry)) = rows.load(&key)? else { break };
                if sequence >= selector.before {
                    break;
                }
                let has_room = take(Found { sequence, entry, reason: Some(reason) });
                if !has_room {
                    break;
                }
                from = sequence + 1;
            }
            return Ok(page);
        }
        let Some(cursor) = cursor else { return Ok(page) };
        for owed in &cursor.owed {
            let range = owed.start.max(from)..owed.end.min(selector.before);
            if range.is_empty() {
                continue;
            }
            let mut has_room = true;
            Outbox::entries(&self.store, range, |sequence, entry| {
                has_room = take(Found { sequence, entry, reason: None });
                Ok(has_room)
            })?;
            if !has_room {
                break;
            }
        }
        Ok(page)
    }
}

impl Gateway {
    fn sink_index(&self, name: &str) -> Option<usize> {
        self.plan.sinks.iter().position(|sink| sink.name == name)
    }

    fn find(&self, selector: &RecordSelector, from: u64) -> Result<Page<Found, u64>> {
        // Delivered records stay owed until the next commit, so they are skipped here.
        let Some(sink) = self.sink_index(&selector.sink).filter(|_| !selector.is_dead_letter) else {
            return self.opened()?.find(selector, from);
        };
        let queue = &self.sink_queues[sink];
        let mut page = self.opened()?.find(selector, from.max(queue.done()))?;
        page.items.retain(|found| found.sequence >= queue.done_in(found.entry.lane()));
        Ok(page)
    }

    /// The names of the configured sinks and of removed sinks with records left, and the first uncommitted sequence
    /// number.
    pub fn outbox_sinks(&self) -> Result<(Vec<String>, u64)> {
        let Durable { outbox, store, .. } = self.opened()?;
        let mut names = Vec::from_iter(outbox.state.cursors.iter().map(|cursor| cursor.sink.clone()));
        let prefix = Key::new(Space::DeadLetter);
        let mut from = Key::new(Space::DeadLetter);
        while let Some(key) = (store as &dyn Rows).first_from(&prefix, &from)? {
            let name = key.after(&prefix).text()?.to_owned();
            from = dead_letter_prefix(&name).end();
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok((names, outbox.committed_head))
    }

    /// The backlog of a configured sink.
    pub fn backlog(&self, sink: usize) -> Result<Backlog> {
        let Durable { outbox, store, .. } = self.opened()?;
        outbox.backlog_from(store, sink, self.sink_queues.get(sink).map_or(0, |queue| queue.done()))
    }

    pub fn waiting(&self, selector: &RecordSelector, from: u64) -> Result<Page<Waiting, u64>> {
        let Page { items, next } = self.find(selector, from)?;
        let store = &self.opened()?.store;
        let show = |Found { entry, reason, .. }| {
            let Publication { origin, record } = entry.publication(store)?;
            Result::Ok(Waiting { at: entry.at, record: record.to_json(&origin)?, reason })
        };
        let mut shown = Vec::new();
        for found in items {
            if found.reason.is_some() || !found.entry.is_recut(store)? {
                shown.push(show(found)?);
            }
        }
        Ok(Page { items: shown, next })
    }

    /// Queues a page of dead letters again, for their sink alone. Returns their number, and where the next page starts.
    pub fn retry(&mut self, selector: &RecordSelector, from: u64) -> Result<(u64, Option<u64>)> {
        self.change_between_commits(|gateway| {
            let Page { items, next } = gateway.find(selector, from)?;
            let Some(Durable { outbox, store, engine, .. }) = &mut gateway.durable else { return Ok((0, None)) };
            let count = items.len() as u64;
            for Found { sequence, entry, .. } in items {
                store.delete(&dead_letter_prefix(&selector.sink).number(sequence.cast_signed()))?;
                let entry = entry.retried(&selector.sink, sequence, store)?;
                let sequence = engine.last_record() + 1;
                engine.skip_records(store, sequence)?;
                outbox.push(store, sequence, entry)?;
            }
            Ok((count, next))
        })
    }

    /// Drops a page of records, and returns the same as [`retry`](Self::retry). If the records were waiting, the sink's
    /// task must be replaced, since it holds some of them.
    pub fn drop_records(&mut self, selector: &RecordSelector, from: u64) -> Result<(u64, Option<u64>)> {
        let outcome = self.change_between_commits(|gateway| {
            let Page { items, next } = gateway.find(selector, from)?;
            let Some(Durable { outbox, store, .. }) = &mut gateway.durable else { return Ok((0, None)) };
            if selector.is_dead_letter {
                for found in &items {
                    store.delete(&dead_letter_prefix(&selector.sink).number(found.sequence.cast_signed()))?;
                }
            } else if let Some(cursor) = outbox.state.cursors.iter_mut().find(|cursor| cursor.sink == selector.sink) {
                let mut dropped = None;
                for Found { entry, .. } in &items {
                    dropped = Some(Dropped { records: 1, from: entry.at, to: entry.at }.and(dropped));
                }
                cursor.give_up(0..next.unwrap_or(selector.before), dropped);
            }
            Ok((items.len() as u64, next))
        });
        if !selector.is_dead_letter
            && let Some(sink) = self.sink_index(&selector.sink)
        {
            self.sink_queues[sink].restart(&self.plan.sinks[sink]);
        }
        outcome
    }

    /// Makes a change between two commits. The first commit stores what the sinks have reported.
    pub(in crate::gateway) fn change_between_commits<T>(
        &mut self,
        change: impl FnOnce(&mut Gateway) -> Result<T>,
    ) -> Result<T> {
        self.opened()?;
        if let Some(fault) = &mut self.fault {
            fault.compacted = None;
        }
        let outcome = self.commit().and_then(|()| change(self)).and_then(|done| self.commit().map(|()| done));
        outcome.or_else(|error| {
            let for_operator = std::io::Error::other(error.to_string());
            self.survive(Err(error))?;
            Err(for_operator.into())
        })
    }
}

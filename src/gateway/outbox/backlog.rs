//! An operator's way to the outbox: what waits or was set aside, and retrying or dropping it, a page at a time.

use serde::{Deserialize, Serialize};

use super::{Outbox, dead_letter_prefix};
use crate::engine::Page;
use crate::gateway::Gateway;
use crate::gateway::durable::Durable;
use crate::gateway::schema::{DeadLetter, Dropped, OutboxEntry};
use crate::model::record::Publication;
use crate::model::time::Wall;
use crate::storage::{Key, Result, Rows, Space};

/// The most records, and bytes of them, that a page looks at.
const PAGE: (usize, usize) = (1024, 256 << 10);

/// Which of a sink's records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordSelector {
    pub sink: String,
    pub is_dead_letter: bool,
    /// Later ones are left alone.
    pub before: u64,
}

pub struct Waiting {
    pub at: Wall,
    /// As JSON.
    pub record: String,
    /// Why it was set aside.
    pub reason: Option<String>,
}

/// How far a sink is behind, counting the records in between that are for others.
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
        let (mut page, mut seen) = (Page { items: Vec::new(), next: None }, (0, 0));
        let cursor = self.outbox.state.cursors.iter().find(|cursor| cursor.sink == selector.sink);
        let mut take = |found: Found| {
            seen = (seen.0 + 1, seen.1 + found.entry.record.len());
            page.next = (seen.0 >= PAGE.0 || seen.1 >= PAGE.1).then_some(found.sequence + 1);
            if found.reason.is_some() || cursor.is_some_and(|cursor| found.entry.is_for(cursor, found.sequence)) {
                page.items.push(found);
            }
            page.next.is_none()
        };
        if selector.is_dead_letter {
            let (rows, prefix, mut from) = (&self.store as &dyn Rows, dead_letter_prefix(&selector.sink), from);
            while let Some(key) = rows.first_from(&prefix, &prefix.clone().number(from.cast_signed()))? {
                let sequence = key.after(&prefix).number()?.cast_unsigned();
                let stored = rows.load(&key)?.filter(|_| sequence < selector.before);
                if !stored
                    .is_some_and(|DeadLetter(reason, entry)| take(Found { sequence, entry, reason: Some(reason) }))
                {
                    break;
                }
                from = sequence + 1;
            }
            return Ok(page);
        }
        let owed = cursor.into_iter().flat_map(|cursor| &cursor.owed);
        let mut goes_on = true;
        for range in owed.map(|range| range.start.max(from)..range.end.min(selector.before)) {
            if goes_on && !range.is_empty() {
                Outbox::entries(&self.store, range, |sequence, entry| {
                    goes_on = take(Found { sequence, entry, reason: None });
                    Ok(goes_on)
                })?;
            }
        }
        Ok(page)
    }
}

impl Gateway {
    fn sink_called(&self, name: &str) -> Option<usize> {
        self.plan.sinks.iter().position(|sink| sink.name == name)
    }

    fn find(&self, selector: &RecordSelector, from: u64) -> Result<Page<Found, u64>> {
        let sink = self.sink_called(&selector.sink);
        // What a sink has delivered stays owed until the next commit.
        let from = sink.filter(|_| !selector.is_dead_letter).map_or(from, |at| from.max(self.sink_queues[at].done));
        self.opened()?.find(selector, from)
    }

    /// The configured sinks, then removed ones that have records left, and the first number that is not committed.
    pub fn outbox_sinks(&self) -> Result<(Vec<String>, u64)> {
        let Durable { outbox, store, .. } = self.opened()?;
        let mut names = Vec::from_iter(outbox.state.cursors.iter().map(|cursor| cursor.sink.clone()));
        let (all, mut from) = (Key::new(Space::DeadLetter), Key::new(Space::DeadLetter));
        while let Some(key) = (store as &dyn Rows).first_from(&all, &from)? {
            let name = key.after(&all).text()?.to_owned();
            from = dead_letter_prefix(&name).end();
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok((names, outbox.committed_head))
    }

    /// Of a configured sink.
    pub fn backlog(&self, sink: usize) -> Result<Backlog> {
        let Durable { outbox, store, .. } = self.opened()?;
        outbox.backlog_from(store, sink, self.sink_queues.get(sink).map_or(0, |queue| queue.done))
    }

    pub fn waiting(&self, selector: &RecordSelector, from: u64) -> Result<Page<Waiting, u64>> {
        let (Page { items, next }, store) = (self.find(selector, from)?, &self.opened()?.store);
        let show = |Found { entry, reason, .. }| {
            let Publication { origin, record } = entry.publication(store)?;
            Ok(Waiting { at: entry.at, record: record.to_json(&origin)?, reason })
        };
        Ok(Page { items: items.into_iter().map(show).collect::<Result<_>>()?, next })
    }

    /// Queues a page of set-aside records again, for their sink alone. Returns their number, and where to go on.
    pub fn retry(&mut self, selector: &RecordSelector, from: u64) -> Result<(u64, Option<u64>)> {
        self.operate(|gateway| {
            let Page { items, next } = gateway.find(selector, from)?;
            let Some(Durable { outbox, store, engine, .. }) = &mut gateway.durable else { return Ok((0, None)) };
            let count = items.len() as u64;
            for Found { sequence, entry, .. } in items {
                store.delete(&dead_letter_prefix(&selector.sink).number(sequence.cast_signed()))?;
                let entry = entry.retried(&selector.sink, sequence, store)?;
                outbox.push(store, engine.take_sequence(), entry)?;
            }
            Ok((count, next))
        })
    }

    /// The same for giving records up. If they were waiting, the sink's task must be replaced, since it holds some.
    pub fn drop_records(&mut self, selector: &RecordSelector, from: u64) -> Result<(u64, Option<u64>)> {
        let outcome = self.operate(|gateway| {
            let Page { items, next } = gateway.find(selector, from)?;
            let Some(Durable { outbox, store, .. }) = &mut gateway.durable else { return Ok((0, None)) };
            if selector.is_dead_letter {
                let key = |found: &Found| dead_letter_prefix(&selector.sink).number(found.sequence.cast_signed());
                items.iter().try_for_each(|found| store.delete(&key(found)))?;
            } else if let Some(cursor) = outbox.state.cursors.iter_mut().find(|cursor| cursor.sink == selector.sink) {
                let each = items.iter().map(|found| Dropped { records: 1, from: found.entry.at, to: found.entry.at });
                cursor.give_up(0..next.unwrap_or(selector.before), each.reduce(|all, one| one.and(Some(all))));
            }
            Ok((items.len() as u64, next))
        });
        if let Some(sink) = self.sink_called(&selector.sink).filter(|_| !selector.is_dead_letter) {
            self.sink_queues[sink].restart(&self.plan.sinks[sink]);
        }
        outcome
    }

    /// Makes a change between two commits. The first settles what the sinks have reported.
    fn operate<T>(&mut self, change: impl FnOnce(&mut Gateway) -> Result<T>) -> Result<T> {
        self.opened()?;
        self.fault.iter_mut().for_each(|fault| fault.compacted = None);
        let outcome = self.commit().and_then(|()| change(self)).and_then(|done| self.commit().map(|()| done));
        outcome.or_else(|error| {
            let told = std::io::Error::other(error.to_string());
            self.survive(Err(error)).and(Err(told.into()))
        })
    }
}

//! The one queue of committed records, with a cursor for each sink.

pub(super) mod backlog;
pub(super) mod cursor;
mod delivery;
pub(super) mod sink_queue;

use std::collections::BTreeMap;
use std::ops::Range;

use backlog::Backlog;
use cursor::{Cursor, Dropped, subtract};
use serde::{Deserialize, Serialize};

use super::event::OutboundRecord;
use crate::model::record::correction::{Correction, correct};
use crate::model::record::{Body, Origin, Record, Unsynced, UnsyncedPeriod};
use crate::model::time::{Span, Wall};
use crate::plan::SinkPlan;
use crate::storage::redb::Store;
use crate::storage::{Key, Result, Rows, Space, codec};

/// Events that can be sent ahead of a backlog that waits for the clock. Further ones wait with it.
const MAX_AHEAD: usize = 256;

#[derive(Serialize, Deserialize)]
pub(in crate::gateway) struct OutboxEntry {
    /// The bytes of all entries before it, ever.
    offset: u64,
    pub at: Wall,
    kind: String,
    rule: String,
    key: String,
    pub json: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unsynced: Option<Unsynced>,
    /// It had been set aside by this sink, under this number, and is for no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry: Option<(String, u64)>,
}

impl OutboxEntry {
    pub fn is_for(&self, cursor: &Cursor, sequence: u64) -> bool {
        match &self.retry {
            Some((own, _)) => *own == cursor.sink,
            None => cursor.selection_at(sequence).takes(&self.kind, &self.rule),
        }
    }

    /// With the times that it would go out with now.
    pub fn corrected(self, rows: &dyn Rows) -> Result<OutboxEntry> {
        let json = correct(self.json, self.unsynced, |unsynced_period| rows.load(&correction_key(unsynced_period)))?;
        Ok(OutboxEntry { json, unsynced: None, ..self })
    }

    pub fn again_for(self, sink: &str, sequence: u64) -> OutboxEntry {
        OutboxEntry { retry: self.retry.or(Some((sink.into(), sequence))), ..self }
    }

    pub fn into_outbound(self, sequence: u64, ahead: bool, rows: &dyn Rows) -> Result<OutboundRecord> {
        let OutboxEntry { kind, rule, key, json, .. } = self.corrected(rows)?;
        Ok(OutboundRecord { sequence, ahead, kind, rule, key, json: json.into() })
    }
}

pub(in crate::gateway) fn dead_letter_prefix(sink: &str) -> Key {
    Key::new(Space::DeadLetter).text(sink)
}

fn correction_key(unsynced_period: UnsyncedPeriod) -> Key {
    Key::new(Space::Correction).number(unsynced_period.0.into())
}

/// How full the outbox was last said to be.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::gateway) enum FillLevel {
    #[default]
    Roomy,
    Filling,
    Full,
}

/// Records with unsynchronised times that no sink can have been handed, so that they may still be moved.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::gateway) struct Unsealed {
    pub from: u64,
    /// When the first of them was made.
    pub oldest: Option<Wall>,
    pub events: Vec<u64>,
    /// So many of those events may have been sent ahead.
    pub events_ahead: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::gateway) struct Outbox {
    /// One more than the sequence number of the last entry.
    pub head: u64,
    offset: u64,
    pub level: FillLevel,
    pub unsealed: Unsealed,
    /// Those of the plan's sinks come first, in its order.
    pub cursors: Vec<Cursor>,
    /// The offset of the oldest entry that a configured sink is owed.
    #[serde(skip)]
    floor: u64,
    #[serde(skip)]
    pub committed_head: u64,
    #[serde(skip)]
    saved: Vec<u8>,
}

impl Outbox {
    pub fn load(store: &mut Store, sinks: &[SinkPlan], removed_rules: &[&str]) -> Result<Outbox> {
        let mut outbox: Outbox = (store as &dyn Rows).load(&Key::new(Space::Outbox))?.unwrap_or_default();
        outbox.head = outbox.head.max(1);
        outbox.unsealed.from = outbox.unsealed.from.max(1);
        let mut removed = std::mem::take(&mut outbox.cursors);
        for sink in sinks {
            let kept = removed.iter().position(|cursor| cursor.sink == sink.name).map(|at| removed.remove(at));
            let mut cursor = kept.unwrap_or_else(|| Cursor::new(&sink.name));
            cursor.select(&sink.selection, removed_rules, outbox.head);
            outbox.cursors.push(cursor);
        }
        outbox.cursors.iter_mut().for_each(|cursor| cursor.set_active(true, outbox.head));
        removed.iter_mut().for_each(|cursor| cursor.set_active(false, outbox.head));
        outbox.cursors.extend(removed.into_iter().filter(|cursor| !cursor.owed.is_empty()));
        outbox.measure(store)?;
        Ok(outbox)
    }

    /// Logs what waits for an operator.
    pub fn report_leftovers(&self, store: &Store) -> Result<()> {
        for cursor in &self.cursors {
            let (sink, mut waiting) = (&cursor.sink, 0);
            for range in cursor.owed.iter().filter(|_| cursor.start().is_none()) {
                store.records(range.clone(), |_, _| {
                    waiting += 1;
                    Ok(true)
                })?;
            }
            if waiting > 0 {
                tracing::warn!(
                    "sink `{sink}` was removed with {waiting} records undelivered; they are kept, and go out if a sink has that name again"
                );
            }
        }
        // A removed sink that is owed nothing has no cursor, so the rows themselves say whose they are.
        let (all, mut aside) = (Key::new(Space::DeadLetter), BTreeMap::<String, u64>::new());
        for key in (store as &dyn Rows).keys_under(&all) {
            *aside.entry(key?.after(&all).text()?.into()).or_default() += 1;
        }
        for (sink, count) in aside {
            tracing::warn!("sink `{sink}` has records set aside, which upstream would not take: {count}");
        }
        Ok(())
    }

    pub fn is_wanted(&self, kind: &str, rule: &str) -> bool {
        self.cursors.iter().any(|cursor| cursor.start().is_some() && cursor.selection_at(self.head).takes(kind, rule))
    }

    pub fn push(&mut self, store: &mut Store, sequence: u64, entry: OutboxEntry) -> Result<()> {
        let entry = codec::encode(&OutboxEntry { offset: self.offset, ..entry })?;
        (self.head, self.offset) = (sequence + 1, self.offset + entry.len() as u64);
        store.append(sequence, entry);
        Ok(())
    }

    pub fn append(&mut self, store: &mut Store, record: &Record, origin: &Origin) -> Result<()> {
        let (rule, key) = record.body.address();
        let entry = OutboxEntry {
            offset: 0,
            at: record.at,
            kind: record.body.kind().into(),
            rule: rule.into(),
            key: key.into(),
            json: record.to_json(origin)?,
            unsynced: record.unsynced,
            retry: None,
        };
        self.push(store, record.sequence, entry)?;
        let unsealed = &mut self.unsealed;
        unsealed.oldest = unsealed.oldest.or(record.unsynced.map(|_| record.at));
        if matches!(record.body, Body::Event(_)) && unsealed.oldest.is_some() && unsealed.events.len() < MAX_AHEAD {
            unsealed.events.push(record.sequence);
        }
        Ok(())
    }

    /// Once this is committed, every record so far may be handed to a sink, and no later correction moves it.
    pub fn seal(&mut self) {
        if self.unsealed.oldest.is_some() {
            self.unsealed = Unsealed { from: self.head, ..Unsealed::default() };
        }
    }

    pub fn correct(&self, rows: &mut dyn Rows, unsynced_period: UnsyncedPeriod, step: Span) -> Result<()> {
        let Unsealed { from, events, events_ahead, .. } = &self.unsealed;
        let except = events.iter().copied().take(*events_ahead).collect();
        rows.save(&correction_key(unsynced_period), &Correction { unsynced_period, step, from: *from, except })
    }

    /// Shows `visit` the committed entries in a range, for as long as it answers true.
    pub fn entries(
        store: &Store,
        range: Range<u64>,
        mut visit: impl FnMut(u64, OutboxEntry) -> Result<bool>,
    ) -> Result<()> {
        store.records(range, |sequence, bytes| visit(sequence, codec::decode(bytes)?))
    }

    /// Moves a record out of a sink's way, and keeps it. Returns its first number, and its type, rule and key.
    pub fn set_aside(
        &self,
        store: &mut Store,
        sink: usize,
        sequence: u64,
        reason: &str,
    ) -> Result<Option<(u64, [String; 3])>> {
        let Some(cursor) = self.cursors.get(sink).filter(|cursor| cursor.owes(sequence)) else { return Ok(None) };
        let mut found = None;
        Outbox::entries(store, sequence..sequence + 1, |_, entry| Ok(found.replace(entry).is_none()))?;
        let Some(entry) = found else { return Ok(None) };
        let key = dead_letter_prefix(&cursor.sink).number(sequence.cast_signed());
        (store as &mut dyn Rows).save(&key, &(reason, &entry))?;
        Ok(Some((entry.retry.map_or(sequence, |(_, first)| first), [entry.kind, entry.rule, entry.key])))
    }

    /// Cancels a sink's oldest records from `from` on, until no more than `keep` bytes are left.
    pub fn drop_oldest(&mut self, store: &Store, sink: usize, from: u64, keep: u64) -> Result<Option<Dropped>> {
        let Some(cursor) = self.cursors.get_mut(sink) else { return Ok(None) };
        let from = from.max(cursor.start().unwrap_or(self.head));
        let (mut end, mut dropped) = (from, None);
        Outbox::entries(store, from..u64::MAX, |sequence, entry| {
            let is_excess = self.offset - entry.offset > keep;
            if is_excess {
                end = sequence + 1;
                if entry.is_for(cursor, sequence) {
                    dropped = Some(Dropped { records: 1, from: entry.at, to: entry.at }.and(dropped));
                }
            }
            Ok(is_excess)
        })?;
        cursor.give_up(from..end, dropped);
        Ok(dropped)
    }

    /// The bytes that count towards the limit for one sink: not those from before it was once removed, and not those
    /// that it holds from before a drop. All entries must be committed.
    pub fn backlog_of(&self, store: &Store, sink: usize) -> Result<u64> {
        let start = self.cursors.get(sink).and_then(Cursor::start);
        start.map_or(Ok(0), |start| self.extent(store, start..u64::MAX).map(|backlog| backlog.bytes))
    }

    /// All that a sink is owed from `done` on.
    pub fn backlog_from(&self, store: &Store, sink: usize, done: u64) -> Result<Backlog> {
        let mut owed = self.cursors.get(sink).into_iter().flat_map(|cursor| &cursor.owed);
        owed.try_fold(Backlog::default(), |all, range| {
            let own = self.extent(store, range.start.max(done).min(range.end)..range.end)?;
            Ok(Backlog { bytes: all.bytes + own.bytes, oldest: all.oldest.or(own.oldest) })
        })
    }

    fn extent(&self, store: &Store, range: Range<u64>) -> Result<Backlog> {
        let (mut backlog, mut end) = (Backlog::default(), self.offset);
        if range.end < self.head
            && let Some(last) = store.last_record(range.clone())?
        {
            end = codec::decode::<OutboxEntry>(&last)?.offset + last.len() as u64;
        }
        Outbox::entries(store, range, |_, entry| {
            backlog = Backlog { bytes: end - entry.offset, oldest: Some(entry.at) };
            Ok(false)
        })?;
        Ok(backlog)
    }

    /// Takes note of where the cursors stand. All entries must be committed.
    pub fn measure(&mut self, store: &Store) -> Result<()> {
        let longest = (0..self.cursors.len())
            .try_fold(0, |longest, sink| self.backlog_of(store, sink).map(|own| own.max(longest)))?;
        (self.floor, self.committed_head) = (self.offset - longest, self.head);
        Ok(())
    }

    /// The bytes that the slowest configured sink is behind.
    pub fn backlog(&self) -> u64 {
        self.offset - self.floor
    }

    /// The records that no sink is owed.
    pub fn unwanted(&self) -> Vec<Range<u64>> {
        let mut unwanted = Vec::from_iter(Some(0..self.head));
        self.cursors.iter().flat_map(|cursor| &cursor.owed).for_each(|owed| subtract(&mut unwanted, owed));
        unwanted
    }

    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let encoded = codec::encode(self)?;
        if encoded != self.saved {
            rows.put(&Key::new(Space::Outbox), encoded.clone());
            self.saved = encoded;
        }
        Ok(())
    }
}

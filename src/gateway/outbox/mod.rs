//! The one queue of committed records, with a cursor for each sink.

pub(super) mod backlog;
pub(super) mod cursor;
mod delivery;
mod entry;
mod lane;
mod latest;
pub(super) mod sink_queue;

use std::collections::BTreeMap;
use std::ops::Range;

use backlog::Backlog;
use cursor::subtract;
use latest::Latest;

use super::Lane;
use super::schema::{Correctable, Cursor, DeadLetter, Dropped, OutboxEntry, OutboxState, StoredCorrection};
use crate::model::record::{Body, Correction, Publication, Record, Unsynced, UnsyncedPeriod};
use crate::model::time::{EventTime, Span, Wall};
use crate::plan::SinkPlan;
use crate::storage::Store;
use crate::storage::{Key, Result, Rows, Space, codec};

/// The most events that can be sent ahead of a backlog that waits for the clock. Further events wait in the backlog.
const MAX_AHEAD: usize = 256;

pub(in crate::gateway) fn dead_letter_prefix(sink: &str) -> Key {
    Key::new(Space::DeadLetter).text(sink)
}

fn correction_key(unsynced_period: UnsyncedPeriod) -> Key {
    Key::new(Space::Correction).number(unsynced_period.0.into())
}

pub(in crate::gateway) struct Outbox {
    pub state: OutboxState,
    /// The offset of the oldest entry that a configured sink is owed.
    floor: u64,
    /// The value of `state.head` at the last commit.
    pub committed_head: u64,
    /// The value of `state.head` when the store was opened.
    opened_head: u64,
    latest: Latest,
    /// The state as it was last written.
    saved: Vec<u8>,
}

impl Outbox {
    /// The outbox as of the last commit. `sinks` are owed all its records if damage has cost the cursors.
    pub fn recover(store: &mut Store, sinks: &[SinkPlan]) -> Result<Outbox> {
        let stored = (store as &dyn Rows).load(&Key::new(Space::Outbox))?;
        let mut state: OutboxState = stored.unwrap_or_else(|| {
            let owed_all = |sink: &SinkPlan| {
                let mut cursor = Cursor::new(&sink.name);
                cursor.select(&sink.selection, &[], 0);
                cursor.activate(1);
                cursor
            };
            OutboxState { cursors: sinks.iter().map(owed_all).collect(), ..OutboxState::default() }
        });
        state.head = state.head.max(1);
        state.correctable.from = state.correctable.from.max(1);
        let mut outbox =
            Outbox { state, floor: 0, committed_head: 0, opened_head: 0, latest: Latest::of(sinks), saved: Vec::new() };
        // Parts can be newer than the rows, after damage or a restore.
        if let Some((sequence, last)) = store.records.last(outbox.state.head..u64::MAX)? {
            outbox.state.head = sequence + 1;
            outbox.state.offset = codec::decode::<OutboxEntry>(&last)?.offset + last.len() as u64;
        }
        outbox.state.head = outbox.state.head.max(store.records.sealed_end());
        outbox.opened_head = outbox.state.head;
        store.load_records(outbox.state.head, &outbox.unwanted())?;
        Ok(outbox)
    }

    /// Fits the cursors to the sinks of a plan.
    pub fn arrange(&mut self, store: &Store, sinks: &[SinkPlan], removed_rules: &[&str]) -> Result<()> {
        self.latest = Latest::of(sinks);
        let OutboxState { cursors, head, .. } = &mut self.state;
        let mut removed = std::mem::take(cursors);
        for sink in sinks {
            let mut cursor = match removed.iter().position(|cursor| cursor.sink == sink.name) {
                Some(index) => removed.remove(index),
                None => Cursor::new(&sink.name),
            };
            cursor.select(&sink.selection, removed_rules, *head);
            cursor.activate(*head);
            cursors.push(cursor);
        }
        for cursor in &mut removed {
            cursor.deactivate(*head);
        }
        cursors.extend(removed.into_iter().filter(|cursor| !cursor.owed.is_empty()));
        self.measure(store)
    }

    /// Logs the records that wait for an operator: the backlogs of removed sinks, and dead letters.
    pub fn report_leftovers(&self, store: &Store) -> Result<()> {
        let removed = self.state.cursors.iter().filter(|cursor| cursor.start().is_none());
        for cursor in removed {
            let sink = &cursor.sink;
            let mut waiting = 0;
            for range in &cursor.owed {
                store.records.each(range.clone(), |_, _| {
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
        // A removed sink that is owed nothing has no cursor, so the sinks' names are taken from the keys.
        let prefix = Key::new(Space::DeadLetter);
        let mut dead_letters = BTreeMap::<String, u64>::new();
        for key in (store as &dyn Rows).keys_under(&prefix) {
            *dead_letters.entry(key?.after(&prefix).text()?.into()).or_default() += 1;
        }
        for (sink, count) in dead_letters {
            tracing::warn!("sink `{sink}` has records set aside, which upstream would not take: {count}");
        }
        Ok(())
    }

    /// Whether a new record belongs in the outbox. An event always does, since a cursor may wait for it.
    pub fn keeps(&self, Record { body, .. }: &Record) -> bool {
        let takes =
            |cursor: &Cursor| cursor.start().is_some() && cursor.selection.0.takes(body.kind(), body.address().0);
        matches!(body, Body::Event(_)) || self.state.cursors.iter().any(takes)
    }

    pub fn push(&mut self, store: &mut Store, sequence: u64, entry: OutboxEntry) -> Result<()> {
        let is_urgent = entry.lane() == Lane::Events;
        let entry = codec::encode(&OutboxEntry { offset: self.state.offset, ..entry })?;
        self.state.head = sequence + 1;
        self.state.offset += entry.len() as u64;
        store.records.append(sequence, is_urgent, &entry);
        Ok(())
    }

    pub fn append(&mut self, store: &mut Store, publication: Publication, mark: Option<Unsynced>) -> Result<()> {
        let Record { sequence, at, ref body, .. } = publication.record;
        let correctable = &mut self.state.correctable;
        if let Some(mark) = mark {
            if correctable.oldest.is_none() {
                correctable.oldest = Some(at);
                correctable.oldest_in = mark.made_in;
            }
            correctable.periods.0 = correctable.periods.0.max(Some(mark.unsynced_period));
        }
        if matches!(body, Body::Event(_)) && correctable.oldest.is_some() && correctable.events.len() < MAX_AHEAD {
            correctable.events.push(sequence);
        }
        self.latest.note(store, &publication.record)?;
        self.push(store, sequence, OutboxEntry::new(publication, mark)?)
    }

    /// Once this is committed, every record so far may be handed to a sink, and no later correction changes its
    /// times.
    pub fn freeze_times(&mut self) {
        if self.state.correctable.oldest.is_some() {
            let (latest, _) = self.state.correctable.periods;
            self.state.correctable =
                Correctable { from: self.state.head, periods: (latest, latest), ..Correctable::default() };
        }
    }

    /// Whether a clock correction could still change the entry's times.
    fn is_correctable(&self, sequence: u64, entry: &OutboxEntry) -> bool {
        let Correctable { from, events, events_ahead, .. } = &self.state.correctable;
        entry.mark.is_some() && sequence >= *from && !events.iter().take(*events_ahead).any(|event| *event == sequence)
    }

    /// A time by the clock of an unsynced period, such that no record of that period which was made later can have
    /// left.
    pub fn sent_until(&self, period: UnsyncedPeriod) -> Option<EventTime> {
        let Correctable { oldest, oldest_in, periods: (_, frozen), .. } = self.state.correctable;
        if frozen < Some(period) {
            Some(EventTime::MIN)
        } else {
            oldest.filter(|_| oldest_in == Some(period)).map(Wall::as_event_time)
        }
    }

    /// Stores a step of the clock, which is applied to the correctable records as they are read.
    pub fn correct(
        &self,
        rows: &mut dyn Rows,
        unsynced_period: UnsyncedPeriod,
        step: Span,
        recut: Vec<String>,
    ) -> Result<()> {
        let Correctable { from, events, events_ahead, .. } = &self.state.correctable;
        let except = events.iter().copied().take(*events_ahead).collect();
        rows.save(
            &correction_key(unsynced_period),
            &StoredCorrection(Correction { unsynced_period, step, from: *from, except, recut }),
        )
    }

    /// Calls `visit` with each committed entry in a range, until it returns false.
    pub fn entries(
        store: &Store,
        range: Range<u64>,
        mut visit: impl FnMut(u64, OutboxEntry) -> Result<bool>,
    ) -> Result<()> {
        store.records.each(range, |sequence, bytes| visit(sequence, codec::decode(bytes)?))
    }

    /// A committed entry, if the sink is still owed it.
    pub fn owed_entry(&self, store: &Store, sink: usize, sequence: u64) -> Result<Option<OutboxEntry>> {
        let Some(cursor) = self.state.cursors.get(sink).filter(|cursor| cursor.owes(sequence)) else { return Ok(None) };
        let Some((_, bytes)) = store.records.last(sequence..sequence + 1)? else { return Ok(None) };
        Ok(Some(codec::decode::<OutboxEntry>(&bytes)?).filter(|entry| entry.is_for(cursor, sequence)))
    }

    /// Stores a record that upstream has refused as a dead letter, and returns the record.
    pub fn add_dead_letter(
        &self,
        store: &mut Store,
        sink: usize,
        sequence: u64,
        reason: &str,
    ) -> Result<Option<Publication>> {
        let Some(entry) = self.owed_entry(store, sink, sequence)? else { return Ok(None) };
        let Some(cursor) = self.state.cursors.get(sink) else { return Ok(None) };
        let publication = entry.publication(store)?;
        let key = dead_letter_prefix(&cursor.sink).number(sequence.cast_signed());
        (store as &mut dyn Rows).save(&key, &DeadLetter(reason.into(), entry))?;
        Ok(Some(publication))
    }

    /// Cancels a sink's oldest records from `from` on, until no more than `keep` bytes are left.
    pub fn drop_oldest(&mut self, store: &Store, sink: usize, from: u64, keep: u64) -> Result<Option<Dropped>> {
        let Some(cursor) = self.state.cursors.get_mut(sink) else { return Ok(None) };
        let from = from.max(cursor.start().unwrap_or(self.state.head));
        let mut end = from;
        let mut dropped = None;
        Outbox::entries(store, from..u64::MAX, |sequence, entry| {
            if self.state.offset.saturating_sub(entry.offset) <= keep {
                return Ok(false);
            }
            end = sequence + 1;
            if entry.is_for(cursor, sequence) {
                dropped = Some(Dropped { records: 1, from: entry.at, to: entry.at }.and(dropped));
            }
            Ok(true)
        })?;
        cursor.give_up(from..end, dropped);
        Ok(dropped)
    }

    /// The bytes that count towards the limit for one sink. Records from before the sink was once removed don't count,
    /// nor do the records that it holds from before a drop. All entries must be committed.
    pub fn backlog_of(&self, store: &Store, sink: usize) -> Result<u64> {
        let Some(start) = self.state.cursors.get(sink).and_then(Cursor::start) else { return Ok(0) };
        Ok(self.extent(store, start..u64::MAX)?.bytes)
    }

    /// The whole backlog of a sink, from the sequence number `done` on.
    pub fn backlog_from(&self, store: &Store, sink: usize, done: u64) -> Result<Backlog> {
        let mut total = Backlog::default();
        let Some(cursor) = self.state.cursors.get(sink) else { return Ok(total) };
        for range in &cursor.owed {
            let part = self.extent(store, range.start.max(done).min(range.end)..range.end)?;
            total.bytes += part.bytes;
            total.oldest = total.oldest.or(part.oldest);
        }
        Ok(total)
    }

    fn extent(&self, store: &Store, range: Range<u64>) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        let mut end = self.state.offset;
        if range.end < self.state.head
            && let Some((_, last)) = store.records.last(range.clone())?
        {
            end = codec::decode::<OutboxEntry>(&last)?.offset + last.len() as u64;
        }
        Outbox::entries(store, range, |_, entry| {
            backlog = Backlog { bytes: end.saturating_sub(entry.offset), oldest: Some(entry.at) };
            Ok(false)
        })?;
        Ok(backlog)
    }

    /// Updates `floor` and `committed_head`. All entries must be committed.
    pub fn measure(&mut self, store: &Store) -> Result<()> {
        let mut longest = 0;
        for sink in 0..self.state.cursors.len() {
            longest = longest.max(self.backlog_of(store, sink)?);
        }
        self.floor = self.state.offset - longest;
        self.committed_head = self.state.head;
        Ok(())
    }

    /// The bytes that the slowest configured sink is behind.
    pub fn backlog(&self) -> u64 {
        self.state.offset - self.floor
    }

    /// The records that no sink is owed.
    pub fn unwanted(&self) -> Vec<Range<u64>> {
        let mut unwanted = Vec::from_iter(Some(0..self.state.head));
        for owed in self.state.cursors.iter().flat_map(|cursor| &cursor.owed) {
            subtract(&mut unwanted, owed);
        }
        unwanted
    }

    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let encoded = codec::encode(&self.state)?;
        if encoded != self.saved {
            rows.put(&Key::new(Space::Outbox), encoded.clone());
            self.saved = encoded;
        }
        Ok(())
    }
}

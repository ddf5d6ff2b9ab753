//! Reads one lane of a sink's records from the outbox, and knows which of them the sink holds.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Outbox;
use super::latest::{self, Standing};
use crate::gateway::schema::{Cursor, OutboxEntry};
use crate::gateway::{Lane, OutboundRecord};
use crate::model::record::Publication;
use crate::model::time::Moment;
use crate::plan::Sending;
use crate::storage::{Result, Store, codec};

/// The most records for other sinks that are passed over at a time.
pub(super) const MAX_SKIPPED: usize = 4096;
/// Passing over an event may take a block to be read, so it counts as this many records.
const EVENT_COST: usize = 32;
/// The most records that a sink holds of a lane, unless its batches need more.
const MAX_HELD_RECORDS: usize = 512;
/// The most bytes of those records, unless its batches need more.
const MAX_HELD_BYTES: usize = 256 << 10;

/// Where a sink's records come from.
#[derive(Clone, Copy)]
pub(in crate::gateway) struct Supply<'a> {
    pub outbox: &'a Outbox,
    pub store: &'a Store,
    pub cursor: &'a Cursor,
    pub now: Moment,
}

impl Supply<'_> {
    /// The record of an entry, unless it is stale for a sink with these settings.
    pub(super) fn fresh(
        &self,
        sequence: u64,
        entry: &OutboxEntry,
        sending: &Sending,
    ) -> Result<Option<OutboundRecord>> {
        let publication = entry.publication(self.store)?;
        let record = &publication.record;
        let standing =
            if sending.needs_latest() { latest::standing(self.store, record, sending)? } else { Standing::Present };
        if sending.keeps_latest && standing != Standing::Present || sending.drops_stale() && record.body.is_late_event()
        {
            return Ok(None);
        }
        let expires = sending.max_age.map(|max_age| self.now.mono + (max_age - (self.now.wall - record.at).abs()));
        // A clock that isn't set doesn't know how long the power was off.
        let is_age_unknown = !self.now.synced && record.sequence < self.outbox.opened_head;
        if expires.is_some_and(|expires| expires < self.now.mono || is_age_unknown) {
            return Ok(None);
        }
        Ok(Some(OutboundRecord {
            expires,
            // A dead letter that is tried again comes after the record that has replaced it.
            is_past: standing == Standing::Past || standing == Standing::Replaced && entry.retry.is_some(),
            ..OutboundRecord::new(sequence, publication)?
        }))
    }
}

/// Why the reading of a lane ended.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stop {
    #[default]
    Supplied,
    /// There is more to pass over.
    Skipping,
    /// The next record is for the sink, which is disconnected.
    Parked,
    /// The next record can't be handed over until its times are frozen.
    Correctable,
}

struct Held {
    sequence: u64,
    bytes: usize,
    /// Present while a newer record could replace it.
    replaceable: Option<Arc<Publication>>,
}

#[derive(Default)]
pub(super) struct LaneReader {
    /// Absent for a sink that has all its records in one lane.
    lane: Option<Lane>,
    sending: Sending,
    /// The first sequence number that has been neither handed over nor passed over.
    pub handed: u64,
    held: VecDeque<Held>,
    held_bytes: usize,
    pub stop: Stop,
}

impl LaneReader {
    pub fn new(lane: Option<Lane>, sending: Sending) -> LaneReader {
        LaneReader { lane, sending, ..LaneReader::default() }
    }

    pub fn reads(&self, lane: Lane) -> bool {
        self.lane.is_none_or(|own| own == lane)
    }

    /// The first sequence number that the sink has not reported on.
    pub fn done(&self) -> u64 {
        self.held.front().map_or(self.handed, |held| held.sequence)
    }

    pub fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// If the sink holds this record, it is done with it and with all before it. Returns their number.
    pub fn settle(&mut self, sequence: u64) -> usize {
        let count = self.held.binary_search_by_key(&sequence, |held| held.sequence).map_or(0, |index| index + 1);
        self.held_bytes -= self.held.drain(..count).map(|held| held.bytes).sum::<usize>();
        count
    }

    /// Adds the held records that newer ones have replaced since the last call.
    pub fn find_replaced(&mut self, store: &Store, replaced: &mut Vec<u64>) -> Result<()> {
        for held in &mut self.held {
            if let Some(publication) = &held.replaceable
                && latest::standing(store, &publication.record, &self.sending)? != Standing::Present
            {
                held.replaceable = None;
                replaced.push(held.sequence);
            }
        }
        Ok(())
    }

    /// The most records and bytes that the sink may hold.
    fn limits(&self) -> (usize, usize) {
        let (count, bytes) = self.sending.batching.map_or((0, 0), |batch| (batch.count, batch.bytes));
        (MAX_HELD_RECORDS.max(2 * count), MAX_HELD_BYTES.max(2 * bytes))
    }

    /// Whether the sink holds few enough records to be handed more.
    pub fn is_low(&self) -> bool {
        let (max_records, max_bytes) = self.limits();
        // With at least two records, a sink can tell whether its broker hangs up only on the first.
        self.held.len() < 2 || self.held.len() <= max_records / 2 && self.held_bytes <= max_bytes / 2
    }

    /// Adds the next committed records to `records`, and counts the stale ones that it drops. They count as handed over
    /// even if an error follows.
    pub fn read(
        &mut self,
        supply: Supply,
        is_connected: bool,
        records: &mut Vec<OutboundRecord>,
        stale: &mut u64,
    ) -> Result<()> {
        let Supply { outbox, store, cursor, .. } = supply;
        let only_events = self.lane == Some(Lane::Events);
        let end = store.records.committed_end();
        let mut skipped = 0;
        self.stop = Stop::Supplied;
        for owed in &cursor.owed {
            let range = owed.start.max(self.handed)..owed.end.min(end);
            if range.is_empty() {
                continue;
            }
            let mut stop = None;
            store.records.each_of(range, only_events, |sequence, bytes| {
                let entry: OutboxEntry = codec::decode(bytes)?;
                if self.reads(entry.lane()) && entry.is_for(cursor, sequence) && !entry.is_recut(store)? {
                    if let Some(outbound) = supply.fresh(sequence, &entry, &self.sending)? {
                        stop = if !is_connected {
                            Some(Stop::Parked)
                        } else if outbox.is_correctable(sequence, &entry) {
                            Some(Stop::Correctable)
                        } else {
                            self.hand_over(outbound, records)
                        };
                        return Ok(stop.is_none());
                    }
                    *stale += 1;
                }
                self.handed = sequence + 1;
                skipped += if only_events { EVENT_COST } else { 1 };
                stop = (skipped >= MAX_SKIPPED).then_some(Stop::Skipping);
                Ok(stop.is_none())
            })?;
            if let Some(stop) = stop {
                self.stop = stop;
                return Ok(());
            }
        }
        self.handed = self.handed.max(end);
        Ok(())
    }

    fn hand_over(&mut self, outbound: OutboundRecord, records: &mut Vec<OutboundRecord>) -> Option<Stop> {
        let replaceable = self.sending.keeps_latest.then(|| outbound.publication.clone());
        self.held.push_back(Held { sequence: outbound.sequence, bytes: outbound.json.len(), replaceable });
        self.held_bytes += outbound.json.len();
        self.handed = outbound.sequence + 1;
        records.push(outbound);
        let (max_records, max_bytes) = self.limits();
        (self.held.len() >= max_records || self.held_bytes >= max_bytes).then_some(Stop::Supplied)
    }
}

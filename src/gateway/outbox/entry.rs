//! Conversions between a record and its entry in the outbox.

use super::correction_key;
use crate::gateway::Lane;
use crate::gateway::schema::{Cursor, OutboxEntry, StoredCorrection, StoredMark, StoredPublication};
use crate::model::record::{Publication, Record, Unsynced};
use crate::storage::{Result, Rows, codec};

impl OutboxEntry {
    /// The entry gets its offset when it joins the queue.
    pub fn new(publication: Publication, mark: Option<Unsynced>) -> Result<OutboxEntry> {
        let Record { at, body, .. } = &publication.record;
        Ok(OutboxEntry {
            offset: 0,
            at: *at,
            kind: body.kind().into(),
            rule: body.address().0.into(),
            record: codec::encode(&StoredPublication(publication))?.into(),
            mark: mark.map(StoredMark),
            retry: None,
        })
    }

    pub fn lane(&self) -> Lane {
        Lane::of(&self.kind)
    }

    /// Whether the sink has yet to get the entry, which is in a range that the sink is owed.
    pub fn is_for(&self, cursor: &Cursor, sequence: u64) -> bool {
        if sequence < cursor.settled[self.lane() as usize] {
            return false;
        }
        match &self.retry {
            Some((sink, _)) => *sink == cursor.sink,
            None => cursor.selection_at(sequence).takes(&self.kind, &self.rule),
        }
    }

    /// Whether the record is a window with wrong times, which has been cut again.
    pub fn is_recut(&self, rows: &dyn Rows) -> Result<bool> {
        let Some(StoredMark(mark)) = self.mark.filter(|_| ["window", "row"].contains(&&*self.kind)) else {
            return Ok(false);
        };
        let correction = rows.load(&correction_key(mark.unsynced_period))?;
        Ok(correction.is_some_and(|StoredCorrection(correction)| mark.is_recut(&self.rule, &correction)))
    }

    /// The record, with the clock corrections so far applied to its times.
    pub fn publication(&self, rows: &dyn Rows) -> Result<Publication> {
        let StoredPublication(mut publication) = codec::decode(&self.record)?;
        if let Some(StoredMark(mark)) = self.mark {
            let find = |period| {
                rows.load(&correction_key(period)).map(|stored| stored.map(|StoredCorrection(correction)| correction))
            };
            mark.correct(&mut publication.record, find)?;
        }
        Ok(publication)
    }

    /// The entry that sends a dead letter again, to its sink alone. No later clock correction changes its times.
    pub fn retried(self, sink: &str, sequence: u64, rows: &dyn Rows) -> Result<OutboxEntry> {
        let entry = OutboxEntry::new(self.publication(rows)?, None)?;
        Ok(OutboxEntry { at: self.at, retry: self.retry.or(Some((sink.into(), sequence))), ..entry })
    }
}

//! Keeps one sink supplied from the outbox. This state outlives a failed commit, as the sink's own queue does.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Outbox;
use crate::gateway::event::{OutboundRecord, Report};
use crate::gateway::schema::{Cursor, OutboxEntry};
use crate::model::time::{Mono, Span, Wall};
use crate::plan::SinkPlan;
use crate::storage::Result;
use crate::storage::Store;

/// The most records for other sinks that are passed over at a time.
const MAX_SKIPPED: usize = 4096;
/// The most records that a sink holds, unless its batches need more.
const MAX_HELD_RECORDS: usize = 512;
/// The most bytes of records that a sink holds, unless its batches need more.
const MAX_HELD_BYTES: usize = 256 << 10;
/// If unsynchronised records are older than this, a sink waits this long for the clock to be set.
const CLOCK_WAIT: Span = Span::MINUTE;

/// What a sink has done with its records since it was started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub delivered: u64,
    pub set_aside: u64,
}

#[derive(Default)]
pub(in crate::gateway) struct SinkQueue {
    max_records: usize,
    max_bytes: usize,
    pub is_connected: bool,
    pub has_more_to_skip: bool,
    /// The first sequence number that the sink has not been handed.
    pub handed: u64,
    /// The first sequence number that the sink has not reported on.
    pub done: u64,
    pub progress: Progress,
    /// The records that upstream has refused since the last commit, with the reasons.
    pub refused: Vec<(u64, String)>,
    /// Upstream's replies since the last commit.
    pub replies: Vec<(u64, serde_json::Value)>,
    /// The sequence number and size of each record that the sink holds.
    held: VecDeque<(u64, usize)>,
    held_bytes: usize,
    /// The sequence number of the last event that was handed over ahead of its turn.
    last_event_ahead: u64,
    wants_probe: bool,
    /// The number of probes that the sink has asked for since it last reported on a record.
    probes: u32,
    /// The sink is disconnected, and the next record is for it. Up to there, it still passes over other sinks' records.
    is_at_a_record: bool,
    /// Until when the sink waits for the gateway's clock to be set. Reconnecting doesn't restart the wait.
    waits_until: Option<Mono>,
}

/// What to do after offering an entry to a sink.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Continue,
    Stop,
    /// The entry can't be handed over until it is sealed.
    NeedsSeal,
}

impl SinkQueue {
    pub fn new(sink: &SinkPlan) -> SinkQueue {
        let mut max_records = MAX_HELD_RECORDS;
        let mut max_bytes = MAX_HELD_BYTES;
        if let Some(batch) = sink.target.batching() {
            max_records = max_records.max(2 * batch.count);
            max_bytes = max_bytes.max(2 * batch.bytes);
        }
        SinkQueue { max_records, max_bytes, ..SinkQueue::default() }
    }

    /// Resets the queue for a new task of the sink, which holds no records.
    pub fn restart(&mut self, sink: &SinkPlan) {
        *self = SinkQueue { progress: self.progress, ..SinkQueue::new(sink) };
    }

    pub fn note_committed(&mut self) {
        self.refused.clear();
        self.replies.clear();
    }

    /// Returns how many records the report settles.
    pub fn take_report(&mut self, report: Report) -> usize {
        let refused = usize::from(matches!(report, Report::Refused { .. }));
        let through = match report {
            Report::Connected(connected) => {
                self.is_connected = connected;
                return 0;
            }
            Report::WantsProbe => {
                self.wants_probe = true;
                self.probes = self.probes.wrapping_add(1);
                return 0;
            }
            Report::Delivered(sequence) => sequence,
            Report::Replied { sequence, body } => {
                self.replies.push((sequence, body));
                sequence
            }
            Report::Refused { sequence, reason } => {
                self.refused.push((sequence, reason));
                sequence
            }
        };
        self.done = self.done.max(through + 1);
        self.probes = 0;
        let settled = self.held.partition_point(|(sequence, _)| *sequence <= through);
        self.progress.delivered += settled.saturating_sub(refused) as u64;
        self.progress.set_aside += refused as u64;
        self.held_bytes -= self.held.drain(..settled).map(|(_, bytes)| bytes).sum::<usize>();
        self.note_skipped();
        settled
    }

    /// Advances `done`: every record before the first held record was either settled or not for this sink.
    fn note_skipped(&mut self) {
        self.done = self.done.max(self.held.front().map_or(self.handed, |(sequence, _)| *sequence));
    }

    /// A network that has just come up may soon set the clock, too. Returns whether a wait for the clock begins.
    pub fn consider_waiting(&mut self, outbox: &Outbox, is_unsynced: bool, now: Mono, wall: Wall) -> bool {
        let Some(oldest) = outbox.state.unsealed.oldest.filter(|_| is_unsynced) else {
            self.waits_until = None;
            return false;
        };
        if !self.is_connected || self.waits_until.is_some() {
            return false;
        }
        let is_worth_waiting = (wall - oldest).abs() > CLOCK_WAIT;
        self.waits_until = Some(if is_worth_waiting { now + CLOCK_WAIT } else { now });
        self.wait_ends(now).is_some()
    }

    pub fn wait_ends(&self, now: Mono) -> Option<Mono> {
        self.waits_until.filter(|until| self.is_connected && *until > now)
    }

    pub fn is_idle(&self) -> bool {
        !self.is_connected || self.held.is_empty()
    }

    /// Picks a probe: the newest record first, then each about twice as far back as the last. A long run of records
    /// that upstream won't take, for example because of their age, must not hide the records behind it.
    fn probe(&self, sink: usize, outbox: &Outbox, store: &Store) -> Result<Option<OutboundRecord>> {
        let (Some(cursor), Some((suspect, _))) = (outbox.state.cursors.get(sink), self.held.front()) else {
            return Ok(None);
        };
        let later_records = outbox.state.head.saturating_sub(suspect + 1);
        let reach = 1u64 << (self.probes.wrapping_sub(1) % (later_records.max(1).ilog2() + 1));
        let distance = reach + xxh3_64(&self.probes.to_le_bytes()) % reach;
        let from = outbox.state.head.saturating_sub(distance).max(suspect + 1);
        let mut found = None;
        let mut skipped = 0;
        Outbox::entries(store, from..u64::MAX, |sequence, entry| {
            if cursor.owes(sequence) && entry.is_for(cursor, sequence) && !outbox.is_unsealed(sequence, &entry) {
                found = Some(entry.into_outbound(sequence, true, store)?);
                return Ok(false);
            }
            skipped += 1;
            Ok(skipped < MAX_SKIPPED)
        })?;
        Ok(found)
    }

    /// Adds the sink's next committed records to `records`. They count as handed over even if an error follows. Stops
    /// at a record that must be sealed first, and returns whether a commit is needed to get further.
    pub fn refill(
        &mut self,
        sink: usize,
        outbox: &Outbox,
        store: &Store,
        now: Mono,
        records: &mut Vec<OutboundRecord>,
    ) -> Result<bool> {
        if std::mem::take(&mut self.wants_probe) {
            records.extend(self.probe(sink, outbox, store)?);
        }
        self.has_more_to_skip = false;
        if !self.is_low() {
            return Ok(false);
        }
        if !self.is_connected && self.is_at_a_record {
            return Ok(false);
        }
        let Some(cursor) = outbox.state.cursors.get(sink) else { return Ok(false) };
        let mut step = Step::Continue;
        let mut skipped = 0;
        for owed in &cursor.owed {
            let from = owed.start.max(self.handed);
            if from >= owed.end.min(outbox.state.head) {
                continue;
            }
            Outbox::entries(store, from..owed.end, |sequence, entry| {
                step = if entry.is_for(cursor, sequence) && !entry.is_recut(store)? {
                    self.hand_over(sequence, entry, outbox, store, records)?
                } else {
                    skipped += 1;
                    self.skip(sequence, skipped)
                };
                Ok(step == Step::Continue)
            })?;
            if step != Step::Continue {
                break;
            }
        }
        self.note_skipped();
        if step != Step::NeedsSeal {
            return Ok(false);
        }
        if self.wait_ends(now).is_none() {
            return Ok(true);
        }
        self.hand_events_ahead(cursor, outbox, store, records)
    }

    /// Whether the sink holds few enough records to be handed more.
    fn is_low(&self) -> bool {
        // With at least two records, a sink can tell whether its broker refuses only the first.
        if self.held.len() < 2 {
            return true;
        }
        self.held.len() <= self.max_records / 2 && self.held_bytes <= self.max_bytes / 2
    }

    /// Passes over an entry that is not for this sink. `skipped` counts such entries in this refill.
    fn skip(&mut self, sequence: u64, skipped: usize) -> Step {
        self.handed = sequence + 1;
        self.has_more_to_skip = skipped >= MAX_SKIPPED;
        if self.has_more_to_skip { Step::Stop } else { Step::Continue }
    }

    /// Adds an entry that is for this sink to `records`, if the sink can have the entry yet.
    fn hand_over(
        &mut self,
        sequence: u64,
        entry: OutboxEntry,
        outbox: &Outbox,
        store: &Store,
        records: &mut Vec<OutboundRecord>,
    ) -> Result<Step> {
        self.is_at_a_record = !self.is_connected;
        if !self.is_connected {
            return Ok(Step::Stop);
        }
        if outbox.is_unsealed(sequence, &entry) {
            return Ok(Step::NeedsSeal);
        }
        let outbound = entry.into_outbound(sequence, false, store)?;
        self.held.push_back((sequence, outbound.json.len()));
        self.held_bytes += outbound.json.len();
        self.handed = sequence + 1;
        records.push(outbound);
        let has_room = self.held.len() < self.max_records && self.held_bytes < self.max_bytes;
        Ok(if has_room { Step::Continue } else { Step::Stop })
    }

    /// Hands over the events that a commit has released ahead of a backlog that waits for the clock. Returns whether
    /// more events wait for such a commit.
    fn hand_events_ahead(
        &mut self,
        cursor: &Cursor,
        outbox: &Outbox,
        store: &Store,
        records: &mut Vec<OutboundRecord>,
    ) -> Result<bool> {
        let events = &outbox.state.unsealed.events;
        let released = outbox.state.unsealed.events_ahead;
        for &event in events.iter().take(released) {
            let was_handed = event < self.handed || event <= self.last_event_ahead;
            if was_handed || !cursor.owes(event) {
                continue;
            }
            Outbox::entries(store, event..event + 1, |_, entry| {
                if entry.is_for(cursor, event) {
                    records.push(entry.into_outbound(event, true, store)?);
                }
                Ok(false)
            })?;
            self.last_event_ahead = event;
        }
        Ok(released < events.len())
    }
}

//! Keeps one sink supplied from the outbox. It outlives a failed commit, as the sink's own queue does.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Outbox;
use crate::gateway::event::{OutboundRecord, Report};
use crate::model::time::{Mono, Span, Wall};
use crate::plan::SinkPlan;
use crate::storage::Result;
use crate::storage::redb::Store;

/// Records that a sink doesn't take are passed over so many at a time.
const SKIPPED: usize = 4096;
/// The most records, and bytes of them, that a sink holds, unless its batches are larger.
const HELD: (usize, usize) = (512, 256 << 10);
/// Unsynchronised records this old are worth waiting for the clock, and for this long.
const CLOCK_WAIT: Span = Span::MINUTE;

/// What a sink has done with its records since it was started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub delivered: u64,
    pub set_aside: u64,
}

#[derive(Default)]
pub(in crate::gateway) struct SinkQueue {
    most: (usize, usize),
    pub is_connected: bool,
    pub has_more_to_skip: bool,
    /// The first sequence number that the sink has not been handed.
    pub handed: u64,
    /// The first that it has not reported on.
    pub done: u64,
    pub progress: Progress,
    /// What it has refused since the last commit.
    pub refused: Vec<(u64, String)>,
    /// The replies that it has had since then.
    pub replies: Vec<(u64, serde_json::Value)>,
    /// Sequence numbers and sizes.
    held: VecDeque<(u64, usize)>,
    held_bytes: usize,
    /// The last event that it was handed ahead of its turn.
    ahead: u64,
    wants_probe: bool,
    /// How many it has asked for since upstream last took a record.
    probes: u32,
    /// The next record is for it. Until then, even a sink that is away passes over those that are not.
    is_at_a_record: bool,
    /// Until when it waits for the gateway's clock to be set. Reconnecting doesn't start the wait again.
    waits_until: Option<Mono>,
}

impl SinkQueue {
    pub fn new(sink: &SinkPlan) -> SinkQueue {
        let most =
            sink.target.batching().map_or(HELD, |batch| (HELD.0.max(2 * batch.count), HELD.1.max(2 * batch.bytes)));
        SinkQueue { most, ..SinkQueue::default() }
    }

    /// Its sink has a new task, which holds nothing.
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
                (self.wants_probe, self.probes) = (true, self.probes.wrapping_add(1));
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
        (self.done, self.probes) = (self.done.max(through + 1), 0);
        let settled = self.held.partition_point(|(sequence, _)| *sequence <= through);
        self.progress.delivered += settled.saturating_sub(refused) as u64;
        self.progress.set_aside += refused as u64;
        self.held_bytes -= self.held.drain(..settled).map(|(_, bytes)| bytes).sum::<usize>();
        self.note_skipped();
        settled
    }

    /// What lies before the first record that it holds was either delivered or not for it.
    fn note_skipped(&mut self) {
        self.done = self.done.max(self.held.front().map_or(self.handed, |(sequence, _)| *sequence));
    }

    /// A link that has just come up may be about to bring the time, too. Says whether a wait begins.
    pub fn consider_waiting(&mut self, outbox: &Outbox, is_unsynced: bool, now: Mono, wall: Wall) -> bool {
        let Some(oldest) = outbox.state.unsealed.oldest.filter(|_| is_unsynced) else {
            self.waits_until = None;
            return false;
        };
        let begins = self.is_connected && self.waits_until.is_none();
        if begins {
            self.waits_until = Some(if (wall - oldest).abs() > CLOCK_WAIT { now + CLOCK_WAIT } else { now });
        }
        begins && self.wait_ends(now).is_some()
    }

    pub fn wait_ends(&self, now: Mono) -> Option<Mono> {
        self.waits_until.filter(|until| self.is_connected && *until > now)
    }

    pub fn is_idle(&self) -> bool {
        !self.is_connected || self.held.is_empty()
    }

    /// The newest record first, and then others, each about twice as far back as the last. A long run of records that
    /// upstream won't take, as for their age, must not hide those behind it.
    fn probe(&self, sink: usize, outbox: &Outbox, store: &Store) -> Result<Option<OutboundRecord>> {
        let (Some(cursor), Some((suspect, _))) = (outbox.state.cursors.get(sink), self.held.front()) else {
            return Ok(None);
        };
        let (later, mut found, mut looked_at) = (outbox.state.head.saturating_sub(suspect + 1), None, 0);
        let reach = 1u64 << (self.probes.wrapping_sub(1) % (later.max(1).ilog2() + 1));
        let back = reach + xxh3_64(&self.probes.to_le_bytes()) % reach;
        Outbox::entries(
            store,
            outbox.state.head.saturating_sub(back).max(suspect + 1)..u64::MAX,
            |sequence, entry| {
                let may_move = entry.mark.is_some() && sequence >= outbox.state.unsealed.from;
                if cursor.owes(sequence) && entry.is_for(cursor, sequence) && !may_move {
                    found = Some(entry.into_outbound(sequence, true, store)?);
                }
                looked_at += 1;
                Ok(found.is_none() && looked_at < SKIPPED)
            },
        )?;
        Ok(found)
    }

    /// Adds the sink's next committed records to `records`. They count as handed, even if it then fails. It stops at
    /// one that must be sealed first, and says whether that needs a commit.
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
        let mut needs_seal = false;
        // With two at least, a sink can tell whether it is the first that its broker won't take.
        let is_low = self.held.len() < 2 || self.held.len() <= self.most.0 / 2 && self.held_bytes <= self.most.1 / 2;
        self.has_more_to_skip = false;
        let Some(cursor) =
            outbox.state.cursors.get(sink).filter(|_| is_low && (self.is_connected || !self.is_at_a_record))
        else {
            return Ok(false);
        };
        let (mut goes_on, mut skipped) = (true, 0);
        for owed in &cursor.owed {
            let from = owed.start.max(self.handed);
            if !goes_on || from >= owed.end.min(outbox.state.head) {
                continue;
            }
            Outbox::entries(store, from..owed.end, |sequence, entry| {
                if !entry.is_for(cursor, sequence) {
                    (self.handed, skipped) = (sequence + 1, skipped + 1);
                    (goes_on, self.has_more_to_skip) = (skipped < SKIPPED, skipped >= SKIPPED);
                    return Ok(goes_on);
                }
                (goes_on, self.is_at_a_record) = (self.is_connected, !self.is_connected);
                if !goes_on {
                    return Ok(false);
                }
                needs_seal = entry.mark.is_some() && sequence >= outbox.state.unsealed.from;
                if !needs_seal {
                    let outbound = entry.into_outbound(sequence, false, store)?;
                    self.held.push_back((sequence, outbound.json.len()));
                    (self.handed, self.held_bytes) = (sequence + 1, self.held_bytes + outbound.json.len());
                    records.push(outbound);
                }
                goes_on = !needs_seal && self.held.len() < self.most.0 && self.held_bytes < self.most.1;
                Ok(goes_on)
            })?;
        }
        self.note_skipped();
        if !needs_seal || self.wait_ends(now).is_none() {
            return Ok(needs_seal);
        }
        let (events, released) = (&outbox.state.unsealed.events, outbox.state.unsealed.events_ahead);
        for &event in events.iter().take(released).filter(|&&event| event >= self.handed && cursor.owes(event)) {
            if event > self.ahead {
                Outbox::entries(store, event..event + 1, |_, entry| {
                    if entry.is_for(cursor, event) {
                        records.push(entry.into_outbound(event, true, store)?);
                    }
                    Ok(false)
                })?;
                self.ahead = event;
            }
        }
        Ok(released < events.len())
    }
}

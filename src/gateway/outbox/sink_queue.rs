//! Keeps one sink supplied from the outbox. This state outlives a failed commit, as the sink's own queue does.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Outbox;
use super::lane::{LaneReader, MAX_SKIPPED, Stop, Supply};
use crate::gateway::{Handover, Lane, OutboundRecord, Report};
use crate::model::time::{Mono, Span, Wall};
use crate::plan::{Sending, SinkPlan};
use crate::storage::Result;

/// If unsynchronised records are older than this, a sink waits this long for the clock to be set.
const CLOCK_WAIT: Span = Span::MINUTE;

/// What a sink has done with its records since it was started.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    pub delivered: u64,
    pub set_aside: u64,
    /// Dropped by `max_age` or `keep`.
    pub stale: u64,
}

#[derive(Default)]
pub(in crate::gateway) struct SinkQueue {
    sending: Sending,
    /// The events come first, if they have a lane of their own.
    lanes: Vec<LaneReader>,
    pub is_connected: bool,
    pub progress: Progress,
    /// The records that upstream has refused since the last commit, with the reasons.
    pub refused: Vec<(u64, String)>,
    /// Upstream's replies since the last commit.
    pub replies: Vec<(u64, serde_json::Value)>,
    /// The refused record for which the sink has asked for a probe.
    suspect: Option<u64>,
    /// The number of probes that the sink has asked for since it last reported on a record.
    probes: u32,
    /// The outbox's committed head at the last refill.
    seen_head: u64,
    /// Until when the sink waits for the gateway's clock to be set. Reconnecting doesn't restart the wait.
    waits_until: Option<Mono>,
}

impl SinkQueue {
    pub fn new(sink: &SinkPlan) -> SinkQueue {
        let sending = sink.target.sending();
        let lanes = match sending {
            Some(sending) => Lane::BOTH.map(|lane| LaneReader::new(Some(lane), sending)).into(),
            None => vec![LaneReader::default()],
        };
        SinkQueue { sending: sending.unwrap_or_default(), lanes, ..SinkQueue::default() }
    }

    /// Resets the queue for a new task of the sink, which holds no records.
    pub fn restart(&mut self, sink: &SinkPlan) {
        *self = SinkQueue { progress: self.progress, ..SinkQueue::new(sink) };
    }

    pub fn note_committed(&mut self) {
        self.refused.clear();
        self.replies.clear();
    }

    /// The sink has reported on all its records below this sequence number.
    pub fn done(&self) -> u64 {
        self.lanes.iter().map(LaneReader::done).min().unwrap_or(0)
    }

    pub fn done_in(&self, lane: Lane) -> u64 {
        self.lanes.iter().find(|reader| reader.reads(lane)).map_or(0, LaneReader::done)
    }

    /// The first sequence number that the sink has not been handed, apart from events that have overtaken it.
    pub fn handed(&self) -> u64 {
        self.lanes.last().map_or(0, |reader| reader.handed)
    }

    pub fn has_more_to_skip(&self) -> bool {
        self.lanes.iter().any(|reader| reader.stop == Stop::Skipping)
    }

    pub fn is_idle(&self) -> bool {
        !self.is_connected || self.lanes.iter().all(LaneReader::is_empty)
    }

    /// Returns how many records the report settles.
    pub fn take_report(&mut self, report: Report) -> usize {
        let undelivered = usize::from(matches!(report, Report::Refused { .. } | Report::Stale(_)));
        let through = match report {
            Report::Connected(connected) => {
                self.is_connected = connected;
                return 0;
            }
            Report::WantsProbe(suspect) => {
                self.suspect = Some(suspect);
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
                self.progress.set_aside += 1;
                sequence
            }
            Report::Stale(sequence) => {
                self.progress.stale += 1;
                sequence
            }
        };
        self.probes = 0;
        let settled: usize = self.lanes.iter_mut().map(|reader| reader.settle(through)).sum();
        self.progress.delivered += settled.saturating_sub(undelivered) as u64;
        settled
    }

    /// A network that has just come up may soon set the clock, too. Returns whether a wait for the clock begins.
    pub fn consider_waiting(&mut self, outbox: &Outbox, is_unsynced: bool, now: Mono, wall: Wall) -> bool {
        let Some(oldest) = outbox.state.correctable.oldest.filter(|_| is_unsynced) else {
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

    /// Picks a probe: the newest record first, then each about twice as far back as the last. A long run of records
    /// that upstream won't take, for example because of their age, must not hide the records behind it.
    fn probe(&self, suspect: u64, supply: Supply) -> Result<Option<OutboundRecord>> {
        let Supply { outbox, store, cursor, .. } = supply;
        let oldest = self.done();
        let later_records = outbox.state.head.saturating_sub(oldest);
        let reach = 1u64 << (self.probes.wrapping_sub(1) % (later_records.max(1).ilog2() + 1));
        let distance = reach + xxh3_64(&self.probes.to_le_bytes()) % reach;
        let from = outbox.state.head.saturating_sub(distance).max(oldest);
        let mut found = None;
        let mut skipped = 0;
        // The second range has what the first lacks when the suspect is the newest record.
        for range in [from..u64::MAX, oldest..from] {
            if found.is_some() {
                break;
            }
            Outbox::entries(store, range, |sequence, entry| {
                let is_waiting =
                    cursor.owes(sequence) && entry.is_for(cursor, sequence) && sequence >= self.done_in(entry.lane());
                if is_waiting
                    && sequence != suspect
                    && !outbox.is_correctable(sequence, &entry)
                    && !entry.is_recut(store)?
                {
                    found = supply.fresh(sequence, &entry, &self.sending)?;
                }
                skipped += 1;
                Ok(found.is_none() && skipped < MAX_SKIPPED)
            })?;
        }
        Ok(found)
    }

    /// Adds what the sink has room for to `handovers`, where it counts as handed over even if an error follows. Returns
    /// whether a commit is needed to get further.
    pub fn refill(&mut self, supply: Supply, handovers: &mut Vec<Handover>) -> Result<bool> {
        if let Some(suspect) = self.suspect.take() {
            let probe = self.probe(suspect, supply);
            // The sink waits for an answer, also after an error.
            handovers.push(Handover::Probe(probe.as_ref().ok().cloned().flatten()));
            probe?;
        }
        let head = supply.outbox.committed_head;
        let may_have_stale = std::mem::replace(&mut self.seen_head, head) != head && self.sending.drops_stale();
        let mut replaced = Vec::new();
        let mut records = Vec::new();
        let outcome = self.lanes.iter_mut().try_for_each(|reader| {
            if may_have_stale {
                reader.find_replaced(supply.store, &mut replaced)?;
            }
            let stays_parked = reader.stop == Stop::Parked && !self.is_connected && !may_have_stale;
            if stays_parked || !reader.is_low() {
                return Ok(());
            }
            reader.read(supply, self.is_connected, &mut records, &mut self.progress.stale)
        });
        if !replaced.is_empty() {
            replaced.sort_unstable();
            handovers.push(Handover::Replaced(replaced));
        }
        if !records.is_empty() {
            handovers.push(Handover::Records(records));
        }
        outcome.map(|()| self.needs_freeze(supply))
    }

    /// While the sink waits for the clock, a commit freezes only the times of the events.
    fn needs_freeze(&self, supply: Supply) -> bool {
        let correctable = &supply.outbox.state.correctable;
        self.lanes.iter().any(|reader| reader.stop == Stop::Correctable)
            && (self.wait_ends(supply.now.mono).is_none() || correctable.events_ahead < correctable.events.len())
    }
}

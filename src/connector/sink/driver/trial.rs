//! Tells a record that upstream will never take from an upstream that takes nothing.
//!
//! A refusal may come from a wrong URL or topic, and a hang-up from the network. So a record is blamed only if it fails
//! right after upstream has taken another record, the *probe*.

use super::link::{Answer, Link, MessageId};
use super::queue::Message;
use super::{Driver, Output, Step};
use crate::gateway::{Lane, OutboundRecord, Report};
use crate::model::time::Mono;

/// A record becomes a dead letter after this many hang-ups that each followed an accepted probe, with no failed probe
/// between them. No lossy network is that regular.
const MAX_PROBED_HANG_UPS: u8 = 10;

/// What has happened to the first record of a lane. While there is any suspicion, that record is sent alone.
#[derive(Default, PartialEq)]
pub(super) struct Suspicion {
    /// Why upstream has refused it.
    pub refusal: Option<String>,
    hang_ups: u32,
    probed_hang_ups: u8,
}

impl Suspicion {
    pub fn exists(&self) -> bool {
        *self != Suspicion::default()
    }

    /// Counts a hang-up on this message, and returns whether that is enough to blame its record.
    pub fn count_hang_up(&mut self, message: &Message) -> bool {
        self.hang_ups = self.hang_ups.wrapping_add(1);
        self.probed_hang_ups += u8::from(message.follows_probe);
        self.probed_hang_ups >= MAX_PROBED_HANG_UPS
    }

    /// Upstream fails others too, which speaks for the record.
    fn note_failed_probe(&mut self) {
        self.hang_ups = self.hang_ups.wrapping_add(1);
        self.probed_hang_ups = 0;
    }
}

#[derive(Default)]
pub(super) enum Trial {
    #[default]
    None,
    /// The gateway has been asked for a probe.
    Asked,
    Offered(Option<OutboundRecord>),
    Probing(Probe),
    /// The last that upstream did was to take a probe for this lane's first record.
    Probed(Lane),
}

pub(super) struct Probe {
    pub id: MessageId,
    pub sent_at: Mono,
    lane: Lane,
    outbound: OutboundRecord,
    is_repeat: bool,
}

impl Driver {
    /// Sends a probe, or the suspect of a lane. Nothing may be in flight.
    pub(super) fn try_suspect(&mut self, lane: Lane, now: Mono, link: &mut impl Link) -> Step {
        let queue = &self.queues[lane as usize];
        let Some(suspect) = queue.waiting.front() else { return Step::Wait(None) };
        let is_refused = queue.suspicion.refusal.is_some();
        // After hang-ups only every other attempt has a probe, so that a network that carries one record per connection
        // still delivers.
        let wants_probe = is_refused || queue.suspicion.hang_ups >= 3 && !queue.suspicion.hang_ups.is_multiple_of(2);
        if !wants_probe || matches!(self.trial, Trial::Probed(probed) if probed == lane) {
            return self.send(lane, 1, now, link);
        }
        // Repeating a delivered record is harmless, though a server may refuse it as a duplicate.
        if let Some(taken) = self.last_taken.take() {
            return self.send_probe(lane, taken, true, now, link);
        }
        if !is_refused {
            return match self.later_record(lane, now) {
                Some(later) => self.send_probe(lane, later, false, now, link),
                None => self.send(lane, 1, now, link),
            };
        }
        match std::mem::take(&mut self.trial) {
            Trial::Offered(Some(later)) if !later.has_expired(now) => self.send_probe(lane, later, false, now, link),
            Trial::Offered(_) => {
                self.note_probe_failed(lane, false, now);
                Step::Again
            }
            _ => {
                self.outputs.push(Output::Report(Report::WantsProbe(suspect.outbound.sequence)));
                self.trial = Trial::Asked;
                Step::Wait(None)
            }
        }
    }

    /// The last resort after hang-ups is a record out of its turn. It goes sooner if the suspect's size could be the
    /// cause.
    fn later_record(&self, lane: Lane, now: Mono) -> Option<OutboundRecord> {
        let queue = &self.queues[lane as usize];
        let suspect = &queue.waiting.front()?.outbound;
        let size = |outbound: &OutboundRecord| outbound.json.len() + outbound.body().address().1.len();
        let fresh = self.queues.iter().flat_map(|queue| &queue.waiting).filter(|item| !item.is_stale(now));
        let others = fresh.map(|item| &item.outbound).filter(|outbound| outbound.sequence != suspect.sequence);
        let smallest = others.min_by_key(|outbound| (size(outbound), outbound.body().key() == suspect.body().key()))?;
        let min_hang_ups = if size(smallest) < size(suspect) * 4 / 5 { 5 } else { 9 };
        (queue.suspicion.hang_ups >= min_hang_ups).then(|| smallest.clone())
    }

    fn send_probe(
        &mut self,
        lane: Lane,
        outbound: OutboundRecord,
        is_repeat: bool,
        now: Mono,
        link: &mut impl Link,
    ) -> Step {
        self.last_id += 1;
        match link.send(self.last_id, &[&outbound], usize::MAX) {
            Ok(sent) if sent.packets > 0 => {
                self.pacer.note_sent(now, sent.packets);
                link.allow(self.flow.transfer_time(sent.bytes));
                self.trial = Trial::Probing(Probe { id: self.last_id, sent_at: now, lane, outbound, is_repeat });
            }
            _ => self.note_probe_failed(lane, is_repeat, now),
        }
        Step::Again
    }

    pub(super) fn take_probe_answer(&mut self, answer: Answer, now: Mono) {
        let Trial::Probing(probe) = std::mem::take(&mut self.trial) else { return };
        match answer {
            Answer::Taken(_) => {
                self.remember_taken(probe.outbound);
                self.backoff.reset();
                self.trial = Trial::Probed(probe.lane);
            }
            Answer::Refused(_) | Answer::Impossible(_) => self.note_probe_failed(probe.lane, probe.is_repeat, now),
            Answer::Busy(reason, retry_after) => self.hold_back(&reason, retry_after, now),
        }
    }

    /// After a repeat, a later record is tried at once. After that, the sink pauses and then begins again with the
    /// suspect.
    fn note_probe_failed(&mut self, lane: Lane, is_repeat: bool, now: Mono) {
        let suspicion = &mut self.queues[lane as usize].suspicion;
        if suspicion.refusal.is_none() {
            suspicion.note_failed_probe();
        } else if let Some(reason) = suspicion.refusal.take_if(|_| !is_repeat) {
            self.pause(format!("is paused, since it gets no record taken: {reason}"), None, now);
        }
    }

    /// Ends the trial, because its connection has ended.
    pub(super) fn interrupt_trial(&mut self, is_hang_up: bool) {
        if let Trial::Probing(probe) = std::mem::take(&mut self.trial) {
            if is_hang_up {
                self.queues[probe.lane as usize].suspicion.note_failed_probe();
            }
            if probe.is_repeat {
                self.last_taken = Some(probe.outbound);
            }
        }
    }

    /// A command or a state must not come again once it is stale, so it makes no probe.
    pub(super) fn remember_taken(&mut self, outbound: OutboundRecord) {
        self.last_taken = Some(outbound).filter(|_| !self.sending.drops_stale());
    }
}

//! What the driver makes of upstream's answers, and of a connection that fails.

use super::link::{Answer, Cause, Failure, Link, MessageId, Signal};
use super::queue::Message;
use super::trial::{Suspicion, Trial};
use super::{Connection, Driver, Output};
use crate::gateway::{Lane, Report};
use crate::model::time::{Mono, Span};
use crate::util::backoff::STABLE_AFTER;

const MAX_RETRY_AFTER: Span = Span::HOUR;
/// A sink counts as down once upstream has been busy this many times in a row, which takes a few seconds.
const MAX_BUSY_IN_A_ROW: u32 = 5;
/// It does so at once if upstream asks for a longer wait than this.
const LONG_WAIT: Span = Span::seconds(10);

impl Driver {
    pub fn hear(&mut self, signal: Signal, now: Mono, link: &mut impl Link) {
        match signal {
            Signal::Connected(terms) => {
                self.connection = Connection::Up(terms);
                self.connected_at = now;
                self.paused_until = Mono::MIN;
            }
            Signal::Answer(id, answer) => self.take_answer(id, answer, now),
            Signal::Pong => self.overdue.note_pong(now),
            Signal::Failed(failure) => self.fail(failure, now, link),
        }
    }

    fn take_answer(&mut self, id: MessageId, answer: Answer, now: Mono) {
        let Connection::Up(terms) = &self.connection else { return };
        let timeout = terms.timeout;
        self.want_records(true);
        if matches!(&self.trial, Trial::Probing(probe) if probe.id == id) {
            return self.take_probe_answer(answer, now);
        }
        for lane in Lane::BOTH {
            // A message that is to be sent again has lost its id, so its answer is passed over.
            let Some(message) = self.queues[lane as usize].unanswered(id) else { continue };
            self.overdue.note_answer(now - message.sent_at, now);
            if let Answer::Taken(_) = answer {
                self.flow.note_taken(message.load, now - message.sent_at, timeout);
                self.pacer.note_taken(now, message.packets);
            }
            message.answer = Some(answer);
            return self.settle(lane, now);
        }
    }

    /// Acts on the answers at the front of a lane.
    pub(super) fn settle(&mut self, lane: Lane, now: Mono) {
        while let Some((message, answer)) = self.queues[lane as usize].pop_answered() {
            let count = message.items.len();
            match answer {
                Answer::Taken(reply) => {
                    self.report_taken(lane, message, reply);
                    continue;
                }
                Answer::Refused(_) | Answer::Impossible(_) if count > 1 => self.batcher.shrink(count),
                Answer::Refused(reason) if !message.follows_probe => {
                    self.queues[lane as usize].suspicion.refusal = Some(reason)
                }
                Answer::Refused(reason) | Answer::Impossible(reason) => {
                    self.report_dead_letter(lane, &message, reason);
                    continue;
                }
                Answer::Busy(reason, retry_after) => self.hold_back(&reason, retry_after, now),
            }
            self.flow.window = 1;
            self.queues[lane as usize].go_back(message.items);
        }
    }

    /// A report covers the earlier records of its lane.
    fn report(&mut self, lane: Lane, report: Report) {
        self.delivered[lane as usize] = None;
        self.outputs.push(Output::Report(report));
    }

    fn report_taken(&mut self, lane: Lane, message: Message, mut reply: Option<serde_json::Value>) {
        self.queues[lane as usize].suspicion = Suspicion::default();
        let mut last = None;
        for item in message.items {
            let sequence = item.outbound.sequence;
            if item.is_dropped {
                self.report(lane, Report::Stale(sequence));
                continue;
            }
            match reply.take() {
                Some(body) => self.report(lane, Report::Replied { sequence, body }),
                None => self.delivered[lane as usize] = Some(sequence),
            }
            last = Some(item.outbound);
        }
        if let Some(last) = last.filter(|_| message.packets > 0) {
            self.remember_taken(last);
            self.batcher.note_success();
            self.note_working();
        }
    }

    fn report_dead_letter(&mut self, lane: Lane, message: &Message, reason: String) {
        self.queues[lane as usize].suspicion = Suspicion::default();
        if let Some(item) = message.items.first() {
            self.report(lane, Report::Refused { sequence: item.outbound.sequence, reason });
        }
        if message.follows_probe {
            self.note_working();
        }
    }

    fn note_working(&mut self) {
        self.failures = 0;
        self.backoff.reset();
        self.announce_up();
    }

    /// Slows down on the same connection.
    pub(super) fn hold_back(&mut self, reason: &str, retry_after: Option<Span>, now: Mono) {
        if self.failures >= MAX_BUSY_IN_A_ROW || retry_after.is_some_and(|wait| wait > LONG_WAIT) {
            self.pause(format!("waits: {reason}"), retry_after, now);
        } else {
            self.wait(retry_after, now);
        }
        self.slow_down(reason);
    }

    fn slow_down(&mut self, reason: &str) {
        if let Some(rate) = self.pacer.slow_down() {
            let rate = crate::util::readable::rate(rate);
            self.outputs.push(Output::Slowed(format!("slows down to {rate} messages a second: {reason}")));
        }
    }

    fn wait(&mut self, retry_after: Option<Span>, now: Mono) {
        self.failures = self.failures.saturating_add(1);
        self.paused_until = now + self.backoff.next_wait().max(retry_after.unwrap_or_default().min(MAX_RETRY_AFTER));
    }

    pub(super) fn pause(&mut self, description: String, retry_after: Option<Span>, now: Mono) {
        self.is_up = false;
        self.outputs.push(Output::Down(format!("{description}. Its records wait in the outbox")));
        self.wait(retry_after, now);
    }

    pub(super) fn fail(
        &mut self,
        Failure { cause, description, retry_after }: Failure,
        now: Mono,
        link: &mut impl Link,
    ) {
        link.hang_up();
        if let Connection::Up(_) = std::mem::replace(&mut self.connection, Connection::Down)
            && now - self.connected_at > STABLE_AFTER
            && self.is_up
        {
            self.backoff.reset();
        }
        self.want_records(false);
        self.overdue.note_failure(cause == Cause::Overload);
        self.flow.note_failure();
        match cause {
            Cause::Silence => self.flow.note_silence(),
            Cause::Overload => self.slow_down("upstream drops what comes faster"),
            Cause::HangUp | Cause::Other => {}
        }
        let may_be_a_record = matches!(cause, Cause::HangUp | Cause::Overload);
        self.interrupt_trial(may_be_a_record);
        for lane in Lane::BOTH {
            if may_be_a_record {
                self.suspect_first(lane, &description, now);
            }
            self.queues[lane as usize].go_back(Vec::new());
        }
        self.pause(description, retry_after, now);
    }

    /// Counts a lost connection against the first message of a lane. Its record becomes a dead letter at the limit.
    fn suspect_first(&mut self, lane: Lane, description: &str, now: Mono) {
        let queue = &mut self.queues[lane as usize];
        let Some((message, suspicion)) = queue.first_sent_with_suspicion() else { return };
        self.flow.window = 1;
        if suspicion.count_hang_up(message) {
            message.answer = Some(Answer::Impossible(format!(
                "upstream takes other records, but fails on this one ({description})"
            )));
            self.settle(lane, now);
        } else if message.items.len() > 1 {
            self.batcher.shrink(message.items.len());
        }
    }
}

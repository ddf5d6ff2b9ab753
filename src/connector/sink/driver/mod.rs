//! The one driver of all network sinks: queueing, batching, pacing, halving, probing, backoff and the sink's state.
//!
//! It has no socket and reads no clock, so the simulation runs it too. It is given records and the [`Signal`]s of a
//! [`Link`], and then told to [`advance`](Driver::advance).

mod answers;
mod batch;
mod flow;
mod link;
mod overdue;
mod pace;
mod queue;
mod trial;

use batch::Batcher;
use flow::{Flow, Load};
use overdue::Overdue;
use pace::Pacer;
use queue::{Item, Message, Queue};
use trial::Trial;

use crate::gateway::{Handover, Lane, OutboundRecord, Report};
use crate::model::time::{Mono, Span};
use crate::plan::Sending;
use crate::util::backoff::Backoff;

pub use link::{Answer, Cause, Failure, Link, MessageId, Sent, Signal, Terms, Unsent};

/// What the driver has to tell. A text follows the sink's name in the log.
#[derive(Debug, PartialEq)]
pub enum Output {
    Report(Report),
    Up(String),
    Down(String),
    /// The sink still works, but upstream holds it back.
    Slowed(String),
}

enum Connection {
    Down,
    Connecting,
    Up(Terms),
}

enum Step {
    Again,
    /// Nothing can be sent before this time, or before something happens.
    Wait(Option<Mono>),
}

pub struct Driver {
    sending: Sending,
    /// One for each [`Lane`].
    queues: [Queue; 2],
    connection: Connection,
    connected_at: Mono,
    /// Nothing is sent, and no connection is made, before this time.
    paused_until: Mono,
    /// The failures and pauses since upstream last took a record.
    failures: u32,
    /// What the gateway was last told by [`Report::Connected`].
    wants_records: bool,
    /// Whether the sink was last said to be up.
    is_up: bool,
    last_id: MessageId,
    last_taken: Option<OutboundRecord>,
    trial: Trial,
    batcher: Batcher,
    flow: Flow,
    pacer: Pacer,
    overdue: Overdue,
    backoff: Backoff,
    /// The last delivered record of each lane that has yet to be reported.
    delivered: [Option<u64>; 2],
    outputs: Vec<Output>,
}

impl Driver {
    /// `max_wait` is the longest time between attempts, and `seed` varies those times.
    pub fn new(sending: Sending, max_wait: Span, seed: u64) -> Driver {
        Driver {
            sending,
            queues: Default::default(),
            connection: Connection::Down,
            connected_at: Mono(0),
            paused_until: Mono::MIN,
            failures: 0,
            wants_records: false,
            is_up: false,
            last_id: 0,
            last_taken: None,
            trial: Trial::None,
            batcher: Batcher::new(sending.batching),
            flow: Flow::new(),
            pacer: Pacer::new(sending.rate_limit),
            overdue: Overdue::new(),
            backoff: Backoff::new(max_wait, seed),
            delivered: [None; 2],
            outputs: Vec::new(),
        }
    }

    pub fn take(&mut self, handover: Handover, now: Mono) {
        match handover {
            Handover::Records(records) => {
                // An event waits for nothing, and ends the wait of the other records too.
                let has_event = records.iter().any(|outbound| outbound.lane() == Lane::Events);
                for outbound in records {
                    let queue = &mut self.queues[outbound.lane() as usize];
                    // Half of what is left of its `max_age` stays for the way.
                    let life = outbound.expires.map(|expires| Span((expires - now).0 / 2));
                    let due = now + life.into_iter().fold(self.batcher.age(), Span::min);
                    queue.waiting.push_back(Item { outbound, due, is_replaced: false, is_dropped: false });
                }
                if has_event {
                    for item in self.queues.iter_mut().flat_map(|queue| &mut queue.waiting) {
                        item.due = now;
                    }
                }
            }
            Handover::Probe(probe) if matches!(self.trial, Trial::Asked) => self.trial = Trial::Offered(probe),
            Handover::Probe(_) => {}
            Handover::Replaced(sequences) => self.queues.iter_mut().for_each(|queue| queue.mark_replaced(&sequences)),
        }
    }

    /// Takes out what the driver has to tell.
    pub fn outputs(&mut self) -> Vec<Output> {
        let delivered = std::mem::take(&mut self.delivered).into_iter().flatten();
        self.outputs.extend(delivered.map(|sequence| Output::Report(Report::Delivered(sequence))));
        std::mem::take(&mut self.outputs)
    }

    /// Does what is due, and returns when it must be called again if nothing happens before.
    pub fn advance(&mut self, now: Mono, link: &mut impl Link) -> Option<Mono> {
        loop {
            if let Step::Wait(due) = self.step(now, link) {
                return due;
            }
        }
    }

    fn step(&mut self, now: Mono, link: &mut impl Link) -> Step {
        for lane in Lane::BOTH {
            while self.queues[lane as usize].waiting.front().is_some_and(|item| item.is_stale(now)) {
                self.settle_unsent(lane, 1, Answer::Taken(None), now);
            }
        }
        if self.paused_until > now {
            return Step::Wait(Some(self.paused_until));
        }
        let Connection::Up(terms) = &self.connection else {
            if matches!(self.connection, Connection::Down) {
                self.connection = Connection::Connecting;
                link.connect();
            }
            return Step::Wait(None);
        };
        let (window, keeps_time) = (terms.window, terms.timeout.is_some());
        // Once records are handed over, the clock's being set can't correct them. So a server that has failed gets no
        // more until it has taken one.
        if !self.wants_records && (terms.is_greeted || self.failures == 0 || self.queues.iter().all(Queue::is_empty)) {
            self.want_records(true);
            self.announce_up();
        }
        let mut check_at = None;
        if let Some(oldest) = self.oldest_unanswered().filter(|_| !keeps_time) {
            match self.overdue.check(oldest, self.last_id, now, link) {
                Ok(due) => check_at = due,
                Err(waited) => {
                    let description =
                        format!("got no answer to a message within {} s, though the connection works", waited.0 / 1000);
                    self.fail(Failure::new(Cause::Overload, description), now, link);
                    return Step::Again;
                }
            }
        }
        match self.send_next(window, now, link) {
            Step::Again => Step::Again,
            Step::Wait(due) => Step::Wait(due.into_iter().chain(check_at).min()),
        }
    }

    fn oldest_unanswered(&self) -> Option<(MessageId, Mono)> {
        if let Trial::Probing(probe) = &self.trial {
            return Some((probe.id, probe.sent_at));
        }
        self.queues.iter().filter_map(Queue::first_sent).map(|message| (message.id, message.sent_at)).min()
    }

    fn send_next(&mut self, window: usize, now: Mono, link: &mut impl Link) -> Step {
        let Some(lane) = Lane::BOTH.into_iter().find(|lane| !self.queues[*lane as usize].waiting.is_empty()) else {
            return Step::Wait(None);
        };
        let queue = &self.queues[lane as usize];
        let in_flight: usize = self.queues.iter().map(Queue::messages_in_flight).sum();
        let has_room = if queue.suspicion.exists() {
            in_flight == 0
        } else if self.batcher.makes_batches() {
            // A refused batch is split, which would upset the order of those behind it.
            queue.messages_in_flight() == 0
        } else {
            queue.messages_in_flight() < self.flow.window && queue.bytes_in_flight() < self.flow.budget
        };
        if !has_room || in_flight >= window || matches!(self.trial, Trial::Asked | Trial::Probing(_)) {
            return Step::Wait(None);
        }
        if self.pacer.next_send() > now {
            return Step::Wait(Some(self.pacer.next_send()));
        }
        if queue.suspicion.exists() {
            return self.try_suspect(lane, now, link);
        }
        match self.batcher.next(queue.waiting.iter(), |one, other| link.go_together(one, other)) {
            Some((count, due)) if due <= now => self.send(lane, count, now, link),
            next => Step::Wait(next.map(|(_, due)| due)),
        }
    }

    /// Sends the first `count` records of a lane, or as many of them as fit the link.
    fn send(&mut self, lane: Lane, mut count: usize, now: Mono, link: &mut impl Link) -> Step {
        self.last_id += 1;
        let sent = loop {
            let fresh = self.queues[lane as usize].waiting.range(..count).filter(|item| !item.is_stale(now));
            let records = Vec::from_iter(fresh.map(|item| &item.outbound));
            let reason = match link.send(self.last_id, &records, if count > 1 { self.flow.budget } else { usize::MAX })
            {
                Ok(sent) => break sent,
                Err(Unsent::TooLarge { bytes, max_bytes }) if count > 1 => {
                    count = ((count as f64 * 0.95 * max_bytes as f64 / bytes as f64) as usize).clamp(1, count - 1);
                    continue;
                }
                Err(Unsent::TooLarge { bytes, max_bytes }) => {
                    format!("it is too large: {bytes} bytes, where upstream takes {max_bytes}")
                }
                Err(Unsent::Impossible(reason)) => reason,
            };
            self.settle_unsent(lane, count, Answer::Impossible(reason), now);
            // A failing template may have used all its fuel, so the sources get a turn.
            return Step::Wait(Some(now));
        };
        if sent.packets == 0 {
            self.settle_unsent(lane, count, Answer::Taken(None), now);
            return Step::Again;
        }
        let bytes_before = self.queues.iter().map(Queue::bytes_in_flight).sum();
        link.allow(self.flow.transfer_time(bytes_before + sent.bytes));
        self.pacer.note_sent(now, sent.packets);
        let message = Message {
            load: Load { bytes_before, bytes: sent.bytes, is_single_record: count == 1 },
            packets: sent.packets,
            follows_probe: matches!(std::mem::take(&mut self.trial), Trial::Probed(probed) if probed == lane),
            ..self.take_message(lane, count, now)
        };
        self.queues[lane as usize].push_sent(message);
        Step::Again
    }

    fn take_message(&mut self, lane: Lane, count: usize, now: Mono) -> Message {
        let items = self.queues[lane as usize].waiting.drain(..count);
        let items = items.map(|item| Item { is_dropped: item.is_stale(now), ..item }).collect();
        Message {
            id: self.last_id,
            items,
            sent_at: now,
            load: Load::default(),
            packets: 0,
            follows_probe: false,
            answer: None,
        }
    }

    /// Gives the first records of a lane an outcome without sending them. It is reported in their turn.
    fn settle_unsent(&mut self, lane: Lane, count: usize, answer: Answer, now: Mono) {
        if count > 1 && matches!(answer, Answer::Impossible(_)) {
            return self.batcher.shrink(count);
        }
        let message = Message { answer: Some(answer), ..self.take_message(lane, count, now) };
        self.queues[lane as usize].push_sent(message);
        self.settle(lane, now);
    }

    fn want_records(&mut self, wants_records: bool) {
        if std::mem::replace(&mut self.wants_records, wants_records) != wants_records {
            self.outputs.push(Output::Report(Report::Connected(wants_records)));
        }
    }

    fn announce_up(&mut self) {
        if let Connection::Up(terms) = &self.connection
            && !std::mem::replace(&mut self.is_up, true)
        {
            self.outputs.push(Output::Up(terms.description.clone()));
        }
    }
}

//! The records that a sink holds of one lane: those that wait, and those that are on their way.

use std::collections::VecDeque;

use super::flow::Load;
use super::link::{Answer, MessageId};
use super::trial::Suspicion;
use crate::gateway::OutboundRecord;
use crate::model::time::Mono;

pub(super) struct Item {
    pub outbound: OutboundRecord,
    /// Until when the record waits for others to share a batch with.
    pub due: Mono,
    pub is_replaced: bool,
    /// The record was found stale when its turn came, and is dropped.
    pub is_dropped: bool,
}

impl Item {
    pub fn is_stale(&self, now: Mono) -> bool {
        self.is_replaced || self.outbound.has_expired(now)
    }
}

pub(super) struct Message {
    pub id: MessageId,
    /// The dropped ones among them were left out.
    pub items: Vec<Item>,
    pub sent_at: Mono,
    pub load: Load,
    /// Zero if nothing went out.
    pub packets: usize,
    /// Upstream had taken a probe right before it.
    pub follows_probe: bool,
    pub answer: Option<Answer>,
}

#[derive(Default)]
pub(super) struct Queue {
    pub waiting: VecDeque<Item>,
    /// A message stays here until it and all before it have their answers.
    sent: VecDeque<Message>,
    sent_bytes: usize,
    /// What speaks against the first record.
    pub suspicion: Suspicion,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.sent.is_empty()
    }

    pub fn messages_in_flight(&self) -> usize {
        self.sent.len()
    }

    pub fn bytes_in_flight(&self) -> usize {
        self.sent_bytes
    }

    /// The oldest message on its way.
    pub fn first_sent(&self) -> Option<&Message> {
        self.sent.front()
    }

    pub fn first_sent_with_suspicion(&mut self) -> Option<(&mut Message, &mut Suspicion)> {
        Some((self.sent.front_mut()?, &mut self.suspicion))
    }

    pub fn unanswered(&mut self, id: MessageId) -> Option<&mut Message> {
        self.sent.iter_mut().find(|message| message.id == id && message.answer.is_none())
    }

    pub fn push_sent(&mut self, message: Message) {
        self.sent_bytes += message.load.bytes;
        self.sent.push_back(message);
    }

    /// Takes out the first message, if it has its answer.
    pub fn pop_answered(&mut self) -> Option<(Message, Answer)> {
        let mut message = self.sent.pop_front_if(|message| message.answer.is_some())?;
        self.sent_bytes -= message.load.bytes;
        let answer = message.answer.take()?;
        Some((message, answer))
    }

    /// Makes `first`, and all records that were sent after them, wait again. That includes those which upstream has
    /// taken, so that the last it gets of a key is the newest.
    pub fn go_back(&mut self, first: Vec<Item>) {
        let later = self.sent.drain(..).flat_map(|message| message.items);
        for item in first.into_iter().chain(later).rev() {
            self.waiting.push_front(Item { due: Mono::MIN, ..item });
        }
        self.sent_bytes = 0;
    }

    /// Marks the records with these sequence numbers, which are in order. One that is on its way may have to be sent
    /// again.
    pub fn mark_replaced(&mut self, sequences: &[u64]) {
        let sent = self.sent.iter_mut().flat_map(|message| &mut message.items);
        for item in sent.chain(&mut self.waiting) {
            item.is_replaced |= sequences.binary_search(&item.outbound.sequence).is_ok();
        }
    }
}

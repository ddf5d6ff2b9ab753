//! Notices a message that upstream has read and will never answer, as when a broker drops what exceeds its quota.
//!
//! A late answer may only mean a slow link. So the link is pinged first: the pong proves that upstream has read the
//! message.

use super::link::{Link, MessageId};
use crate::model::time::{Mono, Span};

const PING_AFTER: Span = Span::seconds(2);
const MIN_PATIENCE: Span = Span::seconds(3);
const MAX_PATIENCE: Span = Span::MINUTE;

pub(super) struct Overdue {
    /// How long upstream may take to answer what it has read.
    patience: Span,
    /// The last message that was sent before the ping, and when the pong came.
    ping: Option<(MessageId, Option<Mono>)>,
    last_answer: Mono,
}

impl Overdue {
    pub fn new() -> Overdue {
        Overdue { patience: MIN_PATIENCE, ping: None, last_answer: Mono::MIN }
    }

    pub fn note_answer(&mut self, delay: Span, now: Mono) {
        self.patience = (delay * 3).clamp(MIN_PATIENCE, MAX_PATIENCE);
        self.last_answer = now;
    }

    pub fn note_pong(&mut self, now: Mono) {
        if let Some((_, pong)) = &mut self.ping {
            pong.get_or_insert(now);
        }
    }

    /// An upstream that was given up on may only be slow to answer, so it gets longer next time.
    pub fn note_failure(&mut self, was_overload: bool) {
        self.ping = None;
        if was_overload {
            self.patience = (self.patience * 2).min(MAX_PATIENCE);
        }
    }

    /// Takes the oldest message without an answer, and the newest id. Returns when to look again, or else how long the
    /// overdue message has waited.
    pub fn check(
        &mut self,
        (id, sent_at): (MessageId, Mono),
        last_id: MessageId,
        now: Mono,
        link: &mut impl Link,
    ) -> Result<Option<Mono>, Span> {
        match self.ping {
            Some((_, None)) => Ok(None),
            Some((covered, Some(pong))) if covered >= id => {
                let due = pong.max(self.last_answer) + self.patience;
                if due > now { Ok(Some(due)) } else { Err(now - sent_at) }
            }
            _ if sent_at + PING_AFTER > now => Ok(Some(sent_at + PING_AFTER)),
            _ => {
                link.ping();
                self.ping = Some((last_id, None));
                Ok(None)
            }
        }
    }
}

//! The connections that bring readings: what each is owed, and what it may not be told yet.

use std::collections::VecDeque;

use bytes::Bytes;

use super::ack_pacer::AckPacer;
use super::session::{self, Session, Terms};
use crate::gateway::event::{Defect, Delivery, Packet, Peer, Publish, Reply};
use crate::model::time::{Moment, Span};
use crate::plan::SourcePlan;
use crate::storage::{Key, Result, Rows};

pub(in crate::gateway) struct Connection {
    pub peer: Peer,
    pub name: Key,
    terms: Terms,
    /// Loaded when it is first needed, and again after a failed commit.
    pub session: Option<Session>,
    /// What the next commit releases.
    pub replies: Vec<Reply>,
    pub pacer: AckPacer,
    /// What came while intake was paused.
    pub deferred: VecDeque<Packet>,
    /// Some of that had no room, so the peer must be made to send it again.
    pub overflowed: bool,
}

impl Connection {
    pub fn new(peer: Peer, source: &SourcePlan, commit_interval: Span) -> Connection {
        let Peer { starts_clean, is_persistent, .. } = peer;
        Connection {
            name: session::name(&source.name, peer.client.as_deref()),
            // A broker that has lost its session has lost its messages too.
            terms: Terms { starts_clean, is_persistent, is_stamped: source.is_stamped() && peer.client.is_some() },
            session: None,
            replies: Vec::new(),
            pacer: AckPacer::new(peer.client.is_none(), peer.window, commit_interval),
            deferred: VecDeque::new(),
            overflowed: false,
            peer,
        }
    }

    pub fn session(&mut self, rows: &mut dyn Rows, now: Moment) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => Session::load(rows, self.name.clone(), self.terms, now.wall)?,
        };
        Ok(self.session.insert(session))
    }

    /// The session is on disk as this connection began it, so a reload must not start it clean again.
    pub fn note_committed(&mut self) {
        self.terms.starts_clean &= self.session.is_none();
    }

    /// Queues the packet's answer, and returns the message in it if that is new.
    pub fn admit(&mut self, packet: Packet, rows: &mut dyn Rows, now: Moment) -> Result<Option<Publish>> {
        let publish = match packet {
            Packet::Publish(publish) => publish,
            Packet::Release(id) => {
                self.session(rows, now)?.release(id);
                self.replies.push(Reply::Complete(id));
                self.pacer.owe(now.mono);
                return Ok(None);
            }
        };
        let ack = if publish.defect == Some(Defect::Forbidden) { Reply::Denied } else { Reply::Ack };
        let (is_new, reply) = match publish.delivery {
            Delivery::AtMostOnce => return Ok(Some(publish)),
            Delivery::AtLeastOnce { id, duplicate } => {
                (!self.session(rows, now)?.is_redelivery(&publish, id, duplicate, now.wall), ack(id))
            }
            Delivery::ExactlyOnce { id } => (self.session(rows, now)?.receive(id), Reply::Received(id)),
        };
        self.replies.push(reply);
        self.pacer.message(now.mono);
        Ok(is_new.then_some(publish))
    }

    /// Keeps a packet until intake resumes, in bytes of its own so that it pins no larger buffer.
    pub fn defer(&mut self, mut packet: Packet) {
        if let Packet::Publish(Publish { topic, payload, .. }) = &mut packet {
            (*topic, *payload) = (Bytes::copy_from_slice(topic), Bytes::copy_from_slice(payload));
        }
        self.deferred.push_back(packet);
    }
}

/// The memory that a deferred packet takes.
pub(in crate::gateway) fn weight(packet: &Packet) -> usize {
    size_of::<Packet>()
        + if let Packet::Publish(publish) = packet { 32 + publish.topic.len() + publish.payload.len() } else { 0 }
}

//! An MQTT connection that brings readings, with the replies that wait for a commit.

use std::collections::VecDeque;

use bytes::Bytes;

use super::ack_pacer::AckPacer;
use super::session::{self, Session, Terms};
use crate::gateway::event::{Defect, Delivery, Packet, Peer, Publish, Reply};
use crate::model::time::{Moment, Mono, Span};
use crate::plan::SourcePlan;
use crate::storage::{Key, Result, Rows};

pub(in crate::gateway) struct Connection {
    pub peer: Peer,
    pub name: Key,
    pub opened: Mono,
    terms: Terms,
    /// The session is loaded when it is first needed, and again after a failed commit.
    pub session: Option<Session>,
    /// The replies that the next commit releases.
    pub replies: Vec<Reply>,
    pub pacer: AckPacer,
    /// The packets that arrived while intake was paused.
    pub deferred: VecDeque<Packet>,
    /// A packet was neither deferred nor admitted, so the connection must be dropped to make the peer send it again.
    pub overflowed: bool,
}

impl Connection {
    pub fn new(peer: Peer, source: &SourcePlan, commit_interval: Span, opened: Mono) -> Connection {
        let Peer { starts_clean, is_persistent, expiry, .. } = peer;
        let is_device = peer.client.is_some();
        Connection {
            name: session::name(&source.name, peer.client.as_deref()),
            terms: Terms {
                starts_clean,
                is_persistent,
                expiry,
                is_stamped: source.is_stamped() && is_device,
                is_device,
            },
            session: None,
            replies: Vec::new(),
            pacer: AckPacer::new(peer.client.is_none(), peer.window, commit_interval),
            deferred: VecDeque::new(),
            overflowed: false,
            opened,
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

    /// Once a loaded session is committed, loading it again must not repeat the clean start.
    pub fn note_committed(&mut self) {
        if self.session.is_some() {
            self.terms.starts_clean = false;
        }
    }

    /// Queues the packet's reply, and returns the packet's message unless that is a redelivery.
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
                let is_redelivery = self.session(rows, now)?.is_redelivery(&publish, id, duplicate, now.wall);
                (!is_redelivery, ack(id))
            }
            Delivery::ExactlyOnce { id, duplicate } => {
                // A session that ends forgets which ids are in use, and the device may resend all the same.
                let may_have_ended = self.peer.starts_clean || !self.peer.is_persistent || self.peer.expiry.is_some();
                let is_forgetful = self.terms.is_device && may_have_ended;
                (self.session(rows, now)?.receive(&publish, id, duplicate, is_forgetful, now.wall), Reply::Received(id))
            }
        };
        self.replies.push(reply);
        self.pacer.message(now.mono);
        Ok(is_new.then_some(publish))
    }

    /// Keeps a packet until intake resumes. Its bytes are copied, so that they don't pin a larger buffer.
    pub fn defer(&mut self, mut packet: Packet) {
        if let Packet::Publish(Publish { topic, payload, .. }) = &mut packet {
            *topic = Bytes::copy_from_slice(topic);
            *payload = Bytes::copy_from_slice(payload);
        }
        self.deferred.push_back(packet);
    }
}

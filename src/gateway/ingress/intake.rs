//! Passes the sources' input to the engine, or defers it while intake is paused.

use crate::decode::{TopicMessage, too_large};
use crate::engine::{Input, REPEAT_AFTER};
use crate::gateway::durable::Durable;
use crate::gateway::event::{Action, ConnectionId, Defect, Delivery, Packet, Publish, Reply};
use crate::gateway::{BROKER_WINDOW, Gateway};
use crate::model::time::{Moment, Mono, Span};
use crate::model::value::Value;
use crate::storage::Result;

/// The memory for packets that are deferred during a pause, for all connections together.
const DEFERRED_BYTES: usize = 2 << 20;

/// The least room that events have beyond `outbox_limit`.
const MIN_EVENT_ROOM: u64 = 1 << 20;

/// The state of a source that outlives the engine, which is rebuilt after a storage fault.
#[derive(Clone, Default)]
pub(in crate::gateway) struct SourceState {
    pub up: bool,
    /// A reload has added the source, and the engine has yet to be told.
    pub is_new: bool,
    pub broker: Option<ConnectionId>,
    /// The number of inputs since the last commit that no sender would repeat.
    pub unsaved: u64,
    /// The number of such inputs that could not be kept, and have yet to be counted as rejected.
    pub lost: u64,
    /// The source's byte streams, by peer.
    pub streams: hashbrown::HashMap<String, super::streams::StreamState>,
}

impl Gateway {
    pub(in crate::gateway) fn take_packet(&mut self, id: ConnectionId, packet: Packet, now: Moment) -> Result<()> {
        let is_paused = self.is_paused();
        if let Packet::Publish(publish @ Publish { delivery: Delivery::AtMostOnce, .. }) = &packet {
            // A QoS 0 message is never resent, so it counts even from a connection that has been dropped.
            let source = match self.connections.get(&id) {
                Some(connection) => Some((connection.peer.source, now.mono - connection.opened)),
                None => self.dropped.get(&id).map(|source| (*source, REPEAT_AFTER)),
            };
            if let Some((source, connected_for)) = source
                && self.admit_unrepeatable(source)
            {
                self.take_message(source, publish, connected_for, now)?;
            }
            return Ok(());
        }
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        if connection.overflowed {
            return Ok(());
        }
        if !is_paused && connection.deferred.is_empty() {
            return self.admit(id, packet, now);
        }
        let weight = packet.memory_bytes();
        if self.deferred_bytes + weight > DEFERRED_BYTES {
            connection.overflowed = true;
        } else {
            self.deferred_bytes += weight;
            connection.defer(packet);
        }
        Ok(())
    }

    /// Whether input that can't wait has to be dropped. While the outbox is full it still goes to the alarms and the
    /// history, until their events have filled the room beyond the limit too.
    pub(in crate::gateway) fn must_drop_input(&self) -> bool {
        let limit = self.plan.gateway.outbox_limit;
        let event_room = (limit / 16).max(MIN_EVENT_ROOM);
        // What the last commits took beyond the limit is not the events' doing.
        let is_room_used = |durable: &Durable| durable.outbox.backlog() >= self.full_at.max(limit) + event_room;
        self.fault.is_some() || self.is_full && self.durable.as_ref().is_some_and(is_room_used)
    }

    /// Counts an input that no sender will repeat. Returns whether the engine can take the input.
    fn admit_unrepeatable(&mut self, source: usize) -> bool {
        let must_drop = self.must_drop_input();
        let Some(state) = self.sources.get_mut(source) else { return false };
        if must_drop {
            state.lost += 1;
        } else {
            state.unsaved += 1;
        }
        !must_drop
    }

    pub(in crate::gateway) fn take_polled(
        &mut self,
        source: usize,
        topic: &str,
        values: &[(String, Option<Value>)],
        now: Moment,
    ) -> Result<()> {
        if self.admit_unrepeatable(source) {
            self.tell(now, Input::Polled { source, topic, values })?;
            self.commit_if_heavy()?;
        }
        Ok(())
    }

    pub(in crate::gateway) fn commit_if_heavy(&mut self) -> Result<()> {
        // The work on a large input makes its own commits.
        if (self.durable.as_ref().is_some_and(Durable::is_heavy) || self.is_over_limit()) && !self.is_busy() {
            self.commit()
        } else {
            Ok(())
        }
    }

    fn admit(&mut self, id: ConnectionId, packet: Packet, now: Moment) -> Result<()> {
        let (Some(connection), Some(durable)) = (self.connections.get_mut(&id), &mut self.durable) else {
            return Ok(());
        };
        let source = connection.peer.source;
        let connected_for = now.mono - connection.opened;
        let was_owed = !connection.replies.is_empty();
        // If admission fails, no reply is queued, so `overflowed` is what gets the connection dropped.
        let admitted =
            connection.admit(packet, &mut durable.store, now).inspect_err(|_| connection.overflowed = true)?;
        if !was_owed && !connection.replies.is_empty() {
            self.owed.push(id);
        }
        // A broker's deadline can move later, so `brokers_due` works it out afresh.
        if connection.peer.client.is_some() {
            let deadline = connection.pacer.deadline();
            if deadline < Mono::MAX {
                self.due = Some(self.due.map_or(deadline, |due| due.min(deadline)));
            }
        }
        // A sender that ignores its window must not outrun what its session remembers.
        let is_overdue = connection.replies.len() >= usize::from(BROKER_WINDOW);
        if let Some(publish) = admitted {
            self.take_message(source, &publish, connected_for, now)?;
        }
        if is_overdue { self.commit() } else { Ok(()) }
    }

    fn take_message(&mut self, source: usize, publish: &Publish, connected_for: Span, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        let Publish { payload, retained, .. } = publish;
        match str::from_utf8(&publish.topic) {
            Ok(topic) if publish.defect.is_none() => {
                let message = TopicMessage { topic, payload, retained: *retained };
                durable.input(now, Input::Message { source, message, connected_for })?;
                if !durable.requests.is_empty() {
                    let requests = durable.requests.drain(..).map(|request| Reply::Publish(request.into())).collect();
                    // The listener delivers nothing, so only a broker can take them.
                    self.actions.extend(self.sources[source].broker.map(|broker| Action::Reply(broker, requests)));
                }
            }
            topic => {
                let limit = self.plan.sources[source].decoding.max_payload;
                let reason = &match publish.defect {
                    Some(Defect::Oversized) => too_large(limit),
                    Some(Defect::Forbidden) => "the topic is not among the `topics` of its user".into(),
                    None => "the topic is not UTF-8 text".into(),
                };
                durable.input(now, Input::Refused { source, topic: topic.ok(), payload, reason, count: 1 })?;
            }
        }
        self.commit_if_heavy()
    }

    /// Admits the packets that were deferred during a pause, and drops the connections that overflowed.
    pub(in crate::gateway) fn resume_connections(&mut self, now: Moment) -> Result<()> {
        let mut waiting: Vec<ConnectionId> = self
            .connections
            .iter()
            .filter(|(_, connection)| connection.overflowed || !connection.deferred.is_empty())
            .map(|(id, _)| *id)
            .collect();
        waiting.sort_unstable();
        for id in waiting {
            while !self.is_paused()
                && let Some(packet) =
                    self.connections.get_mut(&id).and_then(|connection| connection.deferred.pop_front())
            {
                self.deferred_bytes -= packet.memory_bytes();
                self.admit(id, packet, now)?;
                self.finish_input(now)?;
            }
            if !self.is_paused() && self.connections.get(&id).is_some_and(|connection| connection.overflowed) {
                self.commit()?;
                self.drop_connection(id, now)?;
            }
        }
        Ok(())
    }

    /// Counts as rejected the inputs that could be neither stored nor deferred.
    pub(in crate::gateway) fn count_lost(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        for (source, state) in self.sources.iter_mut().enumerate().filter(|(_, state)| state.lost > 0) {
            let count = std::mem::take(&mut state.lost);
            state.unsaved += count;
            let reason = &format!("{count} frames, polls or QoS 0 messages came while nothing could be stored");
            durable.input(now, Input::Refused { source, topic: None, payload: &[], reason, count })?;
        }
        Ok(())
    }
}

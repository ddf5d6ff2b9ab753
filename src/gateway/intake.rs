//! Takes what sources bring to the engine, or holds it off while intake is paused.

use super::Gateway;
use super::event::{Defect, Delivery, LinkId, Packet, Publish};
use super::link;
use crate::decode::{Message, too_large};
use crate::engine::Input;
use crate::state::Result;
use crate::time::{Moment, Mono};

/// Memory for packets that wait out a pause, for all links together.
const DEFERRED_BYTES: usize = 2 << 20;

/// What the gateway knows of a source without the engine, which it may have to rebuild.
#[derive(Clone, Default)]
pub(super) struct SourceState {
    pub up: bool,
    /// A reload has brought it, and the engine has yet to be told.
    pub is_new: bool,
    pub broker: Option<LinkId>,
    /// Messages and lines since the last commit that no one would send again.
    pub unsaved: u64,
    /// Those that could not be kept, and have yet to be counted as rejected.
    pub lost: u64,
    /// By peer.
    pub streams: hashbrown::HashMap<String, super::streams::Stream>,
}

impl Gateway {
    pub(super) fn take_packet(&mut self, id: LinkId, packet: Packet, now: Moment) -> Result<()> {
        let is_paused = self.is_paused();
        if let Packet::Publish(publish @ Publish { delivery: Delivery::AtMostOnce, .. }) = &packet {
            // No one will send it again, so it counts even from a link that has been dropped.
            let source = self.links.get(&id).map(|link| link.peer.source).or_else(|| self.dropped.get(&id).copied());
            return source.map_or(Ok(()), |source| self.take_unrepeatable(source, publish, now));
        }
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        if !is_paused && link.deferred.is_empty() && !link.overflowed {
            self.admit(id, packet, now)?;
        } else if link.overflowed || self.deferred_bytes + link::weight(&packet) > DEFERRED_BYTES {
            link.overflowed = true;
        } else {
            self.deferred_bytes += link::weight(&packet);
            link.defer(packet);
        }
        Ok(())
    }

    /// A message that no one will send again.
    pub(super) fn take_unrepeatable(&mut self, source: usize, publish: &Publish, now: Moment) -> Result<()> {
        let is_paused = self.is_paused();
        let Some(state) = self.sources.get_mut(source) else { return Ok(()) };
        *(if is_paused { &mut state.lost } else { &mut state.unsaved }) += 1;
        if is_paused { Ok(()) } else { self.take_message(source, publish, now) }
    }

    fn admit(&mut self, id: LinkId, packet: Packet, now: Moment) -> Result<()> {
        let (Some(link), Some(durable)) = (self.links.get_mut(&id), &mut self.durable) else { return Ok(()) };
        let (source, was_owed) = (link.peer.source, !link.replies.is_empty());
        // Until its answer is queued, a failure must still close the link.
        let admitted = link.admit(packet, &mut durable.store, now).inspect_err(|_| link.overflowed = true)?;
        if !was_owed && !link.replies.is_empty() {
            self.owed.push(id);
        }
        let deadline = link.peer.client.is_some().then(|| link.pace.deadline()).filter(|due| *due < Mono::MAX);
        self.due = [self.due, deadline].into_iter().flatten().min();
        // A sender that ignores its window must not outrun what its session remembers.
        let is_overdue = link.replies.len() >= usize::from(super::BROKER_WINDOW);
        admitted.map_or(Ok(()), |publish| self.take_message(source, &publish, now))?;
        if is_overdue { self.commit() } else { Ok(()) }
    }

    fn take_message(&mut self, source: usize, publish: &Publish, now: Moment) -> Result<()> {
        let (Some(durable), Publish { payload, retained, .. }) = (&mut self.durable, publish) else { return Ok(()) };
        match str::from_utf8(&publish.topic) {
            Ok(topic) if publish.defect.is_none() => {
                let message = Message { topic, payload, retained: *retained };
                durable.input(now, Input::Message { source, message })?;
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
        if durable.is_heavy() || self.is_over_limit() { self.commit() } else { Ok(()) }
    }

    /// Takes in what waited out a pause.
    pub(super) fn resume_links(&mut self, now: Moment) -> Result<()> {
        let mut waiting: Vec<LinkId> = self
            .links
            .iter()
            .filter(|(_, link)| link.overflowed || !link.deferred.is_empty())
            .map(|(id, _)| *id)
            .collect();
        waiting.sort_unstable();
        for id in waiting {
            while !self.is_paused()
                && let Some(packet) = self.links.get_mut(&id).and_then(|link| link.deferred.pop_front())
            {
                self.deferred_bytes -= link::weight(&packet);
                self.admit(id, packet, now)?;
            }
            if !self.is_paused() && self.links.get(&id).is_some_and(|link| link.overflowed) {
                self.commit()?;
                self.drop_link(id, now)?;
            }
        }
        Ok(())
    }

    /// Counts as rejected what could be neither kept nor held off.
    pub(super) fn count_lost(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.trouble.is_none()) else { return Ok(()) };
        for (source, state) in self.sources.iter_mut().enumerate().filter(|(_, state)| state.lost > 0) {
            let count = std::mem::take(&mut state.lost);
            state.unsaved += count;
            let reason = &format!("{count} frames, polls or QoS 0 messages came while nothing could be stored");
            durable.input(now, Input::Refused { source, topic: None, payload: &[], reason, count })?;
        }
        Ok(())
    }
}

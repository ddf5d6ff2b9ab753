//! Opens and closes MQTT connections, and answers them once a commit allows it.

use super::event::{Action, LinkId, Peer, Reply};
use super::link::{self, Link};
use super::{Gateway, session};
use crate::state::Result;
use crate::time::{Moment, Mono};

impl Gateway {
    pub(super) fn open_link(&mut self, id: LinkId, peer: Peer, now: Moment) -> Result<()> {
        let Some(source) = self.plan.sources.get(peer.source) else { return Ok(()) };
        let link = Link::new(peer, source, self.plan.gateway.commit_interval);
        let (name, is_device) = (link.name.clone(), link.peer.client.is_some());
        self.sources[link.peer.source].broker = (!is_device).then_some(id);
        let earlier = self.by_name.insert(name.to_vec(), id);
        self.links.insert(id, link);
        if let Some(earlier) = earlier {
            self.drop_link(earlier, now)?;
        }
        let Some(link) = self.links.get_mut(&id) else { return Ok(()) };
        let answer = |session_present| Action::Reply(id, vec![Reply::Accepted { session_present }]);
        if !is_device && !link.peer.starts_clean {
            self.actions.push(answer(true));
            return Ok(());
        }
        // No session may begin that is not on the disk. A device that is later told its session is gone throws away what
        // it has not had acknowledged, and a broker's new packets would be taken for those of its old session.
        let Some(durable) = &mut self.durable else {
            self.actions.push(if link.peer.is_persistent { Action::Close(id) } else { answer(false) });
            return Ok(());
        };
        let session_present = link.session(&mut durable.store, now)?.was_present;
        if !session_present && link.peer.is_persistent {
            link.replies.push(Reply::Accepted { session_present });
            self.owed.push(id);
            self.commit_by(now.mono);
        } else {
            self.actions.push(answer(session_present));
        }
        let Some(durable) = &mut self.durable else { return Ok(()) };
        // Two for each new one, so that the collector outruns client ids that are never used again.
        (0..2).try_for_each(|_| {
            session::collect_one(&mut durable.store, &mut self.collected, now.wall, |name| {
                self.by_name.contains_key(&**name)
            })
        })
    }

    /// Ends a connection from this side.
    pub(super) fn drop_link(&mut self, id: LinkId, now: Moment) -> Result<()> {
        self.actions.push(Action::Close(id));
        self.dropped.extend(self.links.get(&id).map(|link| (id, link.peer.source)));
        self.close_link(id, false, now)
    }

    pub(super) fn close_link(&mut self, id: LinkId, orderly: bool, now: Moment) -> Result<()> {
        let Some(link) = self.links.remove(&id) else { return Ok(()) };
        if self.by_name.get(&*link.name) == Some(&id) {
            self.by_name.remove(&*link.name);
        }
        self.deferred_bytes -= link.deferred.iter().map(link::weight).sum::<usize>();
        match (link.session, &mut self.durable) {
            (Some(session), Some(durable)) => {
                session.close(&mut durable.store, orderly && link.replies.is_empty(), now.wall)
            }
            _ => Ok(()),
        }
    }

    /// When a broker's acks are due. Unlike a device's, that moves later with every message.
    pub(super) fn brokers_due(&self) -> Option<Mono> {
        let brokers = self.sources.iter().filter_map(|source| self.links.get(&source.broker?));
        brokers.filter(|link| !link.replies.is_empty()).map(|link| link.pace.deadline()).min()
    }

    /// Sends the answers that a commit has released.
    pub(super) fn answer(&mut self, began: Mono, now: Mono) {
        for id in self.owed.drain(..) {
            let Some(link) = self.links.get_mut(&id) else { continue };
            if let (Some(window), None) = (link.pace.full_window(), &link.peer.client)
                && window < super::BROKER_WINDOW.into()
                && window >= 10
                && !std::mem::replace(&mut self.has_advised, true)
            {
                tracing::warn!(
                    "source `{}`: the broker sends only {window} messages at a time, so keeping up takes more commits and wears \
                     the disk. A broker with MQTT 5, or a higher `max_inflight_messages` in Mosquitto, would cut that",
                    self.plan.sources[link.peer.source].name
                );
            }
            link.note_committed();
            link.pace.answered(began, now);
            self.actions.push(Action::Reply(id, std::mem::take(&mut link.replies)));
            if link.session.as_ref().is_some_and(session::Session::is_ambiguous) {
                self.ambiguous.retain(|(_, other)| *other != id);
                self.ambiguous.push_back((now + session::PROBABLY_ACKNOWLEDGED, id));
            }
        }
    }

    /// Forgets the packets of senders that reuse their ids, once their connections have outlived the acks.
    pub(super) fn settle_ambiguous(&mut self, now: Moment) -> Result<()> {
        while let Some((_, id)) = self.ambiguous.pop_front_if(|(due, _)| *due <= now.mono) {
            let link = self.links.get_mut(&id).filter(|link| link.replies.is_empty());
            if let (Some(session), Some(durable)) = (link.and_then(|link| link.session.as_mut()), &mut self.durable) {
                session.assume_acknowledged();
                session.flush(&mut durable.store, now.wall)?;
            }
        }
        Ok(())
    }
}

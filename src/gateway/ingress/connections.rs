//! Opens and closes MQTT connections, and answers them once a commit allows it.

use serde_json::json;

use super::connection::Connection;
use super::session;
use crate::engine::Input;
use crate::gateway::event::{Action, ConnectionId, Packet, Peer, Reply};
use crate::gateway::{BROKER_WINDOW, Gateway};
use crate::model::time::{Moment, Mono};
use crate::storage::{Key, Result};

impl Gateway {
    pub(in crate::gateway) fn open_connection(&mut self, id: ConnectionId, peer: Peer, now: Moment) -> Result<()> {
        let Some(source) = self.plan.sources.get(peer.source) else { return Ok(()) };
        let connection = Connection::new(peer, source, self.plan.gateway.commit_interval, now.mono);
        let is_device = connection.peer.client.is_some();
        self.sources[connection.peer.source].broker = if is_device { None } else { Some(id) };
        let earlier = self.by_name.insert(connection.name.to_vec(), id);
        self.connections.insert(id, connection);
        if let Some(earlier) = earlier {
            self.drop_connection(earlier, now)?;
        }
        let Some(connection) = self.connections.get_mut(&id) else { return Ok(()) };
        let accept = |session_present| Action::Reply(id, vec![Reply::Accepted { session_present }]);
        if !is_device && !connection.peer.starts_clean {
            self.actions.push(accept(true));
            return Ok(());
        }
        // A persistent session begins only once it is on disk. A device that is later told its session is gone discards
        // its unacknowledged messages, and a broker's new packets would be taken for packets of its old session.
        let Some(durable) = &mut self.durable else {
            self.actions.push(if connection.peer.is_persistent { Action::Close(id) } else { accept(false) });
            return Ok(());
        };
        if !is_device && session::exists(&mut durable.store, &connection.name)? {
            let key = &self.plan.sources[connection.peer.source].name;
            durable.input(now, Input::Announcement { key, data: json!({ "state": "session_lost" }) })?;
            tracing::warn!("source `{key}`: the broker has lost its session, and any readings that waited in it");
        }
        let session_present = connection.session(&mut durable.store, now)?.was_present;
        if !session_present && connection.peer.is_persistent {
            connection.replies.push(Reply::Accepted { session_present });
            self.owed.push(id);
            self.commit_by(now.mono);
        } else {
            self.actions.push(accept(session_present));
        }
        let Some(durable) = &mut self.durable else { return Ok(()) };
        // Two sessions are checked for each new connection, so that the collector outruns client ids that are used
        // once.
        for _ in 0..2 {
            let is_connected = |name: &Key| self.by_name.contains_key(&**name);
            session::collect_one(&mut durable.store, &mut self.collector_cursor, now.wall, is_connected)?;
        }
        Ok(())
    }

    /// Ends a connection from this side.
    pub(in crate::gateway) fn drop_connection(&mut self, id: ConnectionId, now: Moment) -> Result<()> {
        self.actions.push(Action::Close(id));
        if let Some(connection) = self.connections.get(&id) {
            self.dropped.insert(id, connection.peer.source);
        }
        self.close_connection(id, false, now)
    }

    pub(in crate::gateway) fn close_connection(&mut self, id: ConnectionId, orderly: bool, now: Moment) -> Result<()> {
        let Some(connection) = self.connections.remove(&id) else { return Ok(()) };
        if self.by_name.get(&*connection.name) == Some(&id) {
            self.by_name.remove(&*connection.name);
        }
        self.deferred_bytes -= connection.deferred.iter().map(Packet::memory_bytes).sum::<usize>();
        if let Some(session) = connection.session
            && let Some(durable) = &mut self.durable
        {
            session.close(&mut durable.store, orderly && connection.replies.is_empty(), now.wall)?;
        }
        Ok(())
    }

    /// The earliest time at which a broker's acks are due. Unlike a device's deadline, it can move later with each
    /// message.
    pub(in crate::gateway) fn brokers_due(&self) -> Option<Mono> {
        let brokers = self.sources.iter().filter_map(|source| self.connections.get(&source.broker?));
        brokers.filter(|connection| !connection.replies.is_empty()).map(|connection| connection.pacer.deadline()).min()
    }

    /// Sends the replies that a commit has released.
    pub(in crate::gateway) fn answer(&mut self, began: Mono, now: Mono) {
        for id in self.owed.drain(..) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if connection.peer.client.is_none()
                && !self.has_warned_of_small_window
                && let Some(window) = connection.pacer.full_window()
                && (10..usize::from(BROKER_WINDOW)).contains(&window)
            {
                self.has_warned_of_small_window = true;
                tracing::warn!(
                    "source `{}`: the broker sends only {window} messages at a time, so keeping up takes more commits and wears \
                     the disk. A broker with MQTT 5, or a higher `max_inflight_messages` in Mosquitto, would cut that",
                    self.plan.sources[connection.peer.source].name
                );
            }
            connection.note_committed();
            connection.pacer.answered(began, now);
            self.actions.push(Action::Reply(id, std::mem::take(&mut connection.replies)));
            if connection.session.as_ref().is_some_and(session::Session::is_ambiguous) {
                self.ambiguous.retain(|(_, other)| *other != id);
                self.ambiguous.push_back((now + session::PROBABLY_ACKNOWLEDGED, id));
            }
        }
    }

    /// Forgets the packets of senders that reuse their ids, once their connections have outlived the acks.
    pub(in crate::gateway) fn settle_ambiguous(&mut self, now: Moment) -> Result<()> {
        while let Some((_, id)) = self.ambiguous.pop_front_if(|(due, _)| *due <= now.mono) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            if !connection.replies.is_empty() {
                continue;
            }
            if let Some(session) = &mut connection.session
                && let Some(durable) = &mut self.durable
            {
                session.assume_acknowledged();
                session.flush(&mut durable.store, now.wall)?;
            }
        }
        Ok(())
    }
}

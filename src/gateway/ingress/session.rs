//! A sender's MQTT session: the packets that it may send again because their acks never reached it.
//!
//! A redelivery has the DUP flag, and the packet id and content of a recent packet. Packet ids come round, so "recent"
//! must end before they do: a packet is remembered only while its ack may still be missing.

use std::collections::VecDeque;

use crate::gateway::BROKER_WINDOW;
use crate::gateway::event::Publish;
use crate::gateway::schema::{self, PacketBatch, Seen, SessionHeader};
use crate::model::time::{Span, Wall};
use crate::storage::{Key, Result, Rows, Space};

/// How many packets are remembered: twice the largest window that is offered, and well under the 65,535 ids.
const REMEMBERED: usize = 2 * BROKER_WINDOW as usize;
/// A sender that is still sending new packets this long after an ack has received the ack.
const SURELY_ACKNOWLEDGED: Span = Span(2 * Span::MINUTE.0);
/// The shorter time for a sender that soon reuses its ids, where remembering for long would drop new readings.
pub(in crate::gateway) const PROBABLY_ACKNOWLEDGED: Span = Span::seconds(2);
/// A sender whose ids have risen this many times in a row is taken to use the whole range of ids.
const SHORT_CYCLE: usize = 1024;
/// A session is deleted once its sender has been away for this long.
const ABANDONED: Span = Span(30 * Span::DAY.0);

fn id_of(seen: &Seen) -> u16 {
    u16::from_be_bytes([seen[0], seen[1]])
}

/// The packets of one commit.
struct Batch {
    number: i64,
    committed: Wall,
    packets: Vec<Seen>,
}

pub(in crate::gateway) struct Session {
    name: Key,
    header: SessionHeader,
    is_header_changed: bool,
    is_stored: bool,
    expiry: Option<Span>,
    /// Payloads carry their time, so equal content can't be a new reading.
    is_stamped: bool,
    pub was_present: bool,

    batches: VecDeque<Batch>,
    /// The number of oldest batches that are forgotten, and kept only until their rows are deleted.
    retired: usize,
    /// The packets since the last flush.
    unflushed: Vec<Seen>,
    /// The number of batches from earlier connections. Absent after this connection's first new packet.
    inherited: Option<usize>,
    /// The number of new packets since the ids last failed to rise by one.
    consecutive_ids: usize,
}

pub(in crate::gateway) fn name(source: &str, client: Option<&str>) -> Key {
    Key::default().text(source).text(client.unwrap_or_default())
}

fn header_key(name: &Key) -> Key {
    Key::new(Space::Session).bytes(name)
}

fn batches_key(name: &Key) -> Key {
    Key::new(Space::Packets).bytes(name)
}

fn delete_batches(rows: &mut dyn Rows, name: &Key) -> Result<()> {
    let keys = rows.keys_under(&batches_key(name)).collect::<Result<Vec<_>>>()?;
    for key in &keys {
        rows.delete(key)?;
    }
    Ok(())
}

pub(in crate::gateway) fn exists(rows: &mut dyn Rows, name: &Key) -> Result<bool> {
    Ok(rows.load::<SessionHeader>(&header_key(name))?.is_some())
}

pub(in crate::gateway) fn delete(rows: &mut dyn Rows, name: &Key) -> Result<()> {
    delete_batches(rows, name)?;
    rows.delete(&header_key(name))
}

/// Moves `cursor` to the next session, and deletes that session if it is abandoned.
pub(in crate::gateway) fn collect_one(
    rows: &mut dyn Rows,
    cursor: &mut Key,
    now: Wall,
    is_connected: impl Fn(&Key) -> bool,
) -> Result<()> {
    let prefix = Key::new(Space::Session);
    let Some(key) = rows.first_from(&prefix, &header_key(cursor).successor())? else {
        *cursor = Key::default();
        return Ok(());
    };
    *cursor = key.after(&prefix).rest();
    let is_abandoned = rows.load::<SessionHeader>(&key)?.is_some_and(|header| now - header.connected > ABANDONED);
    if is_abandoned && !is_connected(cursor) { delete(rows, cursor) } else { Ok(()) }
}

#[derive(Clone, Copy)]
pub(in crate::gateway) struct Terms {
    pub starts_clean: bool,
    pub is_persistent: bool,
    pub expiry: Option<Span>,
    pub is_stamped: bool,
    /// The sender is a device, and no broker.
    pub is_device: bool,
}

impl Session {
    pub fn load(rows: &mut dyn Rows, name: Key, terms: Terms, now: Wall) -> Result<Session> {
        let Terms { starts_clean, is_persistent, expiry, is_stamped, is_device } = terms;
        // Many devices resend even after a clean start. A broker that has lost its session has lost its messages too.
        if starts_clean && !is_device {
            delete(rows, &name)?;
        }
        let is_alive = |header: &SessionHeader| header.is_persistent && header.expires.is_none_or(|end| now < end);
        let stored = rows.load(&header_key(&name))?.filter(|header| is_alive(header) && !starts_clean);
        let prefix = batches_key(&name);
        let mut batches = VecDeque::new();
        for key in rows.keys_under(&prefix) {
            let key = key?;
            let PacketBatch(committed, bytes) = rows.load(&key)?.unwrap_or_default();
            batches.push_back(Batch {
                number: key.after(&prefix).number()?,
                committed,
                packets: bytes.as_chunks().0.to_vec(),
            });
        }
        Ok(Session {
            was_present: stored.is_some(),
            header: SessionHeader { connected: now, is_persistent, expires: None, ..stored.unwrap_or_default() },
            is_header_changed: true,
            is_stored: is_persistent || is_device,
            inherited: Some(batches.len()),
            consecutive_ids: 0,
            retired: 0,
            unflushed: Vec::new(),
            name,
            is_stamped,
            batches,
            expiry,
        })
    }

    fn packets(&self) -> impl DoubleEndedIterator<Item = &Seen> {
        self.batches.iter().skip(self.retired).flat_map(|batch| &batch.packets).chain(&self.unflushed)
    }

    /// Remembers a packet, and returns whether it was taken before.
    pub fn is_redelivery(&mut self, publish: &Publish, id: u16, duplicate: bool, now: Wall) -> bool {
        let seen = schema::seen(id, &publish.topic, &publish.payload);
        let is_known = duplicate && self.packets().rev().any(|packet| *packet == seen);
        if !duplicate {
            self.note_new(seen, now);
        }
        self.unflushed.push(seen);
        is_known
    }

    /// A sender resends its unacknowledged packets before anything new, so a new packet shows what can be forgotten.
    fn note_new(&mut self, seen: Seen, now: Wall) {
        let id = id_of(&seen);
        let is_next_id = self.packets().next_back().is_some_and(|last| id_of(last).checked_add(1).unwrap_or(1) == id);
        let may_have_restarted_ids = !is_next_id && !self.is_stamped;
        if may_have_restarted_ids {
            self.consecutive_ids = 0;
        } else {
            self.consecutive_ids = self.consecutive_ids.saturating_add(1);
        }
        let reuses_ids = self.reuses_ids(seen);
        if reuses_ids != self.header.reuses_ids {
            self.header.reuses_ids = reuses_ids;
            self.is_header_changed = true;
        }
        // With restarted ids, a new reading could match a packet of an earlier connection.
        let inherited = self.inherited.take();
        if may_have_restarted_ids && let Some(inherited) = inherited {
            self.retired = self.retired.max(inherited);
        }
        let retention = if reuses_ids { PROBABLY_ACKNOWLEDGED } else { SURELY_ACKNOWLEDGED };
        self.retire_before(now - retention);
    }

    /// Whether the sender counts as reusing its ids, given its newest packet.
    fn reuses_ids(&self, newest: Seen) -> bool {
        if self.consecutive_ids >= SHORT_CYCLE {
            return false;
        }
        if self.header.reuses_ids {
            return true;
        }
        if self.is_stamped {
            return false;
        }
        self.packets().rev().take(SHORT_CYCLE).any(|packet| *packet == newest)
    }

    fn retire_before(&mut self, time: Wall) {
        while self.batches.get(self.retired).is_some_and(|batch| batch.committed < time) {
            self.retired += 1;
        }
    }

    /// Whether the sender's next reading could be taken for a redelivery of a remembered packet.
    pub fn is_ambiguous(&self) -> bool {
        self.header.reuses_ids && self.retired < self.batches.len()
    }

    /// Forgets every batch, because the connection has stayed up since the last acks were sent.
    pub fn assume_acknowledged(&mut self) {
        self.retired = self.batches.len();
    }

    /// Remembers a QoS 2 packet, and returns whether it is new.
    pub fn receive(&mut self, publish: &Publish, id: u16, duplicate: bool, is_forgetful: bool, now: Wall) -> bool {
        let Err(index) = self.header.unreleased.binary_search(&id) else {
            // A device that has lost its own half of the session uses the id again, for a first try of another message.
            let seen = schema::seen(id, &publish.topic, &publish.payload);
            let is_new = !duplicate && self.packets().all(|packet| *packet != seen);
            return is_new && !self.is_redelivery(publish, id, duplicate, now);
        };
        self.header.unreleased.insert(index, id);
        self.is_header_changed = true;
        !(self.is_redelivery(publish, id, duplicate, now) && is_forgetful)
    }

    pub fn release(&mut self, id: u16) {
        self.header.unreleased.retain(|unreleased| *unreleased != id);
        self.is_header_changed = true;
    }

    /// Writes the changes to `rows`.
    pub fn flush(&mut self, rows: &mut dyn Rows, now: Wall) -> Result<()> {
        let key = |number| batches_key(&self.name).number(number);
        if !self.unflushed.is_empty() {
            let number = self.batches.back().map_or(0, |batch| batch.number + 1);
            if self.is_stored {
                rows.save(&key(number), &PacketBatch(now, self.unflushed.as_flattened().to_vec().into()))?;
            }
            self.batches.push_back(Batch { number, committed: now, packets: std::mem::take(&mut self.unflushed) });
        }
        let mut remembered: usize = self.batches.iter().skip(self.retired).map(|batch| batch.packets.len()).sum();
        while let Some(oldest) = self.batches.get(self.retired)
            && remembered - oldest.packets.len() >= REMEMBERED
        {
            remembered -= oldest.packets.len();
            self.retired += 1;
        }
        self.inherited = self.inherited.map(|inherited| inherited.saturating_sub(self.retired));
        for batch in self.batches.drain(..std::mem::take(&mut self.retired)) {
            rows.delete(&key(batch.number))?;
        }
        if std::mem::take(&mut self.is_header_changed) && self.is_stored {
            rows.save(&header_key(&self.name), &self.header)?;
        }
        Ok(())
    }

    pub fn close(mut self, rows: &mut dyn Rows, orderly: bool, now: Wall) -> Result<()> {
        let has_ended = orderly && !self.header.is_persistent;
        if has_ended || !self.is_stored {
            return delete(rows, &self.name);
        }
        if now - self.header.connected > Span::DAY {
            self.header.connected = now;
            self.is_header_changed = true;
        }
        if let Some(expiry) = self.expiry {
            self.header.expires = Some(now + expiry);
            self.is_header_changed = true;
        }
        self.flush(rows, now)
    }
}

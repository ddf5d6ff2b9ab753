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

/// Twice the largest window that is offered, and well under the 65,535 ids.
const REMEMBERED: usize = 2 * BROKER_WINDOW as usize;
/// A sender that is still sending new packets this long after an ack has got it.
const SURELY_ACKNOWLEDGED: Span = Span(2 * Span::MINUTE.0);
/// The same for a sender that soon reuses its ids, where remembering for long would drop new readings.
pub(in crate::gateway) const PROBABLY_ACKNOWLEDGED: Span = Span::seconds(2);
/// A sender whose ids have risen so many times in a row is taken to use all of them.
const SHORT_CYCLE: usize = 1024;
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
    /// Payloads carry their time, so equal content can't be a new reading.
    is_stamped: bool,
    pub was_present: bool,
    batches: VecDeque<Batch>,
    /// So many of the oldest batches are only kept until their rows are deleted.
    retired: usize,
    fresh: Vec<Seen>,
    /// How many batches are from earlier connections, until the first new packet of this one.
    inherited: Option<usize>,
    /// New packets since the ids last failed to rise by one.
    in_a_row: usize,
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
    keys.iter().try_for_each(|key| rows.delete(key))
}

pub(in crate::gateway) fn delete(rows: &mut dyn Rows, name: &Key) -> Result<()> {
    delete_batches(rows, name)?;
    rows.delete(&header_key(name))
}

/// Looks at the session after `cursor`, and deletes it if its sender is long gone.
pub(in crate::gateway) fn collect_one(
    rows: &mut dyn Rows,
    cursor: &mut Key,
    now: Wall,
    is_connected: impl Fn(&Key) -> bool,
) -> Result<()> {
    let all = Key::new(Space::Session);
    let Some(key) = rows.first_from(&all, &header_key(cursor).successor())? else {
        *cursor = Key::default();
        return Ok(());
    };
    *cursor = key.after(&all).rest();
    let is_abandoned = rows.load::<SessionHeader>(&key)?.is_some_and(|header| now - header.connected > ABANDONED);
    if is_abandoned && !is_connected(cursor) { delete(rows, cursor) } else { Ok(()) }
}

#[derive(Clone, Copy)]
pub(in crate::gateway) struct Terms {
    pub starts_clean: bool,
    pub is_persistent: bool,
    pub is_stamped: bool,
}

impl Session {
    pub fn load(rows: &mut dyn Rows, name: Key, terms: Terms, now: Wall) -> Result<Session> {
        let Terms { starts_clean, is_persistent, is_stamped } = terms;
        // Many clients resend after a clean start all the same. Only a stamp tells that from a new reading.
        if starts_clean && !is_stamped {
            delete(rows, &name)?;
        }
        let stored =
            rows.load::<SessionHeader>(&header_key(&name))?.filter(|header| header.is_persistent && !starts_clean);
        let (prefix, mut batches) = (batches_key(&name), VecDeque::new());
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
            header: SessionHeader { connected: now, is_persistent, ..stored.unwrap_or_default() },
            is_header_changed: true,
            is_stored: is_persistent || is_stamped,
            inherited: Some(batches.len()),
            in_a_row: 0,
            retired: 0,
            fresh: Vec::new(),
            name,
            is_stamped,
            batches,
        })
    }

    fn packets(&self) -> impl DoubleEndedIterator<Item = &Seen> {
        self.batches.iter().skip(self.retired).flat_map(|batch| &batch.packets).chain(&self.fresh)
    }

    /// Remembers a QoS 1 packet, and says whether it is one that was taken before.
    pub fn is_redelivery(&mut self, publish: &Publish, id: u16, duplicate: bool, now: Wall) -> bool {
        let seen = schema::seen(id, &publish.topic, &publish.payload);
        let is_known = duplicate && self.packets().rev().any(|packet| *packet == seen);
        if !duplicate {
            self.note_new(seen, now);
        }
        self.fresh.push(seen);
        is_known
    }

    /// A sender resends all that it still has before anything new, so a new packet says what can be forgotten.
    fn note_new(&mut self, seen: Seen, now: Wall) {
        let id = id_of(&seen);
        let follows = self.packets().next_back().is_some_and(|last| id_of(last).checked_add(1).unwrap_or(1) == id);
        let may_reuse = !follows && !self.is_stamped;
        self.in_a_row = if may_reuse { 0 } else { self.in_a_row.saturating_add(1) };
        let reuses_ids = self.in_a_row < SHORT_CYCLE
            && (self.header.reuses_ids
                || !self.is_stamped && self.packets().rev().take(SHORT_CYCLE).any(|packet| *packet == seen));
        self.is_header_changed |= std::mem::replace(&mut self.header.reuses_ids, reuses_ids) != reuses_ids;
        if let Some(inherited) = self.inherited.take().filter(|_| may_reuse) {
            self.retired = self.retired.max(inherited);
        }
        self.retire_before(now - if self.header.reuses_ids { PROBABLY_ACKNOWLEDGED } else { SURELY_ACKNOWLEDGED });
    }

    fn retire_before(&mut self, time: Wall) {
        while self.batches.get(self.retired).is_some_and(|batch| batch.committed < time) {
            self.retired += 1;
        }
    }

    /// Whether the sender's next reading could be taken for a redelivery of one that is remembered.
    pub fn is_ambiguous(&self) -> bool {
        self.header.reuses_ids && self.retired < self.batches.len()
    }

    /// The connection has stayed up since the last acks were sent.
    pub fn assume_acknowledged(&mut self) {
        self.retired = self.batches.len();
    }

    /// Remembers a QoS 2 packet, and says whether it is new.
    pub fn receive(&mut self, id: u16) -> bool {
        let Err(at) = self.header.unreleased.binary_search(&id) else { return false };
        self.header.unreleased.insert(at, id);
        self.is_header_changed = true;
        true
    }

    pub fn release(&mut self, id: u16) {
        self.header.unreleased.retain(|unreleased| *unreleased != id);
        self.is_header_changed = true;
    }

    /// Writes the changes to `rows`.
    pub fn flush(&mut self, rows: &mut dyn Rows, now: Wall) -> Result<()> {
        let key = |number| batches_key(&self.name).number(number);
        if !self.fresh.is_empty() {
            let number = self.batches.back().map_or(0, |batch| batch.number + 1);
            if self.is_stored {
                rows.save(&key(number), &PacketBatch(now, self.fresh.as_flattened().to_vec().into()))?;
            }
            self.batches.push_back(Batch { number, committed: now, packets: std::mem::take(&mut self.fresh) });
        }
        let mut remembered: usize = self.batches.iter().skip(self.retired).map(|batch| batch.packets.len()).sum();
        while let Some(oldest) =
            self.batches.get(self.retired).filter(|oldest| remembered - oldest.packets.len() >= REMEMBERED)
        {
            (remembered, self.retired) = (remembered - oldest.packets.len(), self.retired + 1);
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
        if !self.is_stored || orderly && !self.header.is_persistent {
            return delete(rows, &self.name);
        }
        if now - self.header.connected > Span::DAY {
            (self.header.connected, self.is_header_changed) = (now, true);
        }
        self.flush(rows, now)
    }
}

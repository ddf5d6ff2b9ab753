//! The senders and the upstream of a simulation. They keep to MQTT, and check what they are given.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;
use tidegate::gateway::{ConnectionId, Delivery, Event, OutboundRecord, Packet, Peer, Publish, Reply, Report};

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unsent,
    Sent,
    /// QoS 2, after its PUBREC.
    Releasing {
        sent: bool,
    },
}

struct Message {
    id: u16,
    topic: String,
    payload: String,
    stage: Stage,
    was_sent: bool,
}

/// A broker or a device with a persistent session.
pub struct Sender {
    source: usize,
    client: Option<String>,
    exactly_once: bool,
    window: usize,
    last_id: u16,
    messages: VecDeque<Message>,
    pub link: Option<ConnectionId>,
    is_accepted: bool,
}

impl Sender {
    pub fn new(source: usize, client: Option<&str>, exactly_once: bool, window: usize) -> Sender {
        let (client, messages) = (client.map(Into::into), VecDeque::new());
        // Close to the end of the ids, so that they wrap.
        Sender { source, client, exactly_once, window, last_id: 65_500, messages, link: None, is_accepted: false }
    }

    pub fn publish(&mut self, topic: &str, payload: String) {
        self.last_id = self.last_id.checked_add(1).unwrap_or(1);
        self.messages.push_back(Message {
            id: self.last_id,
            topic: topic.into(),
            payload,
            stage: Stage::Unsent,
            was_sent: false,
        });
    }

    pub fn is_done(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn connect(&mut self, link: ConnectionId) -> Event {
        (self.link, self.is_accepted) = (Some(link), false);
        for message in &mut self.messages {
            message.stage = if matches!(message.stage, Stage::Releasing { .. }) {
                Stage::Releasing { sent: false }
            } else {
                Stage::Unsent
            };
        }
        let peer = Peer {
            source: self.source,
            client: self.client.clone(),
            starts_clean: false,
            is_persistent: true,
            window: None,
        };
        Event::Opened(link, peer)
    }

    /// What it has room to send.
    pub fn packets(&mut self) -> Option<Event> {
        let link = self.link.filter(|_| self.is_accepted)?;
        let exactly_once = self.exactly_once;
        let packets = self.messages.iter_mut().take(self.window).filter_map(|message| match message.stage {
            Stage::Unsent => {
                let (id, duplicate) = (message.id, std::mem::replace(&mut message.was_sent, true));
                message.stage = Stage::Sent;
                Some(Packet::Publish(Publish {
                    topic: message.topic.clone().into(),
                    payload: message.payload.clone().into(),
                    defect: None,
                    retained: false,
                    delivery: if exactly_once {
                        Delivery::ExactlyOnce { id, duplicate }
                    } else {
                        Delivery::AtLeastOnce { id, duplicate }
                    },
                }))
            }
            Stage::Releasing { sent: false } => {
                message.stage = Stage::Releasing { sent: true };
                Some(Packet::Release(message.id))
            }
            _ => None,
        });
        Some(packets.collect::<Vec<_>>())
            .filter(|packets| !packets.is_empty())
            .map(|packets| Event::Packets(link, packets))
    }

    pub fn take(&mut self, reply: Reply) {
        match reply {
            Reply::Accepted { session_present } => {
                self.is_accepted = true;
                if !session_present {
                    // As MQTT requires of a client.
                    self.messages.retain(|message| !message.was_sent);
                }
            }
            Reply::Ack(id) | Reply::Denied(id) | Reply::Complete(id) => {
                self.messages.retain(|message| message.id != id)
            }
            Reply::Received(id) => {
                self.messages
                    .iter_mut()
                    .filter(|message| message.id == id)
                    .for_each(|message| message.stage = Stage::Releasing { sent: false });
            }
        }
    }

    /// A sabotage: as if every message were acknowledged as soon as it is read.
    pub fn assume_acknowledged(&mut self) {
        self.messages.retain(|message| message.stage != Stage::Sent);
    }
}

/// A sink and the store behind it.
#[derive(Default)]
pub struct Upstream {
    pub is_connected: bool,
    /// What the sink holds. It goes with the process.
    pub queue: VecDeque<OutboundRecord>,
    /// By the number in the outbox, and by the first half of the id.
    by_sequence: BTreeMap<(u64, u64), Vec<u8>>,
    newest: u64,
    /// A gateway that has lost its state numbers its records afresh.
    pub takes_any_order: bool,
    pub records: Vec<Value>,
}

impl Upstream {
    /// Each record that has come, once and as it came, in the order of their numbers.
    pub fn lines(&self) -> Vec<u8> {
        self.by_sequence.values().flat_map(|json| json.iter().chain(b"\n")).copied().collect()
    }

    /// Sends some records. If their acks get back, that is reported.
    pub fn deliver(&mut self, most: usize, acks_get_back: bool) -> Result<Option<Report>, String> {
        let count = most.min(self.queue.len());
        for outbound in self.queue.iter().take(count) {
            let json = String::from_utf8_lossy(&outbound.json);
            match self
                .by_sequence
                .insert((outbound.sequence, outbound.publication.origin.store), outbound.json.to_vec())
            {
                Some(earlier) if earlier == outbound.json => {}
                Some(earlier) => {
                    return Err(format!(
                        "one id came with two contents: {} and {json}",
                        String::from_utf8_lossy(&earlier)
                    ));
                }
                None if outbound.sequence < self.newest && !outbound.ahead && !self.takes_any_order => {
                    return Err(format!("a record came out of order: {json}"));
                }
                None => self.records.push(serde_json::from_str(&json).unwrap()),
            }
            self.newest = self.newest.max(if outbound.ahead { 0 } else { outbound.sequence });
        }
        let delivered = self.queue.drain(..if acks_get_back { count } else { 0 });
        Ok(delivered.filter(|outbound| !outbound.ahead).last().map(|outbound| Report::Delivered(outbound.sequence)))
    }
}

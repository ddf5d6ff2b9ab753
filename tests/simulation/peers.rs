//! The senders of a simulation. They keep to MQTT.

use std::collections::VecDeque;

use tidegate::gateway::{ConnectionId, Delivery, Event, Packet, Peer, Publish, Reply};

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
            expiry: None,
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
            Reply::Publish(_) => {}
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

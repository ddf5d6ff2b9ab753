//! The `mqtt` sink: one QoS 1 message for each record or batch. A record is delivered only on its PUBACK.

mod session;
mod settings;

use std::pin::Pin;

use session::Session;

use super::compose::{Composer, Format, Packet};
use super::driver::{Cause, Failure, Link, MessageId, Sent, Signal, Unsent};
use super::names;
use super::transport::Exchange;
use crate::connector::mqtt::{Client, MqttError, Protocol, Purpose};
use crate::gateway::OutboundRecord;
use crate::model::template::Template;
use crate::model::time::Span;
use crate::net::{Proxy, Uplink};

pub(super) use settings::MqttSink;

/// The most bytes that a PUBLISH needs for its header, lengths, packet id and properties.
const OVERHEAD: usize = 15;

/// Makes one message of a record or a batch.
#[derive(Clone, Debug, PartialEq)]
pub struct Messages {
    topic: Template,
    format: Format,
    is_batch: bool,
    retain: bool,
}

struct MessageComposer {
    messages: Messages,
    gateway: String,
}

impl Composer for MessageComposer {
    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        names::fills_alike(&self.messages.topic, one, other) && one.is_past == other.is_past
    }

    fn compose(&mut self, records: &[&OutboundRecord]) -> Result<Vec<Packet>, String> {
        let Messages { topic, format, is_batch, retain } = &self.messages;
        let (Some(first), Some(payload)) = (records.first(), format.encode(records, *is_batch)?) else {
            return Ok(Vec::new());
        };
        Ok(vec![Packet {
            address: names::topic(topic, &self.gateway, Some(first)),
            payload,
            retain: *retain && !first.is_past,
        }])
    }
}

enum State {
    Down,
    Connecting(Pin<Box<dyn Future<Output = Result<Client, MqttError>> + Send>>),
    Up(Box<Session>),
}

struct Publisher {
    name: String,
    settings: MqttSink,
    client_id: String,
    status_topic: Option<String>,
    composer: Box<dyn Composer>,
    state: State,
}

impl Publisher {
    fn cannot_connect(&self, error: &MqttError) -> Signal {
        let broker = &self.settings.broker;
        let mut description = format!("can't connect to {broker}: {error}");
        if broker.protocol != Protocol::V311 && (error.refuses_version() || error.is_hang_up()) {
            description += ". If it has only MQTT 3.1.1, set protocol = \"3.1.1\"; such a broker acknowledges even the \
                            records that it drops, which are then lost";
        }
        Signal::Failed(Failure::new(Cause::Other, description))
    }

    /// The packets for the records, with their bytes together.
    fn packets(&mut self, records: &[&OutboundRecord], max_bytes: usize) -> Result<(Vec<Packet>, usize), Unsent> {
        let mut packets = self.composer.compose(records).map_err(Unsent::Impossible)?;
        let mut total = 0;
        for packet in &mut packets {
            if self.settings.gzip {
                packet.payload.compress().map_err(Unsent::Impossible)?;
            }
            if packet.address.len() > u16::MAX.into() {
                return Err(Unsent::Impossible("its topic is longer than MQTT allows".into()));
            }
            let bytes = packet.address.len() + packet.payload.bytes.len() + OVERHEAD;
            if bytes > max_bytes {
                return Err(Unsent::TooLarge { bytes, max_bytes });
            }
            total += bytes;
        }
        Ok((packets, total))
    }
}

impl Link for Publisher {
    fn connect(&mut self) {
        let broker = self.settings.broker.clone();
        let client_id = self.client_id.clone();
        let will = self.status_topic.clone();
        // A broker without TLS is on the site, and no proxy's business.
        let proxy = broker.remote.tls.as_ref().and_then(|_| Proxy::for_server(&broker.remote));
        let uplink = Uplink::new(proxy, self.settings.sending.drops_stale());
        self.composer.forget_sent();
        self.state = State::Connecting(Box::pin(async move {
            Client::connect(&broker, &client_id, Purpose::Publishing { will: will.as_deref(), uplink: &uplink }).await
        }));
    }

    fn hang_up(&mut self) {
        self.state = State::Down;
    }

    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool {
        self.composer.go_together(one, other)
    }

    fn send(&mut self, id: MessageId, records: &[&OutboundRecord], max_bytes: usize) -> Result<Sent, Unsent> {
        let largest = if let State::Up(session) = &self.state { session.max_packet_bytes() } else { usize::MAX };
        let (packets, bytes) =
            self.packets(records, max_bytes.min(largest)).inspect_err(|_| self.composer.forget_sent())?;
        let sent = Sent { bytes, packets: packets.len() };
        if let State::Up(session) = &mut self.state {
            session.publish(id, packets, records.iter().filter_map(|outbound| outbound.expires).max());
        }
        Ok(sent)
    }

    fn allow(&mut self, extra: Span) {
        if let State::Up(session) = &mut self.state {
            session.allow(extra);
        }
    }

    fn ping(&mut self) {
        if let State::Up(session) = &mut self.state {
            session.ping();
        }
    }
}

impl Exchange for Publisher {
    const MAX_WAIT: Span = Span::seconds(10);

    async fn exchange(&mut self, signals: &mut Vec<Signal>) {
        let broker = &self.settings.broker;
        match &mut self.state {
            State::Down => std::future::pending().await,
            State::Connecting(connecting) => {
                let connected = connecting.await;
                self.state = State::Down;
                signals.push(match connected {
                    Ok(client) if client.conn_ack.max_qos == Some(0) => {
                        Signal::Failed(Failure::new(Cause::Other, format!("is paused: {broker} takes no QoS 1")))
                    }
                    Ok(client) => {
                        let session = Session::new(client, &self.name, broker, self.status_topic.clone());
                        let terms = session.terms(&self.client_id);
                        self.state = State::Up(session.into());
                        Signal::Connected(terms)
                    }
                    Err(error) => self.cannot_connect(&error),
                });
            }
            State::Up(session) => {
                session.exchange(signals).await;
                if session.take_refusal() {
                    self.composer.forget_sent();
                }
            }
        }
    }
}

//! One connection of an `mqtt` sink: its packet ids, the broker's limits, and what the broker's reason codes mean for a
//! record.

use std::collections::VecDeque;

use crate::connector::mqtt::{
    Broker, Client, Incoming, MqttError, NOT_AUTHORISED, Outgoing, PACKET_TOO_LARGE, meaning,
};
use crate::connector::sink::compose::Packet;
use crate::connector::sink::driver::{Answer, Cause, Failure, MessageId, Signal, Terms};
use crate::model::time::{Mono, Span};
use crate::util::clock::since_boot;

/// The packet id of the `online` message. No record gets this id.
const STATUS_ID: u16 = u16::MAX;
/// The limit on unacknowledged messages, unless the broker allows fewer.
const MAX_IN_FLIGHT: u16 = 100;
/// The reason codes that blame a message's topic or payload.
const REFUSED: [u8; 2] = [0x90, 0x99];
/// The reason codes that ask for fewer messages.
const BUSY: [u8; 2] = [0x96, 0x97];

struct Publish {
    message: MessageId,
    packet: Packet,
    expires: Option<Mono>,
}

pub(super) struct Session {
    client: Client,
    sink: String,
    broker: String,
    /// Present until `online` has been sent on it.
    status_topic: Option<String>,
    awaits_status_ack: bool,
    /// What waits for room in the broker's window. A record may take several packets.
    unsent: VecDeque<Publish>,
    /// The packets without an ack, by their packet ids.
    in_flight: VecDeque<(u16, Publish)>,
    last_id: u16,
    wants_ping: bool,
    /// The number of the pong that the driver waits for. The keep-alive has pings of its own.
    awaited_pong: Option<u64>,
    pong_count: u64,
    has_refused: bool,
}

impl Session {
    pub fn new(client: Client, sink: &str, broker: &Broker, status_topic: Option<String>) -> Session {
        Session {
            client,
            sink: sink.into(),
            broker: broker.to_string(),
            awaits_status_ack: status_topic.is_some(),
            status_topic,
            unsent: VecDeque::new(),
            in_flight: VecDeque::new(),
            last_id: 0,
            wants_ping: false,
            awaited_pong: None,
            pong_count: 0,
            has_refused: false,
        }
    }

    fn window(&self) -> usize {
        self.client.conn_ack.window.unwrap_or(MAX_IN_FLIGHT).clamp(1, MAX_IN_FLIGHT).into()
    }

    pub fn terms(&self, client_id: &str) -> Terms {
        let description = format!("is connected to {} ({}, client id {client_id})", self.broker, self.client.version());
        Terms { description, window: self.window(), is_greeted: true, timeout: None }
    }

    pub fn max_packet_bytes(&self) -> usize {
        self.client.conn_ack.max_packet_size.map_or(usize::MAX, |size| size as usize)
    }

    pub fn publish(&mut self, message: MessageId, packets: Vec<Packet>, expires: Option<Mono>) {
        self.unsent.extend(packets.into_iter().map(|packet| Publish { message, packet, expires }));
    }

    pub fn allow(&mut self, extra: Span) {
        self.client.allow(extra.to_duration());
    }

    pub fn ping(&mut self) {
        self.wants_ping = true;
    }

    /// Whether the broker has turned down a packet since the last call.
    pub fn take_refusal(&mut self) -> bool {
        std::mem::take(&mut self.has_refused)
    }

    /// Returns once it has added a signal. This is cancel-safe.
    pub async fn exchange(&mut self, signals: &mut Vec<Signal>) {
        while signals.is_empty() {
            let outcome = async {
                self.queue_packets()?;
                self.client.exchange().await?;
                self.read_packets(signals)
            };
            if let Err(error) = outcome.await {
                signals.push(Signal::Failed(self.failure(&error)));
            }
        }
    }

    fn queue_packets(&mut self) -> Result<(), MqttError> {
        if let Some(topic) = self.status_topic.take() {
            self.client.framed.queue(Outgoing::Online { id: STATUS_ID, topic: &topic })?;
        }
        // A broker that never answers on the status topic must not take the only place.
        let window = (self.window() - usize::from(self.awaits_status_ack)).max(1);
        while self.in_flight.len() < window
            && let Some(publish) = self.unsent.pop_front()
        {
            self.last_id = self.last_id % (STATUS_ID - 1) + 1;
            let seconds_left =
                |expires: Mono| u32::try_from(((expires - since_boot()).0 / 1000).max(0) + 1).unwrap_or(u32::MAX);
            let Packet { address, payload, retain } = &publish.packet;
            self.client.framed.queue(Outgoing::Publish {
                id: self.last_id,
                topic: address,
                payload: &payload.bytes,
                retain: *retain,
                expiry: publish.expires.map(seconds_left),
            })?;
            self.in_flight.push_back((self.last_id, publish));
        }
        if std::mem::take(&mut self.wants_ping) {
            self.client.ping()?;
            self.awaited_pong = Some(self.client.ping_count);
        }
        Ok(())
    }

    fn read_packets(&mut self, signals: &mut Vec<Signal>) -> Result<(), MqttError> {
        while let Some(incoming) = self.client.framed.next()? {
            match incoming {
                Incoming::PubAck { id: STATUS_ID, code } => {
                    self.awaits_status_ack = false;
                    if code >= 0x80 {
                        tracing::warn!("sink `{}` can't publish on its `status_topic`: {}", self.sink, meaning(code));
                    }
                }
                Incoming::PubAck { id, code } => signals.extend(self.take_ack(id, code)?),
                Incoming::Pong => {
                    self.pong_count += 1;
                    signals
                        .extend(self.awaited_pong.take_if(|awaited| *awaited <= self.pong_count).map(|_| Signal::Pong));
                }
                Incoming::Disconnect(code) => return Err(MqttError::Refused(code)),
                _ => {}
            }
        }
        Ok(())
    }

    /// A message is taken with its last packet, and refused with any.
    fn take_ack(&mut self, id: u16, code: u8) -> Result<Option<Signal>, MqttError> {
        let Some(index) = self.in_flight.iter().position(|(own, _)| *own == id) else { return Ok(None) };
        let said = || format!("the broker said: {}", meaning(code));
        let answer = match code {
            ..0x80 => Answer::Taken(None),
            PACKET_TOO_LARGE => Answer::Impossible(said()),
            _ if REFUSED.contains(&code) => Answer::Refused(said()),
            _ if BUSY.contains(&code) => Answer::Busy(said(), None),
            _ => {
                // The failure names the first packet's topic.
                self.in_flight.swap(0, index);
                return Err(MqttError::Refused(code));
            }
        };
        let Some((_, Publish { message, .. })) = self.in_flight.remove(index) else { return Ok(None) };
        if code >= 0x80 {
            self.has_refused = true;
            self.unsent.retain(|publish| publish.message != message);
            return Ok(Some(Signal::Answer(message, answer)));
        }
        let mut others = self.in_flight.iter().map(|(_, publish)| publish).chain(&self.unsent);
        Ok((!others.any(|publish| publish.message == message)).then_some(Signal::Answer(message, answer)))
    }

    fn failure(&self, error: &MqttError) -> Failure {
        let broker = &self.broker;
        let cause = match error {
            MqttError::Refused(NOT_AUTHORISED) if let Some((_, publish)) = self.in_flight.front() => {
                let topic = &publish.packet.address;
                return Failure::new(
                    Cause::Other,
                    format!("is paused: the access rules of {broker} don't authorise it to publish on {topic:?}"),
                );
            }
            MqttError::Refused(code) if BUSY.contains(code) => Cause::Overload,
            MqttError::Refused(code) if REFUSED.contains(code) || *code == PACKET_TOO_LARGE => Cause::HangUp,
            MqttError::Closed | MqttError::Io(_) => Cause::HangUp,
            MqttError::Silent => Cause::Silence,
            _ => Cause::Other,
        };
        Failure::new(cause, format!("lost {broker}: {error}"))
    }
}

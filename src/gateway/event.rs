//! The events that sources and sinks send to the gateway, and the actions that the gateway asks of them.

use bytes::Bytes;

use super::handover::{Handover, Report};
use crate::engine::Request;
use crate::model::time::Span;
use crate::model::value::Value;

/// One MQTT connection that brings readings. A number is never used twice, so an ack can't reach a later connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

/// The broker or device at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Peer {
    /// An index into the plan's sources.
    pub source: usize,
    /// A device's client id. Absent for a broker.
    pub client: Option<String>,
    /// The peer has discarded its earlier session.
    pub starts_clean: bool,
    /// The peer's session outlives this connection.
    pub is_persistent: bool,
    /// How long it does so, if the peer has set a limit.
    pub expiry: Option<Span>,
    /// The most messages that the peer can have unacknowledged, if the protocol says.
    pub window: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    AtMostOnce,
    AtLeastOnce { id: u16, duplicate: bool },
    ExactlyOnce { id: u16, duplicate: bool },
}

/// Why a message is rejected unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// The message is too large, and its `payload` is left empty.
    Oversized,
    /// The sender may not publish on the message's topic.
    Forbidden,
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub topic: Bytes,
    pub payload: Bytes,
    pub defect: Option<Defect>,
    pub retained: bool,
    pub delivery: Delivery,
}

#[derive(Clone, Debug)]
pub enum Packet {
    Publish(Publish),
    /// The second step of QoS 2.
    Release(u16),
}

#[derive(Debug)]
pub enum Event {
    Opened(ConnectionId, Peer),
    Packets(ConnectionId, Vec<Packet>),
    /// A connection has ended. The end is `orderly` if the peer announced it.
    Closed {
        connection: ConnectionId,
        orderly: bool,
    },
    /// The bytes of one read. `peer` is empty unless the source has several streams.
    Bytes {
        source: usize,
        peer: String,
        bytes: Vec<u8>,
    },
    /// One of a source's several streams has ended.
    HangUp {
        source: usize,
        peer: String,
    },
    /// The values that a source has polled from a device.
    Polled {
        source: usize,
        topic: String,
        /// The values by name. A value is absent if the device says that it has none.
        values: Vec<(String, Option<Value>)>,
    },
    /// Input that the source itself has rejected.
    Refused {
        source: usize,
        topic: Option<String>,
        payload: Vec<u8>,
        reason: String,
    },
    SourceState {
        source: usize,
        up: bool,
    },
    /// The data of a `health` record.
    Health(serde_json::Value),
    /// `sink` is an index into the plan's sinks.
    Sink {
        sink: usize,
        report: Report,
    },
}

impl Packet {
    /// Roughly the memory that the packet takes.
    pub fn memory_bytes(&self) -> usize {
        let heap_bytes = match self {
            Packet::Publish(publish) => 32 + publish.topic.len() + publish.payload.len(),
            Packet::Release(_) => 0,
        };
        size_of::<Packet>() + heap_bytes
    }
}

impl Event {
    /// Roughly the memory that the event owns.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Event::Packets(_, packets) => {
                packets.iter().map(Packet::memory_bytes).sum::<usize>()
                    + (packets.capacity() - packets.len()) * size_of::<Packet>()
            }
            Event::Bytes { bytes, .. } | Event::Refused { payload: bytes, .. } => bytes.len(),
            Event::Polled { values, .. } => values.iter().map(|value| size_of_val(value) + value.0.len()).sum(),
            // A reply may be large, so few of them can wait.
            Event::Sink { report: Report::Replied { .. }, .. } => 128 << 10,
            _ => 0,
        }
    }

    /// The index of the event's source, if the event carries one.
    pub fn source_mut(&mut self) -> Option<&mut usize> {
        match self {
            Event::Opened(_, Peer { source, .. })
            | Event::Bytes { source, .. }
            | Event::HangUp { source, .. }
            | Event::Polled { source, .. }
            | Event::Refused { source, .. }
            | Event::SourceState { source, .. } => Some(source),
            Event::Packets(..) | Event::Closed { .. } | Event::Health(_) | Event::Sink { .. } => None,
        }
    }
}

/// A reply to a sender. It is sent only once what it confirms is stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted {
        session_present: bool,
    },
    Ack(u16),
    /// An ack that says, where the protocol can, that the sender may not publish there.
    Denied(u16),
    Received(u16),
    Complete(u16),
    /// A message for a broker, at QoS 0. It confirms nothing, and so waits for no commit.
    Publish(Box<Request>),
}

#[derive(Debug)]
pub enum Action {
    Reply(ConnectionId, Vec<Reply>),
    /// Drop the connection, so that the peer sends again what was not acknowledged.
    Close(ConnectionId),
    Hand {
        sink: usize,
        handover: Handover,
    },
}

//! What sources and sinks tell the gateway, and what it has them do.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::record::{Body, Publication, Record};
use crate::model::value::Value;

/// One MQTT connection that brings readings. A number is never used twice, so an ack can't reach a later connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnectionId(pub u64);

/// Who is at the other end of a link.
#[derive(Clone, Debug)]
pub struct Peer {
    /// A place in the plan's list of sources.
    pub source: usize,
    /// A device's client id. Absent for a broker.
    pub client: Option<String>,
    /// It has thrown its earlier session away.
    pub starts_clean: bool,
    /// Its session outlives this connection.
    pub is_persistent: bool,
    /// The most messages that it can have unacknowledged, if the protocol says.
    pub window: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    AtMostOnce,
    AtLeastOnce { id: u16, duplicate: bool },
    ExactlyOnce { id: u16 },
}

/// Why a message is rejected unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    /// Its `payload` is empty.
    Oversized,
    /// Its sender may not publish on that topic.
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
    /// `orderly` if the peer said goodbye.
    Closed {
        connection: ConnectionId,
        orderly: bool,
    },
    /// One read. `peer` is empty unless the source has several streams.
    Bytes {
        source: usize,
        peer: String,
        bytes: Vec<u8>,
    },
    /// One of those several has ended.
    HangUp {
        source: usize,
        peer: String,
    },
    /// What a source has asked a device for.
    Polled {
        source: usize,
        topic: String,
        /// By name. A value is absent if the device says that it has none.
        values: Vec<(String, Option<Value>)>,
    },
    /// Something that a source knows to be no reading.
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
    /// `sink` is a place in the plan's list of sinks.
    Sink {
        sink: usize,
        report: Report,
    },
}

impl Event {
    /// The place of the source that it is from, if it says.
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

#[derive(Debug)]
pub enum Report {
    Connected(bool),
    /// Upstream refuses the first record. The sink asks for a later one, ahead of its turn, to see if it refuses all.
    WantsProbe,
    /// Upstream has every record that the sink was handed, up to this one.
    Delivered(u64),
    /// The same, and this is for the function that takes the replies.
    Replied {
        sequence: u64,
        body: serde_json::Value,
    },
    /// Upstream has those before this one, and will never take this one.
    Refused {
        sequence: u64,
        reason: String,
    },
}

/// An answer that is due only once something is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted {
        session_present: bool,
    },
    Ack(u16),
    /// An ack that says, where the protocol can, that the sender may not publish there.
    Denied(u16),
    Received(u16),
    Complete(u16),
}

/// A committed record on its way to a sink.
#[derive(Clone, Debug)]
pub struct OutboundRecord {
    pub sequence: u64,
    /// An event or a witness, which is sent before its turn. It comes again in order, and is not reported now.
    pub ahead: bool,
    pub publication: Arc<Publication>,
    /// The record as JSON, which most sinks send and by which all limits on size are stated.
    pub json: Bytes,
}

impl OutboundRecord {
    pub fn new(sequence: u64, ahead: bool, publication: Publication) -> serde_json::Result<OutboundRecord> {
        let json = serde_json::to_vec(&publication)?.into();
        Ok(OutboundRecord { sequence, ahead, publication: Arc::new(publication), json })
    }

    pub fn record(&self) -> &Record {
        &self.publication.record
    }

    pub fn body(&self) -> &Body {
        &self.record().body
    }
}

#[derive(Debug)]
pub enum Action {
    Reply(ConnectionId, Vec<Reply>),
    /// Drop the connection, so that the peer sends again what was not acknowledged.
    Close(ConnectionId),
    /// The sink keeps these, across connections, until it has reported on them.
    Hand {
        sink: usize,
        records: Vec<OutboundRecord>,
    },
}

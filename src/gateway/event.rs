//! What sources and sinks tell the gateway, and what it has them do.

use bytes::Bytes;

/// One MQTT connection that brings readings. A number is never used twice, so an ack can't reach a later connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LinkId(pub u64);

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

#[derive(Clone, Debug)]
pub struct Publish {
    pub topic: Bytes,
    pub payload: Bytes,
    /// It was too large to be read, and `payload` is empty.
    pub oversized: bool,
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
    Opened(LinkId, Peer),
    Packets(LinkId, Vec<Packet>),
    /// `orderly` if the peer said goodbye.
    Closed {
        link: LinkId,
        orderly: bool,
    },
    Bytes {
        source: usize,
        bytes: Vec<u8>,
    },
    /// Bytes that may be the end of a line whose start was never seen.
    Fragment {
        source: usize,
        bytes: Vec<u8>,
    },
    SourceState {
        source: usize,
        up: bool,
    },
    /// `sink` is a place in the plan's list of sinks.
    Sink {
        sink: usize,
        report: Report,
    },
}

#[derive(Debug)]
pub enum Report {
    Connected(bool),
    /// Upstream has every record that the sink was handed, up to this one.
    Delivered(u64),
    /// Upstream has those before this one, and will never take this one.
    Refused {
        sequence: u64,
        reason: String,
    },
}

/// An answer that is due only once something is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Accepted { session_present: bool },
    Ack(u16),
    Received(u16),
    Complete(u16),
}

/// A committed record on its way to a sink.
#[derive(Clone, Debug)]
pub struct Parcel {
    pub sequence: u64,
    /// An event that is sent before its turn. It comes again in order, and is not reported now.
    pub ahead: bool,
    pub kind: String,
    pub rule: String,
    pub key: String,
    pub json: Bytes,
}

#[derive(Debug)]
pub enum Action {
    Reply(LinkId, Vec<Reply>),
    /// Drop the connection, so that the peer sends again what was not acknowledged.
    Close(LinkId),
    /// The sink keeps these, across connections, until it has reported on them.
    Hand {
        sink: usize,
        parcels: Vec<Parcel>,
    },
}

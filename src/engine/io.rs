//! What goes into the engine, and what comes out.

use crate::decode::TopicMessage;
use crate::function::Address;
use crate::model::record::{Record, Unsynced, UnsyncedPeriod};
use crate::model::time::Span;
use crate::model::value::Value;

/// An input to the engine. A `source` is an index into the plan's list of sources.
#[derive(Clone, Debug)]
pub enum Input<'a> {
    /// The first input of every run. `boot` tells a restart from a reboot.
    Start {
        boot: &'a str,
        paused: bool,
    },
    Message {
        source: usize,
        message: TopicMessage<'a>,
        /// How long its connection has been open.
        connected_for: Span,
    },
    /// The values that a source has asked a device for.
    Polled {
        source: usize,
        topic: &'a str,
        values: &'a [(String, Option<Value>)],
    },
    /// One read from a stream, before framing. `peer` is empty unless the source has several streams.
    Bytes {
        source: usize,
        peer: &'a str,
        bytes: &'a [u8],
    },
    /// Input that the source could not pass on. It is counted as `count` rejected readings.
    Refused {
        source: usize,
        topic: Option<&'a str>,
        payload: &'a [u8],
        reason: &'a str,
        count: u64,
    },
    SourceUp {
        source: usize,
    },
    SourceDown {
        source: usize,
    },
    /// Bytes of a stream were dropped, and have been counted with the line that they leave unfinished.
    Gap {
        source: usize,
        peer: &'a str,
    },
    /// One of a source's several streams has ended.
    HangUp {
        source: usize,
        peer: &'a str,
    },
    /// A message to a function from outside the engine, such as a sink's reply.
    FunctionMessage {
        from: Address,
        to: Address,
        body: serde_json::Value,
    },
    /// The outbox is full, or has room again. Readings that come meanwhile go only to the alarms and the history.
    OutboxFull(bool),
    /// An event about the gateway, to go upstream in order with the other records.
    Announcement {
        key: &'a str,
        data: serde_json::Value,
    },
    /// The data of a `health` record.
    Health(serde_json::Value),
    /// Only time has passed.
    Tick,
    /// The end of a replay. [`Engine::work`](super::Engine::work) and [`Engine::revise`](super::Engine::revise) then
    /// settle every hold, and close every window.
    End,
}

#[derive(Debug)]
pub enum Output {
    /// A record, and what is needed to correct its times later if the gateway's clock was unsynchronised.
    Record(Box<Record>, Option<Unsynced>),
    /// The gateway's clock was set. Each pair is an unsynchronised period, and how far behind the clock was during it.
    ClockSet(Vec<(UnsyncedPeriod, Span)>),
    Request(Box<Request>),
}

/// A message that a format wants published at its source's broker. It may get lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub topic: String,
    pub payload: Vec<u8>,
}

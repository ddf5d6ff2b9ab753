//! What passes between the gateway and a sink: records one way, and reports the other.

use std::sync::Arc;

use bytes::Bytes;

use crate::model::record::{Body, Publication, Record};
use crate::model::time::Mono;

/// A network sink gets its records in two lanes. Each keeps its order, and events overtake the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Events,
    Others,
}

impl Lane {
    pub const BOTH: [Lane; 2] = [Lane::Events, Lane::Others];

    /// The lane of a type of record.
    pub fn of(kind: &str) -> Lane {
        if kind == "event" { Lane::Events } else { Lane::Others }
    }
}

/// A committed record on its way to a sink.
#[derive(Clone, Debug)]
pub struct OutboundRecord {
    pub sequence: u64,
    pub publication: Arc<Publication>,
    /// The record as JSON, which most sinks send and by which all limits on size are stated.
    pub json: Bytes,
    /// When the record passes the sink's `max_age`.
    pub expires: Option<Mono>,
    /// The record must not become the present state of its key, as when it revises an old window.
    pub is_past: bool,
}

impl OutboundRecord {
    pub fn new(sequence: u64, publication: Publication) -> serde_json::Result<OutboundRecord> {
        let json = serde_json::to_vec(&publication)?.into();
        Ok(OutboundRecord { sequence, publication: Arc::new(publication), json, expires: None, is_past: false })
    }

    pub fn record(&self) -> &Record {
        &self.publication.record
    }

    pub fn body(&self) -> &Body {
        &self.record().body
    }

    pub fn has_expired(&self, now: Mono) -> bool {
        self.expires.is_some_and(|expires| expires < now)
    }

    pub fn lane(&self) -> Lane {
        Lane::of(self.body().kind())
    }
}

#[derive(Debug)]
pub enum Handover {
    /// The sink keeps these records, across connections, until it has reported on them.
    Records(Vec<OutboundRecord>),
    /// The answer to [`Report::WantsProbe`]. The record comes again in its turn, and is reported only then.
    Probe(Option<OutboundRecord>),
    /// Newer records have replaced these, which the sink holds. The sequence numbers are in order.
    Replaced(Vec<u64>),
}

/// A report on a record also says that upstream has the earlier records of its lane.
#[derive(Debug, PartialEq)]
pub enum Report {
    /// Whether the sink can use more records.
    Connected(bool),
    /// Upstream refuses this record. The sink asks for another one, out of turn, to see if upstream refuses all.
    WantsProbe(u64),
    Delivered(u64),
    /// Like `Delivered`, with upstream's reply for the function that takes the sink's replies.
    Replied {
        sequence: u64,
        body: serde_json::Value,
    },
    /// Upstream will never take the record.
    Refused {
        sequence: u64,
        reason: String,
    },
    /// The record has expired or been replaced, and was not sent.
    Stale(u64),
}

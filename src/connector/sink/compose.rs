//! Turns records into the messages of a network sink.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;

use super::encode::body::BodyTemplate;
use super::encode::{cbor, influx};
use crate::gateway::OutboundRecord;

/// One MQTT message or HTTP request.
pub(super) struct Packet {
    /// The topic, or the path and query.
    pub address: String,
    pub payload: Payload,
    pub retain: bool,
}

pub(super) struct Payload {
    pub bytes: Bytes,
    pub content_type: Arc<str>,
}

pub(super) trait Composer: Send {
    /// Whether two records have one address.
    fn go_together(&self, one: &OutboundRecord, other: &OutboundRecord) -> bool;

    /// The packets for a record or a batch, or why there can be none.
    fn compose(&mut self, records: &[&OutboundRecord]) -> Result<Vec<Packet>, String>;

    /// Upstream may lack earlier packets.
    fn forget_sent(&mut self) {}
}

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Json,
    Cbor,
    /// With the labels to write as tags.
    Influx(Vec<String>),
    Template(BodyTemplate),
}

pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

impl Payload {
    pub fn new(bytes: impl Into<Bytes>, content_type: &str) -> Payload {
        Payload { bytes: bytes.into(), content_type: content_type.into() }
    }

    pub fn compress(&mut self) -> Result<(), String> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        let compressed = encoder.write_all(&self.bytes).and_then(|()| encoder.finish());
        self.bytes = compressed.map_err(|error| error.to_string())?.into();
        Ok(())
    }
}

impl Format {
    /// A batch is a list even if it has one record. There is no payload if a template leaves it empty.
    pub(super) fn encode(&self, records: &[&OutboundRecord], is_batch: bool) -> Result<Option<Payload>, String> {
        let single = records.first().filter(|_| !is_batch);
        let publications = || Vec::from_iter(records.iter().map(|outbound| &*outbound.publication));
        Ok(Some(match (self, single) {
            (Format::Json, Some(only)) => Payload::new(only.json.clone(), JSON),
            (Format::Json, None) => {
                let records = Vec::from_iter(records.iter().map(|outbound| &outbound.json[..]));
                Payload::new([b"[", &records.join(&b',')[..], b"]"].concat(), JSON)
            }
            (Format::Cbor, Some(only)) => Payload::new(cbor::encode(&only.publication)?, "application/cbor"),
            (Format::Cbor, None) => Payload::new(cbor::encode(&publications())?, "application/cbor"),
            (Format::Influx(tags), _) => {
                let mut lines = String::new();
                for outbound in records {
                    influx::write(outbound, tags, &mut lines);
                }
                Payload::new(lines, TEXT)
            }
            (Format::Template(template), _) => return template.render(&publications(), is_batch),
        }))
    }
}

//! Kafka's form of a record: its key, its partition, and the batch that it goes in.

use std::io::Write;

use bytes::{BufMut, Bytes, BytesMut};
use flate2::write::GzEncoder;
use kafka_protocol::records::{self, Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

use crate::connector::sink::names::escape;
use crate::gateway::OutboundRecord;
use crate::util::clock;

/// A higher level takes twice the time, for a tenth fewer bytes.
const GZIP_LEVEL: u32 = 2;

pub(super) struct KeyedRecord {
    key: Bytes,
    json: Bytes,
}

/// MurmurHash2, with the seed of Kafka's Java client.
fn murmur2(bytes: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks();
    let mut hash = 0x9747_b28c ^ bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ mixed >> 24).wrapping_mul(MULTIPLIER);
    }
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |word, byte| word << 8 | u32::from(*byte))).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

impl KeyedRecord {
    /// The key lacks a window's times, since a session's record may replace one with other times.
    pub fn of(outbound: &OutboundRecord) -> KeyedRecord {
        let (rule, key) = outbound.body().address();
        let parts = [&outbound.publication.origin.gateway, rule, outbound.body().sender().0.unwrap_or_default(), key];
        KeyedRecord { key: parts.map(escape).join("/").into(), json: outbound.json.clone() }
    }

    pub fn bytes(&self) -> usize {
        self.key.len() + self.json.len()
    }

    /// The one that the Java client would choose.
    pub fn partition(&self, partitions: usize) -> usize {
        (murmur2(&self.key) & 0x7fff_ffff) as usize % partitions.max(1)
    }
}

/// The records' timestamp is the present time. With an earlier one, a backlog could pass the topic's retention as it
/// arrives.
pub(super) fn encode(batch: &[&KeyedRecord], gzip: bool) -> Result<Bytes, String> {
    let timestamp = clock::wall().0;
    let record = |(record, offset): (&&KeyedRecord, i32)| Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: records::NO_PARTITION_LEADER_EPOCH,
        producer_id: records::NO_PRODUCER_ID,
        producer_epoch: records::NO_PRODUCER_EPOCH,
        timestamp_type: TimestampType::Creation,
        offset: offset.into(),
        // The encoder begins a new batch unless this keeps step with the offset.
        sequence: records::NO_SEQUENCE + offset,
        timestamp,
        key: Some(record.key.clone()),
        value: Some(record.json.clone()),
        headers: Default::default(),
    };
    let compress = |plain: &mut BytesMut, out: &mut BytesMut, _| {
        let mut encoder = GzEncoder::new(out.writer(), flate2::Compression::new(GZIP_LEVEL));
        Ok(encoder.write_all(plain).and_then(|()| encoder.try_finish())?)
    };
    let options =
        RecordEncodeOptions { version: 2, compression: if gzip { Compression::Gzip } else { Compression::None } };
    let mut bytes = BytesMut::new();
    let records = Vec::from_iter(batch.iter().zip(0..).map(record));
    let encoded =
        RecordBatchEncoder::encode_with_custom_compression(&mut bytes, &records, &options, gzip.then_some(compress));
    encoded.map(|()| bytes.freeze()).map_err(|error| error.to_string())
}

//! How many of the waiting records go out together, and when.

use std::num::NonZeroUsize;

use serde::Deserialize;
use tokio::time::Instant;

use crate::gateway::OutboundRecord;
use crate::model::record::Body;
use crate::model::time::Span;
use crate::plan::Batching;
use crate::settings::{ByteSize, Result, Setting, Text, error_at, plain, value};

/// After this many accepted batches in a row, a batch size that was too large is tried again.
const SUCCESSES_BEFORE_GROWTH: usize = 8;

pub(super) struct Batcher {
    limits: Batching,
    /// Lower than `limits.count` while upstream refuses whole batches.
    max_count: usize,
    successes_in_a_row: usize,
}

pub(super) enum Next {
    /// Send this many records from the front of the queue.
    Send(usize),
    /// Wait for more records, until this time at the latest.
    Wait(Option<Instant>),
}

impl Batcher {
    pub fn new(limits: Batching) -> Batcher {
        Batcher { limits, max_count: limits.count, successes_in_a_row: 0 }
    }

    /// `waiting` pairs each record with the time when it was queued. `upstream_max_bytes` is the receiver's size limit.
    pub fn next<'a>(
        &self,
        waiting: impl Iterator<Item = (&'a OutboundRecord, Instant)>,
        upstream_max_bytes: usize,
    ) -> Next {
        let max_bytes = self.limits.bytes.min(upstream_max_bytes);
        let mut count = 0;
        let mut bytes = "[".len();
        let mut due: Option<Instant> = None;
        for (outbound, queued_at) in waiting {
            if count == self.max_count {
                return Next::Send(count);
            }
            bytes += outbound.json.len() + ",".len();
            // The first record is sent whatever its size.
            if count > 0 && bytes > max_bytes {
                return Next::Send(count);
            }
            let record_due = match outbound.body() {
                Body::Event(_) => queued_at,
                _ => queued_at + self.limits.age.to_duration(),
            };
            due = Some(due.map_or(record_due, |due| due.min(record_due)));
            count += 1;
        }
        if count == self.max_count || due.is_some_and(|due| due <= Instant::now()) {
            Next::Send(count)
        } else {
            Next::Wait(due)
        }
    }

    /// Makes the next batch half as large as the batch that was refused.
    pub fn shrink(&mut self, refused_count: usize) {
        self.max_count = refused_count.div_ceil(2).clamp(1, self.max_count);
        self.successes_in_a_row = 0;
    }

    pub fn record_success(&mut self) {
        self.successes_in_a_row += 1;
        if self.successes_in_a_row >= SUCCESSES_BEFORE_GROWTH {
            self.max_count = (self.max_count * 2).min(self.limits.count);
        }
    }
}

pub(super) fn json_array<'a>(records: impl Iterator<Item = &'a OutboundRecord>) -> Vec<u8> {
    let records: Vec<&[u8]> = records.map(|outbound| &outbound.json[..]).collect();
    [b"[", &records.join(&b',')[..], b"]"].concat()
}

/// Sleeps until `due`, or for ever if `due` is `None`.
pub(super) async fn until(due: Option<Instant>) {
    match due {
        Some(due) => tokio::time::sleep_until(due).await,
        None => std::future::pending().await,
    }
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { count = 100, age = \"10s\" }")]
pub(crate) struct BatchTable {
    /// The most records, up to 10,000. Default: `500`.
    count: Setting<NonZeroUsize>,
    /// The most bytes of their JSON, up to `"4MiB"`. Default: `"100KiB"`.
    size: Setting<Text<ByteSize>>,
    /// How long the first record waits for others. An event ends the wait. Default: `"1s"`.
    age: Setting<Text<Span>>,
}

impl BatchTable {
    pub(super) fn compile(&self) -> Result<Batching> {
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > 10_000) {
            return error_at(count, "this can be 10000 at most");
        }
        if let Some(size) = self.size.as_ref().filter(|size| size.get_ref().0.0 > 4 << 20) {
            return error_at(size, "this can be \"4MiB\" at most");
        }
        Ok(Batching {
            count: plain(&self.count).map_or(500, Into::into),
            bytes: value(&self.size).map_or(100 << 10, |size| size.0 as usize),
            age: value(&self.age).unwrap_or(Span::SECOND),
        })
    }
}

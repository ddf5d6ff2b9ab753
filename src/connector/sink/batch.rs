//! How many of the waiting records go out together, and when.

use std::num::NonZeroUsize;

use serde::Deserialize;
use tokio::time::Instant;

use crate::gateway::OutboundRecord;
use crate::model::record::Body;
use crate::model::time::Span;
use crate::plan::Batching;
use crate::settings::{ByteSize, Result, Setting, Text, error_at, plain, value};

/// After so many batches in a row have been taken, a size that was too large is tried again.
const RECOVERY: usize = 8;

pub(super) struct Batcher {
    limits: Batching,
    /// Lower than `limits.count` while upstream refuses whole batches.
    most: usize,
    taken_in_a_row: usize,
}

pub(super) enum Next {
    /// So many from the front.
    Send(usize),
    /// For more records, and at most until then.
    Wait(Option<Instant>),
}

impl Batcher {
    pub fn new(limits: Batching) -> Batcher {
        Batcher { limits, most: limits.count, taken_in_a_row: 0 }
    }

    /// `waiting` has the time at which each came. `largest` is a bound of upstream's own, in bytes.
    pub fn next<'a>(&self, waiting: impl Iterator<Item = (&'a OutboundRecord, Instant)>, largest: usize) -> Next {
        let (mut count, mut bytes, mut due) = (0, "[".len(), None::<Instant>);
        for (outbound, since) in waiting {
            bytes += outbound.json.len() + ",".len();
            if count == self.most || count > 0 && bytes > self.limits.bytes.min(largest) {
                return Next::Send(count);
            }
            let own =
                if matches!(outbound.body(), Body::Event(_)) { since } else { since + self.limits.age.to_duration() };
            (count, due) = (count + 1, Some(due.map_or(own, |due| due.min(own))));
        }
        if count == self.most || due.is_some_and(|due| due <= Instant::now()) {
            Next::Send(count)
        } else {
            Next::Wait(due)
        }
    }

    /// A batch of so many was not taken. The next is half as large.
    pub fn shrink(&mut self, refused: usize) {
        (self.most, self.taken_in_a_row) = (refused.div_ceil(2).clamp(1, self.most), 0);
    }

    pub fn note_taken(&mut self) {
        self.taken_in_a_row += 1;
        if self.taken_in_a_row >= RECOVERY {
            self.most = (self.most * 2).min(self.limits.count);
        }
    }
}

pub(super) fn json_array<'a>(records: impl Iterator<Item = &'a OutboundRecord>) -> Vec<u8> {
    let records: Vec<&[u8]> = records.map(|outbound| &outbound.json[..]).collect();
    [b"[", &records.join(&b',')[..], b"]"].concat()
}

/// It never ends without a time.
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

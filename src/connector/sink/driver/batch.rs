//! How many of the waiting records go out together, and when.

use super::queue::Item;
use crate::gateway::OutboundRecord;
use crate::model::time::{Mono, Span};
use crate::plan::Batching;

/// After this many accepted batches in a row, a batch size that was too large is tried again.
const SUCCESSES_BEFORE_GROWTH: usize = 8;
const NO_BATCHES: Batching = Batching { count: 1, bytes: 0, age: Span::ZERO };

pub(super) struct Batcher {
    limits: Batching,
    /// Lower than `limits.count` while upstream refuses whole batches.
    max_count: usize,
    successes_in_a_row: usize,
}

impl Batcher {
    pub fn new(limits: Option<Batching>) -> Batcher {
        let limits = limits.unwrap_or(NO_BATCHES);
        Batcher { limits, max_count: limits.count, successes_in_a_row: 0 }
    }

    pub fn makes_batches(&self) -> bool {
        self.limits.count > 1
    }

    /// How long a record waits for others.
    pub fn age(&self) -> Span {
        self.limits.age
    }

    /// How many records from the front go into the next batch, and when that is due.
    pub fn next<'a>(
        &self,
        mut waiting: impl Iterator<Item = &'a Item>,
        go_together: impl Fn(&OutboundRecord, &OutboundRecord) -> bool,
    ) -> Option<(usize, Mono)> {
        // The first record is sent whatever its size.
        let first = waiting.next()?;
        let mut count = 1;
        let mut bytes = "[]".len() + first.outbound.json.len();
        while count < self.max_count {
            let Some(item) = waiting.next() else { return Some((count, first.due)) };
            bytes += ",".len() + item.outbound.json.len();
            if bytes > self.limits.bytes || !go_together(&first.outbound, &item.outbound) {
                break;
            }
            count += 1;
        }
        Some((count, Mono::MIN))
    }

    /// Makes the next batch half as large as the batch that was refused.
    pub fn shrink(&mut self, refused_count: usize) {
        self.max_count = refused_count.div_ceil(2).clamp(1, self.max_count);
        self.successes_in_a_row = 0;
    }

    pub fn note_success(&mut self) {
        self.successes_in_a_row += 1;
        if self.successes_in_a_row >= SUCCESSES_BEFORE_GROWTH {
            self.max_count = (self.max_count * 2).min(self.limits.count);
        }
    }
}

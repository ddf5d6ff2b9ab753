//! The growing wait between attempts.

use crate::model::time::Span;

const FIRST_WAIT: Span = Span(100);
/// A connection that lasts this long resets the wait, whatever ends it.
pub(crate) const STABLE_AFTER: Span = Span::seconds(10);

pub(crate) struct Backoff {
    wait: Span,
    max_wait: Span,
    chance: u64,
}

impl Backoff {
    pub fn new(max_wait: Span, seed: u64) -> Backoff {
        Backoff { wait: FIRST_WAIT, max_wait, chance: seed }
    }

    pub fn reset(&mut self) {
        self.wait = FIRST_WAIT;
    }

    /// The wait is cut by up to a quarter, so that a fleet of gateways doesn't reconnect all at once.
    pub fn next_wait(&mut self) -> Span {
        self.chance = xxhash_rust::xxh3::xxh3_64(&self.chance.to_le_bytes());
        let jitter = Span(self.wait.0 * (self.chance % 256).cast_signed() / 1024);
        let wait = self.wait - jitter;
        self.wait = (self.wait * 2).min(self.max_wait);
        wait
    }
}

//! How much may be in flight: what the link carries in about a second, since an alarm has to wait behind it.
//!
//! The time from sending a message to its answer is a fixed part, the latency, and a part that grows with the bytes
//! ahead of the answer. Small messages show the latency. The budget is then steered so that the whole stays near a
//! target.

use crate::model::time::Span;

/// With this little in flight, the time to an answer is taken for latency.
const MIN_BYTES: usize = 2 << 10;
/// A second's worth at 64 kbit/s.
const FIRST_BYTES: usize = 8 << 10;
/// The slowest link that is waited for: 4 kbit/s.
const MAX_MILLIS_PER_BYTE: f64 = 2.0;

/// What was in flight once a message had been sent.
#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub bytes_before: usize,
    pub bytes: usize,
    pub is_single_record: bool,
}

pub(super) struct Flow {
    pub budget: usize,
    /// The most messages in flight. It starts again at one after trouble, so that little has to be repeated.
    pub window: usize,
    latency: Span,
    millis_per_byte: f64,
}

impl Flow {
    pub fn new() -> Flow {
        Flow { budget: FIRST_BYTES, window: usize::MAX, latency: Span::ZERO, millis_per_byte: 0.0 }
    }

    /// `timeout` is how long the link waits for an answer.
    pub fn note_taken(&mut self, load: Load, delay: Span, timeout: Option<Span>) {
        self.window = self.window.saturating_add(1);
        let in_flight = load.bytes_before + load.bytes;
        self.latency = if in_flight <= MIN_BYTES {
            delay
        } else if load.is_single_record && load.bytes_before < MIN_BYTES {
            // No less can be sent, but one huge record must not pass for a distant server.
            delay.min((self.latency * 2).max(Span::SECOND))
        } else {
            delay.min(self.latency)
        };
        let millis_per_byte = delay.0.max(1) as f64 / in_flight.max(1) as f64;
        if in_flight >= MIN_BYTES / 2 {
            self.millis_per_byte = millis_per_byte.min(MAX_MILLIS_PER_BYTE);
        }
        let target =
            (self.latency * 2).max(Span::SECOND).min(timeout.map_or(Span::HOUR, |timeout| Span(timeout.0 / 2)));
        let fitting = (target.0 as f64 / millis_per_byte) as usize;
        let budget =
            if delay > target { self.budget.min(fitting) } else { self.budget.max(fitting.min(2 * in_flight)) };
        self.budget = budget.max(MIN_BYTES);
    }

    /// The next connection may be over another network.
    pub fn note_failure(&mut self) {
        self.budget = self.budget.min(FIRST_BYTES);
    }

    /// The link may be far slower than it seemed.
    pub fn note_silence(&mut self) {
        self.budget = MIN_BYTES;
        self.millis_per_byte = MAX_MILLIS_PER_BYTE;
    }

    /// How long this many bytes are expected to take.
    pub fn transfer_time(&self, bytes: usize) -> Span {
        Span((bytes as f64 * self.millis_per_byte) as i64)
    }
}

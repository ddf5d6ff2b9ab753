//! Spaces messages out: to the configured `rate_limit`, and to a rate that upstream has shown it can take.
//!
//! After an overload, the rate falls to a little under what upstream has just taken. It then rises on a cubic curve, as
//! in TCP's CUBIC: slowly near the known limit, and ever faster once that limit seems to have gone.

use crate::model::time::{Mono, Span};

/// The share of a proven rate that is used after an overload.
const MARGIN: f64 = 0.8;
/// A first overload may be a hiccup in light traffic, so it leaves this many messages a second.
const FIRST_MIN_RATE: f64 = 10.0;
const MIN_RATE: f64 = 0.1;
/// The rate doubles after this many seconds of sending at it.
const DOUBLES_AFTER: f64 = 60.0;
/// Timers come late by up to this many milliseconds, which may be made up for.
const SLACK: f64 = 2.0;

struct Learned {
    first_rate: f64,
    /// The seconds of sending at the rate. Idle time shows nothing about upstream's limit.
    used: f64,
}

pub(super) struct Pacer {
    limit: Option<f64>,
    learned: Option<Learned>,
    next_millis: f64,
    /// When the present second of counting began.
    second: Mono,
    /// The messages that upstream has taken in this second, and in the one before it.
    taken: [f64; 2],
}

impl Pacer {
    pub fn new(limit: Option<f64>) -> Pacer {
        Pacer { limit, learned: None, next_millis: 0.0, second: Mono(0), taken: [0.0; 2] }
    }

    /// Messages a second.
    fn rate(&self) -> Option<f64> {
        let learned =
            self.learned.as_ref().map(|learned| learned.first_rate * (1.0 + (learned.used / DOUBLES_AFTER).powi(3)));
        learned.into_iter().chain(self.limit).reduce(f64::min)
    }

    pub fn next_send(&self) -> Mono {
        Mono(self.next_millis.ceil() as i64)
    }

    pub fn note_sent(&mut self, now: Mono, packets: usize) {
        let Some(rate) = self.rate() else { return };
        let seconds = packets as f64 / rate;
        // The slack is paid back, so that no second has more messages than the rate.
        self.next_millis = self.next_millis.max(now.0 as f64 - SLACK) + seconds * (1000.0 + 2.0 * SLACK);
        if let Some(learned) = &mut self.learned {
            learned.used += seconds;
        }
    }

    pub fn note_taken(&mut self, now: Mono, packets: usize) {
        if now - self.second >= Span::SECOND {
            self.second = now;
            self.taken = [0.0, self.taken[0]];
        }
        self.taken[0] += packets as f64;
    }

    /// Returns the new rate. If upstream has taken nothing since the last overload, the rate is not the cause, and
    /// stays.
    pub fn slow_down(&mut self) -> Option<f64> {
        let [this_second, last_second] = std::mem::take(&mut self.taken);
        let proven = this_second.max(last_second);
        if proven == 0.0 {
            return None;
        }
        let rate = match self.rate() {
            // A rate that has risen far above the traffic limits nothing.
            Some(rate) if rate <= 4.0 * proven.max(FIRST_MIN_RATE) => {
                (proven * MARGIN).max(rate / 2.0).min(rate * MARGIN)
            }
            _ => (proven * MARGIN).max(FIRST_MIN_RATE),
        };
        self.learned = Some(Learned { first_rate: rate.max(MIN_RATE), used: 0.0 });
        self.rate()
    }
}

//! Lets a steady flow of MQTT messages gather for a moment, since waking up costs more than a message.

use std::time::{Duration, Instant};

/// The most that a message waits. A peer that uses Nagle's algorithm may double that.
const NAP: Duration = Duration::from_millis(6);
/// A peer that has been answered may send no more until its next answer, and naps would then limit its rate.
const AWAKE_AFTER_EXCHANGE: Duration = Duration::from_millis(30);

#[derive(Default)]
pub(super) struct Naps {
    /// When the last two batches of messages were taken.
    batches: [Option<Instant>; 2],
    has_batch: bool,
    last_exchange: Option<Instant>,
}

impl Naps {
    pub fn note_messages(&mut self) {
        self.has_batch = true;
    }

    /// Notes any other input, or an output.
    pub fn note_exchange(&mut self) {
        self.last_exchange = Some(Instant::now());
    }

    /// How long to sleep before looking for more input.
    pub fn due(&mut self, now: Instant) -> Option<Duration> {
        if !std::mem::take(&mut self.has_batch) {
            return None;
        }
        let since = |time: Option<Instant>| time.map_or(Duration::MAX, |time| now.saturating_duration_since(time));
        let is_steady = since(self.batches[0]) < NAP * 3;
        self.batches = [self.batches[1], Some(now)];
        (is_steady && since(self.last_exchange) >= AWAKE_AFTER_EXCHANGE).then_some(NAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_steady_flow_that_waits_for_no_answer_gathers() {
        let naps_at = |gap: u64, is_answered: bool| {
            let (mut naps, start) = (Naps::default(), Instant::now());
            let is_nap = |number: &u64| {
                let now = start + Duration::from_millis(number * gap);
                naps.note_messages();
                naps.last_exchange = is_answered.then_some(now);
                naps.due(now).is_some()
            };
            (0..10).filter(is_nap).count()
        };
        assert_eq!([naps_at(1, false), naps_at(7, false), naps_at(100, false), naps_at(1, true)], [8, 8, 0, 0]);
    }
}

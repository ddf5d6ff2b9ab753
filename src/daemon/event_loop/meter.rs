//! How fast counters are moving.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::model::time::{Mono, Span};

/// Counters are noted this often.
pub(super) const SAMPLE_EVERY: Span = Span::seconds(5);

/// A counter, by the kind and name of its owner.
pub(super) type Name = (&'static str, String);

#[derive(Default)]
pub(super) struct Meters {
    samples: HashMap<Name, VecDeque<(Mono, u64)>>,
}

impl Meters {
    /// Each counter comes with the time over which its rate is taken. Those that are left out are forgotten.
    pub fn sample(&mut self, now: Mono, counters: impl Iterator<Item = (Name, u64, Span)>) {
        let mut old = std::mem::take(&mut self.samples);
        for (name, count, over) in counters {
            let mut samples = old.remove(&name).unwrap_or_default();
            samples.retain(|(at, _)| now - *at <= over);
            samples.push_back((now, count));
            self.samples.insert(name, samples);
        }
    }

    /// Its rise in a second, and zero if it has fallen.
    pub fn rate(&self, now: Mono, kind: &'static str, name: &str, count: u64) -> f64 {
        let Some((since, then)) = self.samples.get(&(kind, name.into())).and_then(VecDeque::front) else { return 0.0 };
        let rate = count.saturating_sub(*then) as f64 * 1000.0 / (now - *since).max(Span::SECOND).0 as f64;
        (rate * 1000.0).round() / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_that_of_the_recent_past() {
        let mut meters = Meters::default();
        // Ten a second for a minute, then two.
        let count = |second: u64| second.min(60) * 10 + second.saturating_sub(60) * 2;
        for second in (0..=120).step_by(5) {
            meters.sample(
                Mono(second as i64 * 1000),
                [(("source", "a".into()), count(second), Span::seconds(30))].into_iter(),
            );
        }
        assert_eq!(meters.rate(Mono(122_000), "source", "a", count(122)), 2.0);
        assert_eq!(meters.rate(Mono(122_000), "source", "a", 0), 0.0);
    }
}

//! Rates, worked out from samples of counters.

use std::collections::VecDeque;

use hashbrown::HashMap;

use crate::model::time::{Mono, Span};

/// Counters are sampled this often.
pub(super) const SAMPLE_EVERY: Span = Span::seconds(5);

/// Identifies a counter by the role and the name of its owner, such as `("sink", "cloud")`.
pub(super) type CounterId = (&'static str, String);

#[derive(Default)]
pub(super) struct Rates {
    samples: HashMap<CounterId, VecDeque<(Mono, u64)>>,
}

impl Rates {
    /// Adds a sample of each counter, which comes with the period of its rate. A counter that is left out is forgotten.
    pub fn sample(&mut self, now: Mono, counters: impl Iterator<Item = (CounterId, u64, Span)>) {
        let mut old = std::mem::take(&mut self.samples);
        for (name, count, period) in counters {
            let mut samples = old.remove(&name).unwrap_or_default();
            samples.retain(|(sampled_at, _)| now - *sampled_at <= period);
            samples.push_back((now, count));
            self.samples.insert(name, samples);
        }
    }

    /// The counter's rise per second since its oldest sample, to three decimals. Zero if the counter has fallen.
    pub fn rate(&self, now: Mono, role: &'static str, name: &str, count: u64) -> f64 {
        let oldest = self.samples.get(&(role, name.into())).and_then(VecDeque::front);
        let Some(&(sampled_at, old_count)) = oldest else { return 0.0 };
        let rise = count.saturating_sub(old_count);
        let elapsed = (now - sampled_at).max(Span::SECOND);
        let rate = rise as f64 * 1000.0 / elapsed.0 as f64;
        (rate * 1000.0).round() / 1000.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_that_of_the_recent_past() {
        let mut rates = Rates::default();
        // Ten a second for a minute, then two.
        let count = |second: u64| second.min(60) * 10 + second.saturating_sub(60) * 2;
        for second in (0..=120).step_by(5) {
            rates.sample(
                Mono(second as i64 * 1000),
                [(("source", "a".into()), count(second), Span::seconds(30))].into_iter(),
            );
        }
        assert_eq!(rates.rate(Mono(122_000), "source", "a", count(122)), 2.0);
        assert_eq!(rates.rate(Mono(122_000), "source", "a", 0), 0.0);
    }
}

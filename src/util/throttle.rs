//! Limits how often one kind of line is logged, so that a bad device can't fill the journal.

use std::fmt;
use std::time::{Duration, Instant};

const BURST: u32 = 5;
const INTERVAL: Duration = Duration::from_secs(60);

/// Lets a few lines through at once, and one a minute after that.
#[derive(Default)]
pub(crate) struct Throttle {
    /// When a whole burst will be allowed again. Each logged line moves this time on by one [`INTERVAL`].
    refilled_at: Option<Instant>,
    skipped: u64,
}

/// The number of lines skipped since the last logged line. It displays as a suffix for the next line.
pub(crate) struct Skipped(u64);

impl Throttle {
    pub fn allow(&mut self) -> Option<Skipped> {
        self.allow_at(Instant::now())
    }

    fn allow_at(&mut self, now: Instant) -> Option<Skipped> {
        let refilled_at = self.refilled_at.map_or(now, |time| time.max(now)) + INTERVAL;
        if refilled_at > now + INTERVAL * BURST {
            self.skipped += 1;
            return None;
        }
        self.refilled_at = Some(refilled_at);
        Some(Skipped(std::mem::take(&mut self.skipped)))
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 { Ok(()) } else { write!(f, " (and {} more since the last such line)", self.0) }
    }
}

/// Logs a line at a level of `tracing`, if the throttle allows it.
macro_rules! throttled {
    ($throttle:expr, $level:ident, $($line:tt)*) => {
        if let Some(skipped) = $throttle.allow() {
            tracing::$level!("{}{skipped}", format_args!($($line)*));
        }
    };
}

pub(crate) use throttled;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gives_five_lines_and_then_one_a_minute_with_the_count() {
        let mut throttle = Throttle::default();
        let start = Instant::now();
        let seconds = (0..150).map(|second| start + Duration::from_secs(second));
        let skipped: Vec<u64> = seconds.filter_map(|now| throttle.allow_at(now)).map(|skipped| skipped.0).collect();
        assert_eq!(skipped, [0, 0, 0, 0, 0, 55, 59]);
    }
}

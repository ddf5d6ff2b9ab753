//! Finds runs among held stamps: readings that one steadily running clock could have stamped.

use std::cmp::Ordering;

use super::skew::{BURST, Skew};
use super::{Sample, TOLERANCE};
use crate::time::{EventTime, Span};

/// A wider gap between two stamps is a jump, not a pause in measuring.
const WIDEST_GAP: Span = Span(30 * Span::DAY.0);

/// Splits the samples into runs. `disorder` is how far a stamp may fall back within one.
pub(super) fn split(samples: &[Sample], disorder: Span) -> impl Iterator<Item = &[Sample]> {
    let mut is_upload = false;
    samples.chunk_by(move |before, sample| {
        let (advance, lost) = (sample.stamp - before.stamp, before.lead() - sample.lead());
        // An upload may pause. Otherwise, a clock that falls behind between two readings has started again.
        let restarted = match is_upload {
            true => advance <= Span::ZERO && lost > TOLERANCE,
            false => lost > if advance <= BURST { BURST } else { TOLERANCE + (sample.arrival - before.arrival) / 100 },
        };
        let continues = (-disorder..=WIDEST_GAP).contains(&advance) && !restarted;
        is_upload = continues && (sample.arrival - before.arrival < BURST || lost < -BURST);
        continues
    })
}

/// The clock as it was before a step.
pub(super) struct Before<'a> {
    pub skew: &'a Skew,
    pub newest: EventTime,
}

impl Before<'_> {
    /// Whether the stamp could simply be this clock's next.
    pub(super) fn runs_on(&self, sample: Sample, disorder: Span) -> bool {
        sample.stamp >= self.newest - disorder && self.skew.compare(sample).is_le()
    }
}

/// Where the run that leads up to a new skew starts. One wild stamp in it doesn't end it.
pub(super) fn start_of_step(samples: &[Sample], new: &Skew, before: Option<Before>, disorder: Span) -> usize {
    let mut start = samples.len().saturating_sub(1);
    let Some(mut lowest) = samples.last().map(|sample| sample.stamp) else { return 0 };
    for (at, &sample) in samples.iter().enumerate().rev().skip(1) {
        let gap = lowest - sample.stamp;
        let old = before.as_ref().filter(|before| before.runs_on(sample, disorder));
        // Where the old clock explains the stamp, a gap as wide as the step forward is that step.
        let step = old.map(|old| new.lead_at(sample.arrival) - old.skew.lead_at(sample.arrival));
        let crosses_step = step.is_some_and(|step| step > TOLERANCE && gap >= step - TOLERANCE);
        let rises = (-disorder..=WIDEST_GAP).contains(&gap) && !crosses_step;
        // Some devices send a batch with its newest reading first.
        let is_batched = start == at + 1 && samples[start].arrival - sample.arrival < BURST;
        let belongs = match new.compare(sample) {
            Ordering::Less => rises || is_batched && old.is_none() && gap.abs() <= WIDEST_GAP,
            Ordering::Equal => gap >= -disorder || old.is_none(),
            Ordering::Greater => rises && gap >= Span::ZERO && old.is_none(),
        };
        if belongs {
            (start, lowest) = (at, lowest.min(sample.stamp));
        } else if old.is_some() || start - at > 1 {
            break;
        }
    }
    start
}

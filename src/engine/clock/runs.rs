//! Finds runs among held stamps: readings that one steadily running clock could have stamped.

use std::cmp::Ordering;

use super::skew::BURST;
use super::{ClockContext, TOLERANCE};
use crate::engine::schema::{Observation, Skew};
use crate::model::time::{EventTime, Span};

/// A wider gap between two stamps is a jump, not a pause in measuring.
pub(super) const WIDEST_GAP: Span = Span(30 * Span::DAY.0);

/// Splits the observations into runs.
pub(super) fn split<'a>(
    observations: &'a [Observation],
    context: &ClockContext,
) -> impl Iterator<Item = &'a [Observation]> + use<'a> {
    let (context, disorder) = (*context, context.disorder());
    let mut is_upload = false;
    observations.chunk_by(move |before, observation| {
        let advance = observation.stamp - before.stamp;
        let lost = before.lead() - observation.lead();
        let waited = observation.arrival - before.arrival;
        // An upload may pause. Otherwise, a clock that falls behind between two readings has started again.
        let restarted = if is_upload {
            advance <= Span::ZERO && lost > TOLERANCE
        } else if advance <= BURST {
            lost > BURST
        } else {
            lost > TOLERANCE + waited / 100
        };
        // Stored readings with real dates may come in any order.
        let is_batched =
            waited < BURST && context.is_date(*before) && context.is_date(*observation) && advance.abs() <= WIDEST_GAP;
        let continues = is_batched || (-disorder..=WIDEST_GAP).contains(&advance) && !restarted;
        is_upload = continues && (waited < BURST || lost < -BURST);
        continues
    })
}

/// The clock as it was before a step.
pub(super) struct Before<'a> {
    pub skew: &'a Skew,
    pub newest: EventTime,
}

impl Before<'_> {
    /// Whether the stamp could be the next stamp of this clock.
    pub(super) fn runs_on(&self, observation: Observation, disorder: Span) -> bool {
        observation.stamp >= self.newest - disorder && self.skew.compare(observation).is_le()
    }
}

/// The index at which the run that leads up to a new skew starts. A single wild stamp doesn't end the run.
pub(super) fn start_of_step(observations: &[Observation], new: &Skew, before: Option<Before>, disorder: Span) -> usize {
    let mut start = observations.len().saturating_sub(1);
    let Some(mut lowest) = observations.last().map(|observation| observation.stamp) else { return 0 };
    for (index, &observation) in observations.iter().enumerate().rev().skip(1) {
        let gap = lowest - observation.stamp;
        let old = before.as_ref().filter(|before| before.runs_on(observation, disorder));
        // If the old clock explains the stamp, a gap as wide as the forward step is the step itself.
        let step = old.map(|old| new.lead_at(observation.arrival) - old.skew.lead_at(observation.arrival));
        let crosses_step = step.is_some_and(|step| step > TOLERANCE && gap >= step - TOLERANCE);
        let rises = (-disorder..=WIDEST_GAP).contains(&gap) && !crosses_step;
        // Some devices send a batch with its newest reading first.
        let is_batched = start == index + 1 && observations[start].arrival - observation.arrival < BURST;
        let belongs = match new.compare(observation) {
            Ordering::Less => rises || (is_batched && old.is_none() && gap.abs() <= WIDEST_GAP),
            Ordering::Equal => gap >= -disorder || old.is_none(),
            Ordering::Greater => rises && gap >= Span::ZERO && old.is_none(),
        };
        if belongs {
            start = index;
            lowest = lowest.min(observation.stamp);
        } else if old.is_some() || start - index > 1 {
            break;
        }
    }
    start
}

//! Takes the points of one field of one device in time order, and works out what each adds to its window.

use super::counter::{Incident, Judge, MAX_GLITCH, Verdict};
use super::exact::ExactSum;
use super::schema::{Counter, Progress, Stretch};
use super::{Point, Segment, SegmentSummary, Series, Step};
use crate::model::time::{EventTime, Span};
use crate::storage::Row;

/// What a window asks of its series.
#[derive(Clone, Copy, Default)]
pub struct SeriesSettings {
    pub hold: Option<Span>,
    pub is_counter: bool,
    pub wraps_at: Option<f64>,
    /// Present if rises are interpolated: the longest gap that a rise is spread over.
    pub max_gap: Option<Span>,
}

/// What settling some points has brought out, besides their summary.
#[derive(Default)]
pub struct Findings {
    pub steps: Vec<Step>,
    pub incidents: Vec<(EventTime, Incident)>,
    /// A rise was not spread over its gap, because the gap was too long.
    pub has_long_gap: bool,
    /// A large rise from zero was not counted.
    pub has_jump_from_zero: bool,
}

impl Row for Series {
    fn heap_bytes(&self) -> usize {
        self.counter.doubtful.capacity() * size_of::<Point>()
    }
}

impl Row for Step {}

impl Series {
    /// How many of the following points [`settle`](Self::settle) would like to see with the next one.
    pub fn lookahead(&self) -> usize {
        if self.counter.awaits_first_step() { MAX_GLITCH } else { 0 }
    }

    /// The keys of the first and the last segment with waiting points, if any point waits.
    pub fn waiting_segments(&self) -> Option<(EventTime, EventTime)> {
        self.next.and(self.segments)
    }

    pub fn has_stepped(&self) -> bool {
        self.counter.rate.is_some()
    }

    pub fn is_deciding(&self) -> bool {
        self.counter.is_deciding()
    }

    /// Adds the next point to `summary`. A rise counts at the point that bears it out.
    pub fn settle(
        &mut self,
        point: Point,
        ahead: &[Point],
        settings: &SeriesSettings,
        summary: &mut SegmentSummary,
        findings: &mut Findings,
    ) {
        if self.settled.replace(point.0).is_none() {
            self.counter.rebase(point.0);
            self.progress =
                settings.max_gap.map(|_| Progress { from: point.0, to: point.0, total: ExactSum::default() });
        }
        let mut stretch = Stretch::from_point(point, settings.hold);
        if settings.is_counter {
            self.judge(settings, &mut stretch.increase, findings, |counter, judge| counter.take(point, ahead, judge));
        }
        summary.extend(&stretch);
    }

    /// Decides what is still in doubt. `last` is the series' last segment.
    pub fn conclude(&mut self, settings: &SeriesSettings, last: &mut Segment, findings: &mut Findings) {
        if let Some(stretch) = &mut last.settled.0 {
            self.judge(settings, &mut stretch.increase, findings, Counter::conclude);
        }
        self.counter.doubtful.clear();
    }

    pub fn start_afresh(&mut self) {
        self.counter = Counter::default();
    }

    /// Whether the next point has a value to be compared with.
    pub fn has_level(&self) -> bool {
        self.counter.level.is_some()
    }

    fn judge(
        &mut self,
        settings: &SeriesSettings,
        increase: &mut ExactSum,
        findings: &mut Findings,
        action: impl FnOnce(&mut Counter, &mut Judge),
    ) {
        let Series { counter, progress, .. } = self;
        let mut report = |verdict| match verdict {
            Verdict::Incident(time, incident) => findings.incidents.push((time, incident)),
            Verdict::JumpFromZero => findings.has_jump_from_zero = true,
            Verdict::Believed(time, rise) => {
                increase.merge(&rise);
                if let (Some(progress), Some(max_gap)) = (progress.as_mut(), settings.max_gap) {
                    progress.advance(time, rise, max_gap, findings);
                }
            }
        };
        action(counter, &mut Judge { wraps_at: settings.wraps_at, report: &mut report });
    }

    /// The series at the start of an epoch. Only the counter carries on.
    pub fn in_next_epoch(&self) -> Series {
        Series { meter: self.meter, counter: self.counter.clone(), unsure: self.unsure, ..Series::default() }
    }

    /// Forgets all before the segment `first`, but for how fast the counter can rise.
    pub fn skip_to(&mut self, first: EventTime, last: EventTime) {
        *self = Series { next: Some(first), segments: Some((first, last)), ..self.pace() };
    }

    /// A new series that knows only how fast this one's counter can rise.
    pub fn pace(&self) -> Series {
        Series { counter: Counter { rate: self.counter.rate, ..Counter::default() }, ..Series::default() }
    }

    /// The time up to which the counter's rise is known for good. Absent if the series has no point in this epoch.
    pub fn interpolated_to(&self) -> Option<EventTime> {
        self.progress.as_ref().map(|progress| progress.to).or(self.next)
    }

    /// The counter's rise in this epoch before `time`. `step` is the first step that ends at or after `time`, if any.
    pub(super) fn total_at(&self, time: EventTime, step: Option<&Step>) -> ExactSum {
        let Some(progress) = self.progress.as_ref().filter(|progress| progress.from < time) else {
            return ExactSum::default();
        };
        let Some(step) = step else { return progress.total.clone() };
        let mut total = step.before.clone();
        if step.from < time && !step.is_instant {
            total.add(step.rise.value() * (time - step.from).0 as f64 / (step.to - step.from).0 as f64);
        }
        total
    }
}

impl Progress {
    fn advance(&mut self, time: EventTime, rise: ExactSum, max_gap: Span, findings: &mut Findings) {
        // A point that was in doubt when the last epoch ended lies before this epoch's first.
        let to = time.max(self.to);
        let is_too_long = to - self.to > max_gap;
        findings.has_long_gap |= is_too_long;
        let before = self.total.clone();
        self.total.merge(&rise);
        findings.steps.push(Step { from: self.to, to, before, rise, is_instant: is_too_long });
        self.to = to;
    }
}

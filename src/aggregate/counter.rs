//! Tells a counter's real rises from its glitches, wraps and restarts. `docs/windows.md` has the rules.
//!
//! A plausible rise counts at once. A fall or an implausible rise is in doubt until the next few points show what it
//! was. Then the points that came in the meantime are either dropped as a glitch, or taken again from the new level.

use super::Point;
use super::exact::ExactSum;
use super::schema::Counter;
use crate::model::time::{EventTime, Span};
use crate::model::value::Number;

/// A step is plausible up to this many times the fastest rate so far.
const MARGIN: f64 = 10.0;
/// The most points that a glitch lasts, unless they all have one value.
pub(super) const MAX_GLITCH: usize = 3;
/// A fall by less than this fraction can't be a restart.
const SMALL_FALL: f64 = 0.1;
/// Where the evidence is too short to decide, a rise of up to this much is taken to be real.
const MODEST_RISE: f64 = 100.0;
/// An implausible rise from exactly zero by more than this is a total that the device had yet to load.
const LARGE_RISE: f64 = 1000.0;
/// Readings that come in a burst would show a rate at which anything is plausible.
const MIN_INTERVAL: Span = Span::SECOND;
const REGISTER_SIZES: [f64; 2] = [(1u64 << 16) as f64, (1u64 << 32) as f64];

/// Something that happened to a counter, other than a rise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Incident {
    Glitch,
    Restart,
    /// The counter is another meter's now, or has lost its total.
    MeterChange,
}

pub(super) enum Verdict {
    /// The point with this time is believed, and is this much above the last point that was.
    Believed(EventTime, ExactSum),
    Incident(EventTime, Incident),
    /// A large rise from zero was not counted. It could have been real.
    JumpFromZero,
}

/// The settings, and the receiver of the verdicts.
pub(super) struct Judge<'a> {
    pub wraps_at: Option<f64>,
    pub report: &'a mut dyn FnMut(Verdict),
}

fn rise(from: Point, to: Point) -> f64 {
    to.1.minus(from.1)
}

fn millis(from: Point, to: Point) -> f64 {
    (to.0 - from.0).max(MIN_INTERVAL).0 as f64
}

fn difference(from: Number, to: Number) -> ExactSum {
    let mut difference = ExactSum::default();
    difference.add_difference(to, from);
    difference
}

fn has_fallen_far(level: Point, point: Point) -> bool {
    -rise(level, point) > level.1.to_float().abs() * SMALL_FALL
}

/// The slowest rate at which neighbouring points rise. Any one of them may be a glitch, so it is the safest.
fn slowest_rate(points: &[Point]) -> Option<f64> {
    let rates = points.array_windows().map(|&[from, to]| rise(from, to) / millis(from, to));
    rates.filter(|rate| *rate > 0.0).min_by(f64::total_cmp)
}

impl Counter {
    /// Whether the next step is the first, for which there is no rate to go by.
    pub(super) fn awaits_first_step(&self) -> bool {
        self.level.is_some() && self.rate.is_none() && self.doubtful.is_empty()
    }

    /// Whether the next few points are sure to decide something. A counter can stay at a doubtful value for any time.
    pub(super) fn is_deciding(&self) -> bool {
        let is_stuck = self.doubtful.len() == MAX_GLITCH
            && self.doubtful.array_windows().all(|[earlier, later]| earlier.1 == later.1);
        !self.doubtful.is_empty() && !is_stuck
    }

    fn is_plausible(&self, from: Point, to: Point) -> bool {
        rise(from, to) <= MARGIN * self.rate.unwrap_or(0.0) * millis(from, to)
    }

    fn is_modest(&self, level: Point, jump: Point) -> bool {
        let first_step_limit = if self.rate.is_none() { level.1.to_float().abs() } else { 0.0 };
        rise(level, jump) <= MODEST_RISE.max(first_step_limit)
    }

    /// Whether `point` shows that the counter did not stay up after `jump`.
    fn is_back(&self, level: Point, jump: Point, point: Point) -> bool {
        point.1 < jump.1 && (rise(level, point) < rise(level, jump) / 2.0 || self.is_plausible(level, point))
    }

    /// Whether a modest jump was a spike, given that `point` is back. `stay` has `jump` and the points that followed
    /// it. The jump was real if the counter went on at that pace, or if it has now restarted or lost its total.
    fn is_modest_spike(level: Point, jump: Point, stay: &[Point], point: Point) -> bool {
        let went_on = slowest_rate(stay).is_some_and(|rate| rise(level, jump) <= 2.0 * rate * millis(level, jump));
        let is_near = !has_fallen_far(level, point) && -rise(level, point) < rise(level, jump) / 2.0;
        is_near && !went_on
    }

    /// Takes the next point. `ahead` has some of the points that follow, and matters only for the first step.
    pub(super) fn take(&mut self, point: Point, ahead: &[Point], judge: &mut Judge) {
        let Some(level) = self.level else { return self.believe(point, ExactSum::default(), judge) };
        match (self.doubtful.first(), self.doubtful.last()) {
            (Some(&first), Some(&latest)) if first.1 < level.1 => self.take_after_fall(level, latest, point, judge),
            (Some(&jump), _) => self.take_after_jump(level, jump, point, judge),
            (None, _) => self.take_step(level, point, ahead, judge),
        }
    }

    fn take_step(&mut self, level: Point, point: Point, ahead: &[Point], judge: &mut Judge) {
        // Doubting every first step would move each new counter's first rise into a later window.
        let is_fair_start =
            || self.rate.is_none() && self.is_modest(level, point) && !self.is_refuted(level, point, ahead);
        if point.1 >= level.1 && (self.is_plausible(level, point) || is_fair_start()) {
            self.learn(rise(level, point) / millis(level, point));
            self.believe(point, difference(level.1, point.1), judge);
        } else {
            self.doubtful.push(point);
        }
    }

    /// Whether the points that follow a modest jump show it to be a spike.
    fn is_refuted(&self, level: Point, jump: Point, ahead: &[Point]) -> bool {
        let mut stay = vec![jump];
        for &later in ahead.iter().take(MAX_GLITCH) {
            if self.is_back(level, jump, later) {
                return Counter::is_modest_spike(level, jump, &stay, later);
            }
            stay.push(later);
        }
        false
    }

    fn take_after_fall(&mut self, level: Point, latest: Point, point: Point, judge: &mut Judge) {
        let is_glitch = if has_fallen_far(level, latest) {
            // A device that reads 0 while it starts may then restore a total that is a little old.
            !has_fallen_far(level, point)
                && (!self.is_plausible(latest, point) || self.has_only_been_away(level, latest, point))
        } else {
            point.1 >= level.1 && !self.doubtful.iter().any(|earlier| has_fallen_far(level, *earlier))
        };
        if is_glitch {
            self.drop_glitch(judge);
        } else if point.1 >= level.1 {
            self.bear_out(judge);
        } else if self.doubtful.len() == MAX_GLITCH && self.doubtful.iter().all(|earlier| earlier.1 == point.1) {
            self.doubtful.pop();
            return self.doubtful.push(point);
        } else {
            return self.keep_doubting(point, judge);
        }
        self.take(point, &[], judge);
    }

    /// Whether a counter that fell and then went silent has more likely gone on from its level than started again.
    /// Almost any step is plausible after a long silence.
    fn has_only_been_away(&self, level: Point, latest: Point, point: Point) -> bool {
        let at_full_pace = self.rate.unwrap_or(0.0) * millis(latest, point);
        let is_long_silence = millis(latest, point) > MARGIN * self.interval.0 as f64;
        is_long_silence && point.1 >= level.1 && rise(latest, point) > MODEST_RISE.max(2.0 * at_full_pace)
    }

    fn take_after_jump(&mut self, level: Point, jump: Point, point: Point, judge: &mut Judge) {
        if !self.is_back(level, jump, point) {
            return self.keep_doubting(point, judge);
        }
        // A burst before a restart looks like a spike before a restart, unless it is small or the counter went on from
        // it.
        let has_counted_on =
            self.doubtful.array_windows().any(|&[from, to]| to.1 > from.1 && self.is_plausible(from, to));
        let is_real = if self.is_modest(level, jump) {
            !Counter::is_modest_spike(level, jump, &self.doubtful, point)
        } else {
            has_counted_on && has_fallen_far(level, point)
        };
        if is_real {
            self.bear_out(judge);
        } else {
            self.drop_glitch(judge);
        }
        self.take(point, &[], judge);
    }

    fn keep_doubting(&mut self, point: Point, judge: &mut Judge) {
        self.doubtful.push(point);
        if self.doubtful.len() > MAX_GLITCH {
            self.bear_out(judge);
        }
    }

    fn drop_glitch(&mut self, judge: &mut Judge) {
        if let Some(first) = std::mem::take(&mut self.doubtful).first() {
            (judge.report)(Verdict::Incident(first.0, Incident::Glitch));
        }
    }

    /// Believes the first doubtful point, and takes the others again.
    fn bear_out(&mut self, judge: &mut Judge) {
        let doubtful = std::mem::take(&mut self.doubtful);
        let (Some(level), Some((&first, later))) = (self.level, doubtful.split_first()) else { return };
        let known_rate = self.rate.filter(|rate| *rate > 0.0);
        let later_rate = slowest_rate(&doubtful);
        let shown_rate = known_rate.into_iter().chain(later_rate).max_by(f64::total_cmp);
        let rate = rise(level, first) / millis(level, first);
        let amount = if first.1 < level.1 {
            rise_across_fall(level, first, known_rate.or(later_rate), judge)
        } else if level.1 == Number::ZERO
            && rise(level, first) > LARGE_RISE
            && rate > MARGIN * shown_rate.unwrap_or(0.0)
        {
            (judge.report)(Verdict::Incident(first.0, Incident::MeterChange));
            (judge.report)(Verdict::JumpFromZero);
            ExactSum::default()
        } else {
            // One huge step must not make every later glitch plausible.
            self.learn(shown_rate.map_or(rate, |shown| rate.min(MARGIN * shown)));
            difference(level.1, first.1)
        };
        self.believe(first, amount, judge);
        for point in later {
            self.take(*point, &[], judge);
        }
    }

    fn learn(&mut self, rate: f64) {
        self.rate = Some(self.rate.unwrap_or(0.0).max(rate));
    }

    fn believe(&mut self, point: Point, amount: ExactSum, judge: &mut Judge) {
        if let Some(level) = self.level.replace(point) {
            self.interval = point.0 - level.0;
        }
        (judge.report)(Verdict::Believed(point.0, amount));
    }

    /// Decides what is in doubt, since no point will follow. A large rise that only one point shows is not counted.
    pub(super) fn conclude(&mut self, judge: &mut Judge) {
        while let (Some(level), Some(&first)) = (self.level, self.doubtful.first()) {
            if self.doubtful.len() == 1 && self.rate.is_some() && !self.is_modest(level, first) {
                self.doubtful.clear();
            } else {
                self.bear_out(judge);
            }
        }
    }

    /// Moves the counter's points to another clock, on which the next point comes at `next`, after the usual interval.
    pub(super) fn rebase(&mut self, next: EventTime) {
        let Some(newest) = self.doubtful.last().or(self.level.as_ref()) else { return };
        let shift = next - self.interval - newest.0;
        for point in self.level.iter_mut().chain(&mut self.doubtful) {
            point.0 = point.0 + shift;
        }
    }
}

/// What a counter has risen by, given that it really fell from `level` to `point`.
fn rise_across_fall(level: Point, point: Point, rate: Option<f64>, judge: &mut Judge) -> ExactSum {
    let allowance = rate.map(|rate| MARGIN * rate * millis(level, point));
    for size in judge.wraps_at.into_iter().chain(REGISTER_SIZES) {
        let step = size + rise(level, point);
        if level.1.to_float() <= size && (0.0..=allowance.unwrap_or(size / 100.0)).contains(&step) {
            let mut amount = difference(level.1, point.1);
            amount.add(size);
            return amount;
        }
    }
    if has_fallen_far(level, point) && (0.0..=allowance.unwrap_or(0.0)).contains(&point.1.to_float()) {
        (judge.report)(Verdict::Incident(point.0, Incident::Restart));
        return difference(Number::ZERO, point.1);
    }
    (judge.report)(Verdict::Incident(point.0, Incident::MeterChange));
    ExactSum::default()
}

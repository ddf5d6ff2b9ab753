//! One device's clock: which stamps to believe, and what time each reading gets.
//!
//! The model is that a device's clock runs at a nearly constant *skew* from the gateway's monotonic clock, that delay
//! only makes a stamp look older, and that a jump can't be judged from one reading. A stamp far ahead may be a glitch
//! or a step; one far behind may be a glitch, a step or the start of an upload. So there are two states:
//!
//! ```text
//!                     a stamp jumps
//!    TRUSTING ───────────────────────────▶ HOLDING   later readings queue behind it
//!       ▲                                     │
//!       ├── a reading at the known skew ──────┤  DidNotMove: stamps ahead were outliers, those behind an upload
//!       ├── a burst spans too much time ──────┤  DidNotMove: it was measured before the clock was last seen right
//!       ├── the clock stands still, or races ─┤  Useless: those readings are placed at their arrival
//!       ├── three readings agree on a skew ───┤  Stepped: the run that leads up to them takes the new skew
//!       └── silence, or no sign of either ────┘  Silent: each run is judged by itself
//! ```
//!
//! Stamps are kept as they are, or *moved* onto the gateway's clock by the skew: always in `corrected` mode and for
//! uptime counters, and otherwise when the skew says that the clock was never set. A kept stamp jumps if it is ahead
//! of both the gateway and the skew, or behind the watermark. A moved one jumps if it is off the skew at all.
//!
//! The held readings are rows that the engine keeps; this file sees only their stamps and arrivals.

use std::cmp::Ordering;

use super::TOLERANCE;
use super::runs::{self, Before};
use super::skew::BURST;
use crate::engine::schema::{DeviceClock, Fate, Hold, Observation, Race, Skew};
use crate::model::time::{EventTime, Mono, NEVER_SET, Span};

/// A stamp further ahead than this needs proof.
const BELIEVABLE: Span = Span::DAY;
/// How long a hold waits for a device whose reporting period is unknown.
const UNKNOWN_PATIENCE: Span = Span(2 * Span::HOUR.0);
/// A hold ends after this many bursts that neither agree nor catch up, once it has lasted for `HOPELESS_SPAN`.
const HOPELESS_BURSTS: u8 = 6;
const HOPELESS_SPAN: Span = Span::MINUTE;
/// The most readings that a first upload may have on hold.
const MAX_BACKLOG: u64 = 10_000_000;

impl Observation {
    pub fn lead(self) -> Span {
        self.stamp.lead_over(self.arrival)
    }
}

/// What is needed to judge a stamp, besides the device's own history.
#[derive(Clone, Copy)]
pub struct ClockContext {
    /// The lead of the gateway's wall clock.
    pub gateway: Span,
    pub always_moved: bool,
    pub counts_uptime: bool,
    pub out_of_order: Span,
    /// The device's watermark, if its times are its own stamps.
    pub watermark: Option<EventTime>,
}

impl ClockContext {
    fn moves(&self, lead: Span) -> bool {
        self.always_moved || lead < self.gateway - NEVER_SET
    }

    /// Whether a stamp has the gateway's own time. No slower clock that earlier readings have voted for can be true
    /// then.
    fn is_right(&self, observation: Observation) -> bool {
        (observation.lead() - self.gateway).abs() <= TOLERANCE
    }

    /// Whether a stamp is a real date, and not a count since some start.
    pub(super) fn is_date(&self, observation: Observation) -> bool {
        !self.counts_uptime && observation.lead() >= self.gateway - NEVER_SET
    }

    pub(super) fn disorder(&self) -> Span {
        self.out_of_order.max(TOLERANCE)
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Take,
    /// The stamp is useless.
    TakeAtArrival,
    Hold,
    /// The reading joins the hold, and ends it.
    End(Ending),
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    DidNotMove,
    Stepped(Skew),
    Silent,
    /// The clock has stopped, or races.
    Useless,
    /// The bursts so far are judged as after a silence, and a new hold begins with the last reading.
    Hopeless,
    /// The hold is full, and goes on without its oldest readings.
    Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
/// The time that a reading gets.
pub struct Placement {
    pub time: EventTime,
    /// The time is on the gateway's clock, and is not the device's own stamp.
    pub moved: bool,
    /// The reading is the first under a new skew.
    pub fresh: bool,
    /// No earlier reading under this skew had a later stamp.
    pub in_order: bool,
}

impl DeviceClock {
    /// The device's clock minus the gateway's.
    pub fn skew(&self, now: Mono, gateway: Span) -> Option<Span> {
        self.skew.as_ref().map(|skew| skew.lead_at(now) - gateway)
    }

    /// The milliseconds that the device's clock gains in a millisecond, once that has been measured.
    pub fn drift(&self) -> Option<f32> {
        self.skew.as_ref().and_then(Skew::measured_drift)
    }

    pub fn is_proven(&self) -> bool {
        self.skew.as_ref().is_some_and(|skew| skew.proven)
    }

    pub fn is_moved(&self, now: Mono, context: &ClockContext) -> bool {
        self.skew.as_ref().map_or(context.always_moved, |skew| context.moves(skew.lead_at(now)))
    }

    /// Whether the device's clock has already reached this stamp.
    pub fn has_passed(&self, observation: Observation) -> bool {
        self.skew.as_ref().is_some_and(|skew| skew.compare(observation).is_le())
    }

    /// Updates the estimate of the device's reporting period with the gap between two arrivals.
    pub fn note_gap(&mut self, gap: Span) {
        self.is_in_burst = gap <= BURST;
        self.period = match self.period {
            period if gap < period => period - gap / 8,
            // A single outage must not become the new period.
            period if self.knows_period() => gap.min(period.max(BURST) * 4),
            _ => gap,
        };
    }

    fn knows_period(&self) -> bool {
        self.period >= BURST / 2 || self.is_proven()
    }

    /// The gateway rebooted, so its monotonic time may have slipped by any amount. Moved times need a new skew.
    pub fn note_reboot(&mut self, now: Mono, context: &ClockContext) {
        self.election = None;
        if let Some(hold) = &mut self.hold {
            hold.began = now;
            hold.fruitless_bursts = 0;
        }
        if self.is_moved(now, context) {
            self.skew = None;
        }
        if let Some(skew) = &mut self.skew {
            skew.reset_proof(now);
        }
    }

    pub fn observe(&mut self, observation: Observation, context: &ClockContext) -> Verdict {
        let last = self.last;
        let advance = last.map(|last| observation.stamp - last.stamp);
        if let Some(verdict) = self.check_standstill(observation) {
            return verdict;
        }
        let side = self.skew.as_ref().map(|skew| skew.compare(observation));
        if side.is_some_and(Ordering::is_eq) && !matches!(self.race, Some(Race::Proven(_))) {
            self.race = None;
        } else if let Some(verdict) = self.check_race(observation, last, context) {
            return verdict;
        }
        self.is_uploading &= self.is_in_burst;

        let runs_on_from_ahead =
            self.hold.as_ref().and_then(|hold| hold.ahead).is_some_and(|ahead| observation.stamp >= ahead);
        let Some((skew, side)) = self.skew.as_mut().zip(side) else {
            return self.first_contact(observation, advance, context);
        };
        if side.is_eq() && !runs_on_from_ahead {
            skew.follow(observation);
            self.trusted_at = Some(observation.arrival);
            self.is_uploading = false;
            if skew.proven || context.is_right(observation) {
                self.election = None;
            }
            return if self.hold.is_some() { Verdict::End(Ending::DidNotMove) } else { Verdict::Take };
        }
        let elected = self.vote(observation, advance);
        self.is_uploading &= side.is_lt() && elected.is_none();
        if self.is_uploading && self.hold.is_none() {
            return Verdict::Take;
        }
        if self.hold.is_some()
            || self.is_moved(observation.arrival, context)
            || self.jumps(observation, side.is_gt(), context)
        {
            let verdict = self.hold(observation, advance, elected);
            self.is_uploading = verdict == Verdict::Hold && side.is_lt() && self.shows_upload(observation, context);
            return if self.is_uploading { Verdict::End(Ending::DidNotMove) } else { verdict };
        }
        // The stamp fits as it is, and only the estimate has to follow.
        if elected.is_some() {
            self.skew = elected;
            self.election = None;
        } else if side.is_gt() {
            self.skew = Some(Skew::assumed_from(observation));
            self.trusted_at = Some(observation.arrival);
            self.election.take_if(|_| context.is_right(observation));
        }
        Verdict::Take
    }

    /// Whether a reading goes on at the pace of the held ones.
    pub fn keeps_pace(&self, observation: Observation) -> bool {
        self.hold.as_ref().is_some_and(|hold| {
            observation.stamp > hold.burst.stamp && (observation.lead() - hold.burst.lead()).abs() <= TOLERANCE
        })
    }

    /// Whether a held reading came without delay, by the skew that it gets.
    pub fn is_live(&self, fate: &Fate, observation: Observation) -> bool {
        let skew = if let Fate::Adopt(skew) = fate { Some(&**skew) } else { self.skew.as_ref() };
        skew.is_some_and(|skew| skew.compare(observation).is_eq())
    }

    pub fn holds_only_repeats(&self) -> bool {
        self.hold.as_ref().is_some_and(|hold| hold.has_only_repeats)
    }

    /// Whether a reading that repeats an earlier one may be a new one all the same, from a clock that has stepped back
    /// under a steady value. Those come at the pace of their stamps, and an upload doesn't.
    pub fn may_have_stepped_to(&self, observation: Observation, context: &ClockContext) -> bool {
        if self.hold.is_some() {
            return self.keeps_pace(observation);
        }
        let is_behind = self.skew.as_ref().is_some_and(|skew| skew.compare(observation).is_lt())
            && Some(observation.stamp) < self.newest;
        is_behind
            && !(self.is_uploading && self.is_in_burst)
            && (self.is_moved(observation.arrival, context) || self.jumps(observation, false, context))
    }

    /// In a burst that has its newest reading first, the others say nothing about the clock.
    fn vote(&mut self, observation: Observation, advance: Option<Span>) -> Option<Skew> {
        if self.is_in_burst
            && advance.is_some_and(|advance| advance < -TOLERANCE)
            && self.hold.is_some() | self.is_uploading
        {
            return None;
        }
        self.election.get_or_insert_default().vote(observation)
    }

    /// Whether the held burst spans more time than has passed since a reading came at the skew. It was measured before
    /// that, so no step of the clock is needed to explain it.
    fn shows_upload(&self, observation: Observation, context: &ClockContext) -> bool {
        let (Some(skew), Some(hold), Some(trusted_at)) = (&self.skew, &self.hold, self.trusted_at) else {
            return false;
        };
        let (sum, largest) = hold.sweep;
        // A skew without proof may come from a reading that was delayed itself.
        let is_sound =
            skew.proven || sum < Span::ZERO || (skew.lead_at(trusted_at) - context.gateway).abs() <= TOLERANCE;
        is_sound && context.is_date(observation) && sum.abs() - largest > observation.arrival - trusted_at + TOLERANCE
    }

    fn first_contact(&mut self, observation: Observation, advance: Option<Span>, context: &ClockContext) -> Verdict {
        if context.moves(observation.lead()) || observation.lead() > context.gateway + BELIEVABLE {
            let elected = self.vote(observation, advance);
            return self.hold(observation, advance, elected);
        }
        if self.hold.is_some() {
            return Verdict::End(Ending::Silent);
        }
        self.skew = Some(Skew::assumed_from(observation));
        self.trusted_at = Some(observation.arrival);
        Verdict::Take
    }

    fn jumps(&self, observation: Observation, ahead_of_skew: bool, context: &ClockContext) -> bool {
        if ahead_of_skew && observation.lead() > context.gateway + TOLERANCE {
            return true;
        }
        let watermark = context.watermark.or(self.newest.map(|newest| newest - context.out_of_order - Span::MILLI));
        watermark.is_some_and(|watermark| observation.stamp <= watermark)
    }

    /// `advance` is how far the stamp is from the one before.
    pub(super) fn hold(&mut self, observation: Observation, advance: Option<Span>, elected: Option<Skew>) -> Verdict {
        if let Some(skew) = elected {
            return Verdict::End(Ending::Stepped(skew));
        }
        let is_ahead = self.skew.as_ref().is_some_and(|skew| skew.compare(observation).is_gt());
        let new = Hold {
            began: observation.arrival,
            is_lone: true,
            ahead: is_ahead.then_some(observation.stamp),
            burst: observation,
            fruitless_bursts: 0,
            highest: observation.stamp,
            sweep: Default::default(),
            backlog: 0,
            has_only_repeats: false,
        };
        let Some(hold) = &mut self.hold else {
            self.hold = Some(new.into());
            return Verdict::Hold;
        };
        hold.is_lone = false;
        hold.ahead = new.ahead.or(hold.ahead);
        hold.highest = hold.highest.max(observation.stamp);
        let (sum, largest) = hold.sweep;
        hold.sweep = match advance.filter(|advance| self.is_in_burst && !is_ahead && advance.abs() <= runs::WIDEST_GAP)
        {
            Some(advance) if advance.0.signum() * sum.0.signum() >= 0 => (sum + advance, largest.max(advance.abs())),
            Some(advance) => (advance, advance.abs()),
            None => Default::default(),
        };

        let waited = observation.arrival - hold.burst.arrival;
        if waited < BURST {
            return Verdict::Hold;
        }
        let catches_up = observation.lead() - hold.burst.lead() > waited / 2;
        // A stamp that stands still will show what it is by itself.
        if !catches_up && advance != Some(Span::ZERO) {
            hold.fruitless_bursts = hold.fruitless_bursts.saturating_add(1);
        }
        hold.burst = observation;
        if hold.fruitless_bursts < HOPELESS_BURSTS || observation.arrival - hold.began < HOPELESS_SPAN {
            return Verdict::Hold;
        }
        **hold = Hold { backlog: hold.backlog, ..new };
        Verdict::End(Ending::Hopeless)
    }

    /// Whether the older half of a full hold may stay on hold without being looked at again. A first upload gets its
    /// times only from its last reading.
    pub fn can_hold_on(&self, held: &[Observation], context: &ClockContext) -> bool {
        let (Some(hold), [first, .., last]) = (&self.hold, held) else { return false };
        let catches_up = last.lead() - first.lead() > TOLERANCE && runs::split(held, context).nth(1).is_none();
        catches_up && context.moves(last.lead()) && !self.is_long_upload(held) && hold.backlog < MAX_BACKLOG
    }

    /// How much silence ends the hold, or `None` without a hold. The wait is longer while the device's source is down,
    /// unless the hold is a single reading whose stamp is moved.
    pub fn patience(&self, idle_after: Span, can_be_heard: bool, context: &ClockContext) -> Option<Span> {
        let hold = self.hold.as_ref()?;
        let is_moved = match self.skew {
            Some(_) => self.is_moved(hold.began, context),
            None => context.moves(hold.burst.lead()),
        };
        // An old date may be a stored reading, and the device's next one will tell.
        let may_be_stored = self.is_proven() && hold.ahead.is_none() && context.is_date(hold.burst);
        if hold.is_lone && is_moved && !may_be_stored && self.standstill.is_none() {
            return Some(idle_after);
        }
        let patience = if self.knows_period() { self.period * 3 } else { UNKNOWN_PATIENCE };
        let min = if can_be_heard { idle_after } else { UNKNOWN_PATIENCE };
        Some(patience.max(min))
    }

    /// The fate of each held reading. The caller applies the fates in order, with [`place`](Self::place).
    pub fn fates(&self, ending: &Ending, held: &[Observation], context: &ClockContext) -> Vec<Fate> {
        let known = self.skew.as_ref();
        match ending {
            Ending::DidNotMove => keep_all_but_glitches(held, &[known], context),
            Ending::Overflow if self.is_long_upload(held) => keep_all_but_glitches(held, &[known], context),
            Ending::Silent | Ending::Overflow => self.fates_of_runs(held, context),
            Ending::Hopeless => self.fates_of_runs(&held[..held.len().saturating_sub(1)], context),
            Ending::Useless => {
                let running =
                    held.iter().rposition(|observation| !self.is_useless(*observation)).map_or(0, |index| index + 1);
                let mut fates = self.fates_of_runs(&held[..running], context);
                fates.resize(held.len(), Fate::AtArrival);
                fates
            }
            Ending::Stepped(new) => {
                let start = runs::start_of_step(held, new, self.before(), context.disorder());
                let now = held.last().map_or(Mono::MIN, |observation| observation.arrival);
                let mut fates = if known.is_none() || self.is_moved(now, context) || context.moves(new.lead_at(now)) {
                    self.fates_of_runs(&held[..start], context)
                } else {
                    keep_all_but_glitches(held, &[known, Some(new)], context)
                };
                fates.truncate(start);
                fates.push(Fate::Adopt(Box::new(new.clone())));
                fates.extend(keep_all_but_glitches(&held[start..], &[Some(new)], context).into_iter().skip(1));
                fates
            }
        }
    }

    /// Whether the readings are catching up with a proven skew.
    fn is_long_upload(&self, held: &[Observation]) -> bool {
        let (Some(skew), [first, .., last]) = (&self.skew, held) else { return false };
        skew.proven && last.lead() - first.lead() > TOLERANCE && skew.compare(*last).is_le()
    }

    fn before(&self) -> Option<Before<'_>> {
        Some(Before { skew: self.skew.as_ref()?, newest: self.newest? })
    }

    /// Judges each run using only its own stamps and the skew before it.
    fn fates_of_runs(&self, held: &[Observation], context: &ClockContext) -> Vec<Fate> {
        let mut fates = Vec::with_capacity(held.len());
        let mut known = self.skew.clone();
        for run in runs::split(held, context) {
            let Some(&least_delayed) = run.iter().max_by_key(|observation| observation.lead()) else { continue };
            let reached = known.as_ref().filter(|skew| skew.compare(least_delayed).is_le());
            let keeps_skew = if context.moves(least_delayed.lead()) {
                let runs_on =
                    |before: Before| run.iter().all(|&observation| before.runs_on(observation, context.disorder()));
                let is_upload = matches!(run, [first, second, ..] if second.arrival - first.arrival < BURST && context.is_date(*first));
                reached.is_some_and(|skew| skew.proven) && (is_upload || self.before().is_some_and(runs_on))
            } else {
                reached.is_some()
            };
            if keeps_skew {
                fates.extend(std::iter::repeat_n(Fate::Keep, run.len()));
            } else if !context.always_moved && least_delayed.lead() > context.gateway + BELIEVABLE {
                fates.extend(std::iter::repeat_n(Fate::Outlier, run.len()));
            } else {
                let skew = Skew::assumed_from(least_delayed);
                known = Some(skew.clone());
                fates.push(Fate::Adopt(Box::new(skew)));
                fates.extend(std::iter::repeat_n(Fate::Keep, run.len() - 1));
            }
        }
        fates
    }

    /// Gives a reading its time, unless it is an outlier.
    pub fn place(&mut self, fate: Fate, observation: Observation, context: &ClockContext) -> Option<Placement> {
        let fresh = match fate {
            Fate::Outlier => return None,
            Fate::AtArrival => {
                let time = observation.arrival.shown_with(context.gateway);
                return Some(Placement { time, moved: true, fresh: false, in_order: true });
            }
            Fate::Keep => false,
            Fate::Adopt(skew) => {
                if skew.proven {
                    self.election = None;
                }
                // Stamps that are kept as they are can clash with earlier ones only if the clock has gone back.
                let lead = |skew: &Skew| skew.lead_at(observation.arrival);
                let runs_on =
                    self.skew.as_ref().is_some_and(|old| lead(old) <= lead(&skew) && !context.moves(lead(old)));
                self.trusted_at = Some(skew.best.0);
                self.skew = Some(*skew);
                self.newest = self.newest.filter(|_| runs_on);
                !runs_on
            }
        };
        let in_order = self.newest.is_none_or(|newest| observation.stamp >= newest);
        self.newest = self.newest.max(Some(observation.stamp));
        let moved_by = self.skew.as_ref().filter(|skew| context.moves(skew.lead_at(observation.arrival)));
        let time =
            moved_by.map(|skew| skew.moment_of(observation.stamp).min(observation.arrival).shown_with(context.gateway));
        Some(Placement { time: time.unwrap_or(observation.stamp), moved: time.is_some(), fresh, in_order })
    }

    pub fn end_hold(&mut self) {
        self.hold = None;
    }
}

/// Marks glitches as outliers, and keeps the other readings. A glitch is a stamp that is ahead of all of `skews`, and
/// also ahead of a later stamp that the skews explain. If the later stamps continue from a stamp, that reading merely
/// had less delay.
fn keep_all_but_glitches(held: &[Observation], skews: &[Option<&Skew>], context: &ClockContext) -> Vec<Fate> {
    let overtaking = context.disorder() - TOLERANCE;
    let mut believed: Option<EventTime> = None;
    let fate = |observation: &Observation| {
        let sides = || skews.iter().flatten().map(|skew| skew.compare(*observation));
        // A stamp that is kept as it is can't be too far ahead while the gateway's clock has reached it.
        let is_in_the_past = !context.moves(observation.lead()) && observation.lead() <= context.gateway + TOLERANCE;
        if !is_in_the_past
            && sides().all(|side| side.is_gt())
            && believed.is_none_or(|later| observation.stamp > later + overtaking)
        {
            return Fate::Outlier;
        }
        if sides().any(|side| side.is_ge()) {
            believed = Some(believed.map_or(observation.stamp, |later| later.min(observation.stamp)));
        }
        Fate::Keep
    };
    let mut fates: Vec<Fate> = held.iter().rev().map(fate).collect();
    fates.reverse();
    fates
}

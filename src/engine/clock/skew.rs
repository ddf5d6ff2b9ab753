//! Estimates of a device's clock against the gateway's monotonic one.
//!
//! A reading's *lead* is its stamp minus its arrival time. Delay can only lower the lead, so the highest leads are the
//! most accurate.

use super::TOLERANCE;
use crate::engine::schema::{Anchor, Candidate, Election, Observation, Skew};
use crate::model::time::{EventTime, Mono, Span};

/// Readings that arrive closer together than this are one burst.
pub(super) const BURST: Span = Span::SECOND;
/// A skew is proven by this many readings over at least `PROOF_SPAN`.
const PROOF_READINGS: u8 = 3;
const PROOF_SPAN: Span = Span::seconds(10);
/// A round ends once it has both the readings and the duration of either pair. The first pair is enough for a good best
/// lead, and the second is too long for drift to be ignored.
const ROUNDS: [(u8, Span); 2] = [(8, Span::MINUTE), (2, Span(2 * Span::HOUR.0))];
/// Drift is a weighted average. It starts at zero with this weight.
const INITIAL_DRIFT_WEIGHT: Span = Span(5 * Span::MINUTE.0);
const MAX_DRIFT_WEIGHT: Span = Span::HOUR;

impl Anchor {
    fn of(observation: Observation) -> Anchor {
        Anchor(observation.arrival, observation.lead())
    }

    fn lead_at(self, time: Mono, drift: f32) -> Span {
        self.1 + Span(((time - self.0).0 as f64 * f64::from(drift)) as i64)
    }
}

impl Skew {
    /// The skew at which this reading had no delay.
    pub(super) fn assumed_from(observation: Observation) -> Skew {
        Skew {
            best: Anchor::of(observation),
            previous: None,
            round_began: observation.arrival,
            round_readings: 1,
            drift: 0.0,
            drift_weight: INITIAL_DRIFT_WEIGHT,
            proven: false,
        }
    }

    pub(super) fn lead_at(&self, time: Mono) -> Span {
        let best = self.best.lead_at(time, self.drift);
        self.previous.map_or(best, |previous| best.max(previous.lead_at(time, self.drift)))
    }

    pub(super) fn measured_drift(&self) -> Option<f32> {
        (self.drift != 0.0 || self.drift_weight > INITIAL_DRIFT_WEIGHT).then_some(self.drift)
    }

    /// Whether the reading is behind this skew, at it or ahead of it. The margin grows by 100 ppm of a long silence.
    pub(super) fn compare(&self, observation: Observation) -> std::cmp::Ordering {
        let margin = TOLERANCE + Span((observation.arrival - self.best.0).abs().0 / 10_000);
        let deviation = observation.lead() - self.lead_at(observation.arrival);
        if deviation.abs() <= margin { std::cmp::Ordering::Equal } else { deviation.cmp(&Span::ZERO) }
    }

    /// When the device's clock showed this stamp.
    pub(super) fn moment_of(&self, stamp: EventTime) -> Mono {
        stamp.reached_with(self.lead_at(stamp.reached_with(self.best.1)))
    }

    /// Learns from a reading at this skew.
    pub(super) fn follow(&mut self, observation: Observation) {
        let readings = self.round_readings;
        let lasted = observation.arrival - self.round_began;
        if ROUNDS.iter().any(|&(min_readings, min_span)| readings >= min_readings && lasted >= min_span) {
            self.end_round();
            self.best = Anchor::of(observation);
            self.round_began = observation.arrival;
            self.round_readings = 0;
        } else if observation.lead() >= self.best.lead_at(observation.arrival, self.drift) {
            self.best = Anchor::of(observation);
        }
        self.round_readings = self.round_readings.saturating_add(1);
        if readings >= PROOF_READINGS - 1 && lasted >= PROOF_SPAN {
            self.proven = true;
        }
    }

    fn end_round(&mut self) {
        if let Some(previous) = self.previous {
            let weight = self.drift_weight + (self.best.0 - previous.0).abs();
            let gained = f64::from(self.drift) * self.drift_weight.0 as f64 + (self.best.1 - previous.1).0 as f64;
            self.drift = (gained / weight.0 as f64) as f32;
            self.drift_weight = weight.min(MAX_DRIFT_WEIGHT);
        }
        self.previous = Some(self.best);
    }

    /// Makes the skew unproven, and starts a new round.
    pub(super) fn reset_proof(&mut self, now: Mono) {
        self.proven = false;
        self.previous = None;
        self.round_began = now;
        self.round_readings = 0;
    }
}

impl Candidate {
    fn new(observation: Observation) -> Candidate {
        let first = Anchor::of(observation);
        Candidate { first, latest: first, highest: first.1, votes: 1, drift: 0.0 }
    }

    /// Counts the reading as a vote if it agrees with this candidate, and returns whether it does.
    fn vote(&mut self, observation: Observation) -> bool {
        let lead = observation.lead();
        let elapsed = observation.arrival - self.first.0;
        let same_burst = observation.arrival - self.latest.0 < BURST;
        let number = self.votes.saturating_add(u8::from(!same_burst));
        // The second vote may show a drift of up to 1%, as a clock without a crystal has. The third vote must confirm
        // it.
        let agrees = match number {
            2 => (lead - self.first.1).abs() <= TOLERANCE + (elapsed / 100).min(Span::MINUTE * 2),
            _ => (lead - self.first.lead_at(observation.arrival, self.drift)).abs() <= TOLERANCE,
        };
        if !agrees {
            return false;
        }
        self.votes = number;
        self.latest = if same_burst { Anchor(self.latest.0, self.latest.1.max(lead)) } else { Anchor::of(observation) };
        let gained = self.latest.1 - self.first.1;
        match number {
            1 => {
                self.first = self.latest;
                self.highest = self.latest.1;
            }
            2 if elapsed >= Span::MINUTE * 5 && gained.abs() > Span(1500) => {
                self.drift = (gained.0 as f64 / elapsed.0 as f64) as f32;
                self.highest = self.first.1;
            }
            2 => {
                self.drift = 0.0;
                self.highest = self.first.1.max(self.latest.1);
            }
            _ => self.highest = self.highest.max(Anchor::of(observation).lead_at(self.first.0, self.drift)),
        }
        true
    }

    fn elected(&self, observation: Observation) -> Option<Skew> {
        let lasted = observation.arrival - self.first.0;
        if self.votes < PROOF_READINGS || lasted < PROOF_SPAN {
            return None;
        }
        let lead = Anchor(self.first.0, self.highest).lead_at(observation.arrival, self.drift);
        Some(Skew {
            best: Anchor(observation.arrival, lead),
            drift: self.drift,
            proven: true,
            ..Skew::assumed_from(observation)
        })
    }
}

impl Election {
    /// Counts a reading's vote. Returns the new skew once it is proven.
    pub(super) fn vote(&mut self, observation: Observation) -> Option<Skew> {
        let is_in_this_burst = |candidate: &Candidate| observation.arrival - candidate.latest.0 < BURST;
        if let Some(candidate) = self.newest.take_if(|candidate| !is_in_this_burst(candidate)) {
            self.stand(candidate);
        }
        // If a later reading of the same burst has a higher lead, the earlier vote came from the middle of a batch.
        self.standing
            .retain(|candidate| !is_in_this_burst(candidate) || observation.lead() <= candidate.latest.1 + TOLERANCE);
        let is_outdone =
            |candidate: &Candidate| is_in_this_burst(candidate) && observation.lead() < candidate.latest.1 - TOLERANCE;
        if self.standing.iter().chain(&self.newest).any(is_outdone) {
            return None;
        }
        for candidate in self.standing.iter_mut().rev() {
            if candidate.vote(observation) {
                self.newest = None;
                return candidate.elected(observation);
            }
        }
        if let Some(newest) = &mut self.newest
            && newest.vote(observation)
        {
            return None;
        }
        self.newest = Some(Candidate::new(observation));
        None
    }

    /// Adds a standing candidate. If two already stand, the one with fewer votes goes, or on a tie the older one.
    fn stand(&mut self, candidate: Candidate) {
        if let [older, newer] = &self.standing[..] {
            let weaker = if newer.votes < older.votes { 1 } else { 0 };
            self.standing.remove(weaker);
        }
        self.standing.push(candidate);
    }
}

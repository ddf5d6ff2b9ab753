//! Estimates of a device's clock against the gateway's monotonic one.
//!
//! A reading's *lead* is its stamp less its arrival. Delay only ever lowers it, so the highest leads are the truest.

use super::TOLERANCE;
use crate::engine::schema::{Anchor, Candidate, Election, Observation, Skew};
use crate::model::time::{EventTime, Mono, Span};

/// Readings that arrive closer together than this are one burst.
pub(super) const BURST: Span = Span::SECOND;
/// So many readings, over so long, prove a skew.
const PROOF: (u8, Span) = (3, Span::seconds(10));
/// A round of readings ends at either: enough of them for a good best, or too long for drift to be ignored.
const ROUNDS: [(u8, Span); 2] = [(8, Span::MINUTE), (2, Span(2 * Span::HOUR.0))];
/// Drift is an average that starts at zero with the first weight, and never weighs more than the second.
const DRIFT_WEIGHT: (Span, Span) = (Span(5 * Span::MINUTE.0), Span::HOUR);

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
            drift_weight: DRIFT_WEIGHT.0,
            proven: false,
        }
    }

    pub(super) fn lead_at(&self, time: Mono) -> Span {
        let best = self.best.lead_at(time, self.drift);
        self.previous.map_or(best, |previous| best.max(previous.lead_at(time, self.drift)))
    }

    pub(super) fn measured_drift(&self) -> Option<f32> {
        (self.drift != 0.0 || self.drift_weight > DRIFT_WEIGHT.0).then_some(self.drift)
    }

    /// Whether the reading is behind this skew, at it or ahead of it. The margin grows by 100 ppm of a long silence.
    pub(super) fn compare(&self, observation: Observation) -> std::cmp::Ordering {
        let margin = TOLERANCE + Span((observation.arrival - self.best.0).abs().0 / 10_000);
        let off = observation.lead() - self.lead_at(observation.arrival);
        if off.abs() <= margin { std::cmp::Ordering::Equal } else { off.cmp(&Span::ZERO) }
    }

    /// When the device's clock showed this stamp.
    pub(super) fn moment_of(&self, stamp: EventTime) -> Mono {
        stamp.reached_with(self.lead_at(stamp.reached_with(self.best.1)))
    }

    /// Learns from a reading at this skew.
    pub(super) fn follow(&mut self, observation: Observation) {
        let (readings, lasted) = (self.round_readings, observation.arrival - self.round_began);
        if ROUNDS.iter().any(|&(enough, long)| readings >= enough && lasted >= long) {
            self.end_round();
            (self.best, self.round_began, self.round_readings) = (Anchor::of(observation), observation.arrival, 0);
        } else if observation.lead() >= self.best.lead_at(observation.arrival, self.drift) {
            self.best = Anchor::of(observation);
        }
        self.round_readings = self.round_readings.saturating_add(1);
        self.proven |= readings >= PROOF.0 - 1 && lasted >= PROOF.1;
    }

    fn end_round(&mut self) {
        if let Some(previous) = self.previous {
            let weight = self.drift_weight + (self.best.0 - previous.0).abs();
            let gained = f64::from(self.drift) * self.drift_weight.0 as f64 + (self.best.1 - previous.1).0 as f64;
            self.drift = (gained / weight.0 as f64) as f32;
            self.drift_weight = weight.min(DRIFT_WEIGHT.1);
        }
        self.previous = Some(self.best);
    }

    /// The proof must be given again.
    pub(super) fn doubt(&mut self, now: Mono) {
        (self.proven, self.previous, self.round_began, self.round_readings) = (false, None, now, 0);
    }
}

impl Candidate {
    fn new(observation: Observation) -> Candidate {
        let first = Anchor::of(observation);
        Candidate { first, latest: first, highest: first.1, votes: 1, drift: 0.0 }
    }

    /// Counts the reading if it agrees.
    fn vote(&mut self, observation: Observation) -> bool {
        let (lead, elapsed) = (observation.lead(), observation.arrival - self.first.0);
        let same_burst = observation.arrival - self.latest.0 < BURST;
        let number = self.votes.saturating_add(u8::from(!same_burst));
        // The second vote may show a drift of up to 1%, as a clock without a crystal has. The third must bear it out.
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
            1 => (self.first, self.highest) = (self.latest, self.latest.1),
            2 if elapsed >= Span::MINUTE * 5 && gained.abs() > Span(1500) => {
                (self.drift, self.highest) = ((gained.0 as f64 / elapsed.0 as f64) as f32, self.first.1);
            }
            2 => (self.drift, self.highest) = (0.0, self.first.1.max(self.latest.1)),
            _ => self.highest = self.highest.max(Anchor::of(observation).lead_at(self.first.0, self.drift)),
        }
        true
    }

    fn elected(&self, observation: Observation) -> Option<Skew> {
        let lasted = observation.arrival - self.first.0;
        (self.votes >= PROOF.0 && lasted >= PROOF.1).then(|| Skew {
            best: Anchor(
                observation.arrival,
                Anchor(self.first.0, self.highest).lead_at(observation.arrival, self.drift),
            ),
            drift: self.drift,
            proven: true,
            ..Skew::assumed_from(observation)
        })
    }
}

impl Election {
    /// Returns the new skew once it is proven.
    pub(super) fn vote(&mut self, observation: Observation) -> Option<Skew> {
        let is_of_burst = |own: &Candidate| observation.arrival - own.latest.0 < BURST;
        self.newest.take_if(|own| !is_of_burst(own)).into_iter().for_each(|candidate| self.stand(candidate));
        // A vote that the same burst goes on to exceed came from the middle of a batch.
        self.standing.retain(|own| !is_of_burst(own) || observation.lead() <= own.latest.1 + TOLERANCE);
        let is_outdone = |own: &Candidate| is_of_burst(own) && observation.lead() < own.latest.1 - TOLERANCE;
        if self.standing.iter().chain(&self.newest).any(is_outdone) {
            return None;
        }
        if let Some(candidate) = self.standing.iter_mut().rev().find_map(|own| own.vote(observation).then_some(own)) {
            self.newest = None;
            return candidate.elected(observation);
        }
        if !self.newest.as_mut().is_some_and(|newest| newest.vote(observation)) {
            self.newest = Some(Candidate::new(observation));
        }
        None
    }

    fn stand(&mut self, candidate: Candidate) {
        if let [older, newer] = &self.standing[..] {
            self.standing.remove(usize::from(newer.votes < older.votes));
        }
        self.standing.push(candidate);
    }
}

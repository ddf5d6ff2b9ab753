//! Finds clocks whose stamps say nothing about the time: one that has stopped, and one that races because it counts
//! milliseconds where seconds are expected. Their readings are placed at their arrival.

use super::device::{ClockContext, Ending, Verdict};
use crate::engine::schema::{DeviceClock, Observation, Race, Standstill};
use crate::model::time::{EventTime, NEVER_SET, Span};

/// A clock may have stopped once a stamp comes again after this long. Some clocks have no seconds.
const LONGEST_TICK: Span = Span::seconds(65);
/// A standstill or a race is proven when it has lasted this long.
const PROOF: Span = Span::seconds(10);
const RACE_FACTOR: i64 = 1000;

impl Observation {
    /// The lead that the clock has if it races.
    fn racing_lead(self) -> Span {
        EventTime(self.stamp.0 / RACE_FACTOR).lead_over(self.arrival)
    }
}

impl DeviceClock {
    pub fn has_stopped_at(&self, stamp: EventTime) -> bool {
        self.standstill.is_some() && self.last.is_some_and(|last| last.stamp == stamp)
    }

    /// Whether a held stamp is from the clock that has turned out to be useless.
    pub(super) fn is_useless(&self, observation: Observation) -> bool {
        let is_racing =
            matches!(self.race, Some(Race::Proven(lead)) if (observation.racing_lead() - lead).abs() <= Span::MINUTE);
        is_racing || self.has_stopped_at(observation.stamp)
    }

    /// Notes a number that is no date.
    pub fn note_unset(&mut self) {
        if self.race != Some(Race::Unset) {
            self.race = Some(Race::Unset);
        }
    }

    /// Notes a stamp, and returns the verdict if the clock may have stopped.
    #[inline(always)]
    pub(super) fn check_standstill(&mut self, observation: Observation) -> Option<Verdict> {
        let Some(last) = self.last.filter(|last| last.stamp == observation.stamp) else {
            self.last = Some(observation);
            self.standstill = None;
            return None;
        };
        if observation.arrival - last.arrival <= LONGEST_TICK {
            return None;
        }
        Some(match *self.standstill.get_or_insert(Standstill::Suspected(observation.arrival)) {
            Standstill::Proven => Verdict::TakeAtArrival,
            Standstill::Suspected(since) if observation.arrival - since >= PROOF => {
                self.standstill = Some(Standstill::Proven);
                Verdict::End(Ending::Useless)
            }
            Standstill::Suspected(_) => self.hold(observation, Some(Span::ZERO), None),
        })
    }

    /// Looks at a stamp that is off the skew, and returns the verdict if the clock races. `last` is the reading before.
    pub(super) fn check_race(
        &mut self,
        observation: Observation,
        last: Option<Observation>,
        context: &ClockContext,
    ) -> Option<Verdict> {
        let lead = observation.racing_lead();
        let age = context.gateway - observation.lead();
        let runs_fast = last.is_some_and(|last| {
            let advance = observation.stamp - last.stamp;
            if self.is_in_burst {
                advance >= -context.disorder() * RACE_FACTOR
            } else {
                advance > (observation.arrival - last.arrival) * 10
            }
        });
        let race = match self.race {
            // A counter that grows into the dates enters them at the oldest that is believed.
            Some(Race::Unset) if age > NEVER_SET / 2 => Race::Proven(lead),
            Some(Race::Proven(known)) if runs_fast && lead <= known + Span::MINUTE => Race::Proven(lead.max(known)),
            Some(Race::Suspected { lead: known, since, readings })
                if runs_fast && (lead - known).abs() <= Span::SECOND + (observation.arrival - since) / 100 =>
            {
                // An upload of dates can have that pace too, but not for long between two readings, and not into the
                // future.
                let lasted = observation.arrival - since;
                let is_no_upload = context.counts_uptime || age < -Span::HOUR || lasted >= PROOF * readings.into();
                if readings >= 2 && lasted >= PROOF && is_no_upload {
                    Race::Proven(lead)
                } else {
                    Race::Suspected { lead: known, since, readings: readings.saturating_add(1) }
                }
            }
            _ => Race::Suspected { lead, since: observation.arrival, readings: 1 },
        };
        self.race = Some(race);
        let verdict = if self.hold.is_some() { Verdict::End(Ending::Useless) } else { Verdict::TakeAtArrival };
        matches!(race, Race::Proven(_)).then_some(verdict)
    }
}

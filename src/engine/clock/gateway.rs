//! The gateway's own clock, as the engine knows it from the times of its inputs.
//!
//! Monotonic time starts at the wall time of the first input and runs on through restarts. The wall clock is that
//! plus an offset, which changes when the clock is stepped.

use super::TOLERANCE;
use crate::engine::schema::{ClockEpoch, GatewayClock};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Moment, Mono, Span, Wall};

/// How many unsynchronised clock epochs are remembered. Timers close an epoch's windows long before it is dropped.
const REMEMBERED: usize = 32;

/// A longer step ahead ends the epoch. Within an epoch, a value would be taken to have held through the time that was
/// skipped.
const LONGEST_SKIP: Span = Span::MINUTE;

impl GatewayClock {
    pub fn mono(&self) -> Mono {
        self.mono
    }

    pub fn wall(&self) -> Wall {
        self.wall
    }

    /// The lead of a device whose clock agrees with the gateway's.
    pub fn lead(&self) -> Span {
        self.offset
    }

    pub fn clock_epoch(&self) -> ClockEpoch {
        self.clock_epoch
    }

    pub fn boots(&self) -> u32 {
        self.boots
    }

    /// The current unsynchronised period, or `None` if the clock is synchronised.
    pub fn unsynced_period(&self) -> Option<UnsyncedPeriod> {
        self.unsynced_period
    }

    /// The unsynchronised period, if any, of the times that were taken in this clock epoch.
    pub fn unsynced_period_of(&self, clock_epoch: ClockEpoch) -> Option<UnsyncedPeriod> {
        match self.unsynced_epochs.iter().find(|(ended, _)| *ended == clock_epoch) {
            Some(&(_, unsynced_period)) => Some(unsynced_period),
            None => self.unsynced_period.filter(|_| clock_epoch == self.clock_epoch),
        }
    }

    /// When an unsynchronised period began, unless its clock epoch had synchronised times before it.
    pub fn start_of(&self, period: UnsyncedPeriod) -> Option<Mono> {
        self.whole_periods.iter().find(|(whole, ..)| *whole == period).map(|(_, began, _)| *began)
    }

    /// When an unsynchronised period ended, by the clock as it is now.
    pub fn end_of(&self, period: UnsyncedPeriod) -> EventTime {
        let ended =
            self.whole_periods.iter().find(|(whole, ..)| *whole == period).map_or(self.mono, |(.., ended)| *ended);
        ended.min(self.mono).shown_with(self.offset)
    }

    /// Converts a time on the machine's monotonic clock to the engine's time, which never goes back.
    pub fn carried(&self, machine: Mono) -> Mono {
        (machine + self.carry).max(self.mono)
    }

    /// Converts the engine's time to a time on the machine's monotonic clock.
    pub fn on_machine(&self, mono: Mono) -> Mono {
        mono - self.carry
    }

    /// Lets time pass up to a deadline.
    pub fn advance_to(&mut self, mono: Mono) {
        self.mono = self.mono.max(mono);
        self.wall = self.wall.max(Wall(self.mono.0) + self.offset);
    }

    /// Carries time over a restart, and returns whether the gateway was down for any time. [`observe`](Self::observe)
    /// must be called next.
    pub fn start(&mut self, now: Moment, boot: &str) -> bool {
        if self.boots > 0 && self.boot == boot && now.mono + self.carry >= self.mono {
            return now.mono + self.carry > self.mono;
        }
        if self.boots == 0 {
            self.mono = Mono(now.wall.0);
            self.wall = now.wall;
        }
        // Across a reboot, only the wall clock can tell how long the gateway was down.
        self.mono = self.mono + (now.wall - self.wall).max(Span::ZERO);
        self.carry = self.mono - now.mono;
        if self.unsynced_period.is_some() || !now.synced || self.wall - now.wall > TOLERANCE {
            self.end_clock_epoch(now.wall);
        }
        self.offset = now.wall.as_event_time().lead_over(self.mono);
        self.uncorrected.clear();
        self.boot = boot.into();
        self.boots += 1;
        true
    }

    /// Takes the time of an input. If the clock has just been set, returns how far behind it was in each unsynchronised
    /// period.
    pub fn observe(&mut self, now: Moment) -> Vec<(UnsyncedPeriod, Span)> {
        self.mono = self.carried(now.mono);
        let offset = now.wall.as_event_time().lead_over(self.mono);
        let step = offset - self.offset;
        let went_back = step < -TOLERANCE || self.wall - now.wall > TOLERANCE;
        let went_ahead = step > if self.unsynced_period.is_some() { TOLERANCE } else { LONGEST_SKIP };
        if went_back || went_ahead {
            self.end_clock_epoch(now.wall);
        }
        self.offset = offset;
        self.wall = self.wall.max(now.wall);
        if !now.synced {
            if self.unsynced_period.is_none() {
                self.unsynced_periods += 1;
                let period = *self.unsynced_period.insert(UnsyncedPeriod(self.unsynced_periods));
                if self.epoch_began == self.mono {
                    push_bounded(&mut self.whole_periods, (period, self.mono, Mono::MAX));
                }
            }
            return Vec::new();
        }
        let earlier = self.uncorrected.drain(..).map(|(period, old_offset)| (period, offset - old_offset));
        let current = self.unsynced_period.take().map(|period| (period, Span::ZERO));
        earlier.chain(current).collect()
    }

    fn end_clock_epoch(&mut self, wall: Wall) {
        if let Some(unsynced_period) = self.unsynced_period.take() {
            push_bounded(&mut self.uncorrected, (unsynced_period, self.offset));
            push_bounded(&mut self.unsynced_epochs, (self.clock_epoch, unsynced_period));
            if let Some((.., ended)) = self.whole_periods.last_mut().filter(|(period, ..)| *period == unsynced_period) {
                *ended = self.mono;
            }
        }
        self.epoch_began = self.mono;
        self.clock_epoch = ClockEpoch(self.clock_epoch.0.wrapping_add(1));
        self.wall = wall;
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REMEMBERED {
        list.remove(0);
    }
    list.push(item);
}

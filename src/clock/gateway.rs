//! The gateway's own clock, as the engine knows it from the times of its inputs.
//!
//! Monotonic time starts at the wall time of the first input and runs on through restarts. The wall clock is that
//! plus an offset, which changes when the clock is stepped.

use serde::{Deserialize, Serialize};

use super::TOLERANCE;
use crate::record::Doubt;
use crate::time::{Moment, Mono, Span, Wall};

/// How many unsynchronised eras are remembered. Timers close an era's windows long before it drops out.
const REMEMBERED: usize = 32;

/// A stretch in which times from the gateway's clock belong together. Keys with such times start an epoch after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Era(u32);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GatewayClock {
    mono: Mono,
    /// Never goes back within an era.
    wall: Wall,
    /// The machine's wall clock less `mono`.
    offset: Span,
    /// `mono` less the machine's monotonic clock.
    carry: Span,
    boot: String,
    /// Zero until the first start.
    boots: u32,
    era: Era,
    doubt: Option<Doubt>,
    doubts: u32,
    /// Earlier stretches of doubt in this boot, with their offsets. The true offset will correct them all.
    uncorrected: Vec<(Doubt, Span)>,
    unsynced_eras: Vec<(Era, Doubt)>,
}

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

    pub fn era(&self) -> Era {
        self.era
    }

    pub fn boots(&self) -> u32 {
        self.boots
    }

    /// Present while the clock is unsynchronised.
    pub fn doubt(&self) -> Option<Doubt> {
        self.doubt
    }

    /// The doubt about times that were taken in this era.
    pub fn doubt_in(&self, era: Era) -> Option<Doubt> {
        match self.unsynced_eras.iter().find(|(ended, _)| *ended == era) {
            Some(&(_, doubt)) => Some(doubt),
            None => self.doubt.filter(|_| era == self.era),
        }
    }

    /// The engine's time at a time of the machine's monotonic clock.
    pub fn carried(&self, machine: Mono) -> Mono {
        (machine + self.carry).max(self.mono)
    }

    pub fn on_machine(&self, mono: Mono) -> Mono {
        mono - self.carry
    }

    /// Lets time pass up to a deadline.
    pub fn advance_to(&mut self, mono: Mono) {
        self.mono = self.mono.max(mono);
        self.wall = self.wall.max(Wall(self.mono.0) + self.offset);
    }

    /// Carries time over a restart, and says whether any was lost. [`observe`](Self::observe) comes next.
    pub fn start(&mut self, now: Moment, boot: &str) -> bool {
        if self.boots > 0 && self.boot == boot && now.mono + self.carry >= self.mono {
            return now.mono + self.carry > self.mono;
        }
        if self.boots == 0 {
            (self.mono, self.wall) = (Mono(now.wall.0), now.wall);
        }
        // Across a reboot, only the wall clock can tell how long the gateway was down.
        self.mono = self.mono + (now.wall - self.wall).max(Span::ZERO);
        self.carry = self.mono - now.mono;
        if self.doubt.is_some() || !now.synced || self.wall - now.wall > TOLERANCE {
            self.end_era(now.wall);
        }
        self.offset = now.wall.as_event_time().lead_over(self.mono);
        self.uncorrected.clear();
        self.boot = boot.into();
        self.boots += 1;
        true
    }

    /// Takes the time of an input. If the clock has just been set, returns how far off each stretch of doubt was.
    pub fn observe(&mut self, now: Moment) -> Vec<(Doubt, Span)> {
        self.mono = self.carried(now.mono);
        let offset = now.wall.as_event_time().lead_over(self.mono);
        let step = offset - self.offset;
        let went_back = step < -TOLERANCE || self.wall - now.wall > TOLERANCE;
        if went_back || self.doubt.is_some() && step > TOLERANCE {
            self.end_era(now.wall);
        }
        (self.offset, self.wall) = (offset, self.wall.max(now.wall));
        if !now.synced {
            if self.doubt.is_none() {
                self.doubts += 1;
                self.doubt = Some(Doubt(self.doubts));
            }
            return Vec::new();
        }
        let earlier = self.uncorrected.drain(..).map(|(doubt, then)| (doubt, offset - then));
        earlier.chain(self.doubt.take().map(|doubt| (doubt, Span::ZERO))).collect()
    }

    fn end_era(&mut self, wall: Wall) {
        if let Some(doubt) = self.doubt.take() {
            push_bounded(&mut self.uncorrected, (doubt, self.offset));
            push_bounded(&mut self.unsynced_eras, (self.era, doubt));
        }
        self.era = Era(self.era.0.wrapping_add(1));
        self.wall = wall;
    }
}

fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REMEMBERED {
        list.remove(0);
    }
    list.push(item);
}

//! When daylight saving time ends, an hour of local stamps comes twice. The arrival tells which of the two a live
//! reading means. In an upload, only the device's stamps before it can tell.

use hashbrown::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::time::{EventTime, Span};

/// A device's stamps are followed for this long on each side of the change.
const NEAR: Span = Span(3 * Span::HOUR.0);
/// A reading that comes this soon after its time is taken to be live.
const LIVE: Span = Span(20 * Span::MINUTE.0);
/// Readings that come this soon after each other are of one upload.
const BURST: Span = Span(500);
/// How much the delay of live readings may vary.
const JITTER: Span = Span(2 * Span::MINUTE.0);
const MAX_DEVICES: usize = 65_536;

/// A device's last reading.
#[derive(Clone, Copy)]
struct Last {
    time: EventTime,
    arrival: EventTime,
    /// It came right after the reading before it.
    is_in_burst: bool,
    /// The usual time between two stamps. It is negative in an upload that runs backwards.
    step: Span,
}

impl Last {
    fn next_time(self, arrival: EventTime, nearest_to: impl Fn(EventTime) -> EventTime) -> EventTime {
        let expected = self.time + self.step;
        let by_pace = nearest_to(expected);
        if arrival - self.arrival < BURST {
            return by_pace;
        }
        let undelayed = arrival - (self.arrival - self.time);
        let by_delay = nearest_to(undelayed);
        if !self.is_in_burst && (by_delay - undelayed).abs() <= JITTER {
            return by_delay;
        }
        // An upload may go on where the last one ended, an hour after its readings' time.
        let goes_on = self.step > Span::ZERO && (by_pace - expected).abs() <= self.step / 2;
        let by_arrival = nearest_to(arrival);
        if !goes_on && (arrival - by_arrival).abs() <= LIVE { by_arrival } else { by_pace }
    }
}

#[derive(Default)]
pub(in crate::decode) struct RepeatedHour(HashMap<String, Last>);

impl RepeatedHour {
    pub fn is_near(zone: &TimeZone, time: EventTime) -> bool {
        let offset = |time: EventTime| Timestamp::from_millisecond(time.0).ok().map(|time| zone.to_offset(time));
        offset(time - NEAR) > offset(time + NEAR)
    }

    /// The time of a stamp that [is near](Self::is_near) the change. `nearest_to` reads the stamp as the time nearest
    /// to a given one.
    pub fn resolve(
        &mut self,
        device: &str,
        arrival: EventTime,
        nearest_to: impl Fn(EventTime) -> EventTime,
    ) -> EventTime {
        let mut next = Last { time: nearest_to(arrival), arrival, is_in_burst: false, step: Span::ZERO };
        if let Some(last) = self.0.get(device).filter(|last| (next.time - last.time).abs() <= NEAR * 2) {
            next.time = last.next_time(arrival, nearest_to);
            next.is_in_burst = arrival - last.arrival < BURST;
            // Neither the jump from one upload to the next, nor a single move the other way, is a step.
            let moved = next.time - last.time;
            let is_step = (next.is_in_burst || !last.is_in_burst) && moved != Span::ZERO && moved.abs() <= Span::HOUR;
            let has_turned = moved.0.signum() * last.step.0.signum() < 0;
            if !is_step {
                next.step = last.step;
            } else if !has_turned {
                next.step = moved;
            }
        } else if self.0.len() >= MAX_DEVICES {
            self.0.clear();
        }
        self.0.entry_ref(device).insert(next);
        next.time
    }
}

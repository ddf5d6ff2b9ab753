//! When daylight saving time ends, an hour of local stamps comes twice. The arrival tells which of the two a live reading means.
//! In an upload, only the device's stamps before it can tell.

use hashbrown::HashMap;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::model::time::{EventTime, Span};

/// A device's stamps are followed for this long on each side of the change.
const NEAR: Span = Span(3 * Span::HOUR.0);
/// A reading that comes this soon after its time is taken to be live.
const LIVE: Span = Span(10 * Span::MINUTE.0);
const MAX_DEVICES: usize = 65_536;

#[derive(Clone, Copy)]
struct Pace {
    last: EventTime,
    /// Negative in an upload that runs backwards.
    step: Span,
}

#[derive(Default)]
pub(in crate::decode) struct RepeatedHour(HashMap<String, Pace>);

impl RepeatedHour {
    pub fn is_near(zone: &TimeZone, time: EventTime) -> bool {
        let offset = |time: EventTime| Timestamp::from_millisecond(time.0).ok().map(|time| zone.to_offset(time));
        offset(time - NEAR) > offset(time + NEAR)
    }

    /// The time of a stamp that [is near](Self::is_near) the change. `nearest_to` reads the stamp as the time nearest to a given one.
    pub fn resolve(
        &mut self,
        device: &str,
        arrival: EventTime,
        nearest_to: impl Fn(EventTime) -> EventTime,
    ) -> EventTime {
        let by_arrival = nearest_to(arrival);
        let pace = self.0.get(device).copied().filter(|pace| (by_arrival - pace.last).abs() <= NEAR * 2);
        let mut next = Pace { last: by_arrival, step: Span::ZERO };
        if let Some(Pace { last, step }) = pace {
            let expected = last + step;
            let by_pace = nearest_to(expected);
            let keeps_pace = (by_pace - expected).abs() <= step.abs() / 2;
            if keeps_pace || (arrival - by_arrival).abs() > LIVE {
                next.last = by_pace;
            }
            let moved = next.last - last;
            next.step = if moved == Span::ZERO || moved.abs() > Span::HOUR { step } else { moved };
        } else if self.0.len() >= MAX_DEVICES {
            self.0.clear();
        }
        self.0.entry_ref(device).insert(next);
        next.last
    }
}

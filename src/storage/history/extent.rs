//! What a run, a block or a part says about the times of its readings, so that a scan can pass over it unread.

use super::Placing;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::parts::Part;

/// The times of some readings, and the lowest and highest date and unsynced period among them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Extent {
    pub first: EventTime,
    pub last: EventTime,
    pub dates: Option<(EventTime, EventTime)>,
    pub periods: Option<(u32, u32)>,
}

impl Default for Extent {
    fn default() -> Extent {
        Extent::EMPTY
    }
}

/// The smallest range that holds two others.
#[inline(always)]
fn hull<T: Ord + Copy>(one: Option<(T, T)>, other: Option<(T, T)>) -> Option<(T, T)> {
    match (one, other) {
        (Some(one), Some(other)) => Some((one.0.min(other.0), one.1.max(other.1))),
        _ => one.or(other),
    }
}

impl Extent {
    pub const EMPTY: Extent = Extent { first: EventTime::MAX, last: EventTime::MIN, dates: None, periods: None };

    #[inline(always)]
    pub fn add(&mut self, &Placing { time, date, unsynced_period, .. }: &Placing) {
        let periods = unsynced_period.map(|period| (period.0, period.0));
        *self = self.and(Extent { first: time, last: time, dates: date.zip(date), periods });
    }

    #[inline(always)]
    pub fn and(self, other: Extent) -> Extent {
        Extent {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            dates: hull(self.dates, other.dates),
            periods: hull(self.periods, other.periods),
        }
    }

    /// The dates are stored as their distance from the times, which is mostly zero. An empty range stands for none.
    pub fn to_numbers(self) -> ExtentNumbers {
        let (lowest, highest) = self.periods.unwrap_or_default();
        let (earliest, latest) = self.dates.unwrap_or((self.last + Span::MILLI, self.last));
        [self.first.0, self.last.0, lowest.into(), highest.into(), (earliest - self.first).0, (latest - self.last).0]
    }

    pub fn from_numbers([first, last, lowest, highest, earliest, latest]: ExtentNumbers) -> Extent {
        let (first, last) = (EventTime(first), EventTime(last));
        Extent {
            first,
            last,
            dates: Some((first + Span(earliest), last + Span(latest))).filter(|(earliest, latest)| earliest <= latest),
            periods: (lowest != 0).then_some((lowest as u32, highest as u32)),
        }
    }
}

pub(super) type ExtentNumbers = [i64; 6];

/// What the name of a part says, or would say, about its readings.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    /// When the first and the last reading came, on the engine's monotonic clock, which no step of the wall clock
    /// moves.
    pub stored: (Mono, Mono),
    pub extent: Extent,
}

impl Summary {
    pub fn of(part: &Part) -> Summary {
        let note = |index: usize| part.notes.get(index).copied().unwrap_or_default();
        Summary { stored: (Mono(note(0)), Mono(note(1))), extent: Extent::from_numbers([2, 3, 4, 5, 6, 7].map(note)) }
    }

    pub fn to_notes(self) -> Vec<i64> {
        [self.stored.0.0, self.stored.1.0].into_iter().chain(self.extent.to_numbers()).collect()
    }
}

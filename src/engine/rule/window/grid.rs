//! Where tumbling and sliding windows begin and end.
//!
//! Windows are regular on an *axis*: milliseconds of UTC, milliseconds of a zone's local time, or the zone's months. A
//! day always has 86,400,000 local milliseconds, and gets its 23 or 25 hours when its ends are converted back to UTC.

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use crate::model::time::{EventTime, Span};
use crate::plan::Length;

/// 1970 began on a Thursday, and weeks begin on Mondays.
const FIRST_MONDAY: Span = Span(4 * Span::DAY.0);

#[derive(Clone)]
enum Axis {
    Utc,
    Local(TimeZone),
    /// Each month begins this long after local midnight on its first day.
    Months(TimeZone, Span),
}

/// Windows and slices are identified by the position of their start on the axis.
#[derive(Clone)]
pub(super) struct Grid {
    axis: Axis,
    size: i64,
    every: i64,
    offset: i64,
    /// The distance from the start of a window to the next end of any window. Zero if starts and ends coincide.
    cut: i64,
}

impl Grid {
    pub fn new(size: Length, every: Length, offset: Span, zone: Option<TimeZone>) -> Grid {
        let units = |length| match length {
            Length::Fixed(Span(units)) | Length::Months(units) => units.max(1),
        };
        let (axis, offset) = match (size, zone) {
            (Length::Months(_), zone) => (Axis::Months(zone.unwrap_or(TimeZone::UTC), offset), Span::ZERO),
            (_, Some(zone)) if units(every) % (Span::DAY * 7).0 == 0 => (Axis::Local(zone), offset + FIRST_MONDAY),
            (_, Some(zone)) => (Axis::Local(zone), offset),
            (_, None) => (Axis::Utc, offset),
        };
        Grid { axis, size: units(size), every: units(every), offset: offset.0, cut: units(size) % units(every) }
    }

    /// A time's position on the axis. The position never decreases as time goes on.
    pub fn position(&self, time: EventTime) -> i64 {
        let time = time.clamp(EventTime::PLAUSIBLE.start, EventTime::PLAUSIBLE.end + Span::DAY * 300_000);
        match &self.axis {
            Axis::Utc => time.0,
            Axis::Local(zone) => to_local(zone, time).unwrap_or(time.0),
            Axis::Months(zone, offset) => {
                let date = civil(to_local(zone, time).unwrap_or(time.0) - offset.0).unwrap_or_default();
                (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1
            }
        }
    }

    /// The first time at or after a position.
    fn time(&self, position: i64) -> EventTime {
        let (zone, local) = match &self.axis {
            Axis::Utc => return EventTime(position),
            Axis::Local(zone) => (zone, position),
            Axis::Months(zone, offset) => (zone, first_of_month(position).unwrap_or_default() + offset.0),
        };
        from_local(zone, local).unwrap_or(EventTime(local))
    }

    pub fn bounds(&self, window: i64) -> (EventTime, EventTime) {
        (self.time(window), self.time(self.beyond(window)))
    }

    /// The window's last millisecond.
    pub fn last_time(&self, window: i64) -> EventTime {
        self.time(self.beyond(window)) - Span::MILLI
    }

    /// The first position after the window.
    pub fn beyond(&self, window: i64) -> i64 {
        window + self.size
    }

    pub fn next(&self, window: i64) -> i64 {
        window + self.every
    }

    pub fn is_tumbling(&self) -> bool {
        self.size == self.every
    }

    /// The length of a window, and the distance between two, with months of 28 days.
    pub fn usual_lengths(&self) -> (Span, Span) {
        let unit = if matches!(self.axis, Axis::Months(..)) { Span::DAY * 28 } else { Span::MILLI };
        (unit * self.size, unit * self.every)
    }

    /// No window is longer than this.
    pub fn max_size(&self) -> Span {
        match self.axis {
            Axis::Utc => Span(self.size),
            Axis::Local(_) => Span(self.size) + Span::DAY,
            Axis::Months(..) => Span::DAY * (32 * self.size),
        }
    }

    /// The last window that holds a position.
    pub fn last_window(&self, position: i64) -> i64 {
        position - (position - self.offset).rem_euclid(self.every)
    }

    /// The first window that holds a position.
    pub fn first_window(&self, position: i64) -> i64 {
        if self.is_tumbling() { self.last_window(position) } else { self.next(self.last_window(position - self.size)) }
    }

    /// The first window whose last millisecond is after this time.
    pub fn first_window_after(&self, time: EventTime) -> i64 {
        self.first_window(self.position(time + Span::MILLI))
    }

    /// The start and end of the slice that holds a position. Slices are cut wherever a window begins or ends.
    pub fn slice(&self, position: i64) -> (i64, i64) {
        let start = self.last_window(position);
        let cut = start + self.cut;
        if position >= cut { (cut, self.next(start)) } else { (start, cut) }
    }

    pub fn slice_start(&self, slice: i64) -> EventTime {
        self.time(slice)
    }
}

fn civil(local: i64) -> Option<DateTime> {
    Some(Offset::UTC.to_datetime(Timestamp::from_millisecond(local).ok()?))
}

fn millis(offset: Offset) -> i64 {
    i64::from(offset.seconds()) * 1000
}

fn first_of_month(months: i64) -> Option<i64> {
    let date = Date::new((1970 + months.div_euclid(12)).try_into().ok()?, months.rem_euclid(12) as i8 + 1, 1).ok()?;
    Some(Offset::UTC.to_timestamp(date.into()).ok()?.as_millisecond())
}

/// The zone's first change of offset after this time.
fn next_change(zone: &TimeZone, time: i64) -> Option<i64> {
    Some(zone.following(Timestamp::from_millisecond(time).ok()?).next()?.timestamp().as_millisecond())
}

/// Local time, except that it stands still while an hour is repeated.
fn to_local(zone: &TimeZone, time: EventTime) -> Option<i64> {
    let offset = zone.to_offset(Timestamp::from_millisecond(time.0).ok()?);
    let local = time.0 + millis(offset);
    match zone.to_ambiguous_timestamp(civil(local)?).offset() {
        AmbiguousOffset::Fold { before, after } if offset == after => {
            Some(next_change(zone, local - millis(before))? + millis(before) - 1)
        }
        _ => Some(local),
    }
}

fn from_local(zone: &TimeZone, local: i64) -> Option<EventTime> {
    Some(EventTime(match zone.to_ambiguous_timestamp(civil(local)?).offset() {
        AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Fold { before: offset, .. } => {
            local - millis(offset)
        }
        AmbiguousOffset::Gap { after, .. } => next_change(zone, local - millis(after))?,
    }))
}

//! The sums behind the aggregates that need order.
//!
//! A value holds until the device's next reading, or for the window's `hold`. Points wait in a sorted buffer until the
//! watermark passes them, and are then merged into a fixed-size [`Stretch`].

use super::exact::ExactSum;
use super::schema::Stretch;
use super::{Mergeable, Point, Segment, SegmentSummary, Series, Step};
use crate::model::time::{EventTime, Span};
use crate::storage::Row;

/// The most points that may wait in one segment. Beyond this, the oldest point is settled early.
const MAX_WAITING: usize = 1024;

/// A larger value could overflow a sum in one order of merging and not in another. So that the order doesn't matter,
/// such a value always counts as an overflow.
const MAX_MAGNITUDE: f64 = 1e280;

impl Stretch {
    pub(super) fn from_point(point: Point, hold: Option<Span>) -> Stretch {
        let Point(time, value) = point;
        let mut initial = ExactSum::default();
        if value.to_float().abs() > MAX_MAGNITUDE {
            initial.add(f64::NAN);
        }
        let expires = hold.map(|hold| time + hold);
        Stretch { first: point, last: point, area: initial.clone(), increase: initial, expires, gaps: Span::ZERO }
    }

    fn hold_until(&mut self, time: EventTime) {
        let Point(last_time, last_value) = self.last;
        let held_until = self.expires.map_or(time, |expires| expires.max(last_time).min(time));
        self.area.add_product(last_value.to_float(), (held_until - last_time).0 as f64);
        self.gaps = self.gaps + (time - held_until);
        self.last.0 = time;
    }

    fn append(&mut self, next: &Stretch) {
        self.hold_until(next.first.0);
        self.area.merge(&next.area);
        self.increase.merge(&next.increase);
        self.gaps = self.gaps + next.gaps;
        self.last = next.last;
        self.expires = next.expires;
    }
}

impl SegmentSummary {
    pub(super) fn extend(&mut self, next: &Stretch) {
        match &mut self.0 {
            Some(stretch) => stretch.append(next),
            None => self.0 = Some(next.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl Mergeable for SegmentSummary {
    fn append(&mut self, later: &SegmentSummary) {
        if let Some(stretch) = &later.0 {
            self.extend(stretch);
        }
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Row for Segment {
    fn heap_bytes(&self) -> usize {
        self.waiting.capacity() * size_of::<Point>()
    }
}

impl Segment {
    /// Adds a point to those that wait, behind any of its time. If they are too many, returns the time up to which they
    /// must be settled.
    pub fn add(&mut self, point: Point) -> Option<EventTime> {
        let index = self.waiting.partition_point(|waiting| waiting.0 <= point.0);
        self.waiting.insert(index, point);
        self.waiting.first().filter(|_| self.waiting.len() > MAX_WAITING).map(|oldest| oldest.0)
    }

    pub fn last(&self) -> Option<Point> {
        self.waiting.last().copied().or(self.settled.0.as_ref().map(|settled| settled.last))
    }
}

/// A field's aggregates that need order, in one window, over all the devices that have the field.
#[derive(Debug, Default)]
pub struct SeriesAggregate {
    area: ExactSum,
    held_millis: f64,
    /// The window's length, once for each device.
    window_millis: f64,
    increase: ExactSum,
    interpolated: ExactSum,
    change: ExactSum,
    /// Some device has a point in the window, a value that holds in it, or a gap that spans it.
    pub is_reached: bool,
}

impl SeriesAggregate {
    /// Adds one device's points in the window that begins at `start`. `carried` is its last point before them. The last
    /// value holds until `until`, and that of a point in the window for at least a millisecond.
    pub fn add(
        &mut self,
        carried: Option<Point>,
        points: &SegmentSummary,
        hold: Option<Span>,
        (start, until): (EventTime, EventTime),
    ) {
        let carry = |point: Point| {
            let moved = Point(start, point.1);
            Stretch { first: moved, last: moved, ..Stretch::from_point(point, hold) }
        };
        let mut whole = SegmentSummary(carried.map(carry));
        whole.append(points);
        let Some(mut stretch) = whole.0 else { return };
        let mut earliest_end = stretch.last.0;
        if let Some(inside) = &points.0 {
            earliest_end = earliest_end + Span::MILLI;
            self.change.add_difference(inside.last.1, inside.first.1);
        }
        stretch.hold_until(until.max(earliest_end));
        let held = stretch.last.0 - stretch.first.0 - stretch.gaps;
        self.area.merge(&stretch.area);
        self.held_millis += held.0 as f64;
        self.increase.merge(&stretch.increase);
        self.is_reached |= held > Span::ZERO;
    }

    /// Counts a device that could have had a value throughout a window of this length.
    pub fn expect(&mut self, length: Span) {
        self.window_millis += length.0 as f64;
    }

    /// Adds a counter's rise between two times. Each comes with the first step that ends at or after it.
    pub fn interpolate(
        &mut self,
        series: &Series,
        (start, first): (EventTime, Option<&Step>),
        (end, last): (EventTime, Option<&Step>),
    ) {
        self.interpolated.merge(&series.total_at(end, last));
        self.interpolated.add_scaled(&series.total_at(start, first), -1.0);
        self.is_reached |= last.is_some_and(|step| step.from < start && !step.is_instant);
    }

    pub fn mean(&self) -> f64 {
        self.area.divided_by(self.held_millis)
    }

    pub fn integral(&self) -> f64 {
        self.area.divided_by(Span::HOUR.0 as f64)
    }

    pub fn coverage(&self) -> f64 {
        self.held_millis / self.window_millis
    }

    pub fn increase(&self) -> f64 {
        not_negative(&self.increase)
    }

    pub fn interpolated_increase(&self) -> f64 {
        not_negative(&self.interpolated)
    }

    pub fn change(&self) -> f64 {
        self.change.value()
    }
}

/// Rounding can leave a rise a little below zero, and so can a dip that format 1 has subtracted. NaN stays NaN.
fn not_negative(rise: &ExactSum) -> f64 {
    let value = rise.value();
    if value < 0.0 { 0.0 } else { value }
}

//! The aggregates that need order: the time-weighted mean and the increase of a counter.
//!
//! A value holds until the device's next reading. Points wait in a sorted buffer until the watermark passes them,
//! and are then merged into a fixed-size [`Stretch`].

use super::exact::ExactSum;
use super::schema::Stretch;
use super::{Mergeable, Point, Segment, SegmentSummary};
use crate::model::time::{EventTime, Span};
use crate::model::value::Number;
use crate::storage::Row;

/// The most points that may wait for the watermark. Beyond this, the oldest point is merged early.
const MAX_WAITING: usize = 1024;

/// A larger value could overflow a sum in one order of merging and not in another. So that the order doesn't matter,
/// such a value always counts as an overflow.
const MAX_MAGNITUDE: f64 = 1e280;

/// A counter that falls by more than this fraction of its value has restarted from zero. A smaller dip is jitter, or
/// two timestamps in the wrong order.
const MAX_DIP: f64 = 0.1;

impl Stretch {
    fn from_point(point: Point) -> Stretch {
        let Point(_, value) = point;
        let mut initial = ExactSum::default();
        if value.to_float().abs() > MAX_MAGNITUDE {
            initial.add(f64::NAN);
        }
        Stretch { first: point, last: point, area: initial.clone(), increase: initial }
    }

    fn hold_until(&mut self, time: EventTime) {
        let Point(last_time, last_value) = self.last;
        self.area.add_product(last_value.to_float(), (time - last_time).0 as f64);
        self.last.0 = time;
    }

    fn append(&mut self, next: &Stretch) {
        let Point(_, last_value) = self.last;
        let Point(next_time, next_value) = next.first;
        self.hold_until(next_time);
        self.area.merge(&next.area);
        let is_restart = last_value.minus(next_value) > last_value.to_float().abs() * MAX_DIP;
        let baseline = if is_restart { Number::ZERO } else { last_value };
        self.increase.add_difference(next_value, baseline);
        self.increase.merge(&next.increase);
        self.last = next.last;
    }
}

impl SegmentSummary {
    fn extend(&mut self, next: &Stretch) {
        match &mut self.0 {
            Some(stretch) => stretch.append(next),
            None => self.0 = Some(next.clone()),
        }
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
    pub fn add(&mut self, point: Point, watermark: EventTime) {
        if self.settled.0.as_ref().is_some_and(|settled| point.0 < settled.last.0) {
            return;
        }
        let index = self.waiting.partition_point(|waiting| *waiting <= point);
        self.waiting.insert(index, point);
        let passed = self.waiting.partition_point(|waiting| waiting.0 <= watermark);
        let excess = self.waiting.len().saturating_sub(MAX_WAITING);
        for point in self.waiting.drain(..passed.max(excess)) {
            self.settled.extend(&Stretch::from_point(point));
        }
    }

    pub fn summary(&self) -> SegmentSummary {
        let mut summary = self.settled.clone();
        for point in &self.waiting {
            summary.extend(&Stretch::from_point(*point));
        }
        summary
    }

    pub fn last(&self) -> Option<Point> {
        self.waiting.last().copied().or(self.settled.0.as_ref().map(|settled| settled.last))
    }
}

/// A field's time-weighted mean and increase in one window, over all the devices that reported the field.
#[derive(Debug, Default)]
pub struct SeriesAggregate {
    area: ExactSum,
    millis: f64,
    increase: ExactSum,
}

impl SeriesAggregate {
    /// Adds one device's points. `carried` is the device's value when the window began. The last value holds until
    /// `end`, and for at least a millisecond.
    pub fn add(&mut self, carried: Option<Point>, points: &SegmentSummary, end: EventTime) {
        let mut whole = SegmentSummary(carried.map(Stretch::from_point));
        whole.append(points);
        let Some(mut stretch) = whole.0 else { return };
        stretch.hold_until(end.max(stretch.last.0 + Span::MILLI));
        self.area.merge(&stretch.area);
        self.millis += (stretch.last.0 - stretch.first.0).0 as f64;
        self.increase.merge(&stretch.increase);
    }

    pub fn mean(&self) -> f64 {
        self.area.divided_by(self.millis)
    }

    pub fn increase(&self) -> f64 {
        self.increase.value()
    }
}

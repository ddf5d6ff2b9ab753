//! The aggregates that need order: the time-weighted mean and the increase of a counter.
//!
//! A value holds until the device's next reading. Points wait in a sorted buffer until the watermark passes them,
//! and are then folded into a fixed-size stretch.

use super::exact::ExactSum;
use super::schema::Stretch;
use super::{Mergeable, Point, Segment, SegmentSummary};
use crate::model::time::EventTime;
use crate::model::value::Number;
use crate::storage::Row;

/// Points that may wait for the watermark. Past that, the oldest is folded in early.
const MAX_WAITING: usize = 1024;

/// A larger value could overflow a sum in one order of merging and not in another, so it always does.
const LARGEST: f64 = 1e280;

const DEEPEST_DIP: f64 = 0.1;

impl Stretch {
    fn at(point: Point) -> Stretch {
        let mut start = ExactSum::default();
        if point.1.to_float().abs() > LARGEST {
            start.add(f64::NAN);
        }
        Stretch { first: point, last: point, area: start.clone(), increase: start }
    }

    fn hold_until(&mut self, time: EventTime) {
        self.area.add_product(self.last.1.to_float(), (time - self.last.0).0 as f64);
        self.last.0 = time;
    }

    fn append(&mut self, next: &Stretch) {
        self.hold_until(next.first.0);
        self.area.merge(&next.area);
        // A counter that fell far has restarted from zero. A dip is jitter, or two stamps in the wrong order.
        let is_restart = self.last.1.minus(next.first.1) > self.last.1.to_float().abs() * DEEPEST_DIP;
        self.increase.add_difference(next.first.1, if is_restart { Number::ZERO } else { self.last.1 });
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
        later.0.iter().for_each(|later| self.extend(later));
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
        self.waiting.insert(self.waiting.partition_point(|waiting| *waiting <= point), point);
        let passed = self.waiting.partition_point(|waiting| waiting.0 <= watermark);
        let excess = self.waiting.len().saturating_sub(MAX_WAITING);
        for point in self.waiting.drain(..passed.max(excess)) {
            self.settled.extend(&Stretch::at(point));
        }
    }

    pub fn summary(&self) -> SegmentSummary {
        let mut summary = self.settled.clone();
        self.waiting.iter().for_each(|point| summary.extend(&Stretch::at(*point)));
        summary
    }

    pub fn last(&self) -> Option<Point> {
        self.waiting.last().copied().or(self.settled.0.as_ref().map(|settled| settled.last))
    }
}

/// What a field did in one window, over all the devices that reported it there.
#[derive(Debug, Default)]
pub struct SeriesAggregate {
    area: ExactSum,
    millis: f64,
    increase: ExactSum,
}

impl SeriesAggregate {
    /// Adds a device. `carried` is the value that it had when the window began. Its last value holds until `end`, and for
    /// a millisecond at least.
    pub fn add(&mut self, carried: Option<Point>, points: &SegmentSummary, end: EventTime) {
        let mut whole = SegmentSummary(carried.map(Stretch::at));
        whole.append(points);
        let Some(mut stretch) = whole.0 else { return };
        stretch.hold_until(end.max(stretch.last.0 + crate::model::time::Span::MILLI));
        self.area.merge(&stretch.area);
        self.millis += (stretch.last.0 - stretch.first.0).0 as f64;
        self.increase.merge(&stretch.increase);
    }

    pub fn mean(&self) -> f64 {
        self.area.over(self.millis)
    }

    pub fn increase(&self) -> f64 {
        self.increase.value()
    }
}

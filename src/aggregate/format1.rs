//! Migrates the segments of format 1. It had no [`Series`], and worked out the step into a segment when it sent a
//! window.

use super::exact::ExactSum;
use super::schema::{Counter, Stretch};
use super::{Point, Segment, Series};
use crate::model::time::EventTime;
use crate::model::value::Number;

/// Adds a step as format 1 counted it: a counter that fell by over a tenth had restarted.
fn add_step(increase: &mut ExactSum, from: Option<Point>, Point(_, to): Point) {
    let Some(Point(_, from)) = from else { return };
    let is_restart = from.minus(to) > from.to_float().abs() / 10.0;
    increase.add_difference(to, if is_restart { Number::ZERO } else { from });
}

/// Converts all segments of one series, which are given in the order of their keys, and returns the series' row. The
/// segment that carried a counter over from the last epoch is taken out of the list.
pub fn migrate(segments: &mut Vec<(EventTime, Segment)>) -> Series {
    let mut level = None;
    if segments.first().is_some_and(|(key, _)| *key == EventTime::MIN) {
        level = segments.remove(0).1.last();
    }
    let mut series = Series::default();
    let last_settled = segments.iter().rposition(|(_, segment)| !segment.settled.is_empty());
    for (index, (key, segment)) in segments.iter_mut().enumerate() {
        if let Some(stretch) = &mut segment.settled.0 {
            add_step(&mut stretch.increase, level, stretch.first);
            level = Some(stretch.last);
        }
        // Format 1 left points waiting behind the watermark until their own segment got another.
        if Some(index) < last_settled {
            for point in segment.waiting.drain(..) {
                let mut stretch = Stretch::from_point(point, None);
                add_step(&mut stretch.increase, level.replace(point), point);
                segment.settled.extend(&stretch);
            }
        }
        let first_waiting = series.waiting_segments().map_or(*key, |(first, _)| first);
        series.segments = Some((first_waiting, *key));
        series.next = series.next.or(segment.waiting.first().map(|point| point.0));
        series.newest = segment.last().map(|point| point.0);
    }
    series.settled = last_settled.and(level).map(|point| point.0);
    series.counter = Counter { level, ..Counter::default() };
    series
}

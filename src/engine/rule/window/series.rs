//! The rows behind the aggregates that need order. Each field of each device has segments, keyed by the time of their
//! first point.
//!
//! A segment never crosses the edge of a slice or session. When windows are deleted, the last segment before the
//! remaining windows stays, to carry its value into the next window.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::aggregate::{Look, Merges, Point, Segment, SegmentSummary, SeriesAggregate, Slices};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Bounds, RowKind, SourceId};
use crate::model::reading::Field;
use crate::model::time::{EventTime, Span};
use crate::storage::{End, Key, Result};

/// One field of one device.
struct Series {
    prefix: Key,
    field: String,
    forget_after: Span,
}

impl Series {
    fn key(&self, time: EventTime) -> Key {
        self.prefix.clone().number(time.0)
    }

    /// The last segment that starts before this time.
    fn last_before(&self, context: &Context, time: EventTime) -> Result<Option<Key>> {
        context.rows().last(&self.prefix..&self.key(time))
    }
}

struct Segments<'t, 'a, 'w> {
    context: &'t mut Context<'a, 'w>,
    series: &'t Series,
}

impl Slices<SegmentSummary> for Segments<'_, '_, '_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<SegmentSummary>) -> Result<()> {
        let state = self.context.state();
        state.each(&self.series.prefix, range, from, |position, segment: &Segment| look(position, &segment.summary()))
    }
}

fn for_each_series(context: &mut Context, mut action: impl FnMut(&mut Context, &Series) -> Result<()>) -> Result<()> {
    let prefix = RowKind::Segments.prefix(context);
    let mut from = prefix.clone();
    while let Some(key) = context.rows().first_from(&prefix, &from)? {
        let mut parts = key.after(&prefix);
        let source = parts.id()?;
        let device = parts.text()?;
        let field = parts.text()?;
        let forget_after = match source {
            0 => context.forget_after(),
            _ => context.clock_of(SourceId(source), device)?.forget_after,
        };
        let series =
            Series { prefix: prefix.clone().id(source).text(device).text(field), field: field.into(), forget_after };
        action(context, &series)?;
        from = series.prefix.end();
    }
    Ok(())
}

/// Adds a reading whose slice or session starts at `part_start`. A reading behind its device's watermark is too late to
/// be put in order, and is left out.
pub(super) fn add(context: &mut Context, element: &Element, fields: &[Field], part_start: EventTime) -> Result<()> {
    if element.sample.time() <= element.device_watermark {
        return Ok(());
    }
    let device_prefix = RowKind::Segments
        .prefix(context)
        .id(element.source_id.map_or(0, |id| id.0))
        .text(&element.sample.reading.device);
    for field in fields {
        let Some(value) = field.number() else { continue };
        let key = |time: EventTime| device_prefix.clone().text(&field.name).number(time.0);
        let existing = context.rows().last(&key(part_start)..&key(element.sample.time() + Span::MILLI))?;
        let row_key = existing.unwrap_or_else(|| key(element.sample.time()));
        let mut segment = context.state().lease_or(&row_key, Segment::default)?;
        segment.add(Point(element.sample.time(), value), element.device_watermark);
        context.state().release(segment)?;
    }
    Ok(())
}

/// The aggregate of each field's series over a window. A series keeps its last value up to `until`.
pub(super) fn series_aggregates(
    context: &mut Context,
    (start, end): Bounds,
    until: EventTime,
) -> Result<BTreeMap<String, SeriesAggregate>> {
    let mut series_aggregates = BTreeMap::<String, SeriesAggregate>::new();
    let mut merges = if context.merges().is_some() { context.replace_merges(None) } else { None };
    let mut earlier = merges.as_deref_mut().map(Merges::take_series).unwrap_or_default();
    for_each_series(context, |context, series| {
        let mut rolling = earlier.remove(&series.prefix).unwrap_or_default();
        let points = rolling.slide_to(start.0..end.0, &mut Segments { context, series })?;
        if points == SegmentSummary::default() {
            return Ok(());
        }
        if let Some(merges) = &mut merges {
            merges.keep(&series.prefix, rolling);
        }
        let carried = match series.last_before(context, start)? {
            Some(key) => context.state().read(&key, Segment::last)?.flatten(),
            None => None,
        };
        let aggregate = series_aggregates.entry(series.field.clone()).or_default();
        aggregate.add(carried.map(|Point(_, value)| Point(start, value)), &points, until);
        Ok(())
    })?;
    if merges.is_some() {
        context.replace_merges(merges);
    }
    Ok(series_aggregates)
}

/// Deletes the segments before a time. Each series keeps the last of them, unless the series is due to be forgotten.
pub(super) fn purge(context: &mut Context, before: EventTime) -> Result<()> {
    for_each_series(context, |context, series| {
        let Some(last) = series.last_before(context, before)? else { return Ok(()) };
        let reached = before.min(context.highest());
        let point = context.state().read(&last, Segment::last)?.flatten();
        let is_forgotten = point.is_some_and(|point| reached - point.0 > series.forget_after);
        let end = if is_forgotten { last.successor() } else { last };
        context.state().delete_range(&series.prefix, &end)
    })
}

/// Moves the last segment of each series before all times, so that a counter's increase carries on in the next epoch.
pub(super) fn carry_over(context: &mut Context) -> Result<()> {
    for_each_series(context, |context, series| {
        let Some(last) = series.last_before(context, EventTime::MAX)? else { return Ok(()) };
        let state = context.state();
        let kept = state.read(&last, Segment::clone)?.unwrap_or_default();
        state.delete_range(&series.prefix, &series.prefix.end())?;
        let mut segment = state.lease_or(&series.key(EventTime::MIN), Segment::default)?;
        *segment = kept;
        state.release(segment)
    })
}

//! The rows behind the aggregates that need order: for each device and field, traces by the time of their first point.
//!
//! A trace never reaches across the edge of a slice or session. When windows are deleted, the last trace before them
//! stays, to carry its value into the next.

use std::collections::BTreeMap;
use std::ops::Range;

use super::panes::{Bounds, RowKind};
use crate::aggregate::{Course, Look, Merges, Passage, Point, Slices, Trace};
use crate::engine::{Context, SourceId};
use crate::reading::Field;
use crate::rule::Timed;
use crate::state::{End, Key, Result};
use crate::time::{EventTime, Span};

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

    /// The last trace that starts before this time.
    fn last_before(&self, context: &Context, time: EventTime) -> Result<Option<Key>> {
        context.world.state.rows.last(&self.prefix..&self.key(time))
    }
}

struct Traces<'t, 'a, 'w> {
    context: &'t mut Context<'a, 'w>,
    series: &'t Series,
}

impl Slices<Passage> for Traces<'_, '_, '_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<Passage>) -> Result<()> {
        let state = &mut self.context.world.state;
        state.each(&self.series.prefix, range, from, |place, trace: &Trace| look(place, &trace.passage()))
    }
}

fn for_each(context: &mut Context, mut act: impl FnMut(&mut Context, &Series) -> Result<()>) -> Result<()> {
    let all = RowKind::Traces.prefix(context);
    let mut from = all.clone();
    while let Some(key) = context.world.state.rows.first_from(&all, &from)? {
        let mut parts = key.after(&all);
        let (source, device, field) = (parts.id()?, parts.text()?, parts.text()?);
        let forget_after = match source {
            0 => context.forget_after(),
            _ => context.world.catalog.source(SourceId(source))?.clock_of(device).forget_after,
        };
        let series =
            Series { prefix: all.clone().id(source).text(device).text(field), field: field.into(), forget_after };
        act(context, &series)?;
        from = series.prefix.end();
    }
    Ok(())
}

/// Adds a reading whose slice or session starts at `part`. One that its device's watermark has passed comes too late
/// to be put in order, and is left out.
pub(super) fn add(context: &mut Context, timed: &Timed, fields: &[Field], part: EventTime) -> Result<()> {
    if timed.sample.time() <= timed.device_watermark {
        return Ok(());
    }
    let device =
        RowKind::Traces.prefix(context).id(timed.source_id.map_or(0, |id| id.0)).text(&timed.sample.reading.device);
    for field in fields {
        let Some(value) = field.number else { continue };
        let key = |time: EventTime| device.clone().text(&field.name).number(time.0);
        let begun = context.world.state.rows.last(&key(part)..&key(timed.sample.time() + Span::MILLI))?;
        let mut trace =
            context.world.state.lease_or(&begun.unwrap_or_else(|| key(timed.sample.time())), Trace::default)?;
        trace.add(Point(timed.sample.time(), value), timed.device_watermark);
        context.world.state.release(trace)?;
    }
    Ok(())
}

/// What each field did in a window. Values hold until `until`.
pub(super) fn courses(
    context: &mut Context,
    (start, end): Bounds,
    until: EventTime,
) -> Result<BTreeMap<String, Course>> {
    let mut courses = BTreeMap::<String, Course>::new();
    let mut merges = if context.merges().is_some() { context.replace_merges(None) } else { None };
    let mut earlier = merges.as_deref_mut().map(Merges::take_series).unwrap_or_default();
    for_each(context, |context, series| {
        let mut rolling = earlier.remove(&series.prefix).unwrap_or_default();
        let points = rolling.slide_to(start.0..end.0, &mut Traces { context, series })?;
        if points == Passage::default() {
            return Ok(());
        }
        if let Some(merges) = &mut merges {
            merges.keep(&series.prefix, rolling);
        }
        let carried = match series.last_before(context, start)? {
            Some(key) => context.world.state.read(&key, Trace::last)?.flatten(),
            None => None,
        };
        let course = courses.entry(series.field.clone()).or_default();
        course.add(carried.map(|Point(_, value)| Point(start, value)), &points, until);
        Ok(())
    })?;
    if merges.is_some() {
        context.replace_merges(merges);
    }
    Ok(courses)
}

/// Deletes the traces before a time, but for the last of each series that is not due to be forgotten.
pub(super) fn purge(context: &mut Context, before: EventTime) -> Result<()> {
    for_each(context, |context, series| {
        let Some(last) = series.last_before(context, before)? else { return Ok(()) };
        let reached = before.min(context.highest());
        let point = context.world.state.read(&last, Trace::last)?.flatten();
        let is_forgotten = point.is_some_and(|point| reached - point.0 > series.forget_after);
        context.world.state.delete_range(&series.prefix, &if is_forgotten { last.successor() } else { last })
    })
}

/// Puts each series' last trace before all times, so that a counter's increase carries on in the next epoch.
pub(super) fn carry_over(context: &mut Context) -> Result<()> {
    for_each(context, |context, series| {
        let Some(last) = series.last_before(context, EventTime::MAX)? else { return Ok(()) };
        let state = &mut context.world.state;
        let kept = state.read(&last, Trace::clone)?.unwrap_or_default();
        state.delete_range(&series.prefix, &series.prefix.end())?;
        let mut trace = state.lease_or(&series.key(EventTime::MIN), Trace::default)?;
        *trace = kept;
        state.release(trace)
    })
}

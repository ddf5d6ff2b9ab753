//! Works out the aggregates of one window from its series.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{SeriesKeys, SeriesRule, for_each_series};
use crate::aggregate::{
    Findings, Look, Merges, Rolling, Segment, SegmentSummary, Series, SeriesAggregate, Slices, Step,
};
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Bounds, RowKind};
use crate::model::time::{EventTime, Span};
use crate::storage::{End, Key, Lease, Result};

/// How many waiting points on each side of a window are looked at, to decide what is in doubt at its edges.
const MARGIN_POINTS: usize = 8;
const MAX_LOOKBACK: usize = 1024;

#[derive(Default)]
pub(in crate::engine::rule::window) struct SeriesFigures {
    pub fields: BTreeMap<String, SeriesAggregate>,
    /// Some counter's interpolation has yet to pass the window's end.
    pub is_unsettled: bool,
    /// Some counter has points in the window, and its next few points will add to the window's rise.
    pub is_short: bool,
}

struct Segments<'t, 'a, 'w> {
    context: &'t mut Context<'a, 'w>,
    prefix: &'t Key,
}

impl Slices<SegmentSummary> for Segments<'_, '_, '_> {
    fn each(&mut self, range: Range<i64>, from: End, look: Look<SegmentSummary>) -> Result<()> {
        self.context
            .state()
            .each(self.prefix, range, from, |position, segment: &Segment| look(position, &segment.settled))
    }
}

/// A series as it will be when its waiting points are settled, unless others come in between.
struct Preview {
    series: Series,
    steps: Vec<Step>,
}

impl Preview {
    /// The first step that ends at or after the edge of a window.
    fn step_across(&self, context: &mut Context, keys: &SeriesKeys, edge: EventTime) -> Result<Option<Step>> {
        let prefix = keys.prefix(RowKind::Steps);
        match context.rows().first_from(&prefix, &prefix.clone().number(edge.0))? {
            Some(key) => context.state().read(&key, Step::clone),
            None => Ok(self.steps.iter().find(|step| step.to >= edge).cloned()),
        }
    }
}

/// Whether a counter's interpolation has yet to reach a time.
fn falls_short(series: &Series, time: EventTime) -> bool {
    series.interpolated_to().is_some_and(|reached| reached < time)
}

/// Makes a copy of a series start shortly before a window. With a long `out_of_order`, each early or idle pane would
/// otherwise go through the points of all the windows before it.
fn skip_distant_points(context: &mut Context, keys: &SeriesKeys, series: &mut Series, start: EventTime) -> Result<()> {
    let Some((first, last)) = series.segments.filter(|_| series.next.is_some_and(|next| next < start)) else {
        return Ok(());
    };
    let mut from = start;
    // A run of one value may be a glitch, so only changes of value count towards the margin.
    let mut values = Vec::new();
    let mut points = 0;
    while values.len() < MARGIN_POINTS
        && points < MAX_LOOKBACK
        && from > first
        && let Some(segment) = keys.last_segment(context, first..from)?
    {
        context.state().read(&keys.segment(segment), |segment: &Segment| {
            points += segment.waiting.len();
            values.extend(segment.waiting.iter().rev().map(|point| point.1));
        })?;
        values.dedup();
        from = segment;
    }
    if from > first {
        series.skip_to(from, last);
    }
    Ok(())
}

impl SeriesRule {
    /// Settles a copy of a series as far as a window needs, and adds the window's waiting points to `points`.
    fn preview(
        &self,
        context: &mut Context,
        keys: &SeriesKeys,
        series: &Series,
        (start, end): Bounds,
        points: &mut SegmentSummary,
    ) -> Result<Preview> {
        let mut series = series.clone();
        skip_distant_points(context, keys, &mut series, start)?;
        let mut findings = Findings::default();
        let waiting = keys.waiting(context, &series, end, MARGIN_POINTS)?;
        let mut outside = SegmentSummary::default();
        for (index, point) in waiting.iter().enumerate() {
            let summary = if (start..end).contains(&point.0) { &mut *points } else { &mut outside };
            series.settle(*point, &waiting[index + 1..], &self.settings, summary, &mut findings);
        }
        Ok(Preview { series, steps: findings.steps })
    }

    /// The aggregates of each field over a window. A series keeps its last value up to `until`.
    pub fn figures(&self, context: &mut Context, bounds: Bounds, until: EventTime) -> Result<SeriesFigures> {
        let (start, end) = bounds;
        let mut figures = SeriesFigures::default();
        let mut earlier = context.merges_mut().map(Merges::take_series).unwrap_or_default();
        for_each_series(context, |context, keys, mut series| {
            let rolling = earlier.remove(&keys.segments).unwrap_or_default();
            let mut points = self.settled_points(context, keys, &mut series, bounds, rolling)?;
            let mut preview = None;
            if self.interpolates() {
                let ahead = preview.insert(self.preview(context, keys, &series, bounds, &mut points)?);
                figures.is_unsettled |= falls_short(&series, end);
                let will_move_soon = series.newest < Some(end) || ahead.series.is_deciding();
                figures.is_short |= !points.is_empty() && falls_short(&ahead.series, end) && will_move_soon;
                self.note_foreseen(context, &mut series, ahead, end);
            } else if series.next.is_some_and(|next| next < end) {
                self.preview(context, keys, &series, bounds, &mut points)?;
            }
            context.state().release(series)?;

            if points.is_empty() && !(self.has_hold() || self.has_coverage || self.interpolates()) {
                return Ok(());
            }
            let carried = keys.point_before(context, start)?;
            if points.is_empty() && carried.is_none() {
                return Ok(());
            }
            let aggregate = figures.fields.entry(keys.field.into()).or_default();
            aggregate.expect(end - start);
            if !points.is_empty() || self.has_hold() {
                aggregate.add(carried, &points, self.settings.hold, (start, until));
            }
            if let Some(preview) = preview {
                let first = preview.step_across(context, keys, start)?;
                let last = preview.step_across(context, keys, end)?;
                aggregate.interpolate(&preview.series, (start, first.as_ref()), (end, last.as_ref()));
            }
            Ok(())
        })?;
        Ok(figures)
    }

    /// Merges the settled points of a window. `rolling` is what the last sliding window has left of that work.
    fn settled_points(
        &self,
        context: &mut Context,
        keys: &SeriesKeys,
        series: &mut Lease<Series>,
        (start, end): Bounds,
        mut rolling: Rolling<SegmentSummary>,
    ) -> Result<SegmentSummary> {
        let passed = context.watermark.min(end - Span::MILLI);
        // Settling can move the timers of a rule that interpolates, so such a rule has settled before it sends.
        if !self.interpolates() && series.next.is_some_and(|next| next <= passed) {
            if series.segments.is_some_and(|(first, _)| rolling.has_seen(first.0)) {
                rolling = Rolling::default();
            }
            self.settle(context, keys, series, passed)?;
        }
        let points = rolling.slide_to(start.0..end.0, &mut Segments { context, prefix: &keys.segments })?;
        if !points.is_empty()
            && let Some(merges) = context.merges_mut()
        {
            merges.keep(&keys.segments, rolling);
        }
        Ok(points)
    }

    /// Notes that a window which fires has its final rise already, so that settling its points needn't send it again.
    fn note_foreseen(&self, context: &Context, series: &mut Lease<Series>, preview: &Preview, end: EventTime) {
        let window = end - Span::MILLI;
        let first_unknown = series.interpolated_to().max(series.foreseen).map(|time| self.window_at(time));
        // The first step depends on how many points follow it, so it can't be foreseen.
        let is_final = series.has_stepped() && !falls_short(&preview.series, end);
        if is_final && window <= context.watermark && first_unknown == Some(window) {
            series.foreseen = Some(end);
        }
    }

    /// The window right after `window`, if a held value reaches it or a counter's gap spans it. A held value is not
    /// taken beyond `present`.
    pub fn next_in_gap(
        &self,
        context: &mut Context,
        window: EventTime,
        present: EventTime,
    ) -> Result<Option<EventTime>> {
        let Some(grid) = &self.grid else { return Ok(None) };
        let next = grid.first_window_after(window);
        let (start, end) = grid.bounds(next);
        let mut is_reached = false;
        for_each_series(context, |context, keys, series| {
            if !is_reached
                && start < present
                && let Some(hold) = self.settings.hold
            {
                is_reached = keys.point_before(context, end)?.is_some_and(|point| point.0 + hold > start);
            }
            if !is_reached && self.interpolates() {
                let preview = self.preview(context, keys, &series, (start, end), &mut SegmentSummary::default())?;
                is_reached =
                    preview.step_across(context, keys, end)?.is_some_and(|step| step.from < end && !step.is_instant);
            }
            context.state().release(series)
        })?;
        Ok(is_reached.then(|| grid.last_time(next)))
    }
}

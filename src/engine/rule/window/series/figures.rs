//! Works out the aggregates of one window from its series.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{SeriesKeys, SeriesRule, for_each_series};
use crate::aggregate::{Findings, Look, Merges, Segment, SegmentSummary, Series, SeriesAggregate, Slices, Step};
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Bounds, RowKind};
use crate::model::time::{EventTime, Span};
use crate::storage::{End, Key, Result};

/// How many waiting points on each side of a window are looked at, to decide what is in doubt at its edges.
const MARGIN_POINTS: usize = 8;

#[derive(Default)]
pub(in crate::engine::rule::window) struct SeriesFigures {
    pub fields: BTreeMap<String, SeriesAggregate>,
    /// Some counter's interpolation has yet to pass the window's end.
    pub is_unsettled: bool,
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

/// Makes a copy of a series start shortly before a window. With a long `out_of_order`, each early or idle pane would
/// otherwise go through the points of all the windows before it.
fn skip_distant_points(context: &mut Context, keys: &SeriesKeys, series: &mut Series, start: EventTime) -> Result<()> {
    let Some((first, last)) = series.segments.filter(|_| series.next.is_some_and(|next| next < start)) else {
        return Ok(());
    };
    let mut from = start;
    let mut points = 0;
    while points < MARGIN_POINTS
        && from > first
        && let Some(segment) = keys.last_segment(context, first..from)?
    {
        points += context.state().read(&keys.segment(segment), |segment: &Segment| segment.waiting.len())?.unwrap_or(0);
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
        let passed = context.watermark.min(end - Span::MILLI);
        let mut figures = SeriesFigures::default();
        // Settling can move the timers of a rule that interpolates, so such a rule settles before it sends.
        let settles = !self.interpolates();
        let mut earlier = context.merges_mut().map(Merges::take_series).unwrap_or_default();
        for_each_series(context, |context, keys, mut series| {
            let mut rolling = earlier.remove(&keys.segments).unwrap_or_default();
            if settles && series.next.is_some_and(|next| next <= passed) {
                if series.segments.is_some_and(|(first, _)| rolling.has_seen(first.0)) {
                    rolling = Default::default();
                }
                self.settle(context, keys, &mut series, passed)?;
            }
            let mut points = rolling.slide_to(start.0..end.0, &mut Segments { context, prefix: &keys.segments })?;
            if !points.is_empty()
                && let Some(merges) = context.merges_mut()
            {
                merges.keep(&keys.segments, rolling);
            }
            let mut preview = None;
            if self.interpolates() || series.next.is_some_and(|next| next < end) {
                preview = Some(self.preview(context, keys, &series, bounds, &mut points)?);
            }
            figures.is_unsettled |= self.interpolates() && series.interpolated_to().is_some_and(|time| time < end);
            context.state().release(series)?;

            if points.is_empty() && !(self.settings.hold.is_some() || self.has_coverage || self.interpolates()) {
                return Ok(());
            }
            let carried = keys.point_before(context, start)?;
            if points.is_empty() && carried.is_none() {
                return Ok(());
            }
            let aggregate = figures.fields.entry(keys.field.into()).or_default();
            aggregate.expect(end - start);
            if !points.is_empty() || self.settings.hold.is_some() {
                aggregate.add(carried, &points, self.settings.hold, (start, until));
            }
            if let Some(preview) = preview.filter(|_| self.interpolates()) {
                let first = preview.step_across(context, keys, start)?;
                let last = preview.step_across(context, keys, end)?;
                aggregate.interpolate(&preview.series, (start, first.as_ref()), (end, last.as_ref()));
            }
            Ok(())
        })?;
        Ok(figures)
    }

    /// The window right after `window`, if a held value reaches it or a counter's gap spans it. A held value is not taken
    /// beyond `present`.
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

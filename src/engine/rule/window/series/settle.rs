//! Settles a series' waiting points in time order, and stores what they bring out.

use super::{SeriesKeys, SeriesRule};
use crate::aggregate::{Findings, Incident, Point, Segment, Series};
use crate::engine::runtime::context::Context;
use crate::engine::schema::RowKind;
use crate::model::limits;
use crate::model::time::{EventTime, Span};
use crate::storage::Result;

impl SeriesKeys<'_> {
    /// The key time of the segment after `segment`, given that `last` is the series' last.
    fn next_segment(&self, context: &Context, segment: EventTime, last: EventTime) -> Result<Option<EventTime>> {
        if segment >= last {
            return Ok(None);
        }
        self.time_of(context.rows().first_from(&self.segments, &self.segment(segment + Span::MILLI))?)
    }

    /// The waiting points in time order: all before `end`, and `extra` more.
    pub(super) fn waiting(
        &self,
        context: &mut Context,
        series: &Series,
        end: EventTime,
        mut extra: usize,
    ) -> Result<Vec<Point>> {
        let mut points = Vec::new();
        let Some((first, last)) = series.waiting_segments() else { return Ok(points) };
        let mut next = Some(first);
        while let Some(segment) = next {
            let is_complete = context.state().read(&self.segment(segment), |segment: &Segment| {
                let before_end = segment.waiting.partition_point(|point| point.0 < end);
                let beyond = (segment.waiting.len() - before_end).min(extra);
                points.extend_from_slice(&segment.waiting[..before_end + beyond]);
                extra -= beyond;
                extra == 0 && before_end < segment.waiting.len()
            })?;
            next = if is_complete == Some(true) { None } else { self.next_segment(context, segment, last)? };
        }
        Ok(points)
    }
}

impl SeriesRule {
    /// Settles the points up to a time.
    pub(super) fn settle(
        &self,
        context: &mut Context,
        keys: &SeriesKeys,
        series: &mut Series,
        up_to: EventTime,
    ) -> Result<()> {
        self.settle_while(context, keys, series, up_to, false)
    }

    /// Settles the points up to a time. With `is_patient`, a counter's first step waits for the points that could show
    /// it to be a spike.
    pub(super) fn settle_while(
        &self,
        context: &mut Context,
        keys: &SeriesKeys,
        series: &mut Series,
        up_to: EventTime,
        is_patient: bool,
    ) -> Result<()> {
        let mut findings = Findings::default();
        while series.next.is_some_and(|next| next <= up_to)
            && let Some((key, last)) = series.segments
        {
            let ahead = match series.lookahead() {
                0 => Vec::new(),
                count => keys.waiting(context, series, EventTime::MIN, 1 + count)?.into_iter().skip(1).collect(),
            };
            if is_patient && ahead.len() < series.lookahead() {
                break;
            }
            let mut segment = context.state().lease_or(&keys.segment(key), Segment::default)?;
            let Segment { settled, waiting } = &mut *segment;
            let mut count = 0;
            for point in waiting.iter().take_while(|point| point.0 <= up_to) {
                if count > 0 && series.lookahead() > 0 {
                    break;
                }
                series.settle(*point, &ahead, &self.settings, settled, &mut findings);
                count += 1;
            }
            waiting.drain(..count);
            series.next = waiting.first().map(|point| point.0);
            context.state().release(segment)?;
            forget_merges(context, keys, key);

            // A segment's key is the time of its first point, and the later segments have only waiting points.
            if series.next.is_none() {
                series.next = keys.next_segment(context, key, last)?;
                series.segments = Some((series.next.unwrap_or(last), last));
            }
        }
        self.store(context, keys, series, findings)
    }

    /// Decides what a counter has in doubt. No point may be waiting.
    pub(super) fn conclude(&self, context: &mut Context, keys: &SeriesKeys, series: &mut Series) -> Result<()> {
        let mut findings = Findings::default();
        let Some((_, last)) = series.segments else {
            series.conclude(&self.settings, &mut Segment::default(), &mut findings);
            return Ok(());
        };
        let mut segment = context.state().lease_or(&keys.segment(last), Segment::default)?;
        series.conclude(&self.settings, &mut segment, &mut findings);
        context.state().release(segment)?;
        forget_merges(context, keys, last);
        self.store(context, keys, series, findings)
    }

    /// Starts the counter afresh if the point at `time` is from another meter, or is worked out in another way.
    pub(super) fn check_meter(
        &self,
        context: &mut Context,
        keys: &SeriesKeys,
        series: &mut Series,
        time: EventTime,
    ) -> Result<()> {
        if !self.settings.is_counter {
            return Ok(());
        }
        let meter = context.meter_digest(keys.source, keys.device, keys.field, time)?;
        if series.meter.is_none()
            && let Some(left) = keys.take_left_counter(context)?
        {
            *series = left;
        }
        if series.meter.replace(meter).is_none_or(|before| before == meter) {
            return Ok(());
        }
        series.foreseen = None;
        self.settle(context, keys, series, EventTime::MAX)?;
        self.conclude(context, keys, series)?;
        series.start_afresh();
        context.count_incident(keys.source, keys.device, keys.field, time, Incident::MeterChange)
    }

    fn store(&self, context: &mut Context, keys: &SeriesKeys, series: &Series, findings: Findings) -> Result<()> {
        for (time, incident) in findings.incidents {
            context.count_incident(keys.source, keys.device, keys.field, time, incident)?;
        }
        if findings.has_jump_from_zero {
            context.notice("jump_from_zero", || format!("`{}` of {:?} jumped from 0 by far more than it ever rises. That was taken for the meter loading its total, and is not counted. If 0 means no reading, set missing = [0] on the source", keys.field, keys.device));
        }
        if findings.has_long_gap {
            context.notice("long_gap", || {
                format!(
                    "{:?} sent no `{}` for over {} windows, so the whole rise counts in the window after the gap. Longer windows would share it",
                    keys.device, keys.field, limits::EMPTY_WINDOWS
                )
            });
        }
        let (Some(grid), Some(first)) = (&self.grid, findings.steps.first()) else { return Ok(()) };
        self.revisit(context, first.from.max(series.foreseen.unwrap_or(EventTime::MIN)))?;
        let rule = context.rule;
        let slice = |time| (grid.slice(grid.position(time)), rule.edge_before(time));
        for step in findings.steps.into_iter().filter(|step| slice(step.from) != slice(step.to)) {
            let mut row = context.state().lease_or(&keys.prefix(RowKind::Steps).number(step.to.0), || step.clone())?;
            *row = step;
            context.state().release(row)?;
        }
        Ok(())
    }
}

/// Drops a sliding window's merges of a series, if they include a segment that has changed.
fn forget_merges(context: &mut Context, keys: &SeriesKeys, segment: EventTime) {
    if context.merges().is_some_and(|merges| merges.has_seen_segment(&keys.segments, segment.0))
        && let Some(merges) = context.merges_mut()
    {
        merges.forget_series(&keys.segments);
    }
}

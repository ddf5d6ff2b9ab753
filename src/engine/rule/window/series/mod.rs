//! The rows behind the aggregates that need order.
//!
//! Each field of each device is a [`Series`], with segments that are keyed by the time of their first point. A segment
//! never crosses the edge of a slice or session. Points wait in their segments until the watermark has passed them, and
//! are then settled in time order. When windows are deleted, the last segment before the remaining windows stays, to
//! carry its value into the next window.

mod figures;
mod leftover;
mod resting;
mod retention;
mod revision;
mod settle;

use std::ops::Range;

use super::grid::Grid;
use super::set_timer_by;
use crate::aggregate::{Aggregate, Point, Segment, Series, SeriesSettings};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Due, EpochEnd, FIRE, IDLE, RowKind, SourceId};
use crate::model::limits;
use crate::model::reading::Field;
use crate::model::time::{EventTime, Span};
use crate::plan::{Length, Shape, WindowSpec};
use crate::storage::{Key, KeyReader, Lease, Result};

pub(super) use figures::SeriesFigures;

/// The keys of one field of one device.
struct SeriesKeys<'a> {
    /// Absent if the points are another rule's records.
    source: Option<SourceId>,
    device: &'a str,
    field: &'a str,
    /// The prefix of the instance's rows.
    instance: &'a Key,
    /// The prefix of the series' segments.
    segments: Key,
}

impl<'a> SeriesKeys<'a> {
    fn new(instance: &'a Key, source: Option<SourceId>, device: &'a str, field: &'a str) -> Self {
        let mut keys = SeriesKeys { source, device, field, instance, segments: Key::default() };
        keys.segments = keys.prefix(RowKind::Segments);
        keys
    }

    fn read(instance: &'a Key, mut parts: KeyReader<'a>) -> Result<Self> {
        let source = SourceId::from_stored(parts.id()?);
        Ok(SeriesKeys::new(instance, source, parts.text()?, parts.text()?))
    }

    fn prefix(&self, kind: RowKind) -> Key {
        let source = SourceId::to_stored(self.source);
        Key::of([self.instance, &[kind as u8], &source.to_be_bytes()]).text(self.device).text(self.field)
    }

    fn segment(&self, time: EventTime) -> Key {
        self.segments.clone().number(time.0)
    }

    fn time_of(&self, segment: Option<Key>) -> Result<Option<EventTime>> {
        segment.map(|key| key.after(&self.segments).number().map(EventTime)).transpose()
    }

    /// The key time of the last segment that starts in a range.
    fn last_segment(&self, context: &Context, times: Range<EventTime>) -> Result<Option<EventTime>> {
        self.time_of(context.rows().last(&self.segment(times.start)..&self.segment(times.end))?)
    }

    /// The last point before the edge of a window.
    fn point_before(&self, context: &mut Context, edge: EventTime) -> Result<Option<Point>> {
        let Some(segment) = self.last_segment(context, EventTime::MIN..edge)? else { return Ok(None) };
        Ok(context.state().read(&self.segment(segment), Segment::last)?.flatten())
    }

    fn delete(&self, context: &mut Context, kind: RowKind, before: EventTime) -> Result<()> {
        let prefix = self.prefix(kind);
        context.state().delete_range(&prefix, &prefix.clone().number(before.0))
    }

    fn forget_after(&self, context: &Context) -> Result<Span> {
        match self.source {
            Some(source) => Ok(context.clock_of(source, self.device)?.forget_after),
            None => Ok(context.forget_after()),
        }
    }
}

/// Calls `action` for each series of the instance that doesn't rest. The action must release or remove the series' row.
fn for_each_series(
    context: &mut Context,
    action: impl FnMut(&mut Context, &SeriesKeys, Lease<Series>) -> Result<()>,
) -> Result<()> {
    for_each_of(RowKind::Series, context, action)
}

fn for_each_of(
    kind: RowKind,
    context: &mut Context,
    mut action: impl FnMut(&mut Context, &SeriesKeys, Lease<Series>) -> Result<()>,
) -> Result<()> {
    let instance = context.prefix();
    let prefix = kind.prefix(context);
    let mut from = prefix.clone();
    while let Some(key) = context.rows().first_from(&prefix, &from)? {
        let keys = SeriesKeys::read(&instance, key.after(&prefix))?;
        let series = context.state().lease_or(&key, Series::default)?;
        action(context, &keys, series)?;
        from = key.successor();
    }
    Ok(())
}

/// The part of a window rule that keeps its series.
pub(super) struct SeriesRule {
    settings: SeriesSettings,
    /// Absent for sessions.
    grid: Option<Grid>,
    lateness: Span,
    is_group: bool,
    has_coverage: bool,
    /// Present if the rule adds up time without a `hold`: the size of its windows. A longer silence goes uncounted.
    max_silence: Option<Span>,
}

impl SeriesRule {
    /// Absent if none of the window's aggregates needs order.
    pub fn new(spec: &WindowSpec, grid: Option<Grid>, is_group: bool) -> Option<SeriesRule> {
        let has = |aggregate| spec.aggregates.contains(&aggregate);
        // A group's first and last values may be those of different devices, so its `change` is worked out for each.
        if !(spec.aggregates.iter().any(Aggregate::needs_order) || is_group && has(Aggregate::Change)) {
            return None;
        }
        let span = |length| match length {
            Length::Fixed(span) => span,
            Length::Months(months) => Span::DAY * (31 * months),
        };
        let lengths = match spec.shape {
            Shape::Grid { size, every, .. } => Some((span(size), span(every))),
            Shape::Session { .. } => None,
        };
        let max_gap = lengths.map(|(_, every)| Span(every.0.saturating_mul(limits::EMPTY_WINDOWS)));
        // A group's window is sent for its other members, and a silent one would be missing from the mean.
        let adds_up_time =
            has(Aggregate::Integral) || has(Aggregate::Coverage) || is_group && has(Aggregate::TimeWeightedMean);
        let settings = SeriesSettings {
            hold: spec.hold,
            is_counter: spec.aggregates.iter().any(Aggregate::is_of_counter),
            wraps_at: spec.wraps_at,
            max_gap: max_gap.filter(|_| has(Aggregate::InterpolatedIncrease)),
        };
        Some(SeriesRule {
            settings,
            grid,
            lateness: spec.allowed_lateness,
            is_group,
            has_coverage: has(Aggregate::Coverage),
            max_silence: lengths.map(|(size, _)| size).filter(|_| adds_up_time && spec.hold.is_none()),
        })
    }

    fn interpolates(&self) -> bool {
        self.settings.max_gap.is_some()
    }

    pub fn has_hold(&self) -> bool {
        self.settings.hold.is_some()
    }

    /// Whether a window without readings may be sent.
    pub fn fills_gaps(&self) -> bool {
        self.grid.is_some() && (self.has_hold() || self.interpolates())
    }

    /// Has the windows from `start` on visited, unless that has begun. A point before them may reach into them.
    pub fn fill_gap_from(&self, context: &mut Context, start: EventTime) {
        if self.fills_gaps() && context.highest() < start {
            set_timer_by(context, FIRE, self.window_at(start), Due::Event);
        }
    }

    /// Adds a reading whose slice or session starts at `part_start`. A reading behind its device's watermark is too
    /// late to be put in order, and is left out.
    pub fn add(&self, context: &mut Context, element: &Element, fields: &[Field], part_start: EventTime) -> Result<()> {
        let time = element.sample.time();
        if time <= element.device_watermark {
            return Ok(());
        }
        let part_start = part_start.max(context.rule.edge_before(time));
        let instance = context.prefix();
        for field in fields {
            let Some(value) = field.number() else { continue };
            let keys = SeriesKeys::new(&instance, element.source_id, &element.sample.reading.device, &field.name);
            let mut series = keys.lease(context)?;
            self.check_meter(context, &keys, &mut series, time)?;
            if series.unsure > 0 {
                series.unsure -= 1;
                context.taint(time);
            }
            if series.settled.is_none_or(|settled| settled <= time) {
                self.check_silence(context, &keys, &series, part_start);
                let previous = series.newest;
                if previous >= Some(time) {
                    series.foreseen = None;
                }
                let overflow = insert(context, &keys, &mut series, Point(time, value), part_start)?;
                match overflow {
                    Some(oldest) => self.settle(context, &keys, &mut series, oldest.max(element.device_watermark))?,
                    None => self.settle_while(context, &keys, &mut series, element.device_watermark, true)?,
                }
                if let Some(previous) = previous {
                    self.revisit(context, previous.min(time))?;
                }
            }
            context.state().release(series)?;
        }
        // A new member's reading can be behind its group's watermark, and hold into windows that have fired.
        if let Some(grid) = self.grid.as_ref().filter(|_| self.settings.hold.is_some() && time <= context.watermark) {
            let first_kept = grid.first_window_after(time.max(context.watermark - self.lateness));
            set_timer_by(context, FIRE, grid.last_time(first_kept), Due::Event);
            set_timer_by(context, IDLE, grid.last_time(grid.first_window_after(context.watermark)), Due::Projected);
        }
        Ok(())
    }

    fn check_silence(&self, context: &mut Context, keys: &SeriesKeys, series: &Series, part_start: EventTime) {
        let (Some(max_silence), Some(newest)) = (self.max_silence, series.newest) else { return };
        if part_start - newest > max_silence {
            context.notice("needs_hold", || {
                format!(
                    "{:?} sent no `{}` for a whole window, so its value counts for nothing in that window. Say how long a value holds, as in hold = \"1d\"",
                    keys.device, keys.field
                )
            });
        }
    }

    /// Deletes the segments before a time. Each series keeps the last of them, unless the series is due to be
    /// forgotten.
    pub fn purge(&self, context: &mut Context, before: EventTime) -> Result<()> {
        let reached = context.watermark.min(context.highest());
        self.forget_resting(context, before.min(reached))?;
        for_each_series(context, |context, keys, mut series| {
            // A series from an earlier epoch has no time in this one, so its wait starts now.
            if series.newest.is_none() {
                series.newest = Some(reached);
            }
            let forget_after = keys.forget_after(context)?;
            // Windows that wait for this series hold `before` back, so it can't be what lets the series go.
            let limit =
                if self.interpolates() { reached - self.lateness - self.max_size() } else { before.min(reached) };
            if series.newest.is_some_and(|newest| limit - newest > forget_after) {
                keys.leave_counter(context, &series)?;
                self.delete_parts(context, keys)?;
                return context.state().remove(series).map(drop);
            }
            let first_waiting = series.waiting_segments().map_or(EventTime::MAX, |(first, _)| first);
            if let Some(last) = keys.last_segment(context, EventTime::MIN..before)? {
                keys.delete(context, RowKind::Segments, last.min(first_waiting))?;
            }
            if self.interpolates() {
                keys.delete(context, RowKind::Steps, before)?;
            }
            // Resting series are forgotten in the order of their times, so they need one `forget_after`.
            if forget_after == context.forget_after() && self.may_rest(&series, before.min(reached)) {
                keys.put_to_rest(context, series)
            } else {
                context.state().release(series)
            }
        })
    }

    fn max_size(&self) -> Span {
        self.grid.as_ref().map_or(Span::ZERO, Grid::max_size)
    }

    fn delete_parts(&self, context: &mut Context, keys: &SeriesKeys) -> Result<()> {
        keys.delete(context, RowKind::Segments, EventTime::MAX)?;
        keys.delete(context, RowKind::Steps, EventTime::MAX)
    }

    /// Settles every point, before the windows of an epoch are sent for the last time. If no epoch follows, what is in
    /// doubt is decided too.
    pub fn wind_up(&self, context: &mut Context, why: EpochEnd) -> Result<()> {
        resting::wake_all(context)?;
        for_each_series(context, |context, keys, mut series| {
            self.settle(context, keys, &mut series, EventTime::MAX)?;
            if why != EpochEnd::NewClock {
                self.conclude(context, keys, &mut series)?;
            }
            if why == EpochEnd::KeyLost {
                keys.leave_counter(context, &series)?;
            }
            context.state().release(series)
        })?;
        self.revisit_all(context)
    }

    /// Deletes all that has times of the epoch that has ended. Counters carry on in the next.
    pub fn end_epoch(&self, context: &mut Context) -> Result<()> {
        let retained = RowKind::Retained.prefix(context);
        context.state().delete(&retained)?;
        resting::wake_all(context)?;
        for_each_series(context, |context, keys, mut series| {
            self.delete_parts(context, keys)?;
            *series = series.in_next_epoch();
            context.state().release(series)
        })
    }
}

/// Puts a point into its segment. If too many wait there, returns the time up to which they must be settled.
fn insert(
    context: &mut Context,
    keys: &SeriesKeys,
    series: &mut Series,
    point: Point,
    part_start: EventTime,
) -> Result<Option<EventTime>> {
    let Point(time, _) = point;
    let existing = match series.segments {
        Some((_, last)) if last <= time => Some(last).filter(|last| *last >= part_start),
        Some(_) => keys.last_segment(context, part_start..time + Span::MILLI)?,
        None => None,
    };
    let key = existing.unwrap_or(time);
    let mut segment = context.state().lease_or(&keys.segment(key), Segment::default)?;
    let overflow = segment.add(point);
    context.state().release(segment)?;

    let (first, last) = series.segments.unwrap_or((key, key));
    let first = if series.next.is_some() { first.min(key) } else { key };
    series.segments = Some((first, last.max(key)));
    series.next = Some(series.next.map_or(time, |next| next.min(time)));
    series.newest = series.newest.max(Some(time));
    Ok(overflow)
}

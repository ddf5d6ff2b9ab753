//! Windows. This file decides when a window is sent and deleted. An [`Assigner`] decides which windows hold a reading.
//!
//! However many windows a key has open, the key has one timer of each kind, set for the earliest window that needs it.
//! Only windows with readings are visited, and a bounded number in a gap, so a jump of a clock can't cause a flood of
//! calls.

mod grid;
mod late;
mod names;
mod panes;
mod reach;
mod series;
mod session;
mod sliced;

use jiff::tz::TimeZone;
use panes::Panes;
use reach::Layout;
pub(crate) use reach::{Reach, SeriesReach};
use series::SeriesRule;

use super::QueryWindow;
use crate::aggregate::Summary;
use crate::engine::runtime::address::Owner;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::runtime::operator::{Element, KnownSeries, OpenWindow, Operator, TableRow};
use crate::engine::schema::{Bounds, Due, EARLY, EpochEnd, FIRE, IDLE, LATE, PURGE, REVISE, RowKind};
use crate::model::reading::{Field, FieldName, Reading};
use crate::model::record::Pane;
use crate::model::template::Template;
use crate::model::time::{EventTime, Span};
use crate::plan::{Shape, WindowSpec};
use crate::storage::{Key, Peek, Result};

/// How many windows of one key inspection shows.
const MAX_SHOWN: usize = 100;

/// What became of a reading. A window is named by its last millisecond.
enum Added {
    Late,
    TooManyFields,
    /// The reading joined a slice whose timers are already set.
    Again,
    Taken {
        /// The first window that holds the reading and that the watermark has yet to pass.
        open: Option<EventTime>,
        /// The last window that holds the reading.
        last: EventTime,
        /// The first and the last that hold it, have fired, and are not gone.
        fired: Option<Bounds>,
    },
}

trait Assigner {
    fn add(&self, context: &mut Context, panes: &Panes, element: &Element, fields: &[Field]) -> Result<Added>;

    /// Whether a reading of this time would go only into windows whose state is there.
    fn is_all_open(&self, context: &mut Context, panes: &Panes, time: EventTime) -> Result<bool>;

    /// Makes sure that the open windows which hold a time are visited, even without readings.
    fn touch(&self, context: &mut Context, time: EventTime) -> Result<Added>;

    /// Sends the window with this last millisecond, if it exists and has changed.
    fn send(&self, context: &mut Context, panes: &Panes, window: EventTime, pane: Pane) -> Result<()>;

    /// The first window after `window` that holds readings.
    fn next(&self, context: &mut Context, window: EventTime) -> Result<Option<EventTime>>;

    /// The first few windows after `window`, as they stand. `parts` is the prefix of their rows.
    fn open(&self, peek: &Peek, parts: &Key, window: EventTime) -> Result<Vec<(Bounds, Summary)>>;

    /// Deletes the windows up to `window`. Returns the next window to delete, and the time before which no reading is
    /// left.
    fn purge(&self, context: &mut Context, window: EventTime) -> Result<(Option<EventTime>, EventTime)>;
}

pub(super) struct Window {
    assigner: Box<dyn Assigner>,
    panes: Panes,
    reach: Reach,
    early: Option<Span>,
    fields: Option<Vec<String>>,
    /// The fields that name the group.
    keys: Vec<String>,
}

impl Window {
    pub fn new(spec: &WindowSpec, group_by: Option<&Template>, zone: Option<TimeZone>) -> Window {
        let (assigner, layout): (Box<dyn Assigner>, _) = match &spec.shape {
            Shape::Session { gap } => (Box::new(session::Sessions { gap: *gap }), Layout::Sessions { gap: *gap }),
            Shape::Grid { size, every, offset, .. } => {
                let grid = grid::Grid::new(*size, *every, *offset, zone);
                (Box::new(sliced::Sliced(grid.clone())), Layout::Grid(grid))
            }
        };
        let grid = if let Layout::Grid(grid) = &layout { Some(grid.clone()) } else { None };
        let series = SeriesRule::new(spec, grid, group_by.is_some());
        let keys = group_by.into_iter().flat_map(Template::variables).map(Into::into).collect();
        Window {
            assigner,
            reach: Reach {
                layout,
                lateness: spec.allowed_lateness,
                is_early: spec.early.is_some(),
                series: series.as_ref().map(SeriesRule::reach),
            },
            panes: Panes::new(spec, series, group_by.is_some()),
            early: spec.early,
            fields: spec.fields.clone(),
            keys,
        }
    }

    #[inline(always)]
    fn wants_field(&self, field: &Field) -> bool {
        let is_listed_in = |names: &[String]| names.iter().any(|name| **name == *field.name);
        match &self.fields {
            Some(fields) => is_listed_in(fields) && (field.number().is_some() || self.panes.needs.takes_text()),
            None => field.number().is_some() && !is_listed_in(&self.keys),
        }
    }

    fn add(&self, context: &mut Context, element: &Element, fields: &[Field]) -> Result<Disposition> {
        if fields.is_empty() {
            return Ok(Disposition::Filtered);
        }
        let added = if !context.has_event_time() {
            // A script can emit for a device that was never heard, and no watermark would close that window.
            Added::Late
        } else if element.is_revision {
            // The live state can't take back the record that a revision replaces.
            if self.revise_input(context, element.sample.time())? { Added::Again } else { Added::Late }
        } else if context.is_warming_up() || !context.rule.counts(element.sample.time()) {
            self.panes.add_points(context, element, fields, EventTime::MIN)?;
            if let Some((series, counted)) = self.panes.series.as_ref().zip(context.rule.counted.as_ref()) {
                series.fill_gap_from(context, counted.start);
            }
            Added::Again
        } else if self.is_behind(context, element) {
            self.add_behind(context, element, fields)?
        } else {
            self.assigner.add(context, &self.panes, element, fields)?
        };
        match added {
            Added::Late => Ok(context.send_as_late(element)),
            Added::TooManyFields => {
                let what =
                    if self.panes.query.is_some() { "aggregated values, in all its groups together" } else { "fields" };
                let reason = format!(
                    "its window of `{}` would have over {} {what}",
                    context.rule.spec.configured_name(),
                    self.panes.max_fields
                );
                context.reject_reading(element, reason)
            }
            Added::Again => Ok(Disposition::Accepted),
            Added::Taken { .. } => {
                let is_upload = self.panes.is_group
                    && element.source_id.is_some()
                    && element.sample.time() <= element.device_watermark;
                self.set_timers(context, &added, is_upload).map(|()| Disposition::Accepted)
            }
        }
    }

    /// `is_upload` says that a group's member is sending readings behind its own watermark. An idle pane would not wait
    /// for the rest.
    fn set_timers(&self, context: &mut Context, added: &Added, is_upload: bool) -> Result<()> {
        let &Added::Taken { open, last, fired } = added else { return Ok(()) };
        if let Some((first, last)) = fired {
            self.gather_late_panes(context, first, last)?;
        }
        set_timer_by(context, PURGE, last + self.panes.lateness, Due::Event);
        let Some(open) = open else { return Ok(()) };
        set_timer_by(context, FIRE, open, Due::Event);
        if is_upload && timer_time(context, IDLE).is_none_or(|idle| idle > open) {
            // The shortcut to a slice takes its timers to be set.
            context.set_filling(None);
            self.gather_late_panes(context, open, open)?;
        } else {
            set_timer_by(context, IDLE, open, Due::Projected);
        }
        if let Some(interval) = self.early
            && context.timer(EARLY).is_none()
        {
            context.set_timer(EARLY, Some(Due::Gateway(context.now() + interval)));
        }
        Ok(())
    }

    /// Sends every window that has changed and that the watermark has yet to pass.
    fn send_early(&self, context: &mut Context) -> Result<()> {
        let mut next = timer_time(context, IDLE);
        while let Some(window) = next {
            self.assigner.send(context, &self.panes, window, Pane::Early)?;
            next = self.next(context, window, context.present())?;
        }
        // A held value changes its window without a reading.
        let is_held = self.panes.series.as_ref().is_some_and(SeriesRule::has_hold) && context.timer(IDLE).is_some();
        if let Some(interval) = self.early.filter(|_| is_held) {
            context.set_timer(EARLY, Some(Due::Gateway(context.now() + interval)));
        }
        Ok(())
    }

    /// The first window after `window` that has something to send. A held value is not taken beyond `present`.
    fn next(&self, context: &mut Context, window: EventTime, present: EventTime) -> Result<Option<EventTime>> {
        if let Some(series) = self.panes.series.as_ref().filter(|series| series.fills_gaps())
            && let Some(next) = series.next_in_gap(context, window, present)?
        {
            return Ok(Some(next));
        }
        self.assigner.next(context, window)
    }

    /// Sends a window whose timer is due, and returns the next window.
    fn send_due(&self, context: &mut Context, window: EventTime, pane: Pane) -> Result<Option<EventTime>> {
        self.assigner.send(context, &self.panes, window, pane)?;
        if self.panes.series.as_ref().is_some_and(SeriesRule::fills_gaps) {
            // A window without readings has no timer to delete what was sent of it.
            set_timer_by(context, PURGE, window + self.panes.lateness, Due::Event);
        }
        self.next(context, window, context.ending.map_or(EventTime::MAX, |ending| ending.present))
    }

    fn fire(&self, context: &mut Context, window: EventTime) -> Result<()> {
        if let Some(series) = &self.panes.series
            && !series.prepare_to_fire(context, window)?
        {
            return Ok(());
        }
        self.leave_late_panes(context, window)?;
        let next = self.send_due(context, window, Pane::OnTime)?;
        context.set_timer(FIRE, next.map(Due::Event));
        if timer_time(context, IDLE).is_some_and(|idle| idle <= window) {
            context.set_timer(IDLE, next.map(Due::Projected));
        }
        Ok(())
    }

    /// Deletes the windows up to `window`, apart from those that are kept for a revision.
    fn purge(&self, context: &mut Context, window: EventTime) -> Result<()> {
        self.send_late_panes(context, window)?;
        let last = match &self.panes.series {
            Some(series) => series.release_windows(context, window)?,
            None => window,
        };
        let (next, emptied) = self.assigner.purge(context, last)?;
        // A kept window gets its timer again when it is revised.
        let next = next.filter(|_| last == window);
        context.set_timer(PURGE, next.map(|window| Due::Event(window + self.panes.lateness)));
        match &self.panes.series {
            Some(series) => series.purge(context, emptied),
            None => Ok(()),
        }
    }
}

fn timer_time(context: &Context, name: &str) -> Option<EventTime> {
    context.timer(name)?.event_time()
}

/// Sets a timer, unless it is already set for this time or earlier.
fn set_timer_by(context: &mut Context, name: &'static str, time: EventTime, due: fn(EventTime) -> Due) {
    if timer_time(context, name).is_none_or(|set| time < set) {
        context.set_timer(name, Some(due(time)));
    }
}

impl Operator for Window {
    fn on_reading(&self, context: &mut Context, element: &Element) -> Result<Disposition> {
        if let Some(query) = &self.panes.query {
            return query.with_fields(element.row(), |fields| match fields {
                Ok(fields) => self.add(context, element, fields),
                Err(reason) => context.reject_reading(element, reason),
            });
        }
        let reading = element.sample.reading;
        let chosen: Vec<Field>;
        let fields = if reading.fields.iter().all(|field| self.wants_field(field)) {
            &reading.fields
        } else {
            chosen = reading.fields.iter().filter(|field| self.wants_field(field)).cloned().collect();
            &chosen
        };
        self.add(context, element, fields)
    }

    fn takes(&self, reading: &Reading) -> bool {
        self.panes.query.is_some() || reading.fields.iter().any(|field| self.wants_field(field))
    }

    fn query(&self) -> Option<&QueryWindow> {
        self.panes.query.as_ref()
    }

    fn series_of(&self, input: TableRow) -> Vec<FieldName> {
        let names = |fields: &[Field], is_point: &dyn Fn(&Field) -> bool| {
            let points = fields.iter().filter(|field| field.number().is_some() && is_point(field));
            points.map(|field| field.name.clone()).collect()
        };
        match &self.panes.query {
            Some(query) => query.with_fields(input, |fields| {
                names(fields.unwrap_or_default(), &|field| query.needs_order(&field.name))
            }),
            None => names(&input.reading.fields, &|field| self.wants_field(field)),
        }
    }

    fn reach(&self) -> Option<&Reach> {
        Some(&self.reach)
    }

    fn on_revised_input(&self, context: &mut Context, time: EventTime) -> Result<bool> {
        self.revise_input(context, time)
    }

    fn known_series(&self, peek: &Peek, rows: &Key) -> Result<Vec<KnownSeries>> {
        self.panes.series.as_ref().map_or(Ok(Vec::new()), |series| series.known(peek, rows))
    }

    fn seed(&self, context: &mut Context, known: &KnownSeries) -> Result<()> {
        self.panes.series.as_ref().map_or(Ok(()), |series| series.seed(context, known))
    }

    fn end_warm_up(&self, context: &mut Context, from: Option<EventTime>) -> Result<()> {
        self.panes.series.as_ref().map_or(Ok(()), |series| series.end_warm_up(context, from))
    }

    fn open_windows(&self, peek: &Peek, rows: &Key, watermark: EventTime) -> Result<Vec<OpenWindow>> {
        let parts = rows.clone().byte(RowKind::Parts as u8);
        let windows = self.assigner.open(peek, &parts, watermark - self.panes.lateness)?;
        let (owner, _) = Owner::of(rows)?;
        let describe = |(bounds, summary): (Bounds, Summary)| {
            let figures = self.panes.aggregate_values(&summary, |_| None);
            let fields = match &self.panes.query {
                Some(query) => query.describe(owner.name, bounds, &figures),
                None => figures.to_json(),
            };
            OpenWindow { bounds, readings: summary.readings, fields }
        };
        Ok(windows.into_iter().map(describe).collect())
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()> {
        match due {
            Due::Gateway(_) if name == REVISE => {
                self.panes.series.as_ref().map_or(Ok(()), |series| series.revise(context))
            }
            Due::Gateway(_) if name == LATE => self.send_late_panes(context, EventTime::MAX),
            Due::Gateway(_) => self.send_early(context),
            Due::Projected(window) => {
                let next = self.send_due(context, window, Pane::Idle)?;
                context.set_timer(IDLE, next.map(Due::Projected));
                Ok(())
            }
            Due::Event(window) if name == FIRE => self.fire(context, window),
            Due::Event(time) | Due::Either(time) => self.purge(context, time - self.panes.lateness),
        }
    }

    fn before_epoch_end(&self, context: &mut Context, why: EpochEnd) -> Result<()> {
        self.panes.series.as_ref().map_or(Ok(()), |series| series.wind_up(context, why))
    }

    fn on_epoch_end(&self, context: &mut Context) -> Result<()> {
        context.set_timer(IDLE, None);
        context.replace_merges(None);
        self.panes.series.as_ref().map_or(Ok(()), |series| series.end_epoch(context))
    }
}

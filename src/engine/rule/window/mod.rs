//! Windows. This file decides when a window is sent and deleted. An [`Assigner`] decides which windows hold a reading.
//!
//! However many windows a key has open, the key has one timer of each kind, set for the earliest window that needs it.
//! Only windows with readings are visited, and a bounded number in a gap, so a jump of a clock can't cause a flood of
//! calls.

mod grid;
mod names;
mod panes;
mod series;
mod session;
mod sliced;

use jiff::tz::TimeZone;
use panes::Panes;
use series::SeriesRule;

use crate::aggregate::Summary;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::counters::Disposition;
use crate::engine::runtime::operator::{Element, OpenWindow, Operator};
use crate::engine::schema::{Bounds, Due, EARLY, FIRE, IDLE, PURGE, REVISE, RowKind};
use crate::model::limits;
use crate::model::reading::Field;
use crate::model::record::{Body, Pane};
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
    },
}

trait Assigner {
    /// Adds a reading, and resends those of its windows that have already fired.
    fn add(&self, context: &mut Context, panes: &Panes, element: &Element, fields: &[Field]) -> Result<Added>;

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
    early: Option<Span>,
    fields: Option<Vec<String>>,
    /// The fields that name the group.
    keys: Vec<String>,
}

impl Window {
    pub fn new(spec: &WindowSpec, group_by: Option<&Template>, zone: Option<TimeZone>) -> Window {
        let (assigner, grid): (Box<dyn Assigner>, _) = match &spec.shape {
            Shape::Session { gap } => (Box::new(session::Sessions { gap: *gap }), None),
            Shape::Grid { size, every, offset, .. } => {
                let grid = grid::Grid::new(*size, *every, *offset, zone);
                (Box::new(sliced::Sliced(grid.clone())), Some(grid))
            }
        };
        let series = SeriesRule::new(spec, grid, group_by.is_some());
        let keys = group_by.into_iter().flat_map(Template::variables).map(Into::into).collect();
        Window {
            assigner,
            panes: Panes::new(spec, series, group_by.is_some()),
            early: spec.early,
            fields: spec.fields.clone(),
            keys,
        }
    }

    #[inline(always)]
    fn takes_field(&self, field: &Field) -> bool {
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
        // Two kinds of input count as late. A script can emit for a device that was never heard, and no watermark would
        // close that window. And a window can't take back the record that a revision replaces.
        let is_in_time = context.has_event_time() && !element.is_revision;
        let added = if is_in_time { self.assigner.add(context, &self.panes, element, fields)? } else { Added::Late };
        match added {
            Added::Late => {
                let rule = context.rule.spec.name.clone();
                let key = context.key().into();
                context.count_late();
                let late = Body::Late { rule, key, reading: element.reading_record() };
                context.emit_alone(late, element.sample.timing, element.sample.labels.to_vec());
                Ok(Disposition::Late)
            }
            Added::TooManyFields => {
                let reason =
                    format!("its window of `{}` would have over {} fields", context.rule.spec.name, limits::FIELDS);
                context.reject_reading(element, reason)
            }
            Added::Again => Ok(Disposition::Accepted),
            Added::Taken { open, last } => {
                set_timer_by(context, PURGE, last + self.panes.lateness, Due::Event);
                let Some(open) = open else { return Ok(Disposition::Accepted) };
                set_timer_by(context, FIRE, open, Due::Event);
                set_timer_by(context, IDLE, open, Due::Projected);
                if let Some(interval) = self.early
                    && context.timer(EARLY).is_none()
                {
                    context.set_timer(EARLY, Some(Due::Gateway(context.now() + interval)));
                }
                Ok(Disposition::Accepted)
            }
        }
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
        let next = self.send_due(context, window, Pane::OnTime)?;
        context.set_timer(FIRE, next.map(Due::Event));
        if timer_time(context, IDLE).is_some_and(|idle| idle <= window) {
            context.set_timer(IDLE, next.map(Due::Projected));
        }
        Ok(())
    }

    /// Deletes the windows up to `window`, apart from those that are kept for a revision.
    fn purge(&self, context: &mut Context, window: EventTime) -> Result<()> {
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
        let reading = element.sample.reading;
        let chosen: Vec<Field>;
        let fields = if reading.fields.iter().all(|field| self.takes_field(field)) {
            &reading.fields
        } else {
            chosen = reading.fields.iter().filter(|field| self.takes_field(field)).cloned().collect();
            &chosen
        };
        self.add(context, element, fields)
    }

    fn open_windows(&self, peek: &Peek, rows: &Key, watermark: EventTime) -> Result<Vec<OpenWindow>> {
        let parts = rows.clone().byte(RowKind::Parts as u8);
        let windows = self.assigner.open(peek, &parts, watermark - self.panes.lateness)?;
        let describe = |(bounds, summary): (Bounds, Summary)| OpenWindow {
            bounds,
            readings: summary.readings,
            fields: self.panes.aggregate_values(&summary, |_| None),
        };
        Ok(windows.into_iter().map(describe).collect())
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()> {
        match due {
            Due::Gateway(_) if name == REVISE => {
                self.panes.series.as_ref().map_or(Ok(()), |series| series.revise(context))
            }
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

    fn before_epoch_end(&self, context: &mut Context, is_last: bool) -> Result<()> {
        self.panes.series.as_ref().map_or(Ok(()), |series| series.wind_up(context, is_last))
    }

    fn on_epoch_end(&self, context: &mut Context) -> Result<()> {
        context.set_timer(IDLE, None);
        context.replace_merges(None);
        self.panes.series.as_ref().map_or(Ok(()), |series| series.end_epoch(context))
    }
}

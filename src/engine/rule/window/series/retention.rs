//! Keeps the windows whose `interpolated_increase` waits for a later reading, and sends them again when it comes.
//!
//! Such a window fires on time, with the rise that is known, but is not deleted. When a counter moves on, the key's
//! timers are set back to the first window that this changes, and run through the windows once more.

use super::super::{set_timer_by, timer_time};
use super::{SeriesRule, for_each_series};
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Due, FIRE, IDLE, PURGE, Retained, RowKind};
use crate::model::time::{EventTime, Span};
use crate::storage::{Result, Row};

impl Row for Retained {}

fn retained(context: &mut Context) -> Result<Option<EventTime>> {
    let key = RowKind::Retained.prefix(context);
    context.state().read(&key, |retained: &Retained| retained.0)
}

fn set_retained(context: &mut Context, window: EventTime) -> Result<()> {
    let key = RowKind::Retained.prefix(context);
    let mut row = context.state().lease_or(&key, || Retained(window))?;
    row.0 = window;
    context.state().release(row)
}

impl SeriesRule {
    /// The first window that ends after a time.
    fn window_at(&self, time: EventTime) -> EventTime {
        self.grid.as_ref().map_or(time, |grid| grid.last_time(grid.first_window_after(time - Span::MILLI)))
    }

    /// Notes that a window is being sent, and returns whether it must be kept for a revision.
    pub fn retain(&self, context: &mut Context, window: EventTime, is_unsettled: bool) -> Result<bool> {
        if !self.interpolates() || window > context.watermark {
            return Ok(false);
        }
        if retained(context)?.is_some_and(|first| first <= window) {
            return Ok(true);
        }
        let is_kept = is_unsettled && context.ending.is_none();
        if is_kept {
            set_retained(context, window)?;
        }
        Ok(is_kept)
    }

    /// Whether a window's rise is still short for want of any reading after it.
    pub fn awaits_reading(&self, context: &Context, end: EventTime) -> bool {
        self.interpolates() && self.settings.hold.is_none() && context.ending.is_none() && context.highest() < end
    }

    /// Has the windows that end after `time` looked at again.
    pub(super) fn revisit(&self, context: &mut Context, time: EventTime) -> Result<()> {
        if !self.interpolates() {
            return Ok(());
        }
        let window = self.window_at(time);
        if window > context.watermark {
            set_timer_by(context, FIRE, window, Due::Event);
            set_timer_by(context, IDLE, window, Due::Projected);
        } else if let Some(first) = retained(context)? {
            set_timer_by(context, FIRE, window.max(first), Due::Event);
            set_timer_by(context, PURGE, window.max(first) + self.lateness, Due::Event);
        }
        Ok(())
    }

    /// Settles what the watermark has passed, before a window fires. Returns false if an earlier window has to fire
    /// first.
    pub fn prepare_to_fire(&self, context: &mut Context, window: EventTime) -> Result<bool> {
        if !self.interpolates() {
            return Ok(true);
        }
        for_each_series(context, |context, keys, mut series| {
            if series.next.is_some_and(|next| next <= context.watermark) {
                self.settle(context, keys, &mut series, context.watermark)?;
            }
            context.state().release(series)
        })?;
        Ok(timer_time(context, FIRE).is_none_or(|first| first >= window))
    }

    /// The last window that may be deleted, if the watermark would delete those up to `window`.
    pub fn release_windows(&self, context: &mut Context, window: EventTime) -> Result<EventTime> {
        if !self.interpolates() || context.ending.is_some() {
            return Ok(window);
        }
        let Some(first) = retained(context)? else { return Ok(window) };
        let mut slowest: Option<EventTime> = None;
        for_each_series(context, |context, _, series| {
            slowest = slowest.into_iter().chain(series.interpolated_to()).min();
            context.state().release(series)
        })?;
        let unsettled = slowest.map_or(EventTime::MAX, |time| self.window_at(time).max(first));
        if unsettled > context.watermark {
            let key = RowKind::Retained.prefix(context);
            context.state().delete(&key)?;
            return Ok(window);
        }
        let last = window.min(unsettled - Span::MILLI);
        if last >= first {
            set_retained(context, self.window_at(last + Span::MILLI))?;
        }
        Ok(last)
    }
}

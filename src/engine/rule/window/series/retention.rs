//! Keeps the windows whose `interpolated_increase` waits for a later reading, and sends them again when it comes.
//!
//! Such a window fires on time, with the rise that is known, but is not deleted. When a counter moves on, the key's
//! timers are set back to the first window that this changes, and run through the windows once more. A group
//! gathers such changes for a while first, or each member's reading would work out the whole group again.

use super::super::{set_timer_by, timer_time};
use super::{SeriesRule, for_each_series};
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Due, FIRE, IDLE, PURGE, REVISE, Retained, RowKind};
use crate::model::time::{EventTime, Span};
use crate::storage::{Result, Row};

impl Row for Retained {}

/// How long a group gathers changes: as long as the window is overdue, within these bounds.
const MIN_GATHERING: Span = Span::seconds(15);
const MAX_GATHERING: Span = Span::seconds(900);

fn retained(context: &mut Context) -> Result<Option<Retained>> {
    let key = RowKind::Retained.prefix(context);
    context.state().read(&key, Retained::clone)
}

fn set_retained(context: &mut Context, retained: Retained) -> Result<()> {
    let key = RowKind::Retained.prefix(context);
    let mut row = context.state().lease_or(&key, || retained)?;
    *row = retained;
    context.state().release(row)
}

impl SeriesRule {
    /// The first window that ends after a time.
    pub(super) fn window_at(&self, time: EventTime) -> EventTime {
        self.grid.as_ref().map_or(time, |grid| grid.last_time(grid.first_window_after(time - Span::MILLI)))
    }

    /// Notes that a window is being sent, and returns whether it must be kept for a revision.
    pub fn retain(&self, context: &mut Context, window: EventTime, is_unsettled: bool) -> Result<bool> {
        if !self.interpolates() || window > context.watermark {
            return Ok(false);
        }
        let before = retained(context)?;
        if before.is_some_and(|retained| retained.first <= window) {
            return Ok(true);
        }
        let is_kept = is_unsettled && context.ending.is_none();
        if is_kept {
            set_retained(context, Retained { first: window, changed: before.and_then(|retained| retained.changed) })?;
        }
        Ok(is_kept)
    }

    /// Whether a window's rise is sure to be revised by the next readings. `is_short` says so of some series. A group
    /// waits only for its first member, since another may be dead.
    pub fn awaits_reading(&self, context: &Context, end: EventTime, is_short: bool) -> bool {
        let is_short = if self.is_group { context.highest() < end } else { is_short };
        is_short && self.interpolates() && self.settings.hold.is_none() && context.ending.is_none()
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
            return Ok(());
        }
        let Some(retained) = retained(context)? else { return Ok(()) };
        let window = window.max(retained.first);
        if !self.is_group || !context.has_clock() {
            self.fire_again(context, window);
        } else if retained.changed.is_none_or(|changed| window < changed) {
            set_retained(context, Retained { changed: Some(window), ..retained })?;
            if context.timer(REVISE).is_none() {
                let wait = (context.watermark - window).clamp(MIN_GATHERING, MAX_GATHERING);
                context.set_timer(REVISE, Some(Due::Gateway(context.now() + wait)));
            }
        }
        Ok(())
    }

    fn fire_again(&self, context: &mut Context, window: EventTime) {
        set_timer_by(context, FIRE, window, Due::Event);
        set_timer_by(context, PURGE, window + self.lateness, Due::Event);
    }

    /// Has the windows that a group's members have changed sent again.
    pub fn revise(&self, context: &mut Context) -> Result<()> {
        let Some(retained @ Retained { changed: Some(window), .. }) = retained(context)? else { return Ok(()) };
        self.fire_again(context, window);
        set_retained(context, Retained { changed: None, ..retained })
    }

    /// Has every kept window looked at again, without a wait.
    pub(super) fn revisit_all(&self, context: &mut Context) -> Result<()> {
        context.set_timer(REVISE, None);
        if let Some(retained) = retained(context)? {
            self.fire_again(context, retained.first);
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
        let Some(Retained { first, changed }) = retained(context)? else { return Ok(window) };
        let mut slowest: Option<EventTime> = None;
        for_each_series(context, |context, _, series| {
            slowest = slowest.into_iter().chain(series.interpolated_to()).min();
            context.state().release(series)
        })?;
        let unsettled = slowest.map_or(EventTime::MAX, |time| self.window_at(time).max(first));
        let unsettled = unsettled.min(changed.unwrap_or(EventTime::MAX));
        if unsettled > context.watermark {
            let key = RowKind::Retained.prefix(context);
            context.state().delete(&key)?;
            return Ok(window);
        }
        let last = window.min(unsettled - Span::MILLI);
        if last >= first {
            set_retained(context, Retained { first: self.window_at(last + Span::MILLI), changed })?;
        }
        Ok(last)
    }
}

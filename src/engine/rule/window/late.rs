//! Inputs behind the watermark. A window that takes late readings is marked for a revision from the history. One with
//! an `allowed_lateness` has kept its state, and gathers its `late` panes.

use super::{Added, Window, set_timer_by};
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::runtime::stale::gathered_by;
use crate::engine::schema::{Due, IDLE, LATE, LatePanes};
use crate::model::reading::Field;
use crate::model::record::Pane;
use crate::model::time::{EventTime, Span};
use crate::storage::Result;

impl Window {
    /// Whether an input may belong to a window that is gone, or come too late to be put in order.
    #[inline(always)]
    pub(super) fn is_behind(&self, context: &Context, element: &Element) -> bool {
        let time = element.sample.time();
        let watermark = context.watermark.max(element.device_watermark);
        // A session that has just closed is touched by a reading at its end.
        let may_touch = || self.reach.is_session() && element.source_id.is_some() && time < context.highest();
        time <= watermark || time == watermark + Span::MILLI && may_touch()
    }

    #[inline(never)]
    pub(super) fn add_behind(&self, context: &mut Context, element: &Element, fields: &[Field]) -> Result<Added> {
        let time = element.sample.time();
        let is_in_order = time > element.device_watermark || self.reach.series.is_none();
        let is_exact = is_in_order && self.assigner.is_all_open(context, &self.panes, time)?;
        let is_marked = !is_exact && context.can_revise(time);
        let added = self.assigner.add(context, &self.panes, element, fields)?;
        if !is_marked || matches!(added, Added::TooManyFields) {
            return Ok(added);
        }
        if let Some(series) = &self.panes.series {
            series.note_missed(context, element, &self.panes.points(fields))?;
        }
        if self.reach.series.is_some() || self.reach.is_session() {
            self.taint(context, time);
        }
        context.mark_input(time, true)?;
        Ok(if matches!(added, Added::Late) { Added::Again } else { added })
    }

    /// Marks the windows that hold an input which has been revised, and returns whether they can be worked out again.
    pub(super) fn revise_input(&self, context: &mut Context, time: EventTime) -> Result<bool> {
        let is_in_time = context.rule.takes_late || !self.panes.is_gone(context, self.reach.first_window(time));
        if !context.has_event_time() || !is_in_time || !context.can_follow_revision(time) {
            return Ok(false);
        }
        if let Some(series) = &self.panes.series {
            series.note_all_missed(context)?;
        }
        self.taint(context, time);
        // An open window must be sent in its time, even if it had no input before.
        let held_until = time + self.reach.series.and_then(|series| series.hold).unwrap_or_default();
        let mut next = time.max(context.watermark + Span::MILLI).min(held_until);
        loop {
            let added = self.assigner.touch(context, next)?;
            self.set_timers(context, &added, false)?;
            if next >= held_until {
                break;
            }
            next = (next + self.reach.every()).min(held_until);
        }
        context.mark_input(time, false).map(|()| true)
    }

    fn taint(&self, context: &mut Context, time: EventTime) {
        let until = match self.reach.series {
            Some(series) => context.highest().max(time + series.hold.unwrap_or_default()),
            None => time + self.reach.gap().unwrap_or_default(),
        };
        context.taint(until);
    }

    /// Has the windows from `first` to `last` sent again, once the upload pauses. A plain file has no time to wait in.
    pub(super) fn gather_late_panes(&self, context: &mut Context, first: EventTime, last: EventTime) -> Result<()> {
        let now = context.now();
        let gathered = context.late_panes().get_or_insert_with(|| Box::new(LatePanes { first, last, since: now }));
        gathered.first = first.min(gathered.first);
        gathered.last = last.max(gathered.last);
        let due = gathered_by((gathered.since, now));
        if !context.has_clock() {
            return self.send_late_panes(context, EventTime::MAX);
        }
        context.set_timer(LATE, Some(Due::Gateway(due)));
        Ok(())
    }

    /// Takes a window that is about to fire out of the gathered ones.
    pub(super) fn leave_late_panes(&self, context: &mut Context, window: EventTime) -> Result<()> {
        if !context.has_late_panes() || context.late_panes().as_ref().is_some_and(|gathered| gathered.last < window) {
            return Ok(());
        }
        self.send_late_panes(context, window - Span::MILLI)?;
        if let Some(gathered) = context.late_panes() {
            gathered.first = gathered.first.max(window + Span::MILLI);
        }
        Ok(())
    }

    /// Sends the gathered windows up to `until`. Those that are open go out as idle panes, in their time.
    pub(super) fn send_late_panes(&self, context: &mut Context, until: EventTime) -> Result<()> {
        if !context.has_late_panes() {
            return Ok(());
        }
        let Some(gathered) = context.late_panes().take() else { return Ok(()) };
        let mut next = Some(gathered.first);
        while let Some(window) = next.filter(|window| *window <= gathered.last) {
            if window > until {
                *context.late_panes() = Some(Box::new(LatePanes { first: window, ..*gathered }));
                return Ok(());
            }
            if window > context.watermark {
                set_timer_by(context, IDLE, window, Due::Projected);
                break;
            }
            self.assigner.send(context, &self.panes, window, Pane::Late)?;
            next = self.assigner.next(context, window)?;
        }
        context.set_timer(LATE, None);
        Ok(())
    }
}

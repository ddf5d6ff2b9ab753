//! An instance's named timers. They fire in the order of their times, and then of their names.

use std::borrow::Cow;

use super::context::{Context, TimeSource};
use crate::engine::schema::{Due, Timer};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::Result;

impl Due {
    /// The watermark that fires the timer, if a watermark can.
    pub(in crate::engine) fn watermark(self) -> Option<EventTime> {
        if let Due::Event(time) | Due::Either(time) = self { Some(time) } else { None }
    }

    pub fn event_time(self) -> Option<EventTime> {
        match self {
            Due::Event(time) | Due::Projected(time) | Due::Either(time) => Some(time),
            Due::Gateway(_) => None,
        }
    }
}

impl Timer {
    pub(in crate::engine) fn heap_bytes(&self) -> usize {
        if let Cow::Owned(name) = &self.0 { name.capacity() + 16 } else { 0 }
    }
}

impl Context<'_, '_> {
    pub fn timers(&self) -> &[Timer] {
        self.instance.timers()
    }

    pub fn timers_fired(&self) -> u32 {
        self.fired
    }

    pub fn timer(&self, name: &str) -> Option<Due> {
        self.timers().iter().find(|timer| timer.0 == name).map(|timer| timer.1)
    }

    /// Sets or cancels the timer with this name. A name has at most one timer.
    pub fn set_timer(&mut self, name: &'static str, due: Option<Due>) {
        if self.timer(name) != due {
            self.replace_timer(name, due.map(|due| Timer(name.into(), due, 0)));
        }
    }

    /// Sets or cancels a timer, and returns the old timer with this name.
    pub fn replace_timer(&mut self, name: &str, new: Option<Timer>) -> Option<Timer> {
        let index = self.timers().iter().position(|timer| timer.0 == name);
        let old = index.map(|index| self.instance.timers_mut().swap_remove(index));
        if let Some(new) = new {
            // Most instances have one timer, and there may be a great many instances.
            self.instance.timers_mut().reserve_exact(1);
            self.instance.timers_mut().push(new);
        }
        old
    }

    fn fire(&mut self, index: usize) -> Result<()> {
        let Timer(name, due, hops) = self.instance.timers_mut().swap_remove(index);
        let reached = due.event_time().map_or(self.watermark, |time| self.watermark.min(time - Span::MILLI));
        self.hops = hops;
        self.hold = self.hold.max(reached);
        self.fired = self.fired.saturating_add(1);
        self.is_revising = false;
        self.rule.operator.on_timer(self, &name, due)
    }

    /// The index of the earliest timer, among the timers for which `time` returns a time.
    fn earliest<T: Ord>(&self, time: impl Fn(Due) -> Option<T>) -> Option<usize> {
        let candidates =
            self.timers().iter().enumerate().filter_map(|(index, timer)| Some((time(timer.1)?, &timer.0, index)));
        candidates.min().map(|(.., index)| index)
    }

    #[inline(always)]
    pub(in crate::engine) fn fire_event_timers(&mut self) -> Result<()> {
        if self.watermark < self.instance.next_event() { Ok(()) } else { self.fire_passed_timers() }
    }

    fn fire_passed_timers(&mut self) -> Result<()> {
        while let Some(index) = self.earliest(|due| due.watermark().filter(|time| *time <= self.watermark)) {
            self.fire(index)?;
        }
        Ok(())
    }

    /// Gateway-time timers fire only when the timer index reaches them, so that overdue timers keep their order across
    /// addresses.
    pub(in crate::engine) fn fire_gateway_timers(&mut self, up_to: Mono) -> Result<()> {
        loop {
            self.fire_event_timers()?;
            let earliest = self.earliest(|due| match due {
                Due::Gateway(time) if time <= up_to => Some(time),
                _ => None,
            });
            let Some(index) = earliest else { return Ok(()) };
            self.fire(index)?;
        }
    }

    /// The gateway time at which a timer fires if no reading comes first.
    fn deadline(&mut self, due: Due) -> Result<Option<Mono>> {
        let meta = &*self.runtime.meta;
        Ok(match (due, &self.time_source) {
            (Due::Gateway(time), _) => Some(time),
            (_, TimeSource::Nothing) => None,
            (_, TimeSource::Group(_)) => self.group_deadline(due)?,
            (Due::Event(time) | Due::Either(time), TimeSource::Device(handle))
                if handle.device.follows(&meta.clock) =>
            {
                Some(time.passed_with(meta.clock.lead()))
            }
            (Due::Projected(time) | Due::Either(time), TimeSource::Device(handle))
                if !handle.device.follows(&meta.clock) =>
            {
                let idle =
                    meta.availability.quiet_since(handle.source.id, handle.device.heard) + handle.clock.idle_after;
                Some(idle.max(time.passed_with(handle.device.projection)))
            }
            _ => None,
        })
    }

    /// Fires the timers that the watermark or the projected event time has reached, and returns the next deadline.
    #[inline(always)]
    pub(in crate::engine) fn fire_timers(&mut self) -> Result<Option<Mono>> {
        self.fire_event_timers()?;
        if self.runtime.options.has_clock { self.fire_overdue_timers() } else { Ok(None) }
    }

    fn fire_overdue_timers(&mut self) -> Result<Option<Mono>> {
        loop {
            let mut next: Option<Mono> = None;
            let mut overdue: Option<(Mono, EventTime, usize)> = None;
            for index in 0..self.timers().len() {
                let due = self.timers()[index].1;
                let Some(deadline) = self.deadline(due)? else { continue };
                next = Mono::sooner(next, Some(deadline));
                let rank =
                    |(deadline, time, index): (Mono, EventTime, usize)| (deadline, time, &self.timers()[index].0);
                if let Some(time) = due.event_time()
                    && deadline <= self.runtime.now()
                    && overdue.is_none_or(|other| rank((deadline, time, index)) < rank(other))
                {
                    overdue = Some((deadline, time, index));
                }
            }
            let Some((.., index)) = overdue else { return Ok(next) };
            self.fire(index)?;
            self.fire_event_timers()?;
        }
    }
}

//! An instance's named timers. They fire in the order of their times, and then of their names.

use std::borrow::Cow;

use super::context::{Context, TimeSource};
use crate::engine::schema::{Due, Timer};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::Result;

impl Due {
    /// The watermark that fires it.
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

    /// Sets or cancels the timer of this name, so that one name never fires twice.
    pub fn set_timer(&mut self, name: &'static str, due: Option<Due>) {
        if self.timer(name) != due {
            self.replace_timer(name, due.map(|due| Timer(name.into(), due, 0)));
        }
    }

    /// Returns the timer that had this name.
    pub fn replace_timer(&mut self, name: &str, new: Option<Timer>) -> Option<Timer> {
        let old =
            self.timers().iter().position(|timer| timer.0 == name).map(|at| self.instance.timers_mut().swap_remove(at));
        if let Some(new) = new {
            // Most instances have one timer, and there may be a great many instances.
            self.instance.timers_mut().reserve_exact(1);
            self.instance.timers_mut().push(new);
        }
        old
    }

    fn fire(&mut self, at: usize) -> Result<()> {
        let Timer(name, due, hops) = self.instance.timers_mut().swap_remove(at);
        let reached = due.event_time().map_or(self.watermark, |time| self.watermark.min(time - Span::MILLI));
        (self.hops, self.hold, self.fired) = (hops, self.hold.max(reached), self.fired.saturating_add(1));
        self.is_revising = false;
        self.rule.operator.on_timer(self, &name, due)
    }

    /// The place of the first timer among those that `time` gives one.
    fn earliest<T: Ord>(&self, time: impl Fn(Due) -> Option<T>) -> Option<usize> {
        let element = self.timers().iter().enumerate().filter_map(|(at, timer)| Some((time(timer.1)?, &timer.0, at)));
        element.min().map(|(.., at)| at)
    }

    pub(in crate::engine) fn fire_event_timers(&mut self) -> Result<()> {
        if self.watermark < self.instance.next_event() { Ok(()) } else { self.fire_passed_timers() }
    }

    fn fire_passed_timers(&mut self) -> Result<()> {
        while let Some(at) = self.earliest(|due| due.watermark().filter(|time| *time <= self.watermark)) {
            self.fire(at)?;
        }
        Ok(())
    }

    /// These fire only in their turn in the wake index, so that they keep their order across addresses when overdue.
    pub(in crate::engine) fn fire_gateway_timers(&mut self, up_to: Mono) -> Result<()> {
        loop {
            self.fire_event_timers()?;
            let due = self.earliest(|due| if let Due::Gateway(at) = due { (at <= up_to).then_some(at) } else { None });
            let Some(at) = due else { return Ok(()) };
            self.fire(at)?;
        }
    }

    /// The gateway time at which a timer fires if no reading comes first.
    fn deadline(&mut self, due: Due) -> Result<Option<Mono>> {
        let meta = &*self.runtime.meta;
        Ok(match (due, &self.time_source) {
            (Due::Gateway(at), _) => Some(at),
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

    /// Fires all that event time has made due, and returns the next deadline.
    pub(in crate::engine) fn fire_timers(&mut self) -> Result<Option<Mono>> {
        self.fire_event_timers()?;
        if self.runtime.options.has_clock { self.fire_overdue_timers() } else { Ok(None) }
    }

    fn fire_overdue_timers(&mut self) -> Result<Option<Mono>> {
        loop {
            let (mut next, mut overdue) = (None::<Mono>, None::<(Mono, EventTime, usize)>);
            for at in 0..self.timers().len() {
                let due = self.timers()[at].1;
                let Some(deadline) = self.deadline(due)? else { continue };
                next = Mono::sooner(next, Some(deadline));
                let rank = |(deadline, time, at): (Mono, EventTime, usize)| (deadline, time, &self.timers()[at].0);
                if let Some(time) = due.event_time().filter(|_| deadline <= self.runtime.now())
                    && overdue.is_none_or(|other| rank((deadline, time, at)) < rank(other))
                {
                    overdue = Some((deadline, time, at));
                }
            }
            let Some((.., at)) = overdue else { return Ok(next) };
            self.fire(at)?;
            self.fire_event_timers()?;
        }
    }
}

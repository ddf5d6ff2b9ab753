//! A rule's side of revisions: whether it can have one, and asking for it.

use super::super::Runtime;
use super::super::context::{Context, TimeSource};
use super::super::device::DeviceHandle;
use super::{Stale, StaleKey};
use crate::engine::catalog::Rule;
use crate::engine::schema::{Basis, Bounds, Ended, EpochEnd, Fact, IDLE, PastKind, Scope, Stretch};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::Result;
use crate::storage::history::Coverage;

/// How many digests of sent windows a row keeps.
const MAX_SENT: usize = 256;
/// An alarm waits this long at most for the rest of an upload.
const LONGEST_PATIENCE: Span = Span::HOUR;

impl Runtime<'_> {
    fn scope_at_device(&self, rule: &Rule, handle: &DeviceHandle) -> Scope {
        let device = &handle.device;
        let gateway = self.meta.clock.lead();
        let skew = device.clock.skew(self.now(), gateway).filter(|_| device.basis == Some(Basis::Own));
        let lead = (gateway + skew.unwrap_or_default()).max(device.projection);
        self.scope(rule, device.epoch, 0, lead)
    }

    pub(super) fn scope(&self, rule: &Rule, key_epoch: i64, era: u32, lead: Span) -> Scope {
        let eras = era.max(rule.succession.map_or(0, |(era, _)| era))..u32::MAX;
        let lead = lead.max(self.meta.clock.lead());
        Scope { key_epoch, generation: rule.generation, eras, lead, ended: None, recut: None }
    }

    /// Whether every rule of the chain up to this one can be run again.
    pub(in crate::engine) fn can_run_again(&self, rule: &Rule) -> bool {
        let keeps_state = |rule: &Rule| self.meta.stateful.contains(&rule.id);
        rule.is_repeatable && !self.catalog.chain_of(rule).any(keeps_state)
    }

    /// Whether the windows that hold an input of this time can be worked out again in full.
    fn can_revise(&self, rule: &Rule, scope: &Scope, time: EventTime) -> bool {
        let Some(complete_from) = scope.complete_from(self.meta.history) else { return false };
        let Some(reach) = rule.operator.reach() else {
            return self.can_run_again(rule) && (!rule.spec.kind.has_lags() || time >= complete_from);
        };
        // The rule before has counted the rise up to its end, and a reading from its time would count that again.
        let is_in_succession =
            |(_, since): (u32, Mono)| Mono(scope.key_epoch) > since || time >= since.shown_with(scope.lead);
        self.can_run_again(rule)
            && self.catalog.first_input(rule, time) >= complete_from
            && (reach.series.is_none() || rule.succession.is_none_or(is_in_succession))
    }

    /// Whether a window can take a reading while the outbox is full, and be sent from the history later.
    pub(in crate::engine::runtime) fn can_send_later(
        &self,
        rule: &Rule,
        handle: &DeviceHandle,
        time: EventTime,
    ) -> bool {
        let mut scope = self.scope_at_device(rule, handle);
        if !rule.spec.is_per_device() {
            scope.key_epoch = i64::MIN;
        }
        let is_unsynced = handle.device.basis != Some(Basis::Own) && self.meta.clock.unsynced_period().is_some();
        rule.takes_late
            && rule.operator.reach().is_some_and(|reach| !(is_unsynced && reach.is_session()))
            && self.can_revise(rule, &scope, time)
    }
}

impl Context<'_, '_> {
    pub(super) fn scope(&self) -> Scope {
        match &self.time_source {
            TimeSource::Device(handle) => self.runtime.scope_at_device(self.rule, handle),
            TimeSource::Group(group) => {
                self.runtime.scope(self.rule, group.epoch, group.era, group.highest.lead_over(self.now()))
            }
            TimeSource::Nothing => self.runtime.scope(self.rule, 0, 0, Span(i64::MIN)),
        }
    }

    fn stale_key(&self) -> StaleKey<'_> {
        StaleKey { rule: self.rule.id, owner: self.owner, epoch: self.epoch() }
    }

    pub fn can_revise(&self, time: EventTime) -> bool {
        // The oldest part of the history goes when all of it is older than `keep`, so the history reaches a little
        // further.
        let keep = self.runtime.meta.history_keep;
        self.rule.takes_late && self.highest() - time <= keep + keep / 8 && self.can_follow_revision(time)
    }

    pub fn can_follow_revision(&self, time: EventTime) -> bool {
        // A session is moved when the clock is set, and a revision could not follow it.
        let is_movable =
            self.rule.operator.reach().is_some_and(|reach| reach.is_session()) && self.unsynced_period().is_some();
        self.rule.follows_revisions
            && self.runtime.meta.history != Coverage::Off
            && !is_movable
            && self.runtime.can_revise(self.rule, &self.scope(), time)
    }

    pub fn is_warming_up(&self) -> bool {
        self.runtime.meta.is_warming_up
    }

    /// Notes that the function has used state, timers or messages, so that it can't be run again.
    pub fn note_state(&mut self) {
        if self.has_followers() && !self.runtime.meta.stateful.contains(&self.rule.id) {
            self.runtime.meta.stateful.push(self.rule.id);
        }
    }

    /// Taints the windows that start by this time.
    pub fn taint(&mut self, until: EventTime) {
        if self.instance.tainted_until < Some(until) {
            self.instance.tainted_until = Some(until);
        }
    }

    pub fn is_tainted(&self, start: EventTime) -> bool {
        Some(start) <= self.instance.tainted_until
    }

    /// Whether a window is left to a revision, because the outbox has no room for it.
    pub fn sends_later(&self, bounds: Bounds) -> bool {
        let meta = &*self.runtime.meta;
        meta.withheld.is_some()
            && meta.availability.is_outbox_full
            && self.rule.operator.reach().is_some_and(|reach| self.can_revise(reach.anchor(bounds)))
    }

    /// The number of a window's next record, which is above that of any that a revision has sent of it.
    pub fn number_revision(&mut self, start: EventTime, next: u64) -> u64 {
        let highest = self.runtime.meta.revision;
        let number = if self.is_tainted(start) && self.instance.is_revised { highest + 1 } else { next };
        self.runtime.meta.revision = highest.max(number);
        number
    }

    /// The last window that has fired, or has been sent as an idle pane.
    pub(super) fn horizon(&self) -> EventTime {
        let first_unsent = self.timer(IDLE).and_then(|due| due.event_time()).unwrap_or(EventTime::MAX);
        let last_filled = self.rule.operator.reach().map_or(EventTime::MIN, |reach| reach.last_window(self.highest()));
        self.watermark.max((first_unsent - Span::MILLI).min(self.present().max(last_filled)))
    }

    fn mark(&mut self, stretch: Stretch, change: impl FnOnce(&mut Stale)) -> Result<()> {
        let key = self.stale_key().key();
        let scope = self.scope();
        let now = self.now();
        let mut stale = self.runtime.state.lease_or(&key, || Stale::new(scope.clone()))?;
        stale.scope.lead = stale.scope.lead.max(scope.lead);
        stale.gathering.get_or_insert((now, now)).1 = now;
        stretch.add_to(&mut stale.waiting, 0, self.rule.operator.reach().map_or(Span::HOUR, |reach| reach.size()));
        change(&mut stale);
        self.runtime.close_stale(&key, stale)
    }

    /// Marks the windows that an input has changed. `is_reading` says that they have never had it.
    pub fn mark_input(&mut self, time: EventTime, is_reading: bool) -> Result<()> {
        let horizon = if self.instance.tainted_until.is_some() { self.horizon() } else { self.watermark };
        // A revised input makes no live session that would be sent in its time.
        let gap = self.rule.operator.reach().and_then(|reach| reach.gap()).filter(|_| !is_reading);
        let horizon = gap.map_or(horizon, |gap| horizon.max(time + gap - Span::MILLI));
        let new_until = if is_reading { self.watermark } else { EventTime::MIN };
        let stretch = Stretch {
            spreads: true,
            readings: is_reading.into(),
            new_until,
            ..Stretch::of_windows((time, time), horizon)
        };
        self.mark(stretch, |_| {})
    }

    /// Marks a window that may be wrong as the live state has it. `sent` is its digest, if it has just gone out.
    pub fn mark_window(&mut self, bounds: Bounds, sent: Option<u64>, is_early: bool) -> Result<()> {
        let last = bounds.1 - Span::MILLI;
        let within = self.rule.operator.reach().map_or(last, |reach| reach.anchor(bounds));
        let horizon = if is_early { self.watermark } else { last };
        self.mark(Stretch { is_early, ..Stretch::of_windows((within, within), horizon) }, |stale| {
            stale.sent.retain(|(other, _)| *other != bounds);
            stale.sent.extend(sent.filter(|_| stale.sent.len() < MAX_SENT).map(|digest| (bounds, digest)));
        })?;
        // The followers may have been given a wrong figure.
        if !is_early {
            self.is_revising = false;
            self.pass_revised(last);
        }
        Ok(())
    }

    /// Has an alarm look for an excursion around an input that came out of order.
    pub fn mark_for_alarm(&mut self, time: EventTime) -> Result<()> {
        if !self.can_revise(time) {
            return Ok(());
        }
        let period = if let TimeSource::Device(handle) = self.time_source {
            handle.device.clock.period
        } else {
            Span::MINUTE * 5
        };
        let at = self.now() + (period * 3).clamp(super::PAUSE * 2, LONGEST_PATIENCE);
        let stretch = Stretch { readings: 1, ..Stretch::of_windows((time, time), EventTime::MAX) };
        self.mark(stretch, |stale| stale.look_again(Stretch { looks: 1, ..stretch }, at))
    }

    /// Has the result of a late input worked out from the history, and sent.
    pub fn mark_for_result(&mut self, time: EventTime) -> Result<()> {
        self.runtime.note(&PastKind::Owed.of(self.rule, self.owner).number(self.epoch()).number(time.0), Fact::Owed)?;
        self.mark(Stretch { readings: 1, ..Stretch::of_windows((time, time), EventTime::MAX) }, |_| {})
    }

    /// Closes the epoch for the work that is left of it, and for later backfills.
    pub(in crate::engine::runtime) fn end_scope(&mut self, why: EpochEnd, present: EventTime) -> Result<()> {
        if self.instance.tainted_until.is_some() {
            self.instance.tainted_until = None;
            self.instance.is_revised = false;
        }
        if self.runtime.meta.history == Coverage::Off {
            return Ok(());
        }
        let end = |runtime: &mut Runtime, scope: &mut Scope| {
            scope.ended = Some(Ended { why, present });
            scope.eras.end = runtime.begin_era();
        };
        if matches!(self.time_source, TimeSource::Group(_)) && self.rule.operator.reach().is_some() {
            let mut scope = self.scope();
            end(self.runtime, &mut scope);
            self.runtime.note_group_epoch(self.rule, self.owner, scope)?;
        }
        let key = self.stale_key().key();
        let Some(mut stale) = self.runtime.state.lease::<Stale>(&key)? else { return Ok(()) };
        end(self.runtime, &mut stale.scope);
        stale.stop_waiting(Mono::MAX);
        // The followers' epoch will have ended too by the time that the windows are revised.
        if let Some(reach) = self.rule.operator.reach() {
            for stretch in stale.due.iter().filter(|stretch| stretch.spreads) {
                let last = reach.last_window(stretch.last).min(stretch.horizon);
                let times = std::iter::successors(Some(reach.first_window(stretch.first)), |time| {
                    Some(reach.first_window(*time + Span::MILLI).max(*time + (last - stretch.first) / 1000))
                });
                for time in times.take_while(|time| *time < last).chain([last]) {
                    self.pass_revised(time);
                }
            }
        }
        self.runtime.close_stale(&key, stale)
    }
}

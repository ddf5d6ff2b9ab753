//! Marks a rule's windows at every key: for a backfill, and when the gateway's clock has been set.
//!
//! The windows go out in the epochs that their readings had, so that they replace what upstream has.

use super::super::Runtime;
use super::super::address::Owner;
use super::{Stale, StaleKey};
use crate::engine::catalog::Rule;
use crate::engine::schema::{Ended, EpochEnd, FoundKey, Recut, RuleId, Scope, Stretch};
use crate::model::time::{EventTime, Span};
use crate::storage::Result;
use crate::storage::history::Coverage;

const ENDED_LONG_AGO: Option<Ended> = Some(Ended { why: EpochEnd::NewClock, present: EventTime::MIN });

impl<'w> Runtime<'w> {
    fn search(&mut self, rule: &Rule, stretch: Stretch, recut: Option<Recut>) -> Result<()> {
        let epoch = recut.map_or(-1, |recut| recut.period.0.into());
        let key = StaleKey { rule: rule.id, owner: Owner { source: None, name: "" }, epoch }.key();
        let scope = Scope { recut, ..self.scope(rule, i64::MIN, 0, Span(i64::MIN)) };
        let mut stale = self.state.lease_or(&key, || Stale::new(scope))?;
        stale.make_due(stretch);
        self.close_stale(&key, stale)
    }

    pub(in crate::engine) fn backfill(&mut self, rule: RuleId, from: EventTime, to: EventTime) -> Result<()> {
        let stretch = Stretch { is_backfill: true, ..Stretch::of_windows((from, to - Span::MILLI), EventTime::MAX) };
        self.search(self.catalog.rule(rule)?, stretch, None)
    }

    /// The rules whose windows can be cut again from the history, now that the times of a period have turned out to be
    /// off.
    pub(in crate::engine) fn rules_to_recut(&self, recut: Recut) -> Vec<&'w Rule> {
        let clock = &self.meta.clock;
        let Some(began) = clock.start_of(recut.period).filter(|_| recut.step != Span::ZERO) else { return Vec::new() };
        let is_in_history = matches!(self.meta.history, Coverage::After(missing) if missing < began);
        let can_recut = |rule: &&Rule| {
            let is_grid = rule.operator.reach().is_some_and(|reach| !reach.is_session());
            let is_unchanged = rule.succession.is_none_or(|(_, since)| since <= began);
            is_grid && is_unchanged && rule.takes_late && !rule.retired && self.can_run_again(rule)
        };

        self.catalog.rules.iter().filter(|_| is_in_history).filter(can_recut).collect()
    }

    pub(in crate::engine) fn recut(&mut self, recut: Recut) -> Result<()> {
        let rules = self.rules_to_recut(recut);
        if !rules.is_empty() {
            self.note_recut(Recut { sent_until: EventTime::MIN, ..recut })?;
        }
        let everything = Stretch::of_windows((EventTime::MIN, EventTime::MAX), EventTime::MAX);
        rules.into_iter().try_for_each(|rule| self.search(rule, everything, Some(recut)))
    }

    /// Marks each epoch of a key in which it has the readings that were found.
    pub(super) fn mark_found(&mut self, rule: &'w Rule, found: FoundKey, asked: Stretch) -> Result<()> {
        let owner = Owner { source: found.source, name: &found.name };
        // Windows without readings may lie at the ends, if a value holds or a rise is shared.
        let times = match found.recut {
            Some(recut) => (found.times.0.max(asked.first), found.times.1.max(recut.ends).min(asked.last)),
            None => (asked.first, asked.last),
        };
        let lateness = rule.operator.reach().map_or(Span::ZERO, |reach| reach.lateness);
        let live = self.with_instance(rule, owner, |context| {
            let scope = context.scope();
            if !context.has_event_time()
                || found.recut.is_some()
                || owner.source.is_some() && scope.key_epoch != found.epoch
            {
                return Ok(None);
            }
            if !rule.takes_late {
                return Ok(Some((scope, context.watermark - lateness)));
            }
            // An open window lacks the readings from before its rule was added.
            context.taint(times.1.min(context.highest()));
            Ok(Some((scope, context.horizon())))
        })?;

        let mut scopes = match owner.source {
            Some(_) => self.device_epochs(rule, found.epoch, live.as_ref().map(|(scope, _)| scope)),
            None => self.group_epochs(rule, owner)?,
        };
        match &live {
            Some((scope, _)) => scopes.push(scope.clone()),
            None if owner.source.is_some() => {
                scopes.push(Scope { ended: ENDED_LONG_AGO, ..self.scope(rule, found.epoch, 0, Span(i64::MIN)) })
            }
            None if self.first_era_of(rule, owner)? <= found.eras.1 => scopes.push(self.add_group_epoch(rule, owner)?),
            None => {}
        }
        for mut scope in
            scopes.into_iter().filter(|scope| scope.eras.start <= found.eras.1 && found.eras.0 < scope.eras.end)
        {
            if scope.generation != rule.generation && !self.catalog.can_stand_in(rule, scope.generation) {
                continue;
            }
            let horizon =
                live.as_ref().filter(|_| scope.ended.is_none()).map_or(EventTime::MAX, |(_, horizon)| *horizon);
            scope.recut = found.recut;
            if let (Some(recut), Some(ended)) = (found.recut, &mut scope.ended) {
                ended.present = recut.ends;
            }
            let key = StaleKey { rule: rule.id, owner, epoch: scope.epoch() }.key();
            let mut stale = self.state.lease_or(&key, || Stale::new(scope))?;
            Stretch { first: times.0, last: times.1, horizon, ..asked }.add_to(&mut stale.due, 0, Span(i64::MAX));
            stale.done = None;
            self.close_stale(&key, stale)?;
        }
        Ok(())
    }

    /// The epochs that one epoch of a device has had under the rule's earlier settings.
    fn device_epochs(&self, rule: &Rule, key_epoch: i64, live: Option<&Scope>) -> Vec<Scope> {
        let lead = live.map_or(self.meta.clock.lead(), |scope| scope.lead);
        let formers = self.catalog.formers_of(rule);
        let scope = |(former, eras): (&Rule, _)| Scope {
            key_epoch,
            generation: former.generation,
            eras,
            lead,
            ended: ENDED_LONG_AGO,
            recut: None,
        };
        formers.map(scope).collect()
    }

    /// Gives an epoch to the readings of a group that the rule has never had.
    fn add_group_epoch(&mut self, rule: &Rule, owner: Owner) -> Result<Scope> {
        let first_era = self.first_era_of(rule, owner)?;
        let key_epoch = super::super::device::new_epoch(None, self.now() - Span::SECOND);
        let mut scope = Scope { ended: ENDED_LONG_AGO, ..self.scope(rule, key_epoch, first_era, Span(i64::MIN)) };
        scope.eras.end = self.begin_era();
        self.note_group_epoch(rule, owner, scope.clone())?;
        Ok(scope)
    }
}

//! Works out stale results again from the history.
//!
//! A *job* takes one stretch of one key. It runs the rule, and the rules before it in its chain, on a *shadow*: a
//! scratch state that gets the key's readings in the order of their times. So a revision is made by the same code as a
//! live result.
//!
//! What a job finds depends on the history, which a recovery can't reproduce. So a job changes no state, and its
//! findings are steps of the journal. After a restart it begins again, behind the last window that it sent.

mod alarms;
mod job;
mod lags;
mod reader;
mod run;
mod search;
mod tracks;
mod warm_up;
mod windows;

pub(super) use job::Job;

use super::catalog::{Catalog, Rule};
use super::journal::Step;
use super::runtime::operator::KnownSeries;
use super::runtime::stale::{self, StaleKey};
use super::schema::{
    Device, Finding, Group, RareStep, Recut, RowPart, Scope, SourceId, Stale, Stretch, Sweep, SweepKind,
};
use super::{Engine, EngineState};
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::history::Coverage;
use crate::storage::{Key, Peek, Result, Rows};
use crate::util::readable;

/// All that a job needs, apart from the history.
struct Task {
    /// The rule, which is the last, and the rules before it.
    chain: Catalog,
    /// The settings that the rule had in the scope's epoch, if those were others.
    former: Option<Catalog>,
    source: Option<SourceId>,
    name: String,
    scope: Scope,
    stretch: Stretch,
    done: Option<EventTime>,
    has_followers: bool,
    /// The first era of the rule's present settings, or of the former ones.
    first_era: u32,
    /// The live series of the chain's first rule.
    known: Vec<KnownSeries>,
    /// The key's live watermark.
    reached: EventTime,
    /// For a search: the periods that were cut again.
    recuts: Vec<Recut>,
}

/// The times of a backfill, or why it can't be made.
pub type Backfill = std::result::Result<(EventTime, EventTime), BackfillError>;

#[derive(Debug, thiserror::Error)]
pub enum BackfillError {
    #[error("only windows and queries with a window can be backfilled, and none is called {0:?}")]
    NoSuchWindow(String),
    #[error("the history is off; set `keep` under [history]")]
    NoHistory,
    #[error("the history is whole only from {}", readable::time(.0.0))]
    TooOld(EventTime),
    #[error("its input comes through a function that keeps state, which can't be run again")]
    NotRepeatable,
    #[error(
        "until {} the rule had windows that the present ones can't replace. Begin after that, or give the rule a new name",
        readable::time(.0.0)
    )]
    OtherWindows(EventTime),
}

impl Engine {
    /// Whether [`revise`](Self::revise) may have something to do.
    #[inline]
    pub fn has_revisions(&self) -> bool {
        let meta = &self.state.meta;
        (!meta.has_no_due_revision || meta.is_ending) && !meta.availability.is_outbox_full
    }

    /// Whether some stale result is due to be worked out, or waits for room in the outbox.
    pub fn is_revising(&self, rows: &dyn Rows) -> Result<bool> {
        Ok(stale::first_due(rows)?.is_some())
    }

    /// Does a bounded amount of the work on stale results, and returns whether it did any. It waits for no time, but
    /// [`work`](Self::work) comes first.
    #[inline]
    pub fn revise(&mut self, rows: &mut dyn Rows) -> Result<bool> {
        if self.has_revisions() && !self.state.has_immediate_work() { self.state.revise(rows) } else { Ok(false) }
    }

    /// Has a rule's windows between two times worked out from the history. The times may have to be widened.
    pub fn backfill(
        &mut self,
        rows: &mut dyn Rows,
        name: &str,
        (from, to): (EventTime, EventTime),
    ) -> Result<Backfill> {
        self.state.follow_history(rows)?;
        let runtime = self.state.runtime(rows);
        let catalog = runtime.catalog;
        let is_named = |rule: &&Rule| !rule.retired && rule.spec.name == name && rule.operator.reach().is_some();
        let Some(rule) = catalog.rules.iter().find(is_named) else {
            return Ok(Err(BackfillError::NoSuchWindow(name.into())));
        };
        let Coverage::After(missing) = runtime.meta.history else { return Ok(Err(BackfillError::NoHistory)) };
        let reach = if missing == Mono::MIN {
            EventTime::PLAUSIBLE.start
        } else {
            missing.shown_with(runtime.meta.clock.lead())
        };
        if to <= reach {
            return Ok(Err(BackfillError::TooOld(reach)));
        }
        let (from, to) = (from.max(reach), to.min(EventTime::PLAUSIBLE.end));
        if !runtime.can_run_again(rule) {
            return Ok(Err(BackfillError::NotRepeatable));
        }
        let (from, to) = match catalog.common_edges(rule, (from, to), runtime.meta.clock.lead()) {
            Ok(edges) => edges,
            Err(until) => return Ok(Err(BackfillError::OtherWindows(until))),
        };
        let step = RareStep::Backfill(rule.id, from, to);
        self.state.take_now(rows, Step::Rare(step)).map(|()| Ok((from, to)))
    }

    /// Has the windows of an unsynced period cut again, now that its times are known to be off by `step`. Those that
    /// end before `sent_until` may have left the gateway, or without that all so far. Returns the rules whose other
    /// records of that period must be dropped.
    pub fn recut(
        &mut self,
        rows: &mut dyn Rows,
        period: UnsyncedPeriod,
        step: Span,
        sent_until: Option<EventTime>,
    ) -> Result<Vec<String>> {
        let clock = &self.state.meta.clock;
        let ends = clock.end_of(period);
        // The windows that were open at the step are closed after it.
        let has_just_ended = ends >= clock.wall().as_event_time();
        let sent_until = sent_until.unwrap_or(if has_just_ended { ends - step } else { EventTime::MAX });
        let recut = Recut { period, step, sent_until, ends };
        let rules =
            Vec::from_iter(self.state.runtime(rows).rules_to_recut(recut).iter().map(|rule| rule.spec.name.clone()));
        if !rules.is_empty() {
            self.state.take_now(rows, Step::Rare(RareStep::Recut(recut)))?;
        }
        Ok(rules)
    }
}

impl EngineState {
    /// Lets the state know how much the history has.
    #[inline(always)]
    pub(super) fn follow_history(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let now = self.meta.clock.mono();
        let (coverage, keep) =
            rows.history().map(|history| (history.coverage(now), history.keep())).unwrap_or_default();
        if (coverage, keep) == (self.meta.history, self.meta.history_keep) {
            return Ok(());
        }
        self.take_now(rows, Step::Rare(RareStep::History(coverage, keep)))
    }

    #[inline(never)]
    fn revise(&mut self, rows: &mut dyn Rows) -> Result<bool> {
        self.follow_history(rows)?;
        let next = match &self.job {
            Some(job) => Some(job.key().clone()),
            None => stale::first_due(rows)?,
        };
        let Some(key) = next else {
            self.meta.has_no_due_revision = true;
            return self.go_on_ending(rows);
        };
        let work = Peek { cache: &self.cache, rows }
            .read(&key, |stale: &Stale| Some((stale.scope.clone(), *stale.due.first()?, stale.done)))?
            .flatten();
        let mut finding = Some(Finding::Done { is_short: true });
        let job = self.job.take();
        if let Some((scope, stretch, done)) = work {
            let is_same = |job: &Job| job.is_for(&key, &scope, &stretch);
            let job = match job.filter(is_same) {
                Some(job) => Some(job),
                None => self.task(rows, &key, scope, stretch, done)?.map(|task| Job::new(key.clone(), task)),
            };
            if let (Some(mut job), Some(history)) = (job, rows.history()) {
                finding = job.advance(history, self.meta.history)?;
                self.job = Some(job).filter(|_| !matches!(finding, Some(Finding::Done { .. })));
            }
        }
        if let Some(finding) = finding {
            self.take_now(rows, Step::Rare(RareStep::Revised(key, finding)))?;
        }
        Ok(true)
    }

    /// At the end of the input, nothing waits. The keys expire once the revisions so far have reached the ends of their
    /// chains.
    fn go_on_ending(&mut self, rows: &mut dyn Rows) -> Result<bool> {
        if !self.meta.is_ending {
            return Ok(false);
        }
        if self.runtime(rows).hasten_first_stale()? {
            return Ok(true);
        }
        let has_keys = !std::mem::replace(&mut self.has_expired_all, true);
        self.meta.sweep = has_keys.then(|| Sweep::new(SweepKind::ExpireAll { round: 0 }));
        Ok(has_keys)
    }

    /// Absent if the rule can no longer be run again.
    fn task(
        &self,
        rows: &dyn Rows,
        key: &Key,
        scope: Scope,
        stretch: Stretch,
        done: Option<EventTime>,
    ) -> Result<Option<Task>> {
        let about = StaleKey::of(key)?;
        let StaleKey { owner, .. } = about;
        let rule = self.catalog.rule(about.rule)?;
        let Some(head) = self.catalog.chain_of(rule).last().filter(|_| rule.is_repeatable) else { return Ok(None) };
        let former =
            self.catalog.formers_of(rule).find(|(former, _)| former.generation == scope.generation && !rule.retired);
        let former = former.map(|(former, _)| former);

        let peek = Peek { cache: &self.cache, rows };
        let instance = owner.instance(head.id);
        let reached = match owner.source {
            _ if scope.ended.is_some() => None,
            Some(_) => peek.read(&owner.device(), |device: &Device| device.watermark_now(&self.meta.clock))?,
            None => peek.read(&instance.part(RowPart::Group), |group: &Group| group.watermark)?,
        };
        Ok(Some(Task {
            chain: self.catalog.of_chain(rule),
            former: former.filter(|former| former.spec.from.is_none()).map(|former| self.catalog.of_chain(former)),
            source: owner.source,
            name: owner.name.into(),
            has_followers: !rule.followers.is_empty(),
            first_era: former.unwrap_or(rule).succession.map_or(0, |(era, _)| era),
            known: head.operator.known_series(&peek, &instance.part(RowPart::State))?,
            reached: reached.unwrap_or(EventTime::MAX),
            recuts: if about.is_search() && rule.takes_late { stale::recuts(rows)? } else { Vec::new() },
            scope,
            stretch,
            done,
        }))
    }

    /// Drops the retired rules, unless they still have keys to visit or windows to revise.
    pub(super) fn drop_retired(&mut self, rows: &mut dyn Rows) -> Result<()> {
        if !self.catalog.has_retired() || self.meta.sweep.is_some() {
            return Ok(());
        }
        for rule in self.catalog.rules.iter().filter(|rule| rule.retired) {
            if stale::has_work(rows, rule.id)? {
                return Ok(());
            }
        }
        self.catalog.drop_retired(rows)?;
        self.meta.stateful.retain(|id| self.catalog.rule(*id).is_ok());
        Ok(())
    }
}

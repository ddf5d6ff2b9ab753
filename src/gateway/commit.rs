//! When to commit, and the commit itself.

use super::Gateway;
use super::durable::Durable;
use crate::model::time::{Moment, Mono};
use crate::storage::{Result, Scope};

impl Gateway {
    /// Commits whatever has changed, without waiting.
    pub fn commit_now(&mut self) -> Result<()> {
        let outcome = self.commit_if_changed(self.now);
        self.survive(outcome)
    }

    /// Makes the last checkpoint, so that the next start has no log to apply. During a storage fault, this only
    /// commits.
    pub fn close(&mut self) -> Result<()> {
        self.commit_now()?;
        if self.fault.is_some() {
            return Ok(());
        }
        self.min_scope = Scope::LastCheckpoint;
        let outcome = self.commit_and_ack(self.now);
        self.survive(outcome)
    }

    fn commit_if_changed(&mut self, now: Moment) -> Result<()> {
        self.catch_up(now)?;
        self.count_lost(now)?;
        let has_changes = self.commit_due().is_some() || self.durable.as_ref().is_some_and(Durable::has_changes);
        if has_changes { self.commit() } else { Ok(()) }
    }

    pub(super) fn schedule_commit(&mut self, now: Mono) {
        let Some(durable) = &self.durable else { return };
        let must_enforce_limit = self.is_over_limit() && self.fault.is_none();
        if durable.has_event || must_enforce_limit {
            self.commit_by(now);
        } else if durable.has_changes() {
            self.commit_by(now + self.plan.gateway.commit_interval);
        }
    }

    pub(super) fn commit_by(&mut self, time: Mono) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    pub(super) fn commit_due(&self) -> Option<Mono> {
        if !self.is_open() {
            return None;
        }
        [self.due, self.brokers_due()].into_iter().flatten().min()
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        self.catch_up(self.now)?;
        self.commit_with_deliveries(self.now)
    }

    pub(super) fn commit_with_deliveries(&mut self, now: Moment) -> Result<()> {
        self.record_deliveries(now)?;
        self.commit_and_ack(now)?;
        let is_drain_only = self.fault.is_some();
        for queue in &mut self.sink_queues {
            // In drain-only mode, `record_deliveries` passes over a sink that has replies.
            if is_drain_only && !queue.replies.is_empty() {
                continue;
            }
            queue.note_committed();
        }
        self.delivered = 0;
        self.enforce_outbox_limit(now)
    }

    /// Commits, and sends the acks that the commit releases.
    pub(super) fn commit_and_ack(&mut self, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        for id in &self.owed {
            if let Some(session) = self.connections.get_mut(id).and_then(|connection| connection.session.as_mut()) {
                session.flush(&mut durable.store, now.wall)?;
            }
        }
        let cpu_time = self.host.cpu_time();
        let due_scope = match self.fault {
            None => durable.due_scope(cpu_time)?,
            // A full disk has no room for more than the log.
            Some(_) if durable.store.is_over_memory() => Scope::Checkpoint,
            Some(_) => Scope::Log,
        };
        // An event doesn't wait for a checkpoint, which follows it.
        let is_urgent = durable.has_event && !durable.is_heavy();
        let scope =
            std::mem::replace(&mut self.min_scope, Scope::Log).max(if is_urgent { Scope::Log } else { due_scope });
        durable.commit(scope, cpu_time)?;
        if scope < due_scope {
            self.min_scope = due_scope;
        }
        self.committed = durable.store.commits();
        for source in &mut self.sources {
            source.unsaved = 0;
        }
        self.due = (scope < due_scope).then_some(now.mono);
        let done = self.host.now().mono;
        self.answer(now.mono, done);
        Ok(())
    }
}

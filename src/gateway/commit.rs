//! When to commit, and the commit itself.

use super::Gateway;
use super::durable::Durable;
use crate::model::time::{Moment, Mono};
use crate::storage::Result;

impl Gateway {
    /// Commits whatever has changed, without waiting.
    pub fn commit_now(&mut self) -> Result<()> {
        let now = self.host.now();
        let outcome = self.commit_if_changed(now);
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
        let now = self.host.now();
        self.catch_up(now)?;
        self.commit_with_deliveries(now)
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
        let is_more_unwanted = durable.commit(self.fault.is_none())?;
        self.committed = durable.store.commits();
        for source in &mut self.sources {
            source.unsaved = 0;
        }
        self.due = is_more_unwanted.then_some(now.mono);
        let done = self.host.now().mono;
        self.answer(now.mono, done);
        Ok(())
    }
}

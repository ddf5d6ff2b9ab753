//! Changes the plan of a running gateway. State is reconciled as at a start, but unchanged sources and sinks stay
//! connected.

use super::ingress::intake::SourceState;
use super::outbox::sink_queue::SinkQueue;
use super::{ConnectionId, Gateway};
use crate::engine::Input;
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::storage::{Result, Scope};

/// For each source and sink of a new plan, its index in the old plan, if its task can keep running.
#[derive(Clone, Default)]
pub struct KeptTasks {
    pub sources: Vec<Option<usize>>,
    pub sinks: Vec<Option<usize>>,
}

impl KeptTasks {
    pub(crate) fn between(old: &Plan, new: &Plan) -> KeptTasks {
        KeptTasks {
            sources: new.sources.iter().map(|new| old.sources.iter().position(|old| old.connects_like(new))).collect(),
            sinks: new.sinks.iter().map(|new| old.sinks.iter().position(|old| old == new)).collect(),
        }
    }
}

impl Gateway {
    /// Returns `None` during a storage fault, and then the old plan stays. Earlier actions must have been taken.
    pub fn reload(&mut self, plan: Plan) -> Result<Option<KeptTasks>> {
        let kept = KeptTasks::between(&self.plan, &plan);
        let now = self.now;
        if self.fault.is_none() {
            let outcome = self.commit_before_reload(now);
            self.survive(outcome)?;
        }
        if self.fault.is_some() {
            return Ok(None);
        }
        let ended = self.end_sources(&kept, now);
        self.survive(ended)?;
        self.renumber_sources(&kept);
        self.renumber_sinks(&kept, &plan);
        for connection in self.connections.values_mut() {
            connection.pacer.set_interval(plan.gateway.commit_interval);
        }
        self.plan = plan;
        if let Some(observer) = &self.observer {
            observer.replan(&self.plan);
        }
        let adopted = self.adopt_plan(&kept, now);
        self.survive(adopted)?;
        Ok(Some(kept))
    }

    fn commit_before_reload(&mut self, now: Moment) -> Result<()> {
        self.catch_up(now)?;
        self.count_lost(now)?;
        self.commit_with_deliveries(now)
    }

    /// Gives the kept sources their indices in the new plan, and forgets the other sources.
    fn renumber_sources(&mut self, kept: &KeptTasks) {
        // Returns whether the source is kept.
        let renumber = |source: &mut usize| {
            let Some(new_index) = kept.sources.iter().position(|old| *old == Some(*source)) else { return false };
            *source = new_index;
            true
        };
        self.connections.retain(|_, connection| renumber(&mut connection.peer.source));
        self.dropped.retain(|_, source| renumber(source));
        let sources = kept.sources.iter().map(|old_index| match old_index {
            Some(index) => std::mem::take(&mut self.sources[*index]),
            None => SourceState { is_new: true, ..SourceState::default() },
        });
        self.sources = sources.collect();
    }

    fn renumber_sinks(&mut self, kept: &KeptTasks, plan: &Plan) {
        let queues = kept.sinks.iter().zip(&plan.sinks).map(|(old_index, sink)| match old_index {
            Some(index) => std::mem::take(&mut self.sink_queues[*index]),
            None => SinkQueue::new(sink),
        });
        self.sink_queues = queues.collect();
    }

    fn end_sources(&mut self, kept: &KeptTasks, now: Moment) -> Result<()> {
        let is_ended = |source: &usize| !kept.sources.contains(&Some(*source));
        let connections = self.connections.iter().filter(|(_, connection)| is_ended(&connection.peer.source));
        let ids: Vec<ConnectionId> = connections.map(|(id, _)| *id).collect();
        // Every connection is closed, even if the disk fails on the way. The first error is returned.
        let mut outcome = Ok(());
        for id in ids {
            let closed = self.drop_connection(id, now);
            outcome = outcome.and(closed);
        }
        outcome?;
        for source in (0..self.sources.len()).filter(is_ended) {
            self.tell(now, Input::SourceDown { source })?;
        }
        Ok(())
    }

    fn adopt_plan(&mut self, kept: &KeptTasks, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        // The cursors are measured against committed records only.
        durable.commit(Scope::Log, self.host.cpu_time())?;
        self.committed = durable.store.commits();
        // An input now would make the engine end the changed rules in one go, with all their records in memory.
        durable.replan(&self.plan, &kept.sources)?;
        // A recovery judges the records in the log by the sinks of its last commit.
        self.min_scope = Scope::Checkpoint;
        self.commit_by(now.mono);
        Ok(())
    }

    /// Tells the engine, once it has caught up, which of the sources that a reload added are not up yet.
    pub(super) fn introduce_sources(&mut self, now: Moment) -> Result<()> {
        for source in 0..self.sources.len() {
            if std::mem::take(&mut self.sources[source].is_new) && !self.sources[source].up {
                self.tell(now, Input::SourceDown { source })?;
            }
        }
        Ok(())
    }
}

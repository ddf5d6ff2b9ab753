//! Changes the plan of a running gateway. State is reconciled as at a start, but what is unchanged stays connected.

use super::ingress::intake::SourceState;
use super::outbox::sink_queue::SinkQueue;
use super::{ConnectionId, Gateway};
use crate::engine::Input;
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::storage::Result;

/// For each source and sink of a new plan, its place in the old one, if its task can go on.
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
    /// Absent if the disk is in trouble, and then the old plan goes on. Earlier actions must have been taken.
    pub fn reload(&mut self, plan: Plan) -> Result<Option<KeptTasks>> {
        let (kept, now) = (KeptTasks::between(&self.plan, &plan), self.host.now());
        if self.fault.is_none() {
            let outcome =
                self.catch_up(now).and_then(|()| self.count_lost(now)).and_then(|()| self.commit_with_deliveries(now));
            self.survive(outcome)?;
        }
        if self.fault.is_some() {
            return Ok(None);
        }
        let ended = self.end_sources(&kept, now);
        self.survive(ended)?;
        let moved = |old: usize| kept.sources.iter().position(|place| *place == Some(old));
        self.connections
            .retain(|_, connection| moved(connection.peer.source).map(|new| connection.peer.source = new).is_some());
        self.connections
            .values_mut()
            .for_each(|connection| connection.pacer.set_interval(plan.gateway.commit_interval));
        self.dropped.retain(|_, source| moved(*source).map(|new| *source = new).is_some());
        let sources = kept.sources.iter().map(|place| place.map(|at| std::mem::take(&mut self.sources[at])));
        self.sources =
            sources.map(|kept| kept.unwrap_or(SourceState { is_new: true, ..SourceState::default() })).collect();
        let sink_queues = kept.sinks.iter().map(|place| place.map(|at| std::mem::take(&mut self.sink_queues[at])));
        self.sink_queues =
            sink_queues.zip(&plan.sinks).map(|(queue, sink)| queue.unwrap_or_else(|| SinkQueue::new(sink))).collect();
        self.plan = plan;
        self.observer.iter().for_each(|observer| observer.replan(&self.plan));
        let adopted = self.adopt_plan(&kept, now);
        self.survive(adopted).map(|()| Some(kept))
    }

    fn end_sources(&mut self, kept: &KeptTasks, now: Moment) -> Result<()> {
        let is_ended = |source: &usize| !kept.sources.contains(&Some(*source));
        let connections = self.connections.iter().filter(|(_, connection)| is_ended(&connection.peer.source));
        // Every link is closed, even if the disk fails on the way.
        let closed = Vec::<ConnectionId>::from_iter(connections.map(|(id, _)| *id))
            .into_iter()
            .map(|id| self.drop_connection(id, now));
        Vec::from_iter(closed).into_iter().collect::<Result<()>>()?;
        (0..self.sources.len()).filter(is_ended).try_for_each(|source| self.tell(now, Input::SourceDown { source }))
    }

    fn adopt_plan(&mut self, kept: &KeptTasks, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        // The cursors are measured against committed records only.
        durable.commit(true)?;
        self.committed = durable.store.commits();
        // An input now would make the engine end the changed rules in one go, with all their records in memory.
        durable.replan(&self.plan, &kept.sources)?;
        self.commit_by(now.mono);
        Ok(())
    }

    /// Once the engine has caught up, it learns that the sources which a reload has brought are not up yet.
    pub(super) fn introduce_sources(&mut self, now: Moment) -> Result<()> {
        for source in 0..self.sources.len() {
            if std::mem::take(&mut self.sources[source].is_new) && !self.sources[source].up {
                self.tell(now, Input::SourceDown { source })?;
            }
        }
        Ok(())
    }
}

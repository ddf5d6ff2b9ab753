//! Changes the plan of a running gateway. State is reconciled as at a start, but what is unchanged stays connected.

use super::feed::Feed;
use super::intake::SourceState;
use super::{Gateway, LinkId};
use crate::engine::Input;
use crate::plan::Plan;
use crate::state::Result;
use crate::time::Moment;

/// For each source and sink of a new plan, its place in the old one, if its task can go on.
#[derive(Clone, Default)]
pub struct Kept {
    pub sources: Vec<Option<usize>>,
    pub sinks: Vec<Option<usize>>,
}

impl Kept {
    pub(crate) fn between(old: &Plan, new: &Plan) -> Kept {
        Kept {
            sources: new.sources.iter().map(|new| old.sources.iter().position(|old| old.connects_like(new))).collect(),
            sinks: new.sinks.iter().map(|new| old.sinks.iter().position(|old| old == new)).collect(),
        }
    }
}

impl Gateway {
    /// Absent if the disk is in trouble, and then the old plan goes on. Earlier actions must have been taken.
    pub fn reload(&mut self, plan: Plan) -> Result<Option<Kept>> {
        let (kept, now) = (Kept::between(&self.plan, &plan), self.host.now());
        if self.trouble.is_none() {
            let outcome =
                self.catch_up(now).and_then(|()| self.count_lost(now)).and_then(|()| self.commit_with_deliveries(now));
            self.survive(outcome)?;
        }
        if self.trouble.is_some() {
            return Ok(None);
        }
        let ended = self.end_sources(&kept, now);
        self.survive(ended)?;
        let moved = |old: usize| kept.sources.iter().position(|place| *place == Some(old));
        self.links.retain(|_, link| moved(link.peer.source).map(|new| link.peer.source = new).is_some());
        self.links.values_mut().for_each(|link| link.pace.set_interval(plan.gateway.commit_interval));
        self.dropped.retain(|_, source| moved(*source).map(|new| *source = new).is_some());
        let sources = kept.sources.iter().map(|place| place.map(|at| std::mem::take(&mut self.sources[at])));
        self.sources =
            sources.map(|kept| kept.unwrap_or(SourceState { is_new: true, ..SourceState::default() })).collect();
        let feeds = kept.sinks.iter().map(|place| place.map(|at| std::mem::take(&mut self.feeds[at])));
        self.feeds = feeds.zip(&plan.sinks).map(|(feed, sink)| feed.unwrap_or_else(|| Feed::new(sink))).collect();
        self.plan = plan;
        self.observer.iter().for_each(|observer| observer.replan(&self.plan));
        let adopted = self.adopt_plan(&kept, now);
        self.survive(adopted).map(|()| Some(kept))
    }

    fn end_sources(&mut self, kept: &Kept, now: Moment) -> Result<()> {
        let is_ended = |source: &usize| !kept.sources.contains(&Some(*source));
        let links = self.links.iter().filter(|(_, link)| is_ended(&link.peer.source));
        // Every link is closed, even if the disk fails on the way.
        let closed = Vec::<LinkId>::from_iter(links.map(|(id, _)| *id)).into_iter().map(|id| self.drop_link(id, now));
        Vec::from_iter(closed).into_iter().collect::<Result<()>>()?;
        (0..self.sources.len()).filter(is_ended).try_for_each(|source| self.tell(now, Input::SourceDown { source }))
    }

    fn adopt_plan(&mut self, kept: &Kept, now: Moment) -> Result<()> {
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

//! Reads the configuration again, and puts it to work.

use super::{Answer, Daemon};
use crate::config;
use crate::gateway::KeptTasks;
use crate::plan::Plan;
use crate::storage::Result;

fn needing_restart(old: &Plan, new: &Plan) -> Vec<&'static str> {
    let settings = [
        ("`id` under [gateway]", old.gateway.id != new.gateway.id),
        ("`state_dir` under [gateway]", old.gateway.state_dir != new.gateway.state_dir),
        ("[status]", old.status != new.status),
    ];
    settings.into_iter().filter_map(|(name, has_changed)| has_changed.then_some(name)).collect()
}

fn differences(old: &Plan, new: &Plan, kept: &KeptTasks) -> String {
    fn compare<'a, T: 'a>(
        (what, renewed): (&str, &str),
        old: &[T],
        new: &[T],
        name: fn(&T) -> &str,
        is_kept: impl Fn(usize) -> bool,
    ) -> Vec<String> {
        let is_among = |all: &[T], one: &T| all.iter().any(|own| name(own) == name(one));
        let begun = new.iter().enumerate().filter(|(at, _)| !is_kept(*at));
        let begun = begun.map(|(_, one)| (one, if is_among(old, one) { renewed } else { "added" }));
        let removed = old.iter().filter(|one| !is_among(new, one)).map(|one| (one, "removed"));
        begun.chain(removed).map(|(one, how)| format!("{how} {what} `{}`", name(one))).collect()
    }
    let all = [
        compare(
            ("source", "reconnected"),
            &old.sources,
            &new.sources,
            |source| &source.name,
            |at| kept.sources[at].is_some(),
        ),
        compare(
            ("rule", "changed"),
            &old.rules,
            &new.rules,
            |rule| &rule.name,
            |at| old.rules.contains(&new.rules[at]),
        ),
        compare(("sink", "changed"), &old.sinks, &new.sinks, |sink| &sink.name, |at| kept.sinks[at].is_some()),
    ];
    all.concat().iter().fold("reloaded the configuration".into(), |told, one| told + "; " + one)
}

impl Daemon {
    fn read_plan(&self) -> Answer<Plan> {
        let (old, path) = (self.gateway.plan(), self.config.as_ref().ok_or("this daemon has no file to read")?);
        let new =
            config::load_with(path, old.registry.clone()).map_err(|error| format!("it has a mistake\n{error}"))?;
        match &needing_restart(old, &new)[..] {
            [] => Ok(new),
            settings => Err(format!("a change of {} takes a restart", settings.join(" or "))),
        }
    }

    pub(super) async fn reload(&mut self) -> Result<Answer<String>> {
        let outcome = match self.read_plan() {
            Ok(plan) => self.adopt(plan).await?,
            Err(reason) => Err(reason),
        };
        Ok(outcome
            .map_err(|reason| format!("the configuration was not reloaded, and the old one goes on: {reason}"))
            .inspect(|told| tracing::info!("{told}"))
            .inspect_err(|told| tracing::error!("{told}")))
    }

    async fn adopt(&mut self, plan: Plan) -> Result<Answer<String>> {
        let kept = KeptTasks::between(self.gateway.plan(), &plan).sources.iter().flatten().count();
        if kept < self.gateway.plan().sources.len() && self.gateway.storage_fault().is_none() {
            self.drain(|_| true).await?;
        }
        // A task that is about to be stopped hands over what it has read, and sends the acks for it.
        for _ in 0..2 {
            self.gateway.commit_now()?;
            self.dispatch();
            tokio::task::yield_now().await;
            if let Ok(queued) = self.inbox.try_recv() {
                self.take(queued)?;
            }
        }
        self.dispatch();
        let old = self.gateway.plan().clone();
        let Some(kept) = self.gateway.reload(plan)? else {
            return Ok(Err("the state can't be stored just now; see `tidegate status`".into()));
        };
        self.dispatch();
        self.tasks.follow(&self.gateway, &kept).await;
        Ok(Ok(differences(&old, self.gateway.plan(), &kept)))
    }
}

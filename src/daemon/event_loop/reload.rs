//! Reads the configuration again, and applies it to the running daemon.

use super::{Answer, Daemon};
use crate::config;
use crate::gateway::KeptTasks;
use crate::plan::{Plan, StatusPlan};
use crate::storage::Result;

/// The settings that have changed, and that a reload can't apply.
fn needing_restart(old: &Plan, new: &Plan) -> Vec<&'static str> {
    let settings = [
        ("`id` under [gateway]", old.gateway.id != new.gateway.id),
        ("`state_dir` under [gateway]", old.gateway.state_dir != new.gateway.state_dir),
        ("`memory_limit` under [gateway]", old.gateway.memory_limit != new.gateway.memory_limit),
        ("[status]", old.status.as_ref().map(StatusPlan::fixed) != new.status.as_ref().map(StatusPlan::fixed)),
    ];
    settings.into_iter().filter_map(|(name, has_changed)| has_changed.then_some(name)).collect()
}

/// Describes the items of one role that were added, renewed or removed. `renewed` is the verb for an item that keeps
/// its name and is not kept as it was. `is_kept` takes an index into `new`.
fn list_changes<T>(
    what: &str,
    renewed: &str,
    old: &[T],
    new: &[T],
    name: fn(&T) -> &str,
    is_kept: impl Fn(usize) -> bool,
) -> Vec<String> {
    let is_among = |items: &[T], item: &T| items.iter().any(|other| name(other) == name(item));
    let describe = |how: &str, item: &T| format!("{how} {what} `{}`", name(item));
    let mut changes = Vec::new();
    for (index, item) in new.iter().enumerate() {
        if !is_kept(index) {
            let how = if is_among(old, item) { renewed } else { "added" };
            changes.push(describe(how, item));
        }
    }
    for item in old {
        if !is_among(new, item) {
            changes.push(describe("removed", item));
        }
    }
    changes
}

fn describe_reload(old: &Plan, new: &Plan, kept: &KeptTasks) -> String {
    let is_source_kept = |index: usize| kept.sources[index].is_some();
    let is_rule_kept = |index: usize| old.rules.contains(&new.rules[index]);
    let is_sink_kept = |index: usize| kept.sinks[index].is_some();
    let changes = [
        list_changes("source", "reconnected", &old.sources, &new.sources, |source| &source.name, is_source_kept),
        list_changes("rule", "changed", &old.rules, &new.rules, |rule| &rule.name, is_rule_kept),
        list_changes("sink", "changed", &old.sinks, &new.sinks, |sink| &sink.name, is_sink_kept),
    ];
    let mut report = String::from("reloaded the configuration");
    for change in changes.iter().flatten() {
        report.push_str("; ");
        report.push_str(change);
    }
    report
}

impl Daemon {
    fn read_plan(&self) -> Answer<Plan> {
        let old = self.gateway.plan();
        let path = self.config.as_ref().ok_or("this daemon has no file to read")?;
        let new = config::load_with(path, old.registry.clone())
            .map_err(|error| format!("it has a mistake: {}", error.reason()))?;
        match &needing_restart(old, &new)[..] {
            [] => Ok(new),
            settings => Err(format!("a change of {} takes a restart", settings.join(" or "))),
        }
    }

    /// The outer error stops the daemon. The inner answer, which is also logged, says what changed or why nothing did.
    pub(super) async fn reload(&mut self) -> Result<Answer<String>> {
        let outcome = match self.read_plan() {
            Ok(plan) => self.apply_plan(plan).await?,
            Err(reason) => Err(reason),
        };
        let outcome =
            outcome.map_err(|reason| format!("the configuration was not reloaded, and the old one goes on: {reason}"));
        match &outcome {
            Ok(told) => tracing::info!("{told}"),
            Err(told) => tracing::error!("{told}"),
        }
        Ok(outcome)
    }

    async fn apply_plan(&mut self, plan: Plan) -> Result<Answer<String>> {
        let kept_sources = KeptTasks::between(self.gateway.plan(), &plan).sources.iter().flatten().count();
        let stops_a_source = kept_sources < self.gateway.plan().sources.len();
        if stops_a_source && self.gateway.storage_fault().is_none() {
            self.drain(|_| true).await?;
        }
        // A task that is about to be stopped hands over what it has read, and sends the acks for it.
        for _ in 0..2 {
            self.gateway.commit_now()?;
            self.dispatch();
            tokio::task::yield_now().await;
            self.handle_all_events()?;
        }
        self.dispatch();
        let old = self.gateway.plan().clone();
        let Some(kept) = self.gateway.reload(plan)? else {
            return Ok(Err("the state can't be stored just now; see `tidegate status`".into()));
        };
        self.dispatch();
        self.tasks.match_plan(&self.gateway, &kept).await;
        Ok(Ok(describe_reload(&old, self.gateway.plan(), &kept)))
    }
}

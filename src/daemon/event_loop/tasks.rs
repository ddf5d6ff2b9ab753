//! The tasks of sources and sinks, in the order of the plan.

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::connector::task::{Condition, EventSender, Health, Task};
use crate::connector::{sink, source};
use crate::gateway::{Event, Gateway, Handover, KeptTasks};

struct RunningTask {
    /// The number that identifies the task in its events. A reload may change the task's index, but not its slot.
    slot: usize,
    health: Health,
    handle: JoinHandle<()>,
    /// The channel for a sink's records. `None` for a source.
    records: Option<mpsc::UnboundedSender<Handover>>,
}

pub(super) struct Tasks {
    events: EventSender,
    sources: Vec<RunningTask>,
    sinks: Vec<RunningTask>,
    /// Gets a message when a task ends by itself, as a sink does if it can never deliver again.
    ended: mpsc::UnboundedSender<()>,
}

impl Tasks {
    pub fn new(events: EventSender, ended: mpsc::UnboundedSender<()>) -> Tasks {
        Tasks { events, sources: Vec::new(), sinks: Vec::new(), ended }
    }

    pub fn have_started(&self) -> bool {
        !self.sources.is_empty()
    }

    /// Spawns `task`. It begins once the `replaced` tasks have stopped and released their ports.
    fn spawn(&self, events: &EventSender, task: Task, replaced: Vec<RunningTask>) -> RunningTask {
        let ended = self.ended.clone();
        let handle = tokio::spawn(async move {
            stop(replaced).await;
            task.await;
            _ = ended.send(());
        });
        RunningTask { slot: events.slot, health: events.health.clone(), handle, records: None }
    }

    fn start_source(&mut self, gateway: &Gateway, index: usize) -> RunningTask {
        let events = self.events.fork();
        self.spawn(&events, source::task(&gateway.plan().sources[index], gateway, events.clone()), Vec::new())
    }

    fn start_sink(&mut self, gateway: &Gateway, index: usize, replaced: Vec<RunningTask>) -> RunningTask {
        let events = self.events.fork();
        let (task, records) = sink::task(&gateway.plan().sinks[index], gateway, events.clone());
        RunningTask { records: Some(records), ..self.spawn(&events, task, replaced) }
    }

    /// Makes the tasks match the gateway's plan. Keeps the tasks that `kept` names, stops the rest, and starts the
    /// tasks that are missing.
    pub async fn match_plan(&mut self, gateway: &Gateway, kept: &KeptTasks) {
        let mut obsolete = Vec::new();
        let mut sources = take_kept(&mut self.sources, &kept.sources, &mut obsolete).into_iter();
        let mut sinks = take_kept(&mut self.sinks, &kept.sinks, &mut obsolete).into_iter();
        stop(obsolete).await;
        for index in 0..gateway.plan().sources.len() {
            let running = sources.next().flatten().unwrap_or_else(|| self.start_source(gateway, index));
            self.sources.push(running);
        }
        for index in 0..gateway.plan().sinks.len() {
            let running = sinks.next().flatten().unwrap_or_else(|| self.start_sink(gateway, index, Vec::new()));
            self.sinks.push(running);
        }
    }

    pub fn restart_sink(&mut self, gateway: &Gateway, index: usize) {
        if index < self.sinks.len() {
            let old = self.sinks.remove(index);
            old.handle.abort();
            let new = self.start_sink(gateway, index, vec![old]);
            self.sinks.insert(index, new);
        }
    }

    /// Replaces the task's slot in `event` with its index in the plan. Returns `None` if the task has been stopped.
    pub fn resolve_slot(&self, mut event: Event) -> Option<Event> {
        let (slot, running) = match &mut event {
            Event::Sink { sink, .. } => (Some(sink), &self.sinks),
            other => (other.source_mut(), &self.sources),
        };
        if let Some(slot) = slot {
            *slot = running.iter().position(|task| task.slot == *slot)?;
        }
        Some(event)
    }

    pub fn hand(&self, index: usize, handover: Handover) {
        if let Some(RunningTask { records: Some(sender), .. }) = self.sinks.get(index) {
            _ = sender.send(handover);
        }
    }

    pub fn source_condition(&self, index: usize) -> Condition {
        self.sources.get(index).map(|task| task.health.get()).unwrap_or_default()
    }

    pub fn sink_condition(&self, index: usize) -> Condition {
        self.sinks.get(index).map(|task| task.health.get()).unwrap_or_default()
    }
}

/// Empties `running`. Returns the task at each old index in `kept`, and adds the other tasks to `obsolete`.
fn take_kept(
    running: &mut Vec<RunningTask>,
    kept: &[Option<usize>],
    obsolete: &mut Vec<RunningTask>,
) -> Vec<Option<RunningTask>> {
    let mut old = Vec::from_iter(running.drain(..).map(Some));
    let new = Vec::from_iter(kept.iter().map(|&old_index| old.get_mut(old_index?)?.take()));
    obsolete.extend(old.into_iter().flatten());
    new
}

async fn stop(tasks: Vec<RunningTask>) {
    for task in &tasks {
        task.handle.abort();
    }
    for task in tasks {
        _ = task.handle.await;
    }
}

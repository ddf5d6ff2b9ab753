//! The tasks of sources and sinks, in the order of the plan.

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::connector::task::{Condition, EventSender, Health, Task};
use crate::connector::{sink, source};
use crate::gateway::{Event, Gateway, KeptTasks, OutboundRecord};

struct Running {
    slot: usize,
    health: Health,
    handle: JoinHandle<()>,
    /// Only a sink has it.
    records: Option<mpsc::UnboundedSender<Vec<OutboundRecord>>>,
}

pub(super) struct Tasks {
    events: EventSender,
    sources: Vec<Running>,
    sinks: Vec<Running>,
    /// Told when a task ends by itself, which a sink does if it can never deliver again.
    ended: mpsc::UnboundedSender<()>,
}

impl Tasks {
    pub fn new(events: EventSender, ended: mpsc::UnboundedSender<()>) -> Tasks {
        Tasks { events, sources: Vec::new(), sinks: Vec::new(), ended }
    }

    pub fn have_started(&self) -> bool {
        !self.sources.is_empty()
    }

    /// It begins once those that it replaces have let go of their ports.
    fn spawn(&self, events: &EventSender, task: Task, replaced: Vec<Running>) -> Running {
        let ended = self.ended.clone();
        let handle = tokio::spawn(async move {
            stop(replaced).await;
            task.await;
            _ = ended.send(());
        });
        Running { slot: events.slot, health: events.health.clone(), handle, records: None }
    }

    fn start_source(&mut self, gateway: &Gateway, place: usize) -> Running {
        let events = self.events.fork();
        self.spawn(&events, source::task(&gateway.plan().sources[place], gateway, events.clone()), Vec::new())
    }

    fn start_sink(&mut self, gateway: &Gateway, place: usize, replaced: Vec<Running>) -> Running {
        let events = self.events.fork();
        let (task, records) = sink::task(&gateway.plan().sinks[place], gateway, events.clone());
        Running { records: Some(records), ..self.spawn(&events, task, replaced) }
    }

    /// Makes the tasks those of the gateway's plan. Those that `kept` doesn't name are started.
    pub async fn follow(&mut self, gateway: &Gateway, kept: &KeptTasks) {
        let mut ended = Vec::new();
        let mut sort_out = |running: &mut Vec<Running>, kept: &[Option<usize>]| {
            let mut old = Vec::from_iter(running.drain(..).map(Some));
            let new = Vec::from_iter(kept.iter().map(|place| old.get_mut((*place)?)?.take()));
            ended.extend(old.into_iter().flatten());
            new.into_iter()
        };
        let (mut sources, mut sinks) =
            (sort_out(&mut self.sources, &kept.sources), sort_out(&mut self.sinks, &kept.sinks));
        stop(ended).await;
        for place in 0..gateway.plan().sources.len() {
            let running = sources.next().flatten().unwrap_or_else(|| self.start_source(gateway, place));
            self.sources.push(running);
        }
        for place in 0..gateway.plan().sinks.len() {
            let running = sinks.next().flatten().unwrap_or_else(|| self.start_sink(gateway, place, Vec::new()));
            self.sinks.push(running);
        }
    }

    pub fn restart_sink(&mut self, gateway: &Gateway, place: usize) {
        if place < self.sinks.len() {
            let old = self.sinks.remove(place);
            old.handle.abort();
            let new = self.start_sink(gateway, place, vec![old]);
            self.sinks.insert(place, new);
        }
    }

    /// Turns a task's slot into its place in the plan. Absent if the task has been stopped since.
    pub fn place(&self, mut event: Event) -> Option<Event> {
        let (slot, running) = match &mut event {
            Event::Sink { sink, .. } => (Some(sink), &self.sinks),
            other => (other.source_mut(), &self.sources),
        };
        if let Some(slot) = slot {
            *slot = running.iter().position(|task| task.slot == *slot)?;
        }
        Some(event)
    }

    pub fn hand(&self, sink: usize, records: Vec<OutboundRecord>) {
        _ = self.sinks.get(sink).and_then(|sink| sink.records.as_ref()).map(|sink| sink.send(records));
    }

    pub fn source_condition(&self, place: usize) -> Condition {
        self.sources.get(place).map(|task| task.health.get()).unwrap_or_default()
    }

    pub fn sink_condition(&self, place: usize) -> Condition {
        self.sinks.get(place).map(|task| task.health.get()).unwrap_or_default()
    }
}

async fn stop(tasks: Vec<Running>) {
    tasks.iter().for_each(|task| task.handle.abort());
    for task in tasks {
        _ = task.handle.await;
    }
}

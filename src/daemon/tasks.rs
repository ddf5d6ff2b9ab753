//! The tasks of sources and sinks, in the order of the plan.

use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::gateway::{Event, Gateway, Kept, Parcel};
use crate::task::{Condition, Health, Hub, Task};
use crate::{sink, source};

struct Running {
    slot: usize,
    health: Health,
    handle: JoinHandle<()>,
    /// Only a sink has it.
    parcels: Option<mpsc::UnboundedSender<Vec<Parcel>>>,
}

pub(super) struct Tasks {
    hub: Hub,
    sources: Vec<Running>,
    sinks: Vec<Running>,
    /// Told when a task ends by itself, which a sink does if it can never deliver again.
    ended: mpsc::UnboundedSender<()>,
}

impl Tasks {
    pub fn new(hub: Hub, ended: mpsc::UnboundedSender<()>) -> Tasks {
        Tasks { hub, sources: Vec::new(), sinks: Vec::new(), ended }
    }

    pub fn have_started(&self) -> bool {
        !self.sources.is_empty()
    }

    /// It begins once those that it replaces have let go of their ports.
    fn spawn(&self, hub: &Hub, task: Task, replaced: Vec<Running>) -> Running {
        let ended = self.ended.clone();
        let handle = tokio::spawn(async move {
            stop(replaced).await;
            task.await;
            _ = ended.send(());
        });
        Running { slot: hub.slot, health: hub.health.clone(), handle, parcels: None }
    }

    fn start_source(&mut self, gateway: &Gateway, place: usize) -> Running {
        let hub = self.hub.fork();
        self.spawn(&hub, source::task(place, &gateway.plan().sources[place], gateway, hub.clone()), Vec::new())
    }

    fn start_sink(&mut self, gateway: &Gateway, place: usize, replaced: Vec<Running>) -> Running {
        let hub = self.hub.fork();
        let (task, parcels) = sink::task(&gateway.plan().sinks[place], gateway, hub.clone());
        Running { parcels: Some(parcels), ..self.spawn(&hub, task, replaced) }
    }

    /// Makes the tasks those of the gateway's plan. Those that `kept` doesn't name are started.
    pub async fn follow(&mut self, gateway: &Gateway, kept: &Kept) {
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

    pub fn hand(&self, sink: usize, parcels: Vec<Parcel>) {
        _ = self.sinks.get(sink).and_then(|sink| sink.parcels.as_ref()).map(|sink| sink.send(parcels));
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

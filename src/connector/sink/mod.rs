//! Sinks. Each sink is a task that delivers the records it is handed, in order, and reports its progress.

mod compose;
pub mod driver;
pub(crate) mod encode;
mod file;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
mod mqtt;
mod names;
#[cfg(feature = "postgres")]
mod postgres;
pub(crate) mod preview;
mod requests;
mod sending;
mod stdout;
mod transport;

use std::any::Any;
use std::rc::Rc;

use compose::Composer;
use tokio::sync::mpsc;

use super::task::{EventSender, Retry, Task, unknown_type};
use crate::gateway::{Event, Gateway, Handover, OutboundRecord, Report};
use crate::model::time::Span;
use crate::plan::{Plan, Selection, SinkPlan, Target, WhenFull};
#[cfg(test)]
use crate::settings::reference::Section;
use crate::settings::{LoadContext, Result, Setting, Spanned, Table};

/// Every type of sink.
pub(crate) const TYPES: &[SinkType] = &[
    SinkType::of::<mqtt::MqttSink>(),
    SinkType::of::<http::HttpSink>(),
    #[cfg(feature = "postgres")]
    SinkType::of::<postgres::PostgresSink>(),
    #[cfg(feature = "kafka")]
    SinkType::of::<kafka::KafkaSink>(),
    SinkType::of::<file::FileSink>(),
    SinkType::of::<stdout::StdoutSink>(),
];

/// The settings of a type of sink: how they are read, and the task that they start.
trait Sink: Target + Sized {
    /// The value of `type`.
    const TYPE: &'static str;

    /// Takes the remaining keys out of a `[[sink]]` table.
    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self>;

    fn start(&self, context: SinkContext, gateway: &Gateway) -> Task;

    /// What makes a network sink's messages.
    fn composer(&self, _gateway: &str) -> Option<Box<dyn Composer>> {
        None
    }

    #[cfg(test)]
    fn reference() -> Vec<Section>;
}

/// What a sink's settings can refer to.
pub(crate) struct SinkSetup<'a> {
    pub context: &'a LoadContext,
    /// The plan so far, which has the sources and rules but no sinks yet.
    pub plan: &'a Plan,
    /// The sink's own `rules` key.
    pub rules: &'a Setting<Vec<Spanned<String>>>,
}

/// A [`Sink`] without its Rust type.
pub(crate) struct SinkType {
    pub name: &'static str,
    pub compile: fn(&mut Table, &SinkSetup) -> Result<Rc<dyn Target>>,
    start: fn(&dyn Any, SinkContext, &Gateway) -> Option<Task>,
    composer: fn(&dyn Any, &str) -> Option<Box<dyn Composer>>,
    #[cfg(test)]
    pub reference: fn() -> Vec<Section>,
}

impl SinkType {
    const fn of<S: Sink>() -> SinkType {
        SinkType {
            name: S::TYPE,
            compile: |table, setup| Ok(Rc::new(S::compile(table, setup)?)),
            start: |target, context, gateway| Some(target.downcast_ref::<S>()?.start(context, gateway)),
            composer: |target, gateway| target.downcast_ref::<S>()?.composer(gateway),
            #[cfg(test)]
            reference: S::reference,
        }
    }
}

/// The sink of a configuration that has none.
pub(crate) fn default_sink() -> SinkPlan {
    SinkPlan {
        name: "stdout".into(),
        kind: stdout::StdoutSink::TYPE,
        target: Rc::new(stdout::StdoutSink::default()),
        when_full: WhenFull::default(),
        selection: Selection::default(),
    }
}

/// What every kind of sink has.
struct SinkContext {
    name: String,
    /// The gateway's id.
    gateway: String,
    events: EventSender,
    /// The channel needs no bound, because the gateway limits how many unreported records it hands out.
    handovers: mpsc::UnboundedReceiver<Handover>,
}

impl SinkContext {
    async fn report(&self, report: Report) {
        self.events.send(Event::Sink { sink: self.events.slot, report }).await;
    }

    /// The next records for a sink that has no driver, and so gets nothing else. Returns `None` when the daemon stops.
    async fn next_records(&mut self) -> Option<Vec<OutboundRecord>> {
        loop {
            if let Handover::Records(records) = self.handovers.recv().await? {
                return Some(records);
            }
        }
    }

    fn retry(&self) -> Retry {
        Retry::new(format!("sink `{}`", self.name), Span::seconds(5), self.events.health.clone())
    }
}

/// Returns a sink's task and the channel that hands it records. The task ends only if it can never deliver again.
pub(crate) fn task(plan: &SinkPlan, gateway: &Gateway, events: EventSender) -> (Task, mpsc::UnboundedSender<Handover>) {
    let (sender, handovers) = mpsc::unbounded_channel();
    let context =
        SinkContext { name: plan.name.clone(), gateway: gateway.plan().gateway.id.clone(), events, handovers };
    let sink_type = TYPES.iter().find(|sink_type| sink_type.name == plan.kind);
    let task = sink_type.and_then(|sink_type| (sink_type.start)(&*plan.target, context, gateway));
    (task.unwrap_or_else(|| unknown_type(plan.kind)), sender)
}

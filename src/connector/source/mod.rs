//! Sources. Each source is a task that brings bytes to the gateway and reconnects by itself. No source decodes or
//! stores.

mod accept;
mod endpoint;
mod listener;
mod modbus;
mod mqtt;
mod serial;
mod stream;
mod tcp;
mod topics;

use std::any::Any;
use std::rc::Rc;

use super::task::{EventSender, Retry, Task, unknown_type};
use crate::decode::{Framing, TopicFilter};
use crate::gateway::{Event, Gateway};
use crate::model::time::Span;
use crate::plan::{SourcePlan, Transport};
#[cfg(test)]
use crate::settings::reference::Section;
use crate::settings::{LoadContext, Result, Table};

/// Readings may be lost while a source is disconnected, so the backoff stays short.
const MAX_RETRY_WAIT: Span = Span::seconds(3);

/// Every type of source.
pub(crate) const TYPES: &[SourceType] = &[
    SourceType::of::<mqtt::MqttSource>(),
    SourceType::of::<listener::MqttListener>(),
    SourceType::of::<serial::SerialSource>(),
    SourceType::of::<tcp::TcpSource>(),
    SourceType::of::<modbus::Modbus>(),
];

/// The settings of a type of source: how they are read, and the task that they start.
trait Source: Transport + Sized {
    /// The value of `type`.
    const TYPE: &'static str;
    /// Whether the source delivers bytes in some `format`. If not, it delivers values.
    const HAS_PAYLOADS: bool = true;

    /// Takes the remaining keys out of a `[[source]]` table.
    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self>;

    fn start(&self, context: SourceContext, plan: &SourcePlan, gateway: &Gateway) -> Task;

    #[cfg(test)]
    fn reference() -> Vec<Section>;
}

/// What a source's transport contributes to its decoding.
#[derive(Default)]
pub(crate) struct Intake {
    pub topics: Vec<TopicFilter>,
    pub exclude: Vec<TopicFilter>,
    pub takes_retained: bool,
    /// How the bytes are cut into frames, if the source is a stream.
    pub framing: Option<Framing>,
    /// Values that mean "no reading". A source that filters them itself empties this list.
    pub missing: Vec<f64>,
    /// The fields that the source itself works out, each with a text that changes when their meaning does.
    pub definitions: Vec<(String, String)>,
    /// The fields that are text, however they look.
    pub texts: Vec<String>,
    /// The port checks parity.
    pub has_parity: bool,
}

/// A [`Source`] without its Rust type.
pub(crate) struct SourceType {
    pub name: &'static str,
    pub has_payloads: bool,
    pub compile: fn(&mut Table, &mut Intake, &LoadContext) -> Result<Rc<dyn Transport>>,
    start: fn(SourceContext, &SourcePlan, &Gateway) -> Option<Task>,
    #[cfg(test)]
    pub reference: fn() -> Vec<Section>,
}

impl SourceType {
    const fn of<S: Source>() -> SourceType {
        SourceType {
            name: S::TYPE,
            has_payloads: S::HAS_PAYLOADS,
            compile: |table, intake, context| Ok(Rc::new(S::compile(table, intake, context)?)),
            start: |context, plan, gateway| {
                let transport: &dyn Any = &*plan.transport;
                Some(transport.downcast_ref::<S>()?.start(context, plan, gateway))
            },
            #[cfg(test)]
            reference: S::reference,
        }
    }
}

/// What every kind of source has.
struct SourceContext {
    name: String,
    events: EventSender,
    retry: Retry,
}

impl SourceContext {
    async fn report(&self, up: bool) {
        self.events.send(Event::SourceState { source: self.events.slot, up }).await;
    }
}

pub(crate) fn task(plan: &SourcePlan, gateway: &Gateway, events: EventSender) -> Task {
    let retry = Retry::new(format!("source `{}`", plan.name), MAX_RETRY_WAIT, events.health.clone());
    let context = SourceContext { name: plan.name.clone(), events, retry };
    let source_type = TYPES.iter().find(|source_type| source_type.name == plan.kind);
    let task = source_type.and_then(|source_type| (source_type.start)(context, plan, gateway));
    task.unwrap_or_else(|| unknown_type(plan.kind))
}

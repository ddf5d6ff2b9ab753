//! Sinks: each is a task that delivers the records that it is handed, in order, and reports how far it has come.

mod batch;
pub(crate) mod encode;
mod file;
mod http;
mod mqtt;
mod names;
mod stdout;

use tokio::sync::mpsc;

use super::task::{EventSender, Retry, Task};
use crate::gateway::{Event, Gateway, OutboundRecord, Report};
use crate::plan::{SinkPlan, Target};

pub(crate) use file::FOLDER_VARIABLES;
pub(crate) use names::TOPIC_VARIABLES;

/// What every kind of sink has.
struct SinkContext {
    name: String,
    /// The gateway's id.
    gateway: String,
    events: EventSender,
    /// It needs no bound: the gateway hands out only so much ahead of the reports.
    records: mpsc::UnboundedReceiver<Vec<OutboundRecord>>,
}

impl SinkContext {
    async fn report(&self, report: Report) {
        self.events.send(Event::Sink { sink: self.events.slot, report }).await;
    }

    /// Upstream has all of these.
    async fn report_delivered<'a>(&self, records: impl DoubleEndedIterator<Item = &'a OutboundRecord>) {
        let last = { records }.rfind(|outbound| !outbound.ahead).map(|outbound| outbound.sequence);
        if let Some(sequence) = last {
            self.report(Report::Delivered(sequence)).await;
        }
    }

    fn retry(&self, longest_wait_seconds: u64) -> Retry {
        Retry::new(
            format!("sink `{}`", self.name),
            std::time::Duration::from_secs(longest_wait_seconds),
            self.events.health.clone(),
        )
    }
}

/// Returns the way to hand it records, too. The task ends only if it can never deliver again.
pub(crate) fn task(
    plan: &SinkPlan,
    gateway: &Gateway,
    events: EventSender,
) -> (Task, mpsc::UnboundedSender<Vec<OutboundRecord>>) {
    let (sender, records) = mpsc::unbounded_channel();
    let context = SinkContext { name: plan.name.clone(), gateway: gateway.plan().gateway.id.clone(), events, records };
    let task: Task = match plan.target.clone() {
        Target::Mqtt(settings) => {
            let client_id = gateway.client_id(&settings.broker, "sink", &plan.name);
            Box::pin(mqtt::Publisher::new(context, settings, client_id).run())
        }
        Target::Http(settings) => Box::pin(http::Poster::new(context, settings).run()),
        Target::File(settings) => Box::pin(file::run(context, settings)),
        Target::Stdout { style } => Box::pin(stdout::run(context, style)),
    };
    (task, sender)
}

//! Sinks: each is a task that delivers the records that it is handed, in order, and reports how far it has come.

mod batch;
mod file;
mod http;
mod mqtt;
mod names;
mod stdout;
pub(crate) mod text;

pub(crate) use file::FOLDER_VARIABLES;
pub(crate) use names::TOPIC_VARIABLES;
use tokio::sync::mpsc;

use crate::gateway::{Event, Gateway, Parcel, Report};
use crate::plan::{SinkPlan, Target};
use crate::task::{Hub, Retry, Task};

/// What every kind of sink has.
struct Common {
    name: String,
    /// The gateway's id.
    gateway: String,
    hub: Hub,
    /// It needs no bound: the gateway hands out only so much ahead of the reports.
    parcels: mpsc::UnboundedReceiver<Vec<Parcel>>,
}

impl Common {
    async fn report(&self, report: Report) {
        self.hub.send(Event::Sink { sink: self.hub.slot, report }).await;
    }

    /// Upstream has all of these.
    async fn report_delivered<'a>(&self, parcels: impl DoubleEndedIterator<Item = &'a Parcel>) {
        let last = { parcels }.rfind(|parcel| !parcel.ahead).map(|parcel| parcel.sequence);
        if let Some(sequence) = last {
            self.report(Report::Delivered(sequence)).await;
        }
    }

    fn retry(&self, longest_wait_seconds: u64) -> Retry {
        Retry::new(
            format!("sink `{}`", self.name),
            std::time::Duration::from_secs(longest_wait_seconds),
            self.hub.health.clone(),
        )
    }
}

/// Returns the way to hand it records, too. The task ends only if it can never deliver again.
pub(crate) fn task(plan: &SinkPlan, gateway: &Gateway, hub: Hub) -> (Task, mpsc::UnboundedSender<Vec<Parcel>>) {
    let (sender, parcels) = mpsc::unbounded_channel();
    let common = Common { name: plan.name.clone(), gateway: gateway.plan().gateway.id.clone(), hub, parcels };
    let task: Task = match plan.target.clone() {
        Target::Mqtt(settings) => {
            let client_id = gateway.client_id(&settings.broker, "sink", &plan.name);
            Box::pin(mqtt::Publisher::new(common, settings, client_id).run())
        }
        Target::Http(settings) => Box::pin(http::Poster::new(common, settings).run()),
        Target::File(settings) => Box::pin(file::run(common, settings)),
        Target::Stdout { style } => Box::pin(stdout::run(common, style)),
    };
    (task, sender)
}

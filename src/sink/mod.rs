//! Sinks: each is a task that delivers the records that it is handed, in order, and reports how far it has come.

mod mqtt;
mod stdout;
mod text;
mod topic;

use tokio::sync::mpsc;
use tokio::task::JoinSet;
pub(crate) use topic::TOPIC_VARIABLES;

use crate::daemon::Hub;
use crate::gateway::{Event, Gateway, Parcel, Report};
use crate::plan::{Plan, Target};

/// What every kind of sink has.
struct Common {
    index: usize,
    hub: Hub,
    /// It needs no bound: the gateway hands out only so much ahead of the reports.
    parcels: mpsc::UnboundedReceiver<Vec<Parcel>>,
}

impl Common {
    async fn report(&self, report: Report) {
        self.hub.send(Event::Sink { sink: self.index, report }).await;
    }
}

/// Returns the way to hand it records. The task ends only if it can never deliver again.
pub(crate) fn spawn(
    index: usize,
    plan: &Plan,
    gateway: &Gateway,
    hub: Hub,
    tasks: &mut JoinSet<()>,
) -> mpsc::UnboundedSender<Vec<Parcel>> {
    let (sender, parcels) = mpsc::unbounded_channel();
    let (common, sink) = (Common { index, hub, parcels }, &plan.sinks[index]);
    match sink.target.clone() {
        Target::Mqtt { broker, topic } => {
            let client_id = gateway.client_id(&broker, "sink", &sink.name);
            let topics = topic::Topics { template: topic, gateway: plan.gateway.id.clone() };
            tasks.spawn(mqtt::Publisher::new(common, &sink.name, broker, client_id, topics).run())
        }
        Target::Stdout { style } => tasks.spawn(stdout::run(common, sink.name.clone(), style)),
    };
    sender
}

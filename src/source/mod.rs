//! Sources: each is a task that brings bytes to the gateway, and reconnects by itself. None decodes or stores.

mod listener;
mod mqtt;
mod serial;

use std::time::Duration;

use tokio::task::JoinSet;

use crate::daemon::{Hub, Retry};
use crate::gateway::{Event, Gateway};
use crate::plan::{SourcePlan, Transport};

/// Readings may be lost while a source is away, so it never waits long.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// What every kind of source has.
struct Common {
    index: usize,
    name: String,
    hub: Hub,
    retry: Retry,
}

impl Common {
    async fn report(&self, up: bool) {
        self.hub.send(Event::SourceState { source: self.index, up }).await;
    }
}

pub(crate) fn spawn(index: usize, plan: &SourcePlan, gateway: &Gateway, hub: Hub, tasks: &mut JoinSet<()>) {
    let (name, largest_payload) = (plan.name.clone(), plan.decoding.max_payload);
    let common = Common { index, retry: Retry::new(format!("source `{name}`"), LONGEST_WAIT), name, hub };
    match plan.transport.clone() {
        Transport::Mqtt { broker, subscriptions } => {
            let client_id = gateway.client_id(&broker, "source", &plan.name);
            let (old_filters, wants_retained) = (gateway.old_filters(index), plan.decoding.takes_retained);
            tasks.spawn(
                mqtt::Subscriber {
                    common,
                    broker,
                    client_id,
                    subscriptions,
                    old_filters,
                    wants_retained,
                    complaints: Default::default(),
                    largest_payload,
                }
                .run(),
            )
        }
        Transport::Listener { listen, max_connections } => {
            tasks.spawn(listener::run(common, listen, max_connections, largest_payload))
        }
        Transport::Serial { path, baud } => tasks.spawn(serial::run(common, path, baud)),
    };
}

//! Sources: each is a task that brings bytes to the gateway, and reconnects by itself. None decodes or stores.

mod access;
mod door;
mod line;
mod listener;
mod modbus;
mod mqtt;
mod stream;

use std::time::Duration;

use crate::gateway::{Event, Gateway};
use crate::plan::{SourcePlan, Transport};
use crate::task::{Hub, Retry, Task};

/// Readings may be lost while a source is away, so it never waits long.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

/// What every kind of source has.
struct Common {
    name: String,
    hub: Hub,
    retry: Retry,
}

impl Common {
    async fn report(&self, up: bool) {
        self.hub.send(Event::SourceState { source: self.hub.slot, up }).await;
    }
}

/// `index` is its place in the plan.
pub(crate) fn task(index: usize, plan: &SourcePlan, gateway: &Gateway, hub: Hub) -> Task {
    let (name, largest_payload) = (plan.name.clone(), plan.decoding.max_payload);
    let common = Common { retry: Retry::new(format!("source `{name}`"), LONGEST_WAIT, hub.health.clone()), name, hub };
    match plan.transport.clone() {
        Transport::Mqtt { broker, subscriptions } => {
            let subscriber = mqtt::Subscriber {
                client_id: gateway.client_id(&broker, "source", &plan.name),
                old_filters: gateway.old_filters(index),
                wants_retained: plan.decoding.takes_retained,
                complaints: Default::default(),
                common,
                broker,
                subscriptions,
                largest_payload,
            };
            Box::pin(subscriber.run())
        }
        Transport::Listener { door, users } => Box::pin(listener::run(common, door, users, largest_payload)),
        Transport::Stream { line, manner } => Box::pin(stream::run(common, line, manner)),
        Transport::StreamListener { door, manner } => Box::pin(stream::listen(common, door, manner)),
        Transport::Modbus(modbus) => Box::pin(modbus::run(common, modbus)),
    }
}

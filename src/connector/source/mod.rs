//! Sources: each is a task that brings bytes to the gateway, and reconnects by itself. None decodes or stores.

mod accept;
mod access;
mod endpoint;
mod listener;
mod modbus;
mod mqtt;
mod stream;

use std::time::Duration;

use super::task::{EventSender, Retry, Task};
use crate::gateway::{Event, Gateway};
use crate::plan::{SourcePlan, Transport};

/// Readings may be lost while a source is away, so it never waits long.
const LONGEST_WAIT: Duration = Duration::from_secs(3);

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

/// `index` is its place in the plan.
pub(crate) fn task(index: usize, plan: &SourcePlan, gateway: &Gateway, events: EventSender) -> Task {
    let (name, largest_payload) = (plan.name.clone(), plan.decoding.max_payload);
    let context = SourceContext {
        retry: Retry::new(format!("source `{name}`"), LONGEST_WAIT, events.health.clone()),
        name,
        events,
    };
    match plan.transport.clone() {
        Transport::Mqtt { broker, subscriptions } => {
            let subscriber = mqtt::Subscriber {
                client_id: gateway.client_id(&broker, "source", &plan.name),
                old_filters: gateway.old_filters(index),
                wants_retained: plan.decoding.takes_retained,
                complaints: Default::default(),
                context,
                broker,
                subscriptions,
                largest_payload,
            };
            Box::pin(subscriber.run())
        }
        Transport::Listener { listen, users } => Box::pin(listener::run(context, listen, users, largest_payload)),
        Transport::Stream { endpoint, options } => Box::pin(stream::run(context, endpoint, options)),
        Transport::StreamListener { listen, options } => Box::pin(stream::listen(context, listen, options)),
        Transport::Modbus(modbus) => Box::pin(modbus::run(context, modbus)),
    }
}

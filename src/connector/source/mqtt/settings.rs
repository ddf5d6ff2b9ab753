//! The settings of an `mqtt` source.

use serde::Deserialize;

use super::Subscriber;
use crate::connector::mqtt::{Broker, BrokerKeys};
use crate::connector::source::topics::TopicKeys;
use crate::connector::source::{Intake, Source, SourceContext};
use crate::connector::task::Task;
use crate::decode::TopicFilter;
use crate::gateway::Gateway;
use crate::plan::{MqttRole, SourcePlan, Transport};
use crate::settings::{LoadContext, Result, Spanned, Table, error_at, required};
use crate::util::throttle::Throttle;

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(PartialEq)]
pub struct MqttSource {
    broker: Broker,
    subscriptions: Vec<String>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct SubscriberKeys {
    /// Take retained messages as readings. Over MQTT 3.1.1 they count again at every reconnect. Default: `false`.
    retained: Option<bool>,
}

impl Source for MqttSource {
    const TYPE: &'static str = "mqtt";

    fn compile(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Self> {
        let broker = table.take::<BrokerKeys>()?;
        let topics = table.take::<TopicKeys>()?;
        intake.takes_retained = table.take_last::<SubscriberKeys>()?.retained.unwrap_or(false);
        let broker = broker.compile(&table.kind, context)?;
        topics.compile(intake)?;
        let filters = required(&topics.topics, &table.kind, "topics = [\"plant/{device}\"]")?;
        Ok(MqttSource { broker, subscriptions: subscriptions(filters.get_ref())? })
    }

    fn start(&self, context: SourceContext, plan: &SourcePlan, gateway: &Gateway) -> Task {
        let subscriber = Subscriber {
            client_id: gateway.client_id(self.broker.client_id.as_deref(), "source", &plan.name),
            old_filters: gateway.old_filters(&plan.name),
            wants_retained: plan.decoding.takes_retained,
            max_payload: plan.decoding.max_payload,
            broker: self.broker.clone(),
            subscriptions: self.subscriptions.clone(),
            log_throttle: Throttle::default(),
            context,
        };
        Box::pin(subscriber.run())
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("Topics", &["mqtt"], [group::<TopicKeys>()]),
            section("The broker of a source", &["mqtt"], [group::<BrokerKeys>(), group::<SubscriberKeys>()]),
        ]
    }
}

impl Transport for MqttSource {
    fn claim(&self) -> Option<String> {
        self.broker.claim()
    }

    fn mqtt_role(&self) -> Option<MqttRole<'_>> {
        Some(MqttRole::Subscriber { broker: &self.broker.remote, subscriptions: &self.subscriptions })
    }
}

/// The filters to subscribe to. A broker delivers a message once for each matching filter, so no two may overlap.
fn subscriptions(topics: &[Spanned<TopicFilter>]) -> Result<Vec<String>> {
    let mut widest: Vec<&Spanned<TopicFilter>> = Vec::new();
    for filter in topics {
        if !widest.iter().any(|kept| kept.get_ref().covers(filter.get_ref())) {
            widest.retain(|kept| !filter.get_ref().covers(kept.get_ref()));
            widest.push(filter);
        }
    }
    for (index, filter) in widest.iter().enumerate() {
        if let Some(other) = widest[..index].iter().find(|other| other.get_ref().overlaps(filter.get_ref())) {
            let advice = "narrow one of them, or add a filter that covers both";
            let other = other.get_ref().subscription();
            return error_at(
                filter,
                format!("some topics match both this and `{other}`, and would count twice; {advice}"),
            );
        }
    }
    Ok(widest.iter().map(|filter| filter.get_ref().subscription()).collect())
}

//! The settings of an `mqtt` sink.

use serde::Deserialize;

use super::Publisher;
use crate::connector::mqtt::{Broker, BrokerKeys};
use crate::connector::sink::batch::BatchTable;
use crate::connector::sink::names::{TOPIC_VARIABLES, topic_setting};
use crate::connector::sink::{Sink, SinkContext, SinkSetup};
use crate::connector::task::Task;
use crate::decode::TopicFilter;
use crate::gateway::Gateway;
use crate::model::template::Template;
use crate::net::Remote;
use crate::plan::{Batching, Target};
use crate::settings::{Result, Setting, Table, error_at};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSink {
    pub broker: Broker,
    pub topic: Template,
    pub encoding: Encoding,
    pub batching: Option<Batching>,
    pub status_topic: Option<Template>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Json,
    Cbor,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct MqttKeys {
    /// With `batch`, it can name only `{gateway}`, and is `"tidegate/{gateway}/batch"`. Default: `"tidegate/{gateway}/{type}/{rule}/{key}"`.
    topic: Setting<Template>,
    /// Or `"cbor"`. Default: `"json"`.
    format: Option<Encoding>,
    /// Send arrays of records; see [`batch`](#batch). Default: one record a message.
    batch: Option<BatchTable>,
    /// A topic for a retained `online`, and for `offline` as the last will.
    status_topic: Setting<Template>,
}

impl MqttKeys {
    fn compile(self, broker: Broker) -> Result<MqttSink> {
        let only_gateway = &TOPIC_VARIABLES[..1];
        let topic = match self.batch {
            Some(_) => topic_setting(&self.topic, "tidegate/{gateway}/batch", only_gateway)?,
            None => topic_setting(&self.topic, "tidegate/{gateway}/{type}/{rule}/{key}", &TOPIC_VARIABLES)?,
        };
        let mut status_topic = None;
        if let Some(setting) = &self.status_topic {
            status_topic = Some(topic_setting(&self.status_topic, "", only_gateway)?);
            if let Some(status_filter) = TopicFilter::of_template(setting.get_ref())
                && let Some(record_filter) = TopicFilter::of_template(&topic)
                && status_filter.overlaps(&record_filter)
            {
                return error_at(setting, "records could go to this topic too; give the status one of its own");
            }
        }
        let batching = self.batch.as_ref().map(BatchTable::compile).transpose()?;
        Ok(MqttSink { broker, topic, encoding: self.format.unwrap_or_default(), batching, status_topic })
    }
}

impl Sink for MqttSink {
    const TYPE: &'static str = "mqtt";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        let broker = table.take::<BrokerKeys>()?;
        let keys = table.take_last::<MqttKeys>()?;
        keys.compile(broker.compile(&table.kind, setup.context)?)
    }

    fn start(&self, context: SinkContext, gateway: &Gateway) -> Task {
        let client_id = gateway.client_id(self.broker.client_id.as_deref(), "sink", &context.name);
        Box::pin(Publisher::new(context, self.clone(), client_id).run())
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("`mqtt`", &["mqtt"], [group::<BrokerKeys>(), group::<MqttKeys>()]),
            inner_table::<BatchTable>("`batch`"),
        ]
    }
}

impl Target for MqttSink {
    fn batching(&self) -> Option<Batching> {
        self.batching
    }

    fn claim(&self) -> Option<String> {
        self.broker.claim()
    }

    fn publishes(&self) -> Option<(&Remote, Vec<&Template>)> {
        Some((&self.broker.remote, self.status_topic.iter().chain([&self.topic]).collect()))
    }
}

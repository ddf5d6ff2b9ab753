//! The settings of an `mqtt` sink.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{MessageComposer, Messages, Publisher, State};
use crate::connector::mqtt::{Broker, BrokerKeys};
use crate::connector::sink::compose::{Composer, Format};
use crate::connector::sink::encode::home_assistant::{Discovery, HomeAssistant};
use crate::connector::sink::names::{self, TOPIC_VARIABLES, topic_setting};
use crate::connector::sink::sending::SendingKeys;
use crate::connector::sink::{Sink, SinkContext, SinkSetup, transport};
use crate::connector::task::Task;
use crate::decode::TopicFilter;
use crate::gateway::Gateway;
use crate::model::template::Template;
use crate::net::Remote;
use crate::plan::{Sending, Target};
use crate::settings::{Result, Setting, Table, error_at, only_for, plain};

#[cfg(test)]
use crate::connector::sink::sending::BatchTable;
#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSink {
    pub broker: Broker,
    pub sending: Sending,
    pub gzip: bool,
    shape: Shape,
    status_topic: Option<Template>,
}

#[derive(Clone, Debug, PartialEq)]
enum Shape {
    Messages(Messages),
    HomeAssistant(Discovery),
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum FormatName {
    Json,
    Cbor,
    HomeAssistant,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct MqttKeys {
    /// It can also [name labels](sinks.md#topics-and-urls). With `batch`, the default is `"tidegate/{gateway}/batch"`.
    /// Default: `"tidegate/{gateway}/{type}/{rule}/{key}"`.
    topic: Setting<Template>,
    /// Or `"cbor"`, or [`"home_assistant"`](sinks.md#home-assistant). Default: `"json"`.
    format: Setting<FormatName>,
    /// Have the broker keep the present state of each topic. Default: `false`.
    retain: Setting<bool>,
    /// A topic for a retained `online`, and for `offline` as the last will.
    status_topic: Setting<Template>,
    /// `home_assistant`: where it looks for entities. Default: `"homeassistant"`.
    discovery_prefix: Setting<String>,
    /// `home_assistant`: the units of fields, such as `{ temp = "°C" }`.
    units: Setting<BTreeMap<String, String>>,
}

impl MqttKeys {
    fn compile(self, broker: Broker, common: &SendingKeys, setup: &SinkSetup) -> Result<MqttSink> {
        let is_home_assistant = plain(&self.format) == Some(FormatName::HomeAssistant);
        only_for(&self.discovery_prefix, is_home_assistant, "format = \"home_assistant\"")?;
        only_for(&self.units, is_home_assistant, "format = \"home_assistant\"")?;
        let template = common.template(&self.format, None)?;
        let mut sending = common.compile()?;
        let shape = if is_home_assistant {
            sending.keeps_latest = true;
            sending.keeps_each_field = true;
            Shape::HomeAssistant(self.discovery(common)?)
        } else {
            sending.retains = plain(&self.retain).unwrap_or(false);
            let is_batch = common.batch.is_some();
            let default = if is_batch { "tidegate/{gateway}/batch" } else { "tidegate/{gateway}/{type}/{rule}/{key}" };
            let named = if plain(&self.format) == Some(FormatName::Cbor) { Format::Cbor } else { Format::Json };
            let topic = topic_setting(&self.topic, default, &names::variables_and_labels(setup.plan))?;
            Shape::Messages(Messages { topic, format: template.unwrap_or(named), is_batch, retain: sending.retains })
        };
        let mut status_topic = None;
        if let Some(setting) = &self.status_topic {
            status_topic = Some(topic_setting(&self.status_topic, "", &TOPIC_VARIABLES[..1])?);
            if let Some(status_filter) = TopicFilter::of_template(setting.get_ref())
                && shape
                    .topics()
                    .iter()
                    .filter_map(TopicFilter::of_template)
                    .any(|records| status_filter.overlaps(&records))
            {
                return error_at(setting, "records could go to this topic too; give the status one of its own");
            }
        }
        Ok(MqttSink { broker, sending, gzip: plain(&common.gzip).unwrap_or(false), shape, status_topic })
    }

    fn discovery(&self, common: &SendingKeys) -> Result<Discovery> {
        const OTHERS: &str = "a format other than \"home_assistant\"";
        only_for(&self.topic, false, OTHERS)?;
        only_for(&self.retain, false, OTHERS)?;
        only_for(&common.batch, false, OTHERS)?;
        only_for(&common.gzip, false, OTHERS)?;
        only_for(&common.keep, false, OTHERS)?;
        let is_topic = |text: &str| {
            (1..=128).contains(&text.len()) && !text.contains(|c: char| c.is_control() || "+#{}".contains(c))
        };
        if let Some(prefix) = self.discovery_prefix.as_ref().filter(|prefix| !is_topic(prefix.get_ref())) {
            return error_at(prefix, "expected the start of a topic, such as \"homeassistant\"");
        }
        let prefix =
            plain(&self.discovery_prefix).map_or("homeassistant".into(), |prefix| prefix.trim_end_matches('/').into());
        Ok(Discovery { prefix, units: plain(&self.units).unwrap_or_default() })
    }
}

impl Shape {
    fn topics(&self) -> Vec<Template> {
        match self {
            Shape::Messages(messages) => vec![messages.topic.clone()],
            Shape::HomeAssistant(discovery) => discovery.topics().into_iter().flat_map(Template::try_from).collect(),
        }
    }
}

impl MqttSink {
    fn status_topic(&self, gateway: &str) -> Option<String> {
        self.status_topic.as_ref().map(|topic| names::topic(topic, gateway, None))
    }

    fn new_composer(&self, gateway: &str) -> Box<dyn Composer> {
        match self.shape.clone() {
            Shape::Messages(messages) => Box::new(MessageComposer { messages, gateway: gateway.into() }),
            Shape::HomeAssistant(discovery) => {
                Box::new(HomeAssistant::new(discovery, gateway, self.status_topic(gateway)))
            }
        }
    }
}

impl Sink for MqttSink {
    const TYPE: &'static str = "mqtt";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        let broker = table.take::<BrokerKeys>()?;
        let common = table.take::<SendingKeys>()?;
        let keys = table.take_last::<MqttKeys>()?;
        keys.compile(broker.compile(&table.kind, setup.context)?, &common, setup)
    }

    fn start(&self, context: SinkContext, gateway: &Gateway) -> Task {
        let publisher = Publisher {
            name: context.name.clone(),
            settings: self.clone(),
            client_id: gateway.client_id(self.broker.client_id.as_deref(), "sink", &context.name),
            status_topic: self.status_topic(&context.gateway),
            composer: self.new_composer(&context.gateway),
            state: State::Down,
        };
        Box::pin(transport::run(context, self.sending, publisher))
    }

    fn composer(&self, gateway: &str) -> Option<Box<dyn Composer>> {
        Some(self.new_composer(gateway))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("`mqtt`", &["mqtt"], [group::<BrokerKeys>(), group::<MqttKeys>(), group::<SendingKeys>()]),
            inner_table::<BatchTable>("`batch`"),
        ]
    }
}

impl Target for MqttSink {
    fn sending(&self) -> Option<Sending> {
        Some(self.sending)
    }

    fn claim(&self) -> Option<String> {
        self.broker.claim()
    }

    fn publishes(&self) -> Option<(&Remote, Vec<Template>)> {
        Some((&self.broker.remote, self.status_topic.iter().cloned().chain(self.shape.topics()).collect()))
    }
}

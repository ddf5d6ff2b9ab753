//! The keys of an `mqtt` sink.

use serde::Deserialize;

use super::{BatchTable, topic};
use crate::connector::sink::TOPIC_VARIABLES;
use crate::model::template::Template;
use crate::plan::{Encoding, MqttSink};
use crate::settings::{Result, Setting, Spanned, error_at};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(in crate::config) struct MqttKeys {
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
    pub(super) fn compile(self, broker: crate::plan::Broker) -> Result<MqttSink> {
        let only_gateway = &TOPIC_VARIABLES[..1];
        let records = match self.batch {
            Some(_) => topic(&self.topic, "tidegate/{gateway}/batch", only_gateway)?,
            None => topic(&self.topic, "tidegate/{gateway}/{type}/{rule}/{key}", &TOPIC_VARIABLES)?,
        };
        let status_topic =
            self.status_topic.as_ref().map(|_| topic(&self.status_topic, "", only_gateway)).transpose()?;
        let overlaps = |own: &&Spanned<Template>| {
            crate::config::conflicts::filter_of(own.get_ref())
                .zip(crate::config::conflicts::filter_of(&records))
                .is_some_and(|(own, other)| own.overlaps(&other))
        };
        if let Some(status) = self.status_topic.as_ref().filter(overlaps) {
            return error_at(status, "records could go to this topic too; give the status one of its own");
        }
        let batching = self.batch.as_ref().map(BatchTable::compile).transpose()?;
        Ok(MqttSink { broker, topic: records, encoding: self.format.unwrap_or_default(), batching, status_topic })
    }
}

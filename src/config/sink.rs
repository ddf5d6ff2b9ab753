//! `[[sink]]`: its keys, and what they must mean together.

use super::values::Spanned;
use serde::Deserialize;

use super::broker::BrokerKeys;
use super::error::{Checked, Fault, fault};
use super::values::{Name, Setting, Text, only_for, plain};
use crate::plan::{Protocol, Secret, SinkPlan, Style, Target, WhenFull};
use crate::sink::TOPIC_VARIABLES;
use crate::template::Template;
use crate::time::Span;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[sink]] table")]
pub(super) struct SinkTable {
    pub name: Spanned<Text<Name>>,
    #[serde(rename = "type")]
    kind: Spanned<Kind>,
    url: Setting<String>,
    protocol: Setting<Text<Protocol>>,
    client_id: Setting<String>,
    username: Setting<String>,
    password: Setting<Secret>,
    keep_alive: Setting<Text<Span>>,
    topic: Setting<Template>,
    format: Setting<Style>,
    #[serde(default)]
    when_full: WhenFull,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Mqtt,
    Stdout,
}

impl SinkTable {
    pub(super) fn compile(&self) -> Checked<SinkPlan> {
        let kind = *self.kind.get_ref();
        let SinkTable { url, protocol, client_id, username, password, keep_alive, .. } = self;
        let broker = BrokerKeys { url, protocol, client_id, username, password, keep_alive };
        broker.only_for_mqtt(kind == Kind::Mqtt)?;
        only_for(&self.topic, kind == Kind::Mqtt, "type = \"mqtt\"")?;
        let target = match (kind, &self.format) {
            (Kind::Stdout, format) => Target::Stdout { style: plain(format).unwrap_or_default() },
            (Kind::Mqtt, Some(format)) if *format.get_ref() != Style::Json => {
                return fault(format, "an MQTT sink takes format = \"json\"");
            }
            (Kind::Mqtt, _) => Target::Mqtt { broker: broker.compile(&self.kind)?, topic: self.topic()? },
        };
        Ok(SinkPlan { name: self.name.get_ref().0.0.clone(), target, when_full: self.when_full })
    }

    fn topic(&self) -> Checked<Template> {
        let Some(topic) = &self.topic else {
            let usual = "tidegate/{gateway}/{type}/{rule}/{key}".to_owned();
            return usual.try_into().map_err(|message| Fault { message, span: None });
        };
        if let Some(name) = topic.get_ref().variables().find(|name| !TOPIC_VARIABLES.contains(name)) {
            return fault(
                topic,
                format!("there is no `{{{name}}}`; a topic can name `{}`", TOPIC_VARIABLES.join("`, `")),
            );
        }
        let text = String::from(topic.get_ref().clone());
        if text.len() > 256 || text.contains(|c: char| c.is_control() || "+#".contains(c)) {
            return fault(topic, "a topic to publish on has at most 256 bytes, and no `+`, `#` or control character");
        }
        Ok(topic.get_ref().clone())
    }
}

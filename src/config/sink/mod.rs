//! `[[sink]]`: the keys of each type, and what they must mean together.

mod file;
mod http;
mod mqtt;

use std::num::NonZeroUsize;

use serde::Deserialize;

use super::broker::BrokerKeys;
use crate::model::record::{self, GATEWAY_RULE};
use crate::model::template::Template;
use crate::model::time::Span;
use crate::plan::{Batching, Plan, Selection, SinkPlan, Style, Target, WhenFull};
use crate::settings::{
    ByteSize, Diagnostic, LoadContext, Result, Setting, Spanned, Table, Text, distinct, error_at, plain, value,
};

pub(super) use file::FileKeys;
pub(super) use http::HttpKeys;
pub(super) use mqtt::MqttKeys;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct SinkKeys {
    /// The [types of record](records.md) that it takes. Default: `["window", "event", "data", "late", "outlier"]`.
    types: Setting<Vec<Spanned<String>>>,
    /// The rules whose records it takes. `"gateway"` has the gateway's own, and a source its readings, outliers and rejections. Default: all.
    rules: Setting<Vec<Spanned<String>>>,
    /// `"drop_oldest"` gives up its own backlog when [the outbox is full](durability.md#a-full-outbox). Default: `"pause"`.
    when_full: Option<WhenFull>,
}

pub(super) fn compile(mut table: Table, plan: &Plan, context: &LoadContext) -> Result<SinkPlan> {
    let (keys, beside) = (table.take::<SinkKeys>()?, &table.kind.clone());
    let target = match beside.get_ref().as_str() {
        "mqtt" => {
            let (broker, own) = (table.take::<BrokerKeys>()?, table.take_last::<MqttKeys>()?);
            Target::Mqtt(own.compile(broker.compile(beside, context)?)?)
        }
        "http" => Target::Http(table.take_last::<HttpKeys>()?.compile(beside, &keys, plan, context)?),
        "file" => Target::File(table.take_last::<FileKeys>()?.compile(beside, context)?),
        "stdout" => Target::Stdout { style: table.take_last::<StdoutKeys>()?.format.unwrap_or_default() },
        _ => return table.unknown_type(["mqtt", "http", "file", "stdout"]),
    };
    let makers =
        plan.rules.iter().map(|rule| rule.name.as_str()).chain(plan.sources.iter().map(|source| source.name.as_str()));
    let selection = Selection {
        types: among(&keys.types, &record::TYPES)?.unwrap_or(Selection::default().types),
        rules: among(&keys.rules, &Vec::from_iter(makers.chain([GATEWAY_RULE])))?,
    };
    Ok(SinkPlan {
        name: table.name.get_ref().clone(),
        target,
        when_full: keys.when_full.unwrap_or_default(),
        selection,
    })
}

fn among(list: &Setting<Vec<Spanned<String>>>, known: &[&str]) -> Result<Option<Vec<String>>> {
    match list.iter().flat_map(Spanned::get_ref).find(|name| !known.contains(&name.get_ref().as_str())) {
        Some(unknown) => error_at(unknown, format!("expected one of `{}`", known.join("`, `"))),
        None => distinct(list),
    }
}

/// A template that may name only these variables.
fn template(setting: &Setting<Template>, usual: &str, variables: &[&str]) -> Result<Template> {
    let Some(own) = setting else {
        return usual.to_owned().try_into().map_err(|message| Diagnostic { message, span: None });
    };
    match own.get_ref().variables().find(|name| !variables.contains(name)) {
        Some(name) => {
            error_at(own, format!("there is no `{{{name}}}` here; this can name `{}`", variables.join("`, `")))
        }
        None => Ok(own.get_ref().clone()),
    }
}

fn topic(setting: &Setting<Template>, usual: &str, variables: &[&str]) -> Result<Template> {
    let is_unfit = |text: String| text.len() > 256 || text.contains(|c: char| c.is_control() || "+#".contains(c));
    match setting {
        Some(topic) if is_unfit(topic.get_ref().clone().into()) => {
            error_at(topic, "a topic to publish on has at most 256 bytes, and no `+`, `#` or control character")
        }
        _ => template(setting, usual, variables),
    }
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { count = 100, age = \"10s\" }")]
pub(super) struct BatchTable {
    /// The most records, up to 10,000. Default: `500`.
    count: Setting<NonZeroUsize>,
    /// The most bytes of their JSON, up to `"4MiB"`. Default: `"100KiB"`.
    size: Setting<Text<ByteSize>>,
    /// How long the first record waits for others. An event ends the wait. Default: `"1s"`.
    age: Setting<Text<Span>>,
}

impl BatchTable {
    fn compile(&self) -> Result<Batching> {
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > 10_000) {
            return error_at(count, "this can be 10000 at most");
        }
        if let Some(size) = self.size.as_ref().filter(|size| size.get_ref().0.0 > 4 << 20) {
            return error_at(size, "this can be \"4MiB\" at most");
        }
        Ok(Batching {
            count: plain(&self.count).map_or(500, Into::into),
            bytes: value(&self.size).map_or(100 << 10, |size| size.0 as usize),
            age: value(&self.age).unwrap_or(Span::SECOND),
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct StdoutKeys {
    /// `"text"` is for people. Default: `"json"`.
    format: Option<Style>,
}

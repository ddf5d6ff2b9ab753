//! `[[sink]]`: the keys of each type, and what they must mean together.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use base64::Engine;
use hyper::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::Surroundings;
use super::broker::BrokerKeys;
use super::error::{Checked, Fault, fault};
use super::table::Table;
use super::tls::{self, ClientTlsTable, Schemes};
use super::values::{ByteSize, Setting, Spanned, Text, at_least, distinct, only_for, plain, required, value};
use crate::plan::{
    AtLimit, Batching, BodyFormat, Encoding, FileSink, HttpSink, MqttSink, Plan, Secret, Selection, SinkPlan, Style,
    Target, WhenFull,
};
use crate::record::{self, GATEWAY_RULE};
use crate::sink::{FOLDER_VARIABLES, TOPIC_VARIABLES};
use crate::template::Template;
use crate::time::Span;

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

pub(super) fn compile(mut table: Table, plan: &Plan, surroundings: &Surroundings) -> Checked<SinkPlan> {
    let (keys, beside) = (table.take::<SinkKeys>()?, &table.kind.clone());
    let target = match beside.get_ref().as_str() {
        "mqtt" => {
            let (broker, own) = (table.take::<BrokerKeys>()?, table.take_last::<MqttKeys>()?);
            Target::Mqtt(own.compile(broker.compile(beside, surroundings)?)?)
        }
        "http" => Target::Http(table.take_last::<HttpKeys>()?.compile(beside, &keys, plan, surroundings)?),
        "file" => Target::File(table.take_last::<FileKeys>()?.compile(beside, surroundings)?),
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

fn among(list: &Setting<Vec<Spanned<String>>>, known: &[&str]) -> Checked<Option<Vec<String>>> {
    match list.iter().flat_map(Spanned::get_ref).find(|name| !known.contains(&name.get_ref().as_str())) {
        Some(unknown) => fault(unknown, format!("expected one of `{}`", known.join("`, `"))),
        None => distinct(list),
    }
}

/// A template that may name only these variables.
fn template(setting: &Setting<Template>, usual: &str, variables: &[&str]) -> Checked<Template> {
    let Some(own) = setting else {
        return usual.to_owned().try_into().map_err(|message| Fault { message, span: None });
    };
    match own.get_ref().variables().find(|name| !variables.contains(name)) {
        Some(name) => fault(own, format!("there is no `{{{name}}}` here; this can name `{}`", variables.join("`, `"))),
        None => Ok(own.get_ref().clone()),
    }
}

fn topic(setting: &Setting<Template>, usual: &str, variables: &[&str]) -> Checked<Template> {
    let is_unfit = |text: String| text.len() > 256 || text.contains(|c: char| c.is_control() || "+#".contains(c));
    match setting {
        Some(topic) if is_unfit(topic.get_ref().clone().into()) => {
            fault(topic, "a topic to publish on has at most 256 bytes, and no `+`, `#` or control character")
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
    fn compile(&self) -> Checked<Batching> {
        if let Some(count) = self.count.as_ref().filter(|count| count.get_ref().get() > 10_000) {
            return fault(count, "this can be 10000 at most");
        }
        if let Some(size) = self.size.as_ref().filter(|size| size.get_ref().0.0 > 4 << 20) {
            return fault(size, "this can be \"4MiB\" at most");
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
pub(super) struct MqttKeys {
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
    fn compile(self, broker: crate::plan::Broker) -> Checked<MqttSink> {
        let only_gateway = &TOPIC_VARIABLES[..1];
        let records = match self.batch {
            Some(_) => topic(&self.topic, "tidegate/{gateway}/batch", only_gateway)?,
            None => topic(&self.topic, "tidegate/{gateway}/{type}/{rule}/{key}", &TOPIC_VARIABLES)?,
        };
        let status_topic =
            self.status_topic.as_ref().map(|_| topic(&self.status_topic, "", only_gateway)).transpose()?;
        let overlaps = |own: &&Spanned<Template>| {
            super::conflicts::filter_of(own.get_ref())
                .zip(super::conflicts::filter_of(&records))
                .is_some_and(|(own, other)| own.overlaps(&other))
        };
        if let Some(status) = self.status_topic.as_ref().filter(overlaps) {
            return fault(status, "records could go to this topic too; give the status one of its own");
        }
        let batching = self.batch.as_ref().map(BatchTable::compile).transpose()?;
        Ok(MqttSink { broker, topic: records, encoding: self.format.unwrap_or_default(), batching, status_topic })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct HttpKeys {
    /// Where to POST, with `http://` or `https://`. Required.
    url: Setting<String>,
    /// `"influx"` for line protocol, or an array of records. Default: `"json"`.
    format: Option<BodyFormat>,
    /// A table, such as `{ Authorization = "Token ${TOKEN}" }`.
    headers: Option<BTreeMap<String, Spanned<Secret>>>,
    /// For basic authentication.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
    /// Compress the requests. Default: `false`.
    gzip: Option<bool>,
    /// How long a request may take. Default: `"30s"`.
    timeout: Setting<Text<Span>>,
    /// See [`batch`](#batch).
    batch: Setting<BatchTable>,
    /// `influx`: labels that never change, to write as tags. Others are fields.
    tags: Setting<Vec<String>>,
    /// The script that gets [the replies](sinks.md#enrichment).
    reply_to: Setting<String>,
}

impl HttpKeys {
    fn compile(
        self,
        beside: &Spanned<String>,
        keys: &SinkKeys,
        plan: &Plan,
        surroundings: &Surroundings,
    ) -> Checked<HttpSink> {
        const SCHEMES: Schemes = Schemes {
            plain: (&["http"], Some(80)),
            secure: (&["https"], Some(443)),
            example: "https://example.com/readings",
        };
        let url = required(&self.url, beside, "url = \"https://example.com/readings\"")?;
        let ((remote, path), body) =
            (tls::remote(url, &SCHEMES, &self.tls, surroundings)?, self.format.unwrap_or_default());
        only_for(&self.tags, body == BodyFormat::Influx, "format = \"influx\"")?;
        only_for(&self.reply_to, body == BodyFormat::Json, "format = \"json\"")?;
        let mut precisions = path.split(['?', '&']).filter_map(|pair| pair.strip_prefix("precision="));
        if body == BodyFormat::Influx && precisions.any(|unit| !["n", "ns", "nanosecond"].contains(&unit)) {
            return fault(url, "times are written in nanoseconds; remove `precision`");
        }
        let mut batching = self.batch.as_ref().map_or(&BatchTable::default(), Spanned::get_ref).compile()?;
        if let Some(function) = &self.reply_to {
            check_reply_to(function, keys, plan)?;
            if let Some(batch) = &self.batch {
                return fault(
                    batch,
                    "with `reply_to`, each record is a request of its own; gather readings with a `batch` function",
                );
            }
            batching.count = 1;
        }
        Ok(HttpSink {
            headers: self.headers()?,
            path: Secret(path),
            tags: plain(&self.tags).unwrap_or_default(),
            gzip: self.gzip.unwrap_or(false),
            timeout: at_least(&self.timeout, Span(100))?.unwrap_or(Span::seconds(30)),
            reply_to: plain(&self.reply_to),
            remote,
            body,
            batching,
        })
    }

    fn headers(&self) -> Checked<Vec<(String, Secret)>> {
        let mut headers = Vec::new();
        for (name, value) in self.headers.iter().flatten() {
            if HeaderName::try_from(name).is_err() || HeaderValue::try_from(&value.get_ref().0).is_err() {
                return fault(value, "a header has a name without spaces or `:`, and a value on one line");
            }
            headers.push((name.clone(), value.get_ref().clone()));
        }
        if let Some(password) = &self.password {
            required(&self.username, password, "username = \"gateway\"")?;
        }
        headers.extend(plain(&self.username).map(|name| {
            let login = base64::prelude::BASE64_STANDARD
                .encode(format!("{name}:{}", plain(&self.password).unwrap_or_default().0));
            ("authorization".into(), Secret(format!("Basic {login}")))
        }));
        Ok(headers)
    }
}

fn check_reply_to(function: &Spanned<String>, keys: &SinkKeys, plan: &Plan) -> Checked<()> {
    let find = |name: &str| plan.rules.iter().find(|rule| rule.name == name);
    if !find(function.get_ref()).is_some_and(|rule| rule.kind.takes_messages()) {
        return fault(function, "there is no `script` function of this name");
    }
    for name in required(&keys.rules, function, "rules = [\"the-batch\"]")?.get_ref() {
        let mut chain = std::iter::successors(find(name.get_ref()), |rule| find(rule.from.as_ref()?));
        if name.get_ref() == GATEWAY_RULE || chain.any(|rule| rule.name == *function.get_ref()) {
            return fault(name, "a reply could make another record of this rule, and so another request, without end");
        }
    }
    Ok(())
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct FileKeys {
    /// The folder. A relative path starts at the configuration's folder. Required.
    path: Setting<PathBuf>,
    /// The folders below it. It can also name `{gateway}`, `{type}`, `{rule}` and `{key}`. Default: `"date={date}/hour={hour}"`.
    folders: Setting<Template>,
    /// The most that its files take together. Default: `"1GiB"`.
    max_size: Setting<Text<ByteSize>>,
    /// `"delete_oldest"` makes room at that size. Default: `"pause"`.
    at_limit: Option<AtLimit>,
}

impl FileKeys {
    fn compile(self, beside: &Spanned<String>, surroundings: &Surroundings) -> Checked<FileSink> {
        let is_unfit = |text: String| {
            text.split('/').any(|level| {
                ["", ".", ".."].contains(&level)
                    || level.len() > 64
                    || level.matches('{').count() > 2
                    || level.contains('\0')
            })
        };
        if let Some(folders) = self.folders.as_ref().filter(|folders| is_unfit(folders.get_ref().clone().into())) {
            return fault(folders, "expected short names of folders below `path`, such as \"rule={rule}/date={date}\"");
        }
        Ok(FileSink {
            path: surroundings.locate(required(&self.path, beside, "path = \"/var/lib/tidegate/records\"")?.get_ref()),
            folders: template(&self.folders, "date={date}/hour={hour}", &FOLDER_VARIABLES)?,
            max_bytes: value(&self.max_size).map_or(1 << 30, |size| size.0),
            at_limit: self.at_limit.unwrap_or_default(),
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct StdoutKeys {
    /// `"text"` is for people. Default: `"json"`.
    format: Option<Style>,
}

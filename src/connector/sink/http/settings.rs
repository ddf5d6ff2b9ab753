//! The settings of an `http` sink.

use std::collections::BTreeMap;

use base64::Engine;
use hyper::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::Poster;
use crate::connector::sink::batch::BatchTable;
use crate::connector::sink::{Sink, SinkContext, SinkSetup};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::model::record::GATEWAY_RULE;
use crate::model::time::Span;
use crate::net::Remote;
use crate::plan::{Batching, Target};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{Result, Secret, Setting, Spanned, Table, Text, at_least, error_at, only_for, plain, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSink {
    pub remote: Remote,
    /// The path and the query. Either may hold an API key.
    pub path: Secret,
    pub headers: Vec<(String, Secret)>,
    pub body: BodyFormat,
    /// The labels to write as tags in line protocol.
    pub tags: Vec<String>,
    pub gzip: bool,
    pub timeout: Span,
    pub batching: Batching,
    /// The function that gets the replies.
    pub reply_to: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum BodyFormat {
    #[default]
    Json,
    Influx,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct HttpKeys {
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
    fn compile(self, beside: &Spanned<String>, setup: &SinkSetup) -> Result<HttpSink> {
        const SCHEMES: Schemes = Schemes {
            plain: (&["http"], Some(80)),
            secure: (&["https"], Some(443)),
            example: "https://example.com/readings",
        };
        let url = required(&self.url, beside, "url = \"https://example.com/readings\"")?;
        let (remote, path) = tls::remote(url, &SCHEMES, &self.tls, setup.context)?;
        let body = self.format.unwrap_or_default();
        only_for(&self.tags, body == BodyFormat::Influx, "format = \"influx\"")?;
        only_for(&self.reply_to, body == BodyFormat::Json, "format = \"json\"")?;
        let mut precisions = path.split(['?', '&']).filter_map(|pair| pair.strip_prefix("precision="));
        if body == BodyFormat::Influx && precisions.any(|unit| !["n", "ns", "nanosecond"].contains(&unit)) {
            return error_at(url, "times are written in nanoseconds; remove `precision`");
        }
        let mut batching = self.batch.as_ref().map_or(&BatchTable::default(), Spanned::get_ref).compile()?;
        if let Some(function) = &self.reply_to {
            check_reply_to(function, setup)?;
            if let Some(batch) = &self.batch {
                return error_at(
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

    fn headers(&self) -> Result<Vec<(String, Secret)>> {
        let mut headers = Vec::new();
        for (name, value) in self.headers.iter().flatten() {
            if HeaderName::try_from(name).is_err() || HeaderValue::try_from(&value.get_ref().0).is_err() {
                return error_at(value, "a header has a name without spaces or `:`, and a value on one line");
            }
            headers.push((name.clone(), value.get_ref().clone()));
        }
        if let Some(password) = &self.password {
            required(&self.username, password, "username = \"gateway\"")?;
        }
        if let Some(name) = plain(&self.username) {
            let password = plain(&self.password).unwrap_or_default();
            let login = base64::prelude::BASE64_STANDARD.encode(format!("{name}:{}", password.0));
            headers.push(("authorization".into(), Secret(format!("Basic {login}"))));
        }
        Ok(headers)
    }
}

fn check_reply_to(function: &Spanned<String>, setup: &SinkSetup) -> Result<()> {
    let find = |name: &str| setup.plan.rules.iter().find(|rule| rule.name == name);
    if !find(function.get_ref()).is_some_and(|rule| rule.kind.takes_messages()) {
        return error_at(function, "there is no `script` function of this name");
    }
    for name in required(setup.rules, function, "rules = [\"the-batch\"]")?.get_ref() {
        let mut chain = std::iter::successors(find(name.get_ref()), |rule| find(rule.from.as_ref()?));
        if name.get_ref() == GATEWAY_RULE || chain.any(|rule| rule.name == *function.get_ref()) {
            return error_at(
                name,
                "a reply could make another record of this rule, and so another request, without end",
            );
        }
    }
    Ok(())
}

impl Sink for HttpSink {
    const TYPE: &'static str = "http";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        table.take_last::<HttpKeys>()?.compile(&table.kind, setup)
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        Box::pin(Poster::new(context, self.clone()).run())
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![section("`http`", &["http"], [group::<HttpKeys>()]), inner_table::<BatchTable>("`batch`")]
    }
}

impl Target for HttpSink {
    fn batching(&self) -> Option<Batching> {
        Some(self.batching)
    }

    fn reply_to(&self) -> Option<&str> {
        self.reply_to.as_deref()
    }
}

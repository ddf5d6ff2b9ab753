//! The settings of an `http` sink.

use std::collections::BTreeMap;

use base64::Engine;
use hyper::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::{Poster, RequestComposer, Requests};
use crate::connector::sink::compose::{Composer, Format};
use crate::connector::sink::requests::OneAtATime;
use crate::connector::sink::sending::{BatchTable, SendingKeys};
use crate::connector::sink::{Sink, SinkContext, SinkSetup, names, transport};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::model::record::GATEWAY_RULE;
use crate::model::template::Template;
use crate::model::time::Span;
use crate::net::Remote;
use crate::plan::{Sending, Target};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{Result, Secret, Setting, Spanned, Table, Text, at_least, error_at, only_for, plain, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, inner_table, section};

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSink {
    pub remote: Remote,
    pub requests: Requests,
    pub headers: Vec<(String, Secret)>,
    /// The values that have replaced a variable in `body`.
    pub body_secrets: Vec<Secret>,
    pub gzip: bool,
    pub timeout: Span,
    pub sending: Sending,
    /// The function that gets the replies.
    pub reply_to: Option<String>,
}

/// The path and the query. Either may hold an API key.
#[derive(Clone, PartialEq)]
pub struct SecretPath(pub Template);

impl std::fmt::Debug for SecretPath {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("(a path)")
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum BodyFormat {
    #[default]
    Json,
    Influx,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct HttpKeys {
    /// Where to POST, with `http://` or `https://`. Its path and query can
    /// [name a key or labels](sinks.md#topics-and-urls). Required.
    url: Setting<String>,
    /// `"influx"` for line protocol, or an array of records. Default: `"json"`.
    format: Setting<BodyFormat>,
    /// A table, such as `{ Authorization = "Token ${TOKEN}" }`.
    headers: Option<BTreeMap<String, Spanned<Secret>>>,
    /// For basic authentication.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
    /// How long to wait for an answer, beyond the time that a slow link takes for the request. Default: `"30s"`.
    timeout: Setting<Text<Span>>,

    /// `influx`: labels that never change, to write as tags. Others are fields.
    tags: Setting<Vec<String>>,
    /// The script that gets [the replies](sinks.md#enrichment).
    reply_to: Setting<String>,
}

impl HttpKeys {
    fn compile(self, beside: &Spanned<String>, common: &SendingKeys, setup: &SinkSetup) -> Result<HttpSink> {
        const SCHEMES: Schemes = Schemes {
            plain: (&["http"], Some(80)),
            secure: (&["https"], Some(443)),
            example: "https://example.com/readings",
        };
        let url = required(&self.url, beside, "url = \"https://example.com/readings\"")?;
        if url.get_ref().split(['/', '?']).nth(2).is_some_and(|host| host.contains('{')) {
            return error_at(url, "only the path and the query can name a key or a label, and not the server");
        }
        let (remote, path) = tls::remote(url, &SCHEMES, &self.tls, setup.context)?;
        let body = plain(&self.format).unwrap_or_default();
        only_for(&self.tags, body == BodyFormat::Influx, "format = \"influx\"")?;
        only_for(&self.reply_to, body == BodyFormat::Json, "format = \"json\"")?;
        let mut precisions = path.split(['?', '&']).filter_map(|pair| pair.strip_prefix("precision="));
        if body == BodyFormat::Influx && precisions.any(|unit| !["n", "ns", "nanosecond"].contains(&unit)) {
            return error_at(url, "times are written in nanoseconds; remove `precision`");
        }
        let mut content_types =
            self.headers.iter().flatten().filter(|(name, _)| name.eq_ignore_ascii_case("content-type"));
        let header = content_types.next().map(|(_, value)| value.with(value.get_ref().0.clone()));
        let named = if body == BodyFormat::Influx {
            Format::Influx(plain(&self.tags).unwrap_or_default())
        } else {
            Format::Json
        };
        let format = common.template(&self.format, header)?.unwrap_or(named);
        let mut sending = common.compile()?;
        if let Some(function) = &self.reply_to {
            check_reply_to(function, setup)?;
            if let Some(batch) = &common.batch {
                return error_at(
                    batch,
                    "with `reply_to`, each record is a request of its own; gather readings with a `batch` function",
                );
            }
        } else if common.body.is_none() && sending.batching.is_none() {
            sending.batching = Some(BatchTable::default().compile()?);
        }
        let body_secrets = common.body.iter().flat_map(|body| setup.context.secrets_in(body.get_ref()));
        Ok(HttpSink {
            headers: self.headers()?,
            body_secrets: body_secrets.map(Secret).collect(),
            requests: Requests { path: path_template(url, path, setup)?, format, is_batch: sending.batching.is_some() },
            gzip: plain(&common.gzip).unwrap_or(false),
            timeout: at_least(&self.timeout, Span(100))?.unwrap_or(Span::seconds(30)),
            reply_to: plain(&self.reply_to),
            remote,
            sending,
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

/// The error quotes nothing of the path, which may hold a secret.
fn path_template(url: &Spanned<String>, path: String, setup: &SinkSetup) -> Result<SecretPath> {
    let known = names::variables_and_labels(setup.plan);
    match Template::try_from(path) {
        Ok(template) if template.variables().all(|name| known.contains(&name)) => Ok(SecretPath(template)),
        _ => error_at(
            url,
            format!("in braces this can name `{}`; for a brace itself, write %7B or %7D", known.join("`, `")),
        ),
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
        let common = table.take::<SendingKeys>()?;
        table.take_last::<HttpKeys>()?.compile(&table.kind, &common, setup)
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        let poster = Poster::new(self.clone(), &context.gateway);
        Box::pin(transport::run(context, self.sending, OneAtATime::new(poster)))
    }

    fn composer(&self, gateway: &str) -> Option<Box<dyn Composer>> {
        Some(Box::new(RequestComposer { requests: self.requests.clone(), gateway: gateway.into() }))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![
            section("`http`", &["http"], [group::<HttpKeys>(), group::<SendingKeys>()]),
            inner_table::<BatchTable>("`batch`"),
        ]
    }
}

impl Target for HttpSink {
    fn sending(&self) -> Option<Sending> {
        Some(self.sending)
    }

    fn reply_to(&self) -> Option<&str> {
        self.reply_to.as_deref()
    }
}

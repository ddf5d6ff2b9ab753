//! The keys of an `http` sink.

use std::collections::BTreeMap;

use base64::Engine;
use hyper::header::{HeaderName, HeaderValue};
use serde::Deserialize;

use super::{BatchTable, SinkKeys};
use crate::model::record::GATEWAY_RULE;
use crate::model::time::Span;
use crate::plan::{BodyFormat, HttpSink, Plan};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{
    LoadContext, Result, Secret, Setting, Spanned, Text, at_least, error_at, only_for, plain, required,
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(in crate::config) struct HttpKeys {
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
    pub(super) fn compile(
        self,
        beside: &Spanned<String>,
        keys: &SinkKeys,
        plan: &Plan,
        context: &LoadContext,
    ) -> Result<HttpSink> {
        const SCHEMES: Schemes = Schemes {
            plain: (&["http"], Some(80)),
            secure: (&["https"], Some(443)),
            example: "https://example.com/readings",
        };
        let url = required(&self.url, beside, "url = \"https://example.com/readings\"")?;
        let ((remote, path), body) = (tls::remote(url, &SCHEMES, &self.tls, context)?, self.format.unwrap_or_default());
        only_for(&self.tags, body == BodyFormat::Influx, "format = \"influx\"")?;
        only_for(&self.reply_to, body == BodyFormat::Json, "format = \"json\"")?;
        let mut precisions = path.split(['?', '&']).filter_map(|pair| pair.strip_prefix("precision="));
        if body == BodyFormat::Influx && precisions.any(|unit| !["n", "ns", "nanosecond"].contains(&unit)) {
            return error_at(url, "times are written in nanoseconds; remove `precision`");
        }
        let mut batching = self.batch.as_ref().map_or(&BatchTable::default(), Spanned::get_ref).compile()?;
        if let Some(function) = &self.reply_to {
            check_reply_to(function, keys, plan)?;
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
        headers.extend(plain(&self.username).map(|name| {
            let login = base64::prelude::BASE64_STANDARD
                .encode(format!("{name}:{}", plain(&self.password).unwrap_or_default().0));
            ("authorization".into(), Secret(format!("Basic {login}")))
        }));
        Ok(headers)
    }
}

fn check_reply_to(function: &Spanned<String>, keys: &SinkKeys, plan: &Plan) -> Result<()> {
    let find = |name: &str| plan.rules.iter().find(|rule| rule.name == name);
    if !find(function.get_ref()).is_some_and(|rule| rule.kind.takes_messages()) {
        return error_at(function, "there is no `script` function of this name");
    }
    for name in required(&keys.rules, function, "rules = [\"the-batch\"]")?.get_ref() {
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

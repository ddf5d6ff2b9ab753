//! The settings of a `kafka` sink.

use serde::Deserialize;

use super::Producer;
use super::sasl::{Login, Mechanism};
use crate::connector::sink::requests::OneAtATime;
use crate::connector::sink::sending::BatchKeys;
use crate::connector::sink::{Sink, SinkContext, SinkSetup, transport};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::model::time::Span;
use crate::net::Remote;
use crate::plan::{Sending, Target};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{Result, Secret, Setting, Table, error_at, plain, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Clone, Debug, PartialEq)]
pub struct KafkaSink {
    /// The brokers that are asked for the others.
    pub(super) bootstrap: Vec<Remote>,
    pub(super) topic: String,
    pub(super) login: Option<Login>,
    pub(super) gzip: bool,
    pub(super) timeout: Span,
    sending: Sending,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct KafkaKeys {
    /// One or more brokers, such as `"kafkas://a.example.com:9093,b.example.com:9093"`. `kafka://` has no TLS.
    /// Required.
    url: Setting<String>,
    /// The topic of all records. Default: `"tidegate"`.
    topic: Setting<String>,
    /// How to log in: `"plain"`, `"scram-sha-256"` or `"scram-sha-512"`.
    sasl: Setting<Mechanism>,
    /// The name for `sasl`.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
    /// Compress each batch. Default: `true`.
    gzip: Option<bool>,
}

const SCHEMES: Schemes = Schemes {
    plain: (&["kafka"], Some(9092)),
    secure: (&["kafkas"], Some(9093)),
    example: "kafkas://broker.example.com:9093",
};

impl KafkaKeys {
    fn login(&self) -> Result<Option<Login>> {
        if let Some(beside) = self
            .username
            .as_ref()
            .map(|name| name.with(()))
            .or(self.password.as_ref().map(|password| password.with(())))
        {
            required(&self.sasl, &beside, "sasl = \"scram-sha-512\"")?;
        }
        let Some(mechanism) = &self.sasl else { return Ok(None) };
        Ok(Some(Login {
            mechanism: *mechanism.get_ref(),
            username: required(&self.username, mechanism, "username = \"gateway\"")?.get_ref().clone(),
            password: required(&self.password, mechanism, "password = \"${KAFKA_PASSWORD}\"")?.get_ref().clone(),
        }))
    }
}

fn is_topic(name: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    (1..=249).contains(&name.len()) && name.chars().all(is_allowed) && ![".", ".."].contains(&name)
}

impl Sink for KafkaSink {
    const TYPE: &'static str = "kafka";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        let common = table.take::<BatchKeys>()?;
        let keys = table.take_last::<KafkaKeys>()?;
        let url = required(&keys.url, &table.kind, "url = \"kafkas://broker.example.com:9093\"")?;
        let (scheme, hosts) = url.get_ref().split_once("://").unwrap_or(("", url.get_ref()));
        let remote = |host: &str| {
            tls::bare_remote(
                &url.with(format!("{scheme}://{}", host.trim().trim_start_matches(&format!("{scheme}://")))),
                &SCHEMES,
                &keys.tls,
                setup.context,
            )
        };
        if let Some(topic) = keys.topic.as_ref().filter(|topic| !is_topic(topic.get_ref())) {
            return error_at(topic, "a Kafka topic has up to 249 letters, digits, `.`, `_` and `-`");
        }
        let (sending, timeout) = common.compile()?;
        Ok(KafkaSink {
            bootstrap: hosts.split(',').map(remote).collect::<Result<_>>()?,
            topic: plain(&keys.topic).unwrap_or("tidegate".into()),
            login: if setup.context.is_live { keys.login()? } else { None },
            gzip: keys.gzip.unwrap_or(true),
            timeout,
            sending,
        })
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        Box::pin(transport::run(context, self.sending, OneAtATime::new(Producer::new(self.clone()))))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![section("`kafka`", &["kafka"], [group::<KafkaKeys>(), group::<BatchKeys>()])]
    }
}

impl Target for KafkaSink {
    fn sending(&self) -> Option<Sending> {
        Some(self.sending)
    }
}

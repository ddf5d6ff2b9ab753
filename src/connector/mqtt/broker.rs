//! A broker's connection settings, which `mqtt` sources and sinks share.

use std::fmt;

use serde::Deserialize;

use crate::model::time::Span;
use crate::net::Remote;
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{
    FromText, LoadContext, Result, Secret, Setting, Spanned, Text, at_least, error_at, plain, required, value,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub remote: Remote,
    pub protocol: Protocol,
    pub client_id: Option<String>,
    pub login: Option<(String, Secret)>,
    pub keep_alive: Span,
}

impl Broker {
    /// Describes the client id, which no other source or sink may use. `None` if the configuration sets no id.
    pub fn claim(&self) -> Option<String> {
        self.client_id.as_ref().map(|id| format!("the client id `{id}` at {self}"))
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mqtt{}://{}", if self.remote.tls.is_some() { "s" } else { "" }, self.remote)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// MQTT 5, unless the broker has only 3.1.1.
    #[default]
    Auto,
    V5,
    V311,
}

impl FromText for Protocol {
    const EXPECTED: &'static str = r#""auto", "5" or "3.1.1", in quotes"#;

    fn from_text(text: &str) -> Option<Protocol> {
        let known = [("auto", Protocol::Auto), ("5", Protocol::V5), ("3.1.1", Protocol::V311)];
        known.into_iter().find(|(name, _)| *name == text).map(|(_, protocol)| protocol)
    }
}

const SCHEMES: Schemes = Schemes {
    plain: (&["mqtt", "tcp"], Some(1883)),
    secure: (&["mqtts", "ssl", "tls"], Some(8883)),
    example: "mqtt://127.0.0.1:1883",
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct BrokerKeys {
    /// `"mqtt://host:1883"`, or `"mqtts://host:8883"` for TLS. Required.
    url: Setting<String>,
    /// The name to log in with.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
    /// `"5"` or `"3.1.1"`. With `"auto"`, a source falls back to 3.1.1, and [a sink doesn't](sinks.md#mqtt-311).
    /// Default: `"auto"`.
    protocol: Setting<Text<Protocol>>,
    /// Default: [unique to the gateway](durability.md#identity).
    client_id: Setting<String>,
    /// A dead link is noticed within twice this. Default: `"30s"`.
    keep_alive: Setting<Text<Span>>,
}

impl BrokerKeys {
    pub fn compile(&self, beside: &Spanned<String>, context: &LoadContext) -> Result<Broker> {
        let url = required(&self.url, beside, "url = \"mqtt://127.0.0.1:1883\"")?;
        let remote = tls::bare_remote(url, &SCHEMES, &self.tls, context)?;
        if let Some(password) = &self.password {
            required(&self.username, password, "username = \"gateway\"")?;
        }
        if let Some(id) = self.client_id.as_ref().filter(|id| !(1..=256).contains(&id.get_ref().len())) {
            return error_at(id, "a client id has 1 to 256 bytes; leave the key out for one that is unique");
        }
        if let Some(keep_alive) = self.keep_alive.as_ref().filter(|span| span.get_ref().0 > Span::HOUR * 18) {
            return error_at(keep_alive, "MQTT allows at most \"18h\"");
        }
        Ok(Broker {
            remote,
            protocol: value(&self.protocol).unwrap_or_default(),
            client_id: plain(&self.client_id),
            login: plain(&self.username).map(|name| (name, plain(&self.password).unwrap_or_default())),
            keep_alive: at_least(&self.keep_alive, Span::SECOND)?.unwrap_or(Span::seconds(30)),
        })
    }
}

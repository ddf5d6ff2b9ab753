//! The keys that say how to reach a broker, which `mqtt` sources and sinks share.

use serde::Deserialize;

use crate::model::time::Span;
use crate::plan::{Broker, Protocol};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{
    LoadContext, Result, Secret, Setting, Spanned, Text, at_least, error_at, plain, required, value,
};

const SCHEMES: Schemes = Schemes {
    plain: (&["mqtt", "tcp"], Some(1883)),
    secure: (&["mqtts", "ssl", "tls"], Some(8883)),
    example: "mqtt://127.0.0.1:1883",
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct BrokerKeys {
    /// `"mqtt://host:1883"`, or `"mqtts://host:8883"` for TLS. Required.
    url: Setting<String>,
    /// The name to log in with.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
    /// `"5"`, `"3.1.1"`, or MQTT 5 unless the broker has only 3.1.1. Default: `"auto"`.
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

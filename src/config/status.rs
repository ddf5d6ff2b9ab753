//! `[status]`.

use std::net::SocketAddr;

use serde::Deserialize;

use crate::plan::StatusPlan;
use crate::settings::tls::{self, Passwords, ServerTlsTable};
use crate::settings::{LoadContext, Result, Secret, Setting, Spanned, Text, error_at, plain};

/// A token must be long, since nothing limits how often a client may guess.
const SHORTEST_TOKEN: usize = 16;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "one [status] table, with single brackets")]
pub(super) struct StatusTable {
    /// The address and port of the [status page and metrics](operations.md#over-http), such as `"127.0.0.1:9464"`.
    /// Required.
    listen: Spanned<Text<SocketAddr>>,
    /// What a request must show, of 16 characters at least. It is needed off loopback.
    token: Setting<Secret>,
    /// Names that it answers to, beside IP addresses, `localhost` and the host name.
    #[serde(default)]
    hosts: Vec<String>,
    /// Serve HTTPS, with the keys of [TLS of a listener](#tls-of-a-listener). With `client_ca_file`, a browser needs a
    /// certificate too.
    tls: Setting<ServerTlsTable>,
}

impl StatusTable {
    pub fn compile(&self, context: &LoadContext) -> Result<StatusPlan> {
        let listen = self.listen.get_ref().0;
        match &self.token {
            None if !listen.ip().is_loopback() => {
                error_at(&self.listen, "off loopback, the status needs a token; add token = \"${STATUS_TOKEN}\"")
            }
            Some(token) if token.get_ref().0.len() < SHORTEST_TOKEN => error_at(
                token,
                format!("a token has {SHORTEST_TOKEN} characters at least; `openssl rand -hex 16` makes one"),
            ),
            _ => {
                let hosts = self.hosts.iter().map(|name| name.to_lowercase()).collect();
                let tls = self.tls.as_ref().map(|table| tls::server(table, Passwords::None, context)).transpose()?;
                Ok(StatusPlan { listen, token: plain(&self.token), hosts, tls })
            }
        }
    }
}

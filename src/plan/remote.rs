//! How to reach another machine.

use std::fmt;

use serde::Deserialize;

use crate::net::ClientTls;
use crate::time::Span;

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub host: String,
    pub port: u16,
    pub tls: Option<ClientTls>,
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub remote: Remote,
    pub protocol: Protocol,
    pub client_id: Option<String>,
    pub login: Option<(String, Secret)>,
    pub keep_alive: Span,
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

/// Text that must not be printed.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

//! How to reach another machine.

use std::fmt;

use crate::model::time::Span;
use crate::net::Remote;
use crate::settings::Secret;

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

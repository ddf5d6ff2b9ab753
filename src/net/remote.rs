//! The address of another machine.

use std::fmt;

use super::ClientTls;

#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub host: String,
    pub port: u16,
    pub tls: Option<ClientTls>,
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host.contains(':') {
            write!(f, "[{}]:{}", self.host, self.port)
        } else {
            write!(f, "{}:{}", self.host, self.port)
        }
    }
}

impl Remote {
    pub(crate) fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }
}

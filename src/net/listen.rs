//! Where and how the gateway listens.

use std::net::SocketAddr;

use super::ServerTls;

#[derive(Clone, Debug, PartialEq)]
pub struct ListenConfig {
    pub address: SocketAddr,
    pub max_connections: usize,
    pub tls: Option<ServerTls>,
}

impl ListenConfig {
    /// Describes the address, which no other listener may use. `None` for port 0, which means any free port.
    pub fn claim(&self) -> Option<String> {
        (self.address.port() != 0).then(|| format!("the address {}", self.address))
    }

    pub fn checks_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(ServerTls::checks_clients)
    }
}

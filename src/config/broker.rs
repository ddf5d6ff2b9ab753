//! The keys that say how to reach a broker, which `mqtt` sources and sinks share.

use super::values::Spanned;

use super::error::{Checked, fault};
use super::values::{Setting, Text, at_least, only_for, plain, required, value};
use crate::plan::{Broker, Protocol, Secret};
use crate::time::Span;

pub(super) struct BrokerKeys<'a> {
    pub url: &'a Setting<String>,
    pub protocol: &'a Setting<Text<Protocol>>,
    pub client_id: &'a Setting<String>,
    pub username: &'a Setting<String>,
    pub password: &'a Setting<Secret>,
    pub keep_alive: &'a Setting<Text<Span>>,
}

impl BrokerKeys<'_> {
    pub(super) fn only_for_mqtt(&self, is_mqtt: bool) -> Checked<()> {
        const OWNER: &str = "type = \"mqtt\"";
        only_for(self.url, is_mqtt, OWNER)?;
        only_for(self.protocol, is_mqtt, OWNER)?;
        only_for(self.client_id, is_mqtt, OWNER)?;
        only_for(self.username, is_mqtt, OWNER)?;
        only_for(self.password, is_mqtt, OWNER)?;
        only_for(self.keep_alive, is_mqtt, OWNER)
    }

    pub(super) fn compile(&self, kind: &Spanned<impl Sized>) -> Checked<Broker> {
        let url = required(self.url, kind, "url = \"mqtt://127.0.0.1:1883\"")?;
        let (host, port) = address(url.get_ref()).or_else(|message| fault(url, message))?;
        if let Some(password) = self.password {
            required(self.username, password, "username = \"gateway\"")?;
        }
        if let Some(id) = self.client_id.as_ref().filter(|id| !(1..=256).contains(&id.get_ref().len())) {
            return fault(id, "a client id has 1 to 256 bytes; leave the key out for one that is unique");
        }
        if let Some(keep_alive) = self.keep_alive.as_ref().filter(|span| span.get_ref().0 > Span::HOUR * 18) {
            return fault(keep_alive, "MQTT allows at most \"18h\"");
        }
        Ok(Broker {
            host,
            port,
            protocol: value(self.protocol).unwrap_or_default(),
            client_id: plain(self.client_id),
            login: plain(self.username).map(|name| (name, plain(self.password).unwrap_or_default())),
            keep_alive: at_least(self.keep_alive, Span::SECOND)?.unwrap_or(Span::seconds(30)),
        })
    }
}

fn address(url: &str) -> Result<(String, u16), &'static str> {
    const FORM: &str = "expected a broker's address, such as \"mqtt://127.0.0.1:1883\"";
    let authority = match url.split_once("://") {
        Some(("mqtt" | "tcp", rest)) => rest.strip_suffix('/').unwrap_or(rest),
        Some(("mqtts" | "ssl" | "tls", _)) => {
            return Err("this version has no TLS; use \"mqtt://\" to a local broker that bridges upstream");
        }
        _ => return Err(FORM),
    };
    if authority.contains('@') {
        return Err("give the credentials in the keys `username` and `password`, not in the URL");
    }
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0).ok_or(FORM)?),
        None => (authority, 1883),
    };
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_name = !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    match bracketed {
        Some(ip) if ip.parse::<std::net::Ipv6Addr>().is_ok() => Ok((ip.into(), port)),
        None if is_name => Ok((host.into(), port)),
        _ => Err(FORM),
    }
}

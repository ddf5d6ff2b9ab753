//! The `tls` tables, and the addresses that they go with.

use std::net::SocketAddr;
use std::path::PathBuf;

use hyper::Uri;
use serde::Deserialize;

use super::{LoadContext, Result, Setting, Spanned, Text, error_at, plain, required};
use crate::net::{ClientTls, Identity, ListenConfig, Remote, Roots, ServerTls};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { ca_file = \"ca.pem\" }")]
pub(crate) struct ClientTlsTable {
    /// The authorities to trust, in PEM form. Default: the system's.
    ca_file: Setting<PathBuf>,
    /// A client certificate, with its chain.
    cert_file: Setting<PathBuf>,
    /// The key of that certificate.
    key_file: Setting<PathBuf>,
    /// Protocols to ask for, such as `["x-amzn-mqtt-ca"]`.
    alpn: Setting<Vec<String>>,
    /// The name that the server's certificate must have. Default: the host.
    server_name: Option<String>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { cert_file = \"cert.pem\", key_file = \"key.pem\" }")]
pub(crate) struct ServerTlsTable {
    /// The gateway's certificate, with its chain, in PEM form. Required.
    cert_file: Spanned<PathBuf>,
    /// The key of that certificate. Required.
    key_file: Spanned<PathBuf>,
    /// The authority that signs the devices' certificates. With it, a device needs one, or else a password.
    client_ca_file: Setting<PathBuf>,
}

fn roots(file: &Setting<PathBuf>, context: &LoadContext) -> Result<Option<Roots>> {
    let Some(file) = file else { return Ok(None) };
    let pem = context.read_text(file)?;
    Roots::from_pem(&pem).map(Some).or_else(|message| error_at(file, message))
}

fn identity(chain: &Spanned<PathBuf>, key: &Spanned<PathBuf>, context: &LoadContext) -> Result<Identity> {
    Identity::from_pem(&context.read_text(chain)?, &context.read_text(key)?).or_else(|message| error_at(chain, message))
}

impl ClientTlsTable {
    fn compile(&self, context: &LoadContext) -> Result<ClientTls> {
        let identity = match self.cert_file.as_ref().or(self.key_file.as_ref()) {
            Some(beside) => {
                let chain = required(&self.cert_file, beside, "cert_file = \"gateway.pem\"")?;
                let key = required(&self.key_file, beside, "key_file = \"gateway.key\"")?;
                Some(identity(chain, key, context)?)
            }
            None => None,
        };
        if let Some(names) = &self.alpn
            && names.get_ref().iter().any(|name| !(1..=255).contains(&name.len()))
        {
            return error_at(names, "the name of a protocol has 1 to 255 bytes");
        }
        Ok(ClientTls {
            roots: roots(&self.ca_file, context)?,
            identity,
            alpn: plain(&self.alpn).unwrap_or_default(),
            server_name: self.server_name.clone(),
        })
    }
}

/// A protocol's URL schemes without and with TLS, and the default port of each.
pub(crate) struct Schemes {
    pub plain: (&'static [&'static str], Option<u16>),
    pub secure: (&'static [&'static str], Option<u16>),
    pub example: &'static str,
}

/// Parses a URL and its `tls` table. Returns the remote, and the URL's path and query.
pub(crate) fn remote(
    url: &Spanned<String>,
    schemes: &Schemes,
    tls: &Setting<ClientTlsTable>,
    context: &LoadContext,
) -> Result<(Remote, String)> {
    let malformed = || error_at(url, format!("expected an address such as \"{}\"", schemes.example));
    let Ok(parsed) = url.get_ref().trim().parse::<Uri>() else { return malformed() };
    let (Some(scheme), Some(authority)) = (parsed.scheme_str(), parsed.authority()) else { return malformed() };
    if authority.as_str().contains('@') {
        return error_at(url, "give the credentials in the keys `username` and `password`, not in the URL");
    }
    let is_secure = schemes.secure.0.contains(&scheme);
    let (scheme_names, default_port) = if is_secure { schemes.secure } else { schemes.plain };
    let host = authority.host().trim_matches(['[', ']']);
    if !scheme_names.contains(&scheme) || host.is_empty() {
        return malformed();
    }
    let has_port = authority.as_str() != authority.host();
    let port = if has_port { authority.port_u16() } else { default_port };
    let Some(port @ 1..) = port else { return malformed() };
    let tls = match tls {
        Some(table) if !is_secure => {
            return error_at(
                table,
                format!("this would be ignored; for TLS, start `url` with {}://", schemes.secure.0[0]),
            );
        }
        Some(table) => Some(table.get_ref().compile(context)?),
        None => is_secure.then(ClientTls::default),
    };
    let query = parsed.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok((Remote { host: host.into(), port, tls }, format!("{}{query}", parsed.path())))
}

/// Like [`remote`], for a URL that must not have a path.
pub(crate) fn bare_remote(
    url: &Spanned<String>,
    schemes: &Schemes,
    tls: &Setting<ClientTlsTable>,
    context: &LoadContext,
) -> Result<Remote> {
    match remote(url, schemes, tls, context)? {
        (remote, path) if path == "/" => Ok(remote),
        _ => error_at(url, format!("expected an address without a path, such as \"{}\"", schemes.example)),
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct ListenKeys {
    /// The address and port that devices connect to. Default: `"127.0.0.1:1883"` for MQTT.
    listen: Setting<Text<SocketAddr>>,
    /// Default: `2000` for MQTT, and `32` for TCP.
    max_connections: Option<std::num::NonZeroUsize>,
    /// Take only TLS; see [TLS of a listener](#tls-of-a-listener).
    tls: Setting<ServerTlsTable>,
    /// Say `true` to listen beyond loopback without authentication. Default: `false`.
    open: Setting<bool>,
}

pub(crate) fn server(
    table: &Spanned<ServerTlsTable>,
    passwords: Passwords,
    context: &LoadContext,
) -> Result<ServerTls> {
    let ServerTlsTable { cert_file, key_file, client_ca_file } = table.get_ref();
    let identity = identity(cert_file, key_file, context)?;
    let clients = roots(client_ca_file, context)?;
    ServerTls::new(identity, clients, passwords == Passwords::Some).or_else(|message| error_at(table, message))
}

impl ListenKeys {
    pub fn compile(
        &self,
        (default_address, default_max_connections): (SocketAddr, usize),
        passwords: Passwords,
        context: &LoadContext,
    ) -> Result<ListenConfig> {
        let compile = |table| server(table, passwords, context);
        let config = ListenConfig {
            address: self.listen.as_ref().map_or(default_address, |listen| listen.get_ref().0),
            max_connections: self.max_connections.map_or(default_max_connections, |max| max.get().min(1 << 20)),
            tls: self.tls.as_ref().map(compile).transpose()?,
        };
        let authenticates = passwords == Passwords::Some || config.checks_certificates();
        if let Some(open) = &self.open
            && *open.get_ref()
        {
            if authenticates {
                return error_at(open, "this source does authenticate its devices; remove the key");
            }
            return Ok(config);
        }
        let is_exposed = context.is_live && !config.address.ip().is_loopback();
        if let Some(listen) = &self.listen
            && is_exposed
            && !authenticates
        {
            let users = if passwords == Passwords::Impossible { "" } else { "[[source.user]] tables or " };
            return error_at(
                listen,
                format!(
                    "anyone who can reach this address could send readings; add {users}a tls.client_ca_file, or else say open = true"
                ),
            );
        }
        Ok(config)
    }
}

/// Whether a listener has users with passwords.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passwords {
    Some,
    None,
    /// The protocol has no passwords.
    Impossible,
}

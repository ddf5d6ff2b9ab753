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
    let read = |file| Roots::from_pem(&context.read_text(file)?).or_else(|message| error_at(file, message));
    file.as_ref().map(read).transpose()
}

fn identity(chain: &Spanned<PathBuf>, key: &Spanned<PathBuf>, context: &LoadContext) -> Result<Identity> {
    Identity::from_pem(&context.read_text(chain)?, &context.read_text(key)?).or_else(|message| error_at(chain, message))
}

impl ClientTlsTable {
    fn compile(&self, context: &LoadContext) -> Result<ClientTls> {
        let identity = match self.cert_file.as_ref().or(self.key_file.as_ref()) {
            Some(beside) => {
                let chain = required(&self.cert_file, beside, "cert_file = \"gateway.pem\"")?;
                Some(identity(chain, required(&self.key_file, beside, "key_file = \"gateway.key\"")?, context)?)
            }
            None => None,
        };
        if let Some(names) =
            self.alpn.as_ref().filter(|names| names.get_ref().iter().any(|name| !(1..=255).contains(&name.len())))
        {
            return error_at(names, "the name of a protocol has 1 to 255 bytes");
        }
        let (alpn, server_name) = (plain(&self.alpn).unwrap_or_default(), self.server_name.clone());
        Ok(ClientTls { roots: roots(&self.ca_file, context)?, identity, alpn, server_name })
    }
}

/// The names of a kind of URL, plain and with TLS, and the usual port of each.
pub(crate) struct Schemes {
    pub plain: (&'static [&'static str], Option<u16>),
    pub secure: (&'static [&'static str], Option<u16>),
    pub example: &'static str,
}

/// Returns the URL's path and query too.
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
    let usual_port = if is_secure { schemes.secure.1 } else { schemes.plain.1 };
    let port = if authority.as_str() == authority.host() { usual_port } else { authority.port_u16() };
    let host = authority.host().trim_matches(['[', ']']);
    let Some(port) =
        port.filter(|port| *port != 0 && !host.is_empty() && (is_secure || schemes.plain.0.contains(&scheme)))
    else {
        return malformed();
    };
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

/// The same for a URL that has no use for a path.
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

impl ListenKeys {
    pub fn compile(
        &self,
        usual: (SocketAddr, usize),
        passwords: Passwords,
        context: &LoadContext,
    ) -> Result<ListenConfig> {
        let compile = |table: &Spanned<ServerTlsTable>| {
            let ServerTlsTable { cert_file, key_file, client_ca_file } = table.get_ref();
            let (identity, clients) = (identity(cert_file, key_file, context)?, roots(client_ca_file, context)?);
            ServerTls::new(identity, clients, passwords == Passwords::Some).or_else(|message| error_at(table, message))
        };
        let config = ListenConfig {
            address: self.listen.as_ref().map_or(usual.0, |listen| listen.get_ref().0),
            max_connections: self.max_connections.map_or(usual.1, |most| most.get().min(1 << 20)),
            tls: self.tls.as_ref().map(compile).transpose()?,
        };
        let is_guarded = passwords == Passwords::Some || config.checks_certificates();
        match (&self.listen, self.open.as_ref().filter(|open| *open.get_ref())) {
            (_, Some(open)) if is_guarded => {
                error_at(open, "this source does authenticate its devices; remove the key")
            }
            (Some(listen), None) if !is_guarded && !config.address.ip().is_loopback() && context.is_live => {
                let users = if passwords == Passwords::Impossible { "" } else { "[[source.user]] tables or " };
                error_at(
                    listen,
                    format!(
                        "anyone who can reach this address could send readings; add {users}a tls.client_ca_file, or else say open = true"
                    ),
                )
            }
            _ => Ok(config),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Passwords {
    Some,
    None,
    /// The protocol has none.
    Impossible,
}

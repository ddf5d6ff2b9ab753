//! The settings of a `postgres` sink.

use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::Postgres;
use crate::connector::sink::requests::OneAtATime;
use crate::connector::sink::sending::BatchKeys;
use crate::connector::sink::{Sink, SinkContext, SinkSetup, transport};
use crate::connector::task::Task;
use crate::gateway::Gateway;
use crate::model::time::Span;
use crate::net::Remote;
use crate::plan::{Sending, Target};
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{Result, Secret, Setting, Table, error_at, plain, required};

#[cfg(test)]
use crate::settings::reference::{Section, group, section};

#[derive(Clone, Debug, PartialEq)]
pub struct PostgresSink {
    pub remote: Remote,
    pub database: String,
    pub username: String,
    pub password: Option<Secret>,
    pub timeout: Span,
    sending: Sending,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct PostgresKeys {
    /// Such as `"postgres://db.example.com/sensors"`. It uses TLS, unless the host is this machine or it ends in
    /// `?sslmode=disable`. Required.
    url: Setting<String>,
    /// The role to log in as. Required.
    username: Setting<String>,
    /// Best as a [secret](security.md#secrets).
    password: Setting<Secret>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
}

const SCHEMES: Schemes = Schemes {
    plain: (&[], None),
    secure: (&["postgres", "postgresql"], Some(5432)),
    example: "postgres://db.example.com/sensors",
};

impl Sink for PostgresSink {
    const TYPE: &'static str = "postgres";

    fn compile(table: &mut Table, setup: &SinkSetup) -> Result<Self> {
        let common = table.take::<BatchKeys>()?;
        let keys = table.take_last::<PostgresKeys>()?;
        let url = required(&keys.url, &table.kind, "url = \"postgres://db.example.com/sensors\"")?;
        let (mut remote, path) = tls::remote(url, &SCHEMES, &keys.tls, setup.context)?;
        let (database, query) = path.split_once('?').unwrap_or((&path, ""));
        let has_tls = match query {
            "" => keys.tls.is_some() || !remote.is_loopback(),
            "sslmode=require" | "sslmode=verify-ca" | "sslmode=verify-full" => true,
            "sslmode=disable" if keys.tls.is_none() => false,
            "sslmode=disable" => return error_at(url, "`tls` would be ignored; remove it, or `?sslmode=disable`"),
            _ => {
                return error_at(
                    url,
                    "TLS is verified or off, so end this in ?sslmode=verify-full or ?sslmode=disable, or in neither",
                );
            }
        };
        remote.tls = remote.tls.filter(|_| has_tls);
        let database = percent_decode_str(database.trim_matches('/')).decode_utf8_lossy().into_owned();
        if database.is_empty() {
            return error_at(url, format!("this needs the name of a database, as in \"{}\"", SCHEMES.example));
        }
        if setup.context.is_live {
            required(&keys.username, &table.kind, "username = \"gateway\"")?;
        }
        let (sending, timeout) = common.compile()?;
        let username = plain(&keys.username).unwrap_or_default();
        Ok(PostgresSink { remote, database, username, password: plain(&keys.password), timeout, sending })
    }

    fn start(&self, context: SinkContext, _: &Gateway) -> Task {
        Box::pin(transport::run(context, self.sending, OneAtATime::new(Postgres::new(self.clone()))))
    }

    #[cfg(test)]
    fn reference() -> Vec<Section> {
        vec![section("`postgres`", &["postgres"], [group::<PostgresKeys>(), group::<BatchKeys>()])]
    }
}

impl Target for PostgresSink {
    fn sending(&self) -> Option<Sending> {
        Some(self.sending)
    }
}

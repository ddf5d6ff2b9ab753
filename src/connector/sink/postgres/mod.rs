//! The `postgres` sink. A batch is one parameter of one fixed statement, and the server takes its JSON apart.

mod settings;

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Config, Error, NoTls};

use super::driver::{Answer, Cause, Failure, Terms};
use super::requests::Protocol;
use crate::gateway::OutboundRecord;
use crate::model::time::Span;
use crate::net::{self, Uplink};

pub(super) use settings::PostgresSink;

const TABLES: &str = include_str!("../../../../config/fleet/postgres.sql");
const UPSERT: &str = include_str!("upsert.sql");

/// A server that is set not to wait for its disk could lose what it has acknowledged.
const PREPARE: &str =
    "SELECT to_regclass('tidegate_revisions') IS NOT NULL AND to_regclass('tidegate_records') IS NOT NULL,
    CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', false) END";
/// Many gateways may start at once. The number is "tidegate" in ASCII.
const LOCK: &str = "SELECT pg_advisory_xact_lock(8388346167660639333);";

/// The message that asks for TLS: its length, and its code.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xD2, 0x16, 0x2F];

struct Postgres {
    settings: PostgresSink,
    uplink: Uplink,
}

/// The `JoinSet` holds the task that drives the connection, and aborts the task when dropped.
struct Session {
    client: Client,
    _connection: JoinSet<Result<(), Error>>,
}

fn explain(error: &Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(error), _) => format!("{} ({})", error.message(), error.code().code()),
        (None, Some(cause)) => cause.downcast_ref().map_or_else(|| format!("{error}: {cause}"), net::explain),
        (None, None) => error.to_string(),
    }
}

/// PostgreSQL's text can't hold a NUL, so the symbol for one, ␀, takes its place.
fn push_without_nul(batch: &mut String, json: &str) {
    if !json.contains("\\u0000") {
        return batch.push_str(json);
    }
    // An escaped backslash begins no escape.
    batch.push_str(&Vec::from_iter(json.split("\\\\").map(|part| part.replace("\\u0000", "␀"))).join("\\\\"));
}

impl Postgres {
    fn new(settings: PostgresSink) -> Postgres {
        Postgres { settings, uplink: Uplink::new(None, false) }
    }

    async fn ask_for_tls(&self, mut socket: TcpStream) -> io::Result<TcpStream> {
        if self.settings.remote.tls.is_some() {
            socket.write_all(&SSL_REQUEST).await?;
            if socket.read_u8().await? != b'S' {
                return Err(io::Error::other("it has no TLS. To do without, add ?sslmode=disable to `url`"));
            }
        }
        Ok(socket)
    }

    async fn open(&self) -> Result<Session, String> {
        let PostgresSink { remote, database, username, password, .. } = &self.settings;
        let stream = self
            .uplink
            .connect_after(remote, |socket| self.ask_for_tls(socket))
            .await
            .map_err(|error| net::explain(&error))?;
        let mut config = Config::new();
        // The stream has its TLS already.
        config.ssl_mode(SslMode::Disable).user(username).dbname(database).application_name("tidegate");
        if let Some(password) = password {
            config.password(&password.0);
        }
        let (client, connection) = config.connect_raw(stream, NoTls).await.map_err(|error| explain(&error))?;
        let session = Session { client, _connection: JoinSet::from_iter([connection]) };
        let has_tables = session.client.query_typed_one(PREPARE, &[]).await.and_then(|row| row.try_get::<_, bool>(0));
        if !has_tables.map_err(|error| explain(&error))? {
            session.client.batch_execute(&[LOCK, TABLES].concat()).await.map_err(|error| {
                format!(
                    "its tables are missing, and can't be made: {}. Have its owner run config/fleet/postgres.sql",
                    explain(&error)
                )
            })?;
        }
        Ok(session)
    }

    async fn open_in_time(&self) -> Result<Session, Failure> {
        let opened = self.uplink.within(self.settings.timeout, self.open()).await.unwrap_or(Err(net::NO_ANSWER.into()));
        opened.map_err(|error| Failure::new(Cause::Other, format!("can't use {}: {error}", self.settings.remote)))
    }
}

impl Protocol for Postgres {
    type Session = Session;
    type Request = String;

    async fn connect(&self) -> Result<(Session, Terms), Failure> {
        let PostgresSink { remote, timeout, .. } = &self.settings;
        let terms = Terms {
            description: format!("delivers to {remote}"),
            window: 1,
            is_greeted: true,
            timeout: Some(*timeout),
        };
        Ok((self.open_in_time().await?, terms))
    }

    fn compose(&self, records: &[&OutboundRecord]) -> Result<Option<(String, usize)>, String> {
        let mut batch = String::new();
        for outbound in records {
            batch.push(if batch.is_empty() { '[' } else { ',' });
            push_without_nul(&mut batch, str::from_utf8(&outbound.json).map_err(|error| error.to_string())?);
        }
        batch.push(']');
        let bytes = batch.len();
        Ok(Some((batch, bytes)))
    }

    async fn send(&self, session: &mut Session, batch: String, extra: Span) -> Result<Answer, Failure> {
        let PostgresSink { remote, timeout, .. } = &self.settings;
        // A server may close a connection that is idle.
        if session.client.is_closed() {
            *session = self.open_in_time().await?;
        }
        let stored =
            self.uplink.within(*timeout + extra, session.client.execute_typed(UPSERT, &[(&batch, Type::TEXT)])).await;
        let error = match stored {
            Some(Ok(_)) => return Ok(Answer::Taken(None)),
            Some(Err(error)) => error,
            None => return Err(Failure::new(Cause::Silence, format!("can't reach {remote}: {}", net::NO_ANSWER))),
        };
        let said = explain(&error);
        match error.code().and_then(|state| SqlState::code(state).get(..2)) {
            // Bad data, a violated constraint, and a value that is too large.
            Some("22" | "23" | "54") => Ok(Answer::Refused(format!("{remote} said {said}"))),
            Some(_) => Err(Failure::new(Cause::Other, format!("is paused: {remote} said {said}"))),
            None => Err(Failure::new(Cause::Silence, format!("can't reach {remote}: {said}"))),
        }
    }
}

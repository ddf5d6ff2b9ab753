//! A connection to a broker: the choice of version, the handshake, and keep-alive.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::incoming::{ConnAck, malformed};
use super::{Broker, Framed, Incoming, MqttError, Outgoing, Protocol, Version};

const HANDSHAKE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// The broker keeps the session, and queues for it while the gateway is away.
    Subscribing { largest_payload: usize },
    /// The outbox is the session. The broker says `offline` on the topic of the will when the connection ends.
    Publishing { will: Option<&'a str> },
}

pub(crate) struct Client {
    pub framed: Framed,
    pub terms: ConnAck,
    pings: Interval,
    has_heard: bool,
}

impl Client {
    pub async fn connect(broker: &Broker, client_id: &str, purpose: Purpose<'_>) -> Result<Client, MqttError> {
        let attempt = async |version| {
            timeout(HANDSHAKE, handshake(broker, client_id, purpose, version)).await.unwrap_or(Err(MqttError::Silent))
        };
        let is_hang_up = |error: &MqttError| match error {
            MqttError::Io(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
            _ => matches!(error, MqttError::Closed),
        };
        match (
            broker.protocol,
            attempt(if broker.protocol == Protocol::V311 { Version::V311 } else { Version::V5 }).await,
        ) {
            (Protocol::Auto, Err(MqttError::Refused(0x01 | 0x84))) => attempt(Version::V311).await,
            // Some old brokers just hang up, but so does a bad link. 3.1.1 can't report a refused record, so it is used
            // only if 5 fails again right after 3.1.1 has worked.
            (Protocol::Auto, Err(error)) if is_hang_up(&error) => {
                attempt(Version::V311).await?.disconnect().await;
                match attempt(Version::V5).await {
                    Err(error) if is_hang_up(&error) => attempt(Version::V311).await,
                    outcome => outcome,
                }
            }
            (_, outcome) => outcome,
        }
    }

    /// Sends what is queued, until something has been read. It may be cancelled at any point.
    pub async fn exchange(&mut self) -> Result<(), MqttError> {
        loop {
            tokio::select! {
                biased;
                read = self.framed.exchange() => {
                    self.has_heard = true;
                    return read;
                }
                // A whole period without a byte, not even the last ping's answer: the link is half open, or the peer
                // has stopped reading.
                _ = self.pings.tick() => match std::mem::take(&mut self.has_heard) {
                    true => self.framed.queue(Outgoing::Ping)?,
                    false => return Err(MqttError::Silent),
                },
            }
        }
    }

    pub async fn disconnect(mut self) {
        if self.framed.queue(Outgoing::Disconnect).is_ok() {
            self.framed.close().await;
        }
    }

    /// For the log.
    pub fn version(&self) -> &'static str {
        if self.framed.version() == Version::V5 { "MQTT 5" } else { "MQTT 3.1.1" }
    }
}

async fn handshake(
    broker: &Broker,
    client_id: &str,
    purpose: Purpose<'_>,
    version: Version,
) -> Result<Client, MqttError> {
    let (is_persistent, largest_payload, will) = match purpose {
        Purpose::Subscribing { largest_payload } => (true, largest_payload, None),
        Purpose::Publishing { will } => (false, 0, will),
    };
    let mut framed = Framed::new(crate::net::connect(&broker.remote).await?, version, largest_payload, false);
    let keep_alive = u16::try_from(broker.keep_alive.to_duration().as_secs()).unwrap_or(u16::MAX);
    framed.queue(Outgoing::Connect { client_id, is_persistent, keep_alive, login: broker.login.as_ref(), will })?;
    let terms = loop {
        match framed.next()? {
            None => framed.exchange().await?,
            Some(Incoming::ConnAck(terms)) if terms.code == 0 => break terms,
            Some(Incoming::ConnAck(terms)) => return Err(MqttError::Refused(terms.code)),
            Some(_) => return Err(malformed("the first was no CONNACK")),
        }
    };
    let period =
        Duration::from_secs(terms.keep_alive.filter(|seconds| *seconds > 0).unwrap_or(keep_alive).max(1).into());
    // Some brokers allow no slack, so pings come a little early.
    let period = period - period / 10;
    let mut pings = interval_at(Instant::now() + period, period);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Ok(Client { framed, terms, pings, has_heard: true })
}

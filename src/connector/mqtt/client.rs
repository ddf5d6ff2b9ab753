//! A connection to a broker: the choice of version, the handshake, and keep-alive.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::incoming::{ConnAck, malformed};
use super::{Broker, Framed, Incoming, MqttError, Outgoing, Protocol, Version};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// The broker keeps the session, and queues messages while the gateway is away.
    Subscribing { max_payload: usize },
    /// The outbox takes the place of a session. The broker publishes `offline` on the `will` topic when the connection
    /// ends.
    Publishing { will: Option<&'a str> },
}

pub(crate) struct Client {
    pub framed: Framed,
    pub conn_ack: ConnAck,
    pings: Interval,
    has_received: bool,
}

impl Client {
    pub async fn connect(broker: &Broker, client_id: &str, purpose: Purpose<'_>) -> Result<Client, MqttError> {
        let attempt = async |version| {
            timeout(HANDSHAKE_TIMEOUT, handshake(broker, client_id, purpose, version))
                .await
                .unwrap_or(Err(MqttError::Silent))
        };
        let is_hang_up = |error: &MqttError| match error {
            MqttError::Io(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
            _ => matches!(error, MqttError::Closed),
        };
        match broker.protocol {
            Protocol::V311 => return attempt(Version::V311).await,
            Protocol::V5 => return attempt(Version::V5).await,
            Protocol::Auto => {}
        }
        match attempt(Version::V5).await {
            // These codes mean "unsupported protocol version".
            Err(MqttError::Refused(0x01 | 0x84)) => attempt(Version::V311).await,
            // Some old brokers just hang up on MQTT 5, but a bad network looks the same. MQTT 3.1.1 can't report a
            // refused record, so it is used only if MQTT 5 fails again right after 3.1.1 has worked.
            Err(error) if is_hang_up(&error) => {
                attempt(Version::V311).await?.disconnect().await;
                match attempt(Version::V5).await {
                    Err(error) if is_hang_up(&error) => attempt(Version::V311).await,
                    outcome => outcome,
                }
            }
            outcome => outcome,
        }
    }

    /// Sends the queued packets, and pings, until some bytes have been read. This is cancel-safe.
    pub async fn exchange(&mut self) -> Result<(), MqttError> {
        loop {
            tokio::select! {
                biased;
                read = self.framed.exchange() => {
                    self.has_received = true;
                    return read;
                }
                _ = self.pings.tick() => {
                    // If a whole period passes without a byte, not even the reply to the last ping, the connection is
                    // half open or the peer has stopped reading.
                    if !self.has_received {
                        return Err(MqttError::Silent);
                    }
                    self.has_received = false;
                    self.framed.queue(Outgoing::Ping)?;
                }
            }
        }
    }

    pub async fn disconnect(mut self) {
        if self.framed.queue(Outgoing::Disconnect).is_ok() {
            self.framed.close().await;
        }
    }

    /// The name of the protocol version, for the log.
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
    let (is_persistent, max_payload, will) = match purpose {
        Purpose::Subscribing { max_payload } => (true, max_payload, None),
        Purpose::Publishing { will } => (false, 0, will),
    };
    let mut framed = Framed::new(crate::net::connect(&broker.remote).await?, version, max_payload, false);
    let keep_alive = u16::try_from(broker.keep_alive.to_duration().as_secs()).unwrap_or(u16::MAX);
    framed.queue(Outgoing::Connect { client_id, is_persistent, keep_alive, login: broker.login.as_ref(), will })?;
    let conn_ack = loop {
        match framed.next()? {
            None => framed.exchange().await?,
            Some(Incoming::ConnAck(conn_ack)) if conn_ack.code == 0 => break conn_ack,
            Some(Incoming::ConnAck(conn_ack)) => return Err(MqttError::Refused(conn_ack.code)),
            Some(_) => return Err(malformed("the first was no CONNACK")),
        }
    };
    let seconds = conn_ack.keep_alive.filter(|seconds| *seconds > 0).unwrap_or(keep_alive);
    let period = Duration::from_secs(seconds.max(1).into());
    // Some brokers allow no slack, so pings come a little early.
    let period = period - period / 10;
    let mut pings = interval_at(Instant::now() + period, period);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    Ok(Client { framed, conn_ack, pings, has_received: true })
}

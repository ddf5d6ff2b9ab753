//! A connection to a broker: the choice of version, the handshake, and keep-alive.

use std::time::Duration;

use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::incoming::{ConnAck, malformed};
use super::{Broker, Framed, Incoming, MqttError, Outgoing, Protocol, Version};
use crate::net::Uplink;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// The broker keeps the session, and queues messages while the gateway is away.
    Subscribing { max_payload: usize },
    /// The outbox takes the place of a session. The broker publishes `offline` on the `will` topic when the connection
    /// ends.
    Publishing { will: Option<&'a str>, uplink: &'a Uplink },
}

pub(crate) struct Client {
    pub framed: Framed,
    pub conn_ack: ConnAck,
    pings: Interval,
    /// How many pings have been sent.
    pub ping_count: u64,
    has_received: bool,
    uplink: Option<Uplink>,
    /// Until then, silence may only mean that the link is slow.
    patient_until: Instant,
}

impl Client {
    pub async fn connect(broker: &Broker, client_id: &str, purpose: Purpose<'_>) -> Result<Client, MqttError> {
        let attempt = async |version| {
            timeout(HANDSHAKE_TIMEOUT, handshake(broker, client_id, purpose, version))
                .await
                .unwrap_or(Err(MqttError::Silent))
        };
        match (broker.protocol, purpose) {
            (Protocol::V311, _) => return attempt(Version::V311).await,
            // MQTT 3.1.1 can't refuse a record, so a broker acknowledges even what it drops. A sink uses it only when
            // told to.
            (Protocol::V5, _) | (Protocol::Auto, Purpose::Publishing { .. }) => return attempt(Version::V5).await,
            (Protocol::Auto, Purpose::Subscribing { .. }) => {}
        }
        match attempt(Version::V5).await {
            Err(error) if error.refuses_version() => attempt(Version::V311).await,
            // Some old brokers just hang up on MQTT 5, but a bad network looks the same. So 3.1.1 is used only if
            // MQTT 5 fails again right after 3.1.1 has worked.
            Err(error) if error.is_hang_up() => {
                attempt(Version::V311).await?.disconnect().await;
                match attempt(Version::V5).await {
                    Err(error) if error.is_hang_up() => attempt(Version::V311).await,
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
                    let has_sent = self.uplink.as_ref().is_some_and(Uplink::take_progress);
                    if !self.has_received && !has_sent && self.patient_until < Instant::now() {
                        return Err(MqttError::Silent);
                    }
                    self.has_received = false;
                    self.ping()?;
                }
            }
        }
    }

    pub fn ping(&mut self) -> Result<(), MqttError> {
        self.ping_count += 1;
        self.framed.queue(Outgoing::Ping)
    }

    /// Takes no silence for a dead link within this time.
    pub fn allow(&mut self, time: Duration) {
        self.patient_until = self.patient_until.max(Instant::now() + time);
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
    let (max_payload, will, uplink) = match purpose {
        Purpose::Subscribing { max_payload } => (max_payload, None, None),
        Purpose::Publishing { will, uplink } => (0, will, Some(uplink.clone())),
    };
    let is_persistent = uplink.is_none();
    let connection = match &uplink {
        Some(uplink) => uplink.connect(&broker.remote).await?,
        None => crate::net::connect(&broker.remote).await?,
    };
    let mut framed = Framed::new(connection, version, max_payload, false);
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
    Ok(Client { framed, conn_ack, pings, ping_count: 0, has_received: true, uplink, patient_until: Instant::now() })
}

//! The demo's simulated devices.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::ROUND;
use crate::connector::mqtt::{Broker, Client, MqttError, Outgoing, Protocol, Purpose};
use crate::model::time::Span;
use crate::net::Remote;

const PERIOD: Duration = Duration::from_millis(500);

/// What goes wrong with a device. The numbers are seconds of each round.
#[derive(Clone, Copy)]
pub(super) enum Quirk {
    /// Its clock is off by so much, and gains this part of the time that passes.
    Clock(Span, f64),
    /// Its clock is at 1970 from then on.
    Reboot(u64),
    /// It keeps its readings from one time to the other, and then uploads them.
    Offline(u64, u64),
    /// It runs hot from one time to the other.
    Fever(u64, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Sensor {
    pub name: &'static str,
    pub typical: f64,
    pub quirk: Quirk,
}

impl Sensor {
    /// Its stamp and temperature, so long after the demo began.
    fn measure(&self, elapsed: Duration) -> (i64, f64) {
        let (now, seconds) = (jiff::Timestamp::now().as_millisecond(), elapsed.as_secs_f64());
        let usual = self.typical + (seconds / 7.0 + self.typical).sin() * 1.5;
        match self.quirk {
            Quirk::Clock(skew, drift) => (now + skew.0 + (seconds * 1000.0 * drift) as i64, usual),
            Quirk::Reboot(at) if elapsed.as_secs() >= at => (((seconds - at as f64) * 1000.0) as i64 + 1000, usual),
            Quirk::Fever(from, to) if (from..to).contains(&(elapsed.as_secs() % ROUND)) => (now, usual + 25.0),
            _ => (now, usual),
        }
    }

    fn is_offline(&self, elapsed: Duration) -> bool {
        matches!(self.quirk, Quirk::Offline(from, to) if (from..to).contains(&(elapsed.as_secs() % ROUND)))
    }

    pub async fn publish_to(self, listener: SocketAddr, protocol: Protocol) {
        let (host, port) = (listener.ip().to_string(), listener.port());
        let broker = Broker {
            remote: Remote { host, port, tls: None },
            protocol,
            client_id: None,
            login: None,
            keep_alive: Span::MINUTE,
        };
        let began = Instant::now();
        loop {
            if let Ok(client) = Client::connect(&broker, self.name, Purpose::Publishing { will: None }).await {
                _ = self.publish(client, began).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn publish(&self, mut client: Client, began: Instant) -> Result<(), MqttError> {
        let (topic, mut ticks, mut id) = (format!("greenhouse/{}", self.name), interval(PERIOD), 0);
        let mut unsent = Vec::new();
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                read = client.exchange() => {
                    read?;
                    while client.framed.next()?.is_some() {}
                }
                _ = ticks.tick() => {
                    unsent.push(self.measure(began.elapsed()));
                    for (stamp, temp) in unsent.extract_if(.., |_| !self.is_offline(began.elapsed())) {
                        let payload = format!(r#"{{"ts":{stamp},"temp":{temp:.1}}}"#).into();
                        id = id % 60_000 + 1;
                        client.framed.queue(Outgoing::Publish { id, topic: &topic, payload: &payload })?;
                    }
                }
            }
        }
    }

    /// The terminal doesn't block, so a line that no one reads is lost, as on a wire.
    pub async fn print_to(self, mut terminal: std::fs::File) {
        let began = Instant::now();
        for tick in 1u64.. {
            sleep(PERIOD).await;
            let (stamp, temp) = self.measure(began.elapsed());
            let line = if tick % 80 == 24 { "sensor self-test".into() } else { format!("{stamp},{temp:.1}") };
            _ = terminal.write_all((line + "\r\n").as_bytes());
        }
    }
}

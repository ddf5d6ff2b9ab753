//! The demo's simulated devices.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::ROUND;
use crate::connector::mqtt::{Broker, Client, MqttError, Outgoing, Protocol, Purpose};
use crate::model::time::Span;
use crate::net::Remote;
use crate::net::Uplink;
use crate::util::clock;

const PERIOD: Duration = Duration::from_millis(500);
const UPLOAD_AFTER: Duration = Duration::from_secs(4);

/// What goes wrong with a device. The numbers are seconds of each round.
#[derive(Clone, Copy)]
pub(super) enum Quirk {
    /// The clock has this skew, and gains this fraction of the time that passes.
    Clock(Span, f64),
    /// The clock restarts from 1970 at this second of the first round.
    Reboot(u64),
    /// The device buffers its readings between these seconds, and then uploads them.
    Offline(u64, u64),
    /// The device runs hot between these seconds.
    Fever(u64, u64),
}

#[derive(Clone, Copy)]
pub(super) struct Sensor {
    pub name: &'static str,
    pub typical: f64,
    pub quirk: Quirk,
}

impl Sensor {
    /// The timestamp and the temperature that the sensor reports, `elapsed` after the demo began.
    fn measure(&self, elapsed: Duration) -> (i64, f64) {
        let now = clock::wall().0;
        let seconds = elapsed.as_secs_f64();
        let temp = self.typical + (seconds / 7.0 + self.typical).sin() * 1.5;
        match self.quirk {
            Quirk::Clock(skew, drift) => (now + skew.0 + (seconds * 1000.0 * drift) as i64, temp),
            Quirk::Reboot(at) if elapsed.as_secs() >= at => (((seconds - at as f64) * 1000.0) as i64 + 1000, temp),
            Quirk::Fever(from, to) if (from..to).contains(&(elapsed.as_secs() % ROUND)) => (now, temp + 25.0),
            _ => (now, temp),
        }
    }

    fn is_offline(&self, elapsed: Duration) -> bool {
        matches!(self.quirk, Quirk::Offline(from, to) if (from..to).contains(&(elapsed.as_secs() % ROUND)))
    }

    pub async fn publish_to(self, listener: SocketAddr, protocol: Protocol) {
        let broker = Broker {
            remote: Remote { host: listener.ip().to_string(), port: listener.port(), tls: None },
            protocol,
            client_id: None,
            login: None,
            keep_alive: Span::MINUTE,
        };
        let began = Instant::now();
        loop {
            if let Ok(client) = Client::connect(
                &broker,
                self.name,
                Purpose::Publishing { will: None, uplink: &Uplink::new(None, false) },
            )
            .await
            {
                _ = self.publish(client, began).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn publish(&self, mut client: Client, began: Instant) -> Result<(), MqttError> {
        let topic = format!("greenhouse/{}", self.name);
        let mut id = 0;
        let mut unsent = Vec::new();
        let mut ticks = interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                read = client.exchange() => {
                    read?;
                    while client.framed.next()?.is_some() {}
                }
                _ = ticks.tick() => {
                    let elapsed = began.elapsed();
                    unsent.push(self.measure(elapsed));
                    // A device that is back first reports the present, so its backlog comes late.
                    let first = match (self.is_offline(elapsed), self.is_offline(elapsed.saturating_sub(UPLOAD_AFTER))) {
                        (true, _) => unsent.len(),
                        (false, true) => unsent.len() - 1,
                        (false, false) => 0,
                    };
                    for (stamp, temp) in unsent.drain(first..) {
                        let payload = format!(r#"{{"ts":{stamp},"temp":{temp:.1}}}"#).into();
                        id = id % 60_000 + 1;
                        client.framed.queue(Outgoing::Publish { id, topic: &topic, payload: &payload, retain: false, expiry: None })?;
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

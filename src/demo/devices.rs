//! The demo's simulated devices.

use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::mqtt::{Client, Fault, Outgoing, Purpose};
use crate::plan::{Broker, Protocol, Remote};
use crate::time::Span;

const PERIOD: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct Sensor {
    pub name: &'static str,
    pub typical: f64,
    pub skew: Span,
    /// In each minute, it says nothing from this second to that one.
    pub silent: (u64, u64),
}

impl Sensor {
    /// Its stamp and temperature, unless it is silent.
    fn measure(&self, tick: u64) -> Option<(i64, f64)> {
        let second = tick * PERIOD.as_millis() as u64 / 1000;
        let stamp = jiff::Timestamp::now().as_millisecond() + self.skew.0;
        let swing = (tick as f64 / 9.0 + self.typical).sin() * 1.5;
        (!(self.silent.0..self.silent.1).contains(&(second % 60))).then_some((stamp, self.typical + swing))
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
        loop {
            if let Ok(client) = Client::connect(&broker, self.name, Purpose::Publishing { will: None }).await {
                _ = self.publish(client).await;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn publish(&self, mut client: Client) -> Result<(), Fault> {
        let (topic, mut ticks, mut tick) = (format!("greenhouse/{}", self.name), interval(PERIOD), 0);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            tokio::select! {
                read = client.exchange() => {
                    read?;
                    while client.wire.next()?.is_some() {}
                }
                _ = ticks.tick() => {
                    tick += 1;
                    let Some((stamp, temp)) = self.measure(tick) else { continue };
                    let payload = format!(r#"{{"ts":{stamp},"temp":{temp:.1}}}"#).into();
                    client.wire.queue(Outgoing::Publish { id: (tick % 60_000) as u16 + 1, topic: &topic, payload: &payload })?;
                }
            }
        }
    }

    /// The terminal doesn't block, so a line that no one reads is lost, as on a wire.
    pub async fn print_to(self, mut terminal: std::fs::File) {
        for tick in 0.. {
            sleep(PERIOD).await;
            if let Some((stamp, temp)) = self.measure(tick) {
                _ = terminal.write_all(format!("{stamp},{temp:.1}\r\n").as_bytes());
            }
        }
    }
}

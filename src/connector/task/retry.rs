//! Backoff between attempts to connect, and the log lines that go with them.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::Instant;

use super::Health;
use crate::util::throttle::{Throttle, throttled};

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// A connection that lasts this long resets the backoff, whatever ends it.
const STABLE_AFTER: Duration = Duration::from_secs(10);
/// The same failure is logged again after this long.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(3600);

pub(crate) struct Retry {
    /// The start of every log line, such as "source `plant`".
    subject: String,
    health: Health,
    wait: Duration,
    max_wait: Duration,
    connected_at: Option<Instant>,
    last_failure: Option<(String, Instant)>,
    success_log: Throttle,
    failure_log: Throttle,
}

impl Retry {
    pub fn new(subject: String, max_wait: Duration, health: Health) -> Retry {
        Retry {
            subject,
            health,
            wait: FIRST_WAIT,
            max_wait,
            connected_at: None,
            last_failure: None,
            success_log: Throttle::default(),
            failure_log: Throttle::default(),
        }
    }

    pub fn connected(&mut self, what: impl Display) {
        self.connected_at = Some(Instant::now());
        self.last_failure = None;
        self.health.set_up(true);
        throttled!(self.success_log, info, "{} {what}", self.subject);
    }

    /// Resets the backoff, because the connection has done useful work.
    pub fn made_progress(&mut self) {
        self.wait = FIRST_WAIT;
    }

    /// Logs the failure, unless the same failure was logged recently, and waits until the next attempt is due.
    pub async fn failed(&mut self, failure: String) {
        self.health.set_up(false);
        self.health.note(failure.clone());
        let should_log = match &self.last_failure {
            Some((last, logged_at)) => *last != failure || logged_at.elapsed() > LOG_AGAIN_AFTER,
            None => true,
        };
        if should_log {
            throttled!(self.failure_log, warn, "{} {failure}; it keeps trying", self.subject);
            self.last_failure = Some((failure, Instant::now()));
        }
        if self.connected_at.take().is_some_and(|connected_at| connected_at.elapsed() > STABLE_AFTER) {
            self.made_progress();
        }
        // The wait is cut by up to a quarter, so that a fleet of gateways doesn't reconnect all at once.
        let jitter = self.wait.mul_f64(f64::from(getrandom::u32().unwrap_or(0) % 256) / 1024.0);
        tokio::time::sleep(self.wait - jitter).await;
        self.wait = (self.wait * 2).min(self.max_wait);
    }

    /// Binds to `address`, retrying until that succeeds.
    pub async fn listen(&mut self, address: SocketAddr) -> TcpListener {
        loop {
            match TcpListener::bind(address).await {
                Ok(listener) => return listener,
                Err(error) => self.failed(format!("can't listen on {address}: {error}")).await,
            }
        }
    }
}

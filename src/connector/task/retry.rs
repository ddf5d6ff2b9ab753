//! Backoff between attempts to connect, and the log lines that go with them.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::Instant;

use super::Health;
use crate::util::throttle::{Throttle, throttled};

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// A connection that lasts this long has worked, whatever ends it.
const LASTING: Duration = Duration::from_secs(10);
/// The same failure is logged again after this long.
const REMINDER: Duration = Duration::from_secs(3600);

pub(crate) struct Retry {
    /// Starts every line, as in "source `plant`".
    subject: String,
    health: Health,
    wait: Duration,
    longest_wait: Duration,
    connected: Option<Instant>,
    last_failure: Option<(String, Instant)>,
    successes: Throttle,
    failures: Throttle,
}

impl Retry {
    pub fn new(subject: String, longest_wait: Duration, health: Health) -> Retry {
        let (successes, failures) = Default::default();
        Retry {
            subject,
            health,
            wait: FIRST_WAIT,
            longest_wait,
            connected: None,
            last_failure: None,
            successes,
            failures,
        }
    }

    pub fn connected(&mut self, what: impl Display) {
        (self.connected, self.last_failure) = (Some(Instant::now()), None);
        self.health.set_up(true);
        throttled!(self.successes, info, "{} {what}", self.subject);
    }

    /// The connection did its job, so the next attempt need not wait long.
    pub fn made_progress(&mut self) {
        self.wait = FIRST_WAIT;
    }

    /// Logs the failure, unless it is the same as before, and waits.
    pub async fn failed(&mut self, failure: String) {
        self.health.set_up(false);
        self.health.note(failure.clone());
        if self.last_failure.as_ref().is_none_or(|(last, at)| *last != failure || at.elapsed() > REMINDER) {
            throttled!(self.failures, warn, "{} {failure}; it keeps trying", self.subject);
            self.last_failure = Some((failure, Instant::now()));
        }
        if self.connected.take().is_some_and(|since| since.elapsed() > LASTING) {
            self.made_progress();
        }
        // Up to a quarter less, so that a fleet doesn't return to its broker all at once.
        let jitter = self.wait.mul_f64(f64::from(getrandom::u32().unwrap_or(0) % 256) / 1024.0);
        tokio::time::sleep(self.wait - jitter).await;
        self.wait = (self.wait * 2).min(self.longest_wait);
    }

    /// Waits for as long as the address is taken or missing.
    pub async fn listen(&mut self, address: SocketAddr) -> TcpListener {
        loop {
            match TcpListener::bind(address).await {
                Ok(listener) => return listener,
                Err(error) => self.failed(format!("can't listen on {address}: {error}")).await,
            }
        }
    }
}

//! Backoff between attempts to connect, and the log lines that go with them.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::time::Instant;

use super::Health;
use crate::model::time::Span;
use crate::util::backoff::{Backoff, STABLE_AFTER};
use crate::util::throttle::{Throttle, throttled};

/// The same failure is logged again after this long.
const LOG_AGAIN_AFTER: Duration = Duration::from_secs(3600);

pub(crate) struct Retry {
    /// The start of every log line, such as "source `plant`".
    subject: String,
    health: Health,
    backoff: Backoff,
    connected_at: Option<Instant>,
    last_failure: Option<(String, Instant)>,
    success_log: Throttle,
    failure_log: Throttle,
    trouble_log: Throttle,
}

impl Retry {
    pub fn new(subject: String, max_wait: Span, health: Health) -> Retry {
        Retry {
            subject,
            health,
            backoff: Backoff::new(max_wait, getrandom::u64().unwrap_or(0)),
            connected_at: None,
            last_failure: None,
            success_log: Throttle::default(),
            failure_log: Throttle::default(),
            trouble_log: Throttle::default(),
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
        self.backoff.reset();
    }

    /// Notes a trouble that leaves the task working.
    pub fn warn(&mut self, trouble: String) {
        throttled!(self.trouble_log, warn, "{} {trouble}", self.subject);
        self.health.note(trouble);
    }

    /// Logs the failure, unless the same failure was logged recently.
    pub fn note_failure(&mut self, failure: String) {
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
    }

    /// Notes the failure, and waits until the next attempt is due.
    pub async fn failed(&mut self, failure: String) {
        self.note_failure(failure);
        if self.connected_at.take().is_some_and(|connected_at| connected_at.elapsed() > STABLE_AFTER.to_duration()) {
            self.made_progress();
        }
        tokio::time::sleep(self.backoff.next_wait().to_duration()).await;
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

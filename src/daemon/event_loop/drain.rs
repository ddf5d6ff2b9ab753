//! Takes in the input that is under way, before sockets are closed.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Daemon;
use crate::gateway::Gateway;
use crate::storage::StateError;

/// The longest wait for input to pause and for the sinks to finish, when the daemon or a source stops. Long turns of
/// the gateway don't count, since input waits in sockets during them.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The longest wait with those turns. systemd kills the daemon after 90 s.
const SLOW_DRAIN_TIMEOUT: Duration = Duration::from_secs(40);
/// A time this long without an event counts as a pause in the input.
pub(crate) const LULL: Duration = Duration::from_millis(50);

impl Daemon {
    /// Handles the events that wait now, also those behind a large input.
    pub(super) fn handle_all_events(&mut self) -> Result<(), StateError> {
        let now = self.gateway.now().mono;
        while self.next_arrival() <= now {
            self.handle_events()?;
        }
        Ok(())
    }

    /// Stores all that has been received, and lets the acks go out. Returns when the input has paused and `is_done`
    /// holds, or after [`DRAIN_TIMEOUT`].
    pub(super) async fn drain(&mut self, is_done: fn(&Gateway) -> bool) -> Result<(), StateError> {
        let began = Instant::now();
        let mut deadline = began + DRAIN_TIMEOUT;
        let mut lulls = 0;
        self.is_draining = true;
        self.dispatch();
        while self.is_draining {
            if self.next_event.is_none() {
                self.next_event = timeout(LULL, self.inbox.recv()).await.ok().flatten();
            }
            lulls = if self.next_event.is_some() { 0 } else { lulls + 1 };
            // One lull may only mean that the thread was held up, and no task has had its turn.
            let is_quiet = lulls >= 2;
            let turn = Instant::now();
            let is_overdue = turn >= deadline.min(began + SLOW_DRAIN_TIMEOUT);
            self.handle_all_events()?;
            if is_quiet || is_overdue {
                self.gateway.commit_now()?;
            }
            self.poll()?;
            self.dispatch();
            if turn.elapsed() > LULL {
                deadline += turn.elapsed();
            }
            self.is_draining = !(is_overdue || is_quiet && self.next_event.is_none() && is_done(&self.gateway));
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    pub(super) async fn wind_down(&mut self) -> Result<(), StateError> {
        self.drain(Gateway::are_sinks_idle).await?;
        // Whatever the tasks have read by now is stored.
        self.inbox.close();
        self.handle_all_events()?;
        self.gateway.close()?;
        self.dispatch();
        tokio::task::yield_now().await;
        if let Some(counters) = self.gateway.counters() {
            tracing::info!("stopped. Readings since the state was created: {counters}");
        }
        Ok(())
    }
}

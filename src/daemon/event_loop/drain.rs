//! Takes in the input that is under way, before sockets are closed.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Daemon;
use crate::gateway::Gateway;
use crate::storage::StateError;

/// The longest wait for input to pause and for the sinks to finish, when the daemon or a source stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
/// A time this long without an event counts as a pause in the input.
pub(crate) const LULL: Duration = Duration::from_millis(50);

impl Daemon {
    /// Stores all that has been received, and lets the acks go out. Returns when the input has paused and `is_done`
    /// holds, or after [`DRAIN_TIMEOUT`].
    pub(super) async fn drain(&mut self, is_done: fn(&Gateway) -> bool) -> Result<(), StateError> {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        let mut lulls = 0;
        self.is_draining = true;
        self.dispatch();
        while self.is_draining {
            match timeout(LULL, self.inbox.recv()).await {
                Ok(Some(queued)) => {
                    self.handle_events(queued)?;
                    lulls = 0;
                }
                _ => lulls += 1,
            }
            // One lull may only mean that the thread was held up, and no task has had its turn.
            let is_quiet = lulls >= 2;
            let is_overdue = Instant::now() >= deadline;
            if is_quiet || is_overdue {
                self.gateway.commit_now()?;
            }
            self.gateway.poll()?;
            self.dispatch();
            if is_overdue || (is_quiet && is_done(&self.gateway)) {
                self.is_draining = false;
            }
        }
        Ok(())
    }

    pub(super) async fn wind_down(&mut self) -> Result<(), StateError> {
        self.drain(Gateway::are_sinks_idle).await?;
        self.inbox.close();
        tokio::task::yield_now().await;
        if let Some(counters) = self.gateway.counters() {
            tracing::info!("stopped. Readings since the state was created: {counters}");
        }
        Ok(())
    }
}

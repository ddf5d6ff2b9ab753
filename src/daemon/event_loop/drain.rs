//! Takes in what is under way, before sockets are closed.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::Daemon;
use crate::gateway::Gateway;
use crate::storage::StateError;

/// A stop, or the end of a source, waits this long at most for input to pause and for the sinks to finish.
const WIND_DOWN: Duration = Duration::from_secs(2);
pub(crate) const LULL: Duration = Duration::from_millis(50);

impl Daemon {
    /// Stores all that has been received, and lets the acks go out. It ends at a lull in which `is_done` holds.
    pub(super) async fn drain(&mut self, is_done: fn(&Gateway) -> bool) -> Result<(), StateError> {
        let (deadline, mut lulls) = (Instant::now() + WIND_DOWN, 0);
        self.is_draining = true;
        self.dispatch();
        while self.is_draining {
            lulls = match timeout(LULL, self.inbox.recv()).await {
                Ok(Some(queued)) => self.take(queued).map(|()| 0)?,
                _ => lulls + 1,
            };
            // One lull may only mean that the thread was held up, and no task has had its turn.
            let (is_lull, is_last) = (lulls >= 2, Instant::now() >= deadline);
            if is_lull || is_last {
                self.gateway.commit_now()?;
            }
            self.gateway.poll()?;
            self.dispatch();
            self.is_draining = !(is_last || is_lull && is_done(&self.gateway));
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

//! A bounded queue of lines for one reader, which never holds up its writer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// A line is accepted while fewer than this many bytes wait.
const CAPACITY_BYTES: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Lines {
    pub lines: Vec<String>,
    bytes: usize,
    /// How many lines came after `lines` and were dropped for lack of room.
    pub missed: u64,
    /// Why the subscription has ended, if it has.
    pub end: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Subscription {
    waiting: Mutex<Lines>,
    changed: Notify,
}

impl Subscription {
    fn waiting(&self) -> MutexGuard<'_, Lines> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_reader(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Queues a line. Returns false if there was no room for it.
    pub(super) fn push(&self, line: String) -> bool {
        let mut waiting = self.waiting();
        let has_room = waiting.bytes < CAPACITY_BYTES;
        if has_room {
            waiting.bytes += line.len();
            waiting.lines.push(line);
        } else {
            waiting.missed += 1;
        }
        self.changed.notify_one();
        has_room
    }

    pub(super) fn close(&self, why: &'static str) {
        self.waiting().end = Some(why);
        self.changed.notify_one();
    }

    /// Waits for a push or a close, and takes everything that is queued.
    pub async fn take(&self) -> Lines {
        self.changed.notified().await;
        std::mem::take(&mut self.waiting())
    }
}

//! A bounded queue of lines for one reader, which never holds up its writer.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// A line is taken while less than this waits.
const ROOM: usize = 2 << 20;

#[derive(Default)]
pub(crate) struct Lines {
    pub lines: Vec<String>,
    bytes: usize,
    /// So many came after these, and found no room.
    pub missed: u64,
    /// Why no more will come.
    pub end: Option<&'static str>,
}

#[derive(Default)]
pub(crate) struct Subscription {
    waiting: Mutex<Lines>,
    wake: Notify,
}

impl Subscription {
    fn waiting(&self) -> MutexGuard<'_, Lines> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn has_reader(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
    }

    /// Says whether there was room.
    pub(super) fn push(&self, line: String) -> bool {
        let mut waiting = self.waiting();
        let has_room = waiting.bytes < ROOM;
        if has_room {
            waiting.bytes += line.len();
            waiting.lines.push(line);
        }
        waiting.missed += u64::from(!has_room);
        self.wake.notify_one();
        has_room
    }

    pub(super) fn close(&self, why: &'static str) {
        self.waiting().end = Some(why);
        self.wake.notify_one();
    }

    /// Waits for something to happen, and takes all that has.
    pub async fn take(&self) -> Lines {
        self.wake.notified().await;
        std::mem::take(&mut self.waiting())
    }
}

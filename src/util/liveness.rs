//! Signs that the engine's thread is alive, for the watchdog, and what it has written, for the status.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

static HAS_MOVED: AtomicBool = AtomicBool::new(false);
static WRITTEN: AtomicU64 = AtomicU64::new(0);

/// The engine has taken a step, or the disk has answered.
pub(crate) fn note() {
    HAS_MOVED.store(true, Ordering::Relaxed);
}

/// Whether there has been any since the last call.
pub(crate) fn take() -> bool {
    HAS_MOVED.swap(false, Ordering::Relaxed)
}

pub(crate) fn note_written(bytes: usize) {
    WRITTEN.fetch_add(bytes as u64, Ordering::Relaxed);
    note();
}

/// To the state file, since the process began.
pub(crate) fn bytes_written() -> u64 {
    WRITTEN.load(Ordering::Relaxed)
}

//! Tracks the progress of the engine's thread for the watchdog, and the bytes written for the status.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

static HAS_PROGRESSED: AtomicBool = AtomicBool::new(false);
static BYTES_WRITTEN: AtomicU64 = AtomicU64::new(0);

/// Records progress: the engine has taken a step, or the disk has answered.
pub(crate) fn note() {
    HAS_PROGRESSED.store(true, Ordering::Relaxed);
}

/// Whether there has been any progress since the last call.
pub(crate) fn take() -> bool {
    HAS_PROGRESSED.swap(false, Ordering::Relaxed)
}

pub(crate) fn note_written(bytes: usize) {
    BYTES_WRITTEN.fetch_add(bytes as u64, Ordering::Relaxed);
    note();
}

/// The bytes written to the state directory since the process began.
pub(crate) fn bytes_written() -> u64 {
    BYTES_WRITTEN.load(Ordering::Relaxed)
}

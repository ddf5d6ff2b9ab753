//! The machine's clocks.

use rustix::time::{ClockId, clock_gettime};

use crate::model::time::{Mono, Span, Wall};

fn read(clock: ClockId) -> Span {
    let time = clock_gettime(clock);
    Span(time.tv_sec) * 1000 + Span((time.tv_nsec / 1_000_000) as _)
}

/// This clock runs on through a suspend, as the devices' clocks do.
pub(crate) fn since_boot() -> Mono {
    Mono(0) + read(ClockId::Boottime)
}

/// The time of day, which may step.
pub(crate) fn wall() -> Wall {
    Wall(jiff::Timestamp::now().as_millisecond())
}

/// The CPU time that the calling thread has used.
pub(crate) fn cpu_time() -> Span {
    read(ClockId::ThreadCPUTime)
}

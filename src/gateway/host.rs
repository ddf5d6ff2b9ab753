//! What the gateway needs from the program that runs it.

use super::Hardware;
use crate::engine::Input;
use crate::model::record::{Origin, Record};
use crate::model::time::{Moment, Span};
use crate::plan::Plan;
use crate::storage::StoreLimits;

/// The machine that the gateway runs on.
pub trait Host {
    fn now(&mut self) -> Moment;
    /// An id that changes with every reboot.
    fn boot(&self) -> String;
    fn hardware(&self) -> Hardware;
    fn random(&mut self) -> std::io::Result<u64>;
    /// The CPU time that the gateway has used.
    fn cpu_time(&self) -> Span;
}

/// Sees the engine's inputs and records, before they are committed.
pub trait Observer {
    fn input(&self, now: Moment, input: &Input);
    fn record(&self, record: &Record, origin: &Origin);
    /// Source indices in later inputs refer to this plan.
    fn replan(&self, plan: &Plan);
    /// Whether the observer wants a `reading` record of each reading.
    fn wants_readings(&self) -> bool;
}

/// Sizes that affect wear, memory and speed, but not results.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The memory for decoded rows.
    pub cache_bytes: usize,
    pub store: StoreLimits,
}

impl Tuning {
    pub(crate) const DEFAULT_MEMORY: u64 = 64 << 20;

    /// Shares out a `memory_limit`.
    pub fn for_memory(limit: u64) -> Tuning {
        /// The program, redb's cache, and the buffers of sockets and commits.
        const FIXED_BYTES: u64 = 26 << 20;
        let spare = usize::try_from(limit.saturating_sub(FIXED_BYTES)).unwrap_or(usize::MAX / 2);
        let store = StoreLimits {
            // A checkpoint may write all that is cached, so a larger cache needs a longer log to wear as little.
            log_bytes: (limit / 2).clamp(32 << 20, 256 << 20),
            row_bytes: spare / 6,
            record_bytes: 1 << 20,
            history_bytes: (spare / 8).min(16 << 20),
        };
        Tuning { cache_bytes: spare / 5 * 3, store }
    }
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning::for_memory(Tuning::DEFAULT_MEMORY)
    }
}

//! What the gateway needs from the program that runs it.

use super::Hardware;
use crate::engine::Input;
use crate::model::record::{Origin, Record};
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::storage::redb::CheckpointLimits;

/// The machine that the gateway runs on.
pub trait Host {
    fn now(&mut self) -> Moment;
    /// An id that changes with every reboot.
    fn boot(&self) -> String;
    fn hardware(&self) -> Hardware;
    fn random(&mut self) -> std::io::Result<u64>;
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

/// Sizes that affect performance, but not results.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub cache_bytes: usize,
    pub checkpoints: CheckpointLimits,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning { cache_bytes: crate::engine::Options::default().cache_bytes, checkpoints: CheckpointLimits::default() }
    }
}

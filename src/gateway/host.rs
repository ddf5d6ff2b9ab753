//! What the gateway is given by whoever runs it.

use super::Hardware;
use crate::engine::Input;
use crate::model::record::{Origin, Record};
use crate::model::time::Moment;
use crate::plan::Plan;
use crate::storage::redb::CheckpointLimits;

/// The machine that the gateway runs on.
pub trait Host {
    fn now(&mut self) -> Moment;
    /// It changes with every reboot.
    fn boot(&self) -> String;
    fn hardware(&self) -> Hardware;
    fn random(&mut self) -> std::io::Result<u64>;
}

/// Sees what the engine is given and what it makes, before either is committed.
pub trait Observer {
    fn input(&self, now: Moment, input: &Input);
    fn record(&self, record: &Record, origin: &Origin);
    /// The places of sources in later inputs are those of this plan.
    fn replan(&self, plan: &Plan);
    /// Whether it wants a `reading` record of each reading.
    fn wants_readings(&self) -> bool;
}

/// Sizes that change no result.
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

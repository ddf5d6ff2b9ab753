//! The rows of a query's `LAG`, and the name of its timer.

use serde::{Deserialize, Serialize};

use super::device::StoredReading;
use crate::function::Timing;
use crate::model::reading::{Field, Reading};
use crate::model::time::{EventTime, Mono};
use crate::storage::{Stored, schema};

/// The time of the first reading that waits.
pub const RELEASE: &str = "release";

/// The readings of one device and one time, which wait until no earlier one can come.
#[derive(Default, Serialize, Deserialize)]
pub struct Unordered(pub Vec<WaitingReading>);

#[derive(Serialize, Deserialize)]
pub struct WaitingReading(pub Timing, #[serde(with = "StoredReading")] pub Reading);

/// The last readings of one device.
#[derive(Default, Serialize, Deserialize)]
pub struct EarlierReadings {
    pub changed: Mono,
    /// By the key of their partition, the one that has been silent for longest first.
    pub partitions: Vec<(String, Vec<EarlierReading>)>,
}

/// A reading's time, and its value for each `LAG`.
#[derive(Serialize, Deserialize)]
pub struct EarlierReading(pub EventTime, #[serde(with = "schema::fields")] pub Vec<Field>);

impl Stored for Unordered {}
impl Stored for EarlierReadings {}

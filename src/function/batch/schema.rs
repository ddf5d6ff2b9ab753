//! What a `batch` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};

use crate::function::{Slot, Timing};
use crate::model::time::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub count: usize,
    /// The size of the `readings` as JSON.
    pub bytes: usize,
    pub age: Option<Span>,
    /// Absent for all.
    pub fields: Option<Vec<String>>,
}

pub const READINGS: &str = "readings";

pub const GATHERED: Slot = Slot::Value("gathered");

pub const AGE: &str = "age";

/// How many readings wait, their bytes, and the time of the last.
#[derive(Serialize, Deserialize)]
pub struct Gathered(pub usize, pub usize, pub Timing);

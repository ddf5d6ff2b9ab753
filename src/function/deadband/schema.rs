//! What a `deadband` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};

use crate::function::schema::Position;
use crate::model::time::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deadband {
    /// Absent for every number and boolean.
    pub fields: Option<Vec<String>>,
    pub band: Band,
    pub every: Option<Span>,
}

/// How far a value must move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Band {
    #[default]
    AnyChange,
    Amount(f64),
    /// A percentage of the value that was last forwarded.
    Percent(f64),
}

pub const FORWARDED: &str = "forwarded";

/// An entry of [`FORWARDED`]: the reading that last had the field forwarded, and its value.
pub type Forwarded = (Position, serde_json::Value);

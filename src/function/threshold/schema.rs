//! What a `threshold` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};

use crate::function::Slot;
use crate::function::schema::Position;
use crate::model::time::{EventTime, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub field: String,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub hold: Span,
    pub hysteresis: f64,
}

pub const STATE: Slot = Slot::Value("state");

/// What the alarm that is raised is about. The settings may have changed by the time that it ends.
pub const ALARM: Slot = Slot::Value("alarm");

/// The newest reading, and the run that it is part of.
pub type State = (Position, Option<Run>);

/// Readings beyond one limit, with none between them that was not.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub side: Side,
    pub since: EventTime,
    pub is_raised: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Above,
    Below,
}

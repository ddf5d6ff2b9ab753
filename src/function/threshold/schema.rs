//! What a `threshold` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};

use crate::function::schema::Position;
use crate::function::{Slot, Timing};
use crate::model::expression::Expression;
use crate::model::time::{EventTime, Mono, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Threshold {
    pub field: String,
    pub above: Option<Limit>,
    pub below: Option<Limit>,
    pub hold: Span,
    pub hysteresis: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Limit {
    Fixed(f64),
    Computed(Expression),
}

pub const STATE: Slot = Slot::Value("state");

/// What the alarm that is raised is about. The settings may have changed by the time that it ends.
pub const ALARM: Slot = Slot::Value("alarm");

/// The [`Excess`] of a run that has yet to raise its alarm.
pub const PENDING: Slot = Slot::Value("pending");

/// Ends the wait of a run whose device sends nothing more.
pub const TIMER: &str = "for";

/// The newest reading, and the run that it is part of.
pub type State = (Position, Option<Run>);

/// Readings beyond one limit, with none between them that was not.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub side: Side,
    pub since: EventTime,
    pub is_raised: bool,
    /// The alarm's time, if that is later than the newest reading's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raised_ahead: Option<EventTime>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Above,
    Below,
}

/// A value beyond a limit.
#[derive(Serialize, Deserialize)]
pub struct Excess {
    pub field: String,
    pub value: f64,
    pub limit: f64,
    pub timing: Timing,
    /// The earliest gateway time at which the value can have been measured.
    pub measured: Option<Mono>,
}

//! A group's row, and those of its members.

use serde::{Deserialize, Serialize};

use super::{ClockEpoch, SourceId};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::codec::is_default;
use crate::storage::{Key, Stored};

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub epoch: i64,
    pub highest: EventTime,
    /// Present if some of its times come from the gateway's clock.
    pub clock_epoch: Option<ClockEpoch>,
    pub watermark: EventTime,
    /// Until when the gateway's clock is a member.
    pub follows_gateway: Option<Mono>,
    pub slowest: Option<Slowest>,
    pub laggard: Option<Laggard>,
    /// The era with which the epoch began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dormant: Option<Box<Dormant>>,
}

/// Stands for all members whose watermark is below a time. They are idle, and may be far more than the others.
#[derive(Serialize, Deserialize)]
pub struct Dormant {
    pub below: EventTime,
    /// When this was begun. It lasts until the gateway can't hear a source.
    pub since: Mono,
    /// When the last of them fell idle.
    pub idle: Mono,
    /// The one with the lowest projection, and that projection.
    pub furthest_behind: (Key, Span),
}

/// The member with the lowest watermark.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slowest {
    pub member: Key,
    pub watermark: EventTime,
    pub leaves: Mono,
}

/// The member whose projection is the last to reach a goal. Only its own reading can bring that deadline forward.
#[derive(Serialize, Deserialize)]
pub struct Laggard {
    pub member: Key,
    pub goal: Goal,
    pub deadline: Mono,
}

/// A time for the members' projections to pass.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Goal {
    pub time: EventTime,
    /// Some member has a later reading. The members share one clock, so an idle one's has passed the time too, even if
    /// monotonic time has slipped in a power cut.
    pub is_passed: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Member {
    pub source: SourceId,
    pub watermark: EventTime,
    pub projection: Span,
    pub heard: Mono,
}

impl Stored for Group {}
impl Stored for Member {}

//! The parts of the engine's keys. All rows of one device, or of one group's name, lie together and share disk pages.
//!
//! ```text
//! Keyed · source (0 for groups) · name · rule (0 for the device itself) · RowPart · …
//! ```

use serde::{Deserialize, Serialize};

/// A source's number in the stored plan. It is never given to another name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourceId(pub u16);

impl SourceId {
    /// In a key, 0 stands for no source.
    pub fn to_stored(source: Option<SourceId>) -> u16 {
        source.map_or(0, |source| source.0)
    }

    pub fn from_stored(id: u16) -> Option<SourceId> {
        (id != 0).then_some(SourceId(id))
    }
}

/// A rule's number in the stored plan. It is free again once the rule's rows are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RuleId(pub u16);

impl RuleId {
    /// No rule: the rows are the device's own.
    pub const DEVICE: RuleId = RuleId(0);
}

/// The kinds of row below a device's or an instance's own.
#[derive(Clone, Copy)]
pub enum RowPart {
    Held = 1,
    Sequence = 2,
    Group = 3,
    Member = 4,
    MemberByWatermark = 5,
    /// What the rule itself keeps.
    State = 6,
    /// What has happened to the device's counters.
    Incidents = 7,
}

/// The kinds of row in a function's state.
#[derive(Clone, Copy)]
pub enum EntryKind {
    Value = 1,
    List = 2,
    Map = 3,
}

/// The kinds of row that a window or a query keeps at a key.
#[derive(Clone, Copy)]
pub enum RowKind {
    /// Slices or sessions, by their start.
    Parts = 1,
    Segments = 2,
    FieldNames = 3,
    /// By source, device and field, as are segments and steps.
    Series = 4,
    /// The steps of a counter that cross the edge of a slice, by their end.
    Steps = 5,
    Retained = 6,
    /// The readings that wait for their `LAG`, by time and device.
    Unordered = 7,
    /// What a `LAG` goes back to, by device.
    Earlier = 8,
    /// The series that no window needs for now. They have the keys and the rows of `Series`.
    Resting = 9,
    /// Their keys, by the time of their newest point. The rows are empty.
    RestingByTime = 10,
}

/// The kinds of row in `Space::Message`.
#[derive(Clone, Copy)]
pub enum MessageRow {
    /// By its number.
    Delayed = 0,
    /// By the sender's address, and then by the name of a message.
    Sender = 1,
}

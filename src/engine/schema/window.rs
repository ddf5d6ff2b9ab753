//! A window's rows, and the names of its timers.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::aggregate::Summary;
use crate::model::reading::FieldName;
use crate::model::record::{UnsyncedPeriod, WindowFields};
use crate::model::time::EventTime;
use crate::storage::codec::{self, is_default};
use crate::storage::{self, Stored};

/// The earliest window that the watermark has yet to pass.
pub const FIRE: &str = "fire";

/// The earliest window that may have changes to send.
pub const IDLE: &str = "idle";

/// The next deletion. At one time, it comes after `FIRE` by its name.
pub const PURGE: &str = "purge";

pub const EARLY: &str = "early";

/// Sends the revisions that a group has gathered.
pub const REVISE: &str = "revise";
/// Sends the `late` panes that have gathered.
pub const LATE: &str = "late";

pub type Bounds = (EventTime, EventTime);

#[derive(Default, Serialize, Deserialize)]
pub struct Slice {
    pub summary: Summary,
    /// What was sent of the window that starts here. That is the last window to hold this slice, so the two are deleted
    /// together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sent: Option<Sent>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Session {
    pub end: EventTime,
    pub summary: Summary,
    /// What was sent under the present bounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<Sent>,
    #[serde(skip_serializing_if = "is_default")]
    pub replaces: Vec<Bounds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Lineage>,
}

/// What upstream has of a window.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sent {
    pub revision: u64,
    pub digest: u64,
    pub lineage: Lineage,
    /// The chained rules have these figures too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_passed: bool,
}

/// The first record that reported a window's readings, the unsynced period of its times, and whether chained rules
/// have had those readings.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lineage(pub u64, pub Option<UnsyncedPeriod>, #[serde(default, skip_serializing_if = "is_default")] pub bool);

#[derive(Serialize, Deserialize)]
pub struct FieldNames {
    /// The names from deleted slices stay until their room is needed.
    pub all: BTreeSet<FieldName>,
    /// The positions of the slices whose names these are.
    #[serde(with = "codec::range")]
    pub covers: Range<i64>,
}

/// The hash by which [`Sent`] knows a window's figures.
pub fn figures_digest(readings: u64, fields: &WindowFields) -> storage::Result<u64> {
    codec::digest(&(readings, fields))
}

impl Stored for Slice {}
impl Stored for Session {}
impl Stored for FieldNames {}

/// The windows that have fired, and are kept until their counters have been interpolated. Each is named by its last
/// millisecond.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Retained {
    pub first: EventTime,
    /// The first window that has changed since it was sent, and waits for the `REVISE` timer.
    pub changed: Option<EventTime>,
}

impl Stored for Retained {}

//! The steps of the journal that are too rare to need a packed form.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::Value;

use super::{Finding, Recut, RuleId, SourceId, StoredPlan, StoredSources};
use crate::function::Address;
use crate::model::time::{EventTime, Mono, Span, Wall};
use crate::storage::history::Coverage;
use crate::storage::{Key, Stored, json};

#[derive(Serialize, Deserialize)]
pub enum RareStep {
    Start {
        wall: Wall,
        mono: Mono,
        synced: bool,
        boot: String,
        paused: bool,
    },
    /// The engine goes on under another plan. A part that is unchanged is left out.
    Plan(Option<Box<StoredPlan>>, Option<StoredSources>),
    /// That plan came by a reload.
    Reloaded,
    /// A payload or a reading is rejected, and gets a record. It counts as `count` readings.
    Rejected {
        source: SourceId,
        topic: Option<String>,
        device: Option<String>,
        reason: String,
        payload: ByteBuf,
        count: u64,
    },
    /// A reading is rejected without a record.
    AlsoRejected(SourceId, Option<String>),
    Ignored(SourceId),
    Filtered(SourceId),
    /// A source's new `where` has left out the reading that would confirm this device's alarm.
    LeftOut(SourceId, String, RuleId),
    SourceUp(SourceId, bool),
    Message(Address, Address, #[serde(deserialize_with = "json::read")] Value),
    OutboxFull(bool),
    Announcement(String, #[serde(deserialize_with = "json::read")] Value),
    Health(#[serde(deserialize_with = "json::read")] Value),
    End,
    ReportReadings(bool),
    /// No later record has this sequence number, or a lower one.
    SkipRecords(u64),
    /// These packed steps join those that wait.
    Defer(ByteBuf),
    /// The history has lost readings, or keeps them for another time.
    History(Coverage, Span),

    /// The work on the stale row with this key has brought something out.
    Revised(Key, Finding),
    /// A rule's windows from one time to another are to be worked out from the history.
    Backfill(RuleId, EventTime, EventTime),
    Recut(Recut),
    /// A device has said that it is offline, or back.
    DeviceState(SourceId, String, String),
    /// No later revision from the history has this number, or a lower one.
    SkipRevisions(u64),
}

impl Stored for RareStep {}

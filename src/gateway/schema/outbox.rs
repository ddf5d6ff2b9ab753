//! The queue of records, the sinks' places in it, dead letters and clock corrections.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::model::record::{Correction, Unsynced, UnsyncedPeriod};
use crate::model::time::{EventTime, Span, Wall};
use crate::plan::Selection;
use crate::storage::Stored;
use crate::storage::codec::{self, is_default};

/// The outbox's one row.
#[derive(Default, Serialize, Deserialize)]
pub struct OutboxState {
    /// One more than the sequence number of the last entry.
    pub head: u64,
    /// The bytes of all entries, ever.
    pub offset: u64,
    pub level: FillLevel,
    pub correctable: Correctable,
    /// The cursors of the plan's sinks in its order, and then those of removed sinks.
    pub cursors: Vec<Cursor>,
}

/// How full the outbox was last said to be.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FillLevel {
    #[default]
    Roomy,
    Filling,
    Full,
}

/// Records with unsynchronised times that no sink can have been handed, so that they may still be moved.
#[derive(Default, Serialize, Deserialize)]
pub struct Correctable {
    pub from: u64,
    /// When the first of them was made.
    pub oldest: Option<Wall>,
    pub events: Vec<u64>,
    /// How many of those events may have been sent ahead of other records.
    pub events_ahead: usize,
    /// The unsynced period in which the first of them was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub oldest_in: Option<UnsyncedPeriod>,
    /// The latest period of any record's times, and the latest of a frozen record's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub periods: (Option<UnsyncedPeriod>, Option<UnsyncedPeriod>),
}

#[derive(Serialize, Deserialize)]
pub struct Cursor {
    pub sink: String,
    /// Sequence numbers, in order. There is more than one range after a removal or a drop.
    #[serde(with = "codec::ranges")]
    pub owed: Vec<Range<u64>>,
    /// What upstream has yet to be told was dropped.
    pub dropped: Option<Dropped>,
    /// The event that is reporting a drop. It could be dropped in its turn.
    pub notice: Option<(u64, Dropped)>,
    pub selection: StoredSelection,
    /// The selection that held before each of these sequence numbers. A record stays for the sinks that it was made
    /// for.
    pub earlier: Vec<(u64, StoredSelection)>,
    /// The events below the first number are no longer owed, and nor are the other records below the second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settled: [u64; 2],
}

/// Records that a sink gave up to make room.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Dropped {
    pub records: u64,
    /// The times at which the first and the last were made.
    pub from: Wall,
    pub to: Wall,
}

/// The records that a sink takes. It holds for a backlog after the settings have changed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredSelection(#[serde(with = "SelectionFields")] pub Selection);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Selection")]
struct SelectionFields {
    types: Vec<String>,
    rules: Option<Vec<String>>,
}

/// A record in the queue. The other fields let a sink pass over it without decoding it.
#[derive(Serialize, Deserialize)]
pub struct OutboxEntry {
    /// The bytes of all entries before it, ever.
    pub offset: u64,
    pub at: Wall,
    pub kind: String,
    pub rule: String,
    /// An encoded [`StoredPublication`](super::StoredPublication).
    pub record: ByteBuf,
    /// Present while a correction of the clock can still move the record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<StoredMark>,
    /// It was a dead letter of this sink, under this number, and is for no other sink.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<(String, u64)>,
}

/// The record that gives the present state of a key.
#[derive(Serialize, Deserialize)]
pub struct LatestRecord {
    pub sequence: u64,
    pub at: Wall,
    /// A window's end, or a reading's time.
    pub time: EventTime,
    pub epoch: i64,
    /// A hash of each field that this record lacks and an earlier one had, with that one's sequence number.
    pub lacking: Vec<(u32, u64)>,
    /// A hash of each of its own fields. Both lists are empty unless a sink keeps the latest of each field.
    pub fields: Vec<u32>,
}

/// Why upstream will never take a record, and the record.
#[derive(Serialize, Deserialize)]
pub struct DeadLetter(pub String, pub OutboxEntry);

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredMark(#[serde(with = "UnsyncedFields")] pub Unsynced);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Unsynced")]
struct UnsyncedFields {
    unsynced_period: UnsyncedPeriod,
    first: u64,
    made_in: Option<UnsyncedPeriod>,
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredCorrection(#[serde(with = "CorrectionFields")] pub Correction);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Correction")]
struct CorrectionFields {
    unsynced_period: UnsyncedPeriod,
    step: Span,
    from: u64,
    except: Vec<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    recut: Vec<String>,
}

impl Stored for OutboxState {}
impl Stored for OutboxEntry {}
impl Stored for DeadLetter {}
impl Stored for LatestRecord {}
impl Stored for StoredCorrection {}

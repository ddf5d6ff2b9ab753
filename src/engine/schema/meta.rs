//! The engine's row that belongs to no key.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Fate, GatewayClock, RuleId, SourceId};
use crate::model::time::{Mono, Span, Wall};
use crate::storage::codec::{self, is_default};
use crate::storage::history::Coverage;
use crate::storage::{Key, Stored};

/// The engine's one row that belongs to no key.
#[derive(Default, Serialize, Deserialize)]
pub struct EngineMeta {
    pub clock: GatewayClock,
    pub availability: SourceAvailability,
    pub counters: AllCounters,
    pub last_record: u64,
    /// The gateway's clock has stepped, and the keys that follow it have yet to be looked at.
    pub has_stepped: bool,
    /// Numbers the delayed messages.
    pub last_message: i64,
    /// Counts the timers and delayed messages of the last second that look like part of a loop.
    pub suspects: (Mono, usize),
    /// The functions whose failure was last announced, and when.
    pub failing: Vec<(String, Mono)>,
    /// The walk over all keys that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sweep: Option<Sweep>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: Deferred,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settling: Option<Settling>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<Withheld>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: Coverage,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history_keep: Span,
    /// The era of the readings that are accepted now.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: u32,
    /// No window has had a higher revision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    /// The functions with followers that have used state, timers or messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stateful: Vec<RuleId>,
    /// The row of `Space::Past` that is looked at next, in case it is too old.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub past_cursor: Option<Key>,
    /// Something other than the time has changed, so a commit is due.
    #[serde(skip)]
    pub changed: bool,
    /// No stale row is known to be due.
    #[serde(skip)]
    pub has_no_due_revision: bool,
    /// The input of a replay has ended.
    #[serde(skip)]
    pub is_ending: bool,
    /// In a shadow: the readings lie before the wanted windows, and are only for their series.
    #[serde(skip)]
    pub is_warming_up: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SourceAvailability {
    /// The last start, pause or end of a pause.
    pub since: Option<Mono>,
    pub paused: bool,
    /// By source id.
    pub sources: Vec<SourceStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_outbox_full: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SourceStatus {
    pub down: bool,
    pub since: Option<Mono>,
    /// Its outage has been announced, and its return will be.
    pub announced: bool,
    pub wake: Option<Mono>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct AllCounters {
    pub total: StoredCounters,
    /// By source id, less one.
    pub sources: Vec<StoredCounters>,
    /// In the plan's order. A rule keeps its counters for as long as it keeps its name.
    pub rules: Vec<(String, StoredCounters)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct StoredCounters {
    pub accepted: u64,
    pub held: u64,
    pub outliers: u64,
    pub rejected: u64,
    pub repeated: u64,
    pub missing: u64,
    pub ignored: u64,
    pub late: u64,
    pub filtered: u64,
    pub failed: u64,
}

/// Why the keys are visited. A rule's last records may go to a key that the sweep has already passed, so rules expire
/// in rounds, by their depth in their chain.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SweepKind {
    /// Changed and removed rules send what they hold.
    Retire { round: usize },
    /// A setting that deadlines depend on has changed: a clock setting, an `expire_after`, or a setting of a `silence`
    /// rule. Or a function has other settings or inputs.
    Reschedule,
    /// The gateway's clock has stepped. Windows that follow that clock may have ended, or belong to a clock epoch that
    /// has ended.
    Review,
    /// At the end of input, held readings go to their rules...
    SettleHolds,
    /// ...and then every key expires.
    ExpireAll { round: usize },
}

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub kind: SweepKind,
    /// The key at which it goes on.
    pub from: Key,
}

/// The steps that wait their turn, in rows of `Space::Deferred`.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Deferred {
    /// The numbers of the rows.
    #[serde(with = "codec::range")]
    pub rows: Range<i64>,
    /// How many steps of the first row have been taken.
    pub taken: usize,
}

/// A device whose held readings are being delivered, a few at a time.
#[derive(Serialize, Deserialize)]
pub struct Settling {
    pub source: SourceId,
    pub device: String,
    /// What becomes of the oldest readings that are still held.
    pub fates: VecDeque<Fate>,
    /// The hold ends with them.
    pub is_end: bool,
    /// This many more readings follow the first fate, and keep its skew.
    #[serde(default, skip_serializing_if = "is_default")]
    pub backlog: u64,
    /// The readings from here on are those of a clock that has stepped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_past_step: bool,
}

/// The readings that only alarms and the history have had, since the outbox was full.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Withheld {
    pub readings: u64,
    /// When the first and the last came.
    pub from: Wall,
    pub to: Wall,
}

impl Stored for EngineMeta {}

/// The names in the configuration that readings have had, each with the source or rule that names it. A restart must
/// not make a rare field look misspelt.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SeenNames(pub BTreeSet<(String, String)>);

impl Stored for SeenNames {}

//! The plan that the state was last run under, so that a changed or removed rule can still send what it holds.
//!
//! It is all plain text and numbers, so it can be read even if a time zone or a function is gone.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RuleId;
use crate::decode::schema::DigestDifferences;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::codec::{self, is_default};
use crate::storage::{self, Stored, json};

/// `K` is another type only in a file of an older format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredPlan<K = StoredKind> {
    /// Counts the changes of the rules.
    pub generation: i64,
    /// A source's id is its position here, from one. A removed source stays, until timers have wound its devices up.
    pub sources: Vec<(String, StoredClock)>,
    /// The running rules in the plan's order, and then the retired ones.
    pub rules: Vec<StoredRule<K>>,
    /// Some devices or instances may be due before their next call.
    pub needs_rescheduling: bool,
    /// A digest of the clock settings that single devices have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub device_clocks: u64,
    /// A digest of the sources' settings that decide which devices reach a rule.
    #[serde(default, skip_serializing_if = "is_default")]
    pub admissions: u64,
    /// The last windows that were changed or removed, oldest first. A backfill replaces their records.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<StoredRule>,
    /// Oldest first, for as long as the history has readings from before them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub meter_changes: Vec<MeterChange>,
    /// The era that began with each restore, and the time of its backup.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restores: Vec<(u32, EventTime)>,
}

/// A change of the configuration, after which some of a source's counters can't be compared with their earlier values.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct MeterChange {
    pub source: String,
    /// The era that began with the change, and when.
    pub era: u32,
    pub since: Mono,
    pub differences: DigestDifferences,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct StoredClock {
    pub corrected: bool,
    pub out_of_order: Span,
    pub idle_after: Span,
    pub forget_after: Span,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredRule<K = StoredKind> {
    pub id: RuleId,
    pub generation: i64,
    pub spec: StoredSpec<K>,
    pub retired: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub changes: Changes,
    /// For an alarm, a digest of the `where` of each of its sources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_filters: Option<u64>,
    /// For a window that took the place of another of its name: the era that began then, and when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub succession: Option<(u32, Mono)>,
}

/// What has changed about a function that kept its state, and has yet to be applied to its instances.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub settings: bool,
    /// The `where` of the rule, or of one of its sources.
    pub filter: bool,
    /// Anything else that could leave a device out.
    pub inputs: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSpec<K = StoredKind> {
    pub name: String,
    pub sources: Option<Vec<String>>,
    pub group_by: Option<String>,
    pub kind: K,
    pub filters: Vec<String>,
    pub from: Option<String>,
    pub regroup: Option<String>,
    pub expire_after: Option<Span>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum StoredKind {
    Window(StoredWindow),
    Silence(StoredSilence),
    Function(StoredFunction),
    Select(StoredStage),
}

/// A stage of a query. Its SQL is compiled again when it is read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredStage {
    pub sql: String,
    pub zone: Option<String>,
    pub index: u16,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredWindow {
    pub shape: StoredShape,
    pub allowed_lateness: Span,
    pub early: Option<Span>,
    pub fields: Option<Vec<String>>,
    pub aggregates: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Span>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wraps_at: Option<f64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_late: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<StoredStage>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum StoredShape {
    Grid { size: StoredLength, every: StoredLength, offset: Span, zone: Option<String> },
    Session { gap: Span },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StoredLength {
    Fixed(Span),
    Months(i64),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSilence {
    pub after: Span,
    pub expected: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredFunction {
    pub kind: String,
    pub is_registered: bool,
    /// A built-in function defines the form of its settings in its own schema module.
    #[serde(deserialize_with = "json::read")]
    pub settings: Value,
    // These two say which rows its keys have, even if the function can no longer be made.
    pub needs_watermark: bool,
    pub is_user_code: bool,
}

impl Default for StoredPlan {
    fn default() -> StoredPlan {
        StoredPlan {
            generation: 0,
            sources: Vec::new(),
            rules: Vec::new(),
            needs_rescheduling: false,
            device_clocks: 0,
            admissions: 0,
            former: Vec::new(),
            meter_changes: Vec::new(),
            restores: Vec::new(),
        }
    }
}

impl<K: Serialize + DeserializeOwned> Stored for StoredPlan<K> {}

/// One device's part in [`StoredPlan::device_clocks`].
pub fn device_clock_digest(source: &str, device: &str, clock: StoredClock) -> storage::Result<u64> {
    codec::digest(&(source, device, clock))
}

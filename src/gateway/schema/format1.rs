//! The types of format 1 that format 2 has replaced. They are released, so they never change.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::StoredMark;
use crate::engine::schema::{StoredSilence, StoredWindow};
use crate::model::time::{Span, Wall};
use crate::storage::{Stored, json};

/// A record was its JSON.
#[derive(Serialize, Deserialize)]
pub struct OutboxEntry {
    pub offset: u64,
    pub at: Wall,
    pub kind: String,
    pub rule: String,
    pub key: String,
    pub json: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<StoredMark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<(String, u64)>,
}

#[derive(Serialize, Deserialize)]
pub struct DeadLetter(pub String, pub OutboxEntry);

/// Each built-in function was a variant.
#[derive(Serialize, Deserialize)]
pub enum RuleKind {
    Window(StoredWindow),
    Silence(StoredSilence),
    Threshold(Threshold),
    Deadband(Deadband),
    Batch(Batch),
    Snapshot(Snapshot),
    Script(Script),
    Registered {
        name: String,
        #[serde(deserialize_with = "json::read")]
        params: Value,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Threshold {
    pub field: String,
    pub above: Option<f64>,
    pub below: Option<f64>,
    pub hold: Span,
    pub hysteresis: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Deadband {
    pub fields: Option<Vec<String>>,
    pub band: Band,
    pub every: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub enum Band {
    AnyChange,
    Amount(f64),
    Percent(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub count: usize,
    pub bytes: usize,
    pub age: Option<Span>,
    pub fields: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub when: String,
    pub before: Span,
    pub after: Span,
    pub fields: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
pub struct Script {
    pub file: String,
    pub text: String,
    #[serde(deserialize_with = "json::read")]
    pub params: Value,
}

impl Stored for OutboxEntry {}
impl Stored for DeadLetter {}

impl Stored for RuleKind {}

//! Records: everything that leaves the engine. They keep these types until a sink encodes them.
//!
//! The serde attributes here give the JSON that users see. The stored form is in the gateway's schema.

mod correction;
mod figures;
mod json;

use serde::{Deserialize, Serialize};

use super::limits;
use super::reading::{Field, FieldName, Labels, Reading};
use super::time::{EventTime, Span, Wall};

pub use correction::{Correction, Unsynced};
pub use figures::{AggregateValue, ExponentialHistogram, OrderedMap, WindowFields};

/// The `rule` of events about the gateway itself. No configured rule may take this name.
pub const GATEWAY_RULE: &str = "gateway";

pub const TYPES: [&str; 9] = ["window", "row", "event", "data", "late", "outlier", "reading", "rejected", "health"];

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The record's number within its store, and the second half of its `id`.
    pub sequence: u64,
    pub at: Wall,
    /// The record's times were moved onto the gateway's clock.
    pub corrected: bool,
    /// The record's times come from a gateway clock that was not set.
    pub unsynced: bool,
    /// The device's labels.
    pub labels: Labels,
    pub body: Body,
}

impl Record {
    /// The time by which a store files the record: the start of a window, or the time of a reading or an event.
    pub fn filed_under(&self) -> EventTime {
        match &self.body {
            Body::Window(Window { start, .. }) | Body::Row(Row { start, .. }) => *start,
            Body::Event(output) | Body::Data(output) | Body::Health(output) => output.time,
            Body::Late { reading, .. } | Body::Reading(reading) => reading.time,
            // An outlier's own time is a glitch.
            Body::Outlier(_) | Body::Rejected(_) => self.at.as_event_time(),
        }
    }
}

/// A record with its origin, as it is sent upstream.
#[derive(Clone, Debug, PartialEq)]
pub struct Publication {
    pub origin: Origin,
    pub record: Record,
}

/// Numbers a stretch of time in which the gateway's clock was unsynchronised, and off by one unknown amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UnsyncedPeriod(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Window(Window),
    Event(FunctionOutput),
    Data(FunctionOutput),
    Late {
        rule: String,
        key: String,
        #[serde(flatten)]
        reading: ReadingRecord,
    },
    Outlier(ReadingRecord),
    Reading(ReadingRecord),
    Rejected(Rejection),
    Health(FunctionOutput),
    Row(Row),
}

/// The output of a function, or a report from the gateway itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FunctionOutput {
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub key: String,
    pub time: EventTime,
    pub data: serde_json::Value,
    /// In an unsynced record of a query: the keys of `data` that are times.
    #[serde(skip)]
    pub times: Vec<FieldName>,
}

/// The record type of a [`FunctionOutput`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Event,
    Data,
}

/// Input that a source could not take, or on which a call of a function failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rejection {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The device, if it can be identified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    pub reason: String,
    pub payload: String,
}

impl Rejection {
    /// The start of a payload as text, cut to [`limits::QUOTED_BYTES`].
    pub fn quote(bytes: &[u8]) -> String {
        String::from_utf8_lossy(&bytes[..bytes.len().min(limits::QUOTED_BYTES)]).into_owned()
    }

    /// The function that failed, or else the source.
    pub fn subject(&self) -> &str {
        self.rule.as_deref().or(self.source.as_deref()).unwrap_or_default()
    }
}

impl Body {
    pub fn kind(&self) -> &'static str {
        match self {
            Body::Window(_) => "window",
            Body::Row(_) => "row",
            Body::Event(_) => "event",
            Body::Data(_) => "data",
            Body::Late { .. } => "late",
            Body::Outlier(_) => "outlier",
            Body::Reading(_) => "reading",
            Body::Rejected(_) => "rejected",
            Body::Health(_) => "health",
        }
    }

    /// Present for a window and for a row.
    pub fn version(&self) -> Option<Version<'_>> {
        match *self {
            Body::Window(Window { epoch, start, end, pane, revision, ref replaces, .. })
            | Body::Row(Row { epoch, start, end, pane, revision, ref replaces, .. }) => {
                Some(Version { epoch, start, end, pane, revision, replaces })
            }
            _ => None,
        }
    }

    /// Whether the record is an event of an alarm that was found in a backlog.
    pub fn is_late_event(&self) -> bool {
        matches!(self, Body::Event(event) if event.data["late"] == true)
    }

    /// The source and the device that the record is about, where it has them. A group stands in for a device.
    pub fn sender(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Body::Window(Window { source, key, .. })
            | Body::Row(Row { source, key, .. })
            | Body::Event(FunctionOutput { source, key, .. })
            | Body::Data(FunctionOutput { source, key, .. })
            | Body::Health(FunctionOutput { source, key, .. }) => (source.as_deref(), Some(key)),
            Body::Late { reading, .. } | Body::Outlier(reading) | Body::Reading(reading) => {
                (Some(&reading.source), Some(&reading.device))
            }
            Body::Rejected(Rejection { source, device, key, .. }) => {
                (source.as_deref(), device.as_deref().or(key.as_deref()))
            }
        }
    }

    /// The key of the rule instance that made the record, or else the record's device.
    pub fn key(&self) -> Option<&str> {
        match self {
            Body::Rejected(rejection) => rejection.key.as_deref().or(rejection.device.as_deref()),
            other => Some(other.address().1),
        }
    }

    /// The rule and key for the record's topic. If no rule made the record, its source stands in for the rule.
    pub fn address(&self) -> (&str, &str) {
        match self {
            Body::Window(Window { rule, key, .. })
            | Body::Row(Row { rule, key, .. })
            | Body::Event(FunctionOutput { rule, key, .. })
            | Body::Data(FunctionOutput { rule, key, .. })
            | Body::Health(FunctionOutput { rule, key, .. })
            | Body::Late { rule, key, .. } => (rule, key),
            Body::Outlier(reading) | Body::Reading(reading) => (&reading.source, &reading.device),
            Body::Rejected(rejection) => (rejection.subject(), rejection.key.as_deref().unwrap_or(rejection.subject())),
        }
    }
}

/// One reading, forwarded by itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadingRecord {
    pub source: String,
    pub device: String,
    pub time: EventTime,
    #[serde(with = "json::fields")]
    pub fields: Vec<Field>,
}

impl ReadingRecord {
    pub fn of(source: &str, reading: &Reading, time: EventTime) -> ReadingRecord {
        ReadingRecord { source: source.into(), device: reading.device.clone(), time, fields: reading.fields.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Window {
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub key: String,
    pub epoch: i64,
    pub start: EventTime,
    pub end: EventTime,
    pub pane: Pane,
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<(EventTime, EventTime)>,
    pub fields: WindowFields,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skew_ms: Option<Span>,
}

/// A result of a query with a window. It is identified and revised like a [`Window`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub key: String,
    pub epoch: i64,
    pub start: EventTime,
    pub end: EventTime,
    pub pane: Pane,
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<(EventTime, EventTime)>,
    /// The row is withdrawn. Its columns are all null.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
    pub data: RowData,
    /// In an unsynced record: the columns that are times.
    #[serde(skip)]
    pub times: Vec<FieldName>,
}

/// A row's columns, in the order of the query.
pub type RowData = OrderedMap<FieldName, serde_json::Value>;

impl RowData {
    pub fn to_json(&self) -> serde_json::Value {
        self.0.iter().map(|(name, value)| (&**name, value.clone())).collect()
    }
}

/// Which window of its key a record is about, and which revision it is.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub epoch: i64,
    pub start: EventTime,
    pub end: EventTime,
    pub pane: Pane,
    pub revision: u64,
    pub replaces: &'a [(EventTime, EventTime)],
}

/// Why a window was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pane {
    Early,
    OnTime,
    Idle,
    Late,
}

/// The gateway and store that made a record.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub gateway: String,
    /// The store's random id.
    pub store: u64,
}

impl Origin {
    pub fn record_id(&self, sequence: u64) -> String {
        format!("{:016x}-{sequence}", self.store)
    }
}

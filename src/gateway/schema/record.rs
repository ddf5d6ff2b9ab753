//! A record that waits for a sink. Each `…Fields` type gives the stored form of a type in `model::record`.

use serde::{Deserialize, Serialize};

use crate::model::reading::{Field, FieldName, Labels};
use crate::model::record::{
    Body, FunctionOutput, Origin, Pane, Publication, ReadingRecord, Record, Rejection, Row, RowData, Window,
};
use crate::model::time::{EventTime, Span, Wall};
use crate::storage::codec::is_default;
use crate::storage::{Stored, json, schema};

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredPublication(#[serde(with = "PublicationFields")] pub Publication);

impl Stored for StoredPublication {}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Publication")]
struct PublicationFields {
    #[serde(with = "OriginFields")]
    origin: Origin,
    #[serde(with = "RecordFields")]
    record: Record,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Origin")]
struct OriginFields {
    gateway: String,
    store: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Record")]
struct RecordFields {
    sequence: u64,
    at: Wall,
    #[serde(default, skip_serializing_if = "is_default")]
    corrected: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    unsynced: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    labels: Labels,
    #[serde(with = "BodyFields")]
    body: Body,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Body")]
enum BodyFields {
    Window(#[serde(with = "WindowFields")] Window),
    Event(#[serde(with = "FunctionOutputFields")] FunctionOutput),
    Data(#[serde(with = "FunctionOutputFields")] FunctionOutput),
    Late {
        rule: String,
        key: String,
        #[serde(with = "ReadingRecordFields")]
        reading: ReadingRecord,
    },
    Outlier(#[serde(with = "ReadingRecordFields")] ReadingRecord),
    Reading(#[serde(with = "ReadingRecordFields")] ReadingRecord),
    Rejected(#[serde(with = "RejectionFields")] Rejection),
    Health(#[serde(with = "FunctionOutputFields")] FunctionOutput),
    Row(#[serde(with = "RowFields")] Row),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Window")]
struct WindowFields {
    rule: String,
    source: Option<String>,
    key: String,
    epoch: i64,
    start: EventTime,
    end: EventTime,
    #[serde(with = "PaneFields")]
    pane: Pane,
    revision: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    replaces: Vec<(EventTime, EventTime)>,
    /// A map of maps of plain numbers.
    fields: crate::model::record::WindowFields,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skew_ms: Option<Span>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pane")]
enum PaneFields {
    Early,
    OnTime,
    Idle,
    Late,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FunctionOutput")]
struct FunctionOutputFields {
    rule: String,
    source: Option<String>,
    key: String,
    time: EventTime,
    #[serde(deserialize_with = "json::read")]
    data: serde_json::Value,
    #[serde(default, skip_serializing_if = "is_default")]
    times: Vec<FieldName>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Row")]
struct RowFields {
    rule: String,
    source: Option<String>,
    key: String,
    epoch: i64,
    start: EventTime,
    end: EventTime,
    #[serde(with = "PaneFields")]
    pane: Pane,
    revision: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    replaces: Vec<(EventTime, EventTime)>,
    #[serde(default, skip_serializing_if = "is_default")]
    deleted: bool,
    /// A map of plain values. Only a histogram is nested, and no device names its keys.
    data: RowData,
    #[serde(default, skip_serializing_if = "is_default")]
    times: Vec<FieldName>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ReadingRecord")]
struct ReadingRecordFields {
    source: String,
    device: String,
    time: EventTime,
    #[serde(with = "schema::fields")]
    fields: Vec<Field>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rejection")]
struct RejectionFields {
    source: Option<String>,
    topic: Option<String>,
    device: Option<String>,
    rule: Option<String>,
    key: Option<String>,
    reason: String,
    payload: String,
}

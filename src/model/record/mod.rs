//! Records: all that leaves the engine, and their JSON form.

pub(crate) mod correction;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::limits;
use super::reading::{Field, FieldName, Labels, Reading};
use super::time::{EventTime, Span, Wall};

/// The `rule` of events about the gateway itself. No configured rule may take this name.
pub const GATEWAY_RULE: &str = "gateway";

pub const TYPES: [&str; 8] = ["window", "event", "data", "late", "outlier", "reading", "rejected", "health"];

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// Counts the records of one store. It is the second half of the `id`.
    pub sequence: u64,
    pub at: Wall,
    /// Its times were moved onto the gateway's clock.
    pub corrected: bool,
    pub unsynced: Option<Unsynced>,
    /// Those of its device.
    pub labels: Labels,
    pub body: Body,
}

/// Numbers a stretch of time in which the gateway's clock was unsynchronised, and off by one unknown amount.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct UnsyncedPeriod(pub u32);

/// What it takes to move a record once the clock that gave it its times is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unsynced {
    pub unsynced_period: UnsyncedPeriod,
    /// The first record of the same window. All revisions move, or none does.
    pub first: u64,
    /// The stretch in which the record was made, which may be a later one.
    pub made_in: Option<UnsyncedPeriod>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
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
}

/// What a function, or the gateway itself, has to say.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FunctionOutput {
    pub rule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub key: String,
    pub time: EventTime,
    pub data: serde_json::Value,
}

/// The type of a note's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Event,
    Data,
}

/// Input that a source could not take, or on which a call of a function failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Rejection {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// As far as it can be told.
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
    /// As much of something as a rejection holds.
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
            Body::Event(_) => "event",
            Body::Data(_) => "data",
            Body::Late { .. } => "late",
            Body::Outlier(_) => "outlier",
            Body::Reading(_) => "reading",
            Body::Rejected(_) => "rejected",
            Body::Health(_) => "health",
        }
    }

    /// The source and the device that it is about, as far as it has them. A group stands in for a device.
    pub fn sender(&self) -> (Option<&str>, Option<&str>) {
        match self {
            Body::Window(Window { source, key, .. })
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

    /// The rule and key that place it in a topic. A record that no rule made has its source for a rule.
    pub fn address(&self) -> (&str, &str) {
        match self {
            Body::Window(Window { rule, key, .. })
            | Body::Event(FunctionOutput { rule, key, .. })
            | Body::Data(FunctionOutput { rule, key, .. })
            | Body::Health(FunctionOutput { rule, key, .. })
            | Body::Late { rule, key, .. } => (rule, key),
            Body::Outlier(reading_record) | Body::Reading(reading_record) => {
                (&reading_record.source, &reading_record.device)
            }
            Body::Rejected(rejection) => (rejection.subject(), rejection.key.as_deref().unwrap_or(rejection.subject())),
        }
    }
}

/// One reading, forwarded by itself.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ReadingRecord {
    pub source: String,
    pub device: String,
    pub time: EventTime,
    #[serde(serialize_with = "fields_as_object")]
    pub fields: Vec<Field>,
}

impl ReadingRecord {
    pub fn of(source: &str, reading: &Reading, time: EventTime) -> ReadingRecord {
        ReadingRecord { source: source.into(), device: reading.device.clone(), time, fields: reading.fields.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<(EventTime, EventTime)>,
    pub fields: WindowFields,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skew_ms: Option<Span>,
}

/// By field, and then by aggregate.
pub type WindowFields = OrderedMap<FieldName, OrderedMap<FieldName, AggregateValue>>;

/// Why a window was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Pane {
    Early,
    OnTime,
    Idle,
    Late,
}

/// The value of one aggregate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum AggregateValue {
    Count(u64),
    Number(f64),
    /// Written as `null`: the deviation of one value, the mean of texts, a sum beyond the range of a float.
    Undefined,
}

impl AggregateValue {
    pub fn number(self) -> Option<f64> {
        match self {
            AggregateValue::Count(count) => Some(count as f64),
            AggregateValue::Number(number) => Some(number),
            AggregateValue::Undefined => None,
        }
    }
}

impl From<Option<f64>> for AggregateValue {
    fn from(number: Option<f64>) -> AggregateValue {
        number.filter(|number| number.is_finite()).map_or(AggregateValue::Undefined, AggregateValue::Number)
    }
}

/// A JSON object that keeps its order.
#[derive(Clone, Debug, PartialEq)]
pub struct OrderedMap<K, V>(pub Vec<(K, V)>);

impl<K: Serialize, V: Serialize> Serialize for OrderedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

fn fields_as_object<S: Serializer>(fields: &[Field], serializer: S) -> Result<S::Ok, S::Error> {
    let mut object = serializer.serialize_map(Some(fields.len()))?;
    for field in fields {
        match &field.text {
            Some(text) => object.serialize_entry(&field.name, text)?,
            None => object.serialize_entry(&field.name, &field.number)?,
        }
    }
    object.end()
}

/// Who made a record.
#[derive(Clone, Debug)]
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

impl Record {
    pub fn to_json(&self, origin: &Origin) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Json<'a> {
            id: String,
            gateway: &'a str,
            at: Wall,
            #[serde(flatten)]
            body: &'a Body,
            #[serde(skip_serializing_if = "Option::is_none")]
            labels: Option<OrderedMap<FieldName, String>>,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            corrected: bool,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            unsynced: bool,
        }
        serde_json::to_string(&Json {
            id: origin.record_id(self.sequence),
            gateway: &origin.gateway,
            at: self.at,
            body: &self.body,
            labels: (!self.labels.is_empty()).then(|| OrderedMap(self.labels.clone())),
            corrected: self.corrected,
            unsynced: self.unsynced.is_some(),
        })
    }
}

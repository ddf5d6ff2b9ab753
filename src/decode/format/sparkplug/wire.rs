//! The parts of Sparkplug B's protobuf messages that are read. A list of metrics stays encoded, since a decoded one can
//! be far larger.

use bytes::Bytes;
use prost::Message;

use crate::model::binary::{NumberKind, NumberLayout};
use crate::model::value::Value;

const BOOLEAN: u32 = 11;
/// The specification has 192 for good, 0 for bad and 500 for stale. Ignition has more good ones, up to 255.
const GOOD_QUALITY: std::ops::Range<u32> = 192..256;

#[derive(Message)]
pub(super) struct Payload {
    #[prost(uint64, optional, tag = "1")]
    pub timestamp: Option<u64>,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub metrics: Vec<Bytes>,
    #[prost(uint64, optional, tag = "3")]
    pub seq: Option<u64>,
}

#[derive(Message)]
pub(super) struct Metric {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(uint64, optional, tag = "2")]
    pub alias: Option<u64>,
    #[prost(uint64, optional, tag = "3")]
    pub timestamp: Option<u64>,
    #[prost(uint32, optional, tag = "4")]
    pub datatype: Option<u32>,
    #[prost(bool, tag = "5")]
    pub is_historical: bool,
    #[prost(bool, tag = "7")]
    pub is_null: bool,
    #[prost(message, optional, tag = "9")]
    pub properties: Option<Properties>,
    #[prost(uint32, optional, tag = "10")]
    pub int_value: Option<u32>,
    #[prost(uint64, optional, tag = "11")]
    pub long_value: Option<u64>,
    #[prost(float, optional, tag = "12")]
    pub float_value: Option<f32>,
    #[prost(double, optional, tag = "13")]
    pub double_value: Option<f64>,
    #[prost(bool, optional, tag = "14")]
    pub boolean_value: Option<bool>,
    #[prost(string, optional, tag = "15")]
    pub string_value: Option<String>,
    #[prost(message, optional, tag = "18")]
    pub template_value: Option<Template>,
}

#[derive(Message)]
pub(super) struct Template {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    pub metrics: Vec<Bytes>,
    #[prost(bool, tag = "5")]
    pub is_definition: bool,
}

#[derive(Message)]
pub(super) struct Properties {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    values: Vec<Property>,
}

#[derive(Message)]
struct Property {
    #[prost(uint32, optional, tag = "3")]
    int_value: Option<u32>,
}

impl Metric {
    fn quality(&self) -> Option<u32> {
        let Properties { keys, values } = self.properties.as_ref()?;
        values.get(keys.iter().position(|key| key == "Quality")?)?.int_value
    }

    /// The bits of an integer, which only its data type gives a sign.
    pub fn bits(&self) -> Option<u64> {
        self.long_value.or(self.int_value.map(Into::into))
    }

    /// Absent for null, for a bad or stale value, and for a type that is no measurement, such as a date, a file or a
    /// table.
    pub fn value(&self, datatype: Option<u32>) -> Option<Value> {
        if self.is_null || self.quality().is_some_and(|quality| !GOOD_QUALITY.contains(&quality)) {
            return None;
        }
        if let Some(bits) = self.bits() {
            // The types 1 to 4 are signed integers of 1, 2, 4 and 8 bytes, and 5 to 8 the unsigned ones.
            let index = datatype?.checked_sub(1).filter(|index| *index < 8)?;
            let kind = if index < 4 { NumberKind::Signed } else { NumberKind::Unsigned };
            return NumberLayout { kind, bytes: 1 << (index % 4), is_little_endian: false }.value(bits);
        }
        let float = self.float_value.and_then(Value::from_single).or(self.double_value.and_then(Value::from_float));
        float
            .or(self.boolean_value.map(Value::Boolean))
            .or_else(|| Some(Value::Text(self.string_value.as_deref()?.into())))
    }
}

/// The command that makes a node send its births again.
pub(super) fn rebirth_request(now_millis: u64) -> Vec<u8> {
    let metric = Metric {
        name: Some("Node Control/Rebirth".into()),
        timestamp: Some(now_millis),
        datatype: Some(BOOLEAN),
        boolean_value: Some(true),
        ..Metric::default()
    };
    Payload { seq: None, timestamp: Some(now_millis), metrics: vec![metric.encode_to_vec().into()] }.encode_to_vec()
}

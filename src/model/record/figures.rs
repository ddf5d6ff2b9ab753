//! The aggregate values in a window's record.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::reading::FieldName;
use crate::model::value::{Number, Operand, Value};

/// A window's values, keyed by field and then by aggregate.
pub type WindowFields = OrderedMap<FieldName, OrderedMap<FieldName, AggregateValue>>;

/// The value of one aggregate.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum AggregateValue {
    Count(u64),
    Number(Number),
    /// Written as `null`: the deviation of one value, the mean of texts, a sum beyond the range of a float.
    Undefined,
    Histogram(Box<ExponentialHistogram>),
    /// Only a query has aggregates of text.
    Text(Box<str>),
}

/// Counts by the index of their bucket, as OpenTelemetry defines it. The order of the fields is part of the stored
/// format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExponentialHistogram {
    pub scale: i32,
    pub zero_count: u64,
    #[serde(deserialize_with = "buckets")]
    pub positive: BTreeMap<i32, u64>,
    #[serde(deserialize_with = "buckets")]
    pub negative: BTreeMap<i32, u64>,
}

/// JSON quotes the indexes, and serde doesn't see through that within a tagged record.
fn buckets<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<i32, u64>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Index {
        Plain(i32),
        Quoted(String),
    }
    let bucket = |(index, count)| match index {
        Index::Plain(index) => Ok((index, count)),
        Index::Quoted(index) => Ok((index.parse().map_err(serde::de::Error::custom)?, count)),
    };
    OrderedMap::deserialize(deserializer)?.0.into_iter().map(bucket).collect()
}

impl AggregateValue {
    /// Absent unless the aggregate is a single value.
    pub fn value(&self) -> Option<Value> {
        match self {
            AggregateValue::Count(count) => Some(Value::Integer((*count).into())),
            AggregateValue::Number(number) => Some((*number).into()),
            AggregateValue::Text(text) => {
                Operand::written(Some(text)).to_value().or_else(|| Some(Value::Text(text.clone())))
            }
            AggregateValue::Undefined | AggregateValue::Histogram(_) => None,
        }
    }

    pub fn float(&self) -> Option<f64> {
        self.value()?.number().map(Number::to_float)
    }

    pub fn to_json(&self) -> serde_json::Value {
        match self {
            AggregateValue::Count(count) => (*count).into(),
            AggregateValue::Number(number) => number.to_json(),
            AggregateValue::Undefined => serde_json::Value::Null,
            AggregateValue::Histogram(histogram) => serde_json::json!(histogram),
            AggregateValue::Text(text) => (**text).into(),
        }
    }
}

impl From<Option<Number>> for AggregateValue {
    fn from(number: Option<Number>) -> AggregateValue {
        number.map_or(AggregateValue::Undefined, AggregateValue::Number)
    }
}

impl From<Option<f64>> for AggregateValue {
    fn from(float: Option<f64>) -> AggregateValue {
        float.and_then(Number::from_float).into()
    }
}

impl<'de> Deserialize<'de> for AggregateValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<AggregateValue, D::Error> {
        deserializer.deserialize_any(AggregateValueVisitor)
    }
}

struct AggregateValueVisitor;

impl<'de> Visitor<'de> for AggregateValueVisitor {
    type Value = AggregateValue;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the value of an aggregate")
    }

    fn visit_unit<E>(self) -> Result<AggregateValue, E> {
        Ok(AggregateValue::Undefined)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<AggregateValue, A::Error> {
        Box::deserialize(MapAccessDeserializer::new(entries)).map(AggregateValue::Histogram)
    }

    fn visit_str<E>(self, text: &str) -> Result<AggregateValue, E> {
        Ok(AggregateValue::Text(text.into()))
    }

    fn visit_f64<E>(self, float: f64) -> Result<AggregateValue, E> {
        Ok(Some(float).into())
    }

    /// Only counts and large integers are written without a point.
    fn visit_u64<E>(self, integer: u64) -> Result<AggregateValue, E> {
        let number = Number::from_integer(integer.into());
        Ok(if number.is_large() { AggregateValue::Number(number) } else { AggregateValue::Count(integer) })
    }

    fn visit_i64<E>(self, integer: i64) -> Result<AggregateValue, E> {
        Ok(AggregateValue::Number(Number::from_integer(integer.into())))
    }
}

impl WindowFields {
    pub fn to_json(&self) -> serde_json::Value {
        let to_object = |aggregates: &OrderedMap<FieldName, AggregateValue>| {
            serde_json::Value::from_iter(aggregates.0.iter().map(|(name, value)| (&**name, value.to_json())))
        };
        self.0.iter().map(|(field, aggregates)| (&**field, to_object(aggregates))).collect()
    }
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        OrderedMap(Vec::new())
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

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for OrderedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(OrderedMap(Vec::new()))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for OrderedMap<K, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(entry) = entries.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

//! The JSON of a whole record.

use std::borrow::Cow;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Body, OrderedMap, Origin, Publication, Record};
use crate::model::reading::FieldName;
use crate::model::time::Wall;

#[derive(Serialize, Deserialize)]
struct Json<'a> {
    id: String,
    gateway: Cow<'a, str>,
    at: Wall,
    #[serde(flatten)]
    body: Cow<'a, Body>,
    #[serde(skip_serializing_if = "Option::is_none")]
    labels: Option<OrderedMap<FieldName, String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    corrected: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unsynced: bool,
}

impl<'a> Json<'a> {
    fn of(record: &'a Record, origin: &'a Origin) -> Json<'a> {
        Json {
            id: origin.record_id(record.sequence),
            gateway: Cow::Borrowed(&origin.gateway),
            at: record.at,
            body: Cow::Borrowed(&record.body),
            labels: (!record.labels.is_empty()).then(|| OrderedMap(record.labels.clone())),
            corrected: record.corrected,
            unsynced: record.unsynced,
        }
    }
}

impl Record {
    pub fn to_json(&self, origin: &Origin) -> serde_json::Result<String> {
        serde_json::to_string(&Json::of(self, origin))
    }
}

impl Serialize for Publication {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Json::of(&self.record, &self.origin).serialize(serializer)
    }
}

/// Reads a record from another process, or from a file of format 1. Serializing the result gives the same JSON.
impl<'de> Deserialize<'de> for Publication {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Publication, D::Error> {
        let Json { id, gateway, at, body, labels, corrected, unsynced } = Json::deserialize(deserializer)?;
        let (store, sequence) = split_id(&id).ok_or_else(|| D::Error::custom(format!("{id:?} is no record's id")))?;
        let labels = labels.map(|labels| labels.0).unwrap_or_default();
        Ok(Publication {
            origin: Origin { gateway: gateway.into_owned(), store },
            record: Record { sequence, at, corrected, unsynced, labels, body: body.into_owned() },
        })
    }
}

fn split_id(id: &str) -> Option<(u64, u64)> {
    let (store, sequence) = id.split_once('-')?;
    Some((u64::from_str_radix(store, 16).ok()?, sequence.parse().ok()?))
}

/// For `serde(with)`: a reading's fields, as one object.
pub(super) mod fields {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::model::reading::{Field, FieldName};
    use crate::model::record::OrderedMap;
    use crate::model::value::Value;

    pub fn serialize<S: Serializer>(fields: &[Field], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(fields.iter().map(|field| (&field.name, field.to_json())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Field>, D::Error> {
        let OrderedMap(fields) = OrderedMap::<FieldName, serde_json::Value>::deserialize(deserializer)?;
        let field = |(name, json)| Some(Field { name, value: Value::from_json(&json)? });
        fields.into_iter().map(field).collect::<Option<_>>().ok_or_else(|| D::Error::custom("a field has no value"))
    }
}

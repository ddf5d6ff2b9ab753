//! Stored values as CBOR. Fields and variants are stored by position, to save wear.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::{Result, StateError};

/// A type that is written to the state file. Only `schema` modules implement this, and each type has a golden test.
pub trait Stored: Serialize + DeserializeOwned {}

pub fn encode<T: Stored>(value: &T) -> Result<Vec<u8>> {
    pack(value)
}

/// Every page's checksum has been verified, so bytes that don't decode show a bug, not corruption.
pub fn decode<T: Stored>(bytes: &[u8]) -> Result<T> {
    serde_cbor::from_slice(bytes)
        .map_err(|error| StateError::Bug(format!("a row can't be decoded as {}: {error}", std::any::type_name::<T>())))
}

/// A hash of a value. If the hash is stored, the value's shape is part of the format.
pub fn digest(value: &impl Serialize) -> Result<u64> {
    pack(value).map(|bytes| xxh3_64(&bytes))
}

fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(96);
    value
        .serialize(&mut serde_cbor::Serializer::new(&mut bytes).packed_format())
        .map_err(|error| StateError::Bug(format!("a row can't be encoded: {error}")))?;
    Ok(bytes)
}

/// For `skip_serializing_if`.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For `serde(with)`. The standard library's `Range` can't read its own fields by position.
pub mod range {
    use std::ops::Range;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(range: &Range<T>, serializer: S) -> Result<S::Ok, S::Error> {
        (&range.start, &range.end).serialize(serializer)
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Range<T>, D::Error> {
        <(T, T)>::deserialize(deserializer).map(|(start, end)| start..end)
    }
}

/// Like [`range`], for a list of ranges.
pub mod ranges {
    use std::ops::Range;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<T: Serialize, S: Serializer>(ranges: &[Range<T>], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(ranges.iter().map(|range| (&range.start, &range.end)))
    }

    pub fn deserialize<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Vec<Range<T>>, D::Error> {
        Ok(Vec::<(T, T)>::deserialize(deserializer)?.into_iter().map(|(start, end)| start..end).collect())
    }
}

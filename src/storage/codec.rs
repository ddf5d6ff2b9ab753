//! Stored values as CBOR.
//!
//! Fields and variants are stored by position, to save wear. Their order in a stored type is therefore part of the
//! file format: add new ones at the end, with a default.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

use super::{Result, StateError};

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(96);
    value
        .serialize(&mut serde_cbor::Serializer::new(&mut bytes).packed_format())
        .map_err(|error| StateError::Damaged(format!("a row can't be encoded: {error}")))?;
    Ok(bytes)
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let mut parser = serde_cbor::Deserializer::from_slice(bytes);
    shared(&mut parser).and_then(|value| parser.end().map(|()| value)).map_err(undecodable)
}

/// Is faster, and makes the program larger by a copy of the parser for each type within `T` that is not [`shared`].
pub fn decode_quickly<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_cbor::from_slice(bytes).map_err(undecodable)
}

/// Reads through the one copy of the parser that all types share. With one each, the program would pass its size limit.
pub fn shared<'de, T: Deserialize<'de>, D: Deserializer<'de>>(parser: D) -> std::result::Result<T, D::Error> {
    erased_serde::deserialize(&mut <dyn erased_serde::Deserializer>::erase(parser)).map_err(D::Error::custom)
}

fn undecodable(error: impl std::fmt::Display) -> StateError {
    StateError::Damaged(format!("a row can't be decoded: {error}"))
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

/// The same for a list of them.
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

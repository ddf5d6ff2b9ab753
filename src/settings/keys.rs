//! Finds the keys that a struct of settings takes.

use serde::de::{DeserializeOwned, Error, Visitor, value};

/// The keys that `T` takes, in the order of its fields.
pub(crate) fn keys_of<T: DeserializeOwned>() -> &'static [&'static str] {
    let mut keys: &[&str] = &[];
    _ = T::deserialize(KeyRecorder(&mut keys));
    keys
}

/// A deserializer that records a struct's field names, and then fails.
struct KeyRecorder<'a>(&'a mut &'static [&'static str]);

impl<'de> serde::Deserializer<'de> for KeyRecorder<'_> {
    type Error = value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom("only the keys are wanted"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

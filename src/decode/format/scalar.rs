//! Reads scalar items of CBOR and JSON with serde. The caller decides what to do with an array or a map.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use crate::model::value::Value;

const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;

/// Receives one item: a scalar, an array or a map.
pub(super) trait TakeItem<'de> {
    type Output;

    /// The value is absent for `null`, NaN and the infinities.
    fn value(self, value: Option<Value>) -> Self::Output;
    fn array<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Output, A::Error>;
    fn map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Output, A::Error>;
}

/// Hands the next item to a [`TakeItem`].
pub(super) struct Item<T>(pub T);

impl<'de, T: TakeItem<'de>> DeserializeSeed<'de> for Item<T> {
    type Value = T::Output;

    fn deserialize<D: Deserializer<'de>>(self, item: D) -> Result<T::Output, D::Error> {
        item.deserialize_any(self)
    }
}

impl<'de, T: TakeItem<'de>> Visitor<'de> for Item<T> {
    type Value = T::Output;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any item")
    }

    fn visit_unit<E>(self) -> Result<T::Output, E> {
        Ok(self.0.value(None))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<T::Output, E> {
        Ok(self.0.value(Some(Value::Boolean(truth))))
    }

    fn visit_i64<E: Error>(self, integer: i64) -> Result<T::Output, E> {
        self.visit_i128(integer.into())
    }

    fn visit_u64<E: Error>(self, integer: u64) -> Result<T::Output, E> {
        self.visit_i128(integer.into())
    }

    fn visit_i128<E>(self, integer: i128) -> Result<T::Output, E> {
        let value = Value::from_integer(integer).unwrap_or_else(|| Value::Digits(integer.to_string().into()));
        Ok(self.0.value(Some(value)))
    }

    fn visit_f32<E>(self, single: f32) -> Result<T::Output, E> {
        Ok(self.0.value(Value::from_single(single)))
    }

    fn visit_f64<E>(self, float: f64) -> Result<T::Output, E> {
        Ok(self.0.value(Value::from_float(float)))
    }

    fn visit_str<E>(self, text: &str) -> Result<T::Output, E> {
        Ok(self.0.value(Some(Value::Text(text.into()))))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<T::Output, E> {
        Ok(self.0.value(Some(Value::Bytes(bytes.into()))))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T::Output, A::Error> {
        self.0.array(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<T::Output, A::Error> {
        self.0.map(entries)
    }

    /// Reads a tagged CBOR item. A tagged time is read as its number of seconds, or as its text.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, item: D) -> Result<T::Output, D::Error> {
        match serde_cbor::tags::current_cbor_tag() {
            Some(tag @ (DECIMAL_FRACTION | BIGFLOAT)) => {
                let (exponent, mantissa) =
                    fraction(item).ok_or_else(|| Error::custom("a fraction is not two integers"))?;
                // Only the decimal parser finds the float nearest to a power of ten.
                let float = if tag == BIGFLOAT {
                    mantissa as f64 * 2f64.powi(exponent)
                } else {
                    format!("{mantissa}e{exponent}").parse().unwrap_or(f64::NAN)
                };
                self.visit_f64(float)
            }
            Some(tag @ (POSITIVE_BIGNUM | NEGATIVE_BIGNUM)) => {
                let digits = serde_bytes::ByteBuf::deserialize(item)?;
                let append = |integer: i128, byte: &u8| Some(integer.checked_mul(256)? | i128::from(*byte));
                match digits.iter().try_fold(0, append) {
                    Some(integer) => self.visit_i128(if tag == POSITIVE_BIGNUM { integer } else { -1 - integer }),
                    None => self.visit_unit(),
                }
            }
            _ => self.deserialize(item),
        }
    }
}

/// Reads the exponent and the mantissa of a decimal fraction or a bigfloat.
fn fraction<'de, D: Deserializer<'de>>(item: D) -> Option<(i32, i128)> {
    match <(i32, Scalar)>::deserialize(item).ok()? {
        (exponent, Scalar::Value(Value::Integer(mantissa))) => Some((exponent, mantissa)),
        (exponent, Scalar::Value(Value::Digits(mantissa))) => Some((exponent, mantissa.parse().ok()?)),
        _ => None,
    }
}

/// An item that is expected to be a value.
pub(super) enum Scalar {
    Value(Value),
    Null,
    /// An array or a map, which has been skipped.
    Nested,
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(item: D) -> Result<Scalar, D::Error> {
        Item(TakeScalar).deserialize(item)
    }
}

struct TakeScalar;

impl<'de> TakeItem<'de> for TakeScalar {
    type Output = Scalar;

    fn value(self, value: Option<Value>) -> Scalar {
        value.map_or(Scalar::Null, Scalar::Value)
    }

    fn array<A: SeqAccess<'de>>(self, items: A) -> Result<Scalar, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Scalar::Nested)
    }

    fn map<A: MapAccess<'de>>(self, entries: A) -> Result<Scalar, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Scalar::Nested)
    }
}

/// Appends the next key of a map to `name`. Returns false at the end of the map.
pub(super) fn next_key<'de, A: MapAccess<'de>>(entries: &mut A, name: &mut String) -> Result<bool, A::Error> {
    match entries.next_key()? {
        None => return Ok(false),
        Some(Scalar::Value(Value::Text(text))) => name.push_str(&text),
        Some(Scalar::Value(value)) => name.push_str(&value.to_string()),
        Some(Scalar::Null) => name.push_str("null"),
        Some(Scalar::Nested) => return Err(Error::custom("a key is neither text nor a number")),
    }
    Ok(true)
}

/// Reads a payload that is one item of CBOR.
pub(super) fn read_cbor<'de, T: TakeItem<'de>>(payload: &'de [u8], take: T) -> Result<T::Output, String> {
    let mut reader = serde_cbor::Deserializer::from_slice(payload);
    let syntax_error = |error: serde_cbor::Error| format!("not valid CBOR: {error}");
    let output = Item(take).deserialize(&mut reader).map_err(syntax_error)?;
    reader.end().map_err(syntax_error)?;
    Ok(output)
}

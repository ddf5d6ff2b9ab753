//! Rewrites a CBOR payload as JSON, so that both are read by the same rules.

use std::fmt::{self, Write};

use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

const POSITIVE_BIGNUM: u64 = 2;
const NEGATIVE_BIGNUM: u64 = 3;
const DECIMAL_FRACTION: u64 = 4;
const BIGFLOAT: u64 = 5;

pub(crate) fn to_json(payload: &[u8], json: &mut String) -> Result<(), String> {
    json.clear();
    let mut reader = serde_cbor::Deserializer::from_slice(payload);
    Writer(json)
        .deserialize(&mut reader)
        .and_then(|()| reader.end())
        .map_err(|error| format!("not valid CBOR: {error}"))
}

struct Writer<'a>(&'a mut String);

impl Writer<'_> {
    fn write<E>(self, value: impl fmt::Display) -> Result<(), E> {
        _ = write!(self.0, "{value}");
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, item: D) -> Result<(), D::Error> {
        item.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any item")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.write("null")
    }

    fn visit_bool<E>(self, truth: bool) -> Result<(), E> {
        self.write(truth)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_i128<E>(self, number: i128) -> Result<(), E> {
        self.write(number)
    }

    /// A device that sends 21.37 in four bytes means that, and not 21.3700008. A whole number means every digit.
    fn visit_f32<E: Error>(self, number: f32) -> Result<(), E> {
        if number.is_finite() && number.fract() != 0.0 {
            self.write(format_args!("{number:?}"))
        } else {
            self.visit_f64(number.into())
        }
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.write(serde_json::Value::from(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.write(serde_json::Value::from(text))
    }

    /// Bytes are ids, such as a MAC address. The prefix keeps them from being taken for numbers.
    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<(), E> {
        self.0.push_str("\"0x");
        bytes.iter().for_each(|byte| _ = write!(self.0, "{byte:02x}"));
        self.write('"')
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push('[');
        while items.next_element_seed(Writer(self.0))?.is_some() {
            self.0.push(',');
        }
        self.0.truncate(self.0.trim_end_matches(',').len());
        self.write(']')
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.push('{');
        let mut key = String::new();
        while entries.next_key_seed(Writer(&mut key))?.is_some() {
            if key.starts_with(['[', '{']) {
                return Err(Error::custom("a key is neither text nor a number"));
            }
            let quote = if key.starts_with('"') { "" } else { "\"" };
            self.0.extend([quote, &key, quote, ":"]);
            entries.next_value_seed(Writer(self.0))?;
            self.0.push(',');
            key.clear();
        }
        self.0.truncate(self.0.trim_end_matches(',').len());
        self.write('}')
    }

    /// A tagged item. A time is its number of seconds, or its text.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, item: D) -> Result<(), D::Error> {
        match serde_cbor::tags::current_cbor_tag() {
            Some(tag @ (DECIMAL_FRACTION | BIGFLOAT)) => {
                let mut pair = String::new();
                Writer(&mut pair).deserialize(item)?;
                let parts = pair.trim_matches(['[', ']']).split_once(',');
                let parts = parts
                    .and_then(|(exponent, mantissa)| exponent.parse::<i32>().ok().zip(mantissa.parse::<i128>().ok()));
                match parts.ok_or_else(|| Error::custom("a fraction is not two integers"))? {
                    (exponent, mantissa) if tag == BIGFLOAT => self.visit_f64(mantissa as f64 * 2f64.powi(exponent)),
                    (exponent, mantissa) => self.write(format_args!("{mantissa}e{exponent}")),
                }
            }
            Some(tag @ (POSITIVE_BIGNUM | NEGATIVE_BIGNUM)) => {
                let digits = serde_bytes::ByteBuf::deserialize(item)?;
                match digits.iter().try_fold(0i128, |number, byte| Some(number.checked_mul(256)? | i128::from(*byte))) {
                    Some(number) => self.write(if tag == POSITIVE_BIGNUM { number } else { -1 - number }),
                    None => self.visit_unit(),
                }
            }
            _ => self.deserialize(item),
        }
    }
}

//! The values of a reading's fields, and their types.

mod number;
mod operand;
mod text;

pub(crate) use operand::Operand;
use text::with_sign_joined;
pub(crate) use text::{is_missing, leading_number, parse_float, switch_state};

pub use number::Number;

/// The value of one field.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// Counts as 0 or 1 where a number is wanted.
    Boolean(bool),
    /// Within the range of `i64` or `u64`.
    Integer(i128),
    /// Always finite.
    Float(f64),
    /// Text that is not a number, or that the source's settings call text.
    Text(Box<str>),
    /// A long id, such as that of a SIM card: an integer that was quoted, or is over 64 bits. It is forwarded as text,
    /// and is still a number to a window.
    Digits(Box<str>),
    /// A byte string of a binary format. As text it is written like `0x01ab`.
    Bytes(Box<[u8]>),
    /// `ON` or `OFF`, in any case. It is forwarded as text, and counts as 1 or 0 where a number is wanted.
    Switch(Box<str>),
}

impl Value {
    /// Reads a number or a boolean. Anything else, NaN and the infinities included, gives `None`.
    pub(crate) fn parse_number(text: &str) -> Option<Value> {
        let text = text.trim_ascii();
        if let Some(integer) = text.parse().ok().and_then(Value::from_integer) {
            return Some(integer);
        }
        match text.parse() {
            Ok(float) => Value::from_float(float),
            Err(_) if text.eq_ignore_ascii_case("true") => Some(Value::Boolean(true)),
            Err(_) if text.eq_ignore_ascii_case("false") => Some(Value::Boolean(false)),
            Err(_) => Value::parse_number(&with_sign_joined(text)?),
        }
    }

    /// Absent unless the text is `ON` or `OFF`.
    pub(crate) fn parse_switch(text: &str) -> Option<Value> {
        switch_state(text).map(|_| Value::Switch(text.into()))
    }

    /// Absent beyond 64 bits.
    pub(crate) fn from_integer(integer: i128) -> Option<Value> {
        (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&integer).then_some(Value::Integer(integer))
    }

    /// Absent for NaN and the infinities.
    #[inline]
    pub(crate) fn from_float(float: f64) -> Option<Value> {
        Number::from_float(float).map(|number| Value::Float(number.to_float()))
    }

    /// Widens an `f32` by way of its shortest decimal form, since a device that sends 21.37 doesn't mean 21.3700008.
    /// A whole number is widened exactly.
    pub(crate) fn from_single(single: f32) -> Option<Value> {
        if single.fract() == 0.0 {
            Value::from_float(single.into())
        } else {
            Value::from_float(single.to_string().parse().ok()?)
        }
    }

    /// Absent for `null`, an array and an object.
    pub(crate) fn from_json(json: &serde_json::Value) -> Option<Value> {
        match json {
            serde_json::Value::Bool(truth) => Some(Value::Boolean(*truth)),
            serde_json::Value::Number(number) => match number.as_i128() {
                Some(integer) => Value::from_integer(integer),
                None => Value::from_float(number.as_f64()?),
            },
            serde_json::Value::String(text) => {
                Value::parse_switch(text).or_else(|| Some(Value::Text(text.as_str().into())))
            }
            _ => None,
        }
    }

    /// The value as a number. Absent for text and bytes.
    #[inline(always)]
    pub fn number(&self) -> Option<Number> {
        match self {
            Value::Float(float) => Number::from_float(*float),
            Value::Integer(integer) => Some(Number::from_integer(*integer)),
            _ => self.number_of_other_type(),
        }
    }

    fn number_of_other_type(&self) -> Option<Number> {
        match self {
            Value::Boolean(truth) => Some(Number::from(*truth)),
            Value::Digits(digits) => Value::parse_number(digits)?.number(),
            Value::Switch(word) => switch_state(word).map(Number::from),
            _ => None,
        }
    }

    /// Absent unless the value is [`Text`](Value::Text), [`Digits`](Value::Digits) or a [`Switch`](Value::Switch).
    pub fn text(&self) -> Option<&str> {
        match self {
            Value::Text(text) | Value::Digits(text) | Value::Switch(text) => Some(text),
            _ => None,
        }
    }

    /// The value as it appears in records. A number or a boolean becomes a float, except for an integer so large that
    /// a float could lose a digit.
    pub fn to_json(&self) -> serde_json::Value {
        match self {
            Value::Text(_) | Value::Digits(_) | Value::Switch(_) | Value::Bytes(_) => self.to_string().into(),
            _ => self.number().map_or(serde_json::Value::Null, Number::to_json),
        }
    }
}

/// A whole number becomes an integer.
impl From<Number> for Value {
    fn from(number: Number) -> Value {
        number.to_integer().map_or(Value::Float(number.to_float()), Value::Integer)
    }
}

/// The value as it appears in an id or a label.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Value::Boolean(truth) => write!(f, "{truth}"),
            Value::Integer(integer) => write!(f, "{integer}"),
            Value::Float(float) => write!(f, "{}", serde_json::Value::from(*float)),
            Value::Text(text) | Value::Digits(text) | Value::Switch(text) => f.write_str(text),
            Value::Bytes(bytes) => {
                f.write_str("0x")?;
                for byte in bytes {
                    write!(f, "{byte:02x}")?;
                }
                Ok(())
            }
        }
    }
}

/// Rounds to 15 significant digits, to remove the rounding noise from a product or a sum of decimals: 215 × 0.1
/// becomes 21.5.
pub(crate) fn tidy(value: f64) -> f64 {
    format!("{value:.14e}").parse().unwrap_or(value)
}

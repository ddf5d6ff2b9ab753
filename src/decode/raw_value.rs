//! One value of a payload, as its parser found it.

use std::cell::OnceCell;

use crate::model::value::{Number, Value, is_missing};

/// What a parser knows of a value that it found as text.
#[derive(Clone, Copy, Debug)]
pub(super) enum Written {
    /// The type is unknown. The text is parsed when its value is needed.
    Bare,
    /// The format marks the value as text, though the text may still hold a number.
    Quoted,
    Integer(i64),
    Float(f64),
}

/// What a field holds, before the source's settings have said what it is for.
#[derive(Clone, Copy)]
pub(super) enum RawValue<'a> {
    Written(&'a str, Written),
    /// The text form is built only if an id, a label or an expression asks for it.
    Typed(&'a Value, &'a OnceCell<String>),
}

impl<'a> RawValue<'a> {
    #[inline(always)]
    pub fn text(self) -> &'a str {
        match self {
            RawValue::Written(text, _) => text,
            RawValue::Typed(value, text) => text.get_or_init(|| value.to_string()),
        }
    }

    pub fn is_empty(self) -> bool {
        matches!(self, RawValue::Written("", _))
    }

    pub fn is_text_with_digit(self) -> bool {
        matches!(self, RawValue::Written(text, _) if text.contains(char::is_numeric))
    }

    /// The field's number, boolean or switch.
    #[inline(always)]
    pub fn numeric(self) -> Option<Value> {
        match self {
            RawValue::Written(_, Written::Integer(integer)) => Some(Value::Integer(integer.into())),
            RawValue::Written(_, Written::Float(float)) => Value::from_float(float),
            RawValue::Written(text, _) => Value::parse_number(text).or_else(|| Value::parse_switch(text)),
            RawValue::Typed(Value::Bytes(_), _) => None,
            RawValue::Typed(value, _) => Some(value.clone()),
        }
    }

    /// Replaces a number with this one, if the parser has read a number of the same type. Returns whether it has.
    #[inline(always)]
    pub fn overwrite_number(self, old: &mut Value) -> bool {
        // Adding zero turns -0 into 0. A large integer may be an id, so it takes the general path.
        match (self, old) {
            (RawValue::Written(_, Written::Float(new)), Value::Float(old)) if new.is_finite() => *old = new + 0.0,
            (RawValue::Written(_, Written::Integer(new)), Value::Integer(old)) if new.unsigned_abs() < 1 << 53 => {
                *old = new.into()
            }
            _ => return false,
        }
        true
    }

    pub fn number(self) -> Option<Number> {
        self.numeric()?.number()
    }

    /// Absent unless the parser has already read an integer.
    pub fn parsed_integer(self) -> Option<i64> {
        match self {
            RawValue::Written(_, Written::Integer(integer)) => Some(integer),
            RawValue::Typed(Value::Integer(integer), _) => (*integer).try_into().ok(),
            _ => None,
        }
    }

    /// The value for a rule that takes text too.
    pub fn number_or_text(self) -> Option<Value> {
        match self.numeric() {
            Some(value) if self.is_long_id(&value) => Some(Value::Digits(self.text().into())),
            Some(value) => Some(value),
            None => self.as_text(),
        }
    }

    /// The value as text or bytes, even if it looks like a number.
    pub fn as_text(self) -> Option<Value> {
        match self {
            RawValue::Typed(bytes @ Value::Bytes(_), _) => Some(bytes.clone()),
            _ if is_missing(self.text()) => None,
            _ => Some(Value::Text(self.text().into())),
        }
    }

    /// Whether the field is a large integer that was quoted, or that lost digits when it was parsed into `value`.
    fn is_long_id(self, value: &Value) -> bool {
        let RawValue::Written(text, kind) = self else { return false };
        let Some(number) = value.number().filter(|number| number.is_large()) else { return false };
        let digits = text.trim_ascii().trim_start_matches(['+', '-']);
        if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return false;
        }
        if matches!(kind, Written::Quoted) {
            return true;
        }
        number.to_string().trim_start_matches('-') != digits.trim_start_matches('0')
    }
}

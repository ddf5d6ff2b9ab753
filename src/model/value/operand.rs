//! A value in an expression.

use std::cmp::Ordering;

use super::{Number, Value, is_missing, switch_state};

/// A field can be both a number and the text that it was written as. A missing field is neither.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Operand<'a> {
    pub number: Option<Number>,
    pub text: Option<&'a str>,
}

impl<'a> Operand<'a> {
    pub fn written(text: Option<&'a str>) -> Operand<'a> {
        let text = text.filter(|text| !is_missing(text));
        let number = text.and_then(|text| match Value::parse_number(text) {
            Some(value) => value.number(),
            None => switch_state(text).map(Number::from),
        });
        Operand { number, text }
    }

    pub fn from_number(number: Option<Number>) -> Operand<'a> {
        Operand { number, text: None }
    }

    /// NaN and the infinities are missing values.
    pub fn from_float(float: Option<f64>) -> Operand<'a> {
        Operand::from_number(float.and_then(Number::from_float))
    }

    pub fn from_truth(truth: Option<bool>) -> Operand<'a> {
        Operand::from_number(truth.map(Number::from))
    }

    pub fn float(self) -> Option<f64> {
        self.number.map(Number::to_float)
    }

    /// A value that gives this operand again, if the operand is known.
    #[inline(always)]
    pub fn to_value(self) -> Option<Value> {
        Some(match (self.number, self.text) {
            (Some(number), None) if !number.is_large() => Value::Float(number.to_float()),
            (Some(number), None) => number.into(),
            (Some(_), Some(text)) => Value::parse_switch(text).unwrap_or_else(|| Value::Digits(text.into())),
            (None, text) => Value::Text(text?.into()),
        })
    }

    #[inline(always)]
    pub fn of(value: &'a Value) -> Operand<'a> {
        Operand { number: value.number(), text: value.text() }
    }

    pub fn is_known(self) -> bool {
        self.number.is_some() || self.text.is_some()
    }

    pub fn truth(self) -> Option<bool> {
        self.number.map(|number| number != Number::ZERO)
    }

    /// Compares by value if both operands are numbers, or else by characters if both have text.
    pub fn compare(self, other: Operand) -> Option<Ordering> {
        match (self.number, other.number) {
            (Some(left), Some(right)) => left.partial_cmp(&right),
            _ => Some(self.text?.cmp(other.text?)),
        }
    }
}

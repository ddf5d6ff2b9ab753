//! A number that keeps every digit of a 64-bit integer.

use std::cmp::Ordering;
use std::fmt;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// At and above this magnitude, a float can't tell neighbouring integers apart.
const EXACT_BELOW: u64 = 1 << 53;

/// A number as aggregates and expressions take it: a float, unless it is an integer that a float may not hold.
///
/// Numbers compare exactly. They are written as floats, apart from those large integers.
#[derive(Clone, Copy, Debug)]
pub struct Number(Repr);

#[derive(Clone, Copy, Debug)]
enum Repr {
    Float(f64),
    Positive(u64),
    Negative(i64),
}

impl Number {
    /// Zero.
    pub const ZERO: Number = Number(Repr::Float(0.0));

    /// Absent for NaN and the infinities.
    #[inline(always)]
    pub fn from_float(float: f64) -> Option<Number> {
        // Adding zero turns -0 into 0, so that equal values have equal bits.
        float.is_finite().then_some(Number(Repr::Float(float + 0.0)))
    }

    /// An integer beyond 64 bits is rounded.
    #[inline(always)]
    pub fn from_integer(integer: i128) -> Number {
        Number(match (i64::try_from(integer), u64::try_from(integer)) {
            (Ok(small), _) if small.unsigned_abs() < EXACT_BELOW => Repr::Float(small as f64),
            (_, Ok(positive)) => Repr::Positive(positive),
            (Ok(negative), _) => Repr::Negative(negative),
            _ => Repr::Float(integer as f64),
        })
    }

    /// The nearest float.
    pub fn to_float(self) -> f64 {
        match self.0 {
            Repr::Float(float) => float,
            Repr::Positive(integer) => integer as f64,
            Repr::Negative(integer) => integer as f64,
        }
    }

    /// Absent if the number has a fraction, or is a float so large that it may have lost a digit.
    pub fn to_integer(self) -> Option<i128> {
        match self.0 {
            Repr::Float(_) if self.is_large() => None,
            Repr::Float(float) => {
                let truncated = float as i64;
                (truncated as f64 == float).then_some(truncated.into())
            }
            Repr::Positive(integer) => Some(integer.into()),
            Repr::Negative(integer) => Some(integer.into()),
        }
    }

    /// Whether floats of this size skip integers.
    pub(crate) fn is_large(self) -> bool {
        self.to_float().abs() >= EXACT_BELOW as f64
    }

    /// The nearest float, and the exact remainder.
    #[inline(always)]
    pub(crate) fn parts(self) -> (f64, f64) {
        let split = |integer: i128| (integer as f64, (integer - integer as f64 as i128) as f64);
        match self.0 {
            Repr::Float(float) => (float, 0.0),
            Repr::Positive(integer) => split(integer.into()),
            Repr::Negative(integer) => split(integer.into()),
        }
    }

    /// The difference, which is exact for two large integers that are close together.
    pub(crate) fn minus(self, other: Number) -> f64 {
        let (rounded, rest) = self.parts();
        let (other_rounded, other_rest) = other.parts();
        (rounded - other_rounded) + (rest - other_rest)
    }

    #[cold]
    fn compare_exactly(self, other: Number) -> Option<Ordering> {
        self.parts().partial_cmp(&other.parts())
    }

    pub(crate) fn to_json(self) -> serde_json::Value {
        match self.0 {
            Repr::Float(float) => float.into(),
            Repr::Positive(integer) => integer.into(),
            Repr::Negative(integer) => integer.into(),
        }
    }
}

impl From<bool> for Number {
    fn from(truth: bool) -> Number {
        Number(Repr::Float(truth.into()))
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Number) -> bool {
        self.partial_cmp(other) == Some(Ordering::Equal)
    }
}

impl PartialOrd for Number {
    #[inline(always)]
    fn partial_cmp(&self, other: &Number) -> Option<Ordering> {
        match (self.0, other.0) {
            (Repr::Float(left), Repr::Float(right)) => left.partial_cmp(&right),
            _ => self.compare_exactly(*other),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Repr::Float(float) => float.fmt(f),
            Repr::Positive(integer) => integer.fmt(f),
            Repr::Negative(integer) => integer.fmt(f),
        }
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Repr::Float(float) => serializer.serialize_f64(float),
            Repr::Positive(integer) => serializer.serialize_u64(integer),
            Repr::Negative(integer) => serializer.serialize_i64(integer),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Number, D::Error> {
        deserializer.deserialize_any(NumberVisitor)
    }
}

struct NumberVisitor;

impl Visitor<'_> for NumberVisitor {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_f64<E>(self, float: f64) -> Result<Number, E> {
        Ok(Number(Repr::Float(float)))
    }

    fn visit_u64<E>(self, integer: u64) -> Result<Number, E> {
        Ok(Number::from_integer(integer.into()))
    }

    fn visit_i64<E>(self, integer: i64) -> Result<Number, E> {
        Ok(Number::from_integer(integer.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_integers_stay_apart_over_all_64_bits() {
        for integer in [
            i128::from(i64::MIN),
            -(1 << 53) - 1,
            -1,
            (1 << 53) - 1,
            1 << 53,
            i64::MAX.into(),
            i128::from(u64::MAX) - 1,
        ] {
            let [lower, higher] = [integer, integer + 1].map(Number::from_integer);
            assert!(lower < higher, "{integer}");
            assert_eq!(higher.minus(lower), 1.0);
            assert_eq!(lower.to_integer(), Some(integer));
        }
    }

    #[test]
    fn an_integer_compares_exactly_with_a_float() {
        let float = Number::from_float(9_007_199_254_740_992.0).unwrap();
        assert_eq!(float, Number::from_integer(1 << 53));
        assert!(float < Number::from_integer((1 << 53) + 1));
        assert_eq!(float.to_integer(), None);
    }
}

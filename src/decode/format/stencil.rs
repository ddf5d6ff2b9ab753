//! A fast path for JSON. A stencil is the text around the values of a sample payload. A device usually sends the same
//! text each time, and a payload that matches the stencil has the sample's names, so only its values need parsing.

use std::ops::Range;

use jiter::{Jiter, Peek};

use crate::decode::fields::{Fields, Naming};
use crate::decode::raw_value::Written;
use crate::model::compare::same;

/// Samples are kept small, because a listening source has a stencil for each peer.
const MAX_SAMPLE_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Stencil {
    sample: Vec<u8>,
    /// Where the sample's values lie.
    pub holes: Vec<Range<usize>>,
    /// The fingerprint of the sample's field names. Absent while `holes` are being recorded.
    naming: Option<Naming>,
}

impl Stencil {
    pub fn forget(&mut self) {
        self.naming = None;
        self.holes.clear();
    }

    /// Makes `payload` the sample. The payload must have just been parsed into `fields`, with one field for each hole.
    pub fn cut(&mut self, payload: &str, fields: &Fields) {
        if payload.len() > MAX_SAMPLE_BYTES || fields.within_limits().is_err() {
            self.holes = Vec::new();
            return;
        }
        payload.as_bytes().clone_into(&mut self.sample);
        self.naming = Some(fields.naming());
    }

    /// Fills `fields` with the payload's values. Returns `None` if the payload doesn't match the stencil, and then the
    /// contents of `fields` are unspecified.
    pub fn fill(&self, payload: &str, fields: &mut Fields) -> Option<()> {
        let naming = self.naming?;
        if payload.len() > 2 * MAX_SAMPLE_BYTES {
            return None;
        }
        fields.clear();
        fields.copy_payload(payload);
        let bytes = payload.as_bytes();
        let mut position = 0;
        let mut gap_start = 0;
        for hole in &self.holes {
            let gap = self.sample.get(gap_start..hole.start)?;
            let start = position + gap.len();
            if !same(bytes.get(position..start)?, gap) {
                return None;
            }
            let length = match short_decimal(&bytes[start..]) {
                Some((length, kind)) => {
                    fields.push_part(start..start + length, kind);
                    length
                }
                None => {
                    let Scalar { length, text, kind } = scalar(&bytes[start..])?;
                    fields.push_part(start + text.start..start + text.end, kind);
                    length
                }
            };
            position = start + length;
            gap_start = hole.end;
        }
        if !same(bytes.get(position..)?, self.sample.get(gap_start..)?) {
            return None;
        }
        (fields.naming() == naming).then_some(())
    }
}

/// A JSON value that is not an object or an array.
struct Scalar {
    length: usize,
    /// Where the value's text lies, without quotes.
    text: Range<usize>,
    kind: Written,
}

/// The value that the text starts with. Absent for a string with an escape, which only the full parser reads.
fn scalar(text: &[u8]) -> Option<Scalar> {
    match text {
        [b'"', inside @ ..] => {
            let end = inside.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
            (inside[end] == b'"').then_some(Scalar { length: end + 2, text: 1..1 + end, kind: Written::Quoted })
        }
        [b'n', b'u', b'l', b'l', ..] => Some(Scalar { length: 4, text: 0..0, kind: Written::Bare }),
        _ => literal_length(text).map(|length| Scalar { length, text: 0..length, kind: Written::Bare }),
    }
}

/// The length and the value of the number that the text starts with, if it has no exponent and so few digits that a
/// float holds them all. One division then gives the nearest float.
fn short_decimal(text: &[u8]) -> Option<(usize, Written)> {
    const POWERS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let is_negative = *text.first()? == b'-';
    let mut mantissa = 0i64;
    // Appends the digits from `index` on to the mantissa, and returns the index after them.
    let mut read_digits = |mut index: usize| {
        while let Some(digit @ 0..10) = text.get(index).map(|byte| byte.wrapping_sub(b'0')) {
            mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into());
            index += 1;
        }
        index
    };
    let start = usize::from(is_negative);
    let point = read_digits(start);
    let end = if *text.get(point)? == b'.' { read_digits(point + 1) } else { point };
    let whole_digits = point - start;
    let fraction_digits = (end - point).saturating_sub(1);

    // JSON wants a digit on each side of a point, and no leading zero.
    let has_leading_zero = whole_digits > 1 && text[start] == b'0';
    let ends_in_point = end == point + 1;
    if whole_digits == 0 || has_leading_zero || ends_in_point {
        return None;
    }
    let has_exponent = matches!(text.get(end), Some(b'e' | b'E'));
    if has_exponent || whole_digits + fraction_digits > POWERS.len() {
        return None;
    }

    let mantissa = if is_negative { -mantissa } else { mantissa };
    if fraction_digits == 0 {
        return Some((end, Written::Integer(mantissa)));
    }
    Some((end, Written::Float(mantissa as f64 / POWERS.get(fraction_digits)?)))
}

/// The length of the boolean or number that the text starts with.
fn literal_length(text: &[u8]) -> Option<usize> {
    let mut json = Jiter::new(text);
    let peek = Peek::new(*text.first()?);
    if matches!(peek, Peek::True | Peek::False) {
        json.known_bool(peek).ok()?;
    } else {
        json.known_number_bytes(peek).ok()?;
    }
    Some(json.current_index())
}

#[cfg(test)]
mod tests {
    use super::super::Parser;
    use super::super::json::JsonParser;
    use super::*;
    use crate::model::value::Value;

    /// Each field's name, text and value, or the reason for the rejection.
    type Seen = Result<Vec<(String, String, Option<Value>)>, String>;

    fn parse(parser: &mut JsonParser, fields: &mut Fields, payload: &str) -> Seen {
        let mut seen = Vec::new();
        parser.parse(payload.as_bytes(), fields, &mut |_, fields| {
            let fields = fields.unwrap();
            let number = |index| fields.own_value(index)?.number_or_text();
            seen.extend(fields.iter().zip(0..).map(|((name, text), index)| (name.into(), text.into(), number(index))));
            true
        })?;
        Ok(seen)
    }

    fn value(random: &mut fastrand::Rng) -> String {
        const ODD: &str = r#"0 -0 -0.0 01 -01 1. .5 - +1 1e3 1E-2 1.5e 1e999 0x1 NaN -Infinity nan true false null nul
            truefalse "" "é" "a\"b" "\u00e9" "12.5" "a "{" {} [] [1] {"x":1} 1,"y":2 999999999999999 9007199254740993"#;
        let digits = |random: &mut fastrand::Rng| random.u64(..) >> random.u32(..64);
        match random.u8(..8) {
            0 | 1 => {
                random.choice(Vec::from_iter(ODD.split_whitespace().chain(["", " 1", "1 ", "\"\t\""]))).unwrap().into()
            }
            2 => format!("-{}", digits(random)),
            3 => format!("{}.{}", digits(random), digits(random)),
            _ => format!("{:.*}", random.usize(..14), (random.f64() - 0.5) * 10f64.powi(random.i32(-3..9))),
        }
    }

    #[test]
    fn a_payload_reads_the_same_whatever_came_before() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut parsers = [JsonParser::default(), JsonParser::default()];
        let mut fields = Fields::default();
        for _ in 0..30_000 {
            let [a, b, c] = [(); 3].map(|()| value(&mut random));
            let payload = match random.u8(..12) {
                0 => format!(r#"{{"a":{a},"c":{{"d": {b}}},"é":[{c}]}}"#),
                1 => format!(r#"{{"a":{a},"b":{{"d": {b}}},"é":[{c}]}}}}"#),
                _ => format!(r#"{{"a":{a},"b":{{"d": {b}}},"é":[{c}]}}"#),
            };
            // The peers of one source have a parser each, and share their fields.
            let with_history = parse(&mut parsers[random.usize(..2)], &mut fields, &payload);
            assert_eq!(with_history, parse(&mut JsonParser::default(), &mut Fields::default(), &payload), "{payload}");
        }
    }

    #[test]
    fn a_payload_with_other_values_fits() {
        let mut stencil = Stencil::default();
        let mut fields = Fields::default();
        fields.push("a", "1");
        stencil.holes.push(5..6);
        stencil.cut(r#"{"a":1}"#, &fields);
        for value in ["-21.5", "1e3", "true"] {
            assert_eq!(stencil.fill(&format!(r#"{{"a":{value}}}"#), &mut fields), Some(()));
            assert_eq!(fields.get("a"), Some(value));
        }
    }
}

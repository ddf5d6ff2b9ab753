//! The text around the values of a JSON payload. A device sends the same each time, and a payload that has the same
//! text around its values has the same names, so only the values need to be parsed.

use std::ops::Range;

use jiter::{Jiter, Peek};

use crate::decode::fields::{Fields, Naming, Written};
use crate::model::compare::same;

/// A listening source keeps one for each of its peers.
const LONGEST_SAMPLE: usize = 4096;

#[derive(Default)]
pub(super) struct Stencil {
    sample: Vec<u8>,
    /// Where the sample's values lie.
    pub holes: Vec<Range<usize>>,
    /// What the sample made of the fields. Absent while `holes` are being noted.
    naming: Option<Naming>,
}

impl Stencil {
    pub fn forget(&mut self) {
        self.naming = None;
        self.holes.clear();
    }

    /// The payload has just been parsed into `fields`, one for each of `holes`.
    pub fn cut(&mut self, payload: &str, fields: &Fields) {
        if payload.len() > LONGEST_SAMPLE || fields.within_limits().is_err() {
            self.holes = Vec::new();
            return;
        }
        payload.as_bytes().clone_into(&mut self.sample);
        self.naming = Some(fields.naming());
    }

    /// Gives `fields` the payload's values, if it fits. If not, they are left in no useful state.
    pub fn fill(&self, payload: &str, fields: &mut Fields) -> Option<()> {
        let naming = self.naming.filter(|_| payload.len() <= 2 * LONGEST_SAMPLE)?;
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
            let Scalar { length, text, kind } = scalar(&bytes[start..])?;
            fields.push_part(start + text.start..start + text.end, kind);
            position = start + length;
            gap_start = hole.end;
        }
        (same(bytes.get(position..)?, self.sample.get(gap_start..)?) && fields.naming() == naming).then_some(())
    }
}

/// A JSON value that is no object or array.
struct Scalar {
    length: usize,
    /// Where its text lies, without quotes.
    text: Range<usize>,
    kind: Written,
}

/// The value that the text starts with. Absent for a string with an escape, which only the full parser reads.
fn scalar(text: &[u8]) -> Option<Scalar> {
    if let Some((length, kind)) = short_decimal(text) {
        return Some(Scalar { length, text: 0..length, kind });
    }
    match text {
        [b'"', inside @ ..] => {
            let end = inside.iter().position(|byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
            (inside[end] == b'"').then_some(Scalar { length: end + 2, text: 1..1 + end, kind: Written::Quoted })
        }
        [b'n', b'u', b'l', b'l', ..] => Some(Scalar { length: 4, text: 0..0, kind: Written::Bare }),
        _ => other_length(text).map(|length| Scalar { length, text: 0..length, kind: Written::Bare }),
    }
}

/// The length and the value of the number that the text starts with, if it has no exponent and so few digits that a
/// float holds them all. One division then gives the nearest float.
fn short_decimal(text: &[u8]) -> Option<(usize, Written)> {
    const POWERS: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];
    let (sign, mut digits) = (usize::from(*text.first()? == b'-'), 0i64);
    let mut end_of_digits = |mut at: usize| {
        while let Some(digit @ 0..10) = text.get(at).map(|byte| byte.wrapping_sub(b'0')) {
            (digits, at) = (digits.wrapping_mul(10).wrapping_add(digit.into()), at + 1);
        }
        at
    };
    let point = end_of_digits(sign);
    let end = if *text.get(point)? == b'.' { end_of_digits(point + 1) } else { point };
    let (whole, fraction) = (point - sign, (end - point).saturating_sub(1));
    let is_json = (whole == 1 || whole > 1 && text[sign] != b'0') && end != point + 1;
    if !is_json || whole + fraction > POWERS.len() || matches!(text.get(end), Some(b'e' | b'E')) {
        return None;
    }
    let digits = if sign == 1 { -digits } else { digits };
    Some((
        end,
        if fraction == 0 { Written::Integer(digits) } else { Written::Float(digits as f64 / POWERS.get(fraction)?) },
    ))
}

/// Of the boolean or number that the text starts with.
fn other_length(text: &[u8]) -> Option<usize> {
    let mut json = Jiter::new(text);
    match Peek::new(*text.first()?) {
        peek @ (Peek::True | Peek::False) => json.known_bool(peek).map(drop),
        peek => json.known_number_bytes(peek).map(drop),
    }
    .ok()?;
    Some(json.current_index())
}

#[cfg(test)]
mod tests {
    use super::super::Parser;
    use super::super::json::JsonParser;
    use super::*;
    use crate::model::value::Value;

    /// Names, texts and values; or why there are none.
    type Seen = Result<Vec<(String, String, Option<Value>)>, String>;

    fn parse(parser: &mut JsonParser, fields: &mut Fields, payload: &str) -> Seen {
        let mut seen = Vec::new();
        parser.parse(payload.as_bytes(), fields, &mut |_, fields| {
            let fields = fields.unwrap();
            let number = |place| fields.own_value(place)?.number_or_text();
            seen.extend(fields.iter().zip(0..).map(|((name, text), at)| (name.into(), text.into(), number(at))));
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
        let (mut parsers, mut fields) = ([JsonParser::new(None), JsonParser::new(None)], Fields::default());
        for _ in 0..30_000 {
            let [a, b, c] = [(); 3].map(|()| value(&mut random));
            let payload = match random.u8(..12) {
                0 => format!(r#"{{"a":{a},"c":{{"d": {b}}},"é":[{c}]}}"#),
                1 => format!(r#"{{"a":{a},"b":{{"d": {b}}},"é":[{c}]}}}}"#),
                _ => format!(r#"{{"a":{a},"b":{{"d": {b}}},"é":[{c}]}}"#),
            };
            // The peers of one source have a parser each, and share their fields.
            let seasoned = parse(&mut parsers[random.usize(..2)], &mut fields, &payload);
            assert_eq!(seasoned, parse(&mut JsonParser::new(None), &mut Fields::default(), &payload), "{payload}");
        }
    }

    #[test]
    fn a_payload_with_other_values_fits() {
        let (mut stencil, mut fields) = (Stencil::default(), Fields::default());
        fields.push("a", "1");
        stencil.holes.push(5..6);
        stencil.cut(r#"{"a":1}"#, &fields);
        for value in ["-21.5", "1e3", "true"] {
            assert_eq!(stencil.fill(&format!(r#"{{"a":{value}}}"#), &mut fields), Some(()));
            assert_eq!(fields.get("a"), Some(value));
        }
    }
}

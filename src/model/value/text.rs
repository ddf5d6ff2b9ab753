//! Numbers and states as devices write them in text.

use super::{Number, Value};

/// The number or boolean in a text, as a float.
pub(crate) fn parse_float(text: &str) -> Option<f64> {
    Some(Value::parse_number(text)?.number()?.to_float())
}

/// Whether a text stands for no value at all.
pub(crate) fn is_missing(text: &str) -> bool {
    let text = text.trim_ascii();
    let word = text.trim_start_matches(['+', '-']);
    text.is_empty() || ["nan", "inf", "infinity"].iter().any(|missing| word.eq_ignore_ascii_case(missing))
}

/// True for `ON` and false for `OFF`, in any case.
pub(crate) fn switch_state(text: &str) -> Option<bool> {
    let word = text.trim_ascii();
    [("on", true), ("off", false)].into_iter().find(|(name, _)| word.eq_ignore_ascii_case(name)).map(|(_, state)| state)
}

/// Removes the spaces between a sign and its digits, as scales print them: `-  0.041`. Absent if there are none.
pub(super) fn with_sign_joined(text: &str) -> Option<String> {
    let padded = text.strip_prefix(['-', '+'])?.strip_prefix(' ')?;
    let digits = padded.trim_start_matches(' ');
    digits.starts_with(|first: char| first.is_ascii_digit() || first == '.').then(|| [&text[..1], digits].concat())
}

/// The number that a text starts with, and the rest of the text.
///
/// Half a number is no number. So there is none in `12,5`, `1.234,5`, `1 234` or `0x1F`.
pub(crate) fn leading_number(text: &str) -> Option<(Number, &str)> {
    fn after_digits(text: &str) -> &str {
        text.trim_start_matches(|next: char| next.is_ascii_digit())
    }
    fn starts_with_digit(text: &str) -> bool {
        text.starts_with(|first: char| first.is_ascii_digit())
    }

    let text = text.trim_start();
    let unsigned = text.strip_prefix(['-', '+']).map_or(text, |rest| rest.trim_start_matches(' '));
    let mut rest = after_digits(unsigned);
    let is_group = |text: &str| text.len() - after_digits(text).len() == 3;
    let has_thousands = rest.strip_prefix([' ', '\'', '\u{a0}', '\u{202f}']).is_some_and(is_group)
        || rest.strip_prefix('.').is_some_and(|group| {
            is_group(group) && after_digits(group).strip_prefix([',', '.']).is_some_and(starts_with_digit)
        });
    if has_thousands || unsigned.starts_with("0x") || rest.strip_prefix(',').is_some_and(starts_with_digit) {
        return None;
    }
    if let Some(fraction) = rest.strip_prefix('.').filter(|fraction| starts_with_digit(fraction)) {
        rest = after_digits(fraction);
    }
    if let Some(exponent) = rest.strip_prefix(['e', 'E']) {
        let digits = exponent.strip_prefix(['-', '+']).unwrap_or(exponent);
        if starts_with_digit(digits) {
            rest = after_digits(digits);
        }
    }
    let number = Value::parse_number(&text[..text.len() - rest.len()])?.number()?;
    Some((number, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_may_stand_apart_and_a_lone_sign_is_text() {
        assert_eq!(["-  0.041", "+ 12", " - .5 "].map(parse_float), [Some(-0.041), Some(12.0), Some(-0.5)]);
        assert_eq!(["-", "- -1", "- true", "- 1 2"].map(parse_float), [None; 4]);
        assert_eq!(["-", "--", "", " -nan "].map(is_missing), [false, false, true, true]);
    }

    #[test]
    fn the_leading_number_stops_at_the_unit() {
        let found = |text| leading_number(text).map(|(number, rest)| (number.to_float(), rest));
        assert_eq!(found("-76 dBm"), Some((-76.0, " dBm")));
        assert_eq!(found(" -  0.041kg"), Some((-0.041, "kg")));
        assert_eq!(found("1.5e3Wh"), Some((1500.0, "Wh")));
        assert_eq!(found("3eV"), Some((3.0, "eV")));
        assert_eq!(found("21.5,40"), Some((21.5, ",40")));
        assert_eq!(["12,5", "about 21.5", "-", "", "e5", "°5", "1e999"].map(found), [None; 7]);
        assert_eq!(["1.234,5 kWh", "1 234", "1'234", "1.234.567", "0x1F"].map(found), [None; 5]);
    }
}

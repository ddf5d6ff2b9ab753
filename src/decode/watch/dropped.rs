//! Finds the texts that were meant as numbers, and counts them for their fields.

use crate::model::notice::Notice;
use crate::model::reading::{FieldName, Reading};
use crate::model::time::Wall;
use crate::model::value::leading_number;

use super::{MAX_FINDINGS, is_recent};

/// A field counts as mended after this many numbers in a row from the device that last sent text.
const MENDED_AFTER: u32 = 20;
const EXAMPLE_CHARS: usize = 40;
const MAX_UNIT_CHARS: usize = 8;

/// The units that are recognised right behind an integer. Other letters there are more likely part of an id, as in
/// `3fa`.
const UNITS: [&str; 26] = [
    "A", "C", "F", "Hz", "K", "Pa", "V", "W", "Wh", "bar", "cm", "dB", "dBm", "g", "hPa", "kW", "kWh", "kg", "lx", "m",
    "mA", "mV", "mm", "ms", "ppm", "rpm",
];

/// Why a text that holds a number was not read as one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::decode) enum Flaw {
    Unit,
    Comma,
    Words,
}

impl Flaw {
    pub fn remedy(self, name: &str, text: &str) -> String {
        let decimals = text.rsplit(',').next().unwrap_or_default().bytes().take_while(u8::is_ascii_digit).count();
        match self {
            Flaw::Unit => format!("To read the number without its unit, set compute = {{ {name:?} = \"number(`{name}`)\" }}"),
            Flaw::Comma if decimals == 3 => {
                "If the comma separates thousands, have the device leave it out. If it is a decimal comma, set decimal_comma = true".into()
            }
            Flaw::Comma => "To read a decimal comma, set decimal_comma = true".into(),
            Flaw::Words => "Have the device send the number alone, or read all its fields with format = \"regex\"".into(),
        }
    }
}

/// Whether `rest`, which follows `number` in a text, is nothing or a unit.
fn is_unit(number: &str, rest: &str) -> bool {
    let unit = rest.trim();
    let letters = unit.trim_end_matches(['2', '3']).replace("3/", "/");
    let has_form = unit.chars().count() <= MAX_UNIT_CHARS
        && letters.chars().all(|next| next.is_alphabetic() || "%°/²³".contains(next));
    let is_set_off = rest.starts_with(|first: char| !first.is_alphanumeric()) || number.contains(['.', ',']);
    unit.is_empty() || has_form && letters.contains(|next: char| next != '/') && (is_set_off || UNITS.contains(&unit))
}

/// Absent for a text that is more likely a name, a version, an address or a date.
pub(in crate::decode) fn flaw_of(text: &str) -> Option<Flaw> {
    let text = text.trim();
    if let Some((_, rest)) = leading_number(text)
        && !rest.starts_with(',')
    {
        return is_unit(&text[..text.len() - rest.len()], rest).then_some(Flaw::Unit);
    }
    let (words, from_digits) = text.split_at(text.find(|next: char| next.is_ascii_digit())?);
    let length = from_digits.find(|next: char| !next.is_ascii_digit() && !".,".contains(next));
    let (number, rest) = from_digits.split_at(length.unwrap_or(from_digits.len()));
    if !is_unit(number, rest) {
        return None;
    }
    let words = words.trim_end_matches(['+', '-', '\u{2212}']);
    if words.is_empty() && number.contains(',') {
        let groups = number.split(',').skip(1).count();
        let is_thousands =
            number.split(',').skip(1).all(|group| group.split('.').next().is_some_and(|digits| digits.len() == 3));
        return (groups == 1 || is_thousands).then_some(Flaw::Comma);
    }
    let is_symbol = words.trim().chars().all(|next| "~≈<>=≤≥$€£".contains(next));
    let is_phrase =
        words.ends_with(' ') && words.len() > 3 && !words.contains(char::is_uppercase) && !words.starts_with("ver");
    let points = number.matches(['.', ',']).count();
    (is_symbol && points <= 1 || is_phrase && points == 1).then_some(Flaw::Words)
}

struct DroppedField {
    name: FieldName,
    count: u64,
    flaw: Flaw,
    example: String,
    device: String,
    seen: Option<Wall>,
    good_since: u32,
}

#[derive(Default)]
pub(super) struct DroppedValues(Vec<DroppedField>);

impl DroppedValues {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&mut self, name: &FieldName, text: &str, flaw: Flaw, device: &str, arrival: Option<Wall>) {
        if self.0.len() < MAX_FINDINGS && self.0.iter().all(|field| field.name != *name) {
            let example = text.chars().take(EXAMPLE_CHARS).collect();
            self.0.push(DroppedField {
                name: name.clone(),
                count: 0,
                flaw,
                example,
                device: String::new(),
                seen: None,
                good_since: 0,
            });
        }
        if let Some(field) = self.0.iter_mut().find(|field| field.name == *name) {
            field.count += 1;
            field.seen = arrival;
            field.good_since = 0;
            device.clone_into(&mut field.device);
        }
    }

    pub fn note_numbers(&mut self, reading: &Reading) {
        for field in self.0.iter_mut().filter(|field| field.device == reading.device) {
            if reading.number(&field.name).is_some() {
                field.good_since = field.good_since.saturating_add(1);
            }
        }
    }

    /// Without `now`, mended fields are included.
    pub fn notices(&self, about: &str, now: Option<Wall>) -> impl Iterator<Item = Notice> {
        let is_shown =
            move |field: &&DroppedField| now.is_none() || field.good_since < MENDED_AFTER && is_recent(field.seen, now);
        self.0.iter().filter(is_shown).map(move |field| {
            let DroppedField { name, count, example, device, .. } = field;
            let remedy = field.flaw.remedy(name, example);
            let values = if *count == 1 { "1 value was".into() } else { format!("{count} values were") };
            let message = format!(
                "`{name}` is text such as {example:?}, so {values} dropped, the last from {device:?}. {remedy}. If it is meant as text, list it under `text`"
            );
            Notice { count: Some(*count), ..Notice::new(about, "dropped_value", name, message) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_in_disguise_is_told_from_ordinary_text() {
        let units = ["-76 dBm", "21.5C", "21°C", "45%", "230V", "1.2 m3", "3 m3/h", "12 µg/m³", "-  0.041 kg"];
        assert_eq!(units.map(flaw_of), [Some(Flaw::Unit); 9]);
        assert_eq!(["12,5", "-0,5 °C", "1,200", "1.234,5", "1,234,567.8"].map(flaw_of), [Some(Flaw::Comma); 5]);
        assert_eq!(["about 21.5", "<0.1", "~ 20 C", "\u{2212}3.5"].map(flaw_of), [Some(Flaw::Words); 4]);
        for text in [
            "ok",
            "1.2.3",
            "v1.2",
            "version 1.2",
            "192.168.1.4",
            "2026-01-01T00:00:00",
            "16:20",
            "0T01:02:03",
            "AM2301",
            "Room 12",
            "zone 3",
            "Tasmota 13.1",
            "28-0316a27915ff",
            "a8:03:2a",
            "3fa",
            "5G",
            "2nd floor",
            "1,2,3",
            "12 High Street",
            "1/2",
            "0x1F",
        ] {
            assert_eq!(flaw_of(text), None, "{text}");
        }
    }
}

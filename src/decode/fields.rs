//! What every format parses a payload into: a flat list of named texts, in buffers that are used again.

use std::ops::Range;

use crate::model::compare::same;
use crate::model::limits;
use crate::model::time::{EventTime, Span};

/// From here on a float no longer tells neighbouring whole numbers apart.
pub(super) const EXACT_BELOW: f64 = (1u64 << 53) as f64;

/// The time that a format itself gives a reading.
#[derive(Clone, Copy, Debug)]
pub(super) enum OwnTime {
    At(EventTime),
    /// Since 1970, in a unit that its size tells.
    InAnyUnit(i64),
    FromNow(Span),
    /// Since a midnight in UTC.
    OfDay(Span),
}

/// The fields of one reading, as its payload spells them. Nested names are joined with dots.
#[derive(Debug, Default)]
pub struct Fields {
    /// They outlast their reading, since the next mostly has the same. So there may be more of them than of values.
    names: Vec<String>,
    /// Counts the changes to `names`.
    renames: u64,
    text: String,
    values: Vec<RawValue>,
    /// The first so many belong to the envelope around a list of readings.
    envelope: usize,
    envelope_text: usize,
    /// Why the reading can't be taken, if a limit was passed while it was parsed.
    excess: Option<String>,
    /// The last so many were computed.
    computed: usize,
    /// The reading's index in its list, and the length of that.
    pub(super) place: Option<(usize, usize)>,
    pub(super) own_time: Option<OwnTime>,
}

#[derive(Debug)]
struct RawValue {
    text: Range<usize>,
    /// The text as a number, if the parser had to read it anyway.
    number: Option<f64>,
}

/// What a field holds.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    all_text: &'a str,
    slot: &'a RawValue,
}

impl<'a> Value<'a> {
    #[inline]
    pub fn text(self) -> &'a str {
        self.all_text.get(self.slot.text.clone()).unwrap_or_default()
    }

    pub fn len(self) -> usize {
        self.slot.text.len()
    }

    /// See [`number`].
    #[inline(always)]
    pub fn number(self) -> Option<f64> {
        self.slot.number.map_or_else(|| number(self.text()), finite)
    }

    /// Absent unless the parser has read a number, and it is [`whole`].
    #[inline(always)]
    pub fn parsed_integer(self) -> Option<i64> {
        whole(self.slot.number?)
    }
}

/// Equal for two readings only if they have the same names in the same roles. The reverse need not hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Naming {
    renames: u64,
    envelope: usize,
    count: usize,
    computed: usize,
}

impl Fields {
    /// The text of a field. The reading's own fields hide those of its envelope.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        self.value(name).map(Value::text)
    }

    #[inline(always)]
    pub(super) fn value(&self, name: &str) -> Option<Value<'_>> {
        let at = self.names.get(..self.values.len())?.iter().rposition(|own| same(own.as_bytes(), name.as_bytes()))?;
        Some(Value { all_text: &self.text, slot: self.values.get(at)? })
    }

    /// The reading's own fields, as names and texts, without the computed ones.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.among(self.envelope..self.values.len() - self.computed)
    }

    pub(super) fn computed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.among(self.values.len() - self.computed..self.values.len())
    }

    pub(super) fn computed_count(&self) -> usize {
        self.computed
    }

    pub(super) fn naming(&self) -> Naming {
        Naming { renames: self.renames, envelope: self.envelope, count: self.values.len(), computed: self.computed }
    }

    /// Those of the reading's own and computed fields.
    pub(super) fn own_names(&self) -> &[String] {
        self.names.get(self.envelope..self.values.len()).unwrap_or_default()
    }

    /// By its place among the reading's own and computed fields.
    #[inline]
    pub(super) fn own_value(&self, place: usize) -> Option<Value<'_>> {
        Some(Value { all_text: &self.text, slot: self.values.get(self.envelope + place)? })
    }

    fn among(&self, places: Range<usize>) -> impl Iterator<Item = (&str, &str)> {
        let fields = self.names.iter().zip(&self.values).take(places.end).skip(places.start);
        fields.map(|(name, value)| (name.as_str(), &self.text[value.text.clone()]))
    }

    pub(super) fn is_computed(&self, name: &str) -> bool {
        self.computed > 0 && self.computed().any(|(own, _)| own == name)
    }

    /// Empties the fields of which this is true, the envelope's too.
    pub(super) fn blank(&mut self, is_blank: impl Fn(&str, &str) -> bool) {
        self.blank_from(0, is_blank);
    }

    fn blank_from(&mut self, first: usize, is_blank: impl Fn(&str, &str) -> bool) {
        for (name, value) in self.names.iter().zip(&mut self.values).skip(first) {
            if is_blank(name, &self.text[value.text.clone()]) {
                *value = RawValue { text: 0..0, number: None };
            }
        }
    }

    /// It takes the place of any other field of that name.
    pub(super) fn push_computed(&mut self, name: &str, value: &str) {
        self.blank_from(self.envelope, |own, _| own == name);
        let before = self.values.len();
        self.push(name, value);
        self.computed += self.values.len() - before;
    }

    #[inline]
    pub(super) fn push(&mut self, name: &str, value: &str) {
        if self.names.get(self.values.len()).is_some_and(|own| same(own.as_bytes(), name.as_bytes()))
            || self.rename(name)
        {
            let start = self.text.len();
            self.text.push_str(value);
            self.push_quoted(start..self.text.len(), None);
        }
    }

    /// Takes in a whole payload, while there are no fields.
    #[inline(always)]
    pub(super) fn quote(&mut self, payload: &str) {
        self.text.push_str(payload);
    }

    /// Adds a part of the [quoted](Self::quote) payload, under the name that an earlier reading had in that place.
    #[inline(always)]
    pub(super) fn push_quoted(&mut self, text: Range<usize>, number: Option<f64>) {
        self.values.push(RawValue { text, number });
    }

    /// Names the next place, unless that passes a limit.
    #[inline(never)]
    fn rename(&mut self, name: &str) -> bool {
        if name.len() > limits::NAME_BYTES {
            self.excess.get_or_insert_with(|| format!("a field's name is over {} bytes long", limits::NAME_BYTES));
            return false;
        }
        if self.values.len() >= limits::PAYLOAD_FIELDS {
            self.excess.get_or_insert_with(|| format!("it has more than {} fields", limits::PAYLOAD_FIELDS));
            return false;
        }
        match self.names.get_mut(self.values.len()) {
            Some(own) => name.clone_into(own),
            None => self.names.push(name.into()),
        }
        self.renames += 1;
        true
    }

    #[inline]
    pub(super) fn within_limits(&self) -> Result<(), String> {
        self.excess.as_ref().map_or(Ok(()), |reason| Err(reason.clone()))
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        (self.envelope, self.envelope_text) = (0, 0);
        self.clear_reading();
    }

    /// Makes all that was pushed so far the envelope of the readings to come.
    pub(super) fn close_envelope(&mut self) {
        (self.envelope, self.envelope_text) = (self.values.len(), self.text.len());
    }

    #[inline(always)]
    pub(super) fn clear_reading(&mut self) {
        self.values.truncate(self.envelope);
        self.text.truncate(self.envelope_text);
        (self.excess, self.computed, self.place, self.own_time) = (None, 0, None, None);
    }
}

/// A finite number, or a boolean as 0 or 1. Anything else is a missing value.
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim_ascii();
    match text.parse::<f64>() {
        Ok(number) => finite(number),
        Err(_) if text.eq_ignore_ascii_case("true") => Some(1.0),
        Err(_) if text.eq_ignore_ascii_case("false") => Some(0.0),
        Err(_) => None,
    }
}

#[inline(always)]
fn finite(number: f64) -> Option<f64> {
    // Adding zero turns -0 into 0, so that equal values have equal bits.
    number.is_finite().then_some(number + 0.0)
}

/// Absent if it has a fraction, or is so large that it may have lost a digit.
#[inline(always)]
pub(super) fn whole(number: f64) -> Option<i64> {
    Some(number as i64).filter(|whole| number.abs() < EXACT_BELOW && *whole as f64 == number)
}

/// Whether a text stands for no value at all.
pub fn is_missing(text: &str) -> bool {
    let word = text.trim_ascii().trim_start_matches(['+', '-']);
    ["", "nan", "inf", "infinity"].iter().any(|missing| word.eq_ignore_ascii_case(missing))
}

/// Rounds to 15 digits. That takes the noise off a product or a sum of decimals: 215 × 0.1 is then 21.5.
pub fn tidy(value: f64) -> f64 {
    format!("{value:.14e}").parse().unwrap_or(value)
}

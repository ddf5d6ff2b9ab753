//! What every format parses a payload into: a flat list of named texts, in buffers that are used again.

use std::ops::Range;

use crate::limits;
use crate::time::{EventTime, Span};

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
    /// Each after its length, so that the whole tells one list of names from every other.
    names: String,
    text: String,
    items: Vec<(Range<usize>, Range<usize>)>,
    /// The first so many belong to the envelope around a list of readings.
    envelope: usize,
    /// Why the reading can't be taken, if a limit was passed while it was parsed.
    excess: Option<String>,
    /// The last so many were computed.
    computed: usize,
    /// The reading's index in its list, and the length of that.
    pub(super) place: Option<(usize, usize)>,
    pub(super) own_time: Option<OwnTime>,
}

impl Fields {
    /// The text of a field. The reading's own fields hide those of its envelope.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&str> {
        let is_named = |own: &Range<usize>| {
            own.end - own.start == name.len() && self.names.as_bytes().get(own.clone()) == Some(name.as_bytes())
        };
        self.items.iter().rev().find(|(own, _)| is_named(own)).map(|(_, value)| &self.text[value.clone()])
    }

    /// The reading's own fields, as names and texts, without the computed ones.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.among(self.envelope..self.items.len() - self.computed)
    }

    pub(super) fn computed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.among(self.items.len() - self.computed..self.items.len())
    }

    pub(super) fn computed_count(&self) -> usize {
        self.computed
    }

    /// Equal for two readings just if their own and computed fields have the same names in the same order.
    #[inline]
    pub(super) fn own_names(&self) -> &str {
        &self.names[self.envelope_ends().0..]
    }

    /// By its place among the reading's own and computed fields.
    #[inline]
    pub(super) fn own_text(&self, place: usize) -> &str {
        self.items.get(self.envelope + place).map_or("", |(_, value)| &self.text[value.clone()])
    }

    #[inline]
    fn envelope_ends(&self) -> (usize, usize) {
        let last = self.envelope.checked_sub(1).and_then(|last| self.items.get(last));
        last.map_or((0, 0), |(name, value)| (name.end, value.end))
    }

    fn among(&self, places: Range<usize>) -> impl Iterator<Item = (&str, &str)> {
        let items = self.items.get(places).unwrap_or_default().iter();
        items.map(|(name, value)| (&self.names[name.clone()], &self.text[value.clone()]))
    }

    pub(super) fn is_computed(&self, name: &str) -> bool {
        self.computed > 0 && self.computed().any(|(own, _)| own == name)
    }

    /// Empties the fields of which this is true, the envelope's too.
    pub(super) fn blank(&mut self, is_blank: impl Fn(&str, &str) -> bool) {
        self.blank_from(0, is_blank);
    }

    fn blank_from(&mut self, first: usize, is_blank: impl Fn(&str, &str) -> bool) {
        for (name, value) in self.items.iter_mut().skip(first) {
            if is_blank(&self.names[name.clone()], &self.text[value.clone()]) {
                value.start = value.end;
            }
        }
    }

    /// It takes the place of any other field of that name.
    pub(super) fn push_computed(&mut self, name: &str, value: &str) {
        self.blank_from(self.envelope, |own, _| own == name);
        let before = self.items.len();
        self.push(name, value);
        self.computed += self.items.len() - before;
    }

    #[inline]
    pub(super) fn push(&mut self, name: &str, value: &str) {
        if name.len() > limits::NAME_BYTES || self.items.len() >= limits::PAYLOAD_FIELDS {
            return self.note_excess(name);
        }
        self.names.push(char::from_u32(name.len() as u32).unwrap_or_default());
        let (name_start, value_start) = (self.names.len(), self.text.len());
        self.names.push_str(name);
        self.text.push_str(value);
        self.items.push((name_start..self.names.len(), value_start..self.text.len()));
    }

    #[cold]
    fn note_excess(&mut self, name: &str) {
        self.excess.get_or_insert_with(|| match name.len() > limits::NAME_BYTES {
            true => format!("a field's name is over {} bytes long", limits::NAME_BYTES),
            false => format!("it has more than {} fields", limits::PAYLOAD_FIELDS),
        });
    }

    #[inline]
    pub(super) fn within_limits(&self) -> Result<&Fields, String> {
        self.excess.clone().map_or(Ok(self), Err)
    }

    pub(super) fn clear(&mut self) {
        self.envelope = 0;
        self.clear_reading();
    }

    /// Makes all that was pushed so far the envelope of the readings to come.
    pub(super) fn close_envelope(&mut self) {
        self.envelope = self.items.len();
    }

    #[inline]
    pub(super) fn clear_reading(&mut self) {
        self.items.truncate(self.envelope);
        let (names, text) = self.envelope_ends();
        self.names.truncate(names);
        self.text.truncate(text);
        (self.excess, self.computed, self.place, self.own_time) = (None, 0, None, None);
    }
}

/// A finite number, or a boolean as 0 or 1. Anything else is a missing value.
#[inline]
pub fn number(text: &str) -> Option<f64> {
    let text = text.trim_ascii();
    match text.parse::<f64>() {
        // Adding zero turns -0 into 0, so that equal values have equal bits.
        Ok(number) => number.is_finite().then_some(number + 0.0),
        Err(_) if text.eq_ignore_ascii_case("true") => Some(1.0),
        Err(_) if text.eq_ignore_ascii_case("false") => Some(0.0),
        Err(_) => None,
    }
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

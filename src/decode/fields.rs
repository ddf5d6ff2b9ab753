//! What every format parses a payload into: a flat list of named values, in reused buffers.

use std::cell::OnceCell;
use std::ops::Range;

use super::raw_value::{RawValue, Written};
use crate::model::compare::same;
use crate::model::limits;
use crate::model::time::{EventTime, Span};
use crate::model::value::Value;

/// The time that a format itself gives a reading.
#[derive(Clone, Copy, Debug)]
pub(super) enum OwnTime {
    At(EventTime),
    /// A count since 1970, whose unit is inferred from its magnitude.
    InAnyUnit(i64),
    /// An offset from the time of arrival.
    FromNow(Span),
    /// A time of day in UTC, without a date.
    OfDay(Span),
}

/// The fields of one reading, as its payload spells them. Nested names are joined with dots.
#[derive(Debug, Default)]
pub struct Fields {
    /// Names are kept between readings, since the next reading usually has the same ones. So there may be more names
    /// than values.
    names: Vec<String>,
    /// Counts the changes to `names`.
    renames: u64,
    text: String,
    typed: Vec<(Value, OnceCell<String>)>,
    values: Vec<FieldSlot>,
    /// The number of leading values that belong to the envelope: the fields around a list of readings.
    envelope: usize,
    envelope_text_len: usize,
    envelope_typed_len: usize,
    /// The reason to reject the reading, if it exceeded a limit while it was parsed.
    limit_error: Option<String>,
    /// The number of trailing values that were computed.
    computed: usize,
    /// The reading's index in its list, and the list's length.
    pub(super) position: Option<(usize, usize)>,
    pub(super) own_time: Option<OwnTime>,
}

#[derive(Clone, Copy, Debug)]
enum FieldSlot {
    /// A range of `Fields::text`.
    Written { start: usize, end: usize, kind: Written },
    /// An index into `Fields::typed`.
    Typed(usize),
}

impl FieldSlot {
    const MISSING: FieldSlot = FieldSlot::Written { start: 0, end: 0, kind: Written::Bare };
}

/// A cheap fingerprint of a reading's field names. Equal fingerprints mean the same names in the same roles, but the
/// same names can have different fingerprints.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Naming {
    renames: u64,
    envelope: usize,
    count: usize,
    computed: usize,
}

/// The end of an envelope, for an inner one to be taken off again.
#[derive(Clone, Copy)]
pub(super) struct EnvelopeMark(usize, usize, usize);

impl Fields {
    /// The text of a field. The reading's own fields hide those of its envelope.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.value(name).map(RawValue::text)
    }

    /// The reading's own fields, as names and texts, without the computed ones.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.in_range(self.envelope..self.values.len() - self.computed).map(|(name, value)| (name, value.text()))
    }

    #[inline(always)]
    pub(super) fn value(&self, name: &str) -> Option<RawValue<'_>> {
        let names = self.names.get(..self.values.len())?;
        for index in (0..names.len()).rev() {
            if same(names[index].as_bytes(), name.as_bytes()) {
                return self.resolve(self.values[index]);
            }
        }
        None
    }

    /// The value at `index` in [`own_names`](Self::own_names).
    #[inline(always)]
    pub(super) fn own_value(&self, index: usize) -> Option<RawValue<'_>> {
        self.resolve(*self.values.get(self.envelope + index)?)
    }

    #[inline(always)]
    fn resolve(&self, slot: FieldSlot) -> Option<RawValue<'_>> {
        match slot {
            FieldSlot::Written { start, end, kind } => Some(RawValue::Written(self.text.get(start..end)?, kind)),
            FieldSlot::Typed(index) => self.typed.get(index).map(|(value, text)| RawValue::Typed(value, text)),
        }
    }

    fn in_range(&self, indexes: Range<usize>) -> impl Iterator<Item = (&str, RawValue<'_>)> {
        let fields = self.names.iter().zip(&self.values).take(indexes.end).skip(indexes.start);
        fields.filter_map(|(name, slot)| Some((name.as_str(), self.resolve(*slot)?)))
    }

    pub(super) fn computed_count(&self) -> usize {
        self.computed
    }

    /// The names of the parsed fields, those of the envelope included.
    pub(super) fn all_names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().take(self.values.len() - self.computed).map(String::as_str)
    }

    pub(super) fn naming(&self) -> Naming {
        Naming { renames: self.renames, envelope: self.envelope, count: self.values.len(), computed: self.computed }
    }

    /// The names of the reading's own fields, followed by the names of the computed fields.
    pub(super) fn own_names(&self) -> &[String] {
        self.names.get(self.envelope..self.values.len()).unwrap_or_default()
    }

    pub(super) fn is_computed(&self, name: &str) -> bool {
        self.own_names().iter().rev().take(self.computed).any(|computed| computed == name)
    }

    /// The reading's own fields as a JSON object, for a rejection to quote in place of a binary payload.
    pub(super) fn describe(&self) -> String {
        let fields = self.in_range(self.envelope..self.values.len() - self.computed).map(|(name, value)| {
            let json = match value {
                RawValue::Typed(Value::Bytes(_), _) | RawValue::Written(_, Written::Quoted) => {
                    serde_json::Value::from(value.text()).to_string()
                }
                _ if value.is_empty() => "null".into(),
                _ => value.text().into(),
            };
            format!("{}:{json}", serde_json::Value::from(name))
        });
        format!("{{{}}}", Vec::from_iter(fields).join(","))
    }

    /// Empties the fields for which `is_blank` is true, including the envelope's.
    pub(super) fn blank(&mut self, is_blank: impl Fn(&str, RawValue) -> bool) {
        self.blank_from(0, is_blank);
    }

    fn blank_from(&mut self, first: usize, is_blank: impl Fn(&str, RawValue) -> bool) {
        for index in first..self.values.len() {
            if self.resolve(self.values[index]).is_some_and(|value| is_blank(&self.names[index], value)) {
                self.values[index] = FieldSlot::MISSING;
            }
        }
    }

    /// Adds a computed field, which replaces any other field of that name. Text may hold a number.
    pub(super) fn push_computed(&mut self, name: &str, value: Option<Value>) {
        self.blank_from(self.envelope, |other, _| other == name);
        let before = self.values.len();
        match value {
            Some(Value::Text(text)) => self.push(name, &text),
            other => self.push_value(name, other),
        }
        self.computed += self.values.len() - before;
    }

    /// Adds a field of a format that has no types.
    pub(super) fn push(&mut self, name: &str, text: &str) {
        self.push_written(name, text, Written::Bare);
    }

    pub(super) fn push_written(&mut self, name: &str, text: &str, kind: Written) {
        if self.name_next(name) {
            let start = self.text.len();
            self.text.push_str(text);
            self.push_part(start..self.text.len(), kind);
        }
    }

    /// Adds a field whose type is known, or that is missing.
    pub(super) fn push_value(&mut self, name: &str, value: Option<Value>) {
        match value {
            None => self.push(name, ""),
            Some(Value::Text(text) | Value::Digits(text) | Value::Switch(text)) => {
                self.push_written(name, &text, Written::Quoted)
            }
            Some(value) if self.name_next(name) => {
                self.values.push(FieldSlot::Typed(self.typed.len()));
                self.typed.push((value, OnceCell::new()));
            }
            Some(_) => {}
        }
    }

    /// Copies a whole payload for [`push_part`](Self::push_part) to refer to. There must be no fields yet.
    pub(super) fn copy_payload(&mut self, payload: &str) {
        self.text.push_str(payload);
    }

    /// Adds a part of the [copied](Self::copy_payload) payload, under the name already stored at that index.
    #[inline(always)]
    pub(super) fn push_part(&mut self, text: Range<usize>, kind: Written) {
        self.values.push(FieldSlot::Written { start: text.start, end: text.end, kind });
    }

    /// Names the next field. Returns false if the field would exceed a limit.
    fn name_next(&mut self, name: &str) -> bool {
        let previous = self.names.get(self.values.len());
        if previous.is_some_and(|previous| same(previous.as_bytes(), name.as_bytes())) {
            return true;
        }
        self.rename_next(name)
    }

    fn rename_next(&mut self, name: &str) -> bool {
        if name.len() > limits::NAME_BYTES {
            self.limit_error.get_or_insert_with(|| format!("a field's name is over {} bytes long", limits::NAME_BYTES));
            return false;
        }
        if self.values.len() >= limits::PAYLOAD_FIELDS {
            self.limit_error.get_or_insert_with(|| format!("it has more than {} fields", limits::PAYLOAD_FIELDS));
            return false;
        }
        match self.names.get_mut(self.values.len()) {
            Some(previous) => name.clone_into(previous),
            None => self.names.push(name.into()),
        }
        self.renames += 1;
        true
    }

    #[inline(always)]
    pub(super) fn within_limits(&self) -> Result<(), String> {
        match &self.limit_error {
            Some(reason) => Err(reason.clone()),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub(super) fn clear(&mut self) {
        self.envelope = 0;
        self.envelope_text_len = 0;
        self.envelope_typed_len = 0;
        self.clear_reading();
    }

    /// Makes the fields pushed so far the envelope of the readings that follow.
    pub(super) fn close_envelope(&mut self) {
        self.envelope = self.values.len();
        self.envelope_text_len = self.text.len();
        self.envelope_typed_len = self.typed.len();
    }

    pub(super) fn envelope_mark(&self) -> EnvelopeMark {
        EnvelopeMark(self.envelope, self.envelope_text_len, self.envelope_typed_len)
    }

    /// Makes the envelope what it was at the mark.
    pub(super) fn return_to(&mut self, mark: EnvelopeMark) {
        EnvelopeMark(self.envelope, self.envelope_text_len, self.envelope_typed_len) = mark;
        self.clear_reading();
    }

    /// Replaces the texts of the reading's own fields for which `rewrite` gives another.
    pub(super) fn rewrite(
        &mut self,
        rewrite: impl Fn(&str, &str, Written) -> Result<Option<String>, String>,
    ) -> Result<(), String> {
        for index in self.envelope..self.values.len() {
            if let Some(RawValue::Written(text, kind)) = self.resolve(self.values[index])
                && let Some(new) = rewrite(&self.names[index], text, kind)?
            {
                let start = self.text.len();
                self.text.push_str(&new);
                self.values[index] = FieldSlot::Written { start, end: self.text.len(), kind };
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn clear_reading(&mut self) {
        self.values.truncate(self.envelope);
        self.text.truncate(self.envelope_text_len);
        self.typed.truncate(self.envelope_typed_len);
        self.limit_error = None;
        self.computed = 0;
        self.position = None;
        self.own_time = None;
    }
}

//! A reading: one device's values at one time, in a buffer that the decoder reuses.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::Arc;

use super::time::{EventTime, Span};
use super::value::Operand;

pub use super::value::{Number, Value};

/// A shared field name: cloning it allocates nothing.
pub type FieldName = Arc<str>;

/// Pairs of a label's name and its text.
pub type Labels = Vec<(FieldName, String)>;

/// What a reading says about its own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stamp {
    /// No stamp: the source stamps readings as they arrive.
    #[default]
    Arrival,
    /// A number that can't be a date. The reading is placed at its arrival.
    NeverSet,
    /// A date, by the device's clock.
    Clock(EventTime),
    /// Time since the device started.
    Uptime(EventTime),
}

/// One named value of a reading.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    /// The parts of a nested name are joined with dots.
    pub name: FieldName,
    /// A value that is not a number is kept only if a rule uses it.
    pub value: Value,
}

impl Field {
    /// See [`Value::number`].
    #[inline]
    pub fn number(&self) -> Option<Number> {
        self.value.number()
    }

    /// See [`Value::to_json`].
    pub fn to_json(&self) -> serde_json::Value {
        self.value.to_json()
    }
}

/// One device's values at one time.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    /// The device's id, or the `name` that the configuration gives it.
    pub device: String,
    /// What the payload says about its time.
    pub stamp: Stamp,
    /// Sorted by name, each name once. Empty for a marker, which only carries `complete`.
    pub fields: Vec<Field>,
    /// The device's labels, and the text of the variables and fields that rules group by or ask about.
    pub labels: Labels,
    /// The number in the source's `sequence` field.
    pub sequence: Option<u64>,
    /// The device has sent everything up to this long before the stamp.
    pub complete: Option<Span>,
}

impl Reading {
    /// What a template's variable stands for.
    pub(crate) fn text_of(&self, variable: &str) -> Option<Cow<'_, str>> {
        let operand = self.operand(variable);
        self.label(variable)
            .or(operand.text)
            .map(Cow::Borrowed)
            .or(operand.number.map(|number| number.to_string().into()))
    }

    /// Whether the reading has no values, and only says up to which time its device has sent everything.
    pub fn is_marker(&self) -> bool {
        self.fields.is_empty()
    }

    /// The field of this name.
    pub fn field(&self, name: &str) -> Option<&Field> {
        let index = self.fields.binary_search_by(|field| (*field.name).cmp(name)).ok()?;
        Some(&self.fields[index])
    }

    pub(crate) fn has_any(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.field(name).is_some())
    }

    /// The number in a field, as the nearest float. [`Field::number`] gives the exact number.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.field(name)?.number().map(Number::to_float)
    }

    /// What a name stands for in an expression.
    pub(crate) fn operand(&self, name: &str) -> Operand<'_> {
        match (self.field(name), self.label(name)) {
            (Some(field), label) => Operand { number: field.number(), text: field.value.text().or(label) },
            (None, None) if name == "device" => Operand::written(Some(&self.device)),
            (None, label) => Operand::written(label),
        }
    }

    /// The text of a label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(label, _)| **label == *name).map(|(_, value)| value.as_str())
    }
}

/// The order of fields. Equal names usually share a pointer and different names usually differ in the first byte, so
/// a full comparison is rare.
#[inline]
pub(crate) fn by_name(a: &FieldName, b: &FieldName) -> Ordering {
    if Arc::ptr_eq(a, b) {
        return Ordering::Equal;
    }
    a.bytes().next().cmp(&b.bytes().next()).then_with(|| a.cmp(b))
}

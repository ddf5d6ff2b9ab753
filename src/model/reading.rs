//! A reading: one device's values at one time, in a buffer that the decoder fills again for each.

use std::cmp::Ordering;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::expression::Operand;
use super::time::{EventTime, Span};

/// A shared field name: cloning it allocates nothing.
pub type FieldName = Rc<str>;

/// Names, and the text that goes with each.
pub type Labels = Vec<(FieldName, String)>;

/// What a reading says about its own time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stamp {
    /// Nothing: the source stamps readings as they arrive.
    #[default]
    Arrival,
    /// A number that can't be a date. The reading is placed at its arrival.
    NeverSet,
    /// A date, by the device's clock.
    Clock(EventTime),
    /// Time since the device started.
    Uptime(EventTime),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: FieldName,
    /// Always finite.
    pub number: Option<f64>,
    /// Kept only where a rule has a use for it, and `number` can't stand for it.
    pub text: Option<Box<str>>,
}

impl Field {
    pub fn to_json(&self) -> serde_json::Value {
        self.text.as_deref().map_or_else(|| self.number.into(), Into::into)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub device: String,
    pub stamp: Stamp,
    /// Sorted by name, each name once. Empty for a marker, which only carries `complete`.
    pub fields: Vec<Field>,
    /// Its device's labels, and the text of the variables and fields that rules group by or ask about.
    pub labels: Labels,
    pub sequence: Option<u64>,
    /// The device has sent everything up to this long before the stamp.
    pub complete: Option<Span>,
}

impl Reading {
    pub fn is_marker(&self) -> bool {
        self.fields.is_empty()
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.binary_search_by(|field| (*field.name).cmp(name)).ok().map(|at| &self.fields[at])
    }

    pub(crate) fn has_any(&self, names: &[String]) -> bool {
        names.iter().any(|name| self.field(name).is_some())
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.field(name)?.number
    }

    /// What a name stands for in an expression.
    pub fn operand(&self, name: &str) -> Operand<'_> {
        match (self.field(name), self.label(name)) {
            (Some(field), label) => Operand { number: field.number, text: field.text.as_deref().or(label) },
            (None, None) if name == "device" => Operand::written(Some(&self.device)),
            (None, label) => Operand::written(label),
        }
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(label, _)| **label == *name).map(|(_, value)| value.as_str())
    }
}

/// The order of fields. Equal names are mostly shared and others mostly differ at once, so the whole of them is seldom compared.
#[inline]
pub fn by_name(a: &FieldName, b: &FieldName) -> Ordering {
    if Rc::ptr_eq(a, b) { Ordering::Equal } else { a.bytes().next().cmp(&b.bytes().next()).then_with(|| a.cmp(b)) }
}

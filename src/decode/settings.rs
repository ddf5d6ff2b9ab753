//! A source's validated settings for reading payloads.

use std::rc::Rc;

use super::format::{BARE_FIELD, Format};
use super::topic::TopicFilter;
use super::{Framing, KnownDevices, TimeField, TimestampAssigner, Uses};
use crate::model::expression::Expression;
use crate::model::reading::FieldName;
use crate::model::template::Template;
use crate::model::time::Span;

/// A field that says up to which time a device has sent everything, written as the source writes its times.
pub type Marker = TimeField;

/// How one source's payloads are read.
#[derive(Clone)]
pub struct Decoding {
    pub(crate) source: String,
    pub(crate) format: Rc<dyn Format>,
    pub(crate) framing: Framing,
    pub(crate) topics: Vec<TopicFilter>,
    #[doc(hidden)]
    pub exclude: Vec<TopicFilter>,
    pub(crate) takes_retained: bool,
    pub(crate) max_payload: usize,
    pub(crate) is_gzip: bool,
    /// The port checks parity, and hands over a damaged character as NUL.
    pub(crate) has_parity: bool,
    pub(crate) decimal_comma: bool,
    /// The fields that `hex` or `base64` reads. They are text as they are parsed, but a computed one may take the name.
    pub(crate) encoded: Vec<String>,
    pub(crate) device: Option<Template>,
    pub(crate) values: Option<String>,
    /// Finds each reading's time. Without an assigner, readings are stamped on arrival.
    pub time: Option<Rc<dyn TimestampAssigner>>,
    pub(crate) marker: Option<Marker>,
    pub(crate) sequence: Option<String>,
    /// Fields that are part of the id, or have some other role, and so are not values.
    pub(crate) reserved: Vec<String>,
    /// The variables and fields whose text a reading carries.
    pub(crate) labels: Vec<FieldName>,
    pub(crate) texts: Texts,
    /// Fields that are text even where they look like numbers.
    pub(crate) not_numbers: Vec<String>,
    /// The computed fields, in the order of evaluation.
    pub(crate) computed: Vec<(String, Expression)>,
    pub(crate) filter: Option<Expression>,
    /// Milliseconds to add to each stamp.
    pub(crate) offset: Option<Expression>,
    /// Values that mean "no reading".
    pub(crate) missing: Vec<f64>,
    pub(crate) known: Rc<KnownDevices>,
    /// The fields that the source itself works out, each with a text that says how.
    pub(crate) definitions: Vec<(String, String)>,
    pub(crate) uses: Uses,
}

/// A choice of fields, such as those whose text a rule needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Texts {
    All,
    Of(Vec<String>),
}

impl Texts {
    pub(super) fn include(&self, name: &str) -> bool {
        match self {
            Texts::All => true,
            Texts::Of(names) => names.iter().any(|listed| listed == name),
        }
    }

    /// The fields that are in any of the choices.
    pub(crate) fn union(choices: impl Iterator<Item = Texts>) -> Texts {
        let mut all = Vec::new();
        for choice in choices {
            match choice {
                Texts::All => return Texts::All,
                Texts::Of(names) => all.extend(names),
            }
        }
        Texts::Of(all)
    }
}

impl Decoding {
    /// The path of the one value that a `field` template names.
    pub(super) fn bare_path(&self) -> &str {
        self.values.as_deref().unwrap_or(BARE_FIELD)
    }

    /// Whether a parsed field is text, however it looks.
    pub(super) fn is_text(&self, field: &str) -> bool {
        self.not_numbers.iter().chain(&self.encoded).any(|name| name == field)
    }

    pub(super) fn reserves(&self, field: &str) -> bool {
        self.reserved.iter().any(|name| name == field) || self.time.as_ref().is_some_and(|time| time.uses(field))
    }
}

/// How a source treats its devices' clocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockSpec {
    pub corrected: bool,
    pub out_of_order: Span,
    pub idle_after: Span,
    pub forget_after: Span,
}

//! What a payload format does, and the list of them.

use super::csv::Csv;
use super::fields::Fields;
use super::json::Json;
use crate::template::Template;

/// The name under which the `value` format reports its one field.
pub(crate) const BARE_FIELD: &str = "value";

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Json { each: Option<String> },
    Csv { columns: Vec<String>, delimiter: u8, decimal_comma: bool },
    Value { field: Option<Template> },
}

/// Takes each reading of a payload: the text that it came from, and its fields or why it has none.
/// Answers whether to go on.
pub(super) type Each<'a> = dyn FnMut(&str, Result<&mut Fields, String>) -> bool + 'a;

pub(super) trait Parser {
    /// An error rejects the whole payload, so it comes before any call of `each`.
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String>;

    /// What comes next owes nothing to earlier lines.
    fn restart(&mut self) {}
}

impl Format {
    pub(super) fn parser(&self) -> Box<dyn Parser> {
        match self {
            Format::Json { each } => Box::new(Json::new(each.clone())),
            Format::Csv { columns, delimiter, decimal_comma } => {
                Box::new(Csv::new(columns.clone(), *delimiter, *decimal_comma))
            }
            Format::Value { .. } => Box::new(BareValue),
        }
    }
}

struct BareValue;

impl Parser for BareValue {
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let unquoted = payload.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
        fields.clear();
        fields.push(BARE_FIELD, unquoted.unwrap_or(payload));
        each(payload, Ok(fields));
        Ok(())
    }
}

//! What a payload format does, and the list of them.

mod cbor;
mod csv;
mod influx;
mod json;
mod nmea;
mod pairs;
mod pattern;
mod senml;
mod spreadsheet;
mod stencil;

use super::fields::Fields;
use crate::model::template::Template;

pub(super) use cbor::to_json;
pub use csv::CsvDialect;

/// The name of a value that has none of its own.
pub(crate) const BARE_FIELD: &str = "value";

#[derive(Clone, Debug, PartialEq)]
pub enum Format {
    Json { each: Option<String> },
    Cbor { each: Option<String> },
    Csv(CsvDialect),
    Value { field: Option<Template> },
    Pairs,
    Regex(Pattern),
    Influx { field: Option<Template> },
    SenmlJson,
    SenmlCbor,
    Nmea,
}

#[derive(Clone, Debug)]
pub struct Pattern(pub regex_lite::Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

/// Takes each reading of a payload: the text that it came from, and its fields or why it has none.
/// Answers whether to go on.
pub(super) type Each<'a> = dyn FnMut(&str, Result<&mut Fields, String>) -> bool + 'a;

pub(super) trait Parser {
    /// An error rejects the whole payload, so it comes before any call of `each`.
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String>;

    /// Hands over what it has held back. What comes next owes nothing to earlier lines.
    fn finish(&mut self, _fields: &mut Fields, _each: &mut Each) {}
}

impl Format {
    pub(super) fn parser(&self) -> Box<dyn Parser> {
        match self {
            Format::Json { each } | Format::Cbor { each } => Box::new(json::Json::new(each.clone())),
            Format::Csv(dialect) => Box::new(csv::Csv::new(dialect.clone())),
            Format::Value { .. } => Box::new(BareValue),
            Format::Pairs => Box::new(ByLine(pairs::Pairs)),
            Format::Regex(pattern) => Box::new(ByLine(pattern::Pattern(pattern.0.clone()))),
            Format::Influx { field } => Box::new(influx::Influx { field: field.clone() }),
            Format::SenmlJson | Format::SenmlCbor => Box::new(senml::Senml),
            Format::Nmea => Box::new(nmea::Nmea::default()),
        }
    }

    /// Whether its payloads are CBOR, which its parser gets as JSON.
    pub fn is_binary(&self) -> bool {
        matches!(self, Format::Cbor { .. } | Format::SenmlCbor)
    }

    pub fn has_own_time(&self) -> bool {
        matches!(self, Format::Influx { .. } | Format::SenmlJson | Format::SenmlCbor | Format::Nmea)
    }

    /// The field that names the device, unless the source says otherwise.
    pub(super) fn own_id(&self) -> Option<&'static str> {
        matches!(self, Format::SenmlJson | Format::SenmlCbor).then_some(senml::BASE_NAME)
    }

    /// The names of its fields, unless the payload gives them.
    pub fn fields(&self) -> Option<Vec<&str>> {
        match self {
            Format::Csv(dialect) => {
                dialect.columns.as_ref().map(|columns| columns.iter().map(String::as_str).collect())
            }
            Format::Value { .. } => Some(vec![BARE_FIELD]),
            Format::Regex(pattern) => Some(pattern.0.capture_names().flatten().collect()),
            Format::Nmea => Some(nmea::FIELDS.into()),
            _ => None,
        }
    }
}

fn lines(payload: &str) -> impl Iterator<Item = &str> {
    payload.split(['\n', '\r']).filter(|line| !line.trim_ascii().is_empty())
}

/// A format with one reading on each line.
trait LineFormat {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String>;
}

struct ByLine<F>(F);

impl<F: LineFormat> Parser for ByLine<F> {
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        _ = lines(payload).all(|line| {
            fields.clear();
            each(line, self.0.line(line, fields).map(|()| &mut *fields))
        });
        Ok(())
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

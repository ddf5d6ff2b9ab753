//! The keys that say what a source's payloads look like.

use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::decode::{CsvDialect, Format, Framing, TimeField, TimeFormat};
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::settings::{
    ByteSize, Delimiter, Result, Setting, Spanned, Text, distinct, error_at, only_for, plain, required, value,
};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct FormatKeys {
    /// One of the [formats](sources.md#formats). Default: `"json"`.
    format: Setting<FormatName>,
    /// See [`time`](#time). Default: the format's own time, else the arrival.
    pub(super) time: Option<TimeTable>,
    /// A field that [counts a device's readings](durability.md#sequence-numbers).
    pub(super) sequence: Setting<String>,
    /// The largest message or frame, up to `"8MiB"`. Default: `"1MiB"`.
    max_payload: Setting<Text<ByteSize>>,
    /// `json`, `cbor`: the path of an array of readings.
    each: Setting<String>,
    /// `json`, `cbor`: the path of the one object to take values from.
    pub(super) values: Setting<String>,
    /// `csv`: the names of the columns. Default: those in the header.
    columns: Setting<Vec<Spanned<String>>>,
    /// `csv`: what separates the columns. Default: `","`.
    delimiter: Setting<Text<Delimiter>>,
    /// `csv`: read `21,5` as 21.5. Without it, a line with such a number is rejected. Default: `false`.
    decimal_comma: Setting<bool>,
    /// `value`, `influx`: a template for the name of a field, such as `"{measurement}.{field}"`. Default: its own.
    pub(super) field: Setting<Template>,
    /// `regex`: a regular expression, whose named groups are the fields.
    pattern: Setting<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum FormatName {
    #[default]
    Json,
    Cbor,
    Csv,
    Value,
    Pairs,
    Regex,
    Influx,
    SenmlJson,
    SenmlCbor,
    Nmea,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"ts\" }")]
pub struct TimeTable {
    /// The field with the device's time. Required.
    pub(super) field: Spanned<String>,
    /// How it is [written](sources.md#stamps). Default: `"auto"`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    format: Option<TimeFormat>,
    /// The zone of a time without an offset, such as `"Europe/Berlin"`.
    zone: Setting<Text<TimeZone>>,
    /// An [expression](functions.md#expressions) for milliseconds to add.
    pub(super) offset_ms: Setting<Expression>,
}

impl TimeTable {
    pub(super) fn compile(&self) -> TimeField {
        TimeField {
            field: self.field.get_ref().clone(),
            format: self.format.clone().unwrap_or_default(),
            zone: value(&self.zone),
        }
    }
}

impl FormatKeys {
    /// `needed` are the fields that a CSV header must have, and `verbatim` those that are text.
    pub(super) fn compile(
        &self,
        needed: Vec<String>,
        verbatim: Vec<String>,
        framing: Option<Framing>,
    ) -> Result<Format> {
        use FormatName as Name;
        let name = plain(&self.format).unwrap_or_default();
        let is_nested = matches!(name, Name::Json | Name::Cbor);
        only_for(&self.each, is_nested, "format = \"json\" or \"cbor\"")?;
        only_for(&self.values, is_nested, "format = \"json\" or \"cbor\"")?;
        only_for(&self.columns, name == Name::Csv, "format = \"csv\"")?;
        only_for(&self.delimiter, name == Name::Csv, "format = \"csv\"")?;
        only_for(&self.decimal_comma, name == Name::Csv, "format = \"csv\"")?;
        only_for(&self.field, matches!(name, Name::Value | Name::Influx), "format = \"value\" or \"influx\"")?;
        only_for(&self.pattern, name == Name::Regex, "format = \"regex\"")?;
        Ok(match (name, &self.format) {
            (Name::Cbor | Name::SenmlCbor, Some(format)) if framing == Some(Framing::Lines) => {
                return error_at(format, "a line end can be any byte of CBOR, so this needs framing = \"cobs\"");
            }
            (Name::Regex, Some(format)) => Format::Regex(crate::decode::Pattern(pattern(required(
                &self.pattern,
                format,
                r"pattern = 'T=(?<temp>[-\d.]+)'",
            )?)?)),
            (Name::Json | Name::Regex, _) => Format::Json { each: plain(&self.each) },
            (Name::Cbor, _) => Format::Cbor { each: plain(&self.each) },
            (Name::Csv, _) => Format::Csv(CsvDialect {
                columns: distinct(&self.columns)?,
                delimiter: value(&self.delimiter).map_or(b',', |delimiter| delimiter.0),
                decimal_comma: plain(&self.decimal_comma).unwrap_or(false),
                needed,
                verbatim,
            }),
            (Name::Value, _) => Format::Value { field: plain(&self.field) },
            (Name::Pairs, _) => Format::Pairs,
            (Name::Influx, _) => Format::Influx { field: plain(&self.field) },
            (Name::SenmlJson, _) => Format::SenmlJson,
            (Name::SenmlCbor, _) => Format::SenmlCbor,
            (Name::Nmea, _) => Format::Nmea,
        })
    }

    pub(super) fn max_payload(&self) -> Result<usize> {
        match &self.max_payload {
            Some(size) if !(64..=8 << 20).contains(&size.get_ref().0.0) => {
                error_at(size, "this must be from \"64B\" to \"8MiB\"")
            }
            size => Ok(value(size).map_or(1 << 20, |size| size.0 as usize)),
        }
    }
}

fn pattern(text: &Spanned<String>) -> Result<regex_lite::Regex> {
    match regex_lite::Regex::new(text.get_ref()) {
        Ok(pattern) if pattern.capture_names().flatten().next().is_some() => Ok(pattern),
        Ok(_) => error_at(text, r"the pattern has no named group, such as (?<temp>[-\d.]+)"),
        Err(error) => error_at(text, format!("this is no regular expression: {error}")),
    }
}

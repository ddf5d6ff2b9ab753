//! Keeps a record's text from being taken for the syntax around it.
//!
//! In JSON the right escape depends on whether a value stands between quotes, which a template engine doesn't know. So
//! each value is first written as JSON between two marks. A second pass follows the template's own text, and puts each
//! value in as its place needs.

use std::borrow::Cow;
use std::fmt::Write;

use minijinja::{Error, ErrorKind, HtmlEscape, Value};
use percent_encoding::utf8_percent_encode;
use serde::de::IgnoredAny;

use crate::connector::sink::names::URL_ESCAPED;
use crate::util::escape;

/// JSON never holds a control character as it is.
const MARK: char = '\u{1}';

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Escaping {
    Json,
    JsonLines,
    Text,
    Form,
    Markup,
    Csv,
}

pub(super) fn write_marked(output: &mut impl Write, value: &Value) -> Result<(), Error> {
    // Only what the template itself has rendered is safe, as in a `set` block. Its values are marked already.
    if value.is_safe() || value.is_undefined() {
        return Ok(write!(output, "{value}")?);
    }
    let json =
        serde_json::to_string(value).map_err(|error| Error::new(ErrorKind::BadSerialization, error.to_string()))?;
    Ok(write!(output, "{MARK}{json}{MARK}")?)
}

/// Whether the output begins with a bracket of the template's own, or with an object or a list.
pub(super) fn begins_as_json(marked: &str) -> bool {
    marked.trim_start().trim_start_matches(MARK).starts_with(['{', '['])
}

/// A string without its quotes and escapes, and anything else as JSON.
fn as_text(json: &str) -> (Cow<'_, str>, bool) {
    match json.starts_with('"').then(|| serde_json::from_str::<String>(json)) {
        Some(Ok(text)) => (text.into(), true),
        _ => (json.into(), false),
    }
}

/// Follows the quotes in the template's own text.
#[derive(Default)]
struct Place {
    is_quoted: bool,
    follows_backslash: bool,
}

impl Place {
    fn pass(&mut self, text: &str, has_backslashes: bool) {
        for byte in text.bytes() {
            self.is_quoted ^= byte == b'"' && !self.follows_backslash;
            self.follows_backslash = has_backslashes && byte == b'\\' && !self.follows_backslash;
        }
    }
}

impl Escaping {
    pub fn of(content_type: &str) -> Result<Escaping, String> {
        let name = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
        let is_header = hyper::header::HeaderValue::from_str(content_type).is_ok();
        match name.as_str() {
            _ if !is_header => None,
            "application/x-ndjson" | "application/jsonl" => Some(Escaping::JsonLines),
            "text/plain" | "text/markdown" => Some(Escaping::Text),
            "application/x-www-form-urlencoded" => Some(Escaping::Form),
            "text/csv" => Some(Escaping::Csv),
            _ if name.ends_with("/json") || name.ends_with("+json") => Some(Escaping::Json),
            _ if name.ends_with("/xml") || name.ends_with("+xml") || name == "text/html" => Some(Escaping::Markup),
            _ => None,
        }
        .ok_or_else(|| {
            "values can be escaped for `application/json`, `application/x-ndjson`, `text/plain`, `text/csv`, `text/html`, \
             `application/xml` and `application/x-www-form-urlencoded`"
                .into()
        })
    }

    /// Replaces the marked values.
    pub(super) fn fill_in(self, marked: &str) -> Result<String, String> {
        let is_json = matches!(self, Escaping::Json | Escaping::JsonLines);
        let mut text = String::with_capacity(marked.len());
        let mut place = Place::default();
        let mut pieces = marked.split(MARK);
        while let Some(own) = pieces.next() {
            text.push_str(own);
            place.pass(own, is_json);
            let Some(json) = pieces.next() else { break };
            if place.follows_backslash {
                return Err("the `body` has a backslash right before a value".into());
            }
            self.write_value(json, place.is_quoted, &mut text);
        }
        let checked = match self {
            _ if text.trim().is_empty() => Ok(()),
            Escaping::Json => serde_json::from_str::<IgnoredAny>(&text).map(drop),
            Escaping::JsonLines => serde_json::Deserializer::from_str(&text)
                .into_iter::<IgnoredAny>()
                .try_for_each(|value| value.map(drop)),
            _ => Ok(()),
        };
        checked.map_err(|error| {
            format!("the `body` is not JSON ({error}); if it is not meant to be, set content_type = \"text/plain\"")
        })?;
        // MiniJinja drops a template's last line end, which a list of lines needs.
        if matches!(self, Escaping::JsonLines | Escaping::Csv) && !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(text)
    }

    fn write_value(self, json: &str, is_quoted: bool, out: &mut String) {
        if matches!(self, Escaping::Json | Escaping::JsonLines) && !is_quoted {
            return out.push_str(json);
        }
        let (text, is_string) = as_text(json);
        match self {
            Escaping::Json | Escaping::JsonLines => {
                let string = serde_json::Value::from(text).to_string();
                out.push_str(&string[1..string.len() - 1]);
            }
            Escaping::Text => out.push_str(&text),
            Escaping::Form => out.extend(utf8_percent_encode(&text, URL_ESCAPED)),
            Escaping::Markup => _ = write!(out, "{}", HtmlEscape(&text)),
            Escaping::Csv if is_string || json.starts_with(['{', '[']) => {
                let quote = if is_quoted { "" } else { "\"" };
                _ = write!(out, "{quote}{}{quote}", escape::for_spreadsheet(&text).replace('"', "\"\""));
            }
            Escaping::Csv => out.push_str(if json == "null" { "" } else { json }),
        }
    }
}

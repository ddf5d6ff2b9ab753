//! The `pairs` format: `t:21.5 h=40`, as firmware prints for the Arduino plotter, or `t=21.5&h=40`, as a form is sent.

use super::DecimalCommas;
use super::parser::{ByLine, LineFormat};
use super::{Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;
use crate::settings;

const RUN_TOGETHER: &str = "two lines have run together";

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Pairs {
    decimal_comma: bool,
}

impl FormatSettings for Pairs {
    const NAME: &'static str = "pairs";
    type Keys = NoKeys;

    fn compile(_: NoKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Pairs { decimal_comma: setup.decimal_comma })
    }
}

impl Format for Pairs {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(ByLine(*self))
    }

    fn decimal_commas(&self) -> DecimalCommas {
        DecimalCommas::Anywhere
    }
}

fn is_separator(character: char) -> bool {
    character.is_whitespace() || ",;\0".contains(character)
}

/// Whether a value holds the start of another pair. A colon between two pairs of digits is in a time or an address.
fn is_run_together(value: &str) -> bool {
    let are_digits = |part: Option<&str>| part.is_some_and(|part| part.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let is_between_digits = |colon: usize| {
        let before = colon.checked_sub(2).and_then(|start| value.get(start..colon));
        are_digits(before) && are_digits(value.get(colon + 1..colon + 3))
    };
    value.contains('=') || value.match_indices(':').any(|(colon, _)| !is_between_digits(colon))
}

fn is_comma_between_digits(text: &str, index: usize) -> bool {
    let around = index.checked_sub(1).and_then(|start| text.as_bytes().get(start..index + 2));
    matches!(around, Some([b'0'..=b'9', b',', b'0'..=b'9']))
}

/// Splits a value off the start of `text`. Returns the value, whether it was quoted, and the rest.
fn split_value(text: &str, decimal_comma: bool) -> Result<(&str, Written, &str), String> {
    if let Some((value, rest)) = text.strip_prefix('"').and_then(|inner| inner.split_once('"')) {
        return Ok((value, Written::Quoted, rest));
    }
    let is_decimal_comma = |index: usize| decimal_comma && is_comma_between_digits(text, index);
    let end = text
        .match_indices(is_separator)
        .map(|(index, _)| index)
        .find(|index| !is_decimal_comma(*index))
        .unwrap_or(text.len());
    let (value, rest) = text.split_at(end);
    if rest.is_empty() && (value.is_empty() || value.starts_with('"')) {
        return Err("the line was cut short".into());
    }
    Ok((value, Written::Bare, rest))
}

fn read_form(form: &str, fields: &mut Fields) -> Result<(), String> {
    if form.split('&').any(|pair| pair.trim_end_matches('=').matches('=').count() > 1) {
        return Err(RUN_TOGETHER.into());
    }
    for (name, value) in form_urlencoded::parse(form.as_bytes()) {
        if fields.get(&name).is_some() {
            return Err(RUN_TOGETHER.into());
        }
        fields.push(&name, &value);
        fields.within_limits()?;
    }
    Ok(())
}

impl LineFormat for Pairs {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String> {
        let mut rest = line.trim_matches(is_separator);
        if rest.contains('&')
            && !rest.contains(char::is_whitespace)
            && rest.split_terminator('&').all(|pair| pair.contains('='))
        {
            return read_form(rest, fields);
        }
        while !rest.is_empty() {
            let name_end = rest.find(|next| is_separator(next) || ":=".contains(next)).unwrap_or(rest.len());
            let (name, after_name) = rest.split_at(name_end);
            let after_sign = after_name.trim_start().strip_prefix([':', '=']);
            let Some(after_sign) = after_sign.filter(|_| !name.is_empty()) else {
                if name.starts_with(|first: char| first.is_ascii_digit()) && line.contains(&format!(",{name}")) {
                    return Err(format!(
                        "{name:.40} follows a comma; if that is a decimal comma, set decimal_comma = true"
                    ));
                }
                return Err(format!(
                    "{name:.40} is no pair such as t:21.5; for lines with other words, set format = \"regex\""
                ));
            };
            let (value, kind, after_value) = split_value(after_sign.trim_start(), self.decimal_comma)?;
            let holds_another_pair = matches!(kind, Written::Bare) && is_run_together(value);
            if holds_another_pair || fields.get(name).is_some() {
                return Err(RUN_TOGETHER.into());
            }
            fields.push_written(name, value, kind);
            fields.within_limits()?;
            rest = after_value.trim_start_matches(is_separator);
        }
        Ok(())
    }
}

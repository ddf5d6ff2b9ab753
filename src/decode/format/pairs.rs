//! The `pairs` format: `t:21.5 h=40`, as firmware prints for the Arduino plotter.

use super::parser::{ByLine, LineFormat};
use super::{Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::fields::{Fields, Written};
use crate::settings;

#[derive(PartialEq)]
pub(super) struct Pairs;

impl FormatSettings for Pairs {
    const NAME: &'static str = "pairs";
    type Keys = NoKeys;

    fn compile(_: NoKeys, _: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Pairs)
    }
}

impl Format for Pairs {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(ByLine(Pairs))
    }
}

fn is_gap(character: char) -> bool {
    character.is_whitespace() || ",;\0".contains(character)
}

/// Whether a value holds the start of another pair. A colon between two pairs of digits is in a time or an address.
fn is_run_together(value: &str) -> bool {
    let are_digits = |part: Option<&str>| part.is_some_and(|part| part.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let is_inside = |at: usize| {
        are_digits(at.checked_sub(2).and_then(|from| value.get(from..at))) && are_digits(value.get(at + 1..at + 3))
    };
    value.contains('=') || value.match_indices(':').any(|(at, _)| !is_inside(at))
}

impl LineFormat for Pairs {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String> {
        let mut rest = line.trim_matches(is_gap);
        while !rest.is_empty() {
            let (name, after) =
                rest.split_at(rest.find(|next| is_gap(next) || ":=".contains(next)).unwrap_or(rest.len()));
            let Some(after) =
                after.trim_start().strip_prefix([':', '=']).filter(|_| !name.is_empty()).map(str::trim_start)
            else {
                return Err(format!(
                    "{name:.40} is no pair such as t:21.5; for lines with other words, set format = \"regex\""
                ));
            };
            let quoted = after.strip_prefix('"').and_then(|inner| inner.split_once('"'));
            let (value, after) = quoted.unwrap_or_else(|| after.split_at(after.find(is_gap).unwrap_or(after.len())));
            if quoted.is_none() && (value.is_empty() || value.starts_with('"')) && after.is_empty() {
                return Err("the line was cut short".into());
            }
            if quoted.is_none() && is_run_together(value) || fields.get(name).is_some() {
                return Err("two lines have run together".into());
            }
            fields.push_written(name, value, if quoted.is_some() { Written::Quoted } else { Written::Bare });
            fields.within_limits()?;
            rest = after.trim_start_matches(is_gap);
        }
        Ok(())
    }
}

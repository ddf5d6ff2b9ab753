//! The `regex` format: each named group of a pattern is a field.

use super::DecimalCommas;
use serde::Deserialize;

use super::parser::{ByLine, LineFormat};
use super::{Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::settings::{self, Diagnostic, Setting, Spanned, error_at};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct PatternKey {
    /// `regex`: a regular expression, whose named groups are the fields.
    pattern: Setting<String>,
}

#[derive(Clone)]
pub(super) struct Pattern(regex_lite::Regex);

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl FormatSettings for Pattern {
    const NAME: &'static str = "regex";
    type Keys = PatternKey;

    fn compile(keys: PatternKey, setup: &mut FormatSetup) -> settings::Result<Self> {
        let Some(text) = keys.pattern else {
            let message = r"this needs one more key, such as: pattern = 'T=(?<temp>[-+]? *[\d.]+)'".into();
            return Err(Diagnostic { message, span: setup.name.as_ref().map(Spanned::span) });
        };
        match regex_lite::Regex::new(text.get_ref()) {
            Ok(regex) if regex.capture_names().flatten().next().is_some() => Ok(Pattern(regex)),
            Ok(_) => error_at(&text, r"the pattern has no named group, such as (?<temp>[-+]? *[\d.]+)"),
            Err(error) => error_at(&text, format!("this is no regular expression: {error}")),
        }
    }
}

impl Format for Pattern {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(ByLine(self.clone()))
    }

    fn decimal_commas(&self) -> DecimalCommas {
        DecimalCommas::Anywhere
    }

    fn fields(&self) -> Option<Vec<&str>> {
        Some(self.0.capture_names().flatten().collect())
    }
}

impl LineFormat for Pattern {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String> {
        let mut matches = self.0.captures_iter(line).filter(|found| !found[0].is_empty());
        let found = matches.next().ok_or("the line doesn't match `pattern`")?;
        if matches.next().is_some() {
            return Err(
                "`pattern` matches the line twice: two lines have run together, or the pattern needs ^ and $".into()
            );
        }
        for name in self.0.capture_names().flatten() {
            fields.push(name, found.name(name).map_or("", |group| group.as_str()));
        }
        Ok(())
    }
}

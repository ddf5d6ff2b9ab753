//! Replaces `${NAME}` in every string of a configuration.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Checked, Fault};

pub(super) fn expand_table(table: &mut DeTable) -> Checked<()> {
    table.iter_mut().try_for_each(|(_, value)| expand_value(value))
}

fn expand_value(value: &mut Spanned<DeValue>) -> Checked<()> {
    let span = Some(value.span());
    match value.get_mut() {
        DeValue::String(text) if text.contains("${") => {
            *text = expand(text).map_err(|message| Fault { message, span })?.into();
            Ok(())
        }
        DeValue::Array(items) => items.iter_mut().try_for_each(expand_value),
        DeValue::Table(table) => expand_table(table),
        _ => Ok(()),
    }
}

fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        expanded.push_str(before);
        if before.ends_with('$') {
            expanded.push('{');
            text = after;
            continue;
        }
        let (name, rest) =
            after.split_once('}').ok_or("`${` has no closing `}`; for the two characters, write `$${`")?;
        expanded.push_str(&std::env::var(name).map_err(|_| format!("the environment variable `{name}` is not set"))?);
        text = rest;
    }
    Ok(expanded + text)
}

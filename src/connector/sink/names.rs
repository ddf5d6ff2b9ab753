//! The template variables for a record's topic, URL or folder. A value fills one level or segment, whatever its
//! characters.

use std::fmt::Write;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::gateway::OutboundRecord;
use crate::model::template::Template;
use crate::plan::Plan;
use crate::settings::{Diagnostic, Result, Setting, error_at};

pub(crate) const TOPIC_VARIABLES: [&str; 4] = ["gateway", "type", "rule", "key"];

/// Stands for a label that a record lacks.
const NO_LABEL: &str = "-";
/// All but the characters that mean nothing special anywhere in a URL.
pub(super) const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) fn variable<'a>(name: &str, gateway: &'a str, outbound: &'a OutboundRecord) -> Option<&'a str> {
    let (rule, key) = outbound.body().address();
    let values = [gateway, outbound.body().kind(), rule, key];
    TOPIC_VARIABLES.iter().zip(values).find(|(variable, _)| **variable == name).map(|(_, value)| value)
}

/// The value of a variable or of the record's label, or `NO_LABEL` if it is missing or empty.
fn variable_or_label<'a>(name: &str, gateway: &'a str, outbound: &'a OutboundRecord) -> &'a str {
    let label = || outbound.record().labels.iter().find(|(label, _)| **label == *name).map(|(_, text)| text.as_str());
    variable(name, gateway, outbound).or_else(label).filter(|text| !text.is_empty()).unwrap_or(NO_LABEL)
}

/// Whether a template gives the same text for both records.
pub(super) fn fills_alike(template: &Template, one: &OutboundRecord, other: &OutboundRecord) -> bool {
    template.variables().all(|name| variable_or_label(name, "", one) == variable_or_label(name, "", other))
}

/// Fills in a topic template. If there is no record, the template must name only the gateway.
pub(super) fn topic(template: &Template, gateway: &str, outbound: Option<&OutboundRecord>) -> String {
    let mut topic = String::new();
    // Filling can't fail, because every variable has a value.
    _ = template.fill(&mut topic, |name| {
        Some(escape(outbound.map_or(gateway, |outbound| variable_or_label(name, gateway, outbound))))
    });
    topic
}

/// Fills in the path and the query of a URL.
pub(super) fn url_path(template: &Template, gateway: &str, outbound: &OutboundRecord) -> Result<String, String> {
    let fill = |value: &dyn Fn(&str) -> String| {
        let mut path = String::new();
        _ = template.fill(&mut path, |name| Some(value(name)));
        path
    };
    // Servers resolve these segments even if their dots are percent-encoded.
    let dot_segments = |path: &str| {
        path.split('?').take(1).flat_map(|path| path.split('/')).filter(|segment| [".", ".."].contains(segment)).count()
    };
    let path = fill(&|name| utf8_percent_encode(variable_or_label(name, gateway, outbound), URL_ESCAPED).to_string());
    if dot_segments(&path) > dot_segments(&fill(&|_| NO_LABEL.into())) {
        return Err("a name that is `.` or `..` would lead to another path of the server".into());
    }
    Ok(path)
}

/// Percent-encodes what would add a level or a wildcard, and what makes a broker drop the connection.
pub(super) fn escape(name: &str) -> String {
    let mut level = String::with_capacity(name.len());
    for (index, character) in name.char_indices() {
        let is_noncharacter = ('\u{FDD0}'..='\u{FDEF}').contains(&character) || u32::from(character) & 0xFFFE == 0xFFFE;
        let is_reserved = "/+#%".contains(character) || (index == 0 && character == '$');
        if is_reserved || character.is_control() || is_noncharacter {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                _ = write!(level, "%{byte:02X}");
            }
        } else {
            level.push(character);
        }
    }
    level
}

/// The variables of a topic or a URL: the fixed ones, and the labels of the plan's devices.
pub(super) fn variables_and_labels(plan: &Plan) -> Vec<&str> {
    let labels = std::collections::BTreeSet::from_iter(plan.sources.iter().flat_map(|source| source.label_names()));
    TOPIC_VARIABLES.into_iter().chain(labels).collect()
}

/// Reads a template setting that may name only `variables`.
pub(super) fn template_setting(setting: &Setting<Template>, default: &str, variables: &[&str]) -> Result<Template> {
    let Some(template) = setting else {
        return default.to_owned().try_into().map_err(|message| Diagnostic { message, span: None });
    };
    match template.get_ref().variables().find(|name| !variables.contains(name)) {
        Some(name) => {
            error_at(template, format!("there is no `{{{name}}}` here; this can name `{}`", variables.join("`, `")))
        }
        None => Ok(template.get_ref().clone()),
    }
}

pub(super) fn topic_setting(setting: &Setting<Template>, default: &str, variables: &[&str]) -> Result<Template> {
    let is_invalid = |text: String| text.len() > 256 || text.contains(|c: char| c.is_control() || "+#".contains(c));
    match setting {
        Some(topic) if is_invalid(topic.get_ref().clone().into()) => {
            error_at(topic, "a topic to publish on has at most 256 bytes, and no `+`, `#` or control character")
        }
        _ => template_setting(setting, default, variables),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_level_without_wildcards() {
        assert_eq!(super::escape("$hall/lamp+#50%\0\u{FFFF} Küche$"), "%24hall%2Flamp%2B%2350%25%00%EF%BF%BF Küche$");
    }
}

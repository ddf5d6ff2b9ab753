//! The template variables for a record's topic or folder. In a topic, a value fills one level, whatever its characters.

use std::fmt::Write;

use crate::gateway::OutboundRecord;
use crate::model::template::Template;
use crate::settings::{Diagnostic, Result, Setting, error_at};

pub(crate) const TOPIC_VARIABLES: [&str; 4] = ["gateway", "type", "rule", "key"];

pub(super) fn variable<'a>(name: &str, gateway: &'a str, outbound: &'a OutboundRecord) -> Option<&'a str> {
    let (rule, key) = outbound.body().address();
    let values = [gateway, outbound.body().kind(), rule, key];
    TOPIC_VARIABLES.iter().zip(values).find(|(variable, _)| **variable == name).map(|(_, value)| value)
}

/// Fills in a topic template. If there is no record, the template must name only the gateway.
pub(super) fn topic(template: &Template, gateway: &str, outbound: Option<&OutboundRecord>) -> String {
    let mut topic = String::new();
    // Filling can't fail, because the configuration refuses unknown variables.
    _ = template.fill(&mut topic, |name| match outbound {
        Some(outbound) => variable(name, gateway, outbound).map(escape),
        None => Some(escape(gateway)),
    });
    topic
}

/// Percent-encodes what would add a level or a wildcard, and what makes a broker drop the connection.
fn escape(name: &str) -> String {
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

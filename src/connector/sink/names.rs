//! The names that place a record upstream. In a topic, each fills one level, whatever characters it has.

use std::fmt::Write;

use crate::gateway::OutboundRecord;
use crate::model::template::Template;
use crate::settings::{Diagnostic, Result, Setting, error_at};

pub(crate) const TOPIC_VARIABLES: [&str; 4] = ["gateway", "type", "rule", "key"];

pub(super) fn variable<'a>(name: &str, gateway: &'a str, outbound: &'a OutboundRecord) -> Option<&'a str> {
    let (rule, key) = outbound.body().address();
    let values = [gateway, outbound.body().kind(), rule, key];
    TOPIC_VARIABLES.iter().zip(values).find(|(own, _)| **own == name).map(|(_, value)| value)
}

/// Without a record, the template names only the gateway.
pub(super) fn topic(template: &Template, gateway: &str, outbound: Option<&OutboundRecord>) -> String {
    let mut topic = String::new();
    // The configuration has been checked for other variables.
    _ = template.fill(&mut topic, |name| {
        outbound.map_or(Some(gateway), |outbound| variable(name, gateway, outbound)).map(escape)
    });
    topic
}

/// Percent-encodes what would add a level or a wildcard, and what makes a broker drop the connection.
fn escape(name: &str) -> String {
    let mut level = String::with_capacity(name.len());
    for (at, character) in name.char_indices() {
        let is_noncharacter = ('\u{FDD0}'..='\u{FDEF}').contains(&character) || u32::from(character) & 0xFFFE == 0xFFFE;
        if "/+#%".contains(character) || character.is_control() || is_noncharacter || at == 0 && character == '$' {
            character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(level, "%{byte:02X}"));
        } else {
            level.push(character);
        }
    }
    level
}

/// A template that may name only these variables.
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
    let is_unfit = |text: String| text.len() > 256 || text.contains(|c: char| c.is_control() || "+#".contains(c));
    match setting {
        Some(topic) if is_unfit(topic.get_ref().clone().into()) => {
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

//! The fields and variables that a source is known to have, for finding a misspelt name before any reading comes.

use crate::decode::{Decoding, PEER, TopicFilter};
use crate::model::template::Template;

pub(super) struct KnownNames<'a> {
    source: &'a str,
    /// Absent where the payload names its own fields.
    fields: Option<Vec<&'a str>>,
    /// Whether a template names the source's values, so that their names can't be known in advance.
    is_renamed: bool,
    /// The names that are not fields: topic variables, device labels and, without topics, the peer.
    variables: Vec<&'a str>,
}

impl<'a> KnownNames<'a> {
    pub fn of(decoding: &'a Decoding) -> KnownNames<'a> {
        let Decoding { source, format, topics, computed, .. } = decoding;
        let computed = computed.iter().map(|(name, _)| name.as_str());
        let fields = format.fields().map(|fields| fields.into_iter().chain(computed).collect());
        let mut variables = Vec::from_iter(topics.iter().flat_map(TopicFilter::variables));
        variables.extend(decoding.known.label_names());
        if topics.is_empty() {
            variables.push(PEER);
        }
        KnownNames { source, fields, is_renamed: format.bare_name().is_some(), variables }
    }

    fn check(&self, name: &str, extra_names: &[&str]) -> Result<(), String> {
        let Some(mut known) = self.fields.as_ref().map(|fields| [fields, extra_names].concat()) else { return Ok(()) };
        known.sort_unstable();
        known.dedup();
        if known.contains(&name) {
            return Ok(());
        }
        Err(format!("source `{}` has no `{name}`; it has `{}`", self.source, known.join("`, `")))
    }

    pub fn check_field(&self, name: &str) -> Result<(), String> {
        self.check(name, &[])
    }

    pub fn check_variable(&self, name: &str) -> Result<(), String> {
        self.check(name, &self.variables)
    }

    /// Checks a name in an expression, or among a rule's fields.
    pub fn check_operand(&self, name: &str) -> Result<(), String> {
        if self.is_renamed || name == "device" { Ok(()) } else { self.check_variable(name) }
    }

    pub fn check_template(&self, template: &Template) -> Result<(), String> {
        // Other keys take bare names, so braces are easily forgotten. All devices would then silently become one.
        let text = String::from(template.clone());
        let word = text.rsplit(['_', '.']).next().unwrap_or_default().to_lowercase();
        let sounds_like_an_id = ["id", "device", "deviceid", "mac", "deveui"].contains(&word.as_str());
        let is_column = self.fields.as_ref().is_some_and(|fields| fields.len() > 1 && fields.contains(&&*text));
        let is_variable = self.variables.contains(&&*text);
        let is_constant = template.variables().next().is_none();
        if is_constant && (sounds_like_an_id || is_column || is_variable) {
            return Err(format!(
                "without braces this is the same text for every reading; for the value, write \"{{{text}}}\""
            ));
        }
        template.variables().try_for_each(|name| self.check_variable(name))
    }
}

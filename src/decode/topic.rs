//! MQTT topic filters whose wildcards may have names.

use serde::Deserialize;

use crate::model::template::Template;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Level {
    Exact(String),
    One(Option<String>),
    Rest(Option<String>),
}

/// A filter such as `plant/{site}/+/{device#}`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub struct TopicFilter(Vec<Level>);

impl TryFrom<String> for TopicFilter {
    type Error = String;

    fn try_from(text: String) -> Result<TopicFilter, String> {
        if text.is_empty() || text.len() > 1024 || text.contains(char::is_control) {
            return Err("a topic filter has 1 to 1024 bytes and no control character, as in \"plant/{device}\"".into());
        }
        if text.starts_with("$share/") {
            return Err("a shared subscription would split each device's readings; name the topics themselves".into());
        }
        let filter = TopicFilter(text.split('/').map(parse_level).collect::<Result<_, _>>()?);
        if filter.0.iter().rev().skip(1).any(|level| matches!(level, Level::Rest(_))) {
            return Err("`#` and `{name#}` take the rest of a topic, so they must come last".into());
        }
        let names: Vec<&str> = filter.variables().collect();
        if let Some(index) = (1..names.len()).find(|&index| names[..index].contains(&names[index])) {
            let name = names[index];
            return Err(format!("`{{{name}}}` stands twice; give each level its own name"));
        }
        Ok(filter)
    }
}

fn parse_level(text: &str) -> Result<Level, String> {
    let is_plain = |text: &str| !text.contains(['+', '#', '{', '}']);
    match text {
        "+" => return Ok(Level::One(None)),
        "#" => return Ok(Level::Rest(None)),
        _ if is_plain(text) => return Ok(Level::Exact(text.into())),
        _ => {}
    }
    if let Some(variable) = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')) {
        let name = variable.strip_suffix('#').unwrap_or(variable);
        if !name.is_empty() && is_plain(name) {
            let name = Some(name.into());
            return Ok(if variable.ends_with('#') { Level::Rest(name) } else { Level::One(name) });
        }
    }
    Err(format!("in `{text}`: a wildcard or variable takes a whole level, as in \"plant/+/{{device}}\""))
}

impl TopicFilter {
    pub fn everything() -> TopicFilter {
        TopicFilter(vec![Level::Rest(None)])
    }

    /// The filter for all topics that a template can give.
    pub fn of_template(topic: &Template) -> Option<TopicFilter> {
        let text = String::from(topic.clone());
        let levels: Vec<&str> = text.split('/').map(|level| if level.contains('{') { "+" } else { level }).collect();
        levels.join("/").try_into().ok()
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|level| match level {
            Level::One(name) | Level::Rest(name) => name.as_deref(),
            Level::Exact(_) => None,
        })
    }

    /// The filter in MQTT's own syntax, without variable names.
    pub fn subscription(&self) -> String {
        let levels = self.0.iter().map(|level| match level {
            Level::Exact(text) => text.as_str(),
            Level::One(_) => "+",
            Level::Rest(_) => "#",
        });
        levels.collect::<Vec<_>>().join("/")
    }

    pub fn matches(&self, topic: &str) -> bool {
        let mut levels = topic.split('/');
        for level in &self.0 {
            match (level, levels.next()) {
                (Level::Rest(_), _) => return true,
                (Level::One(_), Some(_)) => {}
                (Level::Exact(wanted), Some(found)) if wanted == found => {}
                _ => return false,
            }
        }
        levels.next().is_none()
    }

    /// The value of a variable in a topic that matches.
    pub fn variable<'t>(&self, name: &str, topic: &'t str) -> Option<&'t str> {
        self.0.iter().enumerate().find_map(|(index, level)| match level {
            Level::One(Some(variable)) if variable == name => topic.split('/').nth(index),
            Level::Rest(Some(variable)) if variable == name => {
                Some(topic.splitn(index + 1, '/').nth(index).unwrap_or_default())
            }
            _ => None,
        })
    }

    /// Whether a broker sends this filter every topic that it sends `other`.
    pub fn covers(&self, other: &TopicFilter) -> bool {
        if self.hides(other) {
            return false;
        }
        let level_covers = |ours: &Level, theirs: &Level| ours == theirs || (is_wildcard(ours) && !is_rest(theirs));
        self.agrees(other, level_covers, false)
    }

    /// Whether some topic matches both.
    pub fn overlaps(&self, other: &TopicFilter) -> bool {
        if self.hides(other) || other.hides(self) {
            return false;
        }
        self.agrees(other, |ours, theirs| ours == theirs || is_wildcard(ours) || is_wildcard(theirs), true)
    }

    /// Whether this filter starts with a wildcard and `other` with `$`. Brokers hide `$` topics from such a filter.
    fn hides(&self, other: &TopicFilter) -> bool {
        self.0.first().is_some_and(is_wildcard)
            && matches!(other.0.first(), Some(Level::Exact(text)) if text.starts_with('$'))
    }

    /// Compares two filters level by level. `either_rest` is the result if `other` reaches a `#` first.
    fn agrees(&self, other: &TopicFilter, levels_agree: impl Fn(&Level, &Level) -> bool, either_rest: bool) -> bool {
        let mut ours = self.0.iter();
        let mut theirs = other.0.iter();
        loop {
            match (ours.next(), theirs.next()) {
                (None, None) | (Some(Level::Rest(_)), _) => return true,
                (_, Some(Level::Rest(_))) => return either_rest,
                (Some(ours), Some(theirs)) if levels_agree(ours, theirs) => {}
                _ => return false,
            }
        }
    }
}

fn is_wildcard(level: &Level) -> bool {
    !matches!(level, Level::Exact(_))
}

fn is_rest(level: &Level) -> bool {
    matches!(level, Level::Rest(_))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str) -> TopicFilter {
        text.to_owned().try_into().unwrap()
    }

    #[test]
    fn variables_take_a_level_or_the_rest() {
        let filter = filter("/{site}/+/{device#}");
        assert_eq!(filter.subscription(), "/+/+/#");
        assert!(filter.matches("/north/x/hall/lamp") && !filter.matches("north/x/hall/lamp"));
        assert_eq!(filter.variable("site", "/north/x/hall/lamp"), Some("north"));
        assert_eq!(filter.variable("device", "/north/x/hall/lamp"), Some("hall/lamp"));
    }

    #[test]
    fn covering_and_overlapping_are_told_apart() {
        for (a, b, covers, overlaps) in [
            ("a/#", "a/{x}/b", true, true),
            ("a/#", "a", true, true),
            ("a/{x}", "a/{y}", true, true),
            ("a/+", "a/#", false, true),
            ("a/+/c", "a/b/+", false, true),
            ("a/+", "a/+/c", false, false),
            ("#", "$SYS/load", false, false),
        ] {
            assert_eq!((filter(a).covers(&filter(b)), filter(a).overlaps(&filter(b))), (covers, overlaps), "{a} {b}");
        }
    }

    #[test]
    fn malformed_filters_are_refused() {
        for text in ["", "a/#/b", "a/dev{id}", "a/{}", "a+", "{x}/{x}", "$share/g/a"] {
            assert!(TopicFilter::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

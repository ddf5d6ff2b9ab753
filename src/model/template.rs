//! Text with `{variables}` in it: device ids, field names, group names and upstream topics.

use serde::Deserialize;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Variable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Template(Vec<Piece>);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Template, String> {
        let malformed = || "braces come in pairs around a name, as in \"{model}-{id}\"".to_owned();
        let mut chunks = text.split('{');
        let mut pieces = vec![Piece::Text(chunks.next().unwrap_or_default().into())];
        for chunk in chunks {
            let (name, after) = chunk.split_once('}').filter(|(name, _)| !name.is_empty()).ok_or_else(malformed)?;
            pieces.extend([Piece::Variable(name.into()), Piece::Text(after.into())]);
        }
        pieces.retain(|piece| *piece != Piece::Text(String::new()));
        if pieces.iter().any(|piece| matches!(piece, Piece::Text(text) if text.contains('}'))) {
            return Err(malformed());
        }
        if pieces.is_empty() {
            return Err("this can't be empty; write a name, or a template such as \"{id}\"".into());
        }
        Ok(Template(pieces))
    }
}

impl From<Template> for String {
    fn from(template: Template) -> String {
        let texts = template.0.into_iter().map(|piece| match piece {
            Piece::Text(text) => text,
            Piece::Variable(name) => format!("{{{name}}}"),
        });
        texts.collect()
    }
}

impl Template {
    /// A template without variables, whatever braces the text has.
    pub fn literal(text: String) -> Template {
        Template(vec![Piece::Text(text)])
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(name) => Some(name.as_str()),
            Piece::Text(_) => None,
        })
    }

    /// Appends the text to `out`. The error is the name of a variable that has no value.
    pub fn fill<V: AsRef<str>>(&self, out: &mut String, value: impl Fn(&str) -> Option<V>) -> Result<(), &str> {
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Variable(name) => out.push_str(value(name).ok_or(name.as_str())?.as_ref()),
            }
        }
        Ok(())
    }
}

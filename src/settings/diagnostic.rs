//! A fault in a configuration, and how it is shown.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use super::Spanned;

/// What is wrong, and where in the text.
#[derive(Debug)]
pub(crate) struct Diagnostic {
    pub message: String,
    pub span: Option<Range<usize>>,
}

pub(crate) type Result<T, E = Diagnostic> = std::result::Result<T, E>;

pub(crate) fn error_at<T>(place: &Spanned<impl Sized>, message: impl Into<String>) -> Result<T> {
    Err(Diagnostic { message: message.into(), span: Some(place.span()) })
}

/// The parser speaks of Rust's types.
const PLAIN_WORDS: [(&str, &str); 9] = [
    ("expected f64", "expected a number, without quotes"),
    ("unknown field", "unknown key"),
    ("missing field", "missing key"),
    ("unknown variant", "unknown value"),
    ("a sequence", "a list in [ ]"),
    ("type: sequence", "type: a list"),
    ("a nonzero u32", "a whole number above zero, without quotes"),
    ("a nonzero usize", "a whole number above zero, without quotes"),
    ("wanted string or table", "expected a word in quotes"),
];
const CLOCK_KEYS: [&str; 6] = ["mode", "watermark", "marker", "out_of_order", "idle_after", "forget_after"];

impl Diagnostic {
    pub(crate) fn at(span: Range<usize>, message: impl Into<String>) -> Diagnostic {
        Diagnostic { message: message.into(), span: Some(span) }
    }

    pub(crate) fn unknown_key(span: Range<usize>, key: &str, known: &str) -> Diagnostic {
        match CLOCK_KEYS.contains(&key) {
            true => Diagnostic::at(span, misplaced_clock_key(key)),
            false => Diagnostic::at(span, format!("unknown key `{key}`; {known}")),
        }
    }
}

fn misplaced_clock_key(key: &str) -> String {
    format!("`{key}` goes into a source's clock table: clock = {{ {key} = ... }}")
}

impl From<toml::de::Error> for Diagnostic {
    fn from(error: toml::de::Error) -> Diagnostic {
        let mut message = error.message().to_owned();
        for (jargon, plain) in PLAIN_WORDS {
            message = message.replace(jargon, plain);
        }
        if let Some(key) = CLOCK_KEYS.iter().find(|key| message.starts_with(&format!("unknown key `{key}`"))) {
            message = misplaced_clock_key(key);
        }
        Diagnostic { message, span: error.span() }
    }
}

/// A configuration can't be used. It displays as the file, the line at fault and what would be right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(crate) String);

/// `above` is the text before the line.
fn may_hold_a_secret(line: &str, above: &str) -> bool {
    let title = above.lines().rfind(|line| line.trim_start().starts_with('[')).unwrap_or_default();
    let is_in_headers =
        above.rfind("header").is_some_and(|at| above[at..].matches('{').count() > above[at..].matches('}').count());
    let is_in_text = ["\"\"\"", "'''"].iter().any(|quotes| above.matches(quotes).count() % 2 == 1);
    let has_path = line.split_once("://").is_some_and(|(_, rest)| rest.contains(['@', '/', '?']));
    let words =
        ["pass", "pwd", "token", "secret", "header", "auth", "-key", "_key", "apikey", "username", "-----begin"];
    let has_word = words.iter().any(|word| line.to_lowercase().contains(word));
    title.contains("header") || is_in_headers || is_in_text || has_path || has_word
}

impl Diagnostic {
    pub(crate) fn show(self, file: &str, text: &str) -> ConfigError {
        let Some(span) = self.span.filter(|span| text.is_char_boundary(span.start)) else {
            return ConfigError(format!("error: {}\n --> {file}", self.message));
        };
        let start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[start..].lines().next().unwrap_or_default();
        let number = text[..start].matches('\n').count() + 1;
        if may_hold_a_secret(line, &text[..start]) {
            // The parser's own message may quote the value.
            let message = if self.message.starts_with("invalid type") {
                "this is the wrong kind of value; text goes in quotes"
            } else {
                &self.message
            };
            return ConfigError(format!("error: {message}\n --> {file}:{number} (not shown: it may hold a secret)"));
        }
        // It may be a misspelt `password`.
        let line = line.get(..span.end - start).filter(|_| self.message.starts_with("unknown key")).unwrap_or(line);
        let marked = (span.start - start).min(line.len())..span.end.saturating_sub(start).min(line.len());
        let snippet = Snippet::source(line).line_start(number).path(file);
        let report = Group::with_title(Level::ERROR.primary_title(&self.message))
            .element(snippet.annotation(AnnotationKind::Primary.span(marked)));
        ConfigError(Renderer::plain().render(&[report]))
    }
}

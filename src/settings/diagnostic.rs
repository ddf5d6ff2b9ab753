//! An error in a configuration, and how it is shown.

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

pub(crate) fn error_at<T>(setting: &Spanned<impl Sized>, message: impl Into<String>) -> Result<T> {
    Err(Diagnostic { message: message.into(), span: Some(setting.span()) })
}

/// Replacements for the Rust and serde terms in the parser's messages.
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
        if CLOCK_KEYS.contains(&key) {
            return Diagnostic::at(span, misplaced_clock_key(key));
        }
        Diagnostic::at(span, format!("unknown key `{key}`; {known}"))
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

/// Whether a line must be kept out of error messages. `above` is the text before the line.
fn may_hold_a_secret(line: &str, above: &str) -> bool {
    let table_title = above.lines().rfind(|line| line.trim_start().starts_with('[')).unwrap_or_default();
    let is_in_inline_headers = above.rfind("header").is_some_and(|index| {
        let since_header = &above[index..];
        since_header.matches('{').count() > since_header.matches('}').count()
    });
    let open_quotes = ["\"\"\"", "'''"].into_iter().find(|quotes| above.matches(quotes).count() % 2 == 1);
    let is_of_sql =
        |before: &str| before.trim_end().trim_end_matches('=').split_whitespace().next_back() == Some("sql");
    let is_in_multiline_string =
        open_quotes.and_then(|quotes| above.rsplit_once(quotes)).is_some_and(|(before, _)| !is_of_sql(before));
    let url = line.split_once("://").or(line.split_once("url")).or(line.split_once("proxy"));
    let has_url_details = url.is_some_and(|(_, rest)| rest.contains(['@', '/', '?']));
    let secret_words =
        ["pass", "pwd", "token", "secret", "header", "auth", "-key", "_key", "apikey", "username", "-----begin"];
    let has_secret_word = secret_words.iter().any(|word| line.to_lowercase().contains(word));
    table_title.contains("header")
        || is_in_inline_headers
        || is_in_multiline_string
        || has_url_details
        || has_secret_word
}

impl Diagnostic {
    pub(crate) fn show(mut self, file: &str, text: &str) -> ConfigError {
        let Some(span) = self.span.take().filter(|span| text.is_char_boundary(span.start)) else {
            return ConfigError(format!("error: {}\n --> {file}", self.message));
        };
        let line_start = text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = text[line_start..].lines().next().unwrap_or_default();
        if line.contains(['\u{a0}', '\u{202f}', '\u{200b}']) {
            self.message +=
                ". The line has a no-break space, as text from a web page may; replace it with an ordinary one";
        }
        let number = text[..line_start].matches('\n').count() + 1;
        if may_hold_a_secret(line, &text[..line_start]) {
            let message = without_quoted_value(&self.message);
            return ConfigError(format!("error: {message}\n --> {file}:{number} (not shown: it may hold a secret)"));
        }
        // An unknown key may be a misspelt `password`, so the line is cut off before the value.
        let is_unknown_key = self.message.starts_with("unknown key");
        let line = if is_unknown_key { line.get(..span.end - line_start).unwrap_or(line) } else { line };
        let marked = (span.start - line_start).min(line.len())..span.end.saturating_sub(line_start).min(line.len());
        let snippet = Snippet::source(line).line_start(number).path(file);
        let report = Group::with_title(Level::ERROR.primary_title(&self.message))
            .element(snippet.annotation(AnnotationKind::Primary.span(marked)));
        ConfigError(Renderer::plain().render(&[report]))
    }
}

/// Rewords those of the parser's messages that quote the value.
fn without_quoted_value(message: &str) -> String {
    if message.starts_with("invalid type") {
        return "this is the wrong kind of value; text goes in quotes".into();
    }
    if ["invalid value", "unknown value"].iter().any(|start| message.starts_with(start)) {
        let expected = message.rsplit_once(", expected ").map_or("another", |(_, expected)| expected);
        return format!("this value is not allowed; expected {expected}");
    }
    message.into()
}

impl ConfigError {
    /// The message, for the middle of another.
    pub(crate) fn reason(&self) -> &str {
        self.0.trim_start_matches("error: ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_of_a_url_without_a_scheme_is_not_shown() {
        assert!(
            !Diagnostic::at(6..23, "no scheme").show("site.toml", "url = \"host:80/hunter2\"").0.contains("hunter2")
        );
    }

    #[test]
    fn a_value_on_a_line_with_a_secret_is_not_quoted() {
        for message in
            ["unknown value `hunter2`, expected `a` or `b`", "invalid value: string \"hunter2\", expected `a` or `b`"]
        {
            let shown = Diagnostic::at(7..16, message).show("site.toml", "auth = \"hunter2\"").0;
            assert!(shown.contains("expected `a` or `b`") && !shown.contains("hunter2"), "{shown}");
        }
    }
}

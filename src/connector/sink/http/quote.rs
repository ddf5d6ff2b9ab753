//! Quotes a server's error for the log. A server may echo the request, so possible secrets are redacted.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use hyper::StatusCode;
use percent_encoding::percent_decode_str;

use super::HttpSink;
use super::client::HttpResponse;

/// Words that are never redacted. Many requests have them, and a server's error would be hard to read without them.
const COMMON_WORDS: [&str; 6] = ["write", "bucket", "precision", "json", "application", "token"];

pub(super) struct Quoter {
    /// The longest come first.
    secrets: Vec<String>,
}

impl Quoter {
    /// Any word of the path, the query, the headers and the values in `body` may be a secret, as sent or as the server
    /// decodes it.
    pub fn new(settings: &HttpSink) -> Quoter {
        let path = String::from(settings.requests.path.0.clone());
        let sent =
            settings.headers.iter().map(|(_, value)| value).chain(&settings.body_secrets).map(|secret| &secret.0);
        let mut secrets = Vec::new();
        for text in sent.chain([&path]) {
            let login =
                text.strip_prefix("Basic ").and_then(|login| BASE64_STANDARD.decode(login).ok()).unwrap_or_default();
            let decoded = percent_decode_str(text).decode_utf8_lossy();
            for spelling in [text.as_str(), &decoded, &String::from_utf8_lossy(&login)] {
                let parts = spelling.split(['/', '?', '&', '=', ' ', ':', ';']);
                let words = spelling.split(|character: char| !character.is_alphanumeric());
                secrets.extend(
                    parts.chain(words).filter(|word| word.len() > 3 && !COMMON_WORDS.contains(word)).map(String::from),
                );
            }
        }
        secrets.sort_unstable_by_key(|secret| std::cmp::Reverse(secret.len()));
        Quoter { secrets }
    }

    /// The start of the response's body, in brackets.
    pub fn quote(&self, reply: &HttpResponse) -> String {
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::PROXY_AUTHENTICATION_REQUIRED]
            .contains(&reply.status)
        {
            return String::new();
        }
        let mut text = String::from_utf8_lossy(reply.body.bytes().unwrap_or_default()).into_owned();
        for secret in &self.secrets {
            text = text.replace(secret, "…");
        }
        let start: String = text
            .trim()
            .chars()
            .take(200)
            .map(|character| if character.is_control() { ' ' } else { character })
            .collect();
        if start.is_empty() { start } else { format!(" ({start})") }
    }
}

//! The parser trait, and helpers that the text formats share.

use crate::decode::fields::Fields;
use crate::model::time::Wall;
use crate::storage::{self, Rows};

/// The callback for each reading of a payload. It receives the fields or the reason for a rejection, and returns
/// whether to go on.
///
/// The first argument is the text that the reading came from, for a rejection to quote. A binary format has none.
pub type Each<'a> = dyn FnMut(Option<&str>, Result<&mut Fields, String>) -> bool + 'a;

/// A message, with the rows in which its format remembers earlier ones.
pub struct Recollection<'a> {
    pub rows: &'a mut dyn Rows,
    pub source: &'a str,
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub arrival: Option<Wall>,
}

/// What a message brings beside readings.
pub enum News {
    /// The device that these fields identify has a new state.
    State { identity: Box<Fields>, state: &'static str },
    /// A message to publish at the source's broker.
    Request { topic: String, payload: Vec<u8> },
}

pub trait Parser {
    /// Gives the topic of the payload that is parsed next.
    fn note_topic(&mut self, _topic: &str) {}

    /// Reads the message that is parsed next in the light of earlier ones, and stores what later ones need.
    fn recall(&mut self, _message: Recollection) -> storage::Result<Vec<News>> {
        Ok(Vec::new())
    }

    /// An error rejects the whole payload, so it comes before any call of `each`.
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String>;

    /// Emits whatever the parser has held back, and resets it so that later input is independent of earlier lines.
    fn finish(&mut self, _fields: &mut Fields, _each: &mut Each) {}
}

/// A payload as text. Absent if it is blank.
#[inline]
pub(super) fn text_of(payload: &[u8]) -> Result<Option<&str>, String> {
    let Ok(text) = str::from_utf8(payload) else { return Err("it is not UTF-8 text".into()) };
    if payload.first().is_some_and(u8::is_ascii_graphic) && payload.last().is_some_and(u8::is_ascii_graphic) {
        return Ok(Some(text));
    }
    // Firmware often sends a C string's terminating NUL, and editors add a byte order mark.
    let text = text.trim_matches(['\0', '\u{feff}', ' ', '\r', '\n']);
    Ok(Some(text).filter(|text| !text.trim_ascii_start().is_empty()))
}

/// Calls `take` for each line that is not blank, until `take` returns false.
pub(super) fn each_line(payload: &[u8], mut take: impl FnMut(&str) -> bool) -> Result<(), String> {
    for line in text_of(payload)?.unwrap_or_default().split(['\n', '\r']) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        if !take(line) {
            break;
        }
    }
    Ok(())
}

/// A format with one reading on each line.
pub(super) trait LineFormat {
    fn line(&self, line: &str, fields: &mut Fields) -> Result<(), String>;
}

pub(super) struct ByLine<F>(pub F);

impl<F: LineFormat> Parser for ByLine<F> {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        each_line(payload, |line| {
            fields.clear();
            let parsed = self.0.line(line, fields);
            each(Some(line), parsed.map(|()| &mut *fields))
        })
    }
}

//! Bytes to readings: framing, formats, device ids and stamps. It touches no state and no clock.

mod csv;
mod extract;
mod fields;
mod format;
mod json;
mod lines;
mod stamp;
mod topic;

use std::rc::Rc;

use extract::{Extracted, Extractor, Scope};
pub use fields::Fields;
pub(crate) use fields::{is_missing, number};
pub(crate) use format::BARE_FIELD;
pub use format::Format;
use format::Parser;
use lines::{Line, Lines};
pub use stamp::{Arrival, TimeField, TimeFormat, TimestampAssigner};
pub use topic::TopicFilter;

use crate::expression::Expression;
use crate::reading::{FieldName, Reading};
use crate::template::Template;
use crate::time::{Span, Wall};

/// A field that says up to which time a device has sent everything, written as the source writes its times.
pub type Marker = TimeField;

/// How one source's payloads are read.
#[derive(Clone)]
pub struct Decoding {
    pub source: String,
    pub format: Format,
    pub topics: Vec<TopicFilter>,
    pub exclude: Vec<TopicFilter>,
    pub takes_retained: bool,
    pub max_payload: usize,
    pub device: Option<Template>,
    pub values: Option<String>,
    /// Without one, readings are stamped on arrival.
    pub time: Option<Rc<dyn TimestampAssigner>>,
    pub marker: Option<Marker>,
    pub sequence: Option<String>,
    /// Fields that are part of the id, or have another job than being a value.
    pub reserved: Vec<String>,
    /// Variables that rules group by or ask about.
    pub labels: Vec<FieldName>,
    pub texts: Texts,
    /// In the order in which they are worked out.
    pub computed: Vec<(String, Expression)>,
    pub filter: Option<Expression>,
    /// Milliseconds to add to each stamp.
    pub offset: Option<Expression>,
}

/// The fields whose text a rule needs.
#[derive(Clone, Debug)]
pub enum Texts {
    All,
    Of(Vec<String>),
}

impl Texts {
    fn include(&self, name: &str) -> bool {
        if let Texts::Of(names) = self { names.iter().any(|own| own == name) } else { true }
    }
}

impl Decoding {
    fn reserves(&self, field: &str) -> bool {
        self.reserved.iter().any(|name| name == field) || self.time.as_ref().is_some_and(|time| time.uses(field))
    }
}

/// What became of one payload, or of one reading in it.
pub enum Decoded<'a> {
    Reading(&'a Reading),
    Rejected {
        reason: String,
        payload: &'a [u8],
    },
    /// Retained or excluded: the configuration says that it is no reading.
    Ignored,
    /// The source's `where` is not true of it.
    Filtered,
}

/// Takes what the decoder finds. Its error stops the decoding.
pub type Take<'a, E> = dyn FnMut(Decoded) -> Result<(), E> + 'a;

pub struct Decoder {
    lines: Lines,
    frames: Frames,
}

impl Decoder {
    pub fn new(decoding: Decoding) -> Decoder {
        Decoder {
            lines: Lines::new(decoding.max_payload),
            frames: Frames {
                parser: decoding.format.parser(),
                fields: Fields::default(),
                extractor: Extractor::default(),
                decoding,
            },
        }
    }

    /// Decodes one MQTT message.
    pub fn message<E>(&mut self, message: &Message, arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        let Message { topic, payload, retained } = *message;
        self.frames.parser.restart();
        let decoding = &self.frames.decoding;
        if retained && !decoding.takes_retained || decoding.exclude.iter().any(|filter| filter.matches(topic)) {
            return take(Decoded::Ignored);
        }
        let reason = match decoding.topics.iter().position(|filter| filter.matches(topic)) {
            None => "the topic matches none of the source's `topics`".into(),
            Some(_) if payload.len() > decoding.max_payload => too_large(decoding.max_payload),
            Some(_) if payload.trim_ascii().is_empty() => "the payload is empty".into(),
            Some(filter) => return self.frames.decode(payload, Some((topic, filter)), arrival, take),
        };
        take(Decoded::Rejected { reason, payload })
    }

    /// Decodes the lines that one read from a stream completes.
    pub fn stream<E>(&mut self, bytes: &[u8], arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        let limit = self.frames.decoding.max_payload;
        self.lines.feed(bytes, |line| match line {
            Line::Whole(line) => self.frames.decode(line, None, arrival, take),
            Line::TooLong(payload) => take(Decoded::Rejected { reason: too_large(limit), payload }),
        })
    }

    /// The stream broke off. Its unfinished line must not join the next one.
    pub fn interrupt<E>(&mut self, take: &mut Take<E>) -> Result<(), E> {
        self.frames.parser.restart();
        let payload = self.lines.interrupt();
        if payload.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace()) {
            return Ok(());
        }
        take(Decoded::Rejected { reason: "the line was cut short".into(), payload: &payload })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// The broker sent it from its store of retained messages.
    pub retained: bool,
}

pub fn too_large(limit: usize) -> String {
    format!("it is larger than the source's `max_payload` of {limit} bytes")
}

/// Decodes whole payloads.
struct Frames {
    decoding: Decoding,
    parser: Box<dyn Parser>,
    fields: Fields,
    extractor: Extractor,
}

impl Frames {
    fn decode<E>(
        &mut self,
        payload: &[u8],
        topic: Option<(&str, usize)>,
        arrival: Option<Wall>,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        let Frames { decoding, parser, fields, extractor } = self;
        let Ok(text) = str::from_utf8(payload) else {
            return take(Decoded::Rejected { reason: "it is not UTF-8 text".into(), payload });
        };
        // Firmware often sends the end of a C string along, and editors a byte order mark.
        let text = text.trim_matches(['\0', '\u{feff}', ' ', '\r', '\n']);
        if text.trim_ascii().is_empty() {
            return Ok(());
        }
        let topic = topic.and_then(|(topic, filter)| Some((topic, decoding.topics.get(filter)?)));
        let mut outcome = Ok(());
        let parsed = parser.parse(text, fields, &mut |text, fields| {
            let arrival = arrival.map_or(Arrival::InFile { after: extractor.reading.stamp }, Arrival::At);
            let extracted = fields.and_then(|fields| {
                extractor.compute(decoding, topic, fields);
                extractor.extract(decoding, &Scope { topic, fields: fields.within_limits()?, arrival })
            });
            outcome = match extracted {
                Ok(Extracted::Reading) => deliver(extractor, take),
                Ok(Extracted::Filtered) => take(Decoded::Filtered),
                Ok(Extracted::FilteredMarker) => take(Decoded::Filtered).and_then(|()| deliver(extractor, take)),
                Err(reason) => take(Decoded::Rejected { reason, payload: text.as_bytes() }),
            };
            outcome.is_ok()
        });
        match parsed {
            Ok(()) => outcome,
            Err(reason) => take(Decoded::Rejected { reason, payload }),
        }
    }
}

fn deliver<E>(extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    let reading = &mut extractor.reading;
    take(Decoded::Reading(reading))?;
    let Some(marker) = extractor.marker_ahead else { return Ok(()) };
    reading.fields.clear();
    (reading.stamp, reading.complete, reading.sequence) = (marker, Some(Span::ZERO), None);
    take(Decoded::Reading(reading))
}

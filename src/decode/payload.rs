//! Takes one whole payload through its parser, and makes a reading or a rejection of each thing in it.

use super::extract::{Extracted, Extractor};
use super::format::{Each, Format, Parser};
use super::scope::{Route, Scope};
use super::{Arrival, Decoded, Decoding, Fields, Take, adjust};
use crate::model::limits;
use crate::model::time::{Span, Wall};

/// How a payload came: on a topic that matches one of the filters, or from a peer.
#[derive(Clone, Copy)]
pub(super) struct Via<'a> {
    pub name: &'a str,
    pub filter: Option<usize>,
    pub arrival: Option<Wall>,
}

impl<'a> Via<'a> {
    fn route(self, decoding: &'a Decoding) -> Route<'a> {
        let filter = self.filter.and_then(|at| decoding.topics.get(at));
        filter.map_or(Route::Stream(self.name), |filter| Route::Topic(self.name, filter))
    }
}

/// Decodes whole payloads.
pub(super) struct Payloads {
    readings: Readings,
    json: String,
}

impl Payloads {
    pub(super) fn new(decoding: Decoding) -> Payloads {
        let (fields, extractor, json) = Default::default();
        Payloads { readings: Readings { decoding, fields, extractor }, json }
    }

    pub(super) fn decoding(&self) -> &Decoding {
        &self.readings.decoding
    }

    /// The parsers that come from `other` rely on the names that they have left in its fields.
    pub(super) fn take_fields_of(&mut self, other: &mut Payloads) {
        self.readings.fields = std::mem::take(&mut other.readings.fields);
    }

    /// Takes what the parser has held back.
    pub(super) fn finish<E>(&mut self, parser: &mut dyn Parser, via: Via, take: &mut Take<E>) -> Result<(), E> {
        self.readings.read(via, take, |fields, each| parser.finish(fields, each))
    }

    pub(super) fn decode<E>(
        &mut self,
        parser: &mut dyn Parser,
        payload: &[u8],
        via: Via,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        let text = match &self.readings.decoding.format {
            format if format.is_binary() => {
                super::format::to_json(payload, &mut self.json).map(|()| self.json.as_str())
            }
            // A receiver may put binary messages of its own before a sentence.
            Format::Nmea if let (Err(_), Some(start)) = (str::from_utf8(payload), memchr::memrchr(b'$', payload)) => {
                as_text(&payload[start..])
            }
            _ => as_text(payload),
        };
        let mut fault = None;
        match text {
            Ok(text) if text.trim_ascii_start().is_empty() => {}
            Ok(text) => self.readings.read(via, take, |fields, each| {
                if let Err(reason) = parser.parse(text, fields, each) {
                    fault = Some(reason);
                }
                if via.filter.is_some() {
                    parser.finish(fields, each);
                }
            })?,
            Err(reason) => fault = Some(reason),
        }
        fault.map_or(Ok(()), |reason| take(self.rejected(via, reason, payload)))
    }

    /// Of a payload that has no fields to go by.
    pub(super) fn rejected<'a>(&self, via: Via, reason: String, payload: &'a [u8]) -> Decoded<'a> {
        let decoding = &self.readings.decoding;
        let device = Scope { decoding, route: via.route(decoding), fields: &Fields::default() }.device_name();
        Decoded::Rejected { reason, payload, device }
    }
}

#[inline(always)]
fn as_text(payload: &[u8]) -> Result<&str, String> {
    let Ok(text) = str::from_utf8(payload) else { return Err("it is not UTF-8 text".into()) };
    // Firmware often sends the end of a C string along, and editors a byte order mark.
    let is_bare = payload.first().is_some_and(u8::is_ascii_graphic) && payload.last().is_some_and(u8::is_ascii_graphic);
    Ok(if is_bare { text } else { text.trim_matches(['\0', '\u{feff}', ' ', '\r', '\n']) })
}

/// Makes readings of what a parser finds.
struct Readings {
    decoding: Decoding,
    fields: Fields,
    extractor: Extractor,
}

impl Readings {
    fn read<E>(&mut self, via: Via, take: &mut Take<E>, parse: impl FnOnce(&mut Fields, &mut Each)) -> Result<(), E> {
        let (Readings { decoding, fields, extractor }, mut outcome) = (self, Ok(()));
        let (route, mut rejections) = (via.route(decoding), 0);
        parse(fields, &mut |text, fields| {
            if outcome.is_err() {
                return false;
            }
            let arrival = via.arrival.map_or(Arrival::InFile { after: extractor.last_stamp }, Arrival::At);
            let read = |fields: &mut Fields| {
                adjust::adjust(decoding, route, fields);
                let scope = Scope { decoding, route, fields };
                scope.fields.within_limits().map_err(|reason| (reason, None))?;
                extractor.extract(&scope, arrival).map_err(|reason| (reason, scope.device_name()))
            };
            let taken = match fields.map_err(|reason| (reason, None)).and_then(read) {
                Ok(Extracted::Reading) => deliver(extractor, take),
                Ok(Extracted::Filtered) => {
                    take(Decoded::Filtered(extractor.reading.sequence.map(|_| &extractor.reading)))
                }
                Ok(Extracted::FilteredMarker) => take(Decoded::Filtered(None)).and_then(|()| deliver(extractor, take)),
                Err((reason, device)) => {
                    let device = device.or_else(|| Scope { decoding, route, fields: &Fields::default() }.device_name());
                    rejections += 1;
                    take(match rejections <= limits::REJECTIONS {
                        true => Decoded::Rejected { reason, payload: text.as_bytes(), device },
                        false => Decoded::AlsoRejected { device },
                    })
                }
            };
            let Err(error) = taken else { return true };
            outcome = Err(error);
            false
        });
        outcome
    }
}

#[inline(always)]
fn deliver<E>(extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    let reading = &mut extractor.reading;
    take(Decoded::Reading(reading))?;
    let Some(marker) = extractor.marker_ahead else { return Ok(()) };
    reading.fields.clear();
    (reading.stamp, reading.complete, reading.sequence) = (marker, Some(Span::ZERO), None);
    take(Decoded::Reading(reading))
}

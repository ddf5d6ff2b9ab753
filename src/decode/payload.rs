//! Takes one whole payload through its parser, and makes a reading or a rejection of each thing in it.

use std::borrow::Cow;

use super::extract::{Extracted, Extractor};
use super::format::{Each, Parser};
use super::scope::{Route, Scope};
use super::{Arrival, Decoded, Decoding, Fields, Take, adjust};
use crate::model::limits;
use crate::model::time::{Span, Wall};
use crate::model::value::Value;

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
    decoding: Decoding,
    fields: Fields,
    extractor: Extractor,
}

impl Payloads {
    pub(super) fn new(decoding: Decoding) -> Payloads {
        Payloads { decoding, fields: Fields::default(), extractor: Extractor::default() }
    }

    pub(super) fn decoding(&self) -> &Decoding {
        &self.decoding
    }

    /// The parsers that come from `other` rely on the names that they have left in its fields.
    pub(super) fn take_fields_of(&mut self, other: &mut Payloads) {
        self.fields = std::mem::take(&mut other.fields);
    }

    /// Takes what the parser has held back.
    pub(super) fn finish<E>(&mut self, parser: &mut dyn Parser, via: Via, take: &mut Take<E>) -> Result<(), E> {
        self.read(via, take, |fields, each| parser.finish(fields, each))
    }

    pub(super) fn decode<E>(
        &mut self,
        parser: &mut dyn Parser,
        payload: &[u8],
        via: Via,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        let mut parsed = Ok(());
        self.read(via, take, |fields, each| {
            parsed = parser.parse(payload, fields, each);
            // A message stands alone, unlike a line of a stream.
            if via.filter.is_some() {
                parser.finish(fields, each);
            }
        })?;
        parsed.or_else(|reason| take(self.rejected(via, reason, payload)))
    }

    /// Makes one reading of values that need no parser.
    pub(super) fn take_values<E>(
        &mut self,
        values: &[(String, Option<Value>)],
        via: Via,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        self.read(via, take, |fields, each| {
            fields.clear();
            for (name, value) in values {
                fields.push_value(name, value.clone());
            }
            each(None, Ok(fields));
        })
    }

    /// The rejection of a payload that has no fields to go by.
    pub(super) fn rejected<'a>(&self, via: Via, reason: String, payload: &'a [u8]) -> Decoded<'a> {
        let decoding = &self.decoding;
        let device = Scope { decoding, route: via.route(decoding), fields: &Fields::default() }.device_name();
        Decoded::Rejected { reason, payload, device }
    }

    /// Makes a reading or a rejection of each thing that `parse` finds.
    fn read<E>(&mut self, via: Via, take: &mut Take<E>, parse: impl FnOnce(&mut Fields, &mut Each)) -> Result<(), E> {
        let Payloads { decoding, fields, extractor } = self;
        let route = via.route(decoding);
        let mut rejections = 0;
        let mut outcome = Ok(());
        parse(fields, &mut |text, parsed| {
            if outcome.is_err() {
                return false;
            }
            let mut reject = |reason, fields: &Fields, take: &mut Take<E>| {
                rejections += 1;
                reject(&Scope { decoding, route, fields }, reason, text, rejections, take)
            };
            outcome = match parsed {
                Err(reason) => reject(reason, &Fields::default(), take),
                Ok(fields) => {
                    let arrival = via.arrival.map_or(Arrival::InFile { after: extractor.last_stamp }, Arrival::At);
                    adjust::adjust(decoding, route, fields);
                    let scope = Scope { decoding, route, fields };
                    match fields.within_limits().and_then(|()| extractor.extract(&scope, arrival)) {
                        Ok(extracted) => hand_over(extracted, extractor, take),
                        Err(reason) => reject(reason, fields, take),
                    }
                }
            };
            outcome.is_ok()
        });
        outcome
    }
}

/// `count` is that of the payload's rejections, this one included.
fn reject<E>(scope: &Scope, reason: String, text: Option<&str>, count: usize, take: &mut Take<E>) -> Result<(), E> {
    // Past a limit, the field with the id may be among those that were left out.
    let device = scope.fields.within_limits().ok().and_then(|()| scope.device_name());
    let device = device.or_else(|| Scope { fields: &Fields::default(), ..*scope }.device_name());
    if count > limits::REJECTIONS {
        return take(Decoded::AlsoRejected { device });
    }
    let payload = text.map_or_else(|| Cow::Owned(scope.fields.describe()), Cow::Borrowed);
    take(Decoded::Rejected { reason, payload: payload.as_bytes(), device })
}

fn hand_over<E>(extracted: Extracted, extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    match extracted {
        Extracted::Reading => deliver(extractor, take),
        Extracted::Filtered => take(Decoded::Filtered(extractor.reading.sequence.map(|_| &extractor.reading))),
        Extracted::FilteredMarker => {
            take(Decoded::Filtered(None))?;
            deliver(extractor, take)
        }
    }
}

fn deliver<E>(extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    let reading = &mut extractor.reading;
    take(Decoded::Reading(reading))?;
    let Some(marker) = extractor.marker_ahead else { return Ok(()) };
    reading.fields.clear();
    reading.stamp = marker;
    reading.complete = Some(Span::ZERO);
    reading.sequence = None;
    take(Decoded::Reading(reading))
}

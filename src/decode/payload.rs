//! Runs one whole payload through its parser, and turns each item in the payload into a reading or a rejection.

use std::borrow::Cow;

use super::extract::{Extracted, Extractor};
use super::format::{Each, News, Parser, Recollection};
use super::scope::{Route, Scope};
use super::watch::Watch;
use super::{Arrival, Decoded, Decoding, Fields, LeftOut, Take, adjust};
use crate::model::limits;
use crate::model::time::{Span, Wall};
use crate::model::value::Value;

/// How a payload arrived: on a topic that matches one of the filters, or from a peer.
#[derive(Clone, Copy)]
pub(super) struct Via<'a> {
    /// The topic or the peer.
    pub name: &'a str,
    /// The index of the matching filter in the source's `topics`.
    pub filter: Option<usize>,
    pub arrival: Option<Wall>,
}

impl<'a> Via<'a> {
    fn route(self, decoding: &'a Decoding) -> Route<'a> {
        match self.filter.and_then(|index| decoding.topics.get(index)) {
            Some(filter) => Route::Topic(self.name, filter),
            None => Route::Stream(self.name),
        }
    }
}

/// Decodes whole payloads.
pub(super) struct Payloads {
    decoding: Decoding,
    fields: Fields,
    extractor: Extractor,
    pub watch: Watch,
    /// The last payload gave a reading or a rejection.
    has_items: bool,
}

impl Payloads {
    pub(super) fn new(decoding: Decoding) -> Payloads {
        Payloads {
            decoding,
            fields: Fields::default(),
            extractor: Extractor::default(),
            watch: Watch::default(),
            has_items: false,
        }
    }

    pub(super) fn decoding(&self) -> &Decoding {
        &self.decoding
    }

    /// Takes over the field buffers of `other`. Parsers moved from `other` rely on the names that they stored there.
    pub(super) fn take_fields_of(&mut self, other: &mut Payloads) {
        self.fields = std::mem::take(&mut other.fields);
    }

    /// Decodes whatever the parser has held back.
    pub(super) fn finish<E>(&mut self, parser: &mut dyn Parser, via: Via, take: &mut Take<E>) -> Result<(), E> {
        self.read(via, take, |fields, each| parser.finish(fields, each))
    }

    #[inline(always)]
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
        match parsed {
            Ok(()) if !self.has_items && self.decoding.format.may_ignore() => take(Decoded::Ignored),
            Ok(()) => Ok(()),
            Err(reason) => take(self.rejected(via, reason, payload)),
        }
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

    /// Lets a parser with a memory read a message, and passes on the news that this brings.
    pub(super) fn recall<E>(
        &self,
        parser: &mut dyn Parser,
        payload: &[u8],
        via: Via,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        let decoding = &self.decoding;
        let mut news = Vec::new();
        take(Decoded::NeedsRows(&mut |rows| {
            news = parser.recall(Recollection {
                rows,
                source: &decoding.source,
                topic: via.name,
                payload,
                arrival: via.arrival,
            })?;
            Ok(())
        }))?;
        news.into_iter().try_for_each(|news| match news {
            News::Request { topic, payload } => take(Decoded::Request { topic, payload }),
            News::State { identity, state } => {
                let device = Scope { decoding, route: via.route(decoding), fields: &identity }.device_name();
                device.map_or(Ok(()), |device| take(Decoded::State { device, state }))
            }
        })
    }

    /// The rejection of a payload that was not parsed into fields.
    pub(super) fn rejected<'a>(&self, via: Via, reason: String, payload: &'a [u8]) -> Decoded<'a> {
        let decoding = &self.decoding;
        let scope = Scope { decoding, route: via.route(decoding), fields: &Fields::default() };
        let device = scope.device_name();
        Decoded::Rejected { reason, payload, device }
    }

    /// Turns each item that `parse` finds into a reading or a rejection.
    #[inline(always)]
    fn read<E>(&mut self, via: Via, take: &mut Take<E>, parse: impl FnOnce(&mut Fields, &mut Each)) -> Result<(), E> {
        let Payloads { decoding, fields, extractor, watch, has_items } = self;
        *has_items = false;
        let route = via.route(decoding);
        let mut rejections = 0;
        let mut outcome = Ok(());
        parse(fields, &mut |text, parsed| {
            if outcome.is_err() {
                return false;
            }
            *has_items = true;
            let mut reject = |reason, fields: &Fields, take: &mut Take<E>| {
                rejections += 1;
                reject(&Scope { decoding, route, fields }, reason, text, rejections, take)
            };
            outcome = match parsed.and_then(|fields| adjust::unpack(decoding, fields).map(|()| fields)) {
                Err(reason) => reject(reason, &Fields::default(), take),
                Ok(fields) => {
                    let arrival = match via.arrival {
                        Some(now) => Arrival::At(now),
                        None => Arrival::InFile { after: extractor.last_stamp },
                    };
                    // A computed field may replace the field that it is made of.
                    watch.note_names(&Scope { decoding, route, fields });
                    adjust::adjust(decoding, route, fields, |scope, expression| {
                        watch.note_unknown(scope, expression, via.arrival)
                    });
                    let scope = Scope { decoding, route, fields };
                    let extracted = fields.within_limits().and_then(|()| extractor.extract(&scope, arrival));
                    let reading = matches!(extracted, Ok(Extracted::Reading)).then_some(&extractor.reading);
                    watch.observe(&scope, reading, &extractor.texts, via.arrival);
                    if let Ok(Extracted::Filtered | Extracted::FilteredMarker) = extracted {
                        watch.note_filtered(&scope, via.arrival);
                    }
                    match extracted {
                        Ok(extracted) => emit(extracted, &scope, extractor, take),
                        Err(reason) => reject(reason, fields, take),
                    }
                }
            };
            outcome.is_ok()
        });
        outcome
    }
}

/// Rejects one reading. `count` is the number of rejections in the payload so far, including this one.
fn reject<E>(scope: &Scope, reason: String, text: Option<&str>, count: usize, take: &mut Take<E>) -> Result<(), E> {
    // If a limit was exceeded, the field with the id may have been left out, so the fields can't be trusted.
    let mut device = None;
    if scope.fields.within_limits().is_ok() {
        device = scope.device_name();
    }
    if device.is_none() {
        device = Scope { fields: &Fields::default(), ..*scope }.device_name();
    }
    if count > limits::REJECTIONS {
        return take(Decoded::AlsoRejected { device });
    }
    let payload = match text {
        Some(text) => Cow::Borrowed(text),
        None => Cow::Owned(scope.fields.describe()),
    };
    take(Decoded::Rejected { reason, payload: payload.as_bytes(), device })
}

#[inline(always)]
fn emit<E>(extracted: Extracted, scope: &Scope, extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    match extracted {
        Extracted::Reading => emit_reading(extractor, take),
        Extracted::Filtered => {
            let has_sequence = extractor.reading.sequence.is_some();
            take(Decoded::Filtered(has_sequence.then_some(&extractor.reading), LeftOut(scope)))
        }
        Extracted::FilteredMarker => {
            take(Decoded::Filtered(None, LeftOut(scope)))?;
            emit_reading(extractor, take)
        }
    }
}

/// Emits the reading, and then its marker if the marker is ahead of the reading.
#[inline(always)]
fn emit_reading<E>(extractor: &mut Extractor, take: &mut Take<E>) -> Result<(), E> {
    let reading = &mut extractor.reading;
    take(Decoded::Reading(reading))?;
    let Some(marker) = extractor.marker_ahead else { return Ok(()) };
    reading.fields.clear();
    reading.stamp = marker;
    reading.complete = Some(Span::ZERO);
    reading.sequence = None;
    take(Decoded::Reading(reading))
}

//! Bytes to readings: framing, formats, device ids and stamps. Decoding reads no clock, and only Sparkplug B stores
//! anything.
//!
//! A program can bring its own [`TimestampAssigner`]; see [`watermark`](crate::watermark) for an example.

mod adjust;
mod derivation;
mod extract;
mod fields;
pub(crate) mod format;
mod framing;
mod known;
mod layout;
mod payload;
mod raw_value;
pub(crate) mod schema;
mod scope;
mod settings;
mod stamp;
mod topic;
mod watch;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;

use format::Parser;
use payload::{Payloads, Via};

use crate::model::reading::Reading;
use crate::model::time::Wall;
use crate::model::value::Value;
use crate::storage::{self, Rows};

pub(crate) use derivation::Derivations;
pub use fields::Fields;
pub(crate) use format::{DecoderScript, FormatSetup, FormatTable, typed_format};
#[cfg(test)]
pub(crate) use framing::FramingTable;
pub(crate) use framing::{Frame, Framer, Framing, FramingSetting};
pub(crate) use known::{Calibration, KnownDevice, KnownDevices};
pub(crate) use scope::PEER;
pub use settings::Decoding;
pub(crate) use settings::{ClockSpec, Marker, Texts};
pub use stamp::{Arrival, TimestampAssigner};
pub(crate) use stamp::{FormatTime, TimeField, TimeFormat};
pub(crate) use topic::TopicFilter;
pub(crate) use watch::{AwaitedName, Uses, Watch};

/// What became of one payload, or of one reading in it.
pub(crate) enum Decoded<'a> {
    Reading(&'a Reading),
    Rejected {
        reason: String,
        payload: &'a [u8],
        /// The device, if it can be identified.
        device: Option<String>,
    },
    /// A rejection that gets no record, because its payload has already had the maximum number of them.
    AlsoRejected {
        device: Option<String>,
    },
    /// A retained message or an excluded topic, which the configuration says to skip.
    Ignored,
    /// The source's `where` is not true of the reading. A reading with a sequence number is included, without values.
    Filtered(Option<&'a Reading>, LeftOut<'a>),
    /// The format has to look into its rows. This comes before the payload's other results.
    NeedsRows(&'a mut dyn FnMut(&mut dyn Rows) -> storage::Result<()>),
    /// A device says that it has gone offline, or is back.
    State {
        device: String,
        state: &'static str,
    },
    /// A message to publish at the source's broker.
    Request {
        topic: String,
        payload: Vec<u8>,
    },
}

/// What is known of a reading that the source's `where` has left out.
#[derive(Clone, Copy)]
pub(crate) struct LeftOut<'a>(&'a scope::Scope<'a>);

impl LeftOut<'_> {
    pub fn device(self) -> Option<String> {
        self.0.device_name()
    }

    pub fn has_number(self, field: &str) -> bool {
        self.0.operand(field).number.is_some()
    }
}

/// The callback that receives each result. An error from the callback stops the decoding.
pub(crate) type Take<'a, E> = dyn FnMut(Decoded) -> Result<(), E> + 'a;

pub(crate) struct Decoder {
    payloads: Payloads,
    /// The parser for MQTT messages.
    parser: Box<dyn Parser>,
    is_text: bool,
    has_memory: bool,
    /// The framer and parser of each stream, by peer. A source with only one stream uses the peer "".
    streams: BTreeMap<String, (Framer, Box<dyn Parser>)>,
}

impl Decoder {
    pub fn new(decoding: Decoding) -> Decoder {
        Decoder {
            parser: decoding.format.parser(),
            is_text: !decoding.format.reads_any_bytes(),
            has_memory: decoding.format.has_memory(),
            streams: BTreeMap::new(),
            payloads: Payloads::new(decoding),
        }
    }

    pub fn watch(&self) -> &Watch {
        &self.payloads.watch
    }

    pub fn watch_mut(&mut self) -> &mut Watch {
        &mut self.payloads.watch
    }

    /// Decodes one MQTT message.
    pub fn message<E>(&mut self, message: &TopicMessage, arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        let TopicMessage { topic, payload, retained } = *message;
        let decoding = self.payloads.decoding();
        if retained && !decoding.takes_retained {
            return take(Decoded::Ignored);
        }
        if decoding.exclude.iter().any(|filter| filter.matches(topic)) {
            return take(Decoded::Ignored);
        }
        let filter = decoding.topics.iter().position(|filter| filter.matches(topic));
        if filter.is_none() {
            let reason = "the topic matches none of the source's `topics`".into();
            return take(Decoded::Rejected { reason, payload, device: None });
        }
        let max_payload = decoding.max_payload;
        let is_gzip = decoding.is_gzip;
        self.payloads.watch.note_message(filter);
        let via = Via { name: topic, filter, arrival };
        if payload.len() > max_payload {
            return take(self.payloads.rejected(via, too_large(max_payload), payload));
        }
        let payload = match content(payload, is_gzip, self.is_text, max_payload) {
            Ok(content) => content,
            Err(reason) => return take(self.payloads.rejected(via, reason, payload)),
        };
        let payload = &*payload;
        if self.has_memory {
            self.payloads.recall(&mut *self.parser, payload, via, take)?;
        } else if payload.is_empty() || self.is_text && payload.trim_ascii().is_empty() {
            return take(self.payloads.rejected(via, "the payload is empty".into(), payload));
        }
        self.parser.note_topic(topic);
        self.payloads.decode(&mut *self.parser, payload, via, take)
    }

    /// Makes a reading of the values that a source has polled from a device. `topic` identifies the device.
    pub fn polled<E>(
        &mut self,
        topic: &str,
        values: &[(String, Option<Value>)],
        arrival: Option<Wall>,
        take: &mut Take<E>,
    ) -> Result<(), E> {
        let filter = self.payloads.decoding().topics.iter().position(|filter| filter.matches(topic));
        self.payloads.take_values(values, Via { name: topic, filter, arrival }, take)
    }

    /// Decodes the frames that one read from a stream completes.
    pub fn stream<E>(&mut self, peer: &str, bytes: &[u8], arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        let Decoding { format, framing, max_payload, has_parity, .. } = self.payloads.decoding();
        let is_cobs = *framing == Framing::Cobs;
        let marks_damage = *has_parity && self.is_text;
        let limit = *max_payload;
        let via = Via { name: peer, filter: None, arrival };
        let (framer, parser) =
            self.streams.entry(peer.into()).or_insert_with(|| (Framer::new(framing.clone(), limit), format.parser()));
        framer.note_arrival(arrival);
        framer.feed(bytes, |frame| match frame {
            Frame::TooLong(payload) => take(self.payloads.rejected(via, too_large(limit), payload)),
            Frame::Broken(payload, reason) => take(self.payloads.rejected(via, reason.into(), payload)),
            Frame::Whole(line) if marks_damage && line.contains(&0) => take(self.payloads.rejected(
                via,
                "a character failed its parity check; check the wiring, `baud` and `parity`".into(),
                line,
            )),
            Frame::Whole(payload) if !is_cobs => self.payloads.decode(&mut **parser, payload, via, take),
            Frame::Whole(payload) => match cobs::decode_vec(payload) {
                Ok(payload) => self.payloads.decode(&mut **parser, &payload, via, take),
                Err(_) => take(self.payloads.rejected(via, "not a whole COBS frame".into(), payload)),
            },
        })
    }

    /// Takes over another decoder's unfinished frames and headers.
    pub fn take_streams_of(&mut self, other: &mut Decoder) {
        self.streams = std::mem::take(&mut other.streams);
        self.payloads.take_fields_of(&mut other.payloads);
    }

    /// Discards a stream's unfinished frame, which can't be completed because bytes were dropped.
    pub fn skip_frame(&mut self, peer: &str) {
        if let Some((framer, _)) = self.streams.get_mut(peer) {
            framer.interrupt();
        }
    }

    /// Ends a stream. Its unfinished frame is rejected, so that the frame can't be joined to later bytes.
    pub fn end_stream<E>(&mut self, peer: &str, arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        if let Some((framer, _)) = self.streams.get_mut(peer) {
            framer.note_stall();
            self.stream(peer, &[], arrival, take)?;
        }
        let Some((mut framer, mut parser)) = self.streams.remove(peer) else { return Ok(()) };
        let via = Via { name: peer, filter: None, arrival };
        self.payloads.finish(&mut *parser, via, take)?;
        let payload = framer.interrupt();
        if framing::is_padding(&payload) {
            return Ok(());
        }
        let reason = match self.payloads.decoding().framing {
            Framing::Lines | Framing::Cobs => "the line was cut short: its end never came",
            _ => "the stream ended on bytes that are no whole frame; if no frame is found, check `framing`",
        };
        take(self.payloads.rejected(via, reason.into(), &payload))
    }

    pub fn end_streams<E>(&mut self, arrival: Option<Wall>, take: &mut Take<E>) -> Result<(), E> {
        let peers = Vec::from_iter(self.streams.keys().cloned());
        for peer in &peers {
            self.end_stream(peer, arrival, take)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct TopicMessage<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    /// The broker sent the message from its store of retained messages.
    pub retained: bool,
}

/// Takes a message's content out of its compression. Reading stops at the limit, however much the message would give.
fn content(payload: &[u8], is_gzip: bool, is_text: bool, limit: usize) -> Result<Cow<'_, [u8]>, String> {
    const GZIP_START: [u8; 3] = [0x1F, 0x8B, 0x08];
    if !is_gzip {
        let hint = "it is compressed; give the source gzip = true";
        return if is_text && payload.starts_with(&GZIP_START) { Err(hint.into()) } else { Ok(payload.into()) };
    }
    let mut content = Vec::new();
    match flate2::bufread::MultiGzDecoder::new(payload).take(limit as u64 + 1).read_to_end(&mut content) {
        Ok(length) if length > limit => Err(too_large(limit)),
        Ok(_) => Ok(content.into()),
        Err(error) => Err(format!("the source has gzip = true, but this can't be decompressed: {error}")),
    }
}

pub(crate) fn too_large(limit: usize) -> String {
    format!("it is larger than the source's `max_payload` of {limit} bytes")
}

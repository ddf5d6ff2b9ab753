//! The lines of a capture: the engine's inputs with their times, as JSON.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode::Message;
use crate::engine::Input;
use crate::function::Address;
use crate::plan::Plan;
use crate::state::codec::is_default;
use crate::time::{EventTime, Moment, Mono, Span, Wall};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line<'a> {
    at: Wall,
    mono: Option<Mono>,
    /// It holds for the lines that follow, too.
    synced: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    input: Kind,
    #[serde(skip_serializing_if = "is_default")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    topic: Option<String>,
    #[serde(borrow, skip_serializing_if = "is_default")]
    payload: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "is_default")]
    payload_base64: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    retained: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    boot: String,
    #[serde(default, skip_serializing_if = "is_default")]
    peer: String,
    #[serde(skip)]
    bytes: Option<Vec<u8>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Data,
    Tick,
    Start,
    StartPaused,
    Up,
    Down,
    Pause,
    Resume,
    Gap,
    HangUp,
    Refused {
        reason: String,
        count: u32,
    },
    Letter(Box<(Address, Address, Value)>),
    Announcement(Box<(String, Value)>),
    Health(Box<Value>),
}

impl<'a> Line<'a> {
    /// `sources` are the names of the plan's.
    pub fn of(now: Moment, input: &Input<'a>, sources: &[String]) -> Option<Line<'a>> {
        let line = |input| Line { input, ..Line::default() }.at(now);
        let from = |source: usize, input| Line { source: sources.get(source).cloned(), ..line(input) };
        Some(match input.clone() {
            Input::Start { boot, paused } => {
                Line { boot: boot.into(), ..line(if paused { Kind::StartPaused } else { Kind::Start }) }
            }
            Input::Message { source, message: Message { topic, payload, retained } } => {
                Line { topic: Some(topic.into()), retained, ..from(source, Kind::Data) }.with(payload)
            }
            Input::Bytes { source, peer, bytes } => Line { peer: peer.into(), ..from(source, Kind::Data) }.with(bytes),
            Input::Refused { source, topic, payload, reason, count } => {
                let kind = Kind::Refused { reason: reason.into(), count: count.try_into().unwrap_or(u32::MAX) };
                Line { topic: topic.map(Into::into), ..from(source, kind) }.with(payload)
            }
            Input::SourceUp { source } => from(source, Kind::Up),
            Input::SourceDown { source } => from(source, Kind::Down),
            Input::Gap { source, peer } => Line { peer: peer.into(), ..from(source, Kind::Gap) },
            Input::HangUp { source, peer } => Line { peer: peer.into(), ..from(source, Kind::HangUp) },
            Input::Letter { from, to, body } => line(Kind::Letter((from, to, body).into())),
            Input::Paused(is_paused) => line(if is_paused { Kind::Pause } else { Kind::Resume }),
            Input::Announcement { key, data } => line(Kind::Announcement((key.into(), data).into())),
            Input::Health(data) => line(Kind::Health(data.into())),
            Input::Tick => line(Kind::Tick),
            Input::End => return None,
        })
    }

    pub fn at(self, Moment { wall, mono, synced }: Moment) -> Line<'a> {
        Line { at: wall, mono: Some(mono), synced: Some(synced), ..self }
    }

    fn with(self, payload: &'a [u8]) -> Line<'a> {
        match str::from_utf8(payload) {
            Ok(text) => Line { payload: Some(text.into()), ..self },
            Err(_) => Line { payload_base64: Some(BASE64_STANDARD.encode(payload)), ..self },
        }
    }

    pub fn into_owned(self) -> Line<'static> {
        let Line { at, mono, synced, input, source, topic, payload, payload_base64, retained, boot, peer, bytes } =
            self;
        let payload = payload.map(|text| text.into_owned().into());
        Line { at, mono, synced, input, source, topic, payload, payload_base64, retained, boot, peer, bytes }
    }

    pub fn parse(text: &'a [u8]) -> Result<Line<'a>, String> {
        let mut line: Line = serde_json::from_slice(text).map_err(|error| {
            let fault = error.to_string().replace("at line 1 column", "at column");
            match memchr::memmem::find(text, b"\"at\"") {
                Some(_) => format!("{fault}. `at` and `mono` are whole numbers, and `payload` is a string"),
                None => format!("{fault}. This is no capture; for a plain file of readings, add --raw SOURCE"),
            }
        })?;
        if ![line.at.0, line.mono.unwrap_or_default().0]
            .iter()
            .all(|time| EventTime::PLAUSIBLE.contains(&EventTime(*time)))
        {
            return Err("`at` and `mono` are in milliseconds, and one is too large for that".into());
        }
        let decoded = line.payload_base64.as_ref().map(|text| BASE64_STANDARD.decode(text));
        line.bytes = decoded.transpose().map_err(|error| format!("`payload_base64` is not Base64: {error}"))?;
        Ok(line)
    }

    /// Without `mono`, time passes as `at` says, but never backwards.
    pub fn moment(&self, before: Option<Moment>) -> Moment {
        let guessed = before.map_or(Mono(0), |before| before.mono + (self.at - before.wall).max(Span::ZERO));
        let synced = self.synced.or(before.map(|before| before.synced)).unwrap_or(true);
        Moment { wall: self.at, mono: self.mono.unwrap_or(guessed), synced }
    }

    pub fn input(&self, plan: &Plan) -> Result<Input<'_>, String> {
        let source = || super::find_source(plan, self.source.as_deref().ok_or("the line names no `source`")?);
        let payload = self.bytes.as_deref().or(self.payload.as_deref().map(str::as_bytes));
        Ok(match &self.input {
            Kind::Tick => Input::Tick,
            Kind::Start | Kind::StartPaused => Input::Start { boot: &self.boot, paused: self.input != Kind::Start },
            Kind::Gap => Input::Gap { source: source()?, peer: &self.peer },
            Kind::HangUp => Input::HangUp { source: source()?, peer: &self.peer },
            Kind::Refused { reason, count } => {
                let (topic, payload) = (self.topic.as_deref(), payload.unwrap_or_default());
                Input::Refused { source: source()?, topic, payload, reason, count: (*count).into() }
            }
            Kind::Letter(letter) => {
                Input::Letter { from: letter.0.clone(), to: letter.1.clone(), body: letter.2.clone() }
            }
            Kind::Announcement(event) => Input::Announcement { key: &event.0, data: event.1.clone() },
            Kind::Health(data) => Input::Health((**data).clone()),
            Kind::Up => Input::SourceUp { source: source()? },
            Kind::Down => Input::SourceDown { source: source()? },
            Kind::Pause | Kind::Resume => Input::Paused(self.input == Kind::Pause),
            Kind::Data => {
                let (source, retained) = (source()?, self.retained);
                let payload = payload.ok_or("the line has neither `payload` nor `payload_base64`")?;
                if plan.sources[source].transport.is_stream() {
                    return Ok(Input::Bytes { source, peer: &self.peer, bytes: payload });
                }
                let topic = self.topic.as_deref().ok_or("a line of an MQTT source needs a `topic`")?;
                Input::Message { source, message: Message { topic, payload, retained } }
            }
        })
    }
}

//! The lines of a capture: the engine's inputs with their times, as JSON.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::decode::TopicMessage;
use crate::engine::{Input, REPEAT_AFTER};
use crate::function::Address;
use crate::model::time::{EventTime, Moment, Mono, Span, Wall};
use crate::model::value;
use crate::plan::Plan;
use crate::storage::codec::is_default;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CaptureLine<'a> {
    at: Wall,
    mono: Option<Mono>,
    /// Whether the wall clock is synchronised. A line without this key has the value of the line before.
    synced: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    input: LineKind,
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
    /// How long the message's connection had been open, if that was very short.
    #[serde(skip_serializing_if = "is_default")]
    connected_ms: Option<Span>,
    /// The decoded `payload_base64`.
    #[serde(skip)]
    bytes: Option<Vec<u8>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LineKind {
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

impl<'a> CaptureLine<'a> {
    /// The line for an input, or `None` for [`Input::End`]. `sources` are the names of the plan's sources.
    pub fn of(now: Moment, input: &Input<'a>, sources: &[String]) -> Option<CaptureLine<'a>> {
        let line = |input| CaptureLine { input, ..CaptureLine::default() }.at(now);
        let source_line = |source: usize, input| CaptureLine { source: sources.get(source).cloned(), ..line(input) };
        Some(match input.clone() {
            Input::Start { boot, paused } => {
                CaptureLine { boot: boot.into(), ..line(if paused { LineKind::StartPaused } else { LineKind::Start }) }
            }
            Input::Message { source, message: TopicMessage { topic, payload, retained }, connected_for } => {
                let connected_ms = (connected_for < REPEAT_AFTER).then_some(connected_for);
                CaptureLine { topic: Some(topic.into()), retained, connected_ms, ..source_line(source, LineKind::Data) }
                    .with_payload(payload)
            }
            Input::Polled { source, topic, values } => CaptureLine {
                topic: Some(topic.into()),
                payload: Some(polled_as_json(values).into()),
                ..source_line(source, LineKind::Data)
            },
            Input::Bytes { source, peer, bytes } => {
                CaptureLine { peer: peer.into(), ..source_line(source, LineKind::Data) }.with_payload(bytes)
            }
            Input::Refused { source, topic, payload, reason, count } => {
                let kind = LineKind::Refused { reason: reason.into(), count: count.try_into().unwrap_or(u32::MAX) };
                CaptureLine { topic: topic.map(Into::into), ..source_line(source, kind) }.with_payload(payload)
            }
            Input::SourceUp { source } => source_line(source, LineKind::Up),
            Input::SourceDown { source } => source_line(source, LineKind::Down),
            Input::Gap { source, peer } => CaptureLine { peer: peer.into(), ..source_line(source, LineKind::Gap) },
            Input::HangUp { source, peer } => {
                CaptureLine { peer: peer.into(), ..source_line(source, LineKind::HangUp) }
            }
            Input::FunctionMessage { from, to, body } => line(LineKind::Letter((from, to, body).into())),
            Input::OutboxFull(is_paused) => line(if is_paused { LineKind::Pause } else { LineKind::Resume }),
            Input::Announcement { key, data } => line(LineKind::Announcement((key.into(), data).into())),
            Input::Health(data) => line(LineKind::Health(data.into())),
            Input::Tick => line(LineKind::Tick),
            Input::End => return None,
        })
    }

    pub fn at(self, Moment { wall, mono, synced }: Moment) -> CaptureLine<'a> {
        CaptureLine { at: wall, mono: Some(mono), synced: Some(synced), ..self }
    }

    fn with_payload(self, payload: &'a [u8]) -> CaptureLine<'a> {
        match str::from_utf8(payload) {
            Ok(text) => CaptureLine { payload: Some(text.into()), ..self },
            Err(_) => CaptureLine { payload_base64: Some(BASE64_STANDARD.encode(payload)), ..self },
        }
    }

    pub fn into_owned(self) -> CaptureLine<'static> {
        CaptureLine { payload: self.payload.map(|text| text.into_owned().into()), ..self }
    }

    pub fn parse(text: &'a [u8]) -> Result<CaptureLine<'a>, String> {
        let mut line: CaptureLine = serde_json::from_slice(text).map_err(|error| {
            let fault = error.to_string().replace("at line 1 column", "at column");
            match memchr::memmem::find(text, b"\"at\"") {
                Some(_) => format!("{fault}. `at` and `mono` are whole numbers, and `payload` is a string"),
                None => format!("{fault}. This is no capture; for a plain file of readings, add --raw SOURCE"),
            }
        })?;
        let is_plausible = |millis| EventTime::PLAUSIBLE.contains(&EventTime(millis));
        if !is_plausible(line.at.0) || !is_plausible(line.mono.unwrap_or_default().0) {
            return Err("`at` and `mono` are in milliseconds, and one is too large for that".into());
        }
        if let Some(text) = &line.payload_base64 {
            let bytes =
                BASE64_STANDARD.decode(text).map_err(|error| format!("`payload_base64` is not Base64: {error}"))?;
            line.bytes = Some(bytes);
        }
        Ok(line)
    }

    /// The line's time. Without `mono`, monotonic time advances as far as `at` has, but never goes backwards.
    pub fn moment(&self, previous: Option<Moment>) -> Moment {
        let guessed = previous.map_or(Mono(0), |previous| previous.mono + (self.at - previous.wall).max(Span::ZERO));
        let synced = self.synced.or(previous.map(|previous| previous.synced)).unwrap_or(true);
        Moment { wall: self.at, mono: self.mono.unwrap_or(guessed), synced }
    }

    pub fn input(&self, plan: &Plan) -> Result<Input<'_>, String> {
        let source = || super::find_source(plan, self.source.as_deref().ok_or("the line names no `source`")?);
        let payload = self.bytes.as_deref().or(self.payload.as_deref().map(str::as_bytes));
        Ok(match &self.input {
            LineKind::Tick => Input::Tick,
            LineKind::Start | LineKind::StartPaused => {
                Input::Start { boot: &self.boot, paused: self.input == LineKind::StartPaused }
            }
            LineKind::Gap => Input::Gap { source: source()?, peer: &self.peer },
            LineKind::HangUp => Input::HangUp { source: source()?, peer: &self.peer },
            LineKind::Refused { reason, count } => {
                let topic = self.topic.as_deref();
                let payload = payload.unwrap_or_default();
                Input::Refused { source: source()?, topic, payload, reason, count: (*count).into() }
            }
            LineKind::Letter(message) => {
                let (from, to, body) = &**message;
                Input::FunctionMessage { from: from.clone(), to: to.clone(), body: body.clone() }
            }
            LineKind::Announcement(announcement) => {
                let (key, data) = &**announcement;
                Input::Announcement { key, data: data.clone() }
            }
            LineKind::Health(data) => Input::Health((**data).clone()),
            LineKind::Up => Input::SourceUp { source: source()? },
            LineKind::Down => Input::SourceDown { source: source()? },
            LineKind::Pause | LineKind::Resume => Input::OutboxFull(self.input == LineKind::Pause),
            LineKind::Data => {
                let source = source()?;
                let payload = payload.ok_or("the line has neither `payload` nor `payload_base64`")?;
                if plan.sources[source].transport.is_stream() {
                    return Ok(Input::Bytes { source, peer: &self.peer, bytes: payload });
                }
                let topic = self.topic.as_deref().ok_or("a line of an MQTT source needs a `topic`")?;
                Input::Message {
                    source,
                    message: TopicMessage { topic, payload, retained: self.retained },
                    connected_for: self.connected_ms.unwrap_or(REPEAT_AFTER),
                }
            }
        })
    }
}

/// Writes polled values as a JSON object. A polling source's format is JSON, so a replay decodes the same values.
fn polled_as_json(values: &[(String, Option<value::Value>)]) -> String {
    let fields = values.iter().map(|(name, value)| {
        let json = match value {
            None => "null".into(),
            Some(value) if value.number().is_some() => value.to_string(),
            Some(value) => value.to_json().to_string(),
        };
        format!("{}:{json}", Value::from(name.as_str()))
    });
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

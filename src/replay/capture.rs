//! The lines of a capture: the engine's inputs with their times, as JSON.

use std::borrow::Cow;

use base64::Engine as _;
use serde::Deserialize;

use crate::decode::Message;
use crate::engine::Input;
use crate::plan::Plan;
use crate::time::{EventTime, Moment, Mono, Span, Wall};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line<'a> {
    at: Wall,
    mono: Option<Mono>,
    /// It holds for the lines that follow, too.
    synced: Option<bool>,
    #[serde(default)]
    input: Kind,
    source: Option<String>,
    topic: Option<String>,
    #[serde(borrow)]
    payload: Option<Cow<'a, str>>,
    payload_base64: Option<String>,
    #[serde(default)]
    retained: bool,
    #[serde(default)]
    boot: String,
    #[serde(default)]
    peer: String,
    #[serde(skip)]
    bytes: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[default]
    Data,
    Tick,
    Start,
    Up,
    Down,
    Pause,
    Resume,
}

impl<'a> Line<'a> {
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
        let decoded = line.payload_base64.as_ref().map(|text| base64::prelude::BASE64_STANDARD.decode(text));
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
        Ok(match self.input {
            Kind::Tick => Input::Tick,
            Kind::Start => Input::Start { boot: &self.boot, paused: false },
            Kind::Up => Input::SourceUp { source: source()? },
            Kind::Down => Input::SourceDown { source: source()? },
            Kind::Pause | Kind::Resume => Input::Paused(self.input == Kind::Pause),
            Kind::Data => {
                let (source, retained) = (source()?, self.retained);
                let payload = self.bytes.as_deref().or(self.payload.as_deref().map(str::as_bytes));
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

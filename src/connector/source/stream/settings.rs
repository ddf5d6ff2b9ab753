//! The settings of a stream of frames.

use serde::Deserialize;

use crate::connector::source::Intake;
use crate::decode::Framing;
use crate::model::time::Span;
use crate::settings::{Result, Setting, Text, at_least, error_at, required};

/// How a stream is framed, polled and reopened.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamOptions {
    pub framing: Framing,
    /// Whether the stream's first bytes may be the end of a frame.
    pub starts_mid_frame: bool,
    /// What to write, and how often.
    pub request: Option<(Vec<u8>, Span)>,
    pub reopen_after: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StreamKeys {
    /// `"cobs"`, or lines that end in LF, CR or CRLF. Default: `"lines"`.
    framing: Option<Framing>,
    /// What to write to the device, such as `"READ\r\n"`, or `[0x02, 0xA5]` for bytes.
    request: Setting<Request>,
    /// How often. Required with `request`.
    request_every: Setting<Text<Span>>,
    /// Close and open again after this much silence.
    reopen_after: Setting<Text<Span>>,
    /// Whether the first bytes may be the end of a frame, and are to be rejected. Default: `true`, unless it listens.
    starts_mid_frame: Option<bool>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected text in quotes, or a list of bytes such as [0x02, 0xA5]")]
enum Request {
    Text(String),
    Bytes(Vec<u8>),
}

impl StreamKeys {
    pub fn compile(&self, intake: &mut Intake, is_listening: bool) -> Result<StreamOptions> {
        let request = match (&self.request, &self.request_every) {
            (None, None) => None,
            (None, Some(every)) => {
                return error_at(every, "this needs one more key, such as: request = \"READ\\r\\n\"");
            }
            (Some(request), _) => {
                required(&self.request_every, request, "request_every = \"5s\"")?;
                let bytes = match request.get_ref() {
                    Request::Text(text) if text.is_ascii() => text.as_bytes(),
                    Request::Text(_) => {
                        return error_at(
                            request,
                            "beyond ASCII, a character is several bytes; list the bytes, as in [0x02, 0xA5]",
                        );
                    }
                    Request::Bytes(bytes) => bytes,
                };
                at_least(&self.request_every, Span(10))?.map(|every| (bytes.into(), every))
            }
        };
        let min_reopen_after = request.as_ref().map_or(Span::ZERO, |(_, every)| *every) + Span(500);
        let framing = self.framing.unwrap_or_default();
        let starts_mid_frame = self.starts_mid_frame.unwrap_or(!is_listening);
        intake.framing = Some(framing);
        Ok(StreamOptions {
            framing,
            starts_mid_frame,
            request,
            reopen_after: at_least(&self.reopen_after, min_reopen_after)?,
        })
    }
}

//! The settings of a stream of frames.

use serde::Deserialize;

use crate::connector::source::Intake;
use crate::decode::FramingSetting;
use crate::model::time::Span;
use crate::settings::{Octets, Result, Setting, Text, at_least, error_at, required};

/// How a stream is joined, polled and reopened.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamOptions {
    /// Whether the stream's first bytes may be the end of a frame.
    pub starts_mid_frame: bool,
    /// What to write, and how often.
    pub request: Option<(Vec<u8>, Span)>,
    pub reopen_after: Option<Span>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StreamKeys {
    /// `"cobs"`, a [table](#framing), or lines that end in LF, CR or CRLF. Default: `"lines"`.
    framing: Setting<FramingSetting>,
    /// What to write to the device, such as `"READ\r\n"`, or `[0x02, 0xA5]` for bytes.
    request: Setting<Octets>,
    /// How often. Required with `request`.
    request_every: Setting<Text<Span>>,
    /// Close and open again after this much silence.
    reopen_after: Setting<Text<Span>>,
    /// Whether the first bytes may be the end of a frame, and are to be rejected. Default: `true`, unless it listens.
    starts_mid_frame: Option<bool>,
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
                let bytes = Octets::of(request)?;
                at_least(&self.request_every, Span(10))?.map(|every| (bytes, every))
            }
        };
        let min_reopen_after = request.as_ref().map_or(Span::ZERO, |(_, every)| *every) + Span(500);
        let starts_mid_frame = self.starts_mid_frame.unwrap_or(!is_listening);
        intake.framing = Some(FramingSetting::compile(&self.framing)?.unwrap_or_default());
        Ok(StreamOptions { starts_mid_frame, request, reopen_after: at_least(&self.reopen_after, min_reopen_after)? })
    }
}

//! The `serial` and `tcp` sources.

use std::net::Ipv4Addr;

use serde::Deserialize;
use tokio_serial::{DataBits, FlowControl, Parity, StopBits};

use super::decoding::Intake;
use crate::decode::Framing;
use crate::model::time::Span;
use crate::net::Remote;
use crate::plan::{Endpoint, Port, StreamOptions, Transport};
use crate::settings::tls::{self, ClientTlsTable, ListenKeys, Passwords, Schemes};
use crate::settings::{LoadContext, Result, Setting, Spanned, Table, Text, at_least, error_at, required};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PortKeys {
    /// The port. A name under `/dev/serial/by-id/` stays the same. Required.
    path: Setting<String>,
    /// Default: `9600`.
    baud: Option<std::num::NonZeroU32>,
    /// From 5 to 8. Default: `8`.
    data_bits: Setting<u8>,
    /// Or `"even"`, `"odd"`. Default: `"none"`.
    parity: Option<ParityName>,
    /// 1 or 2. Default: `1`.
    stop_bits: Setting<u8>,
    /// Or `"hardware"` for RTS/CTS, `"software"` for XON/XOFF. Default: `"none"`.
    flow_control: Option<FlowName>,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum ParityName {
    None,
    Even,
    Odd,
}

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum FlowName {
    None,
    Hardware,
    Software,
}

impl PortKeys {
    pub(super) fn compile(&self, beside: &Spanned<String>, example: &str) -> Result<Port> {
        fn bits<T: TryFrom<u8>>(setting: &Setting<u8>, usual: T, expected: &str) -> Result<T> {
            setting
                .as_ref()
                .map_or(Ok(usual), |bits| T::try_from(*bits.get_ref()).or_else(|_| error_at(bits, expected)))
        }
        Ok(Port {
            path: required(&self.path, beside, example)?.get_ref().clone(),
            baud: self.baud.map_or(9600, Into::into),
            data_bits: bits(&self.data_bits, DataBits::Eight, "expected 5, 6, 7 or 8")?,
            stop_bits: bits(&self.stop_bits, StopBits::One, "expected 1 or 2")?,
            parity: match self.parity {
                None | Some(ParityName::None) => Parity::None,
                Some(ParityName::Even) => Parity::Even,
                Some(ParityName::Odd) => Parity::Odd,
            },
            flow_control: match self.flow_control {
                None | Some(FlowName::None) => FlowControl::None,
                Some(FlowName::Hardware) => FlowControl::Hardware,
                Some(FlowName::Software) => FlowControl::Software,
            },
        })
    }
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RemoteKeys {
    /// `"tcp://host:port"` to connect to, or `"tls://host:port"`. Modbus has the ports 502 and 802. Required.
    url: Setting<String>,
    /// See [TLS of a client](#tls-of-a-client).
    tls: Setting<ClientTlsTable>,
}

impl RemoteKeys {
    pub(super) fn compile(
        &self,
        beside: &Spanned<String>,
        ports: Option<(u16, u16)>,
        context: &LoadContext,
    ) -> Result<Remote> {
        let (plain, secure) = ports.unzip();
        let schemes =
            Schemes { plain: (&["tcp"], plain), secure: (&["tls"], secure), example: "tcp://192.168.1.7:4001" };
        let url = required(&self.url, beside, "url = \"tcp://192.168.1.7:4001\" or listen = \"127.0.0.1:4001\"")?;
        tls::bare_remote(url, &schemes, &self.tls, context)
    }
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
    fn compile(&self, intake: &mut Intake, is_listening: bool) -> Result<StreamOptions> {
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
        let least_quiet = request.as_ref().map_or(Span::ZERO, |(_, every)| *every) + Span(500);
        let (framing, starts_anywhere) =
            (self.framing.unwrap_or_default(), self.starts_mid_frame.unwrap_or(!is_listening));
        intake.framing = Some(framing);
        Ok(StreamOptions {
            framing,
            starts_anywhere,
            request,
            reopen_after: at_least(&self.reopen_after, least_quiet)?,
        })
    }
}

pub(super) fn serial(table: &mut Table, intake: &mut Intake) -> Result<Transport> {
    let (port, stream) = (table.take::<PortKeys>()?, table.take_last::<StreamKeys>()?);
    let endpoint = Endpoint::Serial(port.compile(&table.kind, "path = \"/dev/ttyUSB0\"")?);
    Ok(Transport::Stream { endpoint, options: stream.compile(intake, false)? })
}

pub(super) fn tcp(table: &mut Table, intake: &mut Intake, context: &LoadContext) -> Result<Transport> {
    let stream = table.take::<StreamKeys>()?;
    if table.has("listen") {
        let listen = table.take_last::<ListenKeys>()?.compile(
            ((Ipv4Addr::LOCALHOST, 0).into(), 32),
            Passwords::Impossible,
            context,
        )?;
        return Ok(Transport::StreamListener { listen, options: stream.compile(intake, true)? });
    }
    let endpoint = Endpoint::Tcp(table.take_last::<RemoteKeys>()?.compile(&table.kind, None, context)?);
    Ok(Transport::Stream { endpoint, options: stream.compile(intake, false)? })
}

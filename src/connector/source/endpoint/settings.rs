//! The settings of a serial port, and of a TCP connection that the gateway makes.

use serde::Deserialize;
use tokio_serial::{DataBits, FlowControl, Parity, StopBits};

use crate::net::Remote;
use crate::settings::tls::{self, ClientTlsTable, Schemes};
use crate::settings::{LoadContext, Result, Setting, Spanned, error_at, required};

#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Serial(Port),
    Tcp(Remote),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub path: String,
    pub baud: u32,
    pub data_bits: DataBits,
    pub parity: Parity,
    pub stop_bits: StopBits,
    pub flow_control: FlowControl,
}

impl Endpoint {
    /// Describes a serial port, which no other source may use. Any number of sources may connect to one TCP server.
    pub fn claim(&self) -> Option<String> {
        match self {
            Endpoint::Serial(port) => Some(format!("the port {}", port.path)),
            Endpoint::Tcp(_) => None,
        }
    }
}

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
    pub fn compile(&self, beside: &Spanned<String>, example: &str) -> Result<Port> {
        fn bits<T: TryFrom<u8>>(setting: &Setting<u8>, default: T, expected: &str) -> Result<T> {
            let Some(bits) = setting else { return Ok(default) };
            T::try_from(*bits.get_ref()).or_else(|_| error_at(bits, expected))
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
    pub fn compile(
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

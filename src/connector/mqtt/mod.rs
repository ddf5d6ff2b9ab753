//! MQTT 3.1.1 and 5 over TCP or TLS, on rumqttc's codecs. No other module names rumqttc.
//!
//! rumqttc's event loop isn't used, because it can't skip an oversized message without buffering it, tie an ack to its
//! connection, or write many acks at once.

mod broker;
mod client;
mod connect;
mod frame_decoder;
mod framed;
mod incoming;
mod outgoing;

pub(crate) use broker::{Broker, BrokerKeys, Protocol};
pub(crate) use connect::{Connect, Login};
pub(crate) use framed::{Framed, SMALL_PACKET};
pub(crate) use incoming::Incoming;
pub(crate) use outgoing::{Outgoing, Refusal};

pub(crate) use client::{Client, Purpose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V311,
    V5,
}

/// Why a connection ended, or never began.
#[derive(Debug, thiserror::Error)]
pub(crate) enum MqttError {
    #[error("{}", crate::net::explain(.0))]
    Io(std::io::Error),
    #[error("the other side closed the connection")]
    Closed,
    #[error("the other side stopped answering")]
    Silent,
    #[error("a malformed or unexpected packet came: {0}")]
    Protocol(String),
    #[error("the other side speaks none of MQTT 3.1, 3.1.1 and 5")]
    Version,
    #[error("the broker said: {}", meaning(*.0))]
    Refused(u8),
    #[error("{0}")]
    Denied(String),
}

impl MqttError {
    pub fn refuses_version(&self) -> bool {
        matches!(self, MqttError::Refused(0x01 | 0x84))
    }

    pub fn is_hang_up(&self) -> bool {
        match self {
            MqttError::Io(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
            other => matches!(other, MqttError::Closed),
        }
    }
}

impl From<std::io::Error> for MqttError {
    fn from(error: std::io::Error) -> MqttError {
        // Few peers send TLS's `close_notify`, so an unexpected EOF counts as a normal close.
        if error.kind() == std::io::ErrorKind::UnexpectedEof { MqttError::Closed } else { MqttError::Io(error) }
    }
}

pub(crate) const NOT_AUTHORISED: u8 = 0x87;
pub(crate) const PACKET_TOO_LARGE: u8 = 0x95;

/// Describes an MQTT 5 reason code or an MQTT 3.1.1 CONNACK code.
pub(crate) fn meaning(code: u8) -> String {
    match code {
        0x00 => "goodbye",
        0x01 | 0x84 => "it doesn't take this version of MQTT",
        0x02 | 0x85 => "it doesn't take this client id",
        0x03 | 0x88 | 0x89 | 0x8B => "it is unavailable, busy or shutting down",
        0x04 | 0x86 => "wrong user name or password",
        0x05 | NOT_AUTHORISED => "not authorised; check `username`, `password` and the broker's access rules",
        0x8E => "another client has connected with the same client id",
        0x90 => "it doesn't take this topic",
        PACKET_TOO_LARGE => "the message is too large",
        0x96 => "messages come too fast",
        0x97 => "a quota is used up",
        0x99 => "it doesn't take this payload",
        0x9A => "it keeps no retained messages, which `status_topic`, `retain` and Home Assistant need",
        0x9B => "it doesn't take QoS 1",
        _ => return format!("reason code {code:#04x}"),
    }
    .into()
}

/// Reads a device's packets as the listener does, up to the first error.
#[cfg(fuzzing)]
pub fn read_packets(bytes: &[u8]) {
    let mut decoder = frame_decoder::FrameDecoder::new(Version::V311, 64);
    decoder.bytes.extend_from_slice(bytes);
    while let Ok(Some(packet)) = decoder.next() {
        if let Incoming::Connect(connect) = packet {
            decoder.version = connect.version;
        }
    }
}

//! Where readings come from.

use std::net::SocketAddr;
use std::rc::Rc;

use tokio_serial::{DataBits, FlowControl, Parity, StopBits};

use super::{Broker, Modbus};
use crate::decode::{ClockSpec, Decoding, Framing, TopicFilter};
use crate::model::reading::FieldName;
use crate::model::time::Span;
use crate::model::watermark::WatermarkGenerator;
use crate::net::{Remote, ServerTls};
use crate::settings::Secret;

#[derive(Clone)]
pub struct SourcePlan {
    pub name: String,
    pub transport: Transport,
    pub decoding: Decoding,
    pub clock: ClockSpec,
    pub watermarks: Rc<dyn WatermarkGenerator>,
    /// The variables and fields that go out with a device's records.
    pub labels: Vec<FieldName>,
}

impl SourcePlan {
    /// Whether each payload has a time of its own, so that two equal ones can't both be new.
    pub(crate) fn is_stamped(&self) -> bool {
        self.decoding.time.as_ref().is_some_and(|time| time.is_required())
    }

    /// Whether the connections and unfinished frames of one would do for the other.
    pub fn connects_like(&self, other: &SourcePlan) -> bool {
        fn essence(source: &SourcePlan) -> impl PartialEq + '_ {
            let Decoding { format, framing, max_payload, takes_retained, .. } = &source.decoding;
            let parser = source.transport.is_stream().then_some((format, framing));
            let sessions = matches!(source.transport, Transport::Listener { .. }).then(|| source.is_stamped());
            (&source.name, &source.transport, max_payload, takes_retained, parser, sessions)
        }
        essence(self) == essence(other)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Mqtt {
        broker: Broker,
        subscriptions: Vec<String>,
    },
    Listener {
        listen: ListenConfig,
        users: Vec<User>,
    },
    /// A serial port, or a TCP connection that the gateway makes.
    Stream {
        endpoint: Endpoint,
        options: StreamOptions,
    },
    StreamListener {
        listen: ListenConfig,
        options: StreamOptions,
    },
    Modbus(Modbus),
}

impl Transport {
    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Transport::Mqtt { .. } => "mqtt",
            Transport::Listener { .. } => "mqtt_listener",
            Transport::Stream { endpoint: Endpoint::Serial(_), .. } => "serial",
            Transport::Stream { .. } | Transport::StreamListener { .. } => "tcp",
            Transport::Modbus(_) => "modbus",
        }
    }

    /// Whether it brings reads that have yet to be cut into frames.
    pub fn is_stream(&self) -> bool {
        matches!(self, Transport::Stream { .. } | Transport::StreamListener { .. })
    }
}

/// Where and how the gateway listens.
#[derive(Clone, Debug, PartialEq)]
pub struct ListenConfig {
    pub address: SocketAddr,
    pub max_connections: usize,
    pub tls: Option<ServerTls>,
}

impl ListenConfig {
    pub fn checks_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(ServerTls::checks_clients)
    }
}

/// The name of a user that stands for the holder of any certificate.
pub const ANY_HOLDER: &str = "*";
/// The variable in a user's topics that stands for its name.
pub const OWN_NAME: &str = "user";

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub name: String,
    /// Without one, the user needs a certificate.
    pub password_hash: Option<Secret>,
    pub topics: Vec<TopicFilter>,
}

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

/// How a stream of frames is treated.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamOptions {
    pub framing: Framing,
    /// Its first bytes may be the end of a frame.
    pub starts_anywhere: bool,
    /// What to write, and how often.
    pub request: Option<(Vec<u8>, Span)>,
    pub reopen_after: Option<Span>,
}

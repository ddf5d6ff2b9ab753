//! The plan: a configuration, checked and compiled. Nothing changes it once the gateway runs.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::decode::Decoding;
use crate::template::Template;
use crate::time::Span;
use crate::watermark::WatermarkGenerator;

#[derive(Clone)]
pub struct Plan {
    pub gateway: GatewayPlan,
    pub sources: Vec<SourcePlan>,
    pub rules: Vec<RuleSpec>,
    pub sinks: Vec<SinkPlan>,
}

impl Plan {
    pub fn source_index(&self, name: &str) -> Option<usize> {
        self.sources.iter().position(|source| source.name == name)
    }
}

#[derive(Clone, Debug)]
pub struct GatewayPlan {
    pub id: String,
    /// Absent if neither the configuration nor the environment names one.
    pub state_dir: Option<PathBuf>,
    pub commit_interval: Span,
    pub outbox_limit: u64,
}

#[derive(Clone)]
pub struct SourcePlan {
    pub name: String,
    pub transport: Transport,
    pub decoding: Decoding,
    pub clock: ClockSpec,
    pub watermarks: Rc<dyn WatermarkGenerator>,
}

#[derive(Clone, Debug)]
pub enum Transport {
    Mqtt { broker: Broker, subscriptions: Vec<String> },
    Listener { listen: SocketAddr, max_connections: usize },
    Serial { path: String, baud: u32 },
}

/// How to reach an MQTT broker.
#[derive(Clone, Debug)]
pub struct Broker {
    pub host: String,
    pub port: u16,
    pub protocol: Protocol,
    pub client_id: Option<String>,
    pub login: Option<(String, Secret)>,
    pub keep_alive: Span,
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "mqtt://[{}]:{}", self.host, self.port),
            false => write!(f, "mqtt://{}:{}", self.host, self.port),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    /// MQTT 5, unless the broker has only 3.1.1.
    #[default]
    Auto,
    V5,
    V311,
}

/// Text that must not be printed.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

/// How a source treats its devices' clocks. It is stored, so that the devices of a removed source can be wound up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSpec {
    pub corrected: bool,
    pub out_of_order: Span,
    pub idle_after: Span,
    pub forget_after: Span,
}

/// A rule. It is stored, so that a changed or removed rule can still send what it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSpec {
    pub name: String,
    /// Absent for all sources.
    pub sources: Option<Vec<String>>,
    pub group_by: Option<Template>,
    pub kind: RuleKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RuleKind {
    Window(WindowSpec),
    Silence { after: Span },
}

impl RuleSpec {
    pub fn takes(&self, source: &str) -> bool {
        self.sources.as_ref().is_none_or(|sources| sources.iter().any(|name| name == source))
    }

    /// All that gives the rule's state its meaning. Two rules with equal fingerprints can share their state.
    pub fn fingerprint(&self) -> RuleSpec {
        let mut print = self.clone();
        print.sources.iter_mut().for_each(|sources| sources.sort());
        match &mut print.kind {
            RuleKind::Window(window) => {
                window.early = None;
                window.fields.iter_mut().for_each(|fields| fields.sort());
                window.aggregates.sort_by_key(Aggregate::name);
            }
            RuleKind::Silence { after } => *after = Span::ZERO,
        }
        print
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WindowSpec {
    pub shape: Shape,
    pub allowed_lateness: Span,
    pub early: Option<Span>,
    /// Absent for every number and boolean.
    pub fields: Option<Vec<String>>,
    pub aggregates: Vec<Aggregate>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Shape {
    /// A tumbling window starts every `size`.
    Grid {
        size: Length,
        every: Length,
        offset: Span,
        zone: Option<String>,
    },
    Session {
        gap: Span,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Length {
    Fixed(Span),
    Months(i64),
}

#[derive(Clone, Debug)]
pub struct SinkPlan {
    pub name: String,
    pub target: Target,
    pub when_full: WhenFull,
}

#[derive(Clone, Debug)]
pub enum Target {
    Mqtt { broker: Broker, topic: Template },
    Stdout { style: Style },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    #[default]
    Json,
    Text,
}

/// What a sink's backlog does to a full outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Pause,
    DropOldest,
}

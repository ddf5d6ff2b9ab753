//! The plan: a configuration, checked and compiled. Nothing changes it once it is made.

mod modbus;
mod remote;
mod rule;
mod sink;
mod source;

use std::path::PathBuf;

use crate::function::Registry;
use crate::model::time::Span;
use crate::settings::Secret;

pub use modbus::*;
pub use remote::*;
pub use rule::*;
pub use sink::*;
pub use source::*;

#[derive(Clone)]
pub struct Plan {
    pub gateway: GatewayPlan,
    pub status: Option<StatusPlan>,
    pub sources: Vec<SourcePlan>,
    /// Each comes after the one that it takes its input from.
    pub rules: Vec<RuleSpec>,
    pub sinks: Vec<SinkPlan>,
    pub registry: Registry,
}

impl Plan {
    /// Whether any sink takes records of this type.
    pub fn sends(&self, kind: &str) -> bool {
        self.sinks.iter().any(|sink| sink.selection.takes_type(kind))
    }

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
    pub health_interval: Span,
}

/// The read-only HTTP server.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusPlan {
    pub listen: std::net::SocketAddr,
    pub token: Option<Secret>,
    /// The names that it answers to beside addresses, in lower case.
    pub hosts: Vec<String>,
}

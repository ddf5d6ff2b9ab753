//! The plan: a configuration, checked and compiled. [`config`](crate::config) makes one.
//!
//! Before it runs a plan, a program may replace the parts that are public here.

pub(crate) mod query;
mod rule;
mod sink;
pub(crate) mod skips;
mod source;

use std::path::PathBuf;

use crate::function::Registry;
use crate::model::time::Span;
use crate::settings::Secret;
use crate::storage::history::Retention;

pub(crate) use rule::*;
pub(crate) use sink::*;
#[doc(hidden)]
pub use source::MqttRole;
pub use source::SourcePlan;
pub(crate) use source::*;

/// All that the daemon or a replay needs to run.
#[derive(Clone)]
pub struct Plan {
    /// The settings under `[gateway]`.
    pub gateway: GatewayPlan,
    pub(crate) status: Option<StatusPlan>,
    pub(crate) history: Retention,
    /// In the order of the configuration.
    pub sources: Vec<SourcePlan>,
    /// Each rule comes after the rule that it takes its input from.
    #[doc(hidden)]
    pub rules: Vec<RuleSpec>,
    #[doc(hidden)]
    pub sinks: Vec<SinkPlan>,
    pub(crate) registry: Registry,
}

impl Plan {
    /// Whether any sink takes records of this type.
    pub(crate) fn sends(&self, kind: &str) -> bool {
        self.sinks.iter().any(|sink| sink.selection.takes_type(kind))
    }

    /// The index in [`sources`](Self::sources) of the source with this name.
    pub fn source_index(&self, name: &str) -> Option<usize> {
        self.sources.iter().position(|source| source.name == name)
    }
}

/// The settings under `[gateway]`.
#[derive(Clone, Debug)]
pub struct GatewayPlan {
    /// The `gateway` of every record.
    pub id: String,
    /// Absent if neither the configuration nor the environment names a directory.
    pub state_dir: Option<PathBuf>,
    pub(crate) commit_interval: Span,
    pub(crate) outbox_limit: u64,
    pub(crate) health_interval: Span,
    pub(crate) memory_limit: u64,
}

/// The read-only HTTP server.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StatusPlan {
    pub listen: std::net::SocketAddr,
    pub token: Option<Secret>,
    /// The host names that the server accepts besides IP addresses, in lower case.
    pub hosts: Vec<String>,
    pub tls: Option<crate::net::ServerTls>,
}

impl StatusPlan {
    /// All that a reload can't change.
    pub fn fixed(&self) -> impl PartialEq {
        (self.listen, &self.token, &self.hosts, self.tls.is_some())
    }
}

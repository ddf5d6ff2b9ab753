//! Where records go.

use std::path::Path;
use std::rc::Rc;

use serde::Deserialize;

use crate::model::template::Template;
use crate::model::time::Span;
use crate::net::Remote;
use crate::util::dyn_eq::DynEq;

#[derive(Clone)]
pub struct SinkPlan {
    pub name: String,
    /// The sink's `type`.
    pub kind: &'static str,
    pub target: Rc<dyn Target>,
    pub when_full: WhenFull,
    pub selection: Selection,
}

impl PartialEq for SinkPlan {
    fn eq(&self, other: &SinkPlan) -> bool {
        self.name == other.name
            && self.target.dyn_eq(&*other.target)
            && self.when_full == other.when_full
            && self.selection == other.selection
    }
}

/// The settings of one type of sink, as far as the gateway and the configuration need to know them.
pub trait Target: DynEq {
    /// Present for a sink that sends over a network. Its events overtake its other records.
    fn sending(&self) -> Option<Sending> {
        None
    }

    /// The function that gets upstream's replies.
    fn reply_to(&self) -> Option<&str> {
        None
    }

    /// Describes a folder, stream or client id that no other source or sink may use.
    fn claim(&self) -> Option<String> {
        None
    }

    /// The folder below which the sink owns all records.
    fn folder(&self) -> Option<&Path> {
        None
    }

    /// The MQTT broker that the sink publishes to, and the topics.
    fn publishes(&self) -> Option<(&Remote, Vec<Template>)> {
        None
    }
}

/// What a sink's backlog does to a full outbox.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    #[default]
    Pause,
    DropOldest,
}

/// The records that a sink takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub types: Vec<String>,
    /// `None` selects all rules. A record that no rule made is selected by the name of its source.
    pub rules: Option<Vec<String>>,
}

impl Default for Selection {
    fn default() -> Selection {
        Selection { types: ["window", "row", "event", "data", "late", "outlier"].map(Into::into).into(), rules: None }
    }
}

impl Selection {
    pub fn takes(&self, kind: &str, rule: &str) -> bool {
        self.takes_type(kind) && self.takes_rule(rule)
    }

    pub fn takes_rule(&self, rule: &str) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.iter().any(|selected| selected == rule))
    }

    pub fn takes_type(&self, kind: &str) -> bool {
        self.types.iter().any(|selected| selected == kind)
    }
}

/// When a network sink sends its records, and which of them it leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sending {
    /// Absent if each record is a message.
    pub batching: Option<Batching>,
    /// Messages a second.
    pub rate_limit: Option<f64>,
    /// An older record is dropped.
    pub max_age: Option<Span>,
    /// A record is dropped once a newer one of its key has been made.
    pub keeps_latest: bool,
    /// It is dropped only once newer ones have had each of its fields.
    pub keeps_each_field: bool,
    /// Upstream takes the last record of each key for its present state.
    pub retains: bool,
}

impl Sending {
    /// Whether the records are commands or states, which do harm when they are stale.
    pub fn drops_stale(&self) -> bool {
        self.keeps_latest || self.max_age.is_some()
    }

    /// Whether it matters which record gives the present state of a key.
    pub fn needs_latest(&self) -> bool {
        self.keeps_latest || self.retains
    }
}

/// A batch is sent as soon as it reaches any of these limits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batching {
    pub count: usize,
    pub bytes: usize,
    pub age: Span,
}

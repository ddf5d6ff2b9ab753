//! Where records go.

use std::path::PathBuf;

use serde::Deserialize;

use super::Broker;
use crate::model::template::Template;
use crate::model::time::Span;
use crate::net::Remote;
use crate::settings::Secret;

#[derive(Clone, Debug, PartialEq)]
pub struct SinkPlan {
    pub name: String,
    pub target: Target,
    pub when_full: WhenFull,
    pub selection: Selection,
}

impl SinkPlan {
    pub fn batching(&self) -> Option<Batching> {
        match &self.target {
            Target::Mqtt(sink) => sink.batching,
            Target::Http(sink) => Some(sink.batching),
            Target::File(_) | Target::Stdout { .. } => None,
        }
    }
}

/// The records that a sink takes. It is stored, since it holds for a backlog after the settings have changed.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Selection {
    pub types: Vec<String>,
    /// Absent for all. A record that no rule made has its source for a rule.
    pub rules: Option<Vec<String>>,
}

impl Default for Selection {
    fn default() -> Selection {
        Selection { types: ["window", "event", "data", "late", "outlier"].map(Into::into).into(), rules: None }
    }
}

impl Selection {
    pub fn takes(&self, kind: &str, rule: &str) -> bool {
        self.takes_type(kind) && self.takes_rule(rule)
    }

    pub fn takes_rule(&self, rule: &str) -> bool {
        self.rules.as_ref().is_none_or(|rules| rules.iter().any(|own| own == rule))
    }

    pub fn takes_type(&self, kind: &str) -> bool {
        self.types.iter().any(|own| own == kind)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Mqtt(MqttSink),
    Http(HttpSink),
    File(FileSink),
    Stdout { style: Style },
}

impl Target {
    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Target::Mqtt(_) => "mqtt",
            Target::Http(_) => "http",
            Target::File(_) => "file",
            Target::Stdout { .. } => "stdout",
        }
    }
}

/// Records go out together at the first of these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batching {
    pub count: usize,
    pub bytes: usize,
    pub age: Span,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MqttSink {
    pub broker: Broker,
    pub topic: Template,
    pub encoding: Encoding,
    pub batching: Option<Batching>,
    pub status_topic: Option<Template>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HttpSink {
    pub remote: Remote,
    /// With the query. Either may hold a key.
    pub path: Secret,
    pub headers: Vec<(String, Secret)>,
    pub body: BodyFormat,
    /// The labels that line protocol has as tags.
    pub tags: Vec<String>,
    pub gzip: bool,
    pub timeout: Span,
    pub batching: Batching,
    /// The function that gets the replies.
    pub reply_to: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSink {
    pub path: PathBuf,
    pub folders: Template,
    pub max_bytes: u64,
    pub at_limit: AtLimit,
}

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident: $usual:ident, $other:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            #[default]
            $usual,
            $other,
        }
    };
}

choice!(Style: Json, Text);
choice!(Encoding: Json, Cbor);
choice!(BodyFormat: Json, Influx);
choice!(
    /// What a file sink does at its `max_size`.
    AtLimit: Pause, DeleteOldest
);
choice!(
    /// What a sink's backlog does to a full outbox.
    WhenFull: Pause, DropOldest
);

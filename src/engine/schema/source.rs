//! What the engine needs to know of the plan's sources. With the stored plan, it lets a recovery apply the log under
//! the plan that wrote it.

use serde::{Deserialize, Serialize};

use super::StoredClock;
use crate::model::reading::{FieldName, Labels};
use crate::storage::Stored;

/// In the order of the plan.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredSources(pub Vec<StoredSource>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredSource {
    pub name: String,
    pub watermarks: StoredWatermarks,
    pub waiting: Waiting,
    /// By their ids.
    pub known: Vec<StoredKnownDevice>,
    pub labels: Vec<FieldName>,
    pub takes_any_text: bool,
    /// The template of a device's id.
    pub device: Option<String>,
    pub filter: Option<String>,
    pub topic_variables: Vec<String>,
    /// The fields that the source itself works out, each with a text that says how.
    pub definitions: Vec<(String, String)>,
    /// The computed fields and their expressions.
    pub computed: Vec<(String, String)>,
    /// A template names the source's one value.
    pub names_its_value: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum StoredWatermarks {
    Bounded,
    Punctuated,
    /// A program's own generator.
    Custom,
}

/// Which of a source's input waits with its sender while the outbox is full.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Waiting {
    Nothing,
    /// MQTT messages that need an ack.
    Acknowledged,
    Everything,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct StoredKnownDevice {
    pub id: String,
    pub name: String,
    pub labels: Labels,
    /// Fields, each with its scale and offset.
    pub calibration: Vec<(String, f64, f64)>,
    pub clock: StoredClock,
}

impl Stored for StoredSources {}

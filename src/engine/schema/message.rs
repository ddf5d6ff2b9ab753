//! The rows of delayed messages.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::function::{Address, Timing};
use crate::model::time::Mono;
use crate::storage::{Stored, json};

#[derive(Serialize, Deserialize)]
pub struct Message {
    pub from: Address,
    pub to: Address,
    #[serde(deserialize_with = "json::read")]
    pub body: Value,
    /// The approximate size of the body.
    pub bytes: usize,
    pub hops: u16,
    /// The sender's timing, unless the message was delayed.
    pub timing: Option<Timing>,
}

/// A message, and its name if it has one.
#[derive(Serialize, Deserialize)]
pub struct DelayedMessage(pub Message, pub Option<String>);

/// How many delayed messages one address has.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DelayedCount(pub usize);

/// When the message of a name is due, and its number.
#[derive(Serialize, Deserialize)]
pub struct NamedMessage(pub Mono, pub i64);

impl Stored for DelayedMessage {}
impl Stored for DelayedCount {}
impl Stored for NamedMessage {}

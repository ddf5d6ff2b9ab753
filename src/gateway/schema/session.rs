//! What is remembered of MQTT senders and brokers.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::time::Wall;
use crate::storage::Stored;

#[derive(Default, Serialize, Deserialize)]
pub struct SessionHeader {
    pub connected: Wall,
    /// A device may ask to resume it.
    pub is_persistent: bool,
    /// It has sent a new packet with the id and content of a recent one.
    pub reuses_ids: bool,
    /// QoS 2 packets that have been taken and not released.
    pub unreleased: Vec<u16>,
    /// When it ends, if its device has left and had set a limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Wall>,
}

/// A packet id, and a hash of the topic and payload.
pub type Seen = [u8; 6];

/// The time of one commit, and its packets: one [`Seen`] after another.
#[derive(Default, Serialize, Deserialize)]
pub struct PacketBatch(pub Wall, pub ByteBuf);

/// Every topic filter that a source has had.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Subscriptions(pub Vec<String>);

pub fn seen(id: u16, topic: &[u8], payload: &[u8]) -> Seen {
    let [high, low] = id.to_be_bytes();
    let [a, b, c, d, ..] = xxh3_64_with_seed(payload, xxh3_64(topic)).to_le_bytes();
    [high, low, a, b, c, d]
}

impl Stored for SessionHeader {}
impl Stored for PacketBatch {}
impl Stored for Subscriptions {}

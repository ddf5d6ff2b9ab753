//! The store's ids, and the machine that it last ran on.

use serde::{Deserialize, Serialize};

use crate::gateway::Hardware;
use crate::storage::Stored;

#[derive(Serialize, Deserialize)]
pub struct Identity(pub Ids, #[serde(with = "HardwareFields")] pub Hardware);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ids {
    pub sessions: u64,
    pub records: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Hardware")]
struct HardwareFields {
    board_serial: Option<String>,
    machine_id: Option<String>,
    adapters: Vec<String>,
}

impl Stored for Identity {}

//! The row of a migration that is under way.

use serde::{Deserialize, Serialize};

use crate::storage::{Key, Stored};

/// What the next step of a migration does.
#[derive(Serialize, Deserialize)]
pub enum MigrationStep {
    Plan,
    /// From this key on.
    DeadLetters(Key),
    /// From this sequence number on.
    Outbox(u64),
    /// From this key on.
    Series(Key),
}

impl Stored for MigrationStep {}

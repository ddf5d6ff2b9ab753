//! The damage that has been reported, so that `status` can show it after a restart too.

use serde::{Deserialize, Serialize};

use crate::model::time::Wall;
use crate::storage::Stored;

/// The latest, oldest first.
#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct StoredDamages(pub Vec<StoredDamage>);

#[derive(Serialize, Deserialize)]
pub struct StoredDamage {
    pub at: Wall,
    pub file: String,
    pub lost: Option<String>,
    pub kept_as: Option<String>,
    /// Its event has been made.
    pub is_announced: bool,
}

impl Stored for StoredDamages {}

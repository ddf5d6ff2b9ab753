//! What a `script` stores, as JSON. `docs/storage.md` has the rules for changing it.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ScriptSource {
    /// As the configuration names it.
    pub file: String,
    pub text: String,
    pub params: Value,
}

//! What the formats with objects and arrays share: their keys, and the rules for a list of readings.

use serde::Deserialize;

use super::FormatSetup;
use crate::model::limits;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct NestedKeys {
    /// `json`, `cbor`: the path of an array of readings.
    each: Option<String>,
    /// `json`, `cbor`: the path of the one object to take values from.
    values: Option<String>,
}

impl NestedKeys {
    /// Returns the path of the list of readings.
    pub fn compile(self, setup: &mut FormatSetup) -> Option<String> {
        setup.values = self.values;
        self.each
    }
}

pub(super) const EMPTY_LIST: &str = "the list of readings is empty";

pub(super) fn too_deep() -> String {
    format!("nested more than {} levels deep", limits::NESTING)
}

pub(super) fn no_list_at(path: &str) -> String {
    format!("no array at `{path}`")
}

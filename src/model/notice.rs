//! A message about a likely mistake in the configuration, which no reading is rejected for.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A likely mistake, and its remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// The source or rule, as in ``source `plant` ``.
    pub about: String,
    /// The kind of mistake, such as `dropped_value`.
    pub kind: String,
    /// The field, topic filter or device id in question, if there is one.
    pub name: String,
    /// How many values were dropped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    /// What is wrong, and what to do.
    pub message: String,
}

impl Notice {
    pub(crate) fn new(about: &str, kind: &str, name: &str, message: String) -> Notice {
        Notice { about: about.into(), kind: kind.into(), name: name.into(), count: None, message }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.about, self.message)
    }
}

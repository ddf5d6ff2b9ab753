//! The names under which a `silence` keeps its timer and its state.

use crate::function::Slot;

pub const CHECK: &str = "check";

pub const OFFLINE: Slot = Slot::Value("offline");

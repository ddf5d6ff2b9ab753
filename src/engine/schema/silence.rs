//! The names under which a `silence` keeps its timer and its state.

use crate::function::Slot;

pub const CHECK: &str = "check";
/// Takes the place of `CHECK` once an outage has started the wait again.
pub const RECHECK: &str = "recheck";

pub const OFFLINE: Slot = Slot::Value("offline");

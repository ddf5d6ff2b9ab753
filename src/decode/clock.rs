//! How a source, or one of its devices, has its clock treated.

use serde::{Deserialize, Serialize};

use crate::model::time::Span;

/// How a source treats its devices' clocks. It is stored, so that the devices of a removed source can be wound up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSpec {
    pub corrected: bool,
    pub out_of_order: Span,
    pub idle_after: Span,
    pub forget_after: Span,
}

//! What is believed about each clock. Plain state machines: no rows, no records and no clock reads.

mod device;
mod gateway;
mod runs;
mod skew;
mod useless;

use crate::model::time::Span;

pub use device::{ClockContext, Ending, Placement, Verdict};

/// Two clocks this close count as agreeing. A step back this small only makes time stand still.
pub const TOLERANCE: Span = Span::seconds(5);

//! What is believed about each clock. Plain state machines: no rows, no records and no clock reads.

mod device;
mod gateway;
mod runs;
mod skew;

pub use device::{DeviceClock, Ending, Fate, NEVER_SET, Placement, Sample, Surroundings, Verdict};
pub use gateway::{Era, GatewayClock};

use crate::time::Span;

/// Two clocks this close count as agreeing, and a step back this small only makes time stand still.
pub const TOLERANCE: Span = Span::seconds(5);

//! The types that all else shares: times, values, readings and records. Nothing here does I/O.

pub(crate) mod compare;
pub mod expression;
pub mod limits;
pub mod reading;
pub mod record;
pub mod template;
pub mod time;
pub mod watermark;

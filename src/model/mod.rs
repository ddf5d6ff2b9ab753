//! The types that every other module shares: times, values, readings and records. Nothing here does I/O.

pub(crate) mod binary;
pub(crate) mod checksum;
pub(crate) mod compare;
pub mod expression;
pub mod limits;
pub mod notice;
pub mod reading;
#[doc(hidden)]
pub mod record;
pub mod template;
pub mod time;
pub mod value;
pub mod watermark;

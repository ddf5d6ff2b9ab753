//! An IoT edge gateway with event time, a watermark per device, and state that survives a power cut.

mod aggregate;
pub mod cli;
pub mod config;
mod connector;
pub mod daemon;
pub mod decode;
#[doc(hidden)]
pub mod engine;
pub mod function;
#[doc(hidden)]
pub mod gateway;
mod model;
mod net;
pub mod plan;
pub mod replay;
mod settings;
#[doc(hidden)]
pub mod storage;
mod util;

#[doc(hidden)]
pub use model::record;
pub use model::{reading, time, watermark};

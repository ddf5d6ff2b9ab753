//! An IoT edge gateway with event time, a watermark per device, and state that survives a power cut.
//!
//! Most people run the `tidegate` program, and need none of this. The library is for a program of your own:
//!
//! | To | Start at |
//! |---|---|
//! | add types of function, and keep the whole command line | [`function`] and [`cli::main_with`] |
//! | find a reading's time, or move a watermark, in your own way | [`watermark`] |
//! | run a configuration from your own code | [`config`], then [`daemon::run`] or [`replay::run`] |
//!
//! What these pages show keeps its path from one release to the next. Anything that they leave out may change.

mod aggregate;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod decode;
pub mod function;
mod model;
mod net;
pub mod plan;
pub mod replay;
mod settings;
mod sql;
mod util;

// These are open for the project's own simulation and tests.
#[doc(hidden)]
pub mod connector;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod gateway;
#[doc(hidden)]
pub mod storage;

#[doc(hidden)]
pub use model::record;
pub use model::{reading, time, watermark};
/// A function's state, messages and records are values of this library.
pub use serde_json;

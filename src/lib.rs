//! An IoT edge gateway with event time, a watermark per device, and state that survives a power cut.
//!
//! ```text
//! source ──bytes──▶ decode ──readings──▶ engine ──changes, records──▶ store ──outbox──▶ sink
//! ```
//!
//! [`config`] compiles TOML to a [`plan::Plan`]. [`daemon`] runs a plan against real sockets, ports and a disk, and
//! [`replay`] runs it on virtual time; both drive the same [`engine`]. [`watermark`] shows how to plug in your own
//! notion of time, and [`function`] your own keyed functions.

pub mod aggregate;
mod cbor;
pub mod cli;
mod clock;
mod compare;
pub mod config;
mod control;
mod correction;
pub mod daemon;
pub mod decode;
pub mod demo;
pub mod engine;
pub mod expression;
pub mod function;
pub mod gateway;
pub mod limits;
mod liveness;
mod mqtt;
pub mod net;
mod password;
pub mod plan;
mod readable;
pub mod reading;
pub mod record;
pub mod replay;
mod rule;
mod sink;
mod source;
pub mod state;
pub mod store;
mod task;
pub mod template;
mod throttle;
pub mod time;
pub mod watermark;
mod web;

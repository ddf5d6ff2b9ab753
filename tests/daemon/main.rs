//! The built program, over real sockets, terminals, signals and files. It needs no broker.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod brokers;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod listener;
mod peer;
mod process;
mod query;
mod serial;
mod state;
mod templates;

//! The gateway, engine and store on virtual time, with a disk and peers that fail.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../common/mod.rs"]
mod common;
mod faults;
mod formats;
mod medium;
mod peers;
mod scenarios;
mod site;
mod store;
mod world;

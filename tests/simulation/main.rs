//! The gateway, engine and store on virtual time, with a disk and peers that fail.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bursts;
#[path = "../common/mod.rs"]
mod common;
mod damage;
mod faults;
mod formats;
mod history;
mod medium;
mod orders;
mod peers;
mod scenarios;
mod site;
mod store;
mod uplinks;
mod upstream;
mod world;

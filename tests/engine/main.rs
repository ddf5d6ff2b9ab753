//! The engine on virtual time: decoding, time, windows and functions.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod aggregates;
mod alarms;
mod bench;
mod chains;
mod clocks;
#[path = "../common/mod.rs"]
mod common;
mod configuration;
mod counters;
mod decoding;
mod examples;
mod expressions;
mod fleets;
mod formats;
mod frames;
mod functions;
mod groups;
mod holds;
mod late;
mod meters;
mod notices;
mod orders;
mod plans;
mod queries;
mod query_errors;
mod query_orders;
mod recipes;
mod scripts;
mod sequences;
mod silence;
mod sparkplug;
mod values;
mod windows;

/// Property tests are seeded, so a failure repeats.
fn cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    // `MORE_CASES=50` runs fifty times as many.
    let cases = cases * std::env::var("MORE_CASES").map_or(1, |factor| factor.parse().unwrap());
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

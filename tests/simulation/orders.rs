//! Loggers that upload their backlog in any order, and twice, to a gateway that is killed at any time.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate::gateway::Tuning;
use tidegate::storage::StoreLimits;
use tidegate::time::Span;

use crate::common::*;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::world::{Outcome, World};

const CONFIGURATION: &str = r#"
source = [{ name = "in", type = "mqtt_listener", topics = ["{site}/{device}"], time = { field = "ts" }, clock = { mode = "device" } }]
window = [
    { name = "level", type = "sliding", size = "60s", every = "20s", fields = ["n"], aggregates = ["count", "sum", "time_weighted_mean"] },
    { name = "used", type = "tumbling", size = "30s", fields = ["kwh"], group_by = "{site}", aggregates = ["interpolated_increase"] },
    { name = "warm", type = "session", gap = "10s", where = "n > 8", fields = ["n"], aggregates = ["count"] },
]
sink = [{ name = "up", type = "mqtt", url = "mqtt://up" }]
"#;

/// The final figures of each window.
fn run(seed: u64, is_calm: bool) -> Outcome<BTreeMap<String, Value>> {
    let (mut script, mut chance) = (fastrand::Rng::with_seed(seed), fastrand::Rng::with_seed(!seed));
    let store = StoreLimits {
        log_bytes: 200_000,
        row_bytes: 20_000,
        record_bytes: 5000,
        history_bytes: chance.usize(..10_000),
    };
    let senders = vec![Sender::new(0, Some("loggers"), false, 1000)];
    let mut world = World::new(CONFIGURATION, senders, Tuning { cache_bytes: chance.usize(..20_000), store }, seed);
    let (mut stored, mut uploaded) = (Vec::new(), Vec::new());
    let mut is_dark = [false; 2];
    for step in 0..100 {
        for (device, is_dark) in is_dark.iter_mut().enumerate() {
            let payload =
                json!({ "ts": T0 + step * 4000, "n": script.u8(..12), "kwh": step * 8 + script.i64(0..4) }).to_string();
            *is_dark ^= !is_calm && chance.u8(..12) == 0;
            let reading = (format!("north/d{device}"), payload);
            // The first and the last reading are live.
            if *is_dark && (1..99).contains(&step) {
                stored.push(reading)
            } else {
                world.senders[0].publish(&reading.0, reading.1)
            }
        }
        if step == 99 || chance.u8(..15) == 0 {
            chance.shuffle(&mut stored);
            for (topic, payload) in stored.iter().chain(uploaded.iter().rev().take(chance.usize(..10))).cloned() {
                world.senders[0].publish(&topic, payload);
            }

            uploaded = std::mem::take(&mut stored);
        }
        if !is_calm && chance.u8(..6) == 0 {
            world.medium.state().coming =
                Some((chance.u32(..8), if chance.bool() { Fault::Kill } else { Fault::PowerCut }));
        }
        while world.machine.now.get().wall.0 < T0 + (step + 1) * 4000 {
            disturb(&mut world, &mut chance)?;
        }
    }
    for _ in 0..3 {
        (0..100).try_for_each(|_| disturb(&mut world, &mut chance))?;
        world.medium.state().coming = None;
        world.pass(Span::HOUR * 3);
    }
    let records = &world.upstreams[0].records;
    let name = |window: &Value| format!("{} {} {} {}", window["rule"], window["key"], window["start"], window["end"]);
    Ok(final_windows(records).into_iter().map(|window| (name(window), window["fields"].clone())).collect())
}

/// Runs for a moment, and starts the gateway again if a fault has struck it.
fn disturb(world: &mut World, chance: &mut fastrand::Rng) -> Outcome {
    world.connect_sink(0, true)?;
    world.run_for(Span(200))?;
    if world.medium.state().struck.is_some() {
        world.crash(Fault::Kill, Span(chance.i64(0..300)));
    }
    Ok(())
}

#[test]
fn the_final_windows_are_those_of_live_delivery_whenever_the_gateway_is_killed() {
    for seed in 0..20 {
        let (wanted, found) = (run(seed, true).unwrap(), run(seed, false).unwrap());
        assert!(wanted.len() > 50);
        for name in wanted.keys().chain(found.keys()) {
            assert_eq!(found.get(name), wanted.get(name), "seed {seed}: {name}");
        }
    }
}

//! Random runs with kills, power cuts, failing disks and failing links, compared with the same runs left in peace.
//!
//! `SEEDS=0..10000 cargo test --test simulation any_run` runs more of them, and `SEEDS=7..8` one again.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate::gateway::{Event, Tuning};
use tidegate::storage::redb::CheckpointLimits;
use tidegate::time::Span;

use crate::common::*;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::world::{Outcome, World};

const STEPS: i64 = 120;
const STEP: Span = Span(400);

const CONFIGURATION: &str = r#"
    source = [
        { name = "bare", type = "mqtt", url = "mqtt://broker", topics = ["{device}"], format = "value", field = "n" },
        { name = "stamped", type = "mqtt_listener", topics = ["{device}"], time = { field = "ts" } },
        { name = "direct", type = "mqtt_listener", listen = "127.0.0.1:1", topics = ["{device}"], format = "value", field = "n" },
    ]
    window = [
        { name = "stamps", type = "tumbling", size = "10s", sources = ["stamped"], aggregates = ["count", "sum"] },
        { name = "arrivals", type = "tumbling", size = "3s", sources = ["bare", "direct"], aggregates = ["count", "sum"] },
    ]
    function = [{ name = "quiet", type = "silence", after = "8s" }]
    sink = [{ name = "a", type = "mqtt", url = "mqtt://a" }, { name = "b", type = "mqtt", url = "mqtt://b" }]
"#;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Undisturbed,
    Faults,
    /// Faults, and a gateway whose acks leave before its commit.
    EarlyAcks,
    /// Faults, and commits that are not durable when their records leave.
    EarlyRecords,
}

/// The records that each upstream has in the end.
fn run(seed: u64, mode: Mode) -> Outcome<Vec<Vec<Value>>> {
    let (mut script, mut chance) = (fastrand::Rng::with_seed(seed), fastrand::Rng::with_seed(!seed));
    let mut window = || [1, 3, 20, 1000][script.usize(..4)];
    let senders = vec![
        Sender::new(0, None, false, window()),
        Sender::new(1, Some("stamped"), false, window()),
        Sender::new(2, Some("once"), true, window()),
        Sender::new(2, Some("again"), false, window()),
    ];
    let (interval, limit) = (["200ms", "5s"][script.usize(..2)], ["16KiB", "1GiB"][script.usize(..2)]);
    let configuration =
        format!("{CONFIGURATION}[gateway]\ncommit_interval = \"{interval}\"\noutbox_limit = \"{limit}\"");
    let checkpoints = CheckpointLimits {
        memory_bytes: chance.usize(..8000),
        log_bytes: 0..chance.usize(1..50_000),
        step: chance.usize(1..20),
    };
    let tuning = if mode == Mode::Undisturbed {
        Tuning::default()
    } else {
        Tuning { cache_bytes: chance.usize(..10_000), checkpoints }
    };
    let mut world = World::new(&configuration, senders, tuning, seed);
    world.medium.state().syncs_late = (mode == Mode::EarlyRecords).then_some(0);
    let skews = [(); 3].map(|()| script.i64(-3_600_000..3_600_000));

    for step in 0..STEPS {
        for _ in 0..script.usize(..6) {
            let (sender, device) = (script.usize(..4), script.usize(..3));
            let stamped = json!({ "ts": T0 + step * STEP.0 + skews[device], "n": script.u32(..1_000_000) });
            let payload = if sender == 1 { stamped.to_string() } else { script.u8(1..3).to_string() };
            world.senders[sender].publish(&format!("d{sender}{device}"), payload);
        }
        world.pass(STEP);
        world.poll()?;
        if mode != Mode::Undisturbed {
            disturb(&mut world, &mut chance)?;
        }
        for sender in 0..4 {
            world.send(sender)?;
            if mode == Mode::EarlyAcks {
                world.senders[sender].assume_acknowledged();
            }
        }
        (0..2).try_for_each(|sink| world.deliver(sink, chance.usize(..40), chance.u8(..4) > 0))?;
        if world.medium.state().struck.is_some() {
            world.crash(Fault::Kill, Span(chance.i64(0..5000)));
        }
    }
    let mut medium = world.medium.state();
    (medium.coming, medium.is_full) = (None, false);
    drop(medium);
    (0..2).try_for_each(|sink| world.connect_sink(sink, true))?;
    for _ in 0..20 {
        if !world.senders.iter().all(Sender::is_done) {
            world.run_for(Span::seconds(30))?;
        }
    }
    // Long enough for any hold to end, and every window and timer with it.
    for _ in 0..2 {
        world.pass(Span::HOUR * 3);
        world.run_for(Span::seconds(15))?;
    }
    Ok(world.upstreams.into_iter().map(|upstream| upstream.records).collect())
}

fn disturb(world: &mut World, chance: &mut fastrand::Rng) -> Outcome {
    let fault = [Fault::Kill, Fault::PowerCut, Fault::PowerCut, Fault::Error, Fault::Full][chance.usize(..5)];
    match chance.u8(..40) {
        0..4 => world.medium.state().coming = Some((chance.u32(..40), fault)),
        4 => world.crash(if chance.bool() { Fault::Kill } else { Fault::PowerCut }, Span(chance.i64(0..20_000))),
        5..8 => world.medium.state().is_full = false,
        8..10 => world.loses_replies = true,
        10..12 => {
            // Half of the time, the gateway doesn't notice that the connection is gone.
            if let Some(link) = world.senders[chance.usize(..4)].link.take().filter(|_| chance.bool()) {
                world.tell(Event::Closed { connection: link, orderly: false })?;
            }
        }
        12..24 => world.connect_sink(chance.usize(..2), chance.u8(..5) > 0)?,
        _ => {}
    }
    Ok(())
}

/// What must be the same however a run went. Readings stamped on arrival fall into other windows after a delay.
fn results(records: &[Value]) -> BTreeMap<String, (i64, f64)> {
    let mut results = totals(records, "stamps", "n", |window| format!("{} from {}", window["key"], window["start"]));
    results.extend(totals(records, "arrivals", "n", |window| text(&window["key"])));
    results
}

/// Each device went offline, and came back and went again any number of times.
fn check_timers(records: &[Value], devices: &[String]) -> Outcome {
    for device in devices {
        let states: Vec<String> = of_type(records, "event")
            .filter(|event| event["key"] == **device)
            .map(|event| text(&event["data"]["state"]))
            .collect();
        if states.len().is_multiple_of(2)
            || states.iter().zip(["offline", "online"].iter().cycle()).any(|(state, due)| state != due)
        {
            return Err(format!("a timer did not take effect once: {device} went {states:?}"));
        }
    }
    Ok(())
}

fn compare(seed: u64, mode: Mode) -> Outcome {
    let calm = run(seed, Mode::Undisturbed)?.remove(0);
    let (expected, devices) =
        (results(&calm), of_type(&calm, "window").map(|window| text(&window["key"])).collect::<Vec<_>>());
    assert!(
        expected.values().map(|total| total.0).sum::<i64>() > STEPS,
        "seed {seed} sends too little to show anything"
    );
    let upstreams = run(seed, mode)?;
    let found = results(&upstreams[0]);
    if let Some(key) = expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key)) {
        return Err(format!(
            "readings were lost or counted twice: {key} has {:?}, not {:?}",
            found.get(key),
            expected.get(key)
        ));
    }
    check_timers(&upstreams[0], &devices)?;
    if upstreams[0] == upstreams[1] { Ok(()) } else { Err("the two sinks got different records".into()) }
}

#[test]
fn any_run_ends_as_an_undisturbed_one_does() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..100".into());
    let (from, to) = seeds.split_once("..").expect("SEEDS is a range, such as 0..10000");
    let failures = (from.parse().unwrap()..to.parse().unwrap()).filter_map(|seed| {
        let outcome = std::panic::catch_unwind(|| compare(seed, Mode::Faults)).unwrap_or(Err("it panicked".into()));
        Some(format!("seed {seed}: {}\n", outcome.err()?))
    });
    let failures: String = failures.take(10).collect();
    assert!(failures.is_empty(), "{failures}");
}

fn catches(mode: Mode, finding: &str) -> bool {
    (0..50).any(|seed| compare(seed, mode).is_err_and(|error| error.contains(finding)))
}

#[test]
fn it_catches_an_ack_that_leaves_before_its_commit() {
    assert!(catches(Mode::EarlyAcks, "readings were lost"));
}

#[test]
fn it_catches_a_record_that_leaves_before_its_commit() {
    assert!(catches(Mode::EarlyRecords, "one id came with two contents"));
}

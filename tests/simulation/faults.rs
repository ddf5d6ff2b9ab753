//! Random runs with kills, power cuts, failing disks, damage, changed plans and failing links, compared with the same
//! runs left in peace.
//!
//! `SEEDS=0..10000 cargo test --test simulation any_run` runs more of them, and `SEEDS=7..8` one again.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate::gateway::{Event, Tuning};
use tidegate::storage::StoreLimits;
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
    { name = "changing", type = "tumbling", size = "4s", sources = ["direct"], aggregates = ["count", "sum"] },
]
    function = [{ name = "quiet", type = "silence", after = "8s" }]
    sink = [{ name = "a", type = "mqtt", url = "mqtt://a" }, { name = "b", type = "mqtt", url = "mqtt://b" }]
"#;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Undisturbed,
    Faults,
    /// Faults, and a byte that goes wrong in some files. All of that can be repaired.
    Flips,
    /// Faults, and pages that are erased. Readings may be lost, but not in silence.
    Erasures,
    /// Faults, and a gateway whose acks leave before its commit.
    EarlyAcks,
    /// Faults, and commits that are not durable when their records leave.
    Unsynced,
}

/// How a run has ended.
struct Ending {
    /// The records that each upstream has.
    upstreams: Vec<Vec<Value>>,
    /// The count and the sum of each device's readings in the history.
    history: BTreeMap<String, (i64, f64)>,
    has_been_full: bool,
}

fn run(seed: u64, mode: Mode) -> Outcome<Ending> {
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
    let store = StoreLimits {
        log_bytes: chance.u64(..300_000),
        row_bytes: chance.usize(..20_000),
        record_bytes: chance.usize(..10_000),
        history_bytes: chance.usize(..10_000),
    };
    let tuning = if mode == Mode::Undisturbed {
        Tuning::default()
    } else {
        Tuning { cache_bytes: chance.usize(..10_000), store }
    };
    let mut world = World::new(&configuration, senders, tuning, seed);
    world.medium.state().skips_syncs = mode == Mode::Unsynced;
    world.upstreams.iter_mut().for_each(|upstream| upstream.takes_any_order = mode == Mode::Erasures);
    let mut damaged = Vec::new();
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
        if mode != Mode::Undisturbed && chance.u8(..20) == 0 {
            // These packets come during a slow commit.
            let packets = Vec::from_iter(world.senders.iter_mut().filter_map(Sender::packets));
            world.tell_after_stall(Span(chance.i64(100..1000)), (0..).step_by(25).map(Span).zip(packets))?;
        }
        for sender in 0..4 {
            world.send(sender)?;
            if mode == Mode::EarlyAcks {
                world.senders[sender].assume_acknowledged();
            }
        }
        (0..2).try_for_each(|sink| world.deliver(sink, chance.usize(..40), chance.u8(..4) > 0))?;
        if world.medium.state().struck.is_some() {
            // The plan may have changed by the next start.
            let size = ["\"4s\"", "\"6s\""][chance.usize(..2)];
            world.plan = tidegate::config::parse(&configuration.replace("\"4s\"", size)).unwrap();
            world.crash(Fault::Kill, Span(chance.i64(0..5000)));
            damage(&world, mode, &mut damaged, &mut chance);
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
    let mut history = BTreeMap::<String, (i64, f64)>::new();
    for entry in world.history(Default::default()) {
        let (count, sum) = history.entry(entry.reading.device.clone()).or_default();
        *count += 1;
        *sum += entry.reading.number("n").unwrap();
    }
    let has_been_full = world.medium.state().has_been_full;
    Ok(Ending {
        upstreams: world.upstreams.into_iter().map(|upstream| upstream.records).collect(),
        history,
        has_been_full,
    })
}

/// Damages a file, at a place that is in use. A second flip in one file might be beyond repair.
fn damage(world: &World, mode: Mode, damaged: &mut Vec<String>, chance: &mut fastrand::Rng) {
    let mut medium = world.medium.state();
    let files = medium.sizes().into_iter().filter(|(name, _)| !damaged.contains(name) && !name.starts_with("damaged/"));
    let Some((name, _)) = chance.choice(Vec::from_iter(files)) else { return };
    let (pick, change) = (chance.usize(..), 1 << chance.u8(..8));
    let place = |bytes: &[u8]| {
        let used = Vec::from_iter((0..bytes.len()).filter(|at| ![0, 0x55].contains(&bytes[*at])));
        used.get(pick % used.len().max(1)).copied()
    };
    match mode {
        Mode::Flips => medium.damage(&name, |bytes| place(bytes).into_iter().for_each(|at| bytes[at] ^= change)),
        Mode::Erasures => medium.damage(&name, |bytes| {
            place(bytes)
                .into_iter()
                .for_each(|at| bytes[at / 4096 * 4096..].iter_mut().take(4096).for_each(|byte| *byte = 0))
        }),
        _ => {}
    }
    damaged.push(name);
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
    results.extend(totals(records, "changing", "n", |window| format!("{} under any plan", window["key"])));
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
    let calm = run(seed, Mode::Undisturbed)?;
    let expected = results(&calm.upstreams[0]);
    let devices = Vec::from_iter(of_type(&calm.upstreams[0], "window").map(|window| text(&window["key"])));
    assert!(
        calm.history.values().map(|total| total.0).sum::<i64>() > STEPS,
        "seed {seed} sends too little to show anything"
    );
    let Ending { upstreams, history, has_been_full } = run(seed, mode)?;
    let reports_loss = events(&upstreams[0]).contains(&"disk damage_found".into());

    // What a lost session has forgotten may come again, so after a loss a figure can be off either way.
    if mode == Mode::Erasures && reports_loss {
        return Ok(());
    }
    let found = results(&upstreams[0]);
    if let Some(key) = expected.keys().chain(found.keys()).find(|key| expected.get(*key) != found.get(*key)) {
        return Err(format!(
            "readings were lost or counted twice: {key} has {:?}, not {:?}",
            found.get(key),
            expected.get(key)
        ));
    }
    // The history gives way on a full disk, and its damage shows only when it is read.
    let may_be_short = has_been_full || mode == Mode::Erasures;
    let count = |totals: &BTreeMap<String, (i64, f64)>, device: &str| totals.get(device).map(|total| total.0);
    let is_wrong = |device: &&String| {
        if may_be_short {
            count(&history, device) > count(&calm.history, device)
        } else {
            history.get(*device) != calm.history.get(*device)
        }
    };
    if let Some(device) = devices.iter().find(is_wrong) {
        return Err(format!(
            "the history of {device} has {:?}, not {:?}",
            history.get(device),
            calm.history.get(device)
        ));
    }
    check_timers(&upstreams[0], &devices)?;
    let by_id =
        |records: &[Value]| BTreeMap::from_iter(records.iter().map(|record| (text(&record["id"]), record.clone())));
    if by_id(&upstreams[0]) == by_id(&upstreams[1]) {
        Ok(())
    } else {
        Err("the two sinks got different records".into())
    }
}

#[test]
fn any_run_ends_as_an_undisturbed_one_does() {
    let seeds = std::env::var("SEEDS").unwrap_or_else(|_| "0..100".into());
    let (from, to) = seeds.split_once("..").expect("SEEDS is a range, such as 0..10000");
    // These seeds have found faults that need several mishaps in a row.
    let rare = [255, 677, 1646, 1693, 3579, 5923, 7059];
    let failures = (from.parse().unwrap()..to.parse().unwrap()).chain(rare).filter_map(|seed: u64| {
        let mode = [Mode::Faults, Mode::Flips, Mode::Faults, Mode::Erasures][seed as usize % 4];
        let outcome = std::panic::catch_unwind(|| compare(seed, mode)).unwrap_or(Err("it panicked".into()));
        Some(format!("seed {seed}: {}\n", outcome.err()?))
    });
    let failures: String = failures.take(10).collect();
    assert!(failures.is_empty(), "{failures}");
}

fn catches(mode: Mode, finding: &str) -> bool {
    // Lost state can also give windows that the helpers refuse to add up.
    (0..50).any(|seed| {
        std::panic::catch_unwind(|| compare(seed, mode).is_err_and(|error| error.contains(finding))).unwrap_or(false)
    })
}

#[test]
fn it_catches_an_ack_that_leaves_before_its_commit() {
    assert!(catches(Mode::EarlyAcks, "readings were lost"));
}

#[test]
fn it_catches_a_commit_that_is_not_durable() {
    assert!(catches(Mode::Unsynced, "readings were lost"));
}

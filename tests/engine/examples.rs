//! Every example in `config/functions/`, against results that follow from its description.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tidegate::engine::Options;
use tidegate::plan::Plan;

use crate::bench::*;
use crate::common::*;

/// Arrival in seconds, device, and payload. Without a `ts`, it is stamped with its arrival.
type Story = Vec<(f64, &'static str, Value)>;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("config/functions")
}

fn plan(example: &str) -> Plan {
    tidegate::config::load(&folder().join(example).with_extension("toml")).unwrap_or_else(|error| panic!("{error}"))
}

fn stamped(at: f64, payload: &Value) -> String {
    let mut payload = payload.clone();
    payload["ts"] = (T0 + millis(payload["ts"].as_f64().unwrap_or(at))).into();
    payload.to_string()
}

fn series(device: &'static str, field: &str, every: f64, values: &[f64]) -> Story {
    values.iter().zip(0..).map(|(value, at)| (f64::from(at) * every, device, json!({ field: value }))).collect()
}

/// Each example's story, and when its capture ends.
fn stories() -> Vec<(&'static str, Story, f64)> {
    let beat = |at, device| (at, device, json!({ "n": 1 }));
    let scan = |at, device, item, change| (at, device, json!({ "item": item, "change": change }));
    let mut overload = series("saw", "amps", 1.0, &[10.0; 40]);
    (overload[20].2, overload[21].2) = (json!({ "amps": 55, "ts": 21 }), json!({ "amps": 50, "ts": 20 }));
    // 501 hours of running, heard every ten minutes; a stop; and a run that is not heard of for an hour.
    let mut motor: Story = (0..=3006).map(|at| (f64::from(at) * 600.0, "m", json!({ "running": at < 3006 }))).collect();
    motor.extend(
        [(600.0, true), (4200.0, true), (5100.0, false)]
            .map(|(at, on)| (1_803_600.0 + at, "m", json!({ "running": on }))),
    );
    let mut fahrenheit = series("oven", "temp_f", 30.0, &[50.0, 68.0, 86.0, 104.0, 32.0, 50.0]);
    fahrenheit.push((151.0, "oven", json!({ "temp_f": 900, "test": true })));
    vec![
        ("silence", vec![beat(0.0, "pump"), beat(200.0, "pump"), beat(900.0, "fan")], 1000.0),
        (
            "threshold",
            series("room", "temp", 60.0, &[5.0, 9.0, 9.0, 8.0, 9.0, 9.5, 10.0, 11.0, 7.5, 9.0, 7.0, 9.0]),
            700.0,
        ),
        ("deadband", series("t", "temp", 200.0, &[20.1, 20.4, 20.6, 20.2, 20.3, 20.7, 20.2]), 1300.0),
        (
            "batch",
            (0..230)
                .map(|at| beat(f64::from(at) / 10.0, ["a", "b"][at as usize % 2]))
                .chain([beat(100.0, "a")])
                .collect(),
            101.0,
        ),
        ("snapshot", overload, 41.0),
        ("chain", fahrenheit, 160.0),
        ("count", vec![beat(0.0, "a"), beat(10.0, "b"), beat(50.0, "a"), beat(100.0, "a"), beat(500.0, "b")], 501.0),
        (
            "stock",
            vec![
                scan(0.0, "dock", "bolt", 10),
                scan(1.0, "dock", "nut", 6),
                scan(2.0, "line", "bolt", -7),
                scan(3.0, "line", "bolt", -4),
                scan(4.0, "line", "nut", -2),
                scan(5.0, "dock", "nut", 20),
            ],
            9000.0,
        ),
        ("run-hours", motor, 1_810_000.0),
    ]
}

fn replayed(example: &str) -> Vec<Value> {
    let (_, story, end) = stories().into_iter().find(|(name, ..)| *name == example).unwrap();
    let line = |(at, device, payload): &(f64, &str, Value)| json!({ "at": T0 + millis(*at), "source": "plant", "topic": format!("plant/{device}"), "payload": stamped(*at, payload) });
    let lines = story.iter().map(line).chain([json!({ "at": T0 + millis(end), "input": "tick" })]);
    let (capture, mut output) = (lines.map(|line| format!("{line}\n")).collect::<String>(), Vec::new());
    let summary = tidegate::replay::run(&plan(example), Default::default(), capture.as_bytes(), &mut output).unwrap();
    assert_eq!((summary.counters.failed, summary.counters.rejected), (0, 0), "{}", String::from_utf8_lossy(&output));
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

#[test]
fn every_example_has_a_story() {
    let files = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let examples: BTreeSet<String> = files.filter_map(|file| Some(file.strip_suffix(".toml")?.into())).collect();
    assert_eq!(examples, stories().iter().map(|(name, ..)| name.to_string()).collect());
}

#[test]
fn every_example_gives_the_same_records_when_reloaded_after_every_input() {
    for (example, story, end) in stories() {
        let run = |reloads: bool| {
            let mut bench = Bench::planned(plan(example), Options::default());
            // Compiling a script three thousand times would show no more.
            for (at, device, payload) in &story[story.len().saturating_sub(300)..] {
                bench.skip_to(*at).publish(&format!("plant/{device}"), stamped(*at, payload));
                if reloads {
                    bench.restart();
                }
            }
            std::mem::take(&mut bench.at(end).end().records)
        };
        let undisturbed = run(false);
        assert!(!undisturbed.is_empty() && run(true) == undisturbed, "{example}");
    }
}

#[test]
fn silence() {
    let expected = ["fan 300: {state:offline}", "pump 500: {state:offline}", "fan 900: {state:online}"];
    assert_eq!(notes(&replayed("silence"), "offline"), expected);
}

#[test]
fn threshold() {
    // The first two minutes above 8 without a break end at minute 6. 7.5 is not low enough to clear.
    let expected = [
        "room 360: {field:temp,limit:8.0,side:above,state:raised,value:10.0}",
        "room 600: {field:temp,limit:8.0,side:above,state:cleared,value:7.0}",
    ];
    let records = replayed("threshold");
    assert_eq!(
        (notes(&records, "too-warm"), of_type(&records, "event").count()),
        (expected.map(Into::into).to_vec(), 2)
    );
}

#[test]
fn deadband() {
    let expected = ["t 0: {temp:20.1}", "t 400: {temp:20.6}", "t 1000: {temp:20.7}", "t 1200: {temp:20.2}"];
    let records = replayed("deadband");
    assert_eq!((notes(&records, "changes"), of_type(&records, "data").count()), (expected.map(Into::into).to_vec(), 4));
}

fn times_in(record: &Value) -> Vec<f64> {
    record["data"]["readings"].as_array().unwrap().iter().map(|reading| seconds(&reading["time"])).collect()
}

#[test]
fn batch() {
    let records = replayed("batch");
    let outline =
        |record: &Value| (seconds(&record["at"]), text(&record["data"]["reason"]), int(&record["data"]["count"]));
    let expected = [(9.9, "count", 100), (19.9, "count", 100), (80.0, "age", 30), (101.0, "expiry", 1)];
    assert_eq!(
        Vec::from_iter(records.iter().map(outline)),
        expected.map(|(at, reason, count)| (at, reason.into(), count))
    );
    let sent: Vec<f64> = (0..230).map(|at| f64::from(at) / 10.0).chain([100.0]).collect();
    assert_eq!(records.iter().flat_map(times_in).collect::<Vec<_>>(), sent);
    assert_eq!(
        records[0]["data"]["readings"][1],
        json!({ "source": "plant", "device": "b", "time": T0 + 100, "fields": { "n": 1.0 } })
    );
}

#[test]
fn snapshot() {
    // The reading of second 20 is overtaken, and still is the trigger. The watermark passes 25 with the stamp 31.
    let [record] = &replayed("snapshot")[..] else { panic!("there is not just one") };
    assert_eq!((seconds(&record["time"]), seconds(&record["at"])), (20.0, 31.0));
    assert_eq!(times_in(record), (10..=25).map(f64::from).collect::<Vec<_>>());
}

#[test]
fn chain() {
    // In Celsius: 10, 20; 30, 40; 0, 10.
    let records = replayed("chain");
    let hour = of_type(&records, "window").find(|window| window["rule"] == "hour").unwrap();
    assert_eq!(hour["fields"], json!({ "temp_c": { "count": 6, "min": 0.0, "max": 40.0, "mean": 110.0 / 6.0 } }));
    let expected = [
        "oven 119.999: {field:temp_c.mean,limit:30.0,side:above,state:raised,value:35.0}",
        "oven 179.999: {field:temp_c.mean,limit:30.0,side:above,state:cleared,value:5.0}",
    ];
    assert_eq!(notes(&records, "hot"), expected);
}

#[test]
fn count() {
    assert_eq!(notes(&replayed("count"), "count"), ["b 70: {count:1}", "a 160: {count:3}", "b 501: {count:1}"]);
}

#[test]
fn stock() {
    let records = replayed("stock");
    let levels = [
        "bolt 0: {level:10.0}",
        "nut 1: {level:6.0}",
        "bolt 2: {level:3.0}",
        "nut 4: {level:4.0}",
        "nut 5: {level:24.0}",
    ];
    assert_eq!(notes(&records, "stock"), [&levels[..], &["bolt 3602: {level:3.0,state:still_low}"]].concat());
    assert_eq!(notes(&records, "scans"), ["line 3: {available:3.0,item:bolt,state:refused}"]);
}

#[test]
fn run_hours() {
    let expected =
        ["m 1800000: {hours:500.0,state:service_due}", "m 1803600: {hours:501.0}", "m 1808700: {hours:501.25}"];
    assert_eq!(notes(&replayed("run-hours"), "run-hours"), expected);
}

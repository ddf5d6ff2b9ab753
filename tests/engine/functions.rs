//! The built-in functions at their edges. `examples.rs` has their ordinary work.

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Options;

use crate::bench::*;
use crate::common::*;

fn with(kind: &str, settings: &str) -> Bench {
    Bench::with(&(source(STAMPED) + &function("f", kind, settings)), Options::default())
}

/// One reading a second, from `start` on.
fn play(bench: &mut Bench, start: i32, values: &[f64]) {
    for (value, time) in values.iter().zip(start..) {
        bench.at(time.into()).send("a", time.into(), *value);
    }
}

fn snapshots(bench: &Bench) -> Vec<(f64, Vec<f64>)> {
    let times = |record: &Value| {
        record["data"]["readings"].as_array().unwrap().iter().map(|item| seconds(&item["time"])).collect()
    };
    of_type(&bench.records, "data").map(|record| (seconds(&record["time"]), times(record))).collect()
}

#[test]
fn a_threshold_with_two_limits_clears_one_before_it_raises_the_other() {
    let mut bench = with("threshold", "field = \"n\"\nabove = 0.3\nbelow = 0\nhysteresis = 0.1");
    play(&mut bench, 0, &[0.3, 0.4, 0.25, 0.2, 0.5, -1.0]);
    assert_eq!(events(&bench.records), ["a raised", "a cleared", "a raised", "a cleared", "a raised"]);
    assert_eq!(bench.times("event"), [1.0, 3.0, 4.0, 5.0, 5.0]);
}

#[test]
fn an_overtaken_reading_breaks_a_run_and_neither_raises_nor_clears() {
    let mut bench = with("threshold", "field = \"n\"\nabove = 5\nfor = \"3s\"");
    bench.send("a", 0.0, 9.0).at(2.0).send("a", 2.0, 9.0).send("a", 1.0, 0.0);
    play(&mut bench, 3, &[9.0; 4]);
    assert_eq!(bench.send("a", 5.5, 0.0).times("event"), [5.0]);
}

#[test]
fn a_threshold_goes_on_after_its_device_sets_its_clock_back() {
    let mut bench = with("threshold", "field = \"n\"\nabove = 0\nfor = \"20s\"");
    bench.live("a", 0..15, 0.0).live("a", 15..60, -3600.0);
    assert_eq!(bench.times("event"), [35.0 - 3600.0]);
}

#[test]
fn a_raised_alarm_outlives_a_new_limit_and_says_when_it_expires() {
    let limit = |above| {
        source(STAMPED) + &function("f", "threshold", &format!("field = \"n\"\nabove = {above}\nexpire_after = \"1h\""))
    };
    let mut bench = Bench::of(&limit(5));
    bench.send("a", 0.0, 9.0).send("b", 0.0, 9.0).reconfigure(&limit(10)).at(1.0).send("a", 1.0, 9.0).at(4000.0);
    assert_eq!(events(&bench.records), ["a raised", "b raised", "a cleared", "b expired"]);
}

#[test]
fn a_deadband_takes_percentages_and_text_and_forwards_only_what_moved() {
    let mut bench = with("deadband", "percent = 10\nfields = [\"n\", \"mode\"]");
    for (time, (n, mode)) in (0..).zip([(0, "off"), (0, "off"), (100, "off"), (109, "on"), (90, "on")]) {
        bench.at(time.into()).publish(
            "north/a",
            json!({ "ts": T0 + millis(time.into()), "n": n, "mode": mode, "other": time }).to_string(),
        );
    }
    assert_eq!(bench.notes("f"), ["a 0: {mode:off,n:0.0}", "a 2: {n:100.0}", "a 3: {mode:on}", "a 4: {n:90.0}"]);
}

#[test]
fn a_batch_stays_within_its_size_and_leaves_nothing_behind() {
    let mut bench = with("batch", "size = \"1KiB\"\nexpire_after = \"10s\"");
    let idle_rows = bench.live("a", [0], 0.0).at(20.0).commit().rows.len();
    bench.live("a", 21..120, 0.0).at(200.0).commit();
    let batches: Vec<&Value> = of_type(&bench.records, "data").map(|record| &record["data"]).collect();
    let sizes: Vec<usize> =
        batches[1..batches.len() - 1].iter().map(|data| data["readings"].to_string().len()).collect();
    assert!(sizes.len() > 5 && sizes.iter().all(|size| (950..=1024).contains(size)), "{sizes:?}");
    assert_eq!((batches.iter().map(|data| int(&data["count"])).sum::<i64>(), bench.rows.len()), (100, idle_rows));
}

#[test]
fn a_batch_is_sent_when_its_function_is_removed_or_its_device_forgotten() {
    let mut bench = with("batch", "count = 10");
    bench.live("a", [0], 0.0).live("b", [86_400], 0.0).at(30.0 * 86_400.0).reconfigure(&source(STAMPED));
    assert_eq!(Vec::from_iter(bench.records.iter().map(|record| text(&record["key"]))), ["a", "b"]);
}

#[test]
fn the_times_in_a_batch_move_when_the_gateway_gets_the_time() {
    let line = |at: i64, mono: i64, synced: bool| {
        json!({ "at": T0 + at, "mono": mono, "synced": synced, "source": "in", "topic": "north/a", "payload": "{\"n\":1}" }).to_string() + "\n"
    };
    let capture = [line(-3_600_000, 0, false), line(-3_599_000, 1000, false), line(2000, 2000, true)].concat();
    let records = replay(&(source("") + &function("f", "batch", "count = 10")), None, capture.as_bytes());
    let items = of_type(&records, "data").flat_map(|record| record["data"]["readings"].as_array().unwrap());
    assert_eq!(items.map(|item| seconds(&item["time"])).collect::<Vec<_>>(), [0.0, 1.0, 2.0]);
}

const AROUND: &str = "when = \"n > 5\"\nbefore = \"2s\"\nafter = \"20s\"";

#[test]
fn a_snapshot_of_a_device_that_dies_goes_out_by_projection() {
    let mut bench = with("snapshot", AROUND);
    play(&mut bench, 0, &[0.0, 0.0, 0.0, 0.0, 9.0]);
    assert_eq!(snapshots(bench.at(100.0)), [(4.0, vec![2.0, 3.0, 4.0])]);
    assert_eq!((seconds(&bench.records[0]["at"]), &bench.records[0]["data"]["idle"]), (34.0, &json!(true)));
}

#[test]
fn a_snapshot_that_outgrows_its_room_keeps_the_newest_readings_and_says_so() {
    let mut bench = with("snapshot", "when = \"n > 5\"\nbefore = \"1d\"\nafter = \"0s\"");
    bench.live("a", 0..10_500, 0.0).at(10_500.0).send("a", 10_500.0, 9.0).end();
    let (_, times) = &snapshots(&bench)[0];
    assert!(
        times.len() > 9900 && times.ends_with(&[10_499.0, 10_500.0]) && bench.records[0]["data"]["truncated"] == true
    );
}

proptest! {
    #![proptest_config(crate::cases(40))]

    #[test]
    fn snapshots_follow_the_times_of_the_readings_and_not_their_arrival(
        readings in prop::collection::vec((prop::bool::weighted(0.3), 0..4000_i32), 1..80),
        cache_bytes in prop::sample::select(vec![0, 1 << 20]),
    ) {
        let mut bench = Bench::with(&(source(STAMPED) + &function("f", "snapshot", AROUND)), Options { cache_bytes, ..Options::default() });
        let mut arrivals: Vec<_> = readings.iter().zip(0..).map(|(&(is_high, delay), time)| (time * 1000 + delay, time, is_high)).collect();
        arrivals.sort();
        for (at, time, is_high) in arrivals {
            bench.at(f64::from(at) / 1000.0).send("a", time.into(), if is_high { 9.0 } else { 0.0 });
        }
        let last = readings.len() as i32 - 1;
        let rises = (0..=last).filter(|&at| readings[at as usize].0 && (at == 0 || !readings[at as usize - 1].0));
        let expected = rises.map(|at| (f64::from(at), ((at - 2).max(0)..=(at + 20).min(last)).map(f64::from).collect()));
        prop_assert_eq!(snapshots(bench.end()), expected.collect::<Vec<_>>());
    }
}

#[test]
fn a_snapshot_is_sent_before_its_instance_expires() {
    let mut bench = with("snapshot", &format!("{AROUND}\nexpire_after = \"5s\""));
    assert_eq!(
        (snapshots(bench.send("a", 0.0, 9.0).at(6.0)), &bench.records[0]["data"]["idle"]),
        (vec![(0.0, vec![0.0])], &json!(true))
    );
}

#[test]
fn in_a_group_a_reading_that_its_device_has_overtaken_is_passed_over() {
    for (kind, settings) in [("threshold", "field = \"n\"\nabove = 8"), ("deadband", "")] {
        let mut bench = Bench::of(
            &(source(&format!("{STAMPED}clock.mode = \"device\""))
                + &function("f", kind, &format!("{settings}\ngroup_by = \"all\""))),
        );
        bench
            .at(10.0)
            .send("b", 9.0, 9.0)
            .send("a", 10.0, 9.0)
            .send("b", 10.0, 9.0)
            .send("a", 7.0, 1.0)
            .send("a", 12.0, 9.0);
        assert_eq!(bench.notes("f").len(), 1, "{kind}");
    }
}

#[test]
fn an_alarm_ends_when_its_function_turns_to_another_field() {
    let mut bench = with("threshold", "field = \"n\"\nabove = 5");
    bench
        .send("a", 0.0, 9.0)
        .reconfigure(&(source(STAMPED) + &function("f", "threshold", "field = \"rh\"\nabove = 50")));
    bench.publish("north/a", json!({ "ts": T0, "rh": 1 }).to_string());
    assert_eq!(bench.notes("f")[1], "a 0: {field:n,limit:5.0,side:above,state:expired,value:null}");
}

#[test]
fn an_alarm_that_a_new_limit_clears_names_that_limit() {
    let mut bench = with("threshold", "field = \"n\"\nabove = 30");
    bench
        .send("a", 0.0, 40.0)
        .reconfigure(&(source(STAMPED) + &function("f", "threshold", "field = \"n\"\nabove = 50")));
    assert_eq!(
        bench.send("a", 1.0, 41.0).notes("f")[1],
        "a 1: {field:n,limit:50.0,side:above,state:cleared,value:41.0}"
    );
}

#[test]
fn a_reading_without_the_field_of_a_function_is_counted_as_filtered() {
    for (kind, settings) in [("threshold", "field = \"rh\"\nabove = 5"), ("deadband", "fields = [\"rh\"]")] {
        let mut bench = with(kind, settings);
        bench.send("a", 0.0, 9.0).publish("north/a", json!({ "ts": T0, "rh": 1 }).to_string());
        let counters = bench.engine.rule_counters()[0];
        assert_eq!((counters.accepted, counters.filtered), (1, 1), "{kind}");
    }
}

#[test]
fn a_deadband_still_filters_in_a_group_of_more_members_than_a_script_could_keep() {
    let mut bench = Bench::of(&(source("") + &function("f", "deadband", "group_by = \"{site}\"")));
    (0..10_100).for_each(|n| _ = bench.publish(&format!("north/d{n}"), r#"{"n":1}"#));
    assert_eq!(bench.notes("f").len(), 1);
}

#[test]
fn a_reading_with_nothing_for_a_batch_or_a_snapshot_is_counted_as_filtered() {
    for (kind, settings) in [("batch", "count = 2"), ("snapshot", "when = \"x > 1\"\nbefore = \"1s\"\nafter = \"1s\"")]
    {
        let mut bench = Bench::of(&(source("") + &function("f", kind, &format!("fields = [\"x\"]\n{settings}"))));
        bench.publish("north/a", r#"{"n":1}"#).publish("north/a", r#"{"x":1}"#);
        let counters = bench.engine.rule_counters()[0];
        assert_eq!((counters.accepted, counters.filtered), (1, 1), "{kind}");
    }
}

#[test]
fn a_backlog_that_a_function_skips_is_counted_as_late_and_reported() {
    for (kind, settings) in [("deadband", ""), ("deadband", "group_by = \"all\""), ("snapshot", AROUND)] {
        let mut bench = Bench::of(&(source(SYNCHRONISED) + &function("f", kind, settings)));
        play(&mut bench, 0, &[1.0, 2.0]);
        play(&mut bench, 600, &Vec::from_iter((0..30).map(|n| f64::from(n % 2 * 9))));
        assert_eq!(bench.engine.notices(None), [], "{kind}");
        (1..=3).for_each(|minute| _ = bench.send("a", f64::from(minute * 60), 99.0));
        play(&mut bench, 630, &[1.0]);
        let counters = bench.engine.rule_counters()[0];
        assert_eq!((counters.accepted, counters.late), (33, 3), "{kind}");
        assert_eq!(bench.engine.notices(None)[0].kind, "missed_backlog", "{kind}");
    }
}

#[test]
fn slight_disorder_is_late_for_a_deadband_and_gives_no_warning() {
    let mut bench = with("deadband", "");
    bench.at(10.0).send("a", 10.0, 1.0).send("a", 9.5, 2.0);
    assert_eq!((bench.engine.rule_counters()[0].late, bench.engine.notices(None)), (1, vec![]));
}

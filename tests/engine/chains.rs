//! Rules that take the records of other rules.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

const FORWARD: &str = "fn on_reading(r) { emit(#{ n: r.fields.n }); }";
const SEEN: &str = "fn on_reading(r) { emit(#{ sum: r.fields[\"n.sum\"], revision: r.revision }); }";

fn named_window(name: &str, settings: &str) -> String {
    window(settings).replace("name = \"w\"", &format!("name = \"{name}\""))
}

fn results(records: &[Value], rule: &str) -> Vec<Value> {
    let own = final_windows(records).into_iter().filter(|window| window["rule"] == rule);
    own.map(|window| json!([window["key"], window["start"], window["fields"]])).collect()
}

proptest! {
    #![proptest_config(crate::cases(48))]

    /// Through windows with revisions, through a script, and through a script that waits for the watermark.
    #[test]
    fn a_window_at_the_end_of_a_chain_equals_one_over_the_readings(
        readings in prop::collection::vec((0..2_usize, 1..40_000_i32, 0..4000_i32, 0..100_i32), 1..60),
        is_stamped: bool,
        is_grouped: bool,
    ) {
        let keys = if is_grouped { "group_by = \"{site}\"\n" } else { "" };
        let long = "type = \"tumbling\"\nsize = \"2m\"\naggregates = [\"count\", \"sum\", \"p50\", \"stddev\"]\n";
        let delaying = "fn on_reading(r) { let key = `${r.time} ${r.device}`; list(key).push(r.fields.n); set_event_timer(key, r.time); }
                        fn on_timer(t) { for n in list(t.name).items() { emit(#{ n: n }); } list(t.name).clear(); }";
        let mut bench = Bench::of(&[
            source(&if is_stamped { format!("{STAMPED}clock.mode = \"device\"") } else { String::new() }),
            named_window("direct", &format!("{long}{keys}")),
            named_window("of-delayed", &format!("{long}from = \"delayed\"")),
            named_window("of-minutes", &format!("{long}from = \"w\"")),
            named_window("of-forwarded", &format!("{long}from = \"forwarded\"")),
            window(&format!("{MINUTES}{keys}early = \"7s\"\nallowed_lateness = \"1m\"")),
            script("delayed", "from = \"forwarded\"", delaying),
            script("forwarded", keys, FORWARD),
        ].concat());
        let mut now = 0.0;
        for (device, gap, delay, n) in readings {
            now += f64::from(gap) / 1000.0;
            let stamp = T0 + millis(now) - i64::from(delay);
            bench.at(now).publish(["north/a", "north/b"][device], json!({ "ts": stamp, "n": n }).to_string().replace(if is_stamped { "-" } else { "\"ts\"" }, "\"x\""));
        }
        let records = &bench.end().records;
        let only_n = |rule| results(records, rule).into_iter().map(|result| json!([result[0], result[1], result[2]["n"]])).collect::<Vec<_>>();
        prop_assert!(of_type(records, "rejected").chain(of_type(records, "late")).next().is_none());
        for rule in ["of-minutes", "of-forwarded", "of-delayed"] {
            prop_assert_eq!(only_n(rule), only_n("direct"), "{}", rule);
        }
    }
}

#[test]
fn a_script_gets_each_window_once_and_its_revisions_apart() {
    let revisions = "fn on_revision(r) { emit(#{ revised: r.fields[\"n.sum\"] }); }";
    let settings = format!("{MINUTES}early = \"1s\"\nallowed_lateness = \"1h\"");
    let scripts = script("once", "from = \"w\"", SEEN) + &script("both", "from = \"w\"", &format!("{SEEN}{revisions}"));
    let mut bench = Bench::of(&(source(STAMPED) + &window(&settings) + &scripts));
    bench.live("a", [0, 10], 0.0).at(70.0).send("a", 20.0, 1.0).live("a", [71, 72], 0.0).at(73.0);
    assert_eq!(bench.notes("once"), ["a 59.999: {revision:1,sum:2.0}"]);
    assert_eq!(bench.notes("both"), ["a 59.999: {revision:1,sum:2.0}", "a 59.999: {revised:3.0}"]);
}

#[test]
fn a_session_that_grows_is_a_revision() {
    let mut bench = Bench::of(
        &(source(STAMPED) + &window("type = \"session\"\ngap = \"40s\"") + &script("f", "from = \"w\"", SEEN)),
    );
    bench.live("a", [0], 0.0).at(100.0).send("a", 30.0, 1.0).end();
    assert_eq!((bench.notes("f").len(), of_type(&bench.records, "window").count()), (1, 2));
}

#[test]
fn the_last_windows_of_all_devices_reach_one_batch() {
    let chain = window(MINUTES) + &function("f", "batch", "from = \"w\"\ngroup_by = \"all\"\ncount = 100");
    for is_removed in [false, true] {
        let mut bench = Bench::of(&(source(STAMPED) + &chain));
        bench.live("a", [0], 0.0).live("b", [1], 0.0);
        if is_removed {
            bench.reconfigure(&source(STAMPED))
        } else {
            bench.end()
        };
        let counts: Vec<_> = of_type(&bench.records, "data").map(|record| int(&record["data"]["count"])).collect();
        assert_eq!((counts, bench.at(90_000.0).reasons().len()), (vec![2], 0));
    }
}

#[test]
fn a_changed_window_hands_what_it_held_to_the_function_that_stays() {
    let chain = |size| {
        source(STAMPED)
            + &window(&format!("type = \"tumbling\"\nsize = \"{size}\""))
            + &script("f", "from = \"w\"", SEEN)
    };
    let mut bench = Bench::of(&chain("1m"));
    assert_eq!(bench.live("a", [0, 1], 0.0).reconfigure(&chain("2m")).notes("f"), ["a 59.999: {revision:0,sum:2.0}"]);
}

#[test]
fn a_step_of_the_gateway_clock_closes_the_windows_of_a_chained_group_in_their_own_epoch() {
    let chain = script(
        "f",
        "group_by = \"{site}\"",
        "fn on_reading(r) { set_event_timer(r.time, r.time + 30000); } fn on_timer(t) { emit(#{ n: 1 }); }",
    );
    let mut bench = Bench::of(&(source("") + &chain + &window(&format!("{MINUTES}from = \"f\""))));
    bench.live("a", [0, 1], 0.0).step_clock(-3600.0).live("a", [2], 0.0).at(200.0);
    assert_eq!(
        (bench.epochs(), bench.windows()),
        (2, vec!["north 0..60 on_time r0: 2".into(), "north -3600..-3540 on_time r0: 1".into()])
    );
}

#[test]
fn a_record_for_a_device_that_was_never_heard_is_late_for_a_window() {
    let relay = "fn on_reading(r) { send(address(\"f\", \"ghost\"), 1); } fn on_message(m) { emit(#{ n: 1 }); }";
    let mut bench =
        Bench::of(&(source(STAMPED) + &script("f", "", relay) + &window(&format!("{MINUTES}from = \"f\""))));
    assert_eq!(bench.live("a", [0], 0.0).times("late"), [0.0]);
}

#[test]
fn what_a_function_makes_of_a_revision_counts_in_no_window_again() {
    let hours = named_window("h", "type = \"tumbling\"\nsize = \"1h\"\nfrom = \"f\"");
    let mut bench =
        Bench::of(&(source(STAMPED) + &window(MINUTES) + &function("f", "deadband", "from = \"w\"") + &hours));
    bench.live("a", [0, 10], 0.0).at(100.0).send("a", 20.0, 1.0).end();
    assert_eq!((total(&bench.records, "h", "n.sum"), bench.times("late")), ((1, 2.0), vec![59.999]));
}

#[test]
fn the_messages_of_held_readings_arrive_before_the_next_of_them_is_taken() {
    let relay = script("f", "", "fn on_reading(r) { send(address(\"g\", id()), 1); }")
        + &script("g", "", "fn on_message(m) { emit(#{ n: 1 }); }");
    let mut bench = Bench::of(&(source(STAMPED) + &relay + &window(&format!("{MINUTES}from = \"g\""))));
    bench.live("a", [0], 0.0);
    (0..100).for_each(|stamp| _ = bench.send("a", 3600.0 + f64::from(stamp) * 10.0, 1.0));
    assert_eq!(total(&bench.end().records, "w", "n").0, 101);
}

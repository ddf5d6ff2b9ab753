use serde_json::json;
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

fn numbered(settings: &str) -> Bench {
    Bench::new(&format!("sequence = \"seq\"\n{settings}"), MINUTES)
}

/// Each number goes with the stamp and the value that `content` gives it.
fn send(bench: &mut Bench, numbers: impl IntoIterator<Item = i64>, content: impl Fn(i64) -> (i64, i64)) {
    for seq in numbers {
        let (stamp, n) = content(seq);
        let mut payload = json!({ "seq": seq, "n": n });
        if stamp != 0 {
            payload["ts"] = json!(stamp);
        }
        bench.publish("north/a", payload.to_string());
    }
}

fn counts(bench: &mut Bench) -> (i64, u64, u64) {
    let counters = bench.end().engine.counters();
    (total(&bench.records, "w", "n").0, counters.repeated, counters.missing)
}

#[test]
fn a_replay_of_stamped_readings_is_dropped_however_far_back_it_starts() {
    let (mut bench, content) = (numbered(STAMPED), |seq| (T0 + seq, 7));
    send(&mut bench, 0..3000, content);
    send(bench.at(1800.0).restart(), 0..3010, content);
    assert_eq!(counts(&mut bench), (3010, 3000, 0));
}

#[test]
fn gaps_are_counted_and_a_straggler_closes_its_own() {
    let mut bench = numbered("");
    send(&mut bench, [1, 2, 6, 4, 4, 7, 100], |seq| (0, seq));
    assert_eq!(counts(&mut bench), (6, 1, 94));
}

#[test]
fn a_counter_that_wraps_or_restarts_loses_nothing_even_with_equal_values() {
    let mut bench = numbered("");
    send(&mut bench, (0..600).map(|count| count % 256).chain(1..50).chain([0, 1, 2, 5, 6]), |_| (0, 20));
    assert_eq!(counts(&mut bench), (654, 0, 2));
}

#[test]
fn a_device_that_always_sends_its_first_number_loses_nothing() {
    let mut bench = numbered("");
    for wake in 0..20 {
        send(bench.at(f64::from(wake) * 60.0), [0], |_| (0, 20));
    }
    assert_eq!(counts(&mut bench), (20, 0, 0));
}

#[test]
fn unstamped_readings_that_a_crashed_broker_replays_are_dropped() {
    for (from, value) in [(0, (|seq| seq) as fn(i64) -> i64), (40, |_| 20)] {
        let mut bench = numbered("");
        send(&mut bench, 0..100, |seq| (0, value(seq)));
        bench.at(600.0).input(Input::SourceDown { source: 0 }).at(630.0).input(Input::SourceUp { source: 0 });
        send(&mut bench, from..110, |seq| (0, value(seq)));
        assert_eq!(counts(&mut bench), (110, 100 - from as u64, 0));
    }
}

#[test]
fn a_reading_without_its_number_counts_and_the_number_is_no_value() {
    let mut bench = numbered("");
    bench.publish("north/a", r#"{"n":1}"#).publish("north/a", r#"{"n":1}"#).publish("north/a", r#"{"seq":3,"n":1}"#);
    assert_eq!((counts(&mut bench), total(&bench.records, "w", "seq").0), ((3, 0, 0), 0));
}

#[test]
fn a_replay_that_starts_at_a_filtered_reading_is_dropped_too() {
    let (mut bench, content) = (numbered(&format!("where = \"n != 5\"\n{STAMPED}")), |seq| (T0 + seq, seq));
    send(&mut bench, 1..=10, content);
    send(bench.at(60.0), 5..=10, content);
    assert_eq!(counts(&mut bench), (9, 6, 0));
}

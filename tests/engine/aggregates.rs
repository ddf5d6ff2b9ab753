use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Options;

use crate::bench::*;
use crate::common::*;

const ALL: &str =
    r#"aggregates = ["count", "sum", "min", "max", "mean", "first", "last", "stddev", "p50", "p95", "distinct"]"#;
const ORDERED: &str = r#"aggregates = ["time_weighted_mean", "increase"]"#;

/// The figures of `n` in each window, for readings as (seconds, value) in the order of their arrival.
fn figures(settings: &str, readings: impl IntoIterator<Item = (f64, Value)>) -> Vec<Value> {
    let configuration = source(&format!("{STAMPED}clock = {{ out_of_order = \"1h\" }}")) + &window(settings);
    let lines: String =
        readings.into_iter().map(|(time, n)| format!("{}\n", json!({ "ts": T0 + millis(time), "n": n }))).collect();
    final_windows(&replay(&configuration, Some("in"), lines.as_bytes()))
        .iter()
        .map(|window| window["fields"]["n"].clone())
        .collect()
}

fn of_values(values: impl IntoIterator<Item = f64>) -> Value {
    figures(&format!("{MINUTES}{ALL}"), values.into_iter().map(|value| (0.0, json!(value)))).remove(0)
}

#[test]
fn each_aggregate_has_its_textbook_value() {
    let readings = [(3.0, 4), (1.0, 9), (8.0, 5), (2.0, 4), (7.0, 2), (4.0, 4), (6.0, 5), (5.0, 7)];
    let expected = json!({
        "count": 8, "sum": 40.0, "min": 2.0, "max": 9.0, "mean": 5.0, "first": 9.0, "last": 5.0,
        "stddev": (32.0_f64 / 7.0).sqrt(), "p50": 4.0, "p95": 9.0, "distinct": 5,
    });
    assert_eq!(figures(&format!("{MINUTES}{ALL}"), readings.map(|(time, n)| (time, json!(n)))), [expected]);
}

#[test]
fn sums_and_deviations_stay_accurate_on_large_meter_readings() {
    let meter = of_values((0..3000).map(|step| 1e12 + f64::from(step % 3) * 0.25));
    assert_eq!((&meter["sum"], &meter["mean"]), (&json!(3e15 + 750.0), &json!(1e12 + 0.25)));
    assert!((meter["stddev"].as_f64().unwrap() - (125.0_f64 / 2999.0).sqrt()).abs() < 1e-15);
    assert_eq!(of_values([1e100, 1.0, -1e100])["sum"], 1.0);
    let steady = of_values([21.1; 7]);
    assert_eq!((&steady["mean"], &steady["stddev"]), (&json!(21.1), &json!(0.0)));
}

#[test]
fn a_figure_that_does_not_exist_is_null_and_costs_no_other() {
    assert_eq!(of_values([1.0])["stddev"], Value::Null);
    let huge = of_values([1.7e308, 1.7e308]);
    assert_eq!((&huge["sum"], &huge["count"]), (&Value::Null, &json!(2)));
}

#[test]
fn percentiles_of_many_values_are_within_the_documented_error() {
    let mut chance = fastrand::Rng::with_seed(1);
    // Within a factor of two: a thousandth of the range. Otherwise 0.7% of the value, with up to 8 powers of two.
    for (low, high, allowed) in [(990.0, 1020.0, 0.03), (1e9, 1e9 + 500.0, 0.5), (1.0, 256.0, 0.0)] {
        let mut values: Vec<f64> = (0..20_000).map(|_| low + chance.f64() * (high - low)).collect();
        let found = of_values(values.clone());
        values.sort_by(f64::total_cmp);
        for (name, truth) in [("p50", values[9_999]), ("p95", values[18_999])] {
            let allowed = if allowed > 0.0 { allowed } else { truth * 0.008 };
            assert!((found[name].as_f64().unwrap() - truth).abs() <= allowed, "{name} is {}, not {truth}", found[name]);
        }
    }
}

#[test]
fn distinct_is_exact_for_a_few_values_and_close_for_many() {
    assert_eq!(of_values((0..4000).map(|n| f64::from(n % 2000)))["distinct"], 2000);
    assert!((47_500..52_500).contains(&int(&of_values((0..50_000).map(f64::from))["distinct"])));
}

#[test]
fn distinct_counts_texts_and_long_ids_digit_for_digit() {
    let tags = [
        json!("red"),
        json!("blue"),
        json!("red"),
        json!(9_000_000_000_000_000_101_u64),
        json!(9_000_000_000_000_000_102_u64),
    ];
    let settings = format!("{MINUTES}fields = [\"n\"]\naggregates = [\"count\", \"distinct\"]");
    assert_eq!(figures(&settings, tags.map(|tag| (0.0, tag))), [json!({ "count": 5, "distinct": 4 })]);
}

fn ordered(shape: &str, readings: &[(i32, i32)]) -> Vec<(f64, f64)> {
    let windows = figures(&format!("{shape}\n{ORDERED}"), readings.iter().map(|&(time, n)| (time.into(), json!(n))));
    windows
        .iter()
        .map(|found| (found["time_weighted_mean"].as_f64().unwrap(), found["increase"].as_f64().unwrap()))
        .collect()
}

#[test]
fn a_value_holds_until_the_next_and_across_a_windows_edge() {
    // 10 for 45 s, 30 for 15 s; then 30 for 30 s, 50 for 30 s.
    assert_eq!(ordered(MINUTES, &[(45, 30), (0, 10), (90, 50)]), [(15.0, 20.0), (40.0, 20.0)]);
}

#[test]
fn a_counter_that_resets_or_is_read_once_a_window_still_counts() {
    let increases: Vec<f64> =
        ordered(MINUTES, &[(0, 100), (60, 130), (120, 5), (600, 12)]).iter().map(|found| found.1).collect();
    // The restart counts once the next reading has borne it out.
    assert_eq!(increases, [0.0, 30.0, 0.0, 12.0]);
}

#[test]
fn sessions_carry_a_counter_from_one_to_the_next() {
    assert_eq!(ordered("type = \"session\"\ngap = \"10s\"", &[(10, 4), (0, 2), (100, 9)]), [(3.0, 2.0), (9.0, 5.0)]);
}

#[test]
fn a_group_works_out_each_devices_increase_by_itself() {
    let mut bench = Bench::new(
        &format!("{STAMPED}clock = {{ mode = \"device\" }}"),
        &format!("{MINUTES}{ORDERED}\ngroup_by = \"{{site}}\""),
    );
    bench.send("a", 0.0, 1000.0).send("b", 0.0, 10.0).at(30.0).send("a", 30.0, 1002.0).send("b", 30.0, 16.0).end();
    assert_eq!(
        final_windows(&bench.records)[0]["fields"]["n"],
        json!({ "time_weighted_mean": 507.0, "increase": 8.0 })
    );
}

#[test]
fn a_counter_carries_on_through_a_step_back_of_its_clock() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}{ORDERED}"));
    for time in (0..200).step_by(10).map(f64::from) {
        bench.at(time).send("a", time - if time < 100.0 { 0.0 } else { 900.0 }, time);
    }
    let increase: f64 = final_windows(&bench.end().records)
        .iter()
        .map(|window| window["fields"]["n"]["increase"].as_f64().unwrap())
        .sum();
    assert_eq!((bench.epochs(), increase), (2, 190.0));
}

#[test]
fn a_step_too_small_to_notice_is_no_reset_of_a_counter() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}{ORDERED}"));
    for time in (0..50).map(f64::from) {
        bench.at(time).send("a", time - if time < 20.0 { 0.0 } else { 3.5 }, 1e6 + time);
    }
    assert_eq!(final_windows(&bench.end().records)[0]["fields"]["n"]["increase"], 49.0);
}

#[test]
fn a_reading_behind_the_watermark_counts_but_is_left_out_of_the_ordered_aggregates() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}aggregates = [\"count\", \"increase\"]"));
    bench
        .send("a", 0.0, 10.0)
        .at(20.0)
        .send("a", 20.0, 12.0)
        .send("a", 5.0, 500.0)
        .at(21.0)
        .send("a", 21.0, 13.0)
        .end();
    assert_eq!(final_windows(&bench.records)[0]["fields"]["n"], json!({ "count": 4, "increase": 3.0 }));
}

proptest! {
    #![proptest_config(crate::cases(40))]

    #[test]
    fn no_aggregate_depends_on_arrival_order_or_on_slices(
        readings in prop::collection::vec((0..60u8, -1e6..1e6f64), 1..1500).prop_shuffle(),
    ) {
        let all = ALL.replace(']', ", \"time_weighted_mean\", \"increase\"]");
        let all = if readings.len() > 1000 { ALL } else { &all };
        let arrivals = || readings.iter().map(|&(time, n)| (f64::from(time), json!(n)));
        let whole = figures(&format!("{MINUTES}{all}"), arrivals());
        // The readings of one time have no order but that of their arrival.
        let mut newest_first = Vec::from_iter(arrivals());
        newest_first.sort_by(|one, other| other.0.total_cmp(&one.0));
        prop_assert_eq!(&whole, &figures(&format!("{MINUTES}{all}"), newest_first));
        let sliding = figures(&format!("type = \"sliding\"\nsize = \"60s\"\nevery = \"10s\"\n{all}"), arrivals());
        prop_assert!(sliding.contains(&whole[0]));
    }

    #[test]
    fn what_a_sliding_window_keeps_for_the_next_changes_no_record(
        readings in prop::collection::vec((0..3u8, 0..4u8, 0..9u8, 0..50i32, 0..40u8), 1..200),
        size in prop::sample::select(vec![25, 75]),
        cache_bytes in prop::sample::select(vec![20_000, 1 << 20]),
    ) {
        let shape = format!("type = \"sliding\"\nsize = \"{size}s\"\nevery = \"2s\"\nallowed_lateness = \"4s\"\ngroup_by = \"{{site}}\"");
        let configuration = source(&format!("{STAMPED}clock = {{ mode = \"device\" }}")) + &window(&format!("{shape}\n{ORDERED}"));
        let records = [false, true].map(|forgets| {
            let (mut bench, mut now) = (Bench::with(&configuration, Options { cache_bytes, ..Options::default() }), 0.0);
            for &(device, pause, delay, n, luck) in &readings {
                for _ in 0..if luck == 0 { 45 } else { pause } {
                    now += 1.0;
                    bench.at(now);
                    if forgets {
                        bench.restart();
                    }
                }
                bench.send(&format!("d{device}"), now - f64::from(delay), n.into());
            }
            std::mem::take(&mut bench.end().records)
        });
        prop_assert_eq!(&records[0], &records[1]);
    }

    #[test]
    fn minutes_add_up_to_the_hour(counts in prop::collection::vec(0..1000i32, 240)) {
        let readings: Vec<(i32, i32)> = counts.into_iter().zip(0..).map(|(count, at)| (at * 15 + at % 7, count)).collect();
        let (minutes, hour) = (ordered(MINUTES, &readings), ordered("type = \"tumbling\"\nsize = \"1h\"", &readings)[0]);
        prop_assert!((minutes.iter().map(|minute| minute.0).sum::<f64>() / 60.0 - hour.0).abs() < 1e-9);
        prop_assert_eq!(minutes.iter().map(|minute| minute.1).sum::<f64>(), hour.1);
    }
}

#[test]
fn an_ordered_aggregate_of_values_that_could_overflow_is_null() {
    let found = figures(&format!("{MINUTES}{ORDERED}"), [(0.0, json!(1e300)), (1.0, json!(1e300))]);
    assert_eq!([&found[0]["increase"], &found[0]["time_weighted_mean"]], [&Value::Null; 2]);
}

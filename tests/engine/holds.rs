//! Values that hold, and the other aggregates for states, levels and directions.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

const HELD: &str = r#"aggregates = ["count", "integral", "coverage", "time_weighted_mean"]"#;
const HOUR: f64 = 3600.0;

fn hours(more: &str) -> String {
    format!("type = \"tumbling\"\nsize = \"1h\"\n{HELD}\n{more}")
}

#[test]
fn a_machine_that_dies_is_counted_for_its_hold_and_no_longer() {
    for stamps in [STAMPED, ""] {
        let mut bench = Bench::new(stamps, &hours("hold = \"30m\""));
        bench.live("a", [0, 900, 1800, 2700], 0.0).at(5.0 * HOUR);
        assert_eq!(bench.figures("integral"), [(0.0, 1.0), (HOUR, 0.25)]);
        assert_eq!(bench.figures("coverage"), [(0.0, 1.0), (HOUR, 0.25)]);
        assert_eq!(bench.figures("time_weighted_mean"), [(0.0, 1.0), (HOUR, 1.0)]);
        assert_eq!(bench.figures("count"), [(0.0, 4.0), (HOUR, 0.0)]);
    }
}

#[test]
fn a_machine_that_reports_only_changes_has_a_record_for_each_window_that_it_runs_through() {
    for stamps in [STAMPED, ""] {
        let mut bench = Bench::new(stamps, &hours("hold = \"1d\"\nearly = \"10m\""));
        bench.at(1800.0).publish("north/a", json!({ "ts": T0 + 1_800_000, "n": "ON" }).to_string());
        assert_eq!(bench.at(2.1 * HOUR).restart().figures("integral")[..2], [(0.0, 0.5), (HOUR, 1.0)]);
        bench.at(3.25 * HOUR).publish("north/a", json!({ "ts": T0 + 11_700_000, "n": "off" }).to_string()).end();
        assert_eq!(bench.figures("integral"), [(0.0, 0.5), (HOUR, 1.0), (2.0 * HOUR, 1.0), (3.0 * HOUR, 0.25)]);
    }
}

#[test]
fn the_parts_of_a_window_on_each_side_of_a_changed_rule_add_up() {
    for stamps in [STAMPED, ""] {
        let mut bench = Bench::new(stamps, &hours("hold = \"1d\""));
        bench.live("a", [0], 0.0).at(900.0).reconfigure(&(source(stamps) + &window(&hours("hold = \"2d\""))));
        bench.live("a", [900], 0.0).at(HOUR + 60.0);
        assert_eq!((bench.epochs(), bench.figures("integral")), (2, vec![(0.0, 1.0)]));
    }
}

#[test]
fn a_dead_member_lowers_its_groups_coverage() {
    let mut bench = Bench::new("", &hours("hold = \"1h\"\ngroup_by = \"{site}\""));
    bench.live("b", [0], 0.0).live("a", [0, 3600], 0.0).at(2.0 * HOUR + 1.0);
    assert_eq!(bench.figures("coverage"), [(0.0, 1.0), (HOUR, 0.5)]);
    assert_eq!(bench.figures("integral"), [(0.0, 2.0), (HOUR, 1.0)]);
}

#[test]
fn a_late_members_value_revises_each_window_that_it_holds_in() {
    let settings = hours("hold = \"3h\"\nallowed_lateness = \"1d\"\ngroup_by = \"{site}\"");
    let mut bench = Bench::new(SYNCHRONISED, &settings);
    bench.live("a", (0..=15_000).step_by(600), 0.0).send("b", 0.0, 1.0);
    assert_eq!(
        bench.at(15_100.0).figures("integral")[..4],
        [(0.0, 2.0), (HOUR, 2.0), (2.0 * HOUR, 2.0), (3.0 * HOUR, 1.0)]
    );
}

#[test]
fn no_hour_counts_twice_when_a_devices_clock_steps_back() {
    for size in ["1h", "12h"] {
        let mut bench = Bench::new(STAMPED, &format!("type = \"tumbling\"\nsize = \"{size}\"\nhold = \"3h\"\n{HELD}"));
        for hour in (0..10).map(f64::from) {
            bench.at(hour * HOUR).send("a", (hour - if hour < 4.0 { 0.0 } else { 3.0 }) * HOUR, f64::from(hour < 9.0));
        }
        assert_eq!((bench.end().epochs(), bench.sum_of("integral")), (2, 9.0), "{size}");
    }
}

#[test]
fn early_panes_follow_a_held_value() {
    let mut bench = Bench::new("", &hours("hold = \"1d\"\nearly = \"15m\""));
    assert_eq!(bench.live("a", [0], 0.0).at(1.6 * HOUR).figures("integral"), [(0.0, 1.0), (HOUR, 0.5)]);
}

#[test]
fn the_hour_that_a_zone_skips_is_no_window() {
    let settings =
        "type = \"tumbling\"\nsize = \"1h\"\nzone = \"Europe/Berlin\"\naggregates = [\"interpolated_increase\"]";
    let spring = 87.0 * 24.0 * HOUR;
    let mut bench = Bench::new(STAMPED, settings);
    bench.at(spring).send("a", spring, 0.0).at(spring + 3.0 * HOUR).send("a", spring + 3.0 * HOUR, 3.0).end();
    assert_eq!(
        Vec::from_iter(final_windows(&bench.records).iter().map(|window| int(&window["end"]) - int(&window["start"]))),
        [3_600_000; 4]
    );
}

#[test]
fn a_silent_window_without_a_hold_is_reported() {
    let mut bench = Bench::new(STAMPED, &hours(""));
    assert_eq!(bench.live("a", [0, 3000, 7000], 0.0).engine.notices(None), []);
    assert_eq!(bench.live("a", [15_000], 0.0).engine.notices(None)[0].kind, "needs_hold");
}

#[test]
fn a_silent_member_is_reported_for_a_groups_mean_and_not_for_its_own() {
    for (grouping, kinds) in [("group_by = \"all\"", vec!["needs_hold"]), ("", vec![])] {
        let settings = format!("{MINUTES}aggregates = [\"time_weighted_mean\"]\n{grouping}");
        let notices = Bench::new(SYNCHRONISED, &settings).live("a", [0, 50, 250], 0.0).engine.notices(None);
        assert_eq!(Vec::from_iter(notices.iter().map(|notice| &notice.kind)), kinds);
    }
}

#[test]
fn settings_that_could_not_work_are_refused() {
    for (settings, advice) in [
        (format!("{MINUTES}hold = \"1m\""), "`integral`"),
        (format!("{MINUTES}wraps_at = 1000"), "`increase`"),
        (format!("{MINUTES}wraps_at = 0\naggregates = [\"increase\"]"), "above zero"),
        (format!("{MINUTES}hold = \"30d\"\n{HELD}"), "10000 windows"),
        ("type = \"session\"\ngap = \"1m\"\naggregates = [\"interpolated_increase\"]".into(), "use `increase`"),
    ] {
        let error = tidegate::config::parse(&(source("") + &window(&settings))).err().unwrap().to_string();
        assert!(error.contains(advice), "{error}");
    }
}

fn figure(aggregate: &str, values: &[f64]) -> Value {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}aggregates = [\"{aggregate}\"]"));
    for (value, time) in values.iter().zip(0..) {
        bench.at(time.into()).send("a", time.into(), *value).restart();
    }
    final_windows(&bench.end().records)[0]["fields"]["n"][aggregate].clone()
}

#[test]
fn directions_have_their_mean_on_the_circle() {
    for (values, mean) in [(&[350.0, 10.0][..], 0.0), (&[350.0, 30.0], 10.0), (&[-90.0, 630.0], 270.0), (&[360.0], 0.0)]
    {
        assert_eq!(figure("circular_mean", values).to_string(), json!(mean).to_string());
    }
    assert_eq!(figure("circular_mean", &[0.0, 180.0]), Value::Null);
}

#[test]
fn a_histogram_has_the_buckets_of_opentelemetry() {
    let expected = json!({ "scale": 5, "zero_count": 1, "positive": { "-1": 1, "141": 2 }, "negative": { "31": 1 } });
    assert_eq!(figure("histogram", &[0.0, 1.0, 21.5, 21.6, -2.0]), expected);
    assert_eq!(figure("histogram", &[1.0, 1e30]), Value::Null);
}

#[test]
fn change_may_be_negative_and_is_worked_out_for_each_member_of_a_group() {
    assert_eq!(figure("change", &[80.0, 95.0, 62.5]), -17.5);
    let mut bench = Bench::new("", &format!("{MINUTES}aggregates = [\"change\"]\ngroup_by = \"{{site}}\""));
    bench
        .send("a", 0.0, 1000.0)
        .at(1.0)
        .send("b", 0.0, 10.0)
        .at(2.0)
        .send("a", 0.0, 990.0)
        .at(3.0)
        .send("b", 0.0, 13.0);
    assert_eq!(bench.end().figures("change"), [(0.0, -7.0)]);
}

#[test]
fn no_value_holds_through_the_time_that_a_step_of_the_gateway_s_clock_skips() {
    let mut bench = Bench::new("", &format!("type = \"tumbling\"\nsize = \"1h\"\nhold = \"6h\"\n{HELD}"));
    bench.send("a", 0.0, HOUR).at(10.0).step_clock(3.0 * HOUR).at(20.0).send("a", 0.0, 0.0).at(30.0).end();
    assert_eq!(bench.sum_of("integral"), 10.0);
}

proptest! {
    #![proptest_config(crate::cases(100))]

    #[test]
    fn each_window_has_the_integral_and_the_coverage_of_its_seconds(
        readings in prop::collection::vec((1..90i32, 0..5i32), 1..40),
        (size, every) in prop::sample::select(vec![(10, 10), (60, 60), (30, 10), (25, 10)]),
        hold in 1..100i32,
        is_stamped: bool,
    ) {
        let shape = format!("type = \"sliding\"\nsize = \"{size}s\"\nevery = \"{every}s\"\nhold = \"{hold}s\"\n{HELD}");
        let mut bench = Bench::new(if is_stamped { STAMPED } else { "" }, &shape);
        let mut by_second = std::collections::BTreeMap::new();
        let mut time = 0;
        for (pause, value) in readings {
            time += pause;
            bench.at(time.into()).send("a", time.into(), f64::from(value) * HOUR);
            by_second.extend((time..time + hold).map(|second| (second, f64::from(value))));
        }
        bench.at(f64::from(time + 500)).end();

        let mut integrals = Vec::new();
        let mut coverages = Vec::new();
        for start in (-60..time + hold).filter(|start| start % every == 0) {
            let held = Vec::from_iter(by_second.range(start..start + size).map(|(_, value)| *value));
            if !held.is_empty() {
                integrals.push((f64::from(start), held.iter().sum::<f64>()));
                coverages.push((f64::from(start), (held.len() as f64 / f64::from(size) * 1e6).round() / 1e6));
            }
        }
        prop_assert_eq!(bench.figures("integral"), integrals);
        prop_assert_eq!(bench.figures("coverage"), coverages);
    }
}

use crate::bench::*;
use crate::common::*;

const SYNCHRONISED: &str = "time = { field = \"ts\" }\nclock = { mode = \"device\", forget_after = \"1h\" }";
const BY_SITE: &str = "type = \"tumbling\"\nsize = \"60s\"\ngroup_by = \"{site}\"";

#[test]
fn a_group_waits_for_its_slowest_member() {
    let mut bench = Bench::new(SYNCHRONISED, BY_SITE);
    assert!(bench.live("a", [50], 0.0).live("b", [55], 0.0).live("a", [70], 0.0).windows().is_empty());
    bench.live("b", [71], 0.0);
    assert_eq!(bench.records.last().unwrap().get("source"), None);
    assert_eq!(bench.windows(), ["north 0..60 on_time r0: 2"]);
}

#[test]
fn a_dead_member_stalls_nothing_and_revises_when_it_returns() {
    let mut bench = Bench::new(SYNCHRONISED, BY_SITE);
    bench.live("dead", [0], 0.0).live("a", (0..131).step_by(10), 0.0);
    assert_eq!(bench.windows(), ["north 0..60 idle r0: 7", "north 60..120 idle r0: 6"]);
    assert_eq!(bench.send("dead", 30.0, 100.0).send("dead", 130.0, 1.0).windows(), ["north 0..60 on_time r1: 107"]);
}

#[test]
fn a_forgotten_member_no_longer_holds_the_watermark() {
    let mut bench = Bench::new(SYNCHRONISED, BY_SITE);
    bench.live("dead", [0], 0.0).live("a", (0..3620).step_by(10), 0.0).windows();
    assert_eq!(bench.live("a", (3620..3680).step_by(10), 0.0).windows(), ["north 3600..3660 on_time r0: 6"]);
}

#[test]
fn a_groups_watermark_does_not_go_back_for_a_new_member() {
    let mut bench = Bench::new(SYNCHRONISED, &format!("{BY_SITE}\nallowed_lateness = '0s'"));
    assert_eq!(bench.live("a", [50, 70], 0.0).send("new", 10.0, 1.0).times("late"), [10.0]);
}

#[test]
fn a_member_whose_first_readings_are_held_is_waited_for() {
    let mut bench = Bench::new(CORRECTED, BY_SITE);
    bench.live("a", 0..58, 500.0).live("slow", [58], -9000.0).live("a", 58..120, 500.0).end();
    assert_eq!((total(&bench.records, "w", "n").0, bench.epochs()), (121, 1));
}

#[test]
fn a_group_stamped_on_arrival_fires_by_the_gateways_clock() {
    let mut bench = Bench::new("", BY_SITE);
    assert_eq!(bench.live("a", [1], 0.0).live("b", [2], 0.0).at(60.0).windows(), ["north 0..60 on_time r0: 2"]);
}

#[test]
fn a_step_back_of_the_gateway_starts_a_new_epoch_for_a_corrected_group() {
    let mut bench = Bench::new(CORRECTED, BY_SITE);
    for time in 0..200 {
        bench.live("a", [time], 500.0).live("b", [time], -500.0).step_clock(if time == 100 { -90.0 } else { 0.0 });
    }
    assert_eq!((total(&bench.end().records, "w", "n").0, bench.epochs()), (400, 2));
}

#[test]
fn a_reading_without_the_groups_field_is_rejected_and_that_field_is_no_value() {
    let mut bench = Bench::new("", "type = \"tumbling\"\nsize = \"60s\"\ngroup_by = \"line-{line}\"");
    bench.publish("x/a", r#"{"line":3,"n":1}"#).publish("x/a", r#"{"n":2}"#).end();
    assert!(text(&of_type(&bench.records, "rejected").next().unwrap()["reason"]).contains("groups by `line`"));
    assert_eq!(total(&bench.records, "w", "line"), (0, 0.0));
    assert_eq!(bench.windows(), ["line-3 0..60 on_time r0: 1"]);
}

#[test]
fn a_dead_member_stalls_nothing_after_a_power_cut_of_unknown_length() {
    let mut bench = Bench::new(&SYNCHRONISED.replace("1h", "30d"), BY_SITE);
    bench.live("dead", [0], 0.0).live("a", [0], 0.0).reboot(10_800.0, -10_800.0).step_clock(10_800.0);
    let windows = bench.live("a", (10_800..10_880).step_by(10), 0.0).windows();
    assert_eq!(windows, ["north 0..60 idle r0: 2", "north 10800..10860 idle r0: 6"]);
}

#[test]
fn a_wrong_first_stamp_of_the_first_member_makes_no_other_late() {
    let mut bench = Bench::new(SYNCHRONISED, BY_SITE);
    bench.live("wrong", [0], 3600.0);
    for time in 1..100 {
        bench.live("a", [time], 0.0).live("wrong", [time], 0.0);
    }
    assert_eq!(total(&bench.end().records, "w", "n").0, 199);
}

#[test]
fn readings_that_are_still_held_when_their_device_is_due_to_be_forgotten_share_their_window() {
    let mut bench = Bench::new(&SYNCHRONISED.replace("device", "corrected"), BY_SITE);
    bench.at(30.0).send("a", 20.0, 1.0).send("a", 30.0, 2.0).at(9000.0);
    assert_eq!(bench.windows(), ["north 0..60 idle r0: 3"]);
}

#[test]
fn the_revision_that_a_new_member_causes_has_its_increase() {
    for shape in [MINUTES, "type = \"session\"\ngap = \"30s\""] {
        let settings = "allowed_lateness = \"5m\"\ngroup_by = \"{site}\"\naggregates = [\"increase\"]";
        let mut bench =
            Bench::new(&format!("{STAMPED}clock = {{ mode = \"device\" }}"), &format!("{shape}\n{settings}"));
        bench.at(10.0).send("a", 10.0, 1.0).at(100.0).send("a", 100.0, 1.0);
        bench.send("b", 11.0, 5.0).send("b", 12.0, 8.0).at(104.0);
        let last = of_type(&bench.records, "window").last().unwrap();
        assert_eq!((text(&last["pane"]), last["fields"]["n"]["increase"].as_f64()), ("late".into(), Some(3.0)));
    }
}

#[test]
fn a_member_that_was_idle_is_waited_for_again_when_its_idle_after_is_raised() {
    let mut bench = Bench::new(SYNCHRONISED, BY_SITE);
    bench.live("b", [0], 0.0).live("c", [5], 0.0).live("a", (10..250).step_by(10), 0.0);
    assert_eq!(bench.windows().len(), 3);
    let patient = "[[device]]\nid = \"b\"\nclock = { idle_after = \"30m\" }\n";
    bench.reconfigure(&(source(SYNCHRONISED) + patient + &window(BY_SITE)));
    assert_eq!(bench.live("a", (250..900).step_by(10), 0.0).windows(), [""; 0]);
}

#[test]
fn a_counter_carries_on_after_many_windows_without_it_even_once_it_is_forgotten() {
    for back in [1800, 9000] {
        let mut bench = Bench::new(SYNCHRONISED, &format!("{BY_SITE}\naggregates = [\"increase\"]"));
        for time in (0..back + 300).step_by(10) {
            let counter = if time < 60 { Some(100 + time / 10) } else { (time >= back).then_some(112) };
            let payload = serde_json::json!({ "ts": T0 + time * 1000, "other": 1, "kwh": counter });
            bench.at(time as f64).publish("north/a", payload.to_string());
        }
        let windows = final_windows(&bench.end().records);
        let total: f64 = windows.iter().filter_map(|window| window["fields"]["kwh"]["increase"].as_f64()).sum();
        assert_eq!(total, 12.0);
    }
}

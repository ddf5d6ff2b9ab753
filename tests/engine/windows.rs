use serde_json::json;
use tidegate::engine::{Input, Options};

use crate::bench::*;
use crate::common::*;

#[test]
fn a_window_fires_when_the_watermark_reaches_its_last_millisecond() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.at(50.0).send("a", 50.0, 1.0).at(64.999).send("a", 64.999, 2.0).send("a", 59.999, 4.0);
    assert!(bench.windows().is_empty());
    assert_eq!(bench.at(65.0).send("a", 65.0, 8.0).windows(), ["a 0..60 on_time r0: 5"]);
}

#[test]
fn a_record_has_the_documented_fields() {
    let mut bench = Bench::new(
        STAMPED,
        "type = \"tumbling\"\nsize = \"60s\"\naggregates = [\"count\", \"min\", \"max\", \"mean\"]",
    );
    bench.send("d1", -600.0, 20.5).at(1.0).send("d1", -599.0, 22.0).end();
    let window = json!({
        "id": "0000000000000001-3", "gateway": "test", "at": T0 + 1000, "type": "window", "rule": "w", "source": "in", "key": "d1",
        "epoch": T0, "start": T0 - 600_000, "end": T0 - 540_000, "pane": "on_time", "revision": 0, "skew_ms": -600_000,
        "fields": { "n": { "count": 2, "min": 20.5, "max": 22.0, "mean": 21.25 } },
    });
    assert_eq!(bench.records.last(), Some(&window));
}

#[test]
fn one_devices_clock_closes_no_other_devices_window() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.send("slow", -3600.0, 1.0).send("fast", 3600.0, 2.0).at(1.0).send("slow", -3599.0, 4.0).end();
    assert_eq!(bench.windows(), ["fast 3600..3660 on_time r0: 2", "slow -3600..-3540 on_time r0: 5"]);
}

#[test]
fn within_the_allowed_lateness_a_reading_revises_and_after_it_is_late() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}allowed_lateness = \"30s\""));
    bench.live("a", [50, 70], 0.0).send("a", 10.0, 2.0).live("a", [71, 95], 0.0).send("a", 20.0, 4.0).live(
        "a",
        [96],
        0.0,
    );
    assert_eq!(bench.times("late"), [20.0]);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 1", "a 0..60 late r1: 3"]);
}

#[test]
fn a_silent_device_gets_an_idle_pane_and_its_backlog_revises_it() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    assert!(bench.live("a", [10], 0.0).at(59.9).windows().is_empty());
    assert_eq!(bench.at(60.0).windows(), ["a 0..60 idle r0: 1"]);
    assert_eq!(bench.at(900.0).send("a", 30.0, 2.0).send("a", 70.0, 4.0).windows(), ["a 0..60 on_time r1: 3"]);
}

#[test]
fn an_unchanged_window_is_not_sent_again() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    assert_eq!(bench.live("a", [10, 100], 0.0).windows(), ["a 0..60 idle r0: 1"]);
}

#[test]
fn readings_stamped_on_arrival_fire_on_time_without_another_reading() {
    let mut bench = Bench::new("", MINUTES);
    bench.at(59.999).publish("north/a", r#"{"n":1}"#).at(600.0);
    assert_eq!(seconds(&bench.records[1]["at"]), 60.0);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 1"]);
}

#[test]
fn an_offset_shifts_the_grid_either_way() {
    for (offset, expected) in [("15s", "a -45..15 on_time r0: 1"), ("-15s", "a -15..45 on_time r0: 1")] {
        assert_eq!(
            Bench::new(STAMPED, &format!("{MINUTES}offset = \"{offset}\"")).send("a", 0.0, 1.0).end().windows(),
            [expected]
        );
    }
}

#[test]
fn a_sliding_window_holds_the_readings_of_all_its_slices() {
    let mut bench = Bench::new(STAMPED, "type = \"sliding\"\nsize = \"25s\"\nevery = \"10s\"");
    bench.at(4.0).send("a", 4.0, 1.0).at(6.0).send("a", 6.0, 2.0).at(12.0).send("a", 12.0, 4.0).end();
    let expected =
        ["a -20..5 on_time r0: 1", "a -10..15 on_time r0: 7", "a 0..25 on_time r0: 7", "a 10..35 on_time r0: 4"];
    assert_eq!(bench.windows(), expected);
}

#[test]
fn a_long_sliding_window_has_the_same_sums_with_any_cache() {
    let sum = |start: i32| (start.max(0)..(start + 400).min(1000)).filter(|time| time % 7 != 3).sum::<i32>();
    let expected =
        Vec::from_iter((-399..1000).map(|start| format!("a {start}..{} on_time r0: {}", start + 400, sum(start))));
    let configuration = source(STAMPED) + &window("type = \"sliding\"\nsize = \"400s\"\nevery = \"1s\"");
    for cache_bytes in [16 << 10, 1 << 20] {
        let mut bench = Bench::with(&configuration, Options { cache_bytes, ..Options::default() });
        for time in (0..1000).filter(|time| time % 7 != 3).map(f64::from) {
            bench.at(time).send("a", time, time);
        }
        assert_eq!(bench.end().windows(), expected);
    }
}

#[test]
fn a_step_of_work_ends_once_it_has_made_many_records() {
    for is_the_end in [false, true] {
        let mut bench = Bench::new(STAMPED, "type = \"sliding\"\nsize = \"100s\"\nevery = \"1s\"");
        (0..50).for_each(|device| _ = bench.live(&format!("d{device}"), [0], 0.0));
        let Bench { engine, rows, now, .. } = if is_the_end { bench.input(Input::End) } else { bench.skip_to(900.0) };
        let (mut steps, mut is_more) = (Vec::new(), true);
        while is_more {
            is_more = engine.work(rows, *now).unwrap() || engine.revise(rows).unwrap();
            steps.push(engine.output().count());
        }
        assert_eq!(steps.iter().sum::<usize>(), 5000);
        assert!(steps.iter().all(|records| *records < 400), "{steps:?}");
    }
}

#[test]
fn a_reading_that_bridges_two_sent_sessions_replaces_both() {
    let mut bench = Bench::new(STAMPED, "type = \"session\"\ngap = \"10s\"\nallowed_lateness = \"1h\"");
    bench.live("a", [0, 20, 45], 0.0).send("a", 10.0, 4.0).live("a", [46], 0.0).at(49.5);
    assert_eq!(
        of_type(&bench.records, "window").last().unwrap()["replaces"],
        json!([[T0, T0 + 10_000], [T0 + 20_000, T0 + 30_000]])
    );
    assert_eq!(bench.windows(), ["a 0..10 on_time r0: 1", "a 20..30 on_time r0: 1", "a 0..30 late r0: 6"]);
}

#[test]
fn early_panes_come_at_their_interval_and_only_after_a_change() {
    let mut bench = Bench::new(STAMPED, "type = \"tumbling\"\nsize = \"1h\"\nearly = \"1m\"");
    assert_eq!(
        bench.live("a", [0, 30, 70], 0.0).at(1800.0).windows(),
        ["a 0..3600 early r0: 2", "a 0..3600 early r1: 3"]
    );
}

/// The bounds of the windows that hold a time, in Berlin.
fn in_berlin(settings: &str, time: &str) -> Vec<String> {
    let configuration = source("time = { field = \"ts\" }") + &window(&format!("zone = \"Europe/Berlin\"\n{settings}"));
    let records = replay(&configuration, Some("in"), json!({ "ts": time, "n": 1 }).to_string().as_bytes());
    let show = |time| jiff::Timestamp::from_millisecond(int(time)).unwrap().strftime("%m-%dT%H").to_string();
    of_type(&records, "window").map(|window| format!("{}..{}", show(&window["start"]), show(&window["end"]))).collect()
}

#[test]
fn days_weeks_and_months_follow_their_zone() {
    let tumbling = |size: &str| format!("type = \"tumbling\"\nsize = \"{size}\"\n");
    assert_eq!(in_berlin(&tumbling("1d"), "2026-03-29T12:00Z"), ["03-28T23..03-29T22"], "23 hours");
    assert_eq!(in_berlin(&tumbling("1d"), "2026-10-25T01:30Z"), ["10-24T22..10-25T23"], "25 hours");
    assert_eq!(in_berlin(&(tumbling("1d") + "offset = \"6h\""), "2026-03-29T03:59Z"), ["03-28T05..03-29T04"]);
    assert_eq!(in_berlin(&tumbling("1w"), "2026-03-29T12:00Z"), ["03-22T23..03-29T22"], "from Monday");
    assert_eq!(in_berlin(&tumbling("1mo"), "2026-02-28T23:00Z"), ["02-28T23..03-31T22"]);
    assert_eq!(in_berlin(&tumbling("3mo"), "2026-05-15T00:00Z"), ["03-31T22..06-30T22"], "a quarter");
    assert_eq!(
        in_berlin(&tumbling("1h"), "2026-10-25T01:30Z"),
        ["10-25T00..10-25T02"],
        "the repeated hour is one window"
    );
    let two_days = "type = \"sliding\"\nsize = \"2d\"\nevery = \"1d\"";
    assert_eq!(in_berlin(two_days, "2026-03-29T12:00Z"), ["03-27T23..03-29T22", "03-28T23..03-30T22"]);
}

#[test]
fn a_jump_of_years_makes_no_empty_windows() {
    let configuration = source(STAMPED) + &window("type = \"sliding\"\nsize = \"2s\"\nevery = \"1s\"");
    let records = replay(&configuration, Some("in"), b"{\"ts\":0,\"n\":1}\n{\"ts\":200000000000000,\"n\":1}");
    assert_eq!(of_type(&records, "window").count(), 4);
}

#[test]
fn a_window_takes_only_its_fields_and_makes_nothing_of_a_reading_without_them() {
    let mut bench = Bench::new("", &format!("{MINUTES}fields = [\"n\"]"));
    bench.publish("north/a", r#"{"n":1,"rssi":-70}"#).publish("north/b", r#"{"rssi":-70}"#).end();
    let fields: Vec<_> = of_type(&bench.records, "window").map(|window| &window["fields"]).collect();
    assert_eq!(fields, [&json!({ "n": { "count": 1, "sum": 1.0 } })]);
}

#[test]
fn rotating_field_names_are_rejected_at_the_limit_and_known_ones_still_count() {
    let mut bench = Bench::new("", MINUTES);
    for field in 0..1030 {
        bench.publish("north/a", format!("{{\"f{field}\":1}}"));
    }
    bench.publish("north/a", r#"{"f0":1}"#).end();
    assert_eq!((bench.engine.counters().rejected, total(&bench.records, "w", "f0")), (6, (2, 2.0)));
}

#[test]
fn a_forgotten_device_leaves_only_its_counters_and_returns_in_a_new_epoch() {
    let settings = format!("{STAMPED}sequence = \"ts\"\nclock = {{ mode = \"device\", forget_after = \"10m\" }}");
    let hours = "type = \"tumbling\"\nsize = \"1h\"\naggregates = [\"count\", \"sum\", \"increase\"]";
    let groups = format!("[[window]]\nname = \"g\"\ngroup_by = \"{{site}}\"\n{hours}\n");
    let silence = "[[function]]\nname = \"q\"\ntype = \"silence\"\nafter = \"1m\"";
    let mut bench = Bench::of(&(source(&settings) + &window(hours) + &groups + silence));
    let empty = bench.commit().rows.len();
    // One more row says that readings have had `site`, and one which of the history's readings the group has had.
    let counters = 2;
    assert_eq!(bench.live("a", [0, 1], 0.0).at(601.0).commit().rows.len(), empty + 2 + counters);
    bench.live("a", [700], 0.0).end();
    assert_eq!(
        (bench.epochs(), total(&bench.records, "w", "n"), total(&bench.records, "g", "n")),
        (2, (3, 3.0), (3, 3.0))
    );
}

const PUNCTUATED: &str = "time = { field = \"ts\" }\nclock = { watermark = \"punctuated\", marker = \"done\" }";

#[test]
fn a_punctuated_watermark_moves_only_by_its_markers() {
    let mut bench = Bench::new(PUNCTUATED, MINUTES);
    bench.live("a", [50, 70, 90], 0.0).send("a", 5.0, 2.0);
    assert!(bench.windows().is_empty());
    assert_eq!(
        bench.publish("north/a", json!({ "done": T0 + 59_999 }).to_string()).windows(),
        ["a 0..60 on_time r0: 3"]
    );
    bench
        .live("a", [110], 0.0)
        .at(125.0)
        .publish("north/a", json!({ "ts": T0 + 125_000, "n": 1, "done": true }).to_string());
    assert_eq!(bench.windows(), ["a 60..120 on_time r0: 3"]);
    assert_eq!(bench.engine.counters().accepted, 6);
}

#[test]
fn an_absurd_marker_closes_nothing() {
    let mut bench = Bench::new(PUNCTUATED, MINUTES);
    bench
        .live("a", [1], 0.0)
        .publish("north/a", json!({ "ts": T0 + 1000, "n": 1, "done": 4_294_967_295_u32 }).to_string());
    assert_eq!(bench.live("a", [2], 0.0).end().windows(), ["a 0..60 on_time r0: 3"]);
}

#[test]
fn the_arrival_strategy_ignores_the_stamp() {
    let mut bench = Bench::new(&format!("{STAMPED}clock = {{ watermark = \"arrival\" }}"), MINUTES);
    assert_eq!(bench.send("a", 9999.0, 1.0).at(60.0).windows(), ["a 0..60 on_time r0: 1"]);
}

#[test]
fn sliding_windows_that_were_sent_idle_leave_nothing_to_hide_those_of_the_next_epoch() {
    let mut bench = Bench::new(STAMPED, "type = \"sliding\"\nsize = \"5m\"\nevery = \"1m\"");
    bench.live("a", (0..7200).step_by(900), 0.0).live("a", (7200..14_400).step_by(900), -3600.0).end();
    assert_eq!(total(&bench.records, "w", "n").0, 16 * 5);
}

#[test]
fn a_sliding_window_keeps_to_the_limit_on_fields_and_has_room_again_when_their_slices_are_gone() {
    let mut bench = Bench::new("", "type = \"sliding\"\nsize = \"10s\"\nevery = \"1s\"");
    for (second, part) in (0..15).flat_map(|second| (0..4).map(move |part| (second, part))) {
        let fields: serde_json::Value = (0..100).map(|n| (format!("f{second}-{part}-{n}"), 1)).collect();
        bench.at(second.into()).publish("north/a", fields.to_string());
    }
    let sizes = of_type(&bench.end().records, "window").map(|window| window["fields"].as_object().unwrap().len());
    assert_eq!(sizes.max(), Some(1000));
    assert_eq!(bench.reasons().len(), 40);
    assert_eq!(bench.commit().rows.len(), Bench::new("", MINUTES).end().commit().rows.len());
}

#[test]
fn a_shorter_forget_after_reaches_the_devices_that_are_already_silent() {
    let own = "[[device]]\nid = \"a\"\nclock = { forget_after = \"2m\" }\n";
    for (settings, device) in [("clock = { forget_after = \"2m\" }", ""), ("", own)] {
        let mut bench = Bench::new(STAMPED, MINUTES);
        bench.live("a", [1], 0.0).at(100.0);
        bench.reconfigure(&(source(&format!("{STAMPED}{settings}")) + &window(MINUTES) + device));
        assert_eq!(bench.at(300.0).live("a", [301], 0.0).end().epochs(), 2, "{settings}");
    }
}

#[test]
fn fields_of_sliding_windows_that_do_not_overlap_take_no_room_from_each_other() {
    let mut bench =
        Bench::new(STAMPED, "type = \"sliding\"\nsize = \"10s\"\nevery = \"5s\"\nallowed_lateness = \"1h\"");
    bench.at(1000.0);
    for second in [0, 100, 200, 1, 201, 101] {
        let mut fields: serde_json::Value = (0..600).map(|n| (format!("f{}-{n}", second / 100), 1)).collect();
        fields["ts"] = (T0 + second * 1000).into();
        bench.publish("north/a", fields.to_string());
    }
    assert_eq!(bench.end().engine.rule_counters()[0].accepted, 6);
}

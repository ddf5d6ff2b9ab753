//! The messages about quiet mistakes, and that healthy set-ups get none.

use serde_json::json;
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

fn shown(bench: &Bench) -> Vec<String> {
    bench.engine.notices(Some(bench.now)).iter().map(ToString::to_string).collect()
}

fn publish_many(bench: &mut Bench, count: usize, topic: &str, payload: &str) {
    for _ in 0..count {
        bench.publish(topic, payload);
    }
}

#[track_caller]
fn assert_one(bench: &Bench, parts: &[&str]) {
    let shown = shown(bench);
    assert!(shown.len() == 1 && parts.iter().all(|part| shown[0].contains(part)), "{shown:#?}");
}

#[test]
fn a_dropped_value_is_counted_for_its_field_until_it_is_mended() {
    for (text, remedy) in [("-76 dBm", "number(`n`)"), ("12,5", "decimal_comma"), ("about 21.5", "number alone")] {
        let mut bench = Bench::new("", MINUTES);
        publish_many(&mut bench, 3, "north/a", &json!({ "ok": 1, "n": text }).to_string());
        publish_many(&mut bench, 30, "north/b", r#"{"n":1}"#);
        assert_one(&bench, &["source `in`", "`n`", text, "3 values", remedy]);
        publish_many(&mut bench, 20, "north/a", r#"{"n":1}"#);
        assert_eq!(shown(&bench), [""; 0]);
    }
}

#[test]
fn any_digits_count_as_a_dropped_value_in_a_field_that_has_had_numbers() {
    let mut bench = Bench::new("", MINUTES);
    for n in [json!(21), json!("E 12"), json!("２１"), json!("n/a")] {
        bench.publish("north/a", json!({ "ok": 1, "n": n }).to_string());
    }
    assert_one(&bench, &["E 12", "2 values"]);
}

#[test]
fn each_remedy_for_a_dropped_value_works() {
    for (keys, sum) in [
        ("compute = { \"n\" = \"number(`n`)\" }", -76.0),
        ("compute = { dbm = \"number(n)\" }", 0.0),
        ("text = [\"n\"]", 0.0),
    ] {
        let mut bench = Bench::new(keys, MINUTES);
        bench.publish("north/a", r#"{"ok":1,"n":"-76 dBm"}"#).end();
        assert_eq!((shown(&bench), total(&bench.records, "w", "n").1), (vec![], sum));
    }
}

#[test]
fn a_text_that_spoils_an_expression_is_reported_and_nothing_else_is_blamed() {
    let only_ok = |more: &str| window(&format!("{MINUTES}fields = [\"ok\"]\n{more}"));
    for (configuration, text) in [
        (source("where = \"n > -90\"") + &only_ok(""), "-76 dBm"),
        (source("") + &only_ok("where = \"n > 5\""), "21.5C"),
        (source("compute = { f = \"n * 1.8\" }") + &only_ok(""), "21.5C"),
        (source("compute = { n = \"number(n)\" }") + &only_ok(""), "12,5"),
    ] {
        let mut bench = Bench::of(&configuration);
        publish_many(&mut bench, 5, "north/a", &json!({ "ok": 1, "n": text }).to_string());
        assert_one(&bench, &["`n` is text", text, "5 values"]);
    }
}

#[test]
fn a_rule_that_no_sink_takes_or_that_asks_for_a_replaced_id_is_reported() {
    let sink = "[[sink]]\nname = \"out\"\ntype = \"stdout\"\nrules = [\"gateway\"]\n";
    assert_one(&Bench::of(&(source("") + &window(MINUTES) + sink)), &["rule `w`: no sink takes"]);
    let device = "[[device]]\nid = \"a\"\nname = \"boiler\"\n";
    assert_one(
        &Bench::of(&(source("") + device + &window(&format!("{MINUTES}where = \"device == 'a'\"")))),
        &["by its name, \"boiler\""],
    );
}

#[test]
fn a_name_that_no_reading_has_had_is_reported_with_the_nearest() {
    let payload = r#"{"ts":1767225600000,"seq":1,"done":0,"state":"ok","air":{"temperature":21}}"#;
    for (configuration, wrong, nearest) in [
        (
            source(STAMPED) + &function("f", "threshold", "field = \"temperature\"\nabove = 1"),
            "temperature",
            "air.temperature",
        ),
        (
            source(STAMPED) + &window(&format!("{MINUTES}fields = [\"air.temprature\"]")),
            "air.temprature",
            "air.temperature",
        ),
        (source(STAMPED) + &window(&format!("{MINUTES}where = \"staet == 'ok'\"")), "staet", "state"),
        (source(SYNCHRONISED) + &window(&format!("{MINUTES}group_by = \"{{Site}}\"")), "Site", "site"),
        (source(STAMPED) + &function("f", "deadband", "fields = [\"State\"]"), "State", "state"),
        (source(&format!("{STAMPED}labels = [\"stie\"]")), "stie", "site"),
        (source(STAMPED) + "[[device]]\nid = \"a\"\ncalibration = { Seq = { scale = 2 } }", "Seq", "seq"),
        (source(&format!("{STAMPED}sequence = \"sq\"")), "sq", "seq"),
        (source(&format!("{STAMPED}clock = {{ watermark = \"punctuated\", marker = \"Done\" }}")), "Done", "done"),
        (source(&format!("{STAMPED}where = \"stat == 'ok'\"")), "stat", "state"),
        (
            source(STAMPED)
                + &script("s", "", "fn on_reading(r) { emit(#{ power: 1 }); }")
                + &function("f", "threshold", "from = \"s\"\nfield = \"powr\"\nabove = 1"),
            "powr",
            "power",
        ),
    ] {
        let mut bench = Bench::of(&configuration);
        publish_many(&mut bench, 3, "north/a", payload);
        assert_one(&bench, &[&format!("names `{wrong}`"), &format!("nearest name seen is `{nearest}`")]);
    }
}

#[test]
fn a_rare_field_is_given_time_and_is_remembered_through_a_restart() {
    let mut bench = Bench::of(&(source("") + &function("f", "threshold", "field = \"leak\"\nabove = 0")));
    publish_many(&mut bench, 50, "north/a", r#"{"temp":21}"#);
    assert_eq!(shown(bench.at(600.0)), [""; 0]);
    assert_one(bench.at(1000.0), &["`leak`"]);
    assert_eq!(shown(bench.publish("north/b", r#"{"leak":0}"#)), [""; 0]);
    publish_many(bench.restart(), 50, "north/a", r#"{"temp":21}"#);
    assert_eq!(shown(bench.at(9000.0)), [""; 0]);
}

#[test]
fn a_subscription_that_brings_nothing_is_reported_while_its_source_is_up() {
    let mut bench = Bench::of(
        "[[source]]\nname = \"in\"\ntype = \"mqtt\"\nurl = \"mqtt://broker\"\ntopics = [\"a/{device}\", \"b/{device}\"]",
    );
    bench.input(Input::SourceDown { source: 0 }).at(1000.0);
    assert_eq!(shown(&bench), [""; 0]);
    bench.input(Input::SourceUp { source: 0 }).publish("a/1", r#"{"n":1}"#).at(1500.0);
    assert_eq!(shown(&bench), [""; 0]);
    assert_one(bench.at(1600.0), &["\"b/+\" has brought nothing"]);
    assert_eq!(shown(bench.publish("b/1", r#"{"n":1}"#).restart().at(9000.0)), [""; 0]);
}

#[test]
fn a_timestamp_that_is_averaged_is_reported() {
    for (name, stamp) in [("ts", T0), ("seen", T0 / 1000), ("time", 1_500_000_000)] {
        let mut bench = Bench::new("", MINUTES);
        bench.publish("north/a", json!({ name: stamp, "wh": 1_500_000_000 }).to_string());
        assert_one(&bench, &[&format!("time = {{ field = \"{name}\" }}")]);
    }
}

#[test]
fn stamps_without_a_time_of_day_are_reported_unless_a_day_is_meant() {
    let mut bench = Bench::new("time = { field = \"day\", zone = \"UTC\" }", MINUTES);
    assert_one(bench.publish("north/a", r#"{"day":"2026-01-01","n":1}"#), &["`day`", "without a time of day"]);

    let pattern = "time = { field = \"day\", format = \"%d.%m.%Y\", zone = \"UTC\" }";
    let mut bench = Bench::new(pattern, MINUTES);
    assert_eq!(shown(bench.publish("north/a", r#"{"day":"01.01.2026","n":1}"#)), [""; 0]);
    assert_one(bench.publish("north/a", r#"{"day":"01.01.2026","n":2}"#), &["without a time of day"]);
    let mut bench = Bench::new(pattern, MINUTES);
    assert_one(bench.publish("north/a", r#"{"day":"01.01.2026","at":"00:00:10","n":1}"#), &["without a time of day"]);
}

#[test]
fn one_default_id_on_several_topics_is_reported() {
    let listener = "[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"\n";
    let meter = |total| json!({ "device": "rtlwmbus[1]", "id": "7", "total_m3": total }).to_string();
    let mut bench = Bench::of(listener);
    assert_one(
        bench.publish("wmbus/cold", meter(100)).publish("wmbus/warm", meter(1800)),
        &["rtlwmbus[1]", "wmbus/cold", "wmbus/warm"],
    );

    let mut bench = Bench::of(&format!("{listener}device = \"{{device}}\""));
    assert_eq!(shown(bench.publish("wmbus/cold", meter(100)).publish("wmbus/warm", meter(1800))), [""; 0]);
    let mut bench = Bench::of(listener);
    bench
        .publish("air", r#"{"device":"a","temp":1,"rssi":-70}"#)
        .publish("power", r#"{"device":"a","watts":1,"rssi":-70}"#);
    assert_eq!(shown(&bench), [""; 0]);
}

#[test]
fn a_healthy_set_up_is_quiet() {
    let rules = window(&format!("{MINUTES}where = \"!has(test) && (mode ?? 'on') != 'x'\""))
        + &function("f", "threshold", "field = \"temp2\"\nabove = \"limit ?? 80\"");
    let mut bench = Bench::of(&(source(STAMPED) + &rules));
    let payload = |name: &str| {
        json!({ "ts": T0, name: 21, "fw": "1.2.3", "ip": "10.0.0.7", "room": "Room 12", "up": "0T01:02:03", "state": "ON", "lux": "n/a" }).to_string()
    };
    publish_many(&mut bench, 50, "north/a", &payload("temp1"));
    assert_eq!(shown(bench.at(30.0)), [""; 0]);
    assert_eq!(bench.publish("north/a", payload("temp2")).at(90_000.0).engine.notices(None), []);
}

#[test]
fn a_source_that_is_added_to_the_example_and_to_no_window_is_reported() {
    let example = include_str!("../../config/tidegate.toml");
    assert_eq!(shown(&Bench::of(example)), [""; 0]);
    assert_one(&Bench::of(&format!("{example}{}", source(""))), &["source `in`: no rule takes"]);
}

#[test]
fn a_jump_from_zero_that_is_not_counted_is_reported() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}aggregates = [\"increase\"]"));
    for (time, n) in [(0.0, 0.0), (1.0, 184_000.0), (2.0, 184_001.0)] {
        bench.at(time).send("a", time, n);
    }
    assert_one(bench.end(), &["jumped from 0", "not counted"]);
}

#[test]
fn a_condition_that_cuts_a_counter_or_a_held_value_into_pieces_is_named() {
    let filtered = |aggregate: &str, filter: &str| {
        window(&format!("{MINUTES}fields = [\"n\"]\naggregates = [\"{aggregate}\"]\nwhere = \"{filter}\""))
    };
    let sql = |figure: &str, key: &str| {
        query(
            &format!("SELECT {figure} AS x FROM `in` GROUP BY device, {key} TUMBLE(event_time, INTERVAL '1' DAY)"),
            "zone = \"UTC\"",
        )
    };
    for (rule, name) in [
        (filtered("increase", "tariff == 1"), Some("`tariff`")),
        (filtered("integral", "n > 0"), Some("`n`")),
        (sql("INCREASE(n) FILTER (WHERE tariff = 1)", ""), Some("`tariff`")),
        (sql("INCREASE(n) FILTER (WHERE HOUR(event_time) < 6)", ""), Some("`event_time`")),
        (sql("INCREASE(n)", "tariff,"), Some("`tariff`")),
        (filtered("increase", "n > 0"), None),
        (filtered("integral", "site == 'north' && device != 'b'"), None),
        (filtered("mean", "tariff == 1"), None),
        (sql("INTEGRAL(CASE WHEN tariff = 1 THEN n ELSE 0 END)", "site,"), None),
    ] {
        let bench = Bench::of(&(source(SYNCHRONISED) + &rule));
        match name {
            Some(name) => assert_one(&bench, &["also counts across", name]),
            None => assert_eq!(shown(&bench), [""; 0], "{rule}"),
        }
    }
}

#[test]
fn sensors_that_take_turns_under_one_id_are_named() {
    let after = |settings: &str, payloads: [&str; 2]| {
        let mut bench = Bench::new(settings, &format!("{MINUTES}fields = [\"n\"]"));
        for payload in payloads.iter().cycle().take(8) {
            bench.publish("north/a", payload);
        }
        bench
    };
    let ids = [r#"{"id":7,"n":1}"#, r#"{"id":8,"n":2}"#];
    assert_one(&after("", ids), &["id=7", "id=8", "in turn"]);
    let rooms = ["t,room=oven n=200", "t,room=fridge n=4"];
    assert_one(&after("format = \"influx\"", rooms), &["room=oven", "room=fridge"]);
    assert_eq!(shown(&after("device = \"{id}\"", ids)), [""; 0]);
    let mut numbered = Bench::new("", &format!("{MINUTES}fields = [\"n\"]"));
    for count in 0..30_000 {
        numbered.publish(&format!("north/d{}", count % 5), json!({ "id": count / 5 % 256, "n": 1 }).to_string());
    }
    assert_eq!(shown(&numbered), [""; 0]);
}

#[test]
fn a_script_that_misses_a_revision_is_named() {
    let script = script("s", "from = \"w\"", "fn on_reading(window) { emit(window.fields); }");
    let mut bench = Bench::of(&(source(SYNCHRONISED) + &window(MINUTES) + &script));
    bench.live("a", (0..=200).step_by(10), 0.0);
    assert_eq!(shown(&bench), [""; 0]);
    bench.send("a", 15.0, 1.0).live("a", [210, 220], 0.0);
    assert_one(&bench, &["`s`", "on_revision"]);
}

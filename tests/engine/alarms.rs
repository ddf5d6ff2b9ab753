//! When an alarm is raised, against which limit, and that it always ends.

use serde_json::json;
use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

const BOILER: &str = "[[device]]\nid = \"a\"\nname = \"boiler\"\nlabels = { limit = \"90\" }\n";

fn alarm(settings: &str) -> String {
    function("f", "threshold", &format!("field = \"n\"\n{settings}"))
}

fn tank(stamps: &str, more: &str) -> Bench {
    Bench::of(&(source(stamps) + &alarm(&format!("above = 90\nfor = \"2m\"\n{more}"))))
}

#[test]
fn one_reading_raises_its_alarm_when_for_has_passed() {
    for (stamps, keys) in [(STAMPED, ""), ("", ""), (SYNCHRONISED, "group_by = \"a\"")] {
        let mut bench = tank(stamps, keys);
        assert!(bench.send("a", 0.0, 97.0).at(119.0).notes("f").is_empty());
        assert_eq!(bench.at(121.0).notes("f"), ["a 120: {field:n,limit:90.0,side:above,state:raised,value:97.0}"]);
    }
}

#[test]
fn a_backlog_raises_the_alarm_that_live_delivery_would_have() {
    let readings = [(0.0, 97.0), (100.0, 50.0), (200.0, 97.0), (300.0, 98.0), (900.0, 50.0)];
    let [mut live, mut late] = [(); 2].map(|()| tank(SYNCHRONISED, ""));
    for (time, value) in readings {
        live.at(time).send("a", time, value);
        late.at(1000.0).send("a", time, value);
    }
    assert_eq!(live.times("event"), [320.0, 900.0]);
    assert_eq!(late.at(2000.0).notes("f"), live.notes("f"));
}

#[test]
fn a_timer_waits_for_the_readings_that_an_outage_has_held_up() {
    let mut bench = tank(STAMPED, "");
    bench.send("a", 0.0, 97.0).send("b", 0.0, 97.0).reboot(500.0, 0.0).at(505.0).send("a", 60.0, 50.0);
    assert_eq!(events(&bench.at(531.0).records), ["b raised"]);

    let mut bench = tank(STAMPED, "");
    bench.send("a", 0.0, 97.0).input(Input::SourceDown { source: 0 }).at(500.0).input(Input::SourceUp { source: 0 });
    assert!(bench.at(520.0).notes("f").is_empty());
    assert_eq!(bench.at(600.0).notes("f").len(), 1);
}

#[test]
fn an_alarm_never_ends_before_it_began() {
    let mut bench = tank(STAMPED, "");
    bench.send("a", 0.0, 97.0).at(122.0).send("a", 119.0, 50.0);
    assert_eq!(
        (events(&bench.records), bench.times("event")),
        (vec!["a raised".into(), "a cleared".into()], vec![120.0; 2])
    );
}

#[test]
fn a_clock_that_steps_forward_does_not_end_the_wait() {
    let mut bench = tank("", "");
    bench
        .send("a", 0.0, 97.0)
        .send("b", 0.0, 97.0)
        .at(5.0)
        .step_clock(3600.0)
        .at(10.0)
        .send("a", 0.0, 50.0)
        .send("b", 0.0, 97.0);
    assert_eq!(events(&bench.at(119.0).records), [""; 0]);
    assert_eq!(events(&bench.at(121.0).records), ["b raised"]);

    let mut bench = tank(STAMPED, "");
    bench.live("a", 0..100, 0.0).at(100.0).send("a", 100.0, 97.0).live("a", 101..400, 3600.0);
    assert_eq!(events(&bench.records), [""; 0]);
}

#[test]
fn a_waiting_run_follows_new_settings() {
    for (settings, expected) in
        [("above = 95\nfor = \"10s\"", 1), ("above = 99\nfor = \"2m\"", 0), ("above = 90\nfor = \"1h\"", 0)]
    {
        let mut bench = tank(STAMPED, "");
        bench.send("a", 0.0, 97.0).at(5.0).reconfigure(&(source(STAMPED) + &alarm(settings))).at(600.0);
        assert_eq!(bench.notes("f").len(), expected, "{settings}");
    }
}

#[test]
fn a_value_stops_holding_when_where_leaves_out_its_successor_unless_that_is_for_its_topic() {
    let mut bench = tank("", "where = \"mode == 'run'\"");
    bench.publish("north/a", r#"{"mode":"run","n":97}"#).at(10.0).publish("north/a", r#"{"mode":"idle","n":20}"#);
    assert_eq!(events(&bench.at(600.0).records), [""; 0]);

    let mut bench = tank("", "where = \"site == 'north'\"");
    bench.publish("north/a", r#"{"n":97}"#).at(10.0).publish("south/a", r#"{"n":20}"#);
    assert_eq!(events(&bench.at(600.0).records), ["a raised"]);
}

#[test]
fn a_limit_that_is_text_is_reported() {
    let mut bench = Bench::of(&(source("") + &BOILER.replace("90", "7,5") + &alarm("above = \"limit ?? 80\"")));
    assert_eq!(bench.send("a", 0.0, 9.0).reasons(), ["the limit `limit ?? 80` is \"7,5\", which is no number"]);
}

#[test]
fn an_alarm_ends_when_its_device_gets_another_name_or_loses_it() {
    for table in [&BOILER.replace("boiler", "kettle"), ""] {
        let mut bench = Bench::of(&(source("") + BOILER + &alarm("above = 5")));
        bench.send("a", 0.0, 9.0).reconfigure(&(source("") + table + &alarm("above = 5")));
        assert_eq!(events(&bench.records), ["boiler raised", "boiler expired"]);
    }
}

#[test]
fn a_limit_can_come_from_a_label_or_a_field() {
    let mut bench =
        Bench::of(&(source(STAMPED) + BOILER + &alarm("above = \"limit ?? 80\"\nbelow = \"setpoint - 5\"")));
    bench.send("a", 0.0, 85.0).send("b", 0.0, 85.0).at(1.0).send("a", 1.0, 95.0);
    bench
        .publish("north/c", json!({ "ts": T0, "n": 10, "setpoint": 20 }).to_string())
        .send("c", 1.0, 14.0)
        .send("c", 2.0, 16.0);
    assert_eq!(events(&bench.records), ["b raised", "boiler raised", "c raised", "c cleared"]);
    assert_eq!(
        Vec::from_iter(of_type(&bench.records, "event").map(|event| &event["data"]["limit"])),
        [80.0, 90.0, 15.0, 15.0]
    );
}

#[test]
fn a_known_device_has_its_name_and_labels_in_every_expression() {
    let keys = "format = \"csv\"\ncolumns = [\"t\"]\ncompute = { n = \"t - limit\" }\nwhere = \"limit > 0\"";
    let windows = window(&format!("{MINUTES}fields = [\"n\"]\ngroup_by = \"{{device}}\""))
        + &window(&format!("{MINUTES}fields = [\"t\"]")).replace("\"w\"", "\"own\"");
    let chained = function("g", "threshold", "from = \"own\"\nfield = \"t.sum\"\nabove = \"limit\"");
    let mut bench =
        Bench::of(&(source(keys) + BOILER + &windows + &chained + &alarm("above = 0\nwhere = \"device == 'boiler'\"")));
    bench.publish("north/a", "95").at(61.0);
    assert_eq!(events(&bench.records), ["boiler raised"; 2]);
    assert_eq!(totals(&bench.records, "w", "n", |window| text(&window["key"]))["boiler"], (1, 5.0));
}

#[test]
fn on_and_off_are_numbers_to_alarms_and_windows_and_text_to_all_else() {
    let rules = alarm("above = 0.5\nwhere = \"n == 'On' || n == 0\"")
        + &function("d", "deadband", "amount = 5")
        + &window(MINUTES);
    for (format, payloads) in
        [("json", [r#"{"n":"On"}"#, r#"{"n":"OFF"}"#]), ("csv", ["n\nOn", "n\nOFF"]), ("pairs", ["n=On", "n=OFF"])]
    {
        let mut bench = Bench::of(&(source(&format!("format = \"{format}\"")) + &rules));
        bench.publish("north/a", payloads[0]).at(1.0).publish("north/a", payloads[1]).end();
        assert_eq!(events(&bench.records), ["a raised", "a cleared"], "{format}");
        assert_eq!(bench.notes("d"), ["a 0: {n:On}", "a 1: {n:OFF}"]);
        assert_eq!(total(&bench.records, "w", "n"), (2, 1.0));
    }
    let mut bench = Bench::of(&(source("text = [\"n\"]") + &rules));
    assert_eq!(events(&bench.publish("north/a", r#"{"n":"On","v":1}"#).records), [""; 0]);
}

/// The events after `a` and `b` have raised their alarms, and the configuration has changed.
fn after_reload(configuration: &str) -> Bench {
    let mut bench = Bench::of(&(source(STAMPED) + &alarm("above = 5")));
    bench.send("a", 0.0, 9.0).publish("south/b", json!({ "ts": T0, "n": 9 }).to_string()).records.clear();
    bench.at(1.0).reconfigure(configuration);
    bench
}

#[test]
fn an_alarm_ends_at_once_when_new_settings_are_sure_to_leave_its_device_out() {
    let other_source = "[[source]]\nname = \"other\"\ntype = \"serial\"\npath = \"/dev/ttyS9\"\n";
    let label = "[[device]]\nid = \"a\"\nlabels = { watched = \"no\" }\n";
    for (configuration, expected) in [
        (source(STAMPED) + &alarm("above = 5\nwhere = \"device != 'a'\""), &["a expired"][..]),
        (source(STAMPED) + label + &alarm("above = 5\nwhere = \"watched != 'no'\""), &["a expired"]),
        (source(&format!("{STAMPED}where = \"device == 'b'\"")) + &alarm("above = 5"), &["a expired"]),
        (source(STAMPED) + BOILER + &alarm("above = 5"), &["a expired"]),
        (source(STAMPED) + other_source + &alarm("above = 5\nsources = [\"other\"]"), &["a expired", "b expired"]),
        (source(STAMPED) + &alarm("below = 5"), &["a expired", "b expired"]),
        (source(STAMPED) + &alarm("above = 5\nwhere = \"has(n)\""), &[]),
    ] {
        assert_eq!(events(&after_reload(&configuration).records), expected, "{configuration}");
    }
}

#[test]
fn otherwise_the_next_reading_shows_whether_the_device_is_left_out() {
    let mut bench = after_reload(&(source(STAMPED) + &alarm("above = 5\nwhere = \"site == 'north' && n < 100\"")));
    bench.restart().send("a", 1.0, 9.0).publish("south/b", json!({ "ts": T0 + 1000, "n": 9 }).to_string());
    // From then on, a reading that `where` leaves out is only passed over.
    bench.send("a", 2.0, 500.0).send("a", 3.0, 1.0);
    assert_eq!(events(&bench.records), ["b expired", "a cleared"]);
}

#[test]
fn the_next_reading_also_shows_whether_a_sources_new_where_leaves_the_device_out() {
    let mut bench =
        after_reload(&(source(&format!("{STAMPED}where = \"site == 'north' && n < 100\"")) + &alarm("above = 5")));
    bench.restart().publish("north/a", json!({ "ts": T0 + 1000, "battery": 90 }).to_string()).send("a", 1.0, 9.0);
    bench.publish("south/b", json!({ "ts": T0 + 1000, "n": 9 }).to_string()).send("a", 2.0, 500.0).send("a", 3.0, 1.0);
    assert_eq!(events(&bench.records), ["b expired", "a cleared"]);
}

#[test]
fn an_alarm_expires_when_its_device_goes_on_without_the_field() {
    let mut bench = Bench::of(&(source("") + &alarm("above = 5\nexpire_after = \"1h\"")));
    bench.send("a", 0.0, 9.0);
    for minute in 1..70 {
        bench.at(f64::from(minute) * 60.0).publish("north/a", r#"{"battery":90}"#);
    }
    assert_eq!(events(&bench.records), ["a raised", "a expired"]);
}

#[test]
fn a_device_that_a_silence_no_longer_watches_is_neither_left_offline_nor_reported() {
    let silence = |filter: &str| source("") + &function("f", "silence", &format!("after = \"1m\"\n{filter}"));
    for filter in ["where = \"device == 'c'\"", "where = \"site == 'south'\""] {
        let mut bench = Bench::of(&silence(""));
        bench.send("a", 0.0, 1.0).at(50.0).send("b", 0.0, 1.0).at(70.0).reconfigure(&silence(filter));
        bench.send("a", 0.0, 1.0).send("b", 0.0, 1.0).at(1000.0);
        assert_eq!(events(&bench.records), ["a offline", "a expired"]);
    }
}

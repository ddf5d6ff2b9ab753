//! `where` and computed fields.

use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

fn readings(settings: &str, payloads: &[Value]) -> Vec<Value> {
    let mut bench = Bench::of(&source(settings));
    payloads.iter().for_each(|payload| _ = bench.publish("north/a", payload.to_string()));
    assert_eq!(bench.reasons(), [""; 0]);
    of_type(&bench.records, "reading").map(|reading| json!([seconds(&reading["time"]), reading["fields"]])).collect()
}

#[test]
fn computed_fields_build_on_each_other_and_replace_their_input() {
    let settings = "values = \"v\"\ncompute = { t = \"t / 10\", _half = \"1 / 2\", rh = \"if(rh <= 100, rh, gone)\", f = \"t * _half\" }";
    let payloads = [json!({ "v": { "t": 215, "rh": 40 } }), json!({ "v": { "rh": 999, "mv": 3 } })];
    assert_eq!(
        readings(settings, &payloads),
        [json!([0.0, { "t": 21.5, "f": 10.75, "rh": 40.0 }]), json!([0.0, { "mv": 3.0 }])]
    );
}

#[test]
fn a_source_passes_over_what_its_where_is_not_known_to_be_true_of() {
    let mut bench = Bench::of(&source("where = \"kind != 'status' && site == 'north' && device == 'a'\""));
    bench
        .publish("north/a", r#"{"kind":"status"}"#)
        .publish("north/a", r#"{"n":1}"#)
        .publish("south/a", r#"{"kind":"x","n":2}"#);
    let counters = bench.publish("north/a", r#"{"kind":"x","n":3}"#).engine.counters();
    assert_eq!((counters.filtered, counters.accepted, counters.rejected), (3, 1, 0));
}

#[test]
fn evenly_spaced_samples_get_their_times_from_one_start() {
    let expected = [json!([-1.0, { "value": 7.0 }]), json!([-0.75, { "value": 8.0 }]), json!([-0.5, { "value": 9.0 }])];
    let payload = [json!({ "start": "2025-12-31T23:59:59Z", "end": T0 - 500, "hz": 4, "g": [7, 8, 9] })];
    assert_eq!(
        readings("each = \"g\"\ntime = { field = \"start\", offset_ms = \"index * 1000 / hz\" }", &payload),
        expected
    );
    assert_eq!(
        readings("each = \"g\"\ncompute.t = \"end - (count - 1 - index) * 250\"\ntime = { field = \"t\" }", &payload),
        expected
    );
}

#[test]
fn a_reading_that_a_rule_passes_over_still_closes_its_windows() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}where = \"n > 1 && site == 'north'\""));
    bench.send("a", 0.0, 5.0).live("a", [20, 40, 66], 0.0);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 5"]);
}

#[test]
fn a_device_that_a_rule_passes_over_holds_no_group_back() {
    let mut bench = Bench::new(
        &format!("{STAMPED}clock.mode = \"device\""),
        &format!("{MINUTES}where = \"device != 'b'\"\ngroup_by = \"{{site}}\""),
    );
    bench.live("b", [0], 0.0).live("a", [0, 20, 40, 66], 0.0);
    assert_eq!(bench.windows(), ["north 0..60 on_time r0: 3"]);
}

#[test]
fn a_marker_passes_the_where_of_its_source() {
    let mut bench = Bench::new(
        &format!("{STAMPED}where = \"n > 0\"\nclock = {{ watermark = \"punctuated\", marker = \"done\" }}"),
        MINUTES,
    );
    bench.live("a", [0], 0.0).at(20.0).send("a", 20.0, 1.0).at(45.0).send("a", 45.0, 1.0);
    bench.at(61.0).publish("north/a", json!({ "ts": T0 + 61_000, "n": 0, "done": true }).to_string());
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 3"]);
}

#[test]
fn a_reading_that_is_filtered_out_leaves_no_gap_in_the_sequence() {
    let mut bench = Bench::of(&source("sequence = \"seq\"\nwhere = \"seq % 2 == 0\""));
    (0..10).for_each(|seq| _ = bench.publish("north/a", json!({ "seq": seq, "n": 1 }).to_string()));
    assert_eq!((bench.engine.counters().filtered, bench.engine.counters().missing), (5, 0));
}

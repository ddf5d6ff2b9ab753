//! Sparkplug B. The payloads were made by Eclipse Tahu's encoder, `sparkplug-payload` 1.0.3.

use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

/// `bdSeq` is 7.
const NBIRTH: &str =
    "0880d0eab6b733120b0a05626453657120085807121a0a144e6f646520436f6e74726f6c2f52656269727468200b70001800";
/// `temp`, an Int16, has the alias 1; `flow`, a Float, has 2; `on` has 3.
const DBIRTH: &str =
    "0880d0eab6b73312100a0474656d701001200250fbffffff0f120f0a04666c6f771002200965cdcc8c3f120a0a026f6e1003200b70011801";
/// At 10 s: 1 is -7, 2 is null, and 2 was 2.5 at 4 s.
const DDATA: &str =
    "08909eebb6b733120a1001200250f9ffffff0f12061002200938011212100218a0efeab6b7332009280165000020401802";
/// A birth at 20 s, in which `level` has the alias 1.
const REBORN: &str = "08a0ecebb6b733120d0a056c6576656c1001200250031800";
/// `a`, `b` and `c` are 1, with the qualities 0, 192 and 500.
const QUALITIES: &str = "12280a016120014a1f0a07656e67556e69740a075175616c6974791205080c420156120408031800500112290a016220014a\
    200a07656e67556e69740a075175616c6974791205080c4201561205080318c001500112290a016320014a200a07656e6755\
    6e69740a075175616c6974791205080c4201561205080318f4035001";
const OLD_DEATH: &str = "120b0a05626453657120085806";
const NDEATH: &str = "120b0a05626453657120085807";

impl Bench {
    fn spark(&mut self, kind: &str, payload: &str) -> &mut Bench {
        let device = if kind.starts_with('D') { "/pump" } else { "" };
        self.publish(&format!("spBv1.0/plant/{kind}/edge{device}"), hex(payload))
    }
}

fn born() -> Bench {
    let mut bench = Bench::of("[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"\nformat = \"sparkplug_b\"");
    bench.spark("NBIRTH", NBIRTH).spark("DBIRTH", DBIRTH);
    bench
}

fn readings(bench: &Bench) -> Vec<Value> {
    let outline = |record: &Value| json!([record["device"], seconds(&record["time"]), record["fields"]]);
    of_type(&bench.records, "reading").map(outline).collect()
}

#[test]
fn aliases_survive_a_restart_and_each_metric_has_its_own_time() {
    let mut bench = born();
    bench.at(5.0).restart().at(10.0).spark("DDATA", DDATA).end();
    let expected = [
        json!(["plant/edge/pump", 0.0, { "temp": -5.0, "flow": 1.1, "on": 1.0 }]),
        json!(["plant/edge/pump", 4.0, { "flow": 2.5 }]),
        json!(["plant/edge/pump", 10.0, { "temp": -7.0 }]),
    ];
    assert_eq!((readings(&bench), bench.reasons()), (expected.into(), vec![]));
}

#[test]
fn a_bad_or_stale_metric_is_missing() {
    assert_eq!(readings(born().spark("DDATA", QUALITIES).end())[1][2], json!({ "b": 1.0 }));
}

#[test]
fn a_metric_may_be_called_device() {
    let found = readings(born().spark("DDATA", "120c0a0664657669636520015004").end());
    assert_eq!([&found[1][0], &found[1][2]], [&json!("plant/edge/pump"), &json!({ "device": 4.0 })]);
}

#[test]
fn a_birth_ends_the_old_aliases() {
    let mut bench = born();
    bench.at(10.0).spark("NBIRTH", NBIRTH).spark("DDATA", DDATA);
    assert!(readings(&bench).len() == 1 && bench.reasons()[0].contains("the alias 1 is unknown"));
    bench.at(20.0).spark("DBIRTH", REBORN).spark("DDATA", DDATA).end();
    let fields = Vec::from_iter(readings(&bench).into_iter().skip(1).map(|reading| reading[2].clone()));
    assert_eq!(fields, [json!({ "level": 3.0 }), json!({ "level": -7.0 })]);
}

#[test]
fn a_nodes_death_is_an_event_for_it_and_its_devices_unless_it_is_of_an_older_session() {
    let mut bench = born();
    bench.at(1.0).spark("NDEATH", OLD_DEATH).at(2.0).spark("NDEATH", NDEATH).spark("NDEATH", NDEATH);
    bench.at(3.0).spark("NBIRTH", NBIRTH).publish("spBv1.0/STATE/host", "{}");
    let expected =
        ["plant/edge 2: {state:offline}", "plant/edge/pump 2: {state:offline}", "plant/edge 3: {state:online}"];
    assert_eq!(bench.notes("in"), expected);
    assert_eq!(bench.reasons(), [""; 0]);
}

#[test]
fn a_birth_that_shows_aliases_to_have_been_misread_since_a_gap_gives_an_event() {
    for (has_gap, birth, is_reported) in [(true, REBORN, true), (true, DBIRTH, false), (false, REBORN, false)] {
        let mut bench = born();
        if has_gap {
            bench.restart();
        }
        bench.at(10.0).spark("DDATA", DDATA).at(20.0).spark("NBIRTH", NBIRTH).spark("DBIRTH", birth);
        let expected = if is_reported { &["plant/edge/pump aliases_changed"][..] } else { &[] };
        assert_eq!(events(&bench.records), expected);
    }
}

//! Every recipe in `config/recipes/`, with a payload as its device sends it. The daemon's tests check them with secrets.

use std::path::Path;

use serde_json::{Value, json};

use crate::bench::seconds;
use crate::common::*;

fn records(recipe: &str, topic: &str, payload: &str) -> Vec<Value> {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("config/recipes/{recipe}.toml"));
    let plan = tidegate::config::load_for_replay(&file).unwrap_or_else(|error| panic!("{error}"));
    let capture =
        json!({ "at": T0 + 1000, "source": plan.sources[0].name, "topic": topic, "payload": payload }).to_string();
    let (options, mut output) = (tidegate::replay::Options { readings: true, ..Default::default() }, Vec::new());
    tidegate::replay::run(&plan, options, capture.as_bytes(), &mut output).unwrap();
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

fn first_reading(recipe: &str, topic: &str, payload: &str) -> Value {
    let records = records(recipe, topic, payload);
    assert!(records.len() == 2 && records[0]["type"] == "reading", "{recipe}: {records:?}");
    json!([records[0]["device"], seconds(&records[0]["time"]), records[0]["fields"]])
}

#[test]
fn each_recipe_reads_its_devices_payload() {
    let uplink = r#"{"end_device_ids":{"device_id":"soil"},"received_at":"2026-01-01T00:00:00.5Z","uplink_message":{"f_cnt":1,"decoded_payload":{"wet":31}}}"#;
    let status = r#"{"src":"plug-1","method":"NotifyStatus","params":{"ts":1767225600.25,"switch:0":{"apower":41.5}}}"#;
    let fix = "$GPGGA,000000,4830.0000,N,01115.0000,E,1,,,,M,,M,,*57\r\n";
    for (recipe, topic, payload, expected) in [
        (
            "tasmota",
            "tele/attic/SENSOR",
            r#"{"Time":"2026-01-01T01:00:00","AM2301":{"Humidity":40},"TempUnit":"C"}"#,
            json!(["attic", 0.0, { "AM2301.Humidity": 40.0 }]),
        ),
        (
            "zigbee2mqtt",
            "zigbee2mqtt/hall/door",
            r#"{"contact":true,"battery":90}"#,
            json!(["hall/door", 1.0, { "contact": 1.0, "battery": 90.0 }]),
        ),
        ("shelly", "plug-1/events/rpc", status, json!(["plug-1", 0.25, { "switch:0.apower": 41.5 }])),
        ("esphome", "porch/sensor/lux/state", "300", json!(["porch", 1.0, { "lux": 300.0 }])),
        ("things-stack", "v3/farm@ttn/devices/soil/up", uplink, json!(["soil", 0.5, { "wet": 31.0 }])),
        ("arduino", "", "ms:81234 temp:-127.00 rh:40\r\n", json!(["arduino", 1.0, { "rh": 40.0 }])),
        ("gps", "", fix, json!(["gps", 0.0, { "fix": 1.0, "lat": 48.5, "lon": 11.25 }])),
        ("modbus-meter", "1", r#"{"volts":230.1}"#, json!(["heat-pump", 1.0, { "volts": 230.1 }])),
    ] {
        assert_eq!(first_reading(recipe, topic, payload), expected);
    }
}

#[test]
fn a_position_goes_out_whole_when_one_coordinate_moves() {
    let fix = |(second, north): (usize, &str)| {
        let body = format!("GPGGA,00000{second},{north},N,01115.0000,E,1,,,,M,,M,,");
        format!("${body}*{:02X}\r\n", body.bytes().fold(0, |sum, byte| sum ^ byte))
    };
    let fixes = String::from_iter(["4830.0000", "4830.0001", "4845.0000"].into_iter().enumerate().map(fix));
    let sent = Vec::from_iter(of_type(&records("gps", "", &fixes), "data").map(|record| record["data"].clone()));
    assert_eq!(sent, [json!({ "lat": 48.5, "lon": 11.25 }), json!({ "lat": 48.75, "lon": 11.25 })]);
}

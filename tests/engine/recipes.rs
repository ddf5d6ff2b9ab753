//! Every recipe in `config/recipes/`, with a payload as its device sends it. The daemon's tests check them with
//! secrets.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::bench::{Bench, seconds, source};
use crate::common::*;

const FOLDER: &str = "config/recipes";

/// The records of a capture, which must bring no notice. Each line has a second, a source or "", a topic and a payload.
fn replay(file: &Path, capture: &[(i64, &str, &str, String)]) -> Vec<Value> {
    let plan = tidegate::config::load_for_replay(file).unwrap_or_else(|error| panic!("{error}"));
    let line = |(second, source, topic, payload): &(i64, &str, &str, String)| {
        let source = if source.is_empty() { &plan.sources[0].name } else { *source };
        format!("{}\n", json!({ "at": T0 + second * 1000, "source": source, "topic": topic, "payload": payload }))
    };
    let capture = String::from_iter(capture.iter().map(line));
    let options = tidegate::replay::Options { readings: true, ..Default::default() };
    let mut output = Vec::new();
    let summary = tidegate::replay::run(&plan, options, capture.as_bytes(), &mut output).unwrap();
    assert_eq!((summary.notices, summary.first_bad_line), (vec![], None));
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

fn file(recipe: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{recipe}.toml"))
}

fn records(recipe: &str, topic: &str, payload: &str) -> Vec<Value> {
    replay(&file(recipe), &[(1, "", topic, payload.into())])
}

/// Replays payloads at their minutes.
fn records_over_time(recipe: &str, topic: &str, payloads: impl Iterator<Item = (i64, Value)>) -> Vec<Value> {
    replay(
        &file(recipe),
        &Vec::from_iter(payloads.map(|(minute, payload)| (minute * 60, "", topic, payload.to_string()))),
    )
}

fn figures(records: &[Value], rule: &str, field: &str, aggregate: &str) -> Vec<f64> {
    let windows = final_windows(records).into_iter().filter(|window| window["rule"] == rule);
    windows.map(|window| (window["fields"][field][aggregate].as_f64().unwrap() * 1e6).round() / 1e6).collect()
}

fn first_reading(recipe: &str, topic: &str, payload: &str) -> Value {
    let records = records(recipe, topic, payload);
    assert!(records.len() >= 2 && records[0]["type"] == "reading", "{recipe}: {records:?}");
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
        (
            "modbus-meter",
            "1",
            r#"{"volts":230.1,"watts":9,"kwh":7}"#,
            json!(["heat-pump", 1.0, { "volts": 230.1, "watts": 9.0, "kwh": 7.0 }]),
        ),
    ] {
        assert_eq!(first_reading(recipe, topic, payload), expected);
    }
}

#[test]
fn the_recipes_for_bytes_give_the_values_in_their_makers_examples() {
    let fields = |recipe, topic, payload: Value| first_reading(recipe, topic, &payload.to_string())[2].clone();
    let ruuvi = |data: &str| fields("ruuvi", "ruuvi/gw/tag", json!({ "data": format!("0201061BFF9904{data}") }));
    let found = ruuvi("0512FC5394C37C0004FFFC040CAC364200CDCBB8334C884F");
    assert_eq!(found, json!({ "temp": 24.3, "humidity": 53.49, "hpa": 1000.44, "battery": 2.977 }));
    let mut lacking = Bench::of(&fs::read_to_string(file("ruuvi")).unwrap());
    lacking.publish("ruuvi/gw/tag", r#"{"data":"0201061BFF99040512FCFFFFFFFF800080008000FFFFFFFFFFFFFFFFFFFFFF"}"#);
    assert_eq!(lacking.records[0]["fields"], json!({ "temp": 24.3 }));

    let message = json!({ "f_port": 2, "frm_payload": "y/YLDQN2AQrdf/8=" });
    let found = fields("lorawan-bytes", "v3/a/devices/b/up", json!({ "received_at": T0, "uplink_message": message }));
    assert_eq!([&found["battery"], &found["temp"], &found["humidity"]], [3.062, 28.29, 88.6]);

    let topic = "application/my-application-id/device/a1/event/up";
    let uplink =
        |data: &str| json!({ "deviceInfo": { "tags": {} }, "adr": true, "rxInfo": [{ "snr": 7.5 }], "data": data });
    let expected = json!({ "temp_1": -4.1, "gps_1.lat": 42.3519, "gps_1.lon": -87.9094, "gps_1.metres": 10.0 });
    assert_eq!(fields("cayenne-lpp", topic, uplink("AWf/1wGIBnZf8pYKAAPo")), expected);
    let escaped = first_reading("cayenne-lpp", topic, r#"{"name":"\ud83d\ude00","data":"AWf\/1w=="}"#);
    assert_eq!(escaped[2], json!({ "temp_1": -4.1 }));
    let cut_short = records("cayenne-lpp", topic, &uplink("AWf/").to_string());
    assert!(text(&cut_short[0]["reason"]).contains("cut short"));
}

#[test]
fn a_listener_with_a_recipes_topics_ignores_wills_discovery_and_status() {
    for (recipe, topics) in [
        ("tasmota", &["tele/a/LWT", "tele/a/STATE", "stat/a/POWER", "cmnd/a/POWER", "tasmota/discovery/a/config"][..]),
        ("esphome", &["a/status", "a/debug", "esphome/discover/a", "homeassistant/sensor/a/b/config"]),
        ("shelly", &["a/online", "a/status/sys", "shellies/announce"]),
        ("zigbee2mqtt", &["zigbee2mqtt/bridge/state", "homeassistant/sensor/a/b/config"]),
    ] {
        let settings = fs::read_to_string(file(recipe)).unwrap();
        let mut bench = Bench::of(&settings.replace("\"mqtt\"\nurl = \"mqtt://127.0.0.1:1883\"", "\"mqtt_listener\""));
        topics.iter().for_each(|topic| _ = bench.publish(topic, "Online"));
        assert_eq!(bench.reasons(), [""; 0], "{recipe}");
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

#[test]
fn a_stock_tasmota_is_an_hour_ahead_of_utc_in_summer_too() {
    let july = 181 * 86_400;
    let payload = r#"{"Time":"2026-07-01T01:00:00","AM2301":{"Humidity":40}}"#;
    let records = replay(&file("tasmota"), &[(july, "", "tele/attic/SENSOR", payload.into())]);
    assert_eq!(seconds(&records[0]["time"]), july as f64);
}

#[test]
fn a_shelly_sensor_that_sends_its_full_status_is_read() {
    let status = json!({ "src": "ht-1", "method": "NotifyFullStatus", "params": { "ts": T0 / 1000, "temperature:0": { "tC": 21.5 },
"sys": { "unixtime": T0 / 1000, "time": "01:00", "mac": "A8032AB12345" }, "wifi": { "sta_ip": "10.0.0.7" } } });
    assert_eq!(
        first_reading("shelly", "ht-1/events/rpc", &status.to_string()),
        json!(["ht-1", 0.0, { "temperature:0.tC": 21.5 }])
    );
}

#[test]
fn all_recipes_work_together_and_none_takes_anothers_readings() {
    let folder = tempfile::tempdir().unwrap();
    let main = folder.path().join("tidegate.toml");
    fs::copy("config/tidegate.toml", &main).unwrap();
    fs::create_dir(folder.path().join("conf.d")).unwrap();
    for entry in fs::read_dir(FOLDER).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join("conf.d").join(entry.file_name())).unwrap();
    }
    let plan = tidegate::config::load_for_replay(&main).unwrap_or_else(|error| panic!("{error}"));
    for rule in plan.rules.iter().filter(|rule| rule.name != "offline") {
        assert_eq!(rule.sources.as_ref().map(Vec::len), Some(1), "{}", rule.name);
    }
    let records = replay(&main, &[(1, "esphome", "porch/sensor/lux/state", "300".into())]);
    assert_eq!(Vec::from_iter(of_type(&records, "window").map(|window| text(&window["rule"]))), ["esphome-minute"]);
}

#[test]
fn billing_has_each_quarters_energy_and_the_true_peak_through_a_gap_a_glitch_and_a_sudden_load() {
    // 4 kW, and 120 kW from 01:28 to 01:45. The meter is away from 00:20 to 01:05, and reads 0 at 01:15.
    let kwh = |minute: i64| 184_000.0 + (4 * minute + 116 * (minute.clamp(88, 105) - 88)) as f64 / 60.0;
    let minutes = (0..=125).filter(|minute| !(20..65).contains(minute));
    let payloads = minutes.map(|minute| (minute, json!({ "kwh": if minute == 75 { 0.0 } else { kwh(minute) } })));
    let records = records_over_time("billing", "meters/main", payloads);
    assert_eq!(
        figures(&records, "billing-quarter", "kwh", "interpolated_increase")[..8],
        [1.0, 1.0, 1.0, 1.0, 1.0, 4.866667, 30.0, 1.0]
    );
    assert_eq!(figures(&records, "billing-peak", "kw", "max"), [120.0]);
    assert_eq!(of_type(&records, "late").count(), 0);
}

#[test]
fn a_shift_has_the_hours_that_its_machine_was_known_to_run() {
    // The early shift starts at 05:00 UTC. The machine runs from 04:00, is stopped from 07:00, and dies at 08:50.
    let minutes = (240..=530).step_by(5).chain([800]);
    let payloads = minutes.map(|minute| (minute, json!({ "running": if minute < 420 { "ON" } else { "OFF" } })));
    let records = records_over_time("shifts", "machines/press", payloads);
    assert_eq!(figures(&records, "machines-shift", "running", "integral"), [1.0, 2.0, 0.0]);
    assert_eq!(figures(&records, "machines-shift", "running", "coverage")[..2], [0.125, 0.5]);
}

#[test]
fn a_weather_station_has_its_gust_its_direction_and_its_rain() {
    let readings = [(2.0, 350, 1520.0), (9.0, 30, 1520.4), (0.0, 180, 1520.8), (0.0, 180, 0.4), (0.0, 180, 0.8)];
    let payloads = (0..).zip(
        readings
            .map(|(wind, direction, rain)| json!({ "temp": 12, "wind": wind, "direction": direction, "rain": rain })),
    );
    let records = records_over_time("weather", "weather/roof", payloads);
    assert_eq!(figures(&records, "weather-air", "wind", "max"), [9.0]);
    assert_eq!(figures(&records, "weather-direction", "direction", "circular_mean"), [10.0]);
    assert_eq!(figures(&records, "weather-rain", "rain", "increase"), [1.6]);
}

#[test]
fn the_documented_pattern_for_a_scale_keeps_the_sign() {
    let pattern = include_str!("../../docs/sources.md").lines().find(|line| line.starts_with("pattern = ")).unwrap();
    let mut bench = Bench::of(&source(&format!("format = \"regex\"\n{pattern}")));
    bench.publish("north/a", "-  0.041 kg\nST,GS,+  12.5kg\nS S    3.45 kg\n-0.5 kg");
    assert_eq!(
        Vec::from_iter(of_type(&bench.records, "reading").map(|reading| &reading["fields"]["kg"])),
        [-0.041, 12.5, 3.45, -0.5]
    );
}

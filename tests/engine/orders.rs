//! For any rules, and any order, delay and repetition of readings with true dates, the final windows are those of live
//! delivery.

use std::collections::BTreeMap;

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

const PLAIN: [&str; 9] = ["sum", "min", "max", "mean", "first", "last", "p50", "distinct", "change"];
const HELD: [&str; 3] = ["time_weighted_mean", "integral", "coverage"];

#[derive(Clone)]
struct Sent {
    device: usize,
    /// In milliseconds after `T0`.
    time: i64,
    arrival: i64,
    payload: String,
}

fn pick<'a>(chance: &mut Rng, options: &[&'a str]) -> &'a str {
    options[chance.usize(..options.len())]
}

/// The settings of a window on a level or on a counter, with shapes of about `seconds`.
fn any_window(chance: &mut Rng, seconds: i64, (level, counter): (&str, &str)) -> String {
    let shape = chance.u8(..3);
    let mut settings = match shape {
        0 => format!("type = 'tumbling'\nsize = '{seconds}s'\n"),
        1 => format!("type = 'sliding'\nsize = '{}s'\nevery = '{seconds}s'\n", seconds * chance.i64(3..7) / 2),
        _ => format!("type = 'session'\ngap = '{}s'\n", seconds / 2),
    };
    let (field, aggregate) = match chance.u8(..4) {
        0 => (counter, if shape < 2 && chance.bool() { "interpolated_increase" } else { "increase" }),
        1 => (level, pick(chance, &HELD)),
        _ => (level, pick(chance, &PLAIN)),
    };
    if HELD.contains(&aggregate) && chance.bool() {
        settings += &format!("hold = '{}s'\n", seconds * chance.i64(1..4));
    }
    settings + &format!("fields = ['{field}']\naggregates = ['count', '{aggregate}']\n")
}

fn any_rules(chance: &mut Rng) -> String {
    let mut rules = String::new();
    for index in 0..3 {
        let mut keys = pick(chance, &["", "", "group_by = '{site}'\n"]).to_owned()
            + pick(chance, &["", "", "where = 'temp > 3'\n"]);
        let mut fields = ("temp", "kwh");
        let seconds = [60, 120, 300][chance.usize(..3)];
        let code = match chance.u8(..6) {
            0 => Some("fn on_reading(r) { emit(#{ a: r.fields.temp * 2, b: r.fields.kwh }); }"),
            1 => {
                let aggregate = pick(chance, &["increase", "interpolated_increase", "count"]);
                rules += &format!(
                    "[[window]]\nname = 'v{index}'\ntype = 'tumbling'\nsize = '30s'\n{keys}fields = ['kwh']\naggregates = ['min', '{aggregate}']\n"
                );
                keys = format!("from = 'v{index}'\n");
                Some(
                    r#"fn on_reading(w) { emit(#{ a: w.fields["kwh.increase"] ?? w.fields["kwh.interpolated_increase"] ?? w.fields["kwh.count"] }); }"#,
                )
            }
            _ => None,
        };
        if let Some(code) = code {
            // The script of a group makes one series of all its members, which is no counter.
            let is_counter = code.contains("b:") && !keys.contains("group_by");
            rules += &script(&format!("s{index}"), &keys, code);
            (keys, fields) = (format!("from = 's{index}'\n"), ("a", if is_counter { "b" } else { "none" }));
        }
        rules += &format!("[[window]]\nname = 'w{index}'\n{keys}{}", any_window(chance, seconds, fields));
    }
    rules
}

/// A device that is sometimes silent for a while, and whose counter rises at a fairly even pace.
fn any_readings(chance: &mut Rng, device: usize) -> Vec<Sent> {
    let (mut time, mut kwh) = (device as i64, 5000.0);
    let period = [7, 20, 45][chance.usize(..3)];
    let reading = |_| {
        let pause = if chance.u8(..15) == 0 { chance.i64(2..12) * period } else { period };
        time += pause * 1000;
        kwh += (pause * chance.i64(2..6)) as f64 / 64.0;
        let payload = json!({ "ts": T0 + time, "temp": chance.u8(..40) as f64 / 4.0, "kwh": kwh }).to_string();
        Sent { device, time, arrival: time + 40, payload }
    };
    (0..120).map(reading).collect()
}

/// Stretches of readings wait, and then come in some order, at once or a few at a time, and maybe again.
fn upload(chance: &mut Rng, mut readings: Vec<Sent>) -> Vec<Sent> {
    let mut again = Vec::new();
    let mut start = 0;
    while start < readings.len() {
        let end = (start + chance.usize(1..30)).min(readings.len());
        let mut order = Vec::from_iter(start..end);
        match chance.u8(..5) {
            0 => order.clear(),
            1 => order.reverse(),
            2 => chance.shuffle(&mut order),
            _ => {}
        }
        let mut at = readings[(end + chance.usize(..20)).min(readings.len() - 1)].time + chance.i64(50..3000);
        for piece in order.chunks([1, 3, 100][chance.usize(..3)]) {
            for index in piece {
                at += 3;
                readings[*index].arrival = at;
            }
            at += chance.i64(100..400_000);
        }
        if chance.u8(..4) == 0 {
            let at = readings[start..end].iter().map(|sent| sent.arrival).fold(at, i64::max) + 2500;
            again.extend(readings[start..end].iter().zip(at..).map(|(sent, arrival)| Sent { arrival, ..sent.clone() }));
        }
        start = end;
    }
    readings.extend(again);
    readings.sort_by_key(|sent| sent.arrival);
    readings
}

/// Three stored readings with one delay, and no live one in between, can't be told from a clock that has stepped back.
fn looks_like_a_step(sent: &[Sent]) -> bool {
    let delay = |sent: &Sent| sent.arrival - sent.time;
    let agree = |one: &Sent, other: &Sent| {
        other.arrival - one.arrival >= 1000
            && (delay(one) - delay(other)).abs() <= 11_000 + (other.arrival - one.arrival) / 50
    };
    sent.split(|sent| delay(sent) < 100).any(|stored| {
        stored.iter().any(|second| {
            stored.iter().any(|first| agree(first, second)) && stored.iter().any(|third| agree(second, third))
        })
    })
}

fn deliver(configuration: &str, mut readings: Vec<Sent>, mut restarts: Option<&mut Rng>) -> Bench {
    readings.sort_by_key(|sent| sent.arrival);
    let mut bench = Bench::with(configuration, Default::default());
    for Sent { device, arrival, payload, .. } in &readings {
        bench.skip_to(*arrival as f64 / 1000.0).publish(&format!("north/d{device}"), payload);
        if restarts.as_mut().is_some_and(|chance| chance.u8(..50) == 0) {
            bench.restart();
        }
    }
    bench.at(86_400.0).end();
    bench
}

fn figures(bench: &Bench) -> BTreeMap<String, Value> {
    let rounded =
        |value: &Value| value.as_f64().map_or(value.clone(), |number| json!((number * 1e6).round() / 1e6 + 0.0));
    let mut figures = BTreeMap::new();
    for window in final_windows(&bench.records) {
        let name = format!(
            "{} {} {:08}..{}",
            text(&window["rule"]),
            text(&window["key"]),
            seconds(&window["start"]),
            seconds(&window["end"])
        );
        let fields =
            window["fields"].as_object().unwrap().values().flat_map(|aggregates| aggregates.as_object().unwrap());
        let before = figures.insert(name, fields.map(|(name, value)| (name.clone(), rounded(value))).collect());
        assert_eq!(before, None, "{window} is in two epochs");
    }
    figures
}

fn compare(seed: u64) -> Result<(), String> {
    let chance = &mut Rng::with_seed(seed);
    let configuration = source(SYNCHRONISED) + &any_rules(chance);
    let fleet = Vec::from_iter((0..chance.usize(1..4)).map(|device| any_readings(chance, device)));
    let any_upload = |readings: &Vec<Sent>| {
        std::iter::repeat_with(|| upload(chance, readings.clone())).find(|sent| !looks_like_a_step(sent))
    };
    let uploaded = fleet.iter().filter_map(any_upload).flatten().collect();
    let (live, late) = (deliver(&configuration, fleet.concat(), None), deliver(&configuration, uploaded, Some(chance)));

    let counters = late.engine.counters();
    if (counters.accepted, counters.late) != (120 * fleet.len() as u64, 0) {
        return Err(format!("{counters}\n{configuration}"));
    }
    let (wanted, found) = (figures(&live), figures(&late));
    let Some(name) = wanted.keys().chain(found.keys()).find(|name| wanted.get(*name) != found.get(*name)) else {
        return Ok(());
    };
    let show = |figures: &BTreeMap<String, Value>| figures.get(name).unwrap_or(&Value::Null).to_string();
    Err(format!("{name} is {}, not {}\n{configuration}", show(&found), show(&wanted)))
}

proptest! {
    #![proptest_config(crate::cases(100))]

    #[test]
    fn the_final_windows_are_those_of_live_delivery(seed in any::<u64>().no_shrink()) {
        compare(seed).map_err(TestCaseError::fail)?;
    }
}

#[test]
fn a_held_window_behind_a_script_is_right_at_the_end_of_the_input() {
    compare(7_800_792_970_536_473_578).unwrap();
}

//! What an operator is shown: counters that add up, devices, and what a rule holds.

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::{Bookmark, Counters, DeviceView, StateItem, TimeFrom};

use crate::bench::*;
use crate::common::*;

fn fleet() -> String {
    let rules = [
        window(MINUTES),
        "[[window]]\nname = \"large\"\ntype = \"session\"\ngap = \"20s\"\nwhere = \"n > 1\"\ngroup_by = \"{line}\"\n"
            .into(),
        function("quiet", "silence", "after = \"1m\""),
        script("picky", "", "fn on_reading(r) { if r.fields.n == 3 { throw \"no\" } }"),
    ];
    source(&format!("{STAMPED}clock = {{ mode = \"device\" }}\nsequence = \"seq\"\nwhere = \"n > 0\""))
        + &rules.concat()
}

proptest! {
    #![proptest_config(crate::cases(60))]

    #[test]
    fn every_reading_is_in_one_counter_of_its_source_and_of_each_rule(steps in prop::collection::vec((0..3usize, 0..12u8, 0..4u8, 0..30u8), 1..200)) {
        let (mut bench, mut now, mut last) = (Bench::of(&fleet()), 0.0, [(); 3].map(|()| String::new()));
        for (number, &(device, kind, n, wait)) in steps.iter().enumerate() {
            now += f64::from(wait);
            let stamp = T0 + millis(now + [-400.0, 900_000.0].get(usize::from(kind)).unwrap_or(&0.0));
            let mut payload = json!({ "ts": stamp, "seq": number, "n": n, "line": "a" });
            last[device] = match kind {
                2 => "{oops".into(),
                3 => last[device].clone(),
                4 => payload.as_object_mut().unwrap().remove("line").map(|_| payload.to_string()).unwrap(),
                _ => payload.to_string(),
            };
            bench.at(now).publish(&format!("north/d{device}"), &last[device]);
            if kind == 5 {
                bench.restart();
            }
            for counters in bench.engine.source_counters().into_iter().chain(bench.engine.rule_counters()) {
                prop_assert_eq!(counters.received(), number as u64 + 1, "{:?}", counters);
            }
        }
        bench.end();
        let count = |kind: &str, rule: Option<&str>| of_type(&bench.records, kind).filter(|own| own["rule"].as_str() == rule).count() as u64;
        let in_windows = |rule: &str| {
            let own = of_type(&bench.records, "window").filter(|window| window["rule"] == rule);
            let latest = own.map(|window| ((text(&window["key"]), int(&window["epoch"]), int(&window["start"])), int(&window["fields"]["n"]["count"])));
            std::collections::BTreeMap::from_iter(latest).values().sum::<i64>() as u64
        };
        let ([source], [w, large, _, picky]): ([Counters; 1], [Counters; 4]) =
            (bench.engine.source_counters().try_into().unwrap(), bench.engine.rule_counters().try_into().unwrap());
        prop_assert_eq!((source.accepted, source.outliers, source.held), (count("reading", None), count("outlier", None), 0));
        prop_assert_eq!((w.accepted, w.late, large.late), (in_windows("w"), count("late", Some("w")), count("late", Some("large"))));
        prop_assert_eq!((large.rejected, picky.failed), (count("rejected", None), count("rejected", Some("picky"))));
    }
}

#[test]
fn a_rule_counts_from_when_it_is_added_and_for_as_long_as_it_keeps_its_name() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..3, 0.0).reconfigure(
        &(source(STAMPED) + &window("type = \"session\"\ngap = \"1m\"") + &function("new", "batch", "count = 9")),
    );
    bench.live("a", 3..5, 0.0);
    assert_eq!(Vec::from_iter(bench.engine.rule_counters().iter().map(|counters| counters.accepted)), [5, 2]);
}

fn devices(bench: &Bench) -> Vec<DeviceView> {
    let (mut all, mut from) = (Vec::new(), None);
    loop {
        let page = bench.engine.devices(&bench.rows, from, |_, _| true).unwrap();
        all.extend(page.items);
        let Some(next) = page.next else { return all };
        from = Some(next);
    }
}

#[test]
fn a_device_is_shown_with_its_clock_and_its_mishaps() {
    let mut bench = Bench::new("time = { field = \"ts\" }", &format!("{MINUTES}allowed_lateness = '0s'"));
    for second in (0..7200).step_by(10).map(f64::from) {
        bench.at(second).send("drifting", second * 1.0005 - 420.0, 1.0).send("sloppy", second, 1.0);
    }
    bench
        .send("sloppy", 100.0, 2.0)
        .publish("north/sloppy", "{")
        .publish("north/unknown", "{")
        .publish("north/unset", r#"{"ts":5,"n":1}"#);
    bench.at(7200.0).send("sloppy", 7200.0, 1.0).send("drifting", 9e6, 1.0).commit();
    let [drifting, sloppy, unset] = &devices(&bench)[..] else { panic!() };
    assert!(
        drifting.skew_ms.unwrap().0.abs_diff(-416_400) < 500 && (450.0..550.0).contains(&drifting.drift_ppm.unwrap()),
        "{drifting:?}"
    );
    assert_eq!((drifting.held, sloppy.held, sloppy.counters.late, sloppy.counters.rejected), (1, 0, 1, 1));
    assert_eq!((sloppy.heard.0 - T0, unset.time_from, unset.skew_ms), (7_200_000, Some(TimeFrom::NeverSet), None));
    assert!(!bench.engine.has_changes());
}

#[test]
fn pages_list_each_device_once_whether_or_not_it_is_committed() {
    let (mut bench, names) =
        (Bench::new(STAMPED, MINUTES), Vec::from_iter((0..900).map(|number| format!("d{number:03}"))));
    names.iter().step_by(2).for_each(|name| _ = bench.send(name, 0.0, 1.0));
    bench.restart();
    names.iter().skip(1).step_by(2).for_each(|name| _ = bench.send(name, 0.0, 1.0));
    assert_eq!(Vec::from_iter(devices(&bench).into_iter().map(|device| device.device)), names);
}

fn state_items(bench: &Bench, key: &str) -> Vec<Value> {
    let (mut all, mut next) = (Vec::<StateItem>::new(), Some(Bookmark::default()));
    while let Some(from) = next {
        let page = bench.engine.state_items(&bench.rows, 0, key, from).unwrap();
        (_, next) = (all.extend(page.items), page.next);
    }
    all.iter().map(|item| json!(item)).collect()
}

#[test]
fn open_windows_are_shown_as_they_would_be_sent() {
    for shape in [
        MINUTES,
        "type = \"sliding\"\nsize = \"60s\"\nevery = \"25s\"",
        "type = \"session\"\ngap = \"10s\"",
        &format!("{MINUTES}group_by = \"{{site}}\""),
    ] {
        let mut bench = Bench::new(
            &format!("{STAMPED}clock = {{ mode = \"device\", out_of_order = \"150s\", idle_after = \"1h\" }}"),
            shape,
        );
        bench.live("north", [0, 5, 70, 71, 170, 200], 0.0).records.clear();
        let outline = |own: &Value| json!([own["start"], own["end"], own["fields"]]);
        let shown = Vec::from_iter(of_type(&state_items(&bench, "north"), "window").map(outline));
        assert!(shown.len() >= 3 && state_items(&bench, "nobody").is_empty());
        assert_eq!(shown, Vec::from_iter(of_type(&bench.end().records, "window").map(outline)), "{shape}");
    }
}

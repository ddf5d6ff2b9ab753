//! Properties that hold for any fleet, whatever its clocks and links do.

use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::engine::Options;
use tidegate::storage::{Key, Rows, Space};

use crate::bench::*;
use crate::common::*;

#[derive(Clone, Copy)]
struct Arrival {
    at: i64,
    device: usize,
    stamp: i64,
    n: i64,
}

struct Fleet {
    configuration: String,
    arrivals: Vec<Arrival>,
    /// When the gateway's own clock steps, and by how many seconds.
    steps: Vec<(i64, f64)>,
}

const RULES: &str = r#"
    [[window]]
    name = "sessions"
    type = "session"
    gap = "40s"
    early = "50s"
    aggregates = ["count", "sum", "increase"]
    [[window]]
    name = "sliding"
    type = "sliding"
    size = "100s"
    every = "30s"
    allowed_lateness = "1m"
    aggregates = ["count", "sum", "p50", "last", "stddev", "distinct", "time_weighted_mean"]
    [[window]]
    name = "site"
    type = "tumbling"
    size = "60s"
    group_by = "{site}"
    aggregates = ["count", "sum", "increase"]
    [[function]]
    name = "quiet"
    type = "silence"
    after = "2m"
"#;

impl Fleet {
    fn random(seed: u64) -> Fleet {
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut pick = |options: &[&'static str]| options[chance.usize(..options.len())];
        let (format, mode) = (pick(&["unix_ms", "unix_ms", "auto", "uptime_ms"]), pick(&["device", "corrected"]));
        let strategy = pick(&[
            "out_of_order = \"5s\"",
            "out_of_order = \"0s\"",
            "out_of_order = \"1m\"",
            "watermark = \"arrival\"",
        ]);
        let clock = format!("mode = \"{mode}\", {strategy}, forget_after = \"{}\"", pick(&["10m", "30d"]));
        let settings = format!("time = {{ field = \"ts\", format = \"{format}\" }}\nclock = {{ {clock} }}");
        let configuration =
            source(&settings) + &window(&format!("{MINUTES}allowed_lateness = \"{}\"", pick(&["0s", "5m"]))) + RULES;

        let mut arrivals = Vec::new();
        for device in 0..chance.usize(2..5) {
            let (period, mut skew, mut back_at) =
                ([700, 5000, 20_000, 90_000][chance.usize(..4)], chance.i64(-7_200_000..7_200_000), 0);
            let (mut now, is_live_first) = (chance.i64(0..period), chance.bool());
            for _ in 0..chance.usize(1..70) {
                now += period;
                let mut glitch = None;
                match chance.u8(..60) {
                    0 => skew += chance.i64(-3_600_000..3_600_000),
                    1 => skew += chance.i64(-20_000..20_000),
                    2 => skew = -T0 - now,
                    3 => skew = 0,
                    4 => glitch = Some([0, 4_294_967_295_000, T0 + now + 3_600_000][chance.usize(..3)]),
                    5 => back_at = now + chance.i64(0..20 * period),
                    6 => now += chance.i64(0..1_000_000),
                    _ => {}
                }
                let at = if now < back_at {
                    back_at + if is_live_first { 2 * period } else { 0 }
                } else {
                    now + chance.i64(0..1500)
                };
                arrivals.push(Arrival {
                    at,
                    device,
                    stamp: glitch.unwrap_or(T0 + now + skew),
                    n: arrivals.len() as i64 + 1,
                });
            }
        }
        arrivals.sort_by_key(|arrival| arrival.at);
        let mut steps: Vec<(i64, f64)> = (0..chance.usize(..3))
            .map(|_| (chance.i64(0..900_000), [-3.0, -4000.0, 4000.0][chance.usize(..3)]))
            .collect();
        steps.sort_by_key(|step| step.0);
        Fleet { configuration, arrivals, steps }
    }

    /// Plays the arrivals that `heard` lets through, and calls `between` before each.
    fn play(&self, options: Options, heard: impl Fn(&Arrival) -> bool, mut between: impl FnMut(&mut Bench)) -> Bench {
        let (mut bench, mut steps) = (Bench::with(&self.configuration, options), self.steps.iter().peekable());
        for arrival in &self.arrivals {
            while let Some(&(at, by)) = steps.next_if(|step| step.0 <= arrival.at) {
                bench.at(at as f64 / 1000.0).step_clock(by);
            }
            if heard(arrival) {
                between(&mut bench);
                let payload = json!({ "ts": arrival.stamp, "n": arrival.n }).to_string();
                bench.skip_to(arrival.at as f64 / 1000.0).publish(&format!("north/d{}", arrival.device), payload);
            }
        }
        bench.at(self.arrivals.last().unwrap().at as f64 / 1000.0 + 200.0).end();
        bench
    }

    fn undisturbed(&self) -> Bench {
        self.play(Options::default(), |_| true, |_| {})
    }
}

fn assert_same(one: &[Value], other: &[Value]) {
    let text = |records: &[Value], index: usize| records.get(index).map(Value::to_string);
    for index in 0..one.len().max(other.len()) {
        assert_eq!(text(one, index), text(other, index));
    }
}

proptest! {
    #![proptest_config(crate::cases(250))]

    #[test]
    fn every_reading_is_in_its_windows_once_or_goes_out_by_itself(seed: u64) {
        let fleet = Fleet::random(seed);
        let (mut bench, sent) = (fleet.undisturbed(), fleet.arrivals.len() as i64);
        for rule in ["w", "sessions", "site"] {
            let is_single = |record: &&Value| record["type"] == "outlier" || record["type"] == "late" && record["rule"] == rule;
            let singles = bench.records.iter().filter(is_single).map(|record| record["fields"]["n"].as_f64().unwrap());
            let accounted = singles.fold(total(&bench.records, rule, "n"), |(count, sum), n| (count + 1, sum + n));
            prop_assert_eq!(accounted, (sent, (sent * (sent + 1) / 2) as f64), "rule {}", rule);
        }
        let counters = bench.engine.counters();
        prop_assert_eq!((counters.accepted + counters.outliers, counters.held), (sent as u64, 0));
        let rows = &bench.commit().rows as &dyn Rows;
let about_the_past = rows.keys_under(&Key::new(Space::Past)).count();
prop_assert_eq!(bench.rows.len() - about_the_past, 4, "only the plan, its sources, the engine's own row and the seen names are left");
    }

    #[test]
    fn a_devices_records_do_not_depend_on_other_devices(seed: u64) {
        let fleet = Fleet::random(seed);
        let own = |bench: Bench| -> Vec<Value> {
            let is_own = |record: &Value| record["rule"] != "site" && (record["key"] == "d0" || record["device"] == "d0");
            // The revisions from the history are numbered together.
            bench.records.into_iter().filter(is_own).map(|mut record| { record["id"].take(); record["revision"].take(); record }).collect()
        };
        assert_same(&own(fleet.undisturbed()), &own(fleet.play(Options::default(), |arrival| arrival.device == 0, |_| {})));
    }

    #[test]
    fn restarts_commits_and_evictions_change_no_record(seed: u64, cache_bytes in prop_oneof![Just(0), 0..6000usize]) {
        let (fleet, mut chance) = (Fleet::random(seed), fastrand::Rng::with_seed(seed));
        let disturbed = fleet.play(Options { cache_bytes, ..Options::default() }, |_| true, |bench| match chance.u8(..4) {
            0 => _ = bench.restart(),
            1 => _ = bench.commit(),
            _ => {}
        });
        assert_same(&fleet.undisturbed().records, &disturbed.records);
    }
}

//! Neither the order of arrival nor a restart changes the rows of a query.

use fastrand::Rng;
use proptest::prelude::*;
use serde_json::{Value, json};
use tidegate::decode::TopicMessage;
use tidegate::engine::{Input, Options};
use tidegate::time::Span;

use crate::bench::*;
use crate::common::*;

/// Those that Flink lacks.
const OWN_QUERIES: [&str; 4] = [
    "SELECT INCREASE(kwh), TIME_WEIGHTED_MEAN(kw), P90(kw) FROM heat GROUP BY device, TUMBLE(event_time, INTERVAL '2' MINUTE)",
    "SELECT INTEGRAL(kw) FILTER (WHERE kw > 30), CHANGE(kwh) FROM heat GROUP BY site, HOP(event_time, INTERVAL '1' MINUTE, INTERVAL '2' MINUTE)",
    "WITH used AS (SELECT TUMBLE_ROWTIME(event_time, INTERVAL '1' MINUTE) AS t, INCREASE(kwh) AS kwh FROM heat
       GROUP BY site, device, TUMBLE(event_time, INTERVAL '1' MINUTE))
     SELECT MAX(kwh), COUNT(*) FROM used GROUP BY TUMBLE(t, INTERVAL '3' MINUTE)",
    "SELECT SUM(step), COUNT(step) FROM
       (SELECT device, event_time, kw - LAG(kw, 2) OVER (PARTITION BY device ORDER BY event_time) AS step FROM heat)
     GROUP BY device, TUMBLE(event_time, INTERVAL '1' MINUTE)",
];

fn queries() -> Vec<&'static str> {
    include_str!("../flink/queries.sql").split_terminator(";\n").chain(OWN_QUERIES).collect()
}

fn configuration(queries: &[&str]) -> String {
    let source =
        |(name, port)| source(SYNCHRONISED).replace("\"in\"", name) + &format!("listen = '127.0.0.1:{port}'\n");
    let query = |(index, sql): (usize, &&str)| query(sql, "zone = 'UTC'").replace("\"q\"", &format!("'q{index}'"));
    [("'plant'", 1), ("'heat'", 2)].map(source).into_iter().chain(queries.iter().enumerate().map(query)).collect()
}

#[derive(Clone)]
struct Sent {
    source: usize,
    topic: String,
    /// In milliseconds after `T0`.
    time: i64,
    arrival: i64,
    payload: String,
}

/// Each device keeps the readings of one stretch, and uploads them later: in order, newest first, or slowly.
fn readings(chance: &mut Rng) -> Vec<Sent> {
    let mut all = Vec::new();
    for (source, number) in (0..2).flat_map(|source| (0..4).map(move |number| (source, number))) {
        let topic = format!("{}/{}{number}", ["north", "south"][number % 2], ["p", "h"][source]);
        let from = chance.i64(100_000..300_000);
        let kept = from..from + chance.i64(0..200_000);
        let (upload, pace) = (kept.end + chance.i64(60_000..200_000), [10_000, -10_000, 3][chance.usize(..3)]);
        let (mut time, mut kwh) = (chance.i64(0..9000), 1000);
        while time < 800_000 {
            kwh += chance.i64(5..9);
            let payload = json!({
                "ts": T0 + time, "kw": chance.i64(20..60), "kwh": kwh, "temp": chance.i64(17..30), "rpm": chance.bool().then(|| chance.i64(0..4) * 10),
                "state": (["run", "run", "idle", "off"][chance.usize(..4)]), "mode": chance.bool().then_some("eco"),
            });
            let arrival = if kept.contains(&time) { upload + (time - from) / pace } else { time };
            all.push(Sent { source, topic: topic.clone(), time, arrival, payload: payload.to_string() });
            time += [3000, 8000, 12_000, 15_000, 45_000][chance.usize(..5)] + chance.i64(0..1000);
        }
    }
    all.sort_by_key(|sent| sent.arrival);
    all
}

fn run(configuration: &str, readings: &[Sent], restarts: bool) -> Vec<Value> {
    let mut bench = Bench::with(configuration, Options::default());
    for Sent { source, topic, arrival, payload, .. } in readings {
        let message = TopicMessage { topic, payload: payload.as_bytes(), retained: false };
        bench.at(*arrival as f64 / 1000.0).input(Input::Message {
            source: *source,
            message,
            connected_for: Span::HOUR,
        });
        if restarts {
            bench.restart();
        }
    }
    bench.end();
    assert_eq!(of_type(&bench.records, "late").chain(of_type(&bench.records, "rejected")).next(), None);
    bench.records
}

/// The rows that stand in the end, and the `data` records.
fn results(records: &[Value], rule: &str) -> Vec<String> {
    let all = final_rows(records).into_iter().chain(of_type(records, "data")).filter(|record| record["rule"] == rule);
    let mut results = Vec::from_iter(
        all.map(|record| format!("{} {} {} {}", record["key"], record["start"], record["time"], record["data"])),
    );
    results.sort();
    results
}

fn assert_same(queries: &[&str], got: &[Value], wanted: &[Value]) {
    for (index, sql) in queries.iter().enumerate() {
        let [got, wanted] = [got, wanted].map(|records| results(records, &format!("q{index}")));
        let (extra, missing) =
            (got.iter().find(|row| !wanted.contains(row)), wanted.iter().find(|row| !got.contains(row)));
        assert!(got == wanted, "{sql}\nextra: {extra:?}\nmissing: {missing:?}");
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { max_shrink_iters: 0, ..crate::cases(6) })]

    #[test]
    fn backlogs_give_the_rows_of_live_delivery(seed: u64) {
        // A `data` record is never revised, so the first reading after a gap keeps the LAG that it went out with.
        let queries = Vec::from_iter(queries().into_iter().filter(|sql| !sql.contains("LAG(") || sql.contains("GROUP BY")));
        let late = readings(&mut Rng::with_seed(seed));
        let mut live = Vec::from_iter(late.iter().map(|sent| Sent { arrival: sent.time, ..sent.clone() }));
        live.sort_by_key(|sent| sent.arrival);
        let configuration = configuration(&queries);
        assert_same(&queries, &run(&configuration, &late, false), &run(&configuration, &live, false));
    }
}

#[test]
fn a_reload_from_disk_after_every_input_gives_the_same_rows() {
    let queries = queries();
    let readings = readings(&mut Rng::with_seed(1));
    let configuration = configuration(&queries);
    let undisturbed = run(&configuration, &readings, false);
    assert!(of_type(&undisturbed, "row").any(|row| row["deleted"] == true));
    assert_same(&queries, &run(&configuration, &readings, true), &undisturbed);
}

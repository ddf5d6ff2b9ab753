//! What queries do beyond Flink's rows, which `tests/flink` compares.

use serde_json::{Value, json};
use tidegate::engine::Input;
use tidegate::time::EventTime;

use crate::bench::*;
use crate::common::*;

const MINUTE: &str = "TABLE(TUMBLE(TABLE `in`, DESCRIPTOR(event_time), INTERVAL '1' MINUTE))";
const WINDOW: &str = "window_start, window_end";
const STEP: &str = "n - LAG(n) OVER (PARTITION BY device ORDER BY event_time)";

fn bench(sql: &str) -> Bench {
    Bench::of(&(source(SYNCHRONISED) + &query(sql, "")))
}

fn describe(row: &Value) -> String {
    let data = if row["deleted"] == true { "withdrawn".into() } else { row["data"].to_string().replace('"', "") };
    format!("{} {}..{} {data}", text(&row["key"]), seconds(&row["start"]), seconds(&row["end"]))
}

/// The rows since the last call.
fn rows(bench: &mut Bench) -> Vec<String> {
    of_type(&std::mem::take(&mut bench.records), "row").map(describe).collect()
}

fn standing(bench: &Bench) -> Vec<String> {
    final_rows(&bench.records).into_iter().map(describe).collect()
}

/// Sends readings of the past, and then a live one which shows that the clock has not stepped.
fn upload(bench: &mut Bench, now: f64, readings: &[(f64, f64)]) {
    bench.at(now);
    for (time, n) in readings {
        bench.send("a", *time, *n);
    }
    bench.at(now + 1.0).send("a", now + 1.0, 1.0).at(now + 9.0);
}

#[test]
fn a_row_has_the_selected_columns_and_a_windows_identity() {
    let sql = format!(
        "SELECT window_start, site, COUNT(*) AS pv, MAX(gone) AS top, SUM(n) > 1 FROM {MINUTE} GROUP BY site, {WINDOW}"
    );
    let mut bench = bench(&sql);
    bench.live("a", [10, 20, 70], 0.0);
    let row = of_type(&bench.records, "row").next().unwrap();
    assert_eq!(row["data"], json!({ "window_start": T0, "site": "north", "pv": 2, "top": null, "EXPR$4": true }));
    assert_eq!(
        (&row["key"], &row["source"], &row["revision"], &row["end"]),
        (&json!("north"), &json!(null), &json!(0), &json!(T0 + 60_000))
    );
}

#[test]
fn grouping_by_device_keeps_its_own_watermark_and_needs_no_common_clock() {
    let sql = format!("SELECT COUNT(*) AS n FROM {MINUTE} GROUP BY site, device, {WINDOW}");
    let mut bench = Bench::of(&(source(STAMPED) + &query(&sql, "")));
    for time in [10, 30, 50, 70] {
        bench.live("a", [time], 0.0).live("slow", [time], -600.0);
    }
    assert_eq!(rows(&mut bench), ["north/a 0..60 {n:3}", "north/slow -600..-540 {n:3}"]);
    let error = tidegate::config::parse(&(source(STAMPED) + &query(&sql.replace("device,", ""), ""))).err().unwrap();
    assert!(error.to_string().contains("`q` groups this source's devices, so they need one clock"), "{error}");
}

#[test]
fn keys_tell_null_and_any_text_apart() {
    let mut bench = bench(&format!("SELECT x, y FROM {MINUTE} GROUP BY x, y, {WINDOW}"));
    for (x, y) in
        [(json!("a/b"), json!("c")), (json!("a"), json!("b/c")), (json!(null), json!("null")), (json!("'"), json!(7))]
    {
        bench.publish("north/a", json!({ "ts": T0, "x": x, "y": y }).to_string());
    }
    let keys = Vec::from_iter(final_rows(&bench.end().records).into_iter().map(|row| text(&row["key"])));
    assert_eq!(keys, ["''''/7", "'a/b'/c", "a/'b/c'", "null/'null'"]);
}

#[test]
fn a_row_that_stops_satisfying_having_is_withdrawn_and_one_that_never_did_is_not() {
    let mut bench =
        bench(&format!("SELECT SUM(n) AS total FROM {MINUTE} GROUP BY device, {WINDOW} HAVING COUNT(*) < 3"));
    bench.live("a", [10, 30, 70, 80, 90, 130], 0.0);
    assert_eq!(rows(&mut bench), ["a 0..60 {total:2.0}"]);
    upload(&mut bench, 140.0, &[(20.0, 1.0), (100.0, 1.0)]);
    let withdrawn = of_type(&bench.records, "row").next().unwrap();
    assert_eq!((&withdrawn["data"], &withdrawn["pane"]), (&json!({ "total": null }), &json!("late")));
    assert_eq!(rows(&mut bench), ["a 0..60 withdrawn"]);
}

#[test]
fn an_idle_row_is_withdrawn_without_a_history_too() {
    let sql = format!("SELECT COUNT(*) AS n FROM {MINUTE} GROUP BY device, {WINDOW} HAVING COUNT(*) < 2");
    let mut bench = Bench::of(&format!("[history]\nkeep = '0s'\n{}{}", source(SYNCHRONISED), query(&sql, "")));
    bench.live("a", [10], 0.0).at(100.0).restart().send("a", 50.0, 1.0).send("a", 100.0, 1.0).at(104.0);
    assert_eq!(rows(&mut bench), ["a 0..60 {n:1}", "a 0..60 withdrawn"]);
}

#[test]
fn a_longer_window_that_loses_all_its_inputs_is_withdrawn() {
    let mut bench = bench(&format!(
        "WITH quiet AS (SELECT device, window_time AS t FROM {MINUTE} GROUP BY device, {WINDOW}, window_time HAVING COUNT(*) = 1)
         SELECT COUNT(*) AS n FROM quiet GROUP BY device, TUMBLE(t, INTERVAL '2' MINUTE)"
    ));
    bench.live("a", [30, 70, 90, 110, 130], 0.0);
    assert_eq!(rows(&mut bench), ["a 0..120 {n:1}"]);
    upload(&mut bench, 140.0, &[(40.0, 1.0)]);
    assert_eq!(rows(&mut bench), ["a 0..120 withdrawn"]);
}

#[test]
fn the_aggregates_of_windows_have_their_own_names() {
    let sql = format!(
        "SELECT INCREASE(n) AS rise, P50(n) AS median, INTEGRAL(n * 0 + 60) AS hours, CHANGE(n) AS change, HISTOGRAM(n) AS h,
         LAST_VALUE(site) AS site FROM {MINUTE} GROUP BY {WINDOW}"
    );
    let mut bench = Bench::of(&(source(SYNCHRONISED) + &query(&sql, "hold = '10s'")));
    for (time, a, b) in [(0.0, 100.0, 5.0), (20.0, 101.0, 6.0), (40.0, 104.0, 7.0)] {
        bench.at(time).send("a", time, a).send("b", time, b);
    }
    let data = &final_rows(&bench.end().records)[0]["data"];
    assert_eq!([&data["rise"], &data["median"], &data["hours"], &data["change"]], [6.0, 7.0, 1.0, 6.0]);
    assert_eq!((&data["h"]["scale"], &data["site"]), (&json!(5), &json!("north")));
}

#[test]
fn distinct_values_are_counted_exactly_well_beyond_the_sketch_of_a_window() {
    let mut bench = bench(&format!("SELECT COUNT(DISTINCT n) AS uv FROM {MINUTE} GROUP BY {WINDOW}"));
    for visitor in 0..10_000 {
        bench.send("a", 0.0, f64::from(visitor / 2));
    }
    assert_eq!(standing(bench.end()), ["all 0..60 {uv:5000}"]);
}

#[test]
fn days_follow_the_zone() {
    let sql = "SELECT MAX(HOUR(event_time)) AS h FROM `in` GROUP BY device, TUMBLE(event_time, INTERVAL '1' DAY)";
    let mut bench = Bench::of(&(source(SYNCHRONISED) + &query(sql, "zone = 'Asia/Tokyo'")));
    assert_eq!(standing(bench.send("a", 0.0, 1.0).end()), ["a -32400..54000 {h:9}"]);
}

#[test]
fn an_alarm_watches_each_row_by_itself() {
    let alarm = function("high", "threshold", "from = 'q'\nfield = 'total'\nabove = 5");
    let by_site = format!(
        "SELECT SUM(mean) AS total FROM (SELECT site, {WINDOW}, AVG(n) AS mean FROM {MINUTE} GROUP BY site, device, {WINDOW}) GROUP BY site, {WINDOW}"
    );
    let by_value = format!("SELECT MAX(n) * 2 AS total FROM {MINUTE} GROUP BY device, n, {WINDOW}");
    for (sql, expected) in [(by_site, "north raised"), (by_value, "a/4 raised")] {
        let mut bench = Bench::of(&(source(SYNCHRONISED) + &query(&sql, "") + &alarm));
        for (time, n) in [(10.0, 4.0), (20.0, 2.0), (70.0, 4.0), (80.0, 2.5), (130.0, 4.0)] {
            bench.at(time).send("a", time, n).send("b", time, 2.5);
        }
        assert_eq!(events(&bench.records), [expected]);
    }
}

#[test]
fn lag_puts_readings_in_order_and_works_out_a_backlog_from_the_history() {
    let mut bench = bench(&format!("SELECT {STEP} AS step FROM `in`"));
    bench.at(10.0).send("a", 10.0, 10.0).at(23.0).send("a", 23.0, 23.0).send("a", 20.0, 20.0).at(60.0);
    assert_eq!(bench.notes("q"), ["a 10: {step:null}", "a 20: {step:10.0}", "a 23: {step:3.0}"]);
    bench.at(100.0).send("a", 100.0, 100.0).at(110.0).send("a", 110.0, 110.0).records.clear();
    assert_eq!(bench.engine.notices(None), []);
    upload(&mut bench, 111.0, &[(80.0, 80.0), (50.0, 50.0)]);
    assert_eq!(bench.notes("q"), ["a 50: {step:27.0}", "a 80: {step:30.0}"]);
    assert_eq!(bench.engine.notices(None)[0].kind, "missed_backlog");
}

#[test]
fn a_wildcard_selects_whatever_a_reading_has() {
    let mut bench = bench("SELECT *, n / 2 AS half FROM `in`");
    bench.publish("north/007", json!({ "ts": T0, "n": 1, "state": "run" }).to_string());
    let data = &of_type(&bench.records, "data").next().unwrap()["data"];
    assert_eq!(
        *data,
        json!({ "device": "007", "event_time": T0, "site": "north", "n": 1.0, "state": "run", "half": 0.5 })
    );
}

#[test]
fn a_comment_keeps_the_state_and_a_change_sends_what_the_old_query_holds() {
    let sql = format!("SELECT SUM(n) AS total FROM {MINUTE} GROUP BY device, {WINDOW}");
    let mut bench = bench(&sql);
    bench
        .live("a", [10], 0.0)
        .reconfigure(&(source(SYNCHRONISED) + &query(&format!("-- sums\n{}", sql.replace("SUM", "sum")), "")));
    bench.live("a", [20], 0.0).reconfigure(&(source(SYNCHRONISED) + &query(&sql.replace("total", "other"), "")));
    assert_eq!(rows(bench.live("a", [30], 0.0).end()), ["a 0..60 {total:2.0}", "a 0..60 {other:1.0}"]);
}

#[test]
fn a_backfill_gives_a_new_query_its_past_and_withdraws_the_rows_of_a_changed_one() {
    let backfill = |bench: &mut Bench| {
        bench.engine.backfill(&mut bench.rows, "q", (EventTime(T0), EventTime(T0 + 120_000))).unwrap().unwrap();
        standing(bench.input(Input::Tick))
    };
    let sql = format!("SELECT COUNT(*) AS c FROM {MINUTE} WHERE n > 0 GROUP BY site, n, device, {WINDOW}");
    let mut bench = Bench::of(&source(SYNCHRONISED));
    for (time, n) in [(10.0, 1.0), (20.0, 2.0), (70.0, 1.0), (130.0, 0.0)] {
        bench.at(time).send("a", time, n);
    }
    bench.reconfigure(&(source(SYNCHRONISED) + &query(&sql, "")));
    assert_eq!(backfill(&mut bench), ["north/1/a 0..60 {c:1}", "north/1/a 60..120 {c:1}", "north/2/a 0..60 {c:1}"]);
    bench.reconfigure(&(source(SYNCHRONISED) + &query(&sql.replace("n > 0", "n > 1"), "")));
    assert_eq!(backfill(&mut bench), ["north/2/a 0..60 {c:1}"]);
}

#[test]
fn a_join_with_too_many_pairs_is_reported() {
    let side = format!("(SELECT n, {WINDOW} FROM {MINUTE} GROUP BY n, {WINDOW})");
    let mut bench = bench(&format!("SELECT a.n FROM {side} a JOIN {side} b USING ({WINDOW})"));
    for n in 0..300 {
        bench.send("a", 0.0, n.into());
    }
    assert!(bench.end().reasons()[0].contains("over 65536 pairs") && standing(&bench).is_empty());
}

#[test]
fn a_window_behind_a_script_is_emptied_when_it_loses_all_its_inputs() {
    let first = "[[window]]\nname = 'first'\ntype = 'tumbling'\nsize = '1m'\n";
    let lone =
        script("lone", "from = 'first'", "fn on_reading(r) { if r.fields[\"n.count\"] == 1 { emit(#{ n: 1 }); } }");
    let mut bench =
        Bench::of(&(source(SYNCHRONISED) + first + &lone + &window("type = 'tumbling'\nsize = '2m'\nfrom = 'lone'")));
    assert_eq!(bench.live("a", [30, 70, 90, 110, 130], 0.0).sum_of("count"), 1.0);
    upload(&mut bench, 140.0, &[(40.0, 1.0)]);
    assert_eq!(bench.sum_of("count"), 0.0);
}

#[test]
fn the_examples_of_the_manual_give_what_it_says() {
    let examples =
        include_str!("../../docs/sql.md").split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let sources =
        String::from_iter(["web", "meters", "heat"].iter().zip(1..).map(|(name, port)| {
            source(SYNCHRONISED).replace("\"in\"", &format!("'{name}'\nlisten = '127.0.0.1:{port}'"))
        }));
    let mut capture = String::new();
    for (minute, source, device, mut payload) in [
        (0, "web", "server", json!({ "page": "/", "visitor": "x" })),
        (1, "meters", "pump", json!({ "kw": 1 })),
        (2, "meters", "pump", json!({ "kw": 3 })),
        (3, "meters", "oven", json!({ "kw": 5 })),
        (4, "heat", "flow", json!({ "kw": 8 })),
        (5, "web", "server", json!({ "page": "/", "visitor": "x" })),
        (6, "heat", "flow", json!({ "kw": 12 })),
        (16, "meters", "pump", json!({ "kw": 8 })),
    ] {
        let at = T0 + minute * 60_000;
        payload["ts"] = at.into();
        capture += &format!(
            "{}\n",
            json!({ "at": at, "source": source, "topic": format!("north/{device}"), "payload": payload.to_string() })
        );
    }
    let results = examples.map(|sql| {
        let records = replay(&(sources.clone() + &query(sql, "zone = 'UTC'")), None, capture.as_bytes());
        let mut all = Vec::from_iter(
            final_rows(&records).into_iter().chain(of_type(&records, "data")).map(|row| row["data"].clone()),
        );
        all.iter_mut().for_each(|data| _ = data.as_object_mut().unwrap().remove("window_start"));
        Value::from(all).to_string().replace('"', "")
    });
    assert_eq!(
        Vec::from_iter(results),
        [
            "[{page:/,views:2,visitors:1}]",
            "[{site:north,total:7.0},{site:north,total:8.0}]",
            "[{cop:2.5,site:north}]",
            "[{device:oven,peak:5.0},{device:pump,peak:8.0}]",
            "[{device:flow,kw_a_minute:2.0}]",
        ]
    );
}

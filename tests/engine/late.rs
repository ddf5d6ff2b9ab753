//! Late readings, repeats, alarms in a backlog, and `backfill`.

use serde_json::{Value, json};
use tidegate::engine::Input;
use tidegate::time::EventTime;

use crate::bench::*;
use crate::common::*;

/// Device `a` sends a stored reading of each of these times, all at once.
fn upload(bench: &mut Bench, times: impl IntoIterator<Item = i32>, value: impl Fn(i32) -> f64) {
    for time in times {
        bench.send("a", time.into(), value(time));
    }
}

/// Device `a` reports every 10 s, apart from the time between 60 s and 240 s.
fn after_an_outage(configuration: &str) -> Bench {
    let mut bench = Bench::of(configuration);
    bench.live("a", (0..60).step_by(10), 0.0).live("a", (240..=310).step_by(10), 0.0);
    bench
}

fn minutes(settings: &str) -> String {
    source(SYNCHRONISED) + &window(&format!("{MINUTES}{settings}"))
}

#[test]
fn a_backlog_sends_each_window_once_when_the_upload_pauses() {
    let mut bench = after_an_outage(&minutes(""));
    bench.windows();
    upload(&mut bench, (55..240).step_by(10).rev(), |_| 1.0);
    assert!(bench.at(312.9).windows().is_empty());
    let revised = ["a 0..60 late r1: 7", "a 60..120 late r1: 6", "a 120..180 late r1: 6", "a 180..240 late r1: 6"];
    assert_eq!(bench.at(313.1).windows(), revised);
    assert_eq!(bench.engine.counters().late, 0);
}

#[test]
fn an_upload_that_never_pauses_is_revised_every_minute() {
    let mut bench = after_an_outage(&minutes(""));
    for second in 311..440 {
        bench.at(second.into()).send("a", 60.0 + f64::from(second) / 10.0, 1.0).send("a", second.into(), 1.0);
    }
    let revisions = bench.windows().into_iter().filter(|window| window.contains("60..120 late")).count();
    assert_eq!(revisions, 2);
}

#[test]
fn a_stated_lateness_keeps_the_old_rules_and_gathers_its_panes() {
    let mut bench = after_an_outage(&minutes("allowed_lateness = '150s'"));
    bench.windows();
    upload(&mut bench, (60..240).step_by(10), |_| 1.0);
    assert_eq!(bench.times("late"), [60.0, 70.0, 80.0, 90.0, 100.0, 110.0]);
    assert_eq!(bench.at(314.0).windows(), ["a 120..180 late r0: 6", "a 180..240 late r0: 6"]);
}

#[test]
fn no_window_is_revised_from_a_history_that_lacks_part_of_it() {
    for (keep, late) in [("0s", 5), ("10m", 1), ("1d", 0)] {
        let mut bench = Bench::of(&(minutes("") + &format!("[history]\nkeep = '{keep}'")));
        bench.live("a", (0..3600).step_by(10), 0.0);
        upload(&mut bench, [5, 3305, 3315, 3325, 3335], |_| 1.0);
        bench.live("a", [3600, 3610], 0.0);
        let counts = bench.figures("count");
        assert_eq!(bench.times("late").len(), late, "{keep}");
        assert!(counts.iter().all(|(_, count)| *count >= 6.0), "{keep}: {counts:?}");
        assert_eq!(bench.sum_of("count"), 365.0 - late as f64, "{keep}");
    }
}

#[test]
fn a_reading_from_before_the_history_was_turned_on_is_late() {
    let mut bench = after_an_outage(&(minutes("") + "[history]\nkeep = '0s'"));
    bench.reconfigure(&minutes("")).live("a", (320..500).step_by(10), 0.0);
    upload(&mut bench, [305, 365], |_| 1.0);
    bench.live("a", [500, 510], 0.0);
    assert_eq!(bench.times("late"), [305.0]);
    assert_eq!(bench.figures("count")[2..4], [(300.0, 6.0), (360.0, 7.0)]);
}

#[test]
fn a_late_reading_counts_once_across_a_change_of_its_rule() {
    let mut bench = after_an_outage(&minutes(""));
    upload(&mut bench, [5, 15, 25, 35, 45], |_| 2.0);
    bench.reconfigure(&minutes("aggregates = ['count', 'sum', 'max']")).at(315.0);
    upload(&mut bench, [6, 16, 26, 36, 46], |_| 4.0);
    bench.live("a", [320, 330], 0.0);
    assert_eq!(bench.figures("sum")[0], (0.0, 36.0));
}

const DEMAND: &str = r#"fn on_reading(w) { emit(#{ n: w.fields["n.sum"] }); }"#;

fn peak_of(code: &str) -> String {
    let first = format!("[[window]]\nname = 'first'\n{MINUTES}aggregates = ['sum']\n");
    let peak = "type = 'tumbling'\nsize = '5m'\nfrom = 's'\naggregates = ['count', 'max']";
    source(SYNCHRONISED) + &first + &script("s", "from = 'first'", code) + &window(peak)
}

#[test]
fn a_revision_reaches_a_window_behind_a_script_and_a_new_window_is_its_reading() {
    let mut bench = after_an_outage(&peak_of(DEMAND));
    upload(&mut bench, (55..240).step_by(10), |time| if time < 60 { 50.0 } else { 2.0 });
    bench.live("a", [320, 330], 0.0);
    assert_eq!((bench.figures("max"), bench.figures("count")), (vec![(0.0, 56.0)], vec![(0.0, 5.0)]));
    assert_eq!(bench.notes("s").len(), 5, "the script gets no revision, and each window once");
}

#[test]
fn a_script_with_state_is_not_run_again_and_what_its_window_missed_is_counted() {
    let mut bench = after_an_outage(&peak_of(&DEMAND.replace("emit", "value(\"seen\").set(1); emit")));
    upload(&mut bench, [5, 15, 25, 35, 45], |_| 50.0);
    bench.live("a", [320, 330], 0.0);
    assert_eq!(bench.figures("max"), [(0.0, 6.0)]);
    assert_eq!(bench.engine.rule_counters().iter().map(|counters| counters.late).sum::<u64>(), 1);
}

#[test]
fn a_session_that_a_backlog_joins_replaces_its_parts() {
    let mut bench = after_an_outage(&(source(SYNCHRONISED) + &window("type = 'session'\ngap = '30s'")));
    upload(&mut bench, (60..240).step_by(10), |_| 1.0);
    bench.at(1000.0);
    assert_eq!(bench.figures("count"), [(0.0, 32.0)]);
}

#[test]
fn a_repeat_has_the_date_and_the_values_and_comes_later_or_on_another_connection() {
    let mut bench = after_an_outage(&minutes(""));
    let repeated = |bench: &mut Bench| bench.engine.counters().repeated;
    assert_eq!(repeated(bench.at(311.0).send("a", 310.0, 1.0)), 0, "within 2 s");
    assert_eq!(repeated(bench.at(313.5).send("a", 310.0, 1.0).send("a", 10.0, 1.0)), 2);
    assert_eq!(repeated(bench.send("a", 10.0, 2.0).send("b", 10.0, 1.0)), 2, "other values, another device");
    assert_eq!(repeated(bench.at(316.0).send("a", 10.0, 2.0)), 3, "its original is on hold");
    assert_eq!(repeated(bench.restart().at(317.0).send("a", 20.0, 1.0)), 4);

    let payload = json!({ "ts": T0 + 320_000, "n": 1 }).to_string();
    let message = tidegate::decode::TopicMessage { topic: "north/a", payload: payload.as_bytes(), retained: false };
    bench.at(320.0).publish("north/a", &payload).at(320.5);
    assert_eq!(
        repeated(bench.input(Input::Message { source: 0, message, connected_for: tidegate::time::Span(100) })),
        5
    );
}

#[test]
fn a_reading_without_a_real_date_is_never_a_repeat() {
    let mut bench = Bench::new("time = { field = 'ts', format = 'uptime_ms' }", MINUTES);
    for time in 0..5 {
        bench.at(f64::from(time) * 10.0).publish("north/a", r#"{"ts":250,"n":1}"#);
    }
    assert_eq!(bench.end().sum_of("count"), 5.0);
}

fn states(bench: &Bench) -> Vec<(f64, String, bool)> {
    let state = |event: &Value| (seconds(&event["time"]), text(&event["data"]["state"]), event["data"]["late"] == true);
    of_type(&bench.records, "event").map(state).collect()
}

#[test]
fn an_excursion_in_a_backlog_is_reported_once_with_its_own_times_however_the_upload_is_cut() {
    let alarm = source(SYNCHRONISED) + &function("hot", "threshold", "field = 'n'\nabove = 8\nfor = '20s'");
    for (piece, is_reversed) in [(18, false), (18, true), (1, false), (2, true), (5, false), (5, true)] {
        let mut bench = after_an_outage(&alarm);
        let mut stored = Vec::from_iter((60..240).step_by(10));
        if is_reversed {
            stored.reverse();
        }
        for (piece, now) in stored.chunks(piece).zip((320..).step_by(10)) {
            upload(bench.live("a", [now], 0.0), piece.iter().copied(), |time| {
                if (100..190).contains(&time) { 14.0 } else { 1.0 }
            });
        }
        bench.live("a", (500..900).step_by(10), 0.0);
        assert_eq!(
            states(&bench),
            [(120.0, "raised".into(), true), (190.0, "cleared".into(), true)],
            "{piece} {is_reversed}"
        );
    }
}

#[test]
fn a_late_excursion_leaves_the_present_alarm_alone_and_always_ends() {
    let mut bench =
        Bench::of(&(source(SYNCHRONISED) + &function("hot", "threshold", "field = 'n'\nabove = 8\nhysteresis = 2")));
    bench.live("a", (0..60).step_by(10), 0.0).at(200.0).send("a", 200.0, 7.0);
    upload(&mut bench, (60..200).step_by(10), |time| if time < 150 { 1.0 } else { 14.0 });
    for time in (210..900).step_by(10) {
        bench.at(time.into()).send(
            "a",
            time.into(),
            if time < 500 {
                7.0
            } else if time < 800 {
                1.0
            } else {
                9.0
            },
        );
    }
    assert_eq!(
        states(&bench),
        [(150.0, "raised".into(), true), (500.0, "cleared".into(), true), (800.0, "raised".into(), false)]
    );
}

fn backfill(bench: &mut Bench, from: i64, to: i64) -> Result<(), String> {
    let times = (EventTime(T0 + from * 1000), EventTime(T0 + to * 1000));
    let outcome = bench.engine.backfill(&mut bench.rows, "w", times).unwrap();
    bench.input(Input::Tick);
    outcome.map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_backfill_gives_a_new_rule_its_past_and_replaces_what_a_changed_one_has_sent() {
    for keys in ["", "group_by = '{site}'\n"] {
        let labelled = source(&format!("{SYNCHRONISED}labels = ['site']"));
        let rule = |settings: &str| labelled.clone() + &window(&format!("type = 'tumbling'\n{keys}{settings}"));
        let mut bench = Bench::of(&labelled);
        let live = |bench: &mut Bench, times: std::ops::Range<i32>| {
            for time in times.step_by(10) {
                bench.at(time.into()).send("a", time.into(), if time % 120 < 60 { 1.0 } else { 2.0 });
            }
        };
        live(&mut bench, 0..250);
        live(bench.reconfigure(&rule("size = '1m'")), 250..610);
        for _ in 0..2 {
            backfill(&mut bench, 0, 600).unwrap();
            assert_eq!(bench.at(604.0).sum_of("count"), 54.0, "{keys}");
        }

        live(bench.reconfigure(&rule("size = '1m'\nwhere = 'n > 1'")), 610..730);
        backfill(&mut bench, 0, 720).unwrap();
        assert_eq!(
            bench.at(724.0).sum_of("count"),
            30.0,
            "{keys}: the windows that lose all their readings are emptied"
        );

        live(bench.reconfigure(&rule("size = '2m'")), 730..980);
        backfill(&mut bench, 70, 960).unwrap();
        assert_eq!(bench.end().sum_of("count"), 98.0, "{keys}");
        let filled = final_windows(&bench.records).into_iter().filter(|window| window["fields"]["n"]["count"] != 0);
        assert!(filled.into_iter().all(|window| int(&window["end"]) - int(&window["start"]) == 120_000), "{keys}");
    }
}

#[test]
fn a_backfill_that_would_count_twice_is_refused() {
    let mut bench = after_an_outage(&minutes(""));
    bench.reconfigure(&minutes("group_by = '{site}'")).live("a", [320, 330], 0.0);
    assert!(backfill(&mut bench, 0, 330).unwrap_err().contains("give the rule a new name"));
    assert_eq!(backfill(&mut bench, 315, 330), Ok(()));
    bench.reconfigure(&(minutes("") + "[history]\nkeep = '0s'"));
    assert!(backfill(&mut bench, 0, 330).unwrap_err().contains("the history is off"));
}

#[test]
fn a_stopped_clock_places_readings_at_their_arrival_until_it_runs_again() {
    for settings in [SYNCHRONISED, CORRECTED] {
        let mut bench = Bench::new(settings, "type = 'tumbling'\nsize = '10m'");
        for time in (0..7200).step_by(100) {
            let stamp = if (1800..5400).contains(&time) { 1800 } else { time };
            bench.at(time.into()).send("a", stamp.into(), time.into());
        }
        assert_eq!(
            bench.end().figures("count"),
            Vec::from_iter((0..12).map(|window| (f64::from(window) * 600.0, 6.0)))
        );
    }
}

#[test]
fn a_first_upload_of_any_length_and_in_either_order_gets_its_true_times() {
    for is_reversed in [false, true] {
        let mut bench =
            Bench::with(&(source(CORRECTED) + &window("type = 'tumbling'\nsize = '1h'")), Default::default());
        let mut stored = Vec::from_iter(0..25_200);
        if is_reversed {
            stored.reverse();
        }
        upload(bench.at(25_199.0), stored.into_iter().map(|time| time + 1000), |_| 1.0);
        assert_eq!(
            bench.at(40_000.0).figures("count"),
            Vec::from_iter((0..7).map(|hour| (f64::from(hour) * 3600.0, 3600.0)))
        );
    }
}

#[test]
fn a_counter_that_restarts_for_each_batch_has_no_reading_placed_late() {
    let mut bench = Bench::new("time = { field = 'ts', format = 'uptime_ms' }", "type = 'tumbling'\nsize = '5m'");
    for batch in 1..=20 {
        bench.at(f64::from(batch) * 300.0 - 1.0);
        for reading in 0..30 {
            bench.publish("north/a", json!({ "ts": reading * 10_000, "n": 1 }).to_string());
        }
    }
    assert_eq!(bench.end().figures("count"), Vec::from_iter((0..20).map(|batch| (f64::from(batch) * 300.0, 30.0))));
}

#[test]
fn windows_from_before_the_clock_was_set_are_cut_again_on_the_grid() {
    let line = |second: i64, is_set: bool| {
        let at = T0 + second * 1000 - if is_set { 0 } else { 1_234_567 };
        json!({ "at": at, "mono": second * 1000, "synced": is_set, "source": "in", "topic": "north/a", "payload": json!({ "n": second }).to_string() }).to_string() + "\n"
    };
    for keys in ["", "group_by = '{site}'"] {
        let configuration =
            source("") + &window(&format!("{MINUTES}{keys}\naggregates = ['count', 'sum', 'increase']"));
        let run = |set_at: i64| {
            let capture = String::from_iter((0..400).step_by(10).map(|second| line(second, second >= set_at)));
            let records = replay(&configuration, None, capture.as_bytes());
            let mut totals = totals(&records, "w", "n", |window| int(&window["start"]));
            totals.retain(|_, (count, _)| *count > 0);
            let rise: f64 =
                final_windows(&records).iter().filter_map(|window| window["fields"]["n"]["increase"].as_f64()).sum();
            (totals, rise)
        };
        assert_eq!(run(200), run(0), "{keys}");
    }
}

#[test]
fn a_counter_of_milliseconds_is_placed_at_its_arrival_also_when_it_looks_like_a_date() {
    let a_year_ago = T0 / 1000 - 366 * 86_400;
    for (format, start) in [("auto", a_year_ago - 300_000), ("auto", T0 / 1000 + 5_000_000), ("uptime_s", 5000)] {
        let mut bench =
            Bench::new(&format!("time = {{ field = 'ts', format = '{format}' }}"), "type = 'tumbling'\nsize = '1h'");
        for second in (0..43_200).step_by(20) {
            bench.at(second as f64).publish("north/a", json!({ "ts": start + second * 1000, "n": 1 }).to_string());
        }
        assert_eq!(
            bench.end().figures("count"),
            Vec::from_iter((0..12).map(|hour| (f64::from(hour) * 3600.0, 180.0))),
            "{format} {start}"
        );
        let is_reported = bench.engine.notices(None).iter().any(|notice| notice.kind == "wrong_unit");
        assert_eq!(is_reported, format == "uptime_s");
    }
}

#[test]
fn a_steady_value_under_a_clock_that_steps_back_is_no_repeat() {
    for settings in [SYNCHRONISED, CORRECTED] {
        let mut bench = Bench::new(settings, MINUTES);
        bench.live("a", (0..600).step_by(20), 0.0).live("a", (600..1200).step_by(20), -400.0).end();
        assert_eq!((bench.sum_of("count"), bench.engine.counters().repeated), (60.0, 0));
    }
}

#[test]
fn an_open_window_behind_a_script_shows_a_revision_in_its_early_panes_whatever_its_lateness() {
    for lateness in ["", "\nallowed_lateness = '1h'"] {
        let mut bench =
            after_an_outage(&peak_of(DEMAND).replace("size = '5m'", &format!("size = '1h'\nearly = '10s'{lateness}")));
        upload(&mut bench, [5, 15, 25, 35, 45], |_| 50.0);
        assert_eq!(bench.live("a", [320, 330, 340], 0.0).figures("max"), [(0.0, 256.0)], "{lateness}");
        assert_eq!(bench.live("a", (350..4000).step_by(10), 0.0).figures("max")[0], (0.0, 256.0), "{lateness}");
    }
}

#[test]
fn a_stamp_older_than_the_history_is_kept_for_makes_no_window() {
    let mut bench = after_an_outage(&minutes(""));
    bench.send("a", -40.0 * 86_400.0, 1.0).send("a", -20.0 * 86_400.0, 1.0).live("a", [320, 330], 0.0);
    assert_eq!((bench.times("late"), bench.figures("count")[0]), (vec![-40.0 * 86_400.0], (-20.0 * 86_400.0, 1.0)));
}

#[test]
fn readings_of_one_time_count_in_the_order_of_their_arrival_live_and_in_a_revision() {
    let aggregates = "aggregates = [\"first\", \"last\", \"integral\"]";
    let mut bench = Bench::new(SYNCHRONISED, &format!("{MINUTES}{aggregates}"));
    bench.at(0.0).send("a", 0.0, 3600.0).send("a", 0.0, 0.0).live("a", (120..=180).step_by(10), 0.0);
    bench.send("a", 60.0, 7200.0).send("a", 60.0, 3600.0).live("a", [190, 200], 0.0);
    let figures = ["first", "last", "integral"].map(|aggregate| bench.figures(aggregate)[..2].to_vec());
    assert_eq!(figures, [[(0.0, 3600.0), (60.0, 7200.0)], [(0.0, 0.0), (60.0, 3600.0)], [(0.0, 0.0), (60.0, 60.0)]]);
}

#[test]
fn a_window_has_the_labels_of_its_newest_reading_live_in_a_revision_and_down_a_chain() {
    let twice = window("type = \"tumbling\"\nsize = \"2m\"\nfrom = \"w\"").replace("name = \"w\"", "name = \"twice\"");
    let mut bench = Bench::of(&(source(&format!("{SYNCHRONISED}labels = [\"batch\"]")) + &window(MINUTES) + &twice));
    let send = |bench: &mut Bench, time: i64| {
        let batch = ["A", "B", "C", "D", "E"][time as usize / 60];
        bench.publish("north/a", json!({ "ts": T0 + time * 1000, "n": 1, "batch": batch }).to_string());
    };
    for time in (0..=260).step_by(10) {
        send(bench.at(time as f64), time);
    }
    send(&mut bench, 15);
    send(bench.at(270.0), 270);
    assert!(bench.at(280.0).records.iter().any(|record| record["pane"] == "late"));
    let batches = |rule: &str| {
        let own = final_windows(&bench.records).into_iter().filter(|window| window["rule"] == rule);
        String::from_iter(own.map(|window| text(&window["labels"]["batch"])))
    };
    assert_eq!([batches("w"), batches("twice")], ["ABCD", "BD"]);
}

use serde_json::{Value, json};

use crate::bench::*;
use crate::common::*;

const HOUR: f64 = 3600.0;
/// The skew of a clock that started in 1970 at `T0`.
const UNSET: f64 = -(T0 / 1000) as f64;
const UPTIME: &str = "time = { field = \"ts\", format = \"uptime_ms\" }";

fn every(period: usize, times: std::ops::Range<i32>) -> impl Iterator<Item = i32> + Clone {
    times.step_by(period)
}

fn assert_true_times(bench: &mut Bench, times: impl Iterator<Item = i32>, within: f64) {
    let (given, truth) = (bench.end().times("reading"), times.map(f64::from).collect::<Vec<_>>());
    assert_eq!((given.len(), total(&bench.records, "w", "n").0), (truth.len(), truth.len() as i64));
    let worst = given.iter().zip(&truth).map(|(given, truth)| (given - truth).abs()).fold(0.0, f64::max);
    assert!(worst <= within, "a time is {worst} s off: {given:?}");
}

#[test]
fn a_lone_future_stamp_is_an_outlier_and_moves_no_watermark() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", [0, 1], 0.0).live("a", [2], HOUR).live("a", [3], 0.0).end();
    assert_eq!(bench.times("outlier"), [3602.0]);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 3"]);
}

#[test]
fn a_first_stamp_is_believed_unless_it_is_over_a_day_ahead() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", [0], 23.0 * HOUR).live("b", [0], 25.0 * HOUR).live("b", [1], 0.0);
    assert_eq!((bench.times("reading"), bench.times("outlier")), (vec![23.0 * HOUR, 1.0], vec![25.0 * HOUR]));
}

#[test]
fn a_step_forward_is_accepted_once_three_readings_over_ten_seconds_agree() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..20, 0.0).live("a", 20..30, HOUR);
    assert_eq!(bench.engine.counters().held, 10);
    bench.live("a", [30], HOUR).end();
    assert_eq!(bench.epochs(), 1);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 20", "a 3600..3660 on_time r0: 11"]);
}

#[test]
fn a_step_back_starts_an_epoch_so_both_passes_of_a_window_count() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..30, 0.0).live("a", 30..50, -30.0).end();
    assert_eq!(bench.epochs(), 2);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 30", "a 0..60 on_time r0: 20"]);
}

#[test]
fn a_glitch_in_the_middle_of_a_step_costs_only_itself() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..30, 0.0).live("a", 30..34, -600.0).live("a", [34], 1e9).live("a", 35..60, -600.0).end();
    assert_eq!((total(&bench.records, "w", "n").0, bench.engine.counters().outliers), (59, 1));
}

#[test]
fn an_upload_behind_live_readings_is_no_step() {
    let mut bench = Bench::new(STAMPED, &format!("{MINUTES}allowed_lateness = \"1d\""));
    bench.live("a", every(10, 0..60), 0.0).live("a", [600], 0.0);
    for stored in every(10, 60..600) {
        bench.send("a", stored.into(), 1.0);
    }
    bench.live("a", [610], 0.0).end();
    assert_eq!((bench.epochs(), total(&bench.records, "w", "n").0), (1, 62));
}

#[test]
fn a_hold_ends_after_three_periods_of_silence() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", every(60, 0..300), 0.0).live("a", [300], HOUR).at(479.0);
    assert_eq!((bench.engine.counters().held, bench.at(480.0).engine.counters().held), (1, 0));
    // It was a glitch after all, and the true clock loses nothing by it.
    bench.live("a", every(60, 600..900), 0.0).end();
    assert_eq!(total(&bench.records, "w", "n").0, 11);
}

#[test]
fn a_hold_survives_a_restart_and_a_reboot() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..20, 0.0).live("a", 20..23, -600.0).restart().live("a", 23..25, -600.0).reboot(90.0, 0.0);
    bench.live("a", 90..110, -600.0).end();
    assert_eq!(total(&bench.records, "w", "n").0, 45);
}

#[test]
fn a_full_hold_settles_its_oldest_and_loses_nothing() {
    let mut bench = Bench::new(CORRECTED, MINUTES);
    for stored in (-12_000..0).rev() {
        bench.send("a", stored.into(), 1.0);
        assert!(bench.engine.counters().held <= 10_000);
    }
    assert_eq!(total(&bench.live("a", 0..20, 0.0).end().records, "w", "n").0, 12_020);
}

#[test]
fn corrected_times_run_on_through_a_step_without_a_seam() {
    let mut bench = Bench::new(CORRECTED, MINUTES);
    assert_true_times(bench.live("a", 0..40, 900.0).live("a", 40..80, -HOUR), 0..80, 0.0);
    assert!(bench.epochs() == 1 && of_type(&bench.records, "window").all(|window| window["corrected"] == true));
}

#[test]
fn an_upload_that_is_the_first_thing_heard_gets_its_true_times() {
    let mut bench = Bench::new(CORRECTED, MINUTES);
    for stored in every(10, -600..0) {
        bench.send("a", f64::from(stored) + HOUR, 1.0);
    }
    assert_true_times(bench.live("a", every(10, 0..60), HOUR), every(10, -600..60), 0.0);
}

#[test]
fn an_upload_after_a_power_cut_of_unknown_length_gets_its_true_times() {
    let mut bench = Bench::new(CORRECTED, MINUTES);
    bench.live("a", every(10, 0..60), 77.0).reboot(7200.0, -7150.0).step_clock(7150.0);
    for stored in every(10, 60..7200) {
        bench.send("a", f64::from(stored) + 77.0, 1.0);
    }
    assert_true_times(bench.live("a", every(10, 7200..7260), 77.0), every(10, 0..7260), 0.0);
}

#[test]
fn a_clock_that_was_never_set_is_moved_until_it_is() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    assert_true_times(bench.live("a", 0..2, UNSET).live("a", 2..40, 0.0).live("a", 40..80, UNSET - 40.0), 0..80, 0.0);
}

#[test]
fn a_device_that_boots_for_every_reading_has_each_placed_at_its_arrival() {
    for period in [2, 10, 600] {
        let mut bench = Bench::new(UPTIME, MINUTES);
        let wakes = every(period, 0..period as i32 * 100);
        for wake in wakes.clone() {
            bench.at(wake.into()).publish("north/a", json!({ "ts": 2000 + wake * 37 % 91, "n": 1 }).to_string());
        }
        assert_true_times(&mut bench, wakes, if period < 5 { 5.0 } else { 0.0 });
    }
}

#[test]
fn a_number_that_is_no_date_is_placed_at_its_arrival_and_harms_no_stamp_after_it() {
    let mut bench = Bench::new("time = { field = \"ts\" }", MINUTES);
    bench.live("a", 0..10, -HOUR).at(10.0).publish("north/a", r#"{"ts":0,"n":1}"#).live("a", 11..20, -HOUR).end();
    assert_eq!((bench.times("reading")[10], total(&bench.records, "w", "n").0), (10.0, 20));
}

#[test]
fn an_uptime_counter_that_wraps_inside_a_batch_keeps_its_times() {
    let mut bench = Bench::new(UPTIME, MINUTES);
    for batch in every(300, 300..3000) {
        for time in every(60, batch - 240..batch + 1) {
            bench
                .at(batch.into())
                .publish("north/a", json!({ "ts": (time - 1400).wrapping_mul(1000) as u32, "n": 1 }).to_string());
        }
    }
    assert_true_times(&mut bench, every(60, 60..2701), 0.0);
}

#[test]
fn a_clock_without_a_crystal_is_followed() {
    for (period, rate, within) in [(1, 0.995, 1.0), (10, 1.005, 1.0), (900, 0.995, 10.0), (900, 1.005, 10.0)] {
        let (mut bench, times) = (Bench::new(CORRECTED, MINUTES), every(period, 0..period as i32 * 2000));
        for time in times.clone().map(f64::from) {
            bench.at(time).send("a", time * rate, 1.0);
        }
        assert_true_times(&mut bench, times, within);
    }
}

#[test]
fn the_skew_comes_from_the_least_delayed_readings() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    for (time, delay) in (0..50).zip([3.0, 0.02, 1.5, 4.0].into_iter().cycle()) {
        bench.live("a", [time], 600.0 - delay);
    }
    assert_eq!(bench.end().records.last().unwrap()["skew_ms"], 599_980);
}

#[test]
fn a_step_of_the_gateways_clock_does_not_touch_a_devices_own_times() {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..20, 0.0).step_clock(-3.0 * 86_400.0).live("a", 20..40, 0.0).step_clock(4.0 * 86_400.0).live(
        "a",
        40..60,
        0.0,
    );
    assert_eq!(bench.end().windows(), ["a 0..60 on_time r0: 60"]);
}

#[test]
fn arrival_stamps_stand_still_for_a_small_step_back_and_start_an_epoch_for_a_large_one() {
    let mut bench = Bench::new("", MINUTES);
    bench.live("a", [61], 0.0).step_clock(-3.0).live("a", [62, 66], 0.0).step_clock(-60.0).live("a", [67], 0.0).end();
    assert_eq!((bench.times("reading"), bench.epochs()), (vec![61.0, 61.0, 63.0, 4.0], 2));
}

#[test]
fn a_start_behind_the_stored_clock_starts_an_epoch_and_one_ahead_does_not() {
    let mut bench = Bench::new("", "type = \"tumbling\"\nsize = \"1h\"");
    bench
        .live("a", [1000], 0.0)
        .reboot(1100.0, 0.0)
        .live("a", [1100], 0.0)
        .reboot(1200.0, -600.0)
        .live("a", [1200], 0.0)
        .end();
    assert_eq!(bench.epochs(), 2);
    assert_eq!(bench.windows(), ["a 0..3600 on_time r0: 2", "a 0..3600 on_time r0: 1"]);
}

#[test]
fn without_a_history_an_open_window_moves_when_the_gateways_clock_is_set_and_a_sent_one_keeps_its_mark() {
    let behind = T0 - 7_000_000;
    let reading = |at: i64, mono: i64, synced: bool| json!({ "at": at, "mono": mono, "synced": synced, "source": "in", "topic": "x/a", "payload": "{\"n\":1}" });
    let capture =
        [reading(behind, 0, false), reading(behind + 70_000, 70_000, false), reading(T0 + 71_000, 71_000, true)];
    let records = replay(
        &(source("") + &window(MINUTES) + "[history]\nkeep = '0s'"),
        None,
        capture.map(|line| format!("{line}\n")).concat().as_bytes(),
    );
    let windows: Vec<(f64, &Value)> =
        of_type(&records, "window").map(|window| (seconds(&window["start"]), &window["unsynced"])).collect();
    assert_eq!(windows, [(-7020.0, &json!(true)), (40.0, &Value::Null), (60.0, &Value::Null)]);
}

#[test]
fn a_step_back_in_the_middle_of_a_batch_is_recognised() {
    for (settings, step, at) in
        [(STAMPED, HOUR, 61), (STAMPED, 6.0 * HOUR, 67), (STAMPED, HOUR, 74), (CORRECTED, 300.0, 74)]
    {
        let mut bench = Bench::new(settings, MINUTES);
        for minute in 0..300 {
            let stamp = f64::from(minute * 60) - if minute < at { 0.0 } else { step };
            bench.at(f64::from((minute / 15 * 15 + 14) * 60)).send("a", stamp, minute.into());
        }
        assert_eq!(total(&bench.end().records, "w", "n").0, 300, "{step} s at {at}");
        assert_eq!(bench.times("reading").last(), Some(&(299.0 * 60.0 - if settings == STAMPED { step } else { 0.0 })));
    }
}

#[test]
fn a_steady_clock_has_no_outliers_however_its_delay_varies() {
    for (settings, period, worst_delay) in [(STAMPED, 60.0, 20.0), (STAMPED, 5.0, 10.0), (CORRECTED, 5.0, 15.0)] {
        let (mut bench, mut chance, mut arrival) =
            (Bench::new(settings, MINUTES), fastrand::Rng::with_seed(1), 0.0_f64);
        for time in (0..3000).map(|count| f64::from(count) * period) {
            arrival = arrival.max(time + chance.f64() * worst_delay);
            bench.at(arrival).send("a", time + 600.0, 1.0);
        }
        assert_eq!(total(&bench.end().records, "w", "n").0, 3000, "{:?}", bench.engine.counters());
    }
}

#[test]
fn an_upload_behind_live_readings_keeps_its_times_however_long_it_is() {
    let mut bench = Bench::new(CORRECTED, &format!("{MINUTES}allowed_lateness = \"1d\""));
    bench.live("a", (0..20).chain([12_020]), 500.0);
    for stored in 20..12_020 {
        bench.send("a", f64::from(stored + 500), 1.0);
    }
    assert_true_times(bench.live("a", [12_021], 500.0), (0..20).chain([12_020]).chain(20..12_020).chain([12_021]), 0.0);
}

#[test]
fn with_auto_a_millisecond_counter_that_has_grown_to_look_like_seconds_is_placed_at_its_arrival() {
    assert_true_times(
        Bench::new("time = { field = \"ts\" }", MINUTES).live("a", 0..30, UNSET + 12.0 * 86_400.0),
        0..30,
        0.0,
    );
}

#[test]
fn a_step_forward_of_the_gateways_clock_closes_the_windows_that_it_passes_at_once() {
    let mut bench = Bench::new("", "type = \"tumbling\"\nsize = \"1h\"");
    assert_eq!(bench.live("a", [5], 0.0).step_clock(2.0 * HOUR).at(5.0).windows(), ["a 0..3600 on_time r0: 1"]);
}

#[test]
fn batches_with_the_newest_reading_first_get_their_true_times() {
    for order in [[4, 3, 2, 1, 0], [4, 0, 1, 2, 3]] {
        let mut bench = Bench::new(CORRECTED, &format!("{MINUTES}allowed_lateness = \"1h\""));
        let times = every(300, 0..6000).flat_map(|batch| order.map(|minute| batch + minute * 60)).chain([6240]);
        for time in times.clone() {
            bench.at(f64::from(time / 300 * 300 + 240)).send("a", f64::from(time) + HOUR, 1.0);
        }
        assert_true_times(&mut bench, times, 0.0);
    }
}

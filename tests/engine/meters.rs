//! `increase` and `interpolated_increase` on counters as real meters have them.

use proptest::prelude::*;
use serde_json::json;

use crate::bench::*;
use crate::common::*;

const BOTH: &str = r#"aggregates = ["count", "increase", "interpolated_increase"]"#;

fn tumbling(size: &str, more: &str) -> String {
    format!("type = \"tumbling\"\nsize = \"{size}\"\nfields = [\"n\"]\n{BOTH}\n{more}")
}

/// Device `a` sends one value a minute, from the minute `first` on.
fn play(bench: &mut Bench, first: i32, values: &[f64]) {
    for (value, minute) in values.iter().zip(first..) {
        let time = f64::from(minute) * 60.0 + 30.0;
        bench.at(time).send("a", time, *value);
    }
}

/// The glitches, restarts and changes of meter of a device.
fn incidents(bench: &Bench, device: &str) -> [u32; 3] {
    let counters = bench.engine.devices_named(&bench.rows, device).unwrap()[0].counters;
    [counters.glitches, counters.restarts, counters.meter_changes]
}

#[test]
fn each_kind_of_step_counts_as_documented_in_windows_of_any_size() {
    let cases: [(&str, &[f64], f64); 22] = [
        ("a zero", &[184_000.0, 184_000.5, 0.0, 184_001.0], 1.0),
        ("zeros", &[500.0, 501.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 508.0], 8.0),
        ("three wild values", &[500.0, 501.0, 3.0, 77.0, 20.0, 505.0], 5.0),
        ("a zero, then an older total", &[1000.0, 1001.0, 0.0, 960.0, 961.0, 962.0, 963.0], 4.0),
        ("a spike", &[900.0, 901.0, 65_535.0, 65_535.0, 65_535.0, 905.0], 5.0),
        ("a spike as the first step", &[900.0, 950.0, 901.0, 902.0], 2.0),
        ("a spike within a restart", &[500.0, 501.0, 1.0, 2.0, 4e6, 3.0, 4.0], 5.0),
        ("a spike as the last reading", &[900.0, 901.0, 4e6], 1.0),
        ("jitter", &[100.0, 101.0, 100.9, 101.1, 102.0], 2.0),
        ("a burst", &[10.0, 11.0, 5000.0, 5001.0], 4991.0),
        ("a burst before a restart", &[0.0, 1.0, 2.0, 40.0, 0.0, 1.0], 41.0),
        ("a daily restart", &[0.0, 2.0, 5.0, 0.0, 1.0, 4.9, 5.1], 10.1),
        ("a first zero", &[0.0, 0.0, 184_000.0, 184_001.0, 184_002.0], 2.0),
        ("a zero, then another meter", &[9000.0, 9001.0, 0.0, 3500.0, 3501.0], 2.0),
        ("one step a day", &[0.0, 0.0, 2.0, 2.0, 2.0, 2.0, 0.0, 0.0, 0.0, 0.0, 2.0, 2.0], 4.0),
        ("a large burst before a restart", &[10.0, 11.0, 200.0, 201.0, 0.0, 1.0], 192.0),
        ("a restart", &[500.0, 501.0, 2.0, 3.0], 4.0),
        ("a rollback", &[1000.0, 1001.0, 960.0, 961.0, 962.0, 963.0, 964.0], 5.0),
        ("another meter", &[12_000.0, 12_001.0, 350.0, 351.0], 2.0),
        ("16 bits", &[65_526.0, 65_532.0, 2.0, 8.0], 18.0),
        ("32 bits with a sign", &[2_147_483_640.0, 2_147_483_646.0, -2_147_483_644.0], 12.0),
        ("a zero near a wrap", &[65_526.0, 65_532.0, 0.0, 65_544.0], 18.0),
    ];
    for (name, values, rise) in cases {
        for size in ["1m", "3m", "12h"] {
            let mut bench = Bench::new(STAMPED, &tumbling(size, ""));
            play(&mut bench, 0, values);
            bench.end();
            assert_eq!([bench.sum_of("increase"), bench.sum_of("interpolated_increase")], [rise; 2], "{name}, {size}");
        }
    }
}

#[test]
fn a_counter_wraps_where_the_window_says() {
    for (setting, rise) in [("wraps_at = 100000", 18.0), ("", 14.0)] {
        let mut bench = Bench::new(STAMPED, &tumbling("1h", setting));
        play(&mut bench, 0, &[99_990.0, 99_996.0, 2.0, 8.0]);
        assert_eq!(bench.end().sum_of("increase"), rise);
    }
}

#[test]
fn a_first_zero_does_not_make_later_zeros_plausible() {
    let mut bench = Bench::new(STAMPED, &tumbling("10m", ""));
    play(&mut bench, 0, &[0.0, 9000.0, 9000.0, 9000.0, 9000.0]);
    play(&mut bench, 10, &[9001.0, 0.0, 9002.0]);
    assert_eq!(bench.end().figures("increase")[1], (600.0, 2.0));
}

#[test]
fn a_zero_before_a_long_silence_is_a_glitch() {
    let mut bench = Bench::new(STAMPED, &tumbling("1h", ""));
    play(&mut bench, 0, &[5000.0, 5001.0, 5002.0, 0.0]);
    play(&mut bench, 603, &[5603.0, 5604.0]);
    assert_eq!(bench.end().sum_of("increase"), 604.0);
}

#[test]
fn no_pane_is_absurd_while_many_readings_wait_to_be_put_in_order() {
    let mut bench = Bench::new(&format!("{STAMPED}clock.out_of_order = \"1h\""), &tumbling("5m", ""));
    play(
        &mut bench,
        0,
        &Vec::from_iter((0..60).map(|minute| if (20..40).contains(&minute) { 0.0 } else { 900.0 + f64::from(minute) })),
    );
    assert!(of_type(&bench.records, "window").all(|window| window["fields"]["n"]["increase"].as_f64() <= Some(25.0)));
    assert_eq!(bench.end().sum_of("increase"), 59.0);
}

#[test]
fn a_groups_revisions_do_not_grow_with_its_members() {
    let mut bench = Bench::new("", &tumbling("15m", "group_by = \"{site}\""));
    for index in 0..1000 {
        bench.at(f64::from(index) * 4.5).send(&format!("d{}", index % 200), 0.0, f64::from(index / 200));
    }
    assert_eq!(bench.end().figures("interpolated_increase")[1..4], [(900.0, 200.0), (1800.0, 200.0), (2700.0, 200.0)]);
    assert!(of_type(&bench.records, "window").count() < 50);
}

#[test]
fn an_alarm_on_an_interpolated_rise_waits_for_the_counter_and_not_for_another_field() {
    let low = function("f", "threshold", "from = \"w\"\nfield = \"n.interpolated_increase\"\nbelow = 50");
    let mut bench = Bench::of(&(source("") + &window(&format!("{MINUTES}{BOTH}")) + &low));
    for time in (0..600).step_by(10) {
        let payload = if time % 40 == 0 { json!({ "n": time, "other": 1 }) } else { json!({ "other": 1 }) };
        bench.at(time.into()).publish("north/a", payload.to_string());
    }
    assert_eq!((events(&bench.records), bench.engine.rule_counters()[1].accepted), (vec![], 9));
}

#[test]
fn the_order_of_readings_within_out_of_order_changes_no_share() {
    let mut random = fastrand::Rng::with_seed(1);
    let shares = |readings: &[(f64, f64, f64)]| {
        let mut bench = Bench::new(&format!("{STAMPED}clock.out_of_order = \"9s\""), &tumbling("5s", ""));
        for &(arrival, time, value) in readings {
            bench.at(arrival).send("a", time, value);
        }
        bench.end().figures("interpolated_increase")
    };
    for _ in 0..30 {
        let mut readings = Vec::from_iter(
            (0..60).map(|step| f64::from(step * 3)).map(|time| (time + 1.0, time + 1.0, time + random.f64() * 2.0)),
        );
        let in_order = shares(&readings);
        for (arrival, ..) in readings.iter_mut().skip(5).step_by(3) {
            *arrival += f64::from(random.u8(..8));
        }
        readings.sort_by(|a, b| a.0.total_cmp(&b.0));
        assert_eq!(shares(&readings), in_order);
    }
}

#[test]
fn readings_in_a_burst_do_not_make_a_glitch_plausible() {
    let mut bench = Bench::new("", &tumbling("1h", ""));
    for step in 0..5 {
        bench.at(f64::from(step) / 1000.0).send("a", 0.0, 184_000.0 + f64::from(step));
    }
    play(&mut bench, 1, &[0.0, 184_005.0]);
    assert_eq!(bench.end().sum_of("increase"), 5.0);
}

#[test]
fn a_first_rise_is_in_its_own_window_when_readings_are_stamped_on_arrival() {
    let mut bench = Bench::new("", &format!("{MINUTES}aggregates = [\"increase\"]"));
    bench.send("a", 0.0, 100.0).at(1.0).send("a", 0.0, 105.0).at(61.0);
    assert_eq!(bench.figures("increase"), [(0.0, 5.0)]);
}

#[test]
fn incidents_are_counted_once_for_a_device_however_many_windows_find_them() {
    let hours = window(&tumbling("1h", "group_by = \"{site}\"")).replace("\"w\"", "\"hours\"");
    let mut bench = Bench::of(&(source(SYNCHRONISED) + &window(&tumbling("1m", "")) + &hours));
    play(&mut bench, 0, &[500.0, 501.0, 0.0, 503.0, 1.0, 2.0, 3.0, 4.0, 900.0, 901.0, 902.0, 903.0, 700.0]);
    play(&mut bench, 13, &[701.0, 702.0, 703.0, 704.0, 705.0]);
    assert_eq!(incidents(bench.restart(), "a"), [1, 1, 1]);
}

/// The total rise when the settings change between two pairs of readings.
fn rise_across_reload(before: (&str, &str), after: (&str, &str), new_id: &str, rule: &str) -> (f64, u32) {
    let configuration = |(keys, device): (&str, &str)| source(&format!("{SYNCHRONISED}{keys}")) + device + rule;
    let mut bench = Bench::of(&configuration(before));
    play(&mut bench, 0, &[2000.0, 2000.1]);
    bench.reconfigure(&configuration(after));
    let base = if new_id == "a" { 2000.0 } else { 7000.0 };
    bench.at(150.0).send(new_id, 150.0, base + 0.2).at(210.0).send(new_id, 210.0, base + 0.3);
    let name = if after.1.contains("main") { "main" } else { "a" };
    let changes = incidents(&bench, name)[2];
    (bench.end().sum_of("increase"), changes)
}

#[test]
fn a_step_across_a_change_of_meter_or_of_its_calibration_is_not_counted() {
    let direct = window(&tumbling("1h", ""));
    let grouped = window(&tumbling("1h", "group_by = \"{site}\""));
    let chained = function("changes", "deadband", "") + &window(&tumbling("1h", "from = \"changes\""));
    let calibrated = "[[device]]\nid = \"a\"\ncalibration = { n = { scale = 1.02 } }\n";
    let named = |id| format!("[[device]]\nid = \"{id}\"\nname = \"main\"\n");
    let factor = |factor| format!("[[device]]\nid = \"a\"\nlabels = {{ factor = \"{factor}\" }}\n");
    let computed = "compute = { n = \"n * factor\" }";
    for rule in [&direct, &grouped, &chained] {
        assert_eq!(rise_across_reload(("", ""), ("", calibrated), "a", rule), (0.202, 1));
        assert_eq!(rise_across_reload(("", &named("a")), ("", &named("b")), "b", rule), (0.2, 1));
        assert_eq!(rise_across_reload(("", ""), ("compute = { n = \"n * 2\" }", ""), "a", rule), (0.3, 1));
        assert_eq!(rise_across_reload((computed, &factor(1)), (computed, &factor(2)), "a", rule), (0.3, 1));
        assert_eq!(rise_across_reload(("", ""), ("", &factor(2)), "a", rule), (0.3, 0));
    }
    let other_field = "[[device]]\nid = \"a\"\ncalibration = { volts = { scale = 1.02 } }\n";
    assert_eq!(rise_across_reload(("", ""), ("", other_field), "a", &direct), (0.3, 0));
}

#[test]
fn a_zero_stays_a_glitch_across_a_step_of_the_clock() {
    let mut bench = Bench::new(STAMPED, &tumbling("1m", ""));
    for time in (0..300).step_by(10).map(f64::from) {
        let value = if time == 90.0 { 0.0 } else { 184_000.0 + time };
        bench.at(time).send("a", time - if time < 100.0 { 0.0 } else { 900.0 }, value);
    }
    bench.end();
    assert_eq!((bench.epochs(), bench.sum_of("increase"), bench.sum_of("interpolated_increase")), (2, 290.0, 290.0));
}

#[test]
fn a_rise_is_shared_among_the_windows_of_its_gap_with_and_without_stamps() {
    for stamps in [STAMPED, ""] {
        let mut bench = Bench::new(stamps, &tumbling("1m", ""));
        for time in [30.0, 90.0, 330.0, 390.0] {
            bench.at(time).send("a", time, 5000.0 + time / 6.0).restart();
        }
        let shares = bench.at(1000.0).figures("interpolated_increase");
        assert_eq!(Vec::from_iter(shares.iter().map(|share| share.1)), [5.0, 10.0, 10.0, 10.0, 10.0, 10.0, 5.0]);
        assert_eq!(
            Vec::from_iter(bench.figures("count").iter().map(|count| count.1)),
            [1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0]
        );
    }
}

#[test]
fn a_follower_gets_an_interpolated_window_once_and_whole() {
    for stamps in [STAMPED, ""] {
        let follower =
            script("f", "from = \"w\"", "fn on_reading(w) { emit(#{ rise: w.fields[\"n.interpolated_increase\"] }); }");
        let mut bench = Bench::of(&(source(stamps) + &window(&tumbling("1m", "")) + &follower));
        for time in [0.0, 50.0, 70.0, 190.0] {
            bench.at(time).send("a", time, time);
        }
        assert_eq!(
            bench.at(1000.0).notes("f"),
            ["a 59.999: {rise:60.0}", "a 119.999: {rise:60.0}", "a 179.999: {rise:60.0}"]
        );
    }
}

#[test]
fn a_gap_of_too_many_windows_is_not_filled_and_is_reported() {
    let mut bench = Bench::new(STAMPED, &tumbling("1s", ""));
    bench.send("a", 0.0, 0.0).at(20_000.0).send("a", 20_000.0, 50.0).end();
    assert_eq!(bench.figures("interpolated_increase"), [(0.0, 0.0), (20_000.0, 50.0)]);
    assert_eq!(bench.engine.notices(None)[0].kind, "long_gap");
}

#[test]
fn windows_that_wait_for_a_counter_are_deleted_once_it_has_moved_on() {
    let mut bench = Bench::new("", &tumbling("10s", "group_by = \"{site}\""));
    for time in (0..3000).step_by(7).map(f64::from) {
        bench.at(time).send("a", 0.0, time).send("b", 0.0, time);
    }
    bench.commit();
    let items = bench.engine.state_items(&bench.rows, 0, "north", Default::default());
    assert!(items.unwrap().items.len() < 10 && bench.rows.len() < 40, "{} rows", bench.rows.len());
}

#[test]
fn a_large_counter_rises_exactly() {
    let mut bench = Bench::new(STAMPED, &tumbling("1h", ""));
    for (time, n) in [(0, u64::MAX - 5), (1, u64::MAX - 4), (2, 0), (3, u64::MAX - 1)] {
        bench.at(time.into()).publish("north/a", json!({ "ts": T0 + i64::from(time) * 1000, "n": n }).to_string());
    }
    assert_eq!(bench.end().sum_of("increase"), 4.0);
}

/// What a meter sends, as seconds and values, and its true rise. Faults are far enough apart to be told from each
/// other.
fn faulty_meter(random: &mut fastrand::Rng) -> (Vec<(f64, f64)>, f64) {
    let mut readings = Vec::new();
    let mut time = random.f64() * 10.0;
    // A restart just below 65,536 could not be told from a wrap.
    let mut level = f64::from(random.u32(70_000..200_000));
    let mut rise = 0.0;
    let mut healthy = 0;
    readings.push((time, level));
    for _ in 0..random.u32(10..80) {
        let fault = if healthy < 5 { u8::MAX } else { random.u8(..16) };
        let wrong = match fault {
            0 if level > 1000.0 => vec![0.0; random.usize(1..12)],
            1 if level > 1000.0 => Vec::from_iter((0..random.u8(1..=3)).map(|_| (random.f64() * level / 2.0).round())),
            2 => vec![level + 1e6; random.usize(1..=3)],
            3 => vec![level - 0.25],
            _ => Vec::new(),
        };
        healthy = if fault < 5 { 0 } else { healthy + 1 };
        for value in wrong {
            time += 10.0;
            readings.push((time, value));
        }
        let minutes_away = if fault == 5 { random.u32(1..5) } else { 0 };
        let step = f64::from(random.u8(2..=8)) / 4.0 * f64::from(1 + 6 * minutes_away);
        time += f64::from(10 + 60 * minutes_away);
        level = if fault == 4 && level > 100.0 { step } else { level + step };
        rise += step;
        readings.push((time, level));
    }
    (readings, rise)
}

proptest! {
    #![proptest_config(crate::cases(150))]

    #[test]
    fn the_windows_of_a_faulty_meter_add_up_to_its_true_rise(
        seed: u64,
        every in prop::sample::select(vec![3, 10, 45, 600]),
        overlap in 1..=3,
        is_stamped: bool,
        is_group: bool,
        lateness in prop::sample::select(vec![0, 0, 25]),
        disorder in prop::sample::select(vec![5, 5, 200]),
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        let group = if is_group { "group_by = \"{site}\"" } else { "" };
        let size = every * overlap;
        let shape = format!("type = \"sliding\"\nsize = \"{size}s\"\nevery = \"{every}s\"\nallowed_lateness = \"{lateness}s\"");
        let clock = format!("{STAMPED}clock = {{ mode = \"device\", out_of_order = \"{disorder}s\" }}");
        let mut bench = Bench::new(if is_stamped { &clock } else { "" }, &format!("{shape}\nfields = [\"n\"]\n{BOTH}\n{group}"));

        // A few equal readings at the end decide what is in doubt.
        let meters = [faulty_meter(&mut random), faulty_meter(&mut random)];
        let mut readings = Vec::new();
        for (device, (sent, _)) in ["a", "b"].into_iter().zip(&meters) {
            readings.extend(sent.iter().map(|&(time, value)| (time, device, value)));
            let (_, last) = sent[sent.len() - 1];
            readings.extend((0..4).map(|index| (sent[sent.len() - 1].0 + 10.0 * f64::from(index + 1), device, last)));
        }
        readings.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (time, device, value) in readings {
            bench.at(time).send(device, time, value);
            if random.u8(..10) == 0 {
                bench.restart();
            }
        }
        bench.end();
        let rise = (meters[0].1 + meters[1].1) * f64::from(overlap);
        prop_assert_eq!(bench.sum_of("increase"), rise);
        prop_assert!((bench.sum_of("interpolated_increase") - rise).abs() < 0.01, "{}", bench.sum_of("interpolated_increase"));
        prop_assert!(bench.figures("increase").iter().all(|(_, increase)| *increase >= 0.0));
    }
}

/// A meter that rises by 1 a minute is calibrated anew after minute 4, and its reading of minute 8 comes late.
fn rise_with_a_late_reading(rule: &str, calibration: &str) -> Bench {
    let configuration = |device: &str| source(SYNCHRONISED) + device + rule;
    let mut bench = Bench::of(&configuration(""));
    play(&mut bench, 0, &[2000.0, 2001.0]);
    play(&mut bench, 3, &[2003.0, 2004.0]);
    bench.reconfigure(&configuration(&format!("[[device]]\nid = \"a\"\ncalibration = {calibration}\n")));
    play(&mut bench, 5, &[2005.0, 2006.0, 2007.0]);
    play(&mut bench, 9, &[2009.0, 2010.0, 2011.0, 2012.0]);
    bench.restart().send("a", 510.0, 2008.0);
    play(&mut bench, 13, &[2013.0]);
    bench.at(900.0).end();
    assert!(bench.records.iter().any(|record| record["pane"] == "late"));
    bench
}

#[test]
fn a_revision_knows_where_the_meter_was_changed() {
    let chained = script("copy", "", "fn on_reading(reading) { emit(reading.fields); }");
    for rule in [
        window(&tumbling("10m", "")),
        window(&tumbling("10m", "group_by = \"{site}\"")),
        chained + &window(&tumbling("10m", "from = \"copy\"")),
    ] {
        assert_eq!(rise_with_a_late_reading(&rule, "{ n = { offset = 5 } }").sum_of("increase"), 12.0, "{rule}");
    }
    let other_field = "{ volts = { offset = 5 } }";
    assert_eq!(rise_with_a_late_reading(&window(&tumbling("10m", "")), other_field).sum_of("increase"), 13.0);

    let rule = query(
        "SELECT INCREASE(n) AS n, AVG(volts) AS volts FROM `in` GROUP BY device, TUMBLE(event_time, INTERVAL '10' MINUTE)",
        "",
    );
    for (calibration, total) in [("{ n = { offset = 5 } }", 12.0), (other_field, 13.0)] {
        let bench = rise_with_a_late_reading(&rule, calibration);
        assert_eq!(final_rows(&bench.records).iter().map(|row| row["data"]["n"].as_f64().unwrap()).sum::<f64>(), total);
    }
}

#[test]
fn a_counter_carries_on_across_a_change_of_its_window_and_so_does_a_revision() {
    for group in ["", "group_by = \"{site}\""] {
        let configuration = |size| source(SYNCHRONISED) + &window(&tumbling(size, group));
        let mut bench = Bench::of(&configuration("1m"));
        play(&mut bench, 0, &[100.0, 101.0, 102.0]);
        play(bench.reconfigure(&configuration("5m")), 3, &[103.0]);
        play(&mut bench, 5, &[105.0, 106.0, 107.0, 108.0, 109.0, 110.0]);
        assert_eq!(bench.sum_of("increase"), 9.0, "{group}");
        bench.send("a", 270.0, 104.0);
        play(&mut bench, 11, &[111.0]);
        assert_eq!((bench.at(800.0).end().sum_of("increase"), bench.sum_of("count")), (11.0, 12.0), "{group}");
    }
}

#[test]
fn a_counter_starts_afresh_if_its_window_takes_other_readings_or_was_away() {
    let configuration = |more| source(SYNCHRONISED) + &window(&tumbling("1m", more));
    for between in [configuration("where = \"n > 0\""), source(SYNCHRONISED)] {
        let mut bench = Bench::of(&configuration(""));
        play(&mut bench, 0, &[100.0, 101.0]);
        play(bench.reconfigure(&between).reconfigure(&configuration("where = \"n > 1\"")), 2, &[102.0, 103.0]);
        assert_eq!(bench.end().sum_of("increase"), 2.0);
    }
}

#[test]
fn a_meter_that_is_read_less_often_than_it_is_forgotten_loses_no_rise() {
    for group in ["", "group_by = \"{site}\""] {
        let mut bench = Bench::new(SYNCHRONISED, &tumbling("1h", group));
        for month in 0..5 {
            let time = f64::from(month) * 31.0 * 86_400.0;
            bench.at(time).send("a", time, 5000.0 + 310.0 * f64::from(month));
        }
        assert_eq!(bench.end().sum_of("increase"), 1240.0, "{group}");
    }
}

#[test]
fn the_rise_since_a_backup_is_not_counted_again_after_a_restore_nor_by_a_revision() {
    let mut bench = Bench::new(SYNCHRONISED, &tumbling("5m", ""));
    play(&mut bench, 0, &[100.0, 101.0, 102.0]);
    play(bench.restore().restart(), 60, &[160.0, 161.0]);
    play(&mut bench, 63, &[163.0, 164.0, 165.0, 166.0]);
    assert_eq!(bench.sum_of("increase"), 6.0);
    bench.send("a", 62.5 * 60.0, 162.0);
    play(&mut bench, 67, &[167.0]);
    assert_eq!((bench.at(4200.0).end().sum_of("increase"), bench.sum_of("count")), (9.0, 11.0));
}

#[test]
fn a_counter_starts_afresh_when_its_window_returns_to_earlier_keys() {
    let configuration = |more| source(SYNCHRONISED) + &window(&tumbling("1m", more));
    let mut bench = Bench::of(&configuration(""));
    play(&mut bench, 0, &[100.0, 101.0]);
    play(bench.reconfigure(&configuration("group_by = \"{site}\"")), 2, &[102.0, 103.0, 104.0]);
    play(bench.reconfigure(&configuration("")), 5, &[105.0, 106.0]);
    assert_eq!(bench.end().sum_of("increase"), 4.0);
}

#[test]
fn a_late_reading_from_before_a_backup_is_no_change_of_meter() {
    let mut bench = Bench::new(SYNCHRONISED, &tumbling("2m", ""));
    play(&mut bench, 0, &[100.0, 101.0]);
    play(&mut bench, 3, &[103.0, 104.0, 105.0]);
    play(bench.restore().restart(), 60, &[160.0, 161.0]);
    bench.send("a", 150.0, 102.0);
    play(&mut bench, 62, &[162.0]);
    assert_eq!((bench.at(4000.0).end().sum_of("increase"), bench.sum_of("count")), (7.0, 9.0));
}

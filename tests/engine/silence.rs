use tidegate::engine::Input;

use crate::bench::*;
use crate::common::*;

fn watching() -> Bench {
    Bench::of(&(source(STAMPED) + "[[function]]\nname = \"quiet\"\ntype = \"silence\"\nafter = \"5m\""))
}

#[test]
fn one_offline_comes_at_its_deadline_and_one_online_on_return() {
    let mut bench = watching();
    bench.live("a", [0, 100], 0.0).live("a", [5000, 5001], 0.0);
    assert_eq!(
        (events(&bench.records), bench.times("event")),
        (vec!["a offline".into(), "a online".into()], vec![400.0, 5000.0])
    );
}

#[test]
fn a_held_reading_shows_that_the_device_is_alive() {
    assert_eq!(watching().live("a", [0], 0.0).live("a", [200], 1e9).at(900.0).times("event"), [500.0]);
}

#[test]
fn equal_deadlines_fire_in_the_order_of_their_keys() {
    assert_eq!(
        events(&watching().live("b", [0], 0.0).live("a", [0], 0.0).at(300.0).records),
        ["a offline", "b offline"]
    );
}

#[test]
fn silence_is_counted_anew_after_the_gateway_was_down() {
    assert_eq!(watching().live("a", [0], 0.0).skip_to(1000.0).restart().at(2000.0).times("event"), [1300.0]);
}

#[test]
fn silence_is_counted_anew_after_a_pause() {
    let mut bench = watching();
    bench.live("a", [0], 0.0).input(Input::OutboxFull(true)).at(1000.0).input(Input::OutboxFull(false));
    assert_eq!(bench.at(2000.0).times("event"), [1300.0]);
}

#[test]
fn a_source_that_is_down_for_a_minute_gives_its_own_events_and_none_for_its_devices() {
    let (mut bench, down, up) = (watching(), Input::SourceDown { source: 0 }, Input::SourceUp { source: 0 });
    bench.live("a", [0], 0.0).input(down.clone()).at(59.0).input(up.clone()).at(100.0).input(down.clone());
    bench.at(500.0).skip_to(510.0).restart().input(down).at(1000.0).input(up).at(2000.0);
    assert_eq!(events(&bench.records), ["in source_down", "in source_up", "a offline"]);
    assert_eq!(bench.times("event"), [160.0, 1000.0, 1300.0]);
}

#[test]
fn a_step_of_the_wall_clock_raises_no_alarm() {
    assert!(events(&watching().live("a", [0], 0.0).step_clock(86_400.0).at(299.0).records).is_empty());
}

#[test]
fn an_expected_device_goes_offline_unheard_once_and_outlasts_being_forgotten() {
    let quiet = function("quiet", "silence", "after = \"5m\"\nexpected = [\"a\", \"ghost\"]");
    let mut bench = Bench::of(&(source("clock = { forget_after = \"1h\" }") + &quiet));
    bench.live("a", [100], 0.0).live("other", [100], 0.0).at(1000.0).skip_to(2000.0).restart().at(90_000.0).restart();
    bench.live("ghost", [91_000], 0.0).live("a", [91_000], 0.0).live("other", [91_000], 0.0);
    assert_eq!(events(&bench.records), ["ghost offline", "a offline", "other offline", "ghost online", "a online"]);
    assert_eq!(bench.times("event"), [300.0, 400.0, 400.0, 91_000.0, 91_000.0]);
}

#[test]
fn only_readings_that_pass_where_are_a_sign_of_life() {
    let mut bench = Bench::of(&(source(STAMPED) + &function("quiet", "silence", "after = \"5m\"\nwhere = \"n > 1\"")));
    bench.send("a", 0.0, 2.0).at(100.0).send("a", 100.0, 2.0).live("a", [200, 300, 500], 0.0);
    assert_eq!(bench.times("event"), [400.0]);
}

#[test]
fn text_that_a_batch_keeps_is_no_sign_of_life() {
    let mut bench = Bench::of(
        &(source("") + &function("quiet", "silence", "after = \"1m\"") + &function("b", "batch", "count = 9")),
    );
    bench.live("a", [0], 0.0).at(50.0).publish("north/a", r#"{"error":"E5"}"#).at(200.0);
    assert_eq!(bench.times("event"), [60.0]);
}

#[test]
fn an_outage_every_night_starts_the_wait_again_only_once() {
    for (after, hours) in [("24h", 28.0), ("25h", 28.0), ("48h", 76.0), ("3h", 6.0)] {
        let mut bench = Bench::of(&(source(STAMPED) + &function("quiet", "silence", &format!("after = \"{after}\""))));
        bench.live("a", [0], 0.0);
        for night in (0..7).map(|day| f64::from(day * 24 + 3) * 3600.0) {
            bench.at(night - 600.0).input(Input::OutboxFull(true)).at(night).input(Input::OutboxFull(false));
        }
        assert_eq!(
            (events(&bench.records), bench.times("event")),
            (vec!["a offline".into()], vec![hours * 3600.0]),
            "{after}"
        );
    }
}

#[test]
fn a_second_wait_that_ends_in_an_outage_starts_again() {
    let mut bench = watching();
    bench.live("a", [0], 0.0).skip_to(1000.0).restart().at(1100.0).skip_to(5000.0).restart();
    assert_eq!(bench.at(9000.0).times("event"), [5300.0]);
}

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
    bench.live("a", [0], 0.0).input(Input::Paused(true)).at(1000.0).input(Input::Paused(false));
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

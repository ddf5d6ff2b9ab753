//! What a changed configuration does to stored state.

use crate::bench::*;
use crate::common::*;

fn begun() -> Bench {
    let mut bench = Bench::new(STAMPED, MINUTES);
    bench.live("a", 0..3, 0.0).windows();
    bench
}

#[test]
fn an_unchanged_rule_keeps_its_windows_whatever_else_changes() {
    let other = "[[window]]\nname = \"first\"\ntype = \"session\"\ngap = \"1h\"\nfields = [\"x\"]\n";
    let reordered = window("size = \"1m\"\ntype = \"tumbling\"\naggregates = [\"sum\", \"count\"]");
    let serial = "[[source]]\nname = \"new\"\ntype = \"serial\"\npath = \"/dev/x\"\n";
    let mut bench = begun();
    bench.reconfigure(&[&source(STAMPED), serial, other, &reordered].concat()).live("a", [3], 0.0).end();
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 4"]);
}

#[test]
fn a_changed_rule_sends_what_it_holds_and_starts_a_new_epoch_even_when_changed_back() {
    let (mut bench, changed) = (begun(), format!("{MINUTES}allowed_lateness = \"1s\""));
    bench.reconfigure(&(source(STAMPED) + &window(&changed))).live("a", [3], 0.0);
    bench.reconfigure(&(source(STAMPED) + &window(MINUTES))).live("a", [4, 5], 0.0).end();
    assert_eq!(bench.epochs(), 3);
    assert_eq!(bench.windows(), ["a 0..60 on_time r0: 3", "a 0..60 on_time r0: 1", "a 0..60 on_time r0: 2"]);
}

#[test]
fn a_removed_rule_sends_the_windows_of_all_its_keys_and_groups() {
    let groups = "[[window]]\nname = \"g\"\ntype = \"session\"\ngap = \"1h\"\ngroup_by = \"{site}\"\naggregates = [\"count\", \"sum\"]";
    let mut bench = Bench::of(&(source("") + &window(MINUTES) + groups));
    for device in 0..700 {
        bench.live(&format!("d{device}"), [0], 0.0);
    }
    bench.reconfigure(&source(""));
    assert_eq!((total(&bench.records, "w", "n").0, total(&bench.records, "g", "n").0), (700, 700));
    assert!(bench.windows().len() == 701 && bench.at(90_000.0).windows().is_empty());
}

#[test]
fn the_windows_of_a_removed_source_still_go_out() {
    let mut bench = begun();
    bench.skip_to(10.0).reconfigure(&(source(STAMPED).replace("\"in\"", "\"renamed\"") + &window(MINUTES))).at(600.0);
    assert!(events(&bench.records).is_empty());
    assert_eq!(bench.windows(), ["a 0..60 idle r0: 3"]);
}

#[test]
fn a_silence_with_another_duration_remembers_who_is_offline() {
    let silence =
        |after| source(STAMPED) + &format!("[[function]]\nname = \"q\"\ntype = \"silence\"\nafter = \"{after}\"");
    let mut bench = Bench::of(&silence("1m"));
    bench.live("a", [0], 0.0).at(100.0).reconfigure(&silence("2m")).live("a", [200], 0.0).at(1000.0);
    assert_eq!(bench.times("event"), [60.0, 200.0, 320.0]);

    // The gateway is down from 20 s to 100 s, and that time doesn't count.
    let mut bench = Bench::of(&silence("30m"));
    bench.live("a", [0], 0.0).at(20.0).commit().skip_to(100.0).reconfigure(&silence("1m")).at(1000.0);
    assert_eq!(bench.times("event"), [160.0]);
}

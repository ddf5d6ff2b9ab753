//! State that an earlier program has stored. A fixture is never written again: a new format gets another beside it.

use std::fs::{self, File};
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use tidegate::gateway::Tuning;
use tidegate::storage::history::{Entry, Selection};
use tidegate::time::Span;

use crate::common::*;
use crate::medium::{Fault, Image};
use crate::peers::Sender;
use crate::site::{self, Site};
use crate::world::World;

const FOLDER: &str = "tests/simulation/format-1";
const SITE_1: &str = "tests/simulation/format-1-site";
const SITE_2: &str = "tests/simulation/format-2-site";
/// The second at which the power is cut, and that from which the clock of `b` is an hour ahead.
const CUT: i64 = 90;
const JUMP: i64 = 89;

fn world(client: &str) -> World {
    let configuration = fs::read_to_string(format!("{FOLDER}/tidegate.toml")).unwrap();
    World::new(&configuration, vec![Sender::new(0, Some(client), false, 100)], Tuning::default(), 1)
}

/// Both devices send the number of the second.
fn report(world: &mut World, second: i64) {
    for (device, skew) in [("a", 0), ("b", if second < JUMP { 0 } else { 3600 })] {
        let reading = json!({ "ts": T0 + (second + skew) * 1000, "seq": second, "n": second });
        world.senders[0].publish(&format!("north/{device}"), reading.to_string());
    }
    world.send(0).and_then(|()| world.send(0)).unwrap();
}

fn report_in_time(world: &mut World, seconds: std::ops::Range<i64>) {
    for second in seconds {
        let early = T0 + second * 1000 - world.machine.now.get().wall.0;
        world.pass(Span(early.max(0)));
        world.poll().unwrap();
        report(world, second);
    }
}

fn unpack(path: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

/// The state directory of a fixture of format 1. Its mark says that the file is no backup.
pub fn format_1(folder: &str) -> Image {
    [("state.redb".into(), unpack(&format!("{folder}/state.redb.gz"))), ("mark".into(), vec![0; 8])].into()
}

fn pack(path: &str, bytes: &[u8]) {
    let mut file = GzEncoder::new(File::create_new(path).unwrap(), Compression::best());
    file.write_all(bytes).unwrap();
    file.finish().unwrap();
}

#[test]
#[ignore = "writes the fixture of a new format"]
fn write_fixture() {
    let mut site = Site::at_the_cut(SITE_2);
    let image = site.world.medium.image();
    fs::create_dir(format!("{SITE_2}/state")).unwrap();
    for (name, bytes) in &image {
        pack(&format!("{SITE_2}/state/{}.gz", name.replace('/', "+")), bytes);
    }
    site.restart_on(image);
    site.finish();
    pack(&format!("{SITE_2}/history.txt.gz"), history_of(&site).as_bytes());
    for (upstream, sink) in site.world.upstreams.iter().zip(["cloud", "strict"]) {
        pack(&format!("{SITE_2}/{sink}.jsonl.gz"), &upstream.lines());
    }
}

fn history_of(site: &Site) -> String {
    let line = |Entry { source, placing, reading, .. }: Entry| {
        let fields = Value::from_iter(reading.fields.iter().map(|field| (&*field.name, field.to_json())));
        format!("{source} {} {} {} {fields}\n", reading.device, placing.epoch, placing.time.0)
    };
    let mut lines = Vec::from_iter(site.world.history(Selection::default()).into_iter().map(line));
    lines.sort();
    lines.concat()
}

#[test]
fn format_2_goes_on_to_the_same_records_and_history_as_under_the_program_that_wrote_it() {
    let unpacked = |file: std::io::Result<fs::DirEntry>| {
        let name = file.unwrap().file_name().into_string().unwrap();
        (name.trim_end_matches(".gz").replace('+', "/"), unpack(&format!("{SITE_2}/state/{name}")))
    };
    let mut site = Site::at_the_cut(SITE_2);
    site.restart_on(fs::read_dir(format!("{SITE_2}/state")).unwrap().map(unpacked).collect());
    let site = assert_ends_as_released(site);
    assert_eq!(history_of(&site), String::from_utf8(unpack(&format!("{SITE_2}/history.txt.gz"))).unwrap());
}

#[test]
fn format_1_carries_on_with_its_windows_holds_timers_script_state_and_backlog() {
    let mut world = world("after");
    world.medium.swap(format_1(FOLDER), Fault::PowerCut);
    world.crash(Fault::PowerCut, Span::seconds(CUT + 2));
    world.poll().unwrap();
    assert_eq!(
        world.gateway.counters().map(|counters| (counters.accepted, counters.held)),
        Some((2 * CUT as u64 - 1, 1))
    );

    world.connect_sink(0, true).and_then(|()| world.run_for(Span::SECOND)).unwrap();
    let backlog = totals(&world.upstreams[0].records, "minute", "n", |window| text(&window["key"]));
    assert_eq!(Vec::from_iter(backlog.into_values()), [(60, 1770.0); 2]);

    // Two repeats, and then the rest of the second minute.
    report(&mut world, CUT - 2);
    report_in_time(&mut world, CUT..120);
    world.run_for(Span::HOUR * 2).unwrap();
    let records = &world.upstreams[0].records;
    for (rule, times) in [("minute", 2), ("sliding", 4), ("session", 2), ("site", 2)] {
        assert_eq!(total(records, rule, "n"), (120 * times, 7140.0 * times as f64), "{rule}");
    }
    let is_second_minute = |own: &&Value| own["rule"] == "minute" && own["key"] == "a" && own["start"] == T0 + 60_000;
    let window = final_windows(records).into_iter().find(is_second_minute).unwrap();
    let figure = |name| window["fields"]["n"][name].as_f64().unwrap();
    let exact = ["count", "min", "max", "first", "last", "distinct", "increase"].map(figure);
    assert_eq!(exact, [60.0, 60.0, 119.0, 60.0, 119.0, 60.0, 60.0]);
    assert!((figure("stddev") - 305_f64.sqrt()).abs() < 1e-9 && (figure("p50") - 89.5).abs() < 2.0, "{window}");
    assert_eq!(window["labels"], json!({ "site": "north" }));

    let data =
        |rule| Vec::from_iter(of_type(records, "data").filter(|own| own["rule"] == rule).map(|own| &own["data"]));
    assert_eq!(data("count"), [&json!({ "count": 120, "first": 0.0, "values": 120, "entries": 2 }); 2]);
    assert_eq!(Vec::from_iter(data("batch").iter().map(|batch| int(&batch["count"]))), [120; 2]);
    assert_eq!(events(records), ["a offline", "b offline"]);
}

fn parse_lines(lines: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(lines).into_iter().map(Result::unwrap).collect()
}

/// Runs the site to its end, and expects the records that the fixture's program sent from the same state.
fn assert_ends_as_released(mut site: Site) -> Site {
    site.finish();
    for (upstream, sink) in site.world.upstreams.iter().zip(["cloud", "strict"]) {
        let released = parse_lines(&unpack(&format!("{}/{sink}.jsonl.gz", site.folder)));
        let sent = parse_lines(&upstream.lines());
        for (sent, released) in sent.iter().zip(&released) {
            // After a crash, the numbers of new records jump by a million.
            let id = |record: &Value| {
                text(&record["id"])
                    .split_once('-')
                    .map(|(store, number)| (store.to_owned(), number.parse::<u64>().unwrap() % 1_000_000))
            };
            assert_eq!(id(sent), id(released));
            let mut sent = sent.clone();
            sent["id"] = released["id"].clone();
            assert_eq!(&sent, released);
        }
        assert_eq!(sent.len(), released.len());
    }
    site
}

fn site_on_format_1() -> Site {
    let mut site = Site::at_the_cut(SITE_1);
    site.restart_on(format_1(SITE_1));
    site
}

#[test]
fn format_1_goes_on_to_the_same_records_as_under_the_program_that_wrote_it() {
    assert_ends_as_released(site_on_format_1());
}

/// Starts on the file of format 1, and has the fault strike after so many calls to the disk. Absent if the start is
/// over by then.
fn interrupt_migration(fault: Fault, calls: u32) -> Option<Site> {
    let mut site = site_on_format_1();
    site.world.medium.state().coming = Some((calls, fault));
    site.world.poll().unwrap();

    let mut medium = site.world.medium.state();
    if medium.coming.take().is_some() {
        return None;
    }
    medium.is_full = false;
    // The disk loses its cache, but the boot stays the same, so that the records can be compared.
    medium.revive();
    drop(medium);
    site.world.crash(Fault::Kill, Span::ZERO);
    Some(site)
}

#[test]
fn a_migration_that_is_interrupted_anywhere_loses_nothing() {
    const FAULTS: [Fault; 4] = [Fault::PowerCut, Fault::Full, Fault::Kill, Fault::Error];
    let mut site = site_on_format_1();
    site.world.medium.state().coming = Some((u32::MAX, Fault::Kill));
    site.world.poll().unwrap();
    let all_calls = u32::MAX - site.world.medium.state().coming.unwrap().0;

    let runs = std::env::var("INTERRUPTIONS").map_or(24, |runs| runs.parse().unwrap());
    for (run, fault) in (0..runs).zip(FAULTS.into_iter().cycle()) {
        let calls = all_calls * run / runs;
        println!("{fault:?} after {calls} of {all_calls} calls");
        assert_ends_as_released(interrupt_migration(fault, calls).unwrap());
    }
}

#[test]
fn a_file_of_format_1_with_a_flipped_bit_migrates_whole() {
    let mut chance = fastrand::Rng::with_seed(1);
    let mut repairs = 0;
    for _ in 0..6 {
        let mut image = format_1(SITE_1);
        let file = image.get_mut("state.redb").unwrap();
        let records = Vec::from_iter(memchr::memmem::find_iter(file, b"\"rule\""));
        file[chance.choice(records).unwrap()] ^= 1;
        let mut site = Site::at_the_cut(SITE_1);
        site.restart_on(image);
        site.finish();
        let mut sent = parse_lines(&site.world.upstreams[site::CLOUD].lines());
        repairs += sent.extract_if(.., |record| record["data"]["state"] == "damage_repaired").count();
        assert_eq!(sent.len(), parse_lines(&unpack(&format!("{SITE_1}/cloud.jsonl.gz"))).len());
    }
    assert!(repairs > 0);
}

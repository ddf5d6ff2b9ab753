//! A card that changes what it was given, one story at a time.

use serde_json::{Value, json};
use tidegate::gateway::Tuning;
use tidegate::time::Span;

use crate::common::*;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::world::World;

const CONFIGURATION: &str = r#"
source = [{ name = "in", type = "mqtt_listener", topics = ["{site}/{device}"], time = { field = "ts" }, clock = { mode = "device" } }]
window = [
    { name = "minute", type = "tumbling", size = "1m", aggregates = ["count", "sum"] },
    { name = "hour", type = "tumbling", size = "1h", early = "10m", aggregates = ["count", "sum", "increase"] },
    { name = "site", type = "tumbling", size = "1h", group_by = "{site}", aggregates = ["count", "sum"] },
]
sink = [{ name = "up", type = "mqtt", url = "mqtt://up" }]
"#;
const DEVICES: i64 = 100;

impl World {
    fn damaged_site() -> World {
        let mut world = World::new(CONFIGURATION, vec![Sender::new(0, Some("hub"), false, 1000)], Tuning::default(), 1);
        world.run_for(Span::SECOND).unwrap();
        world
    }

    /// Every device sends the number of each of these minutes.
    fn report_minutes(&mut self, minutes: std::ops::Range<i64>) {
        for minute in minutes {
            let time = T0 + minute * 60_000 + 20_000;
            self.pass(Span(time - self.machine.now.get().wall.0));
            for device in 0..DEVICES {
                self.senders[0].publish(&format!("north/d{device}"), json!({ "ts": time, "n": minute }).to_string());
            }
            self.run_for(Span::seconds(2)).unwrap();
        }
    }

    fn restart_after(&mut self, file: &str, damage: impl Fn(&mut Vec<u8>)) {
        self.crash(Fault::PowerCut, Span::ZERO);
        let name = self.medium.image().into_keys().find(|name| name.starts_with(file)).unwrap();
        self.medium.state().damage(&name, damage);
        self.poll().unwrap();
    }

    fn records_in_the_end(&mut self) -> Vec<Value> {
        self.pass(Span::HOUR * 2);
        self.connect_sink(0, true).and_then(|()| self.run_for(Span::MINUTE)).unwrap();
        self.upstreams[0].records.clone()
    }
}

fn damage_events(records: &[Value]) -> Vec<&Value> {
    records.iter().map(|record| &record["data"]).filter(|data| data["file"].is_string()).collect()
}

fn assert_all_windows(records: &[Value], minutes: i64) {
    let all = (DEVICES * minutes, (DEVICES * minutes * (minutes - 1) / 2) as f64);
    assert_eq!(["minute", "hour", "site"].map(|rule| total(records, rule, "n")), [all; 3]);
}

#[test]
fn a_flipped_bit_in_a_backlog_of_5000_records_costs_none() {
    let mut world = World::damaged_site();
    world.report_minutes(0..50);
    world.gateway.close().unwrap();
    world.restart_after("outbox/", |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 4;
    });
    let records = world.records_in_the_end();
    assert_all_windows(&records, 50);
    assert_eq!(Vec::from_iter(damage_events(&records).iter().map(|data| text(&data["state"]))), ["damage_repaired"]);
}

#[test]
fn an_erased_page_of_the_backlog_costs_its_blocks_and_is_reported_and_kept() {
    for page in [0, 2] {
        let mut world = World::damaged_site();
        world.report_minutes(0..50);
        world.gateway.close().unwrap();
        world.restart_after("outbox/", |bytes| bytes[page * 4096..][..4096].fill(0));
        let records = world.records_in_the_end();
        assert!((3000..5000).contains(&total(&records, "minute", "n").0));
        let kept = &world.medium.image()[&text(&damage_events(&records)[0]["kept_as"])];
        assert_eq!(kept[page * 4096..][..4096], [0; 4096]);
        assert!(
            world.gateway.damage(world.machine.now.get().wall).unwrap()[0]
                .lost
                .as_ref()
                .unwrap()
                .contains("undelivered records")
        );
    }
}

#[test]
fn a_missing_file_of_the_backlog_is_reported() {
    let mut world = World::damaged_site();
    world.report_minutes(0..3);
    world.gateway.close().unwrap();
    let mut image = world.medium.image();
    image.retain(|name, _| !name.starts_with("outbox/"));
    world.medium.swap(image, Fault::Kill);
    world.crash(Fault::Kill, Span::ZERO);
    assert!(text(&damage_events(&world.records_in_the_end())[0]["lost"]).contains("whose file is gone"));
}

#[test]
fn lost_state_is_rebuilt_from_the_history_and_the_log() {
    let erase_device = |bytes: &mut Vec<u8>| {
        for at in Vec::from_iter(memchr::memmem::find_iter(bytes, b"d42\xFF")) {
            bytes[at / 4096 * 4096..][..4096].fill(0);
        }
    };
    let erase_all = |bytes: &mut Vec<u8>| bytes.fill(0);
    for damage in [erase_device, erase_all, Vec::clear] {
        let mut world = World::damaged_site();
        world.connect_sink(0, true).unwrap();
        world.report_minutes(0..25);
        world.crash(Fault::Kill, Span::ZERO);
        world.poll().and_then(|_| world.connect_sink(0, true)).unwrap();
        world.report_minutes(25..30);
        let mut damaged = world.medium.image()["state.redb"].clone();
        damage(&mut damaged);
        world.restart_after("state.redb", damage);
        world.report_minutes(30..40);

        let records = world.records_in_the_end();
        // The group starts a new epoch, which is right since it had sent nothing.
        assert_all_windows(&records, 40);
        assert!(
            final_windows(&records)
                .iter()
                .all(|window| window["rule"] != "hour" || window["fields"]["n"]["increase"] == 39.0)
        );
        let event = damage_events(&records)[0];
        assert!(text(&event["lost"]).contains("open windows back"), "{event}");
        assert!(world.medium.image()[&text(&event["kept_as"])] == damaged);
    }
}

#[test]
fn a_flipped_bit_anywhere_in_the_header_of_the_database_loses_nothing() {
    for at in (0..320).step_by(7).chain([9]) {
        let mut world = World::damaged_site();
        world.report_minutes(0..1);
        world.crash(Fault::Kill, Span::ZERO);
        world.report_minutes(1..2);
        world.restart_after("state.redb", |bytes| bytes[at] ^= 1);
        assert_all_windows(&world.records_in_the_end(), 2);
    }
}

#[test]
fn an_erased_last_commit_is_reported_and_no_id_is_used_again() {
    for erased in [0, 0xFF, 0x55] {
        let mut world = World::damaged_site();
        world.connect_sink(0, true).unwrap();
        world.report_minutes(0..2);
        let before = world.medium.image()["log"].clone();
        world.report_minutes(2..3);
        world.restart_after("log", |bytes| {
            bytes
                .chunks_mut(4096)
                .zip(before.chunks(4096))
                .filter(|(page, old)| page != old)
                .for_each(|(page, _)| page.fill(erased));
        });
        world.report_minutes(3..5);
        // The upstream checks that no id has two contents.
        let records = world.records_in_the_end();
        // A window that a lost commit had sent goes out again, so only the long ones are added up.
        let hours = Vec::from_iter(records.iter().filter(|record| record["rule"] == "hour").cloned());
        assert_eq!(total(&hours, "hour", "n").0, 4 * DEVICES);
        // The last pattern is that of a page that was never written, which leaves no trace.
        assert_eq!(damage_events(&records).len(), usize::from(erased != 0x55));
    }
}

#[test]
fn a_log_that_is_gone_or_cut_short_is_reported() {
    for length in [0, 8192] {
        let mut world = World::damaged_site();
        world.report_minutes(0..4);
        world.restart_after("log", |bytes| bytes.truncate(length));
        assert_eq!(damage_events(&world.records_in_the_end())[0]["file"], "log");
    }
}

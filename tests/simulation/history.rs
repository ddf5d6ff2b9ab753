//! What the history keeps, in how much room, and for how long; and a backup of it all.

use serde_json::json;
use tidegate::gateway::{Event, Tuning};
use tidegate::storage::history::{Entry, Selection};
use tidegate::storage::redb::backup::write_backup;
use tidegate::storage::{Disk, StateError};
use tidegate::time::{EventTime, Span};

use crate::common::*;
use crate::medium::{Fault, Medium};
use crate::world::World;

fn world(more: &str) -> World {
    let configuration = r#"
source = [
    { name = "in", type = "serial", path = "/dev/x", device = "{id}", labels = ["site"], time = { field = "ts" }, clock = { mode = "device" } },
    { name = "bare", type = "serial", path = "/dev/y", format = "value" },
]
window = [{ name = "w", type = "tumbling", size = "1m" }]
sink = [{ name = "up", type = "mqtt", url = "mqtt://up" }]
"#;
    let mut world = World::new(&[configuration, more].concat(), Vec::new(), Tuning::default(), 1);
    world.poll().unwrap();
    world
}

impl World {
    /// Each device reports two slowly moving fields, so many times, with a little jitter.
    fn wander(&mut self, devices: usize, every: Span, times: usize) {
        let mut chance = fastrand::Rng::with_seed(self.machine.now.get().wall.0.cast_unsigned());
        let mut values = vec![(2150, 453); devices];
        for _ in 0..times {
            self.pass(every);
            let now = self.machine.now.get().wall.0;
            let lines = values.iter_mut().enumerate().map(|(device, (temp, hum))| {
(*temp, *hum) = (*temp + chance.i32(-5..=5), *hum + chance.i32(-2..=2));
let (temp, hum) = (f64::from(*temp) / 100.0, f64::from(*hum) / 10.0);
json!({ "id": format!("sensor-{device}"), "site": "north", "ts": now - chance.i64(0..40), "temp": temp, "hum": hum }).to_string() + "\n"
});
            self.tell(Event::Bytes { source: 0, peer: String::new(), bytes: String::from_iter(lines).into() }).unwrap();
        }
    }

    fn stop_and_start(&mut self) {
        self.gateway.close().unwrap();
        self.crash(Fault::Kill, Span::ZERO);
        self.poll().unwrap();
    }

    fn bytes_in(&self, folder: &str) -> u64 {
        self.medium.list(folder).unwrap().iter().map(|(_, bytes)| bytes.next_multiple_of(4096)).sum()
    }
}

#[test]
fn two_slowly_moving_fields_take_under_8_bytes_and_the_backlog_a_fifth_of_its_json() {
    for (devices, every, times) in [(20, Span::SECOND, 3000), (3, Span::MINUTE, 4000), (1000, Span::MINUTE * 15, 40)] {
        let mut world = world("");
        for _ in 0..10 {
            world.wander(devices, every, times / 10);
            world.stop_and_start();
        }
        let readings = (devices * times) as u64;
        assert_eq!(world.gateway.history_reach().unwrap().readings, readings);
        assert!(world.bytes_in("history") <= 8 * readings, "{} bytes for {readings}", world.bytes_in("history"));
        let stored = world.bytes_in("outbox");
        world.connect_sink(0, true).and_then(|()| world.run_for(Span::MINUTE * 5)).unwrap();
        assert!(
            stored * 5 <= world.upstreams[0].lines().len() as u64,
            "{stored} of {}",
            world.upstreams[0].lines().len()
        );
    }
}

#[test]
fn a_selection_gives_its_readings_in_the_order_of_time_whatever_order_they_came_in() {
    let mut world = world("");
    let mut chance = fastrand::Rng::with_seed(1);
    let mut sent = Vec::new();
    for round in 0..6 {
        let batch = Vec::from_iter(
            (0..8000).map(|n| (T0 - chance.i64(0..4000), format!("d{}", chance.u8(..9)), round * 8000 + n)),
        );
        let lines = batch
            .iter()
            .map(|(ts, id, n)| json!({ "id": id, "ts": ts, "n": n, "noise": chance.f64() }).to_string() + "\n");
        world.tell(Event::Bytes { source: 0, peer: String::new(), bytes: String::from_iter(lines).into() }).unwrap();
        world.gateway.commit_now().unwrap();
        sent.extend(batch);
        if round < 5 {
            world.stop_and_start();
        }
    }
    sent.sort();
    for (device, times) in
        [(None, i64::MIN..i64::MAX), (Some("d4"), i64::MIN..i64::MAX), (Some("d8"), T0 - 2000..T0 - 1500)]
    {
        let found = world.history(Selection {
            device: device.map(Into::into),
            times: EventTime(times.start)..EventTime(times.end),
            ..Selection::default()
        });
        assert!(found.is_sorted_by_key(|entry| entry.placing.time));
        let mut found = Vec::from_iter(found.into_iter().map(|entry| {
            (entry.placing.time.0, entry.reading.device.clone(), entry.reading.number("n").unwrap() as i32)
        }));
        found.sort();
        assert!(
            found
                .iter()
                .eq(sent.iter().filter(|(ts, id, _)| times.contains(ts) && device.is_none_or(|device| device == id)))
        );
    }
}

#[test]
fn the_oldest_goes_first_by_age_or_by_size_and_a_step_of_the_clock_deletes_nothing() {
    let mut world = world("history = { keep = \"2h\" }");
    world.wander(2, Span::MINUTE, 300);
    let kept = world.history(Selection::default());
    assert!(
        (240..=280).contains(&kept.len()) && kept[kept.len() - 1].placing.time.0 > T0 + 299 * 60_000,
        "{}",
        kept.len()
    );
    world.change_clock(|now| now.wall = now.wall + Span::DAY * 400);
    world.run_for(Span::seconds(20)).unwrap();
    assert!(world.history(Selection::default()).len() >= 238);
    world.pass(Span::HOUR * 2);
    world.run_for(Span::seconds(20)).unwrap();
    assert_eq!((world.history(Selection::default()).len(), world.bytes_in("history")), (0, 0));

    let mut world = self::world("history = { max_size = \"64KiB\" }");
    world.wander(10, Span::SECOND, 6000);
    let kept = world.history(Selection::default());
    assert!((48 << 10..=64 << 10).contains(&world.bytes_in("history")) && kept.len() > 5000, "{}", kept.len());
    assert!(kept[0].placing.time.0 > T0 + (5999 - kept.len() as i64 / 10) * 1000);
}

#[test]
fn the_history_gives_way_on_a_full_disk_and_can_be_turned_off() {
    let mut world = world("");
    world.wander(2, Span::SECOND, 10);
    world.stop_and_start();
    assert!(world.bytes_in("history") > 0);
    world.medium.state().is_full = true;
    world.run_for(Span::seconds(20)).unwrap();
    assert_eq!(world.bytes_in("history"), 0);

    let mut world = self::world("history = { keep = \"0s\" }");
    world.wander(2, Span::SECOND, 10);
    world.stop_and_start();
    assert!(world.gateway.history_reach().is_none() && world.bytes_in("history") == 0);
}

#[test]
fn times_from_a_gateway_without_the_time_are_corrected_once_it_has_it() {
    let mut world = world("");
    world.change_clock(|now| (now.wall, now.synced) = (now.wall - Span::DAY * 9, false));
    world.tell(Event::Bytes { source: 1, peer: String::new(), bytes: b"1\n".into() }).unwrap();
    world.stop_and_start();
    assert!(world.history(Selection::default())[0].placing.unsynced_period.is_some());
    world.change_clock(|now| (now.wall, now.synced) = (now.wall + Span::DAY * 9, true));
    world.poll().unwrap();
    let found = world.history(Selection { times: EventTime(T0)..EventTime(T0 + 1), ..Selection::default() });
    assert_eq!(Vec::from_iter(found.iter().map(|entry| entry.placing.unsynced_period)), [None]);
}

#[test]
fn a_start_after_a_kill_reads_neither_the_backlog_nor_the_history() {
    let mut world = world("");
    world.wander(200, Span::MINUTE, 300);
    world.stop_and_start();
    world.crash(Fault::Kill, Span::ZERO);
    world.medium.state().bytes_read.clear();
    world.poll().unwrap();
    let read_in = |folder: &str| {
        world
            .medium
            .state()
            .bytes_read
            .iter()
            .filter(|(name, _)| name.starts_with(folder))
            .map(|(_, bytes)| *bytes)
            .sum::<usize>()
    };
    assert!(world.bytes_in("outbox") > 1 << 20 && read_in("outbox/") < 30_000 && read_in("history/") == 0);
}

#[test]
fn a_revision_after_a_restore_wins_over_those_before_it() {
    let mut world = world("");
    world.wander(1, Span::seconds(20), 100);
    let mut backup = world.gateway.begin_backup().unwrap();
    let copy = Medium::new(0);
    write_backup::<StateError>(copy.create("state.redb").unwrap(), || world.gateway.next_backup_piece(&mut backup))
        .unwrap();
    let long_ago = world.machine.now.get().wall - Span::MINUTE * 20;
    let mut highest = 0;
    for uploads in [5, 3, 1] {
        for temp in 0..uploads {
            let line = json!({ "id": "sensor-0", "ts": long_ago, "temp": temp }).to_string() + "\n";
            world.tell(Event::Bytes { source: 0, peer: String::new(), bytes: line.into() }).unwrap();
            world.wander(1, Span::SECOND, 1);
            world.connect_sink(0, true).and_then(|()| world.run_for(Span::seconds(10))).unwrap();
            let revised = world.upstreams[0].records.iter().rfind(|record| record["pane"] == "late").unwrap();
            assert!(int(&revised["revision"]) > highest, "{revised}");
            highest = int(&revised["revision"]);
        }
        world.gateway.close().unwrap();
        let mut image = world.medium.image();
        image.extend(copy.image());
        let now = world.machine.now.get().wall;
        world = self::world("");
        world.pass(now - world.machine.now.get().wall);
        world.medium.swap(image, Fault::Kill);
        world.crash(Fault::PowerCut, Span::ZERO);
        world.poll().unwrap();
        world.wander(1, Span::SECOND, 1);
    }
}

#[test]
fn a_backup_under_load_restores_the_moment_at_which_it_began() {
    let in_one_order = |mut entries: Vec<Entry>| {
        entries.sort_by_key(|entry| (entry.placing.time, entry.reading.device.clone()));
        entries
    };
    let mut world = world("");
    world.wander(300, Span::seconds(20), 100);
    let (counters, history) = (world.gateway.counters().unwrap(), in_one_order(world.history(Selection::default())));
    let mut backup = world.gateway.begin_backup().unwrap();
    assert!(world.gateway.begin_backup().is_err());
    world.connect_sink(0, true).unwrap();
    let copy = Medium::new(0);
    let next_piece = || {
        world.wander(300, Span::seconds(20), 10);
        world.run_for(Span::SECOND).unwrap();
        world.gateway.next_backup_piece(&mut backup)
    };
    write_backup::<StateError>(copy.create("state.redb").unwrap(), next_piece).unwrap();
    world.gateway.close().unwrap();

    // The file goes into a directory that has gone on, and the first start is cut short.
    for calls in [10, 60, 90, 120, 150, u32::MAX] {
        let mut image = world.medium.image();
        image.extend(copy.image());
        let mut restored = self::world("");
        restored.pass(world.machine.now.get().wall - restored.machine.now.get().wall);
        restored.medium.swap(image, Fault::Kill);
        restored.crash(Fault::PowerCut, Span::ZERO);
        restored.medium.state().coming = Some((calls, Fault::PowerCut));
        restored.poll().unwrap();
        restored.medium.state().coming = None;
        restored.crash(Fault::PowerCut, Span::ZERO);
        restored.connect_sink(0, true).and_then(|()| restored.run_for(Span::MINUTE * 5)).unwrap();
        assert!(in_one_order(restored.history(Selection::default())) == history, "after {calls} calls");
        assert_eq!(restored.gateway.counters().unwrap().accepted, counters.accepted);
        let records = &restored.upstreams[0].records;
        assert_eq!(
            final_windows(records).iter().map(|window| int(&window["fields"]["temp"]["count"])).sum::<i64>(),
            30_000
        );
        assert!(events(records).iter().all(|event| !event.starts_with("disk")));
    }
}

//! Outages, a full outbox, changed sinks and a gateway that boots without the time, one story at a time.

use serde_json::Value;
use tidegate::gateway::{ConnectionId, Delivery, Event, Packet, Peer, Publish, RecordSelector, Tuning};
use tidegate::storage::history::Selection;
use tidegate::time::Span;

use crate::common::*;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::upstream::Upstream;
use crate::world::World;

const HOURS_BEHIND: Span = Span(5 * Span::HOUR.0 + 1234);

fn configuration(sinks: &[&str], more: &str) -> String {
    let sinks = sinks.iter().map(|sink| format!("[[sink]]\ntype = \"mqtt\"\nurl = \"mqtt://up\"\n{sink}\n"));
    r#"
    source = [
        { name = "air", type = "mqtt_listener", topics = ["{device}"], format = "value", field = "n" },
        { name = "wire", type = "serial", path = "/dev/x", format = "value", field = "n" },
    ]
    window = [{ name = "w", type = "tumbling", size = "10s", aggregates = ["count", "sum"] }]
    "#
    .to_owned()
        + more
        + &sinks.collect::<String>()
}

fn world(sinks: &[&str], more: &str) -> World {
    World::new(&configuration(sinks, more), vec![Sender::new(0, Some("device"), false, 1000)], Tuning::default(), 1)
}

const A: &str = "name = \"a\"";
const B: &str = "name = \"b\"";
const SMALL: &str = "gateway = { outbox_limit = \"16KiB\" }\n";

impl World {
    /// So many devices each send a 1, and their windows close.
    fn round(&mut self, devices: usize) {
        (0..devices).for_each(|device| self.senders[0].publish(&format!("d{device}"), "1".into()));
        self.run_for(Span::seconds(20)).unwrap();
    }

    fn drain(&mut self, sink: usize) -> &[Value] {
        self.connect_sink(sink, true).and_then(|()| self.run_for(Span::seconds(40))).unwrap();
        &self.upstreams[sink].records
    }

    fn reconfigure(&mut self, sinks: &[&str]) {
        self.plan = tidegate::config::parse(&configuration(sinks, "")).unwrap();
        self.upstreams = Upstream::all_of(&self.plan);
        self.crash(Fault::Kill, Span::ZERO);
    }

    fn print(&mut self, line: &str) {
        self.tell(Event::Bytes { source: 1, peer: String::new(), bytes: line.into() }).unwrap();
    }
}

#[test]
fn a_dead_sink_holds_up_no_other() {
    let mut world = world(&[A, B], "");
    world.round(2000);
    assert_eq!((total(world.drain(1), "w", "n").0, world.upstreams[0].records.len()), (2000, 0));
    assert_eq!(total(world.drain(0), "w", "n").0, 2000);
}

#[test]
fn a_full_outbox_warns_then_pauses_intake_and_what_cannot_wait_still_raises_alarms_and_counts_later() {
    let alarm =
        "function = [{ name = \"hot\", type = \"threshold\", field = \"n\", above = 5, sources = [\"wire\"] }]\n";
    let mut world = world(&[A, "name = \"local\"\ntypes = [\"event\"]"], &[SMALL, alarm].concat());
    world.connect_sink(1, true).unwrap();
    (0..16).for_each(|_| world.round(10));
    assert!(!world.senders[0].is_done());
    world.print("5\n6\n7");
    assert_eq!(events(world.drain(1)), ["outbox outbox_filling", "outbox outbox_full", "wire raised"]);
    world.drain(0);
    world.print("00\n8\n");
    let records = world.drain(0).to_vec();
    assert_eq!(events(&records)[3..5], ["outbox readings_withheld", "outbox outbox_drained"]);
    assert_eq!((total(&records, "w", "n"), world.gateway.counters().unwrap().rejected), ((164, 879.0), 0));
    let kept = world.history(Selection { source: Some("wire".into()), ..Selection::default() });
    assert_eq!(Vec::from_iter(kept.iter().filter_map(|entry| entry.reading.number("n"))), [5.0, 6.0, 700.0, 8.0]);
}

#[test]
fn events_have_a_bounded_room_beyond_the_limit() {
    let alarm = "function = [{ name = \"hot\", type = \"threshold\", field = \"n\", above = 5 }]\n";
    let mut world = world(&[A], &[SMALL, alarm].concat());
    world.poll().unwrap();
    (0..200).for_each(|_| world.print(&"9\n1\n".repeat(50)));
    world.run_for(Span::seconds(11)).unwrap();
    let counters = world.gateway.counters().unwrap();
    assert!(counters.rejected > 5000 && counters.accepted + counters.rejected == 20_000, "{counters}");
    assert!((1 << 20..1_100_000).contains(&world.gateway.backlog(0).unwrap().bytes));
}

#[test]
fn a_pause_never_makes_a_reading_of_a_piece_of_a_line() {
    let mut world = world(&[A], SMALL);
    world.round(1);
    world.print("12");
    world.medium.state().is_full = true;
    world.round(1);
    world.print("34\n5");
    world.medium.state().is_full = false;
    world.run_for(Span::seconds(10)).unwrap();
    for byte in ["6\n", "1", "0", "0", "0\n"] {
        world.print(byte);
        world.run_for(Span::seconds(11)).unwrap();
    }
    let found = total(world.drain(0), "w", "n");
    // The pieces are "12", which the fault cuts off, "34" and "56".
    assert_eq!((found, world.gateway.counters().unwrap().rejected), ((3, 1002.0), 3));
}

#[test]
fn a_failed_read_in_the_middle_of_a_backlog_skips_no_record() {
    for calls in 0..25 {
        let mut world = world(&[A], "");
        world.round(60);
        world.crash(Fault::Kill, Span::ZERO);
        world.poll().unwrap();
        world.medium.state().coming = Some((calls, Fault::Error));
        assert_eq!(total(world.drain(0), "w", "n").0, 60, "after {calls} calls");
    }
}

#[test]
fn what_a_replaced_connection_had_sent_at_qos_0_counts() {
    let mut world = world(&[A], "");
    world.poll().unwrap();
    let peer = Peer {
        source: 0,
        client: Some("twice".into()),
        starts_clean: true,
        is_persistent: false,
        expiry: None,
        window: None,
    };
    [1000, 1001].into_iter().try_for_each(|link| world.tell(Event::Opened(ConnectionId(link), peer.clone()))).unwrap();
    let delivery = Delivery::AtMostOnce;
    let publish = Publish { topic: "a".into(), payload: "1".into(), defect: None, retained: false, delivery };
    world.tell(Event::Packets(ConnectionId(1000), vec![Packet::Publish(publish)])).unwrap();
    assert_eq!(total(world.drain(0), "w", "n").0, 1);
}

#[test]
fn a_sink_may_drop_its_oldest_records_instead_and_says_how_many() {
    let mut world = world(&["name = \"a\"\nwhen_full = \"drop_oldest\"", B], SMALL);
    world.connect_sink(1, true).unwrap();
    (0..60).for_each(|_| world.round(10));
    assert!(world.senders[0].is_done());
    let (kept, all) = (world.drain(0).to_vec(), world.drain(1).to_vec());
    let dropped: i64 = kept
        .iter()
        .filter(|record| record["data"]["state"] == "records_dropped")
        .map(|event| int(&event["data"]["records"]))
        .sum();
    let windows = |records: &[Value]| Vec::from_iter(of_type(records, "window").cloned());
    assert!(dropped > 400 && windows(&all).ends_with(&windows(&kept)));
    assert_eq!((kept.len() as i64 + dropped, total(&all, "w", "n").0), (all.len() as i64, 600));
}

#[test]
fn a_removed_sink_keeps_its_backlog_gets_nothing_new_and_holds_nothing_back() {
    let mut world = world(&[A], "");
    world.round(3);
    world.reconfigure(&[B]);
    world.round(5);
    assert_eq!(total(world.drain(0), "w", "n").0, 5);
    world.reconfigure(&[B, A]);
    world.round(1);
    assert_eq!((total(world.drain(0), "w", "n").0, total(world.drain(1), "w", "n").0), (1, 4));
}

#[test]
fn a_refused_record_is_set_aside_and_reported_once_even_if_that_commit_is_lost() {
    let mut world = world(&[A], "");
    world.round(3);
    for fault in [Some((0, Fault::PowerCut)), None] {
        world.poll().and_then(|_| world.connect_sink(0, true)).unwrap();
        world.medium.state().coming = fault;
        assert_eq!(world.refuse_oldest(0), 1);
        world.crash(Fault::PowerCut, Span::ZERO);
    }
    let records = world.drain(0);
    assert_eq!((total(records, "w", "n").0, events(records)), (2, vec!["a record_set_aside".into()]));
}

#[test]
fn on_a_full_disk_nothing_is_acknowledged_the_backlog_drains_and_intake_resumes() {
    let mut world = world(&[A], "");
    world.round(5);
    world.medium.state().is_full = true;
    world.print("100\n");
    world.round(2);
    assert_eq!(total(world.drain(0), "w", "n").0, 5);
    assert!(!world.senders[0].is_done());
    world.medium.state().is_full = false;
    let records = world.drain(0).to_vec();
    assert_eq!((total(&records, "w", "n"), world.gateway.counters().unwrap().rejected), ((7, 7.0), 1));
    assert_eq!(events(&records), ["disk disk_recovered"]);
}

#[test]
fn what_a_source_refuses_while_the_disk_is_full_is_counted_afterwards() {
    let mut world = world(&[A], "");
    world.round(1);
    world.medium.state().is_full = true;
    world.round(1);
    world.tell(Event::Refused { source: 1, topic: None, payload: Vec::new(), reason: "a fragment".into() }).unwrap();
    world.medium.state().is_full = false;
    world.drain(0);
    assert_eq!(world.gateway.counters().unwrap().rejected, 1);
}

#[test]
fn a_reload_that_takes_a_listeners_stamps_away_ends_its_connections() {
    let plan = |time: &str| format!("source = [{{ name = \"air\", type = \"mqtt_listener\"{time} }}]");
    let mut world = World::new(&plan(", time = { field = \"ts\" }"), Vec::new(), Tuning::default(), 1);
    world.run_for(Span::SECOND).unwrap();
    let mut kept = |time| world.gateway.reload(tidegate::config::parse(&plan(time)).unwrap()).unwrap().unwrap().sources;
    assert_eq!([kept(", time = { field = \"t\" }"), kept("")], [[Some(0)], [None]]);
}

#[test]
fn an_idle_gateway_does_not_touch_the_disk() {
    let mut world = world(&[A], "");
    world.round(5);
    world.drain(0);
    world.medium.state().coming = Some((0, Fault::Kill));
    world.run_for(Span::HOUR).unwrap();
    assert_eq!(world.medium.state().struck, None);
}

#[test]
fn a_device_that_reuses_one_packet_id_for_equal_values_loses_none_to_a_power_cut() {
    let mut world = world(&[A], "");
    for (link, duplicates) in [(ConnectionId(1000), &[false, false][..]), (ConnectionId(1001), &[true])] {
        let peer = Peer {
            source: 0,
            client: Some("tiny".into()),
            starts_clean: false,
            is_persistent: true,
            expiry: None,
            window: None,
        };
        world.poll().and_then(|_| world.tell(Event::Opened(link, peer))).unwrap();
        // The last was first sent into the dead connection.
        for &duplicate in duplicates {
            let delivery = Delivery::AtLeastOnce { id: 1, duplicate };
            let publish =
                Publish { topic: "tiny".into(), payload: "20".into(), defect: None, retained: false, delivery };
            world
                .tell(Event::Packets(link, vec![Packet::Publish(publish)]))
                .and_then(|()| world.run_for(Span::seconds(10)))
                .unwrap();
        }
        world.crash(Fault::PowerCut, Span::MINUTE);
    }
    assert_eq!(total(world.drain(0), "w", "n").0, 3);
}

/// A Pi boots hours behind with its uplink down. Its readings come at 0 s, 20 s and so on to 100 s.
fn booted_without_the_time(more: &str) -> World {
    let mut world = world(&[A], more);
    world.change_clock(|now| (now.wall, now.synced) = (now.wall - HOURS_BEHIND, false));
    world.poll().unwrap();
    (0..6).for_each(|_| world.round(1));
    world
}

fn set_the_clock(world: &mut World) {
    world.change_clock(|now| (now.wall, now.synced) = (now.wall + HOURS_BEHIND, true));
}

fn assert_true_times(records: &[Value], readings: i64) {
    assert!(records.iter().all(|record| record.get("unsynced").is_none() && int(&record["at"]) >= T0));
    let windows = final_windows(records);
    assert_eq!((windows.len() as i64, total(records, "w", "n").0), (readings, readings));
    for (window, truth) in windows.into_iter().zip((0..).map(|round| T0 + round * 20_000)) {
        assert_eq!(int(&window["start"]) % 10_000, 0);
        // A round can overrun by a second.
        assert!(int(&window["start"]) <= truth + 6000 && truth < int(&window["end"]), "{window} doesn't hold {truth}");
    }
}

#[test]
fn once_the_clock_is_set_upstream_gets_true_times_for_the_backlog_and_the_open_window() {
    let mut world = booted_without_the_time("");
    world.crash(Fault::Kill, Span::ZERO);
    world.senders[0].publish("d0", "1".into());
    world.run_for(Span::SECOND).unwrap();
    set_the_clock(&mut world);
    assert_true_times(world.drain(0), 7);
}

#[test]
fn a_sink_that_connects_first_waits_for_the_clock() {
    let mut world = booted_without_the_time("");
    assert!(world.drain(0).is_empty());
    set_the_clock(&mut world);
    assert_true_times(world.drain(0), 6);
}

#[test]
fn it_waits_a_minute_at_most_and_what_it_was_handed_is_taken_back_and_cut_again() {
    let mut world = booted_without_the_time("");
    world.drain(0);
    world.pass(Span::seconds(20));
    world.poll().and_then(|_| world.deliver(0, 3, false)).unwrap();
    set_the_clock(&mut world);
    world.poll().unwrap();
    world.gateway.commit_now().unwrap();
    world.crash(Fault::Kill, Span::ZERO);
    let (old, new): (Vec<_>, Vec<_>) = world.drain(0).iter().cloned().partition(|record| record["unsynced"] == true);
    assert_eq!((final_windows(&old).len(), total(&old, "w", "n").0), (6, 0));
    assert_true_times(&new, 6);
}

#[test]
fn events_do_not_wait_for_the_clock() {
    let mut world = booted_without_the_time("function = [{ name = \"q\", type = \"silence\", after = \"30s\" }]\n");
    assert_eq!((events(world.drain(0)), world.upstreams[0].records.len()), (vec!["d0 offline".into()], 1));
    set_the_clock(&mut world);
    assert_true_times(&world.drain(0)[1..], 6);
}

#[test]
fn times_from_before_a_reboot_cannot_be_known_and_keep_their_mark() {
    let mut world = booted_without_the_time("");
    world.crash(Fault::PowerCut, Span::ZERO);
    world.round(1);
    set_the_clock(&mut world);
    let marks: Vec<bool> = of_type(world.drain(0), "window").map(|window| window["unsynced"] == true).collect();
    assert_eq!(marks, [true, true, true, true, true, true, false]);
}

impl World {
    fn reload(&mut self, configuration: &str) {
        self.plan = tidegate::config::parse(configuration).unwrap();
        self.gateway.reload(self.plan.clone()).unwrap().unwrap();
        self.upstreams = Upstream::all_of(&self.plan);
    }

    fn waiting(&self, sink: &str) -> usize {
        let selector =
            RecordSelector { sink: sink.into(), is_dead_letter: false, before: self.gateway.outbox_sinks().unwrap().1 };
        self.gateway.waiting(&selector, 0).unwrap().items.len()
    }
}

#[test]
fn a_sink_that_takes_other_rules_still_gets_its_backlog_and_the_last_of_a_removed_rule() {
    let choosing =
        |rule: &str| configuration(&[&format!("{A}\nrules = [\"w\"]")], "").replace("\"w\"", &format!("{rule:?}"));
    for by_restart in [false, true] {
        let mut world = World::new(&choosing("old"), vec![Sender::new(0, Some("d"), false, 100)], Tuning::default(), 1);
        world.round(50);
        world.print("7\n");
        world.gateway.commit_now().unwrap();
        if by_restart {
            world.plan = tidegate::config::parse(&choosing("new")).unwrap();
        } else {
            world.reload(&choosing("new"));
        }
        world.crash(Fault::Kill, Span::ZERO);
        world.round(3);
        world.reload(&choosing("newer"));
        world.round(2);
        world.crash(Fault::PowerCut, Span::ZERO);
        let records = world.drain(0);
        assert_eq!(["old", "new", "newer"].map(|rule| total(records, rule, "n")), [(51, 57.0), (3, 3.0), (2, 2.0)]);
    }
}

#[test]
fn a_sink_that_returns_shows_the_backlog_that_it_left() {
    let mut world = world(&[A], "");
    world.round(50);
    let left = world.gateway.backlog(0).unwrap();
    world.reload(&configuration(&[B], ""));
    world.round(20);
    world.reload(&configuration(&[A], ""));
    let shown = world.gateway.backlog(0).unwrap();
    assert_eq!((shown.bytes, shown.oldest, world.waiting("a")), (left.bytes, left.oldest, 50));
    assert!(left.bytes > 5000);
}

#[test]
fn a_drop_takes_no_record_that_was_not_counted() {
    let mut world = world(&[&format!("{A}\ntypes = [\"reading\"]")], "");
    world.round(10);
    world.print("1\n2\n");
    let selector =
        RecordSelector { sink: "a".into(), is_dead_letter: false, before: world.gateway.outbox_sinks().unwrap().1 };
    assert_eq!((world.waiting("a"), world.gateway.drop_records(&selector, 0).unwrap().0), (10, 10));
    assert_eq!(world.drain(0).len(), 2);
}

#[test]
fn a_reload_leaves_the_end_of_a_changed_rule_to_later_steps() {
    let mut world = world(&[A], "");
    world.poll().unwrap();
    world.reload(&configuration(&[A], "").replace("10s", "1h"));
    world.round(900);
    world.reload(&configuration(&[A], "").replace("/dev/x", "/dev/y"));
    world.poll().unwrap();
    assert!(world.gateway.is_behind());
    world.run_for(Span::seconds(70)).unwrap();
    assert_eq!(total(world.drain(0), "w", "n").0, 900);
}

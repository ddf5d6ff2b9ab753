//! The `mqtt` source and sink against brokers that the tests play, in ways that a real one can't be made to on cue.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::common::text;
use crate::peer::*;
use crate::process::{Daemon, LISTENER, WINDOW};

fn broker() -> (TcpListener, String) {
    let broker = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("type = \"mqtt\"\nurl = \"mqtt://{}\"\n", broker.local_addr().unwrap());
    (broker, url)
}

/// A daemon whose sink has a window for each of these keys to deliver, in their order.
fn with_backlog(keys: &[&str], sink: &str) -> (Daemon, TcpListener) {
    let (broker, url) = broker();
    let daemon = Daemon::run(
        &[LISTENER, WINDOW, "[[sink]]\nname = \"out\"\ntype = \"stdout\"\n[[sink]]\nname = \"up\"\n", &url, sink]
            .concat(),
    );
    let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    for (key, count) in keys.iter().zip(1..) {
        device.publish(QOS_0, 0, key, "1");
        daemon.expect_total(count, count as f64);
    }
    (daemon, broker)
}

/// Serves connections until it has taken `count` records. `answer` gives a reason code, or none to hang up.
fn take(broker: &TcpListener, count: usize, mut answer: impl FnMut(&str) -> Option<u8>) -> Vec<String> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let mut peer = Peer::welcome(broker, false);
        while taken.len() < count
            && let Some(message) = peer.published()
            && let Some(code) = answer(&text(&message.record["key"]))
        {
            peer.acknowledge(&message, code);
            if code < 0x80 && !taken.contains(&message.topic) {
                taken.push(message.topic);
            }
        }
    }
    taken.iter().map(|topic| topic.replace("tidegate/g/", "")).collect()
}

#[test]
fn a_broker_that_stops_answering_is_left_and_the_records_go_out_on_the_next_connection() {
    let (_daemon, broker) = with_backlog(&["a/b", "c"], "keep_alive = \"1s\"");
    let _half_open = Peer::welcome(&broker, false);
    assert_eq!(take(&broker, 2, |_| Some(0x10)), ["window/w/a%2Fb", "window/w/c"]);
}

#[test]
fn a_refusal_by_access_rules_pauses_the_sink_and_discards_nothing() {
    let (daemon, broker) = with_backlog(&["a", "b"], "");
    let mut codes = std::iter::repeat_n(0x87, 6);
    assert_eq!(take(&broker, 2, |_| codes.next().or(Some(0))), ["window/w/a", "window/w/b"]);
    daemon.logged("don't authorise it to publish");
}

#[test]
fn a_record_that_the_broker_will_never_take_is_set_aside_whether_it_says_so_or_hangs_up() {
    for refusal in [Some(0x95), None] {
        let (mut daemon, broker) = with_backlog(&["a", "poison", "z"], "");
        let taken = take(&broker, 3, |key| if key == "poison" { refusal } else { Some(0) });
        assert_eq!(taken, ["window/w/a", "window/w/z", "event/gateway/up"]);
        daemon.kill_and_start();
        daemon.logged("which upstream would not take: 1");
    }
}

#[test]
fn records_that_are_set_aside_are_still_counted_at_a_start_without_their_sink() {
    let (mut daemon, broker) = with_backlog(&["poison"], "");
    let mut peer = Peer::welcome(&broker, false);
    for code in [0x95, 0] {
        let message = peer.published().unwrap();
        peer.acknowledge(&message, code);
    }
    assert_eq!(daemon.stop(Signal::TERM), Some(0));
    daemon.configure(&[LISTENER, WINDOW].concat());
    daemon.start();
    assert_eq!(daemon.logged("sink `up` has records set aside"), ", which upstream would not take: 1");
}

#[test]
fn a_broker_that_hangs_up_on_everything_for_a_while_gets_no_record_set_aside() {
    let (_daemon, broker) = with_backlog(&["a", "b", "c"], "");
    let mut answers = [Some(0), None, None, None, None, None, None].into_iter();
    assert_eq!(take(&broker, 3, |_| answers.next().unwrap_or(Some(0))), ["window/w/a", "window/w/b", "window/w/c"]);
}

#[test]
fn a_link_that_loses_records_at_random_gets_none_set_aside() {
    let keys = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let ((_daemon, broker), mut chance) = (with_backlog(&keys, ""), fastrand::Rng::with_seed(1));
    assert_eq!(take(&broker, 8, |_| chance.bool().then_some(0)), keys.map(|key| format!("window/w/{key}")));
}

#[test]
fn a_sink_waits_for_a_broker_with_only_311_and_names_the_setting() {
    for says_so in [true, false] {
        let (daemon, broker) = with_backlog(&["a"], "");
        for _ in 0..3 {
            let (mut peer, _) = Peer::accept(&broker);
            assert_eq!(peer.level, 5);
            if says_so {
                peer.send(0x20, &[0, 1]);
            }
        }
        assert!(daemon.logged("set protocol = \"3.1.1\"").contains("lost"));
    }
    let (_daemon, broker) = with_backlog(&["a"], "protocol = \"3.1.1\"");
    assert_eq!(take(&broker, 1, |_| Some(0)), ["window/w/a"]);
}

#[test]
fn a_source_falls_back_to_311_whether_the_broker_says_so_or_hangs_up() {
    for says_so in [true, false] {
        let (broker, url) = broker();
        let _daemon = Daemon::run(&subscriber(&url, "\"s\""));
        loop {
            match Peer::accept(&broker).0 {
                mut peer if peer.level == 5 && says_so => peer.send(0x20, &[0, 1]),
                peer if peer.level == 5 => drop(peer),
                mut peer => {
                    peer.send(0x20, &[0, 0]);
                    if peer.receive().is_some_and(|(first, _)| first == 0x82) {
                        break;
                    }
                }
            }
        }
    }
}

fn subscriber(url: &str, topics: &str) -> String {
    format!("[[source]]\nname = \"in\"\n{url}topics = [{topics}]\nformat = \"value\"\n{WINDOW}")
}

fn subscribed(broker: &TcpListener, session_present: bool) -> Peer {
    let mut peer = Peer::welcome(broker, session_present);
    let subscribe = peer.expect(0x82);
    peer.send(0x90, &[subscribe[0], subscribe[1], 0, 1]);
    peer
}

#[test]
fn the_source_counts_a_redelivery_once_and_a_retained_message_not_at_all() {
    let (broker, url) = broker();
    let mut daemon = Daemon::run(&subscriber(&url, "\"s/{device}\""));
    let mut peer = subscribed(&broker, false);
    peer.publish_acknowledged(QOS_1 | RETAIN, 1, "s/a", "1000");
    peer.publish_acknowledged(QOS_1, 2, "s/a", "1");
    daemon.kill_and_start();
    let mut peer = subscribed(&broker, true);
    (2..4).for_each(|id| peer.publish_acknowledged(QOS_1 | DUP, id, "s/a", "1"));
    peer.publish_acknowledged(QOS_1, 4, "s/a", "10");
    daemon.expect_total(3, 12.0);
}

#[test]
fn the_source_subscribes_to_eight_filters_at_a_time() {
    let (broker, url) = broker();
    let topics = Vec::from_iter((0..10).map(|number| format!("\"s/{number}\"")));
    let daemon = Daemon::run(&subscriber(&url, &topics.join(",")));
    let mut peer = Peer::welcome(&broker, false);
    for expected in [8, 2] {
        let subscribe = peer.expect(0x82);
        assert_eq!(subscribe.iter().filter(|byte| **byte == b'/').count(), expected);
        peer.send(0x90, &[&subscribe[..2], &[0], &vec![1; expected]].concat());
    }
    daemon.logged("is subscribed");
}

#[test]
fn the_source_leaves_a_broker_that_stops_answering_and_reads_on_the_next_connection() {
    let (broker, url) = broker();
    let daemon = Daemon::run(&subscriber(&format!("{url}keep_alive = \"1s\"\n"), "\"s\""));
    let _half_open = subscribed(&broker, false);
    let mut peer = subscribed(&broker, true);
    peer.publish(QOS_1, 1, "s", "1");
    daemon.expect_total(1, 1.0);
}

#[test]
fn the_packets_of_a_brokers_lost_session_are_forgotten_before_it_can_send_new_ones() {
    let (broker, url) = broker();
    let mut daemon = Daemon::run(&subscriber(&url, "\"s\""));
    subscribed(&broker, false).publish_acknowledged(QOS_1, 1, "s", "1");
    let _new_session = subscribed(&broker, false);
    daemon.kill_and_start();
    subscribed(&broker, true).publish_acknowledged(QOS_1 | DUP, 1, "s", "1");
    daemon.expect_total(2, 2.0);
}

#[test]
fn a_filter_that_is_gone_is_unsubscribed() {
    let (broker, url) = broker();
    let mut daemon = Daemon::run(&subscriber(&url, "\"old/{device}\""));
    let _first = subscribed(&broker, false);
    daemon.configure(&subscriber(&url, "\"new/{device}\""));
    daemon.kill_and_start();
    assert!(subscribed(&broker, true).expect(0xA2).ends_with(&string("old/+")));
}

#[test]
fn the_default_client_id_outlives_a_restart_and_differs_between_gateways() {
    let (broker, url) = broker();
    let connect = |daemon: &mut Daemon| {
        daemon.start();
        let (_peer, connect) = Peer::accept(&broker);
        daemon.stop(Signal::KILL);
        connect
    };
    let [mut one, mut other] = [(); 2].map(|()| Daemon::prepare(&subscriber(&url, "\"s\"")));
    let first = connect(&mut one);
    assert!(first == connect(&mut one) && first != connect(&mut other));
    assert_eq!(first[7] & 2, 0, "the session is persistent");
}

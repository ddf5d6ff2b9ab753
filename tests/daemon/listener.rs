use std::io::Write;

use crate::peer::*;
use crate::process::{Daemon, LISTENER, WINDOW};

fn listening(settings: &str) -> Daemon {
    Daemon::run(&[LISTENER, settings, WINDOW].concat())
}

#[test]
fn both_versions_publish_and_a_subscription_is_granted() {
    let daemon = listening("");
    for level in [4, 5] {
        let (mut device, connack) = Peer::device(&daemon.listener(), level, "", true, 60);
        assert_eq!(connack[..2], [0, 0]);
        device.send(0x82, &[&[0, 9], device.no_properties(), &string("commands/#"), &[1]].concat());
        assert!(matches!(device.expect(0x90)[..], [0, 9, .., 1]));
        device.send(0xC0, &[]);
        device.expect(0xD0);
        device.publish(QOS_0, 0, "a", "1");
        device.publish_acknowledged(QOS_1 | RETAIN, 7, "a", "10");
        device.publish(QOS_0, 0, "a", "100");
        device.send(0xE0, &[]);
        assert_eq!(device.receive(), None);
    }
    daemon.expect_total(6, 222.0);
}

#[test]
fn a_redelivery_is_recognised_across_a_kill_and_an_equal_reading_is_not_taken_for_one() {
    let mut daemon = listening("");
    let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", false, 0);
    (1..3).for_each(|id| device.publish_acknowledged(QOS_1, id, "a", "1"));
    daemon.kill_and_start();
    let (mut device, connack) = Peer::device(&daemon.listener(), 4, "d", false, 0);
    assert_eq!(connack, [1, 0], "the session is present");
    // The first was taken before, and the second was lost in the kill.
    (2..4).for_each(|id| device.publish_acknowledged(QOS_1 | DUP, id, "a", "1"));
    device.publish_acknowledged(QOS_1, 4, "a", "100");
    daemon.expect_total(4, 103.0);
}

#[test]
fn after_a_clean_start_a_resend_is_known_by_its_flag_its_id_and_its_content() {
    let daemon = listening("");
    for (client, qos) in [("one", QOS_1), ("two", QOS_2)] {
        for (first, payload) in [(qos, "1"), (qos | DUP, "1"), (qos, "1"), (qos | DUP, "10")] {
            let (mut device, _) = Peer::device(&daemon.listener(), 4, client, true, 0);
            device.publish(first, 1, "a", payload);
            device.receive();
        }
    }
    daemon.expect_total(6, 24.0);
}

#[test]
fn qos_2_counts_once_with_a_kill_after_each_step() {
    let mut daemon = listening("");
    let steps = [(QOS_2, "1"), (QOS_2 | DUP, "1"), (0x62, ""), (0x62, ""), (QOS_2, "10")];
    for (first, payload) in steps {
        let (mut device, _) = Peer::device(&daemon.listener(), 5, "d", false, 0);
        if first == 0x62 {
            device.send(first, &[0, 1])
        } else {
            device.publish(first, 1, "a", payload)
        }
        assert_eq!(device.expect(if first == 0x62 { 0x70 } else { 0x50 }), [0, 1]);
        daemon.kill_and_start();
    }
    daemon.expect_total(2, 11.0);
}

#[test]
fn a_device_is_dropped_when_its_keep_alive_runs_out_or_its_id_connects_again() {
    let daemon = listening("");
    assert_eq!(Peer::device(&daemon.listener(), 4, "quiet", true, 1).0.receive(), None);
    let (mut first, _) = Peer::device(&daemon.listener(), 4, "twin", true, 0);
    let (mut second, _) = Peer::device(&daemon.listener(), 4, "twin", true, 0);
    assert_eq!(first.receive(), None);
    second.publish_acknowledged(QOS_1, 1, "a", "1");
}

#[test]
fn a_message_of_any_size_is_acknowledged_and_one_too_large_is_rejected() {
    let daemon = listening("");
    let (mut device, _) = Peer::device(&daemon.listener(), 5, "d", true, 0);
    device.publish_acknowledged(QOS_1, 1, "a", &"9".repeat(20 << 20));
    device.publish_acknowledged(QOS_1, 2, "a", &(" ".repeat(900_000) + "5"));
    daemon.logged("max_payload");
    daemon.expect_total(1, 5.0);
}

#[test]
fn a_session_ends_at_its_expiry_and_a_new_qos_2_message_is_never_taken_for_an_old_one() {
    let daemon = listening("");
    let connect = |expiry: u8| {
        let mut device = Peer::dial(&daemon.listener(), 5);
        device.send(0x10, &[&string("MQTT")[..], &[5, 0, 0, 0, 5, 0x11, 0, 0, 0, expiry], &string("d")].concat());
        let is_present = device.expect(0x20)[0] == 1;
        (device, is_present)
    };
    // Each message has the id 1, and none is released.
    for (expiry, away_ms, was_present, payload) in
        [(200, 0, false, "1"), (1, 2500, true, "10"), (0, 0, false, "10"), (0, 0, false, "100")]
    {
        let (mut device, is_present) = connect(expiry);
        assert_eq!(is_present, was_present, "{payload}");
        device.publish(QOS_2, 1, "a", payload);
        device.expect(0x50);
        device.send(0xE0, &[]);
        assert_eq!(device.receive(), None);
        std::thread::sleep(std::time::Duration::from_millis(away_ms));
    }
    daemon.expect_total(4, 121.0);
}

#[test]
fn past_its_connections_or_its_versions_it_refuses_with_a_code() {
    let daemon = listening("max_connections = 1\n");
    let (mut first, _) = Peer::device(&daemon.listener(), 4, "first", true, 0);
    assert_eq!(Peer::device(&daemon.listener(), 4, "second", true, 0).1, [0, 3]);
    assert_eq!(Peer::device(&daemon.listener(), 5, "second", true, 0).1, [0, 0x89, 0]);
    assert_eq!(Peer::device(&daemon.listener(), 3, "old", true, 0).1, [0, 1]);
    daemon.logged("max_connections");
    first.publish_acknowledged(QOS_1, 1, "a", "1");
}

#[test]
fn garbage_ends_its_own_connection_and_a_flood_of_it_gives_a_few_lines() {
    let (daemon, mut chance) = (listening(""), fastrand::Rng::with_seed(1));
    let (mut good, _) = Peer::device(&daemon.listener(), 4, "good", true, 0);
    for round in 0..200 {
        let mut bad = if round % 2 == 0 {
            Peer::dial(&daemon.listener(), 4)
        } else {
            Peer::device(&daemon.listener(), 5, "bad", true, 0).0
        };
        _ = bad
            .stream
            .write_all(&[vec![chance.u8(..), chance.u8(..50)], (0..100).map(|_| chance.u8(..)).collect()].concat());
        good.publish(QOS_0, 0, "a", "not a number");
    }
    good.publish_acknowledged(QOS_1, 1, "a", "3");
    daemon.expect_total(1, 3.0);
    assert!(daemon.read("log").lines().count() < 20);
}

#[test]
fn a_quiet_mistake_is_logged_once_and_shown_by_status_until_it_is_mended() {
    let configuration = |field: &str| format!("{LISTENER}field = \"temp\"\n{WINDOW}fields = [\"{field}\"]\n");
    let daemon = Daemon::run(&configuration("tmep"));
    let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    (1..5).for_each(|id| device.publish_acknowledged(QOS_1, id, "a", "1"));
    let status = || daemon.complete("status --config tidegate.toml").1;
    let message = "names `tmep`, which no reading has had. The nearest name seen is `temp`";
    assert!([status(), status()].iter().all(|status| status.contains(message)));
    assert_eq!(daemon.read("log").matches(message).count(), 1);

    daemon.configure(&configuration("temp"));
    assert_eq!(daemon.complete("reload --config tidegate.toml").0, 0);
    assert!(!status().contains("warning"));
}

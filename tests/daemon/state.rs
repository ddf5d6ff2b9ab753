use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::peer::*;
use crate::process::{Daemon, LISTENER, PATIENCE, WINDOW};

const RUN: &str = "run --config tidegate.toml";

#[test]
fn a_second_daemon_on_one_state_directory_is_refused() {
    let daemon = Daemon::run(LISTENER);
    let (status, _, error) = daemon.complete(RUN);
    assert!(status == 1 && error.contains("another tidegate is already running"), "{error}");
    assert_eq!(fs::metadata(daemon.path("state/state.redb")).unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn sigterm_commits_what_nothing_else_would_have_yet() {
    let mut daemon = Daemon::prepare(&[LISTENER, &WINDOW.replace("100ms", "2s")].concat());
    fs::write(daemon.path("tidegate.toml"), daemon.read("tidegate.toml").replace("50ms", "1h")).unwrap();
    daemon.start();
    let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    device.publish(QOS_0, 0, "a", "7");
    assert_eq!(daemon.stop(Signal::TERM), Some(0));
    daemon.configure(&[LISTENER, &WINDOW.replace("100ms", "2s")].concat());
    daemon.start();
    daemon.expect_total(1, 7.0);
}

fn assert_refused_and_untouched(daemon: &Daemon, bytes: &[u8], complaint: &str) {
    fs::write(daemon.path("state/state.redb"), bytes).unwrap();
    let (status, _, error) = daemon.complete(RUN);
    assert!(status == 1 && error.contains(complaint), "{error}");

    assert!(fs::read(daemon.path("state/state.redb")).unwrap() == bytes, "the file was changed: {error}");
}

#[test]
fn a_damaged_file_is_kept_as_it_is_and_the_gateway_goes_on_and_says_so() {
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [Damage; 6] = [
        |_| Vec::new(),
        |_| b"not a database".into(),
        |whole| whole[..100].into(),
        |whole| whole[..8192].into(),
        |whole| [&whole[..4096], &vec![0; whole.len() - 4096]].concat(),
        |whole| {
            let mut flipped = whole.to_vec();
            memchr::memmem::find_iter(whole, b"needle").for_each(|at| flipped[at] ^= 1);
            flipped
        },
    ];
    for (damage, signal) in damages.into_iter().zip([Signal::TERM, Signal::KILL].into_iter().cycle()) {
        let mut daemon = Daemon::run(&[LISTENER, &WINDOW.replace("100ms", "12h")].concat());
        let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
        device.publish_acknowledged(QOS_1, 1, "needle", "1");
        daemon.kill_and_start();
        let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
        device.publish_acknowledged(QOS_1, 2, "needle", "2");
        daemon.stop(signal);
        let damaged = damage(&fs::read(daemon.path("state/state.redb")).unwrap());
        fs::write(daemon.path("state/state.redb"), &damaged).unwrap();

        // A changed rule sends what it holds.
        daemon.configure(&[LISTENER, WINDOW].concat());
        daemon.start();
        daemon.expect_total(2, 3.0);
        daemon.logged("damaged/1-state.redb");
        assert!(fs::read(daemon.path("state/damaged/1-state.redb")).unwrap() == damaged);
        assert!(daemon.complete("status --config tidegate.toml").1.contains("state.redb was damaged"));
    }
}

#[test]
fn a_file_from_a_newer_version_is_refused_and_left_as_it_is() {
    let mut daemon = Daemon::run(LISTENER);
    daemon.stop(Signal::TERM);
    let database = redb::Database::open(daemon.path("state/state.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction
        .open_table(redb::TableDefinition::<&[u8], u64>::new("meta"))
        .unwrap()
        .insert(&b"format"[..], tidegate::storage::schema::FORMAT + 1)
        .unwrap();
    transaction.commit().unwrap();
    let after_a_crash = fs::read(daemon.path("state/state.redb")).unwrap();
    drop(database);
    for bytes in [fs::read(daemon.path("state/state.redb")).unwrap(), after_a_crash] {
        assert_refused_and_untouched(&daemon, &bytes, "from a newer tidegate");
    }
}

#[test]
fn another_program_s_database_is_refused_and_left_as_it_is() {
    let daemon = Daemon::prepare(LISTENER);
    fs::create_dir(daemon.path("state")).unwrap();
    drop(redb::Database::create(daemon.path("other.redb")).unwrap());
    assert_refused_and_untouched(&daemon, &fs::read(daemon.path("other.redb")).unwrap(), "not one of tidegate's");
}

/// Makes the system's time zones just this one, which is five hours behind UTC.
fn install_only_zone(daemon: &Daemon, name: &str) {
    let counts = [0_u32, 0, 0, 0, 1, 4].map(u32::to_be_bytes).concat();
    let tzif = [&b"TZif"[..], &[0; 16], &counts, &(-5 * 3600_i32).to_be_bytes(), b"\0\0EST\0"].concat();
    let path = daemon.path("zones").join(name);
    _ = fs::remove_dir_all(daemon.path("zones"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, tzif).unwrap();
}

#[test]
fn a_zone_that_the_system_has_lost_does_not_lock_the_state_out() {
    let days_in = |zone: &str| format!("{LISTENER}{}zone = \"{zone}\"\n", WINDOW.replace("100ms", "1d"));
    // The program's own zones have the first, and lack the second.
    for lost in ["US/Eastern", "Plant/Floor"] {
        let mut daemon = Daemon::prepare(&days_in(lost));
        install_only_zone(&daemon, lost);
        daemon.start();
        let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
        device.publish_acknowledged(QOS_1, 1, "a", "7");
        daemon.stop(Signal::TERM);

        install_only_zone(&daemon, "America/New_York");
        daemon.configure(&days_in("America/New_York"));
        daemon.start();
        daemon.expect_total(1, 7.0);
    }
}

#[test]
fn records_are_marked_while_the_system_calls_its_clock_unsynchronised() {
    let mut daemon = Daemon::prepare(&[LISTENER, WINDOW].concat());
    // The daemon runs it as a script of the shell, which no other test can have open for writing.
    fs::write(daemon.path("show"), "read -r answer <answer; echo \"$answer\"").unwrap();
    fs::write(daemon.path("answer"), "no\n").unwrap();
    std::os::unix::fs::symlink("/bin/sh", daemon.path("timedatectl")).unwrap();
    daemon.start();
    let (mut device, _) = Peer::device(&daemon.listener(), 4, "d", true, 0);
    device.publish(QOS_0, 0, "a", "1");
    daemon.expect_total(1, 1.0);
    fs::write(daemon.path("answer"), "yes\n").unwrap();
    daemon.logged("now synchronised");
    device.publish(QOS_0, 0, "a", "2");
    daemon.expect_total(2, 3.0);
    assert_eq!(daemon.records().iter().map(|record| record["unsynced"] == true).collect::<Vec<_>>(), [true, false]);
}

#[test]
fn systemd_is_told_of_the_start_and_the_stop_and_no_child_gets_its_socket() {
    let mut daemon = Daemon::prepare(LISTENER);
    fs::write(daemon.path("show"), "echo \"${NOTIFY_SOCKET-none}\" >>inherited; echo yes").unwrap();
    fs::write(daemon.path("inherited"), "").unwrap();
    std::os::unix::fs::symlink("/bin/sh", daemon.path("timedatectl")).unwrap();
    let systemd = UnixDatagram::bind(daemon.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    };
    daemon.start();
    assert_eq!(told(), "READY=1");
    assert_eq!(daemon.wait_for("the question", || daemon.read("inherited").lines().next().map(String::from)), "none");
    assert_eq!((daemon.stop(Signal::TERM), told()), (Some(0), "STOPPING=1".into()));
}

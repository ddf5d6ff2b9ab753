use std::fs;

use rustix::process::Signal;

use crate::process::{Daemon, LISTENER, WINDOW};

#[test]
fn help_names_the_commands_and_version_the_version() {
    let folder = Daemon::prepare("");
    let (status, help, _) = folder.complete("--help");
    assert!(status == 0 && ["demo", "run", "check", "replay"].iter().all(|command| help.contains(command)));
    assert_eq!(folder.complete("--version").1, concat!("tidegate ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn a_bad_configuration_exits_2_with_its_file_and_line_and_creates_nothing() {
    let folder = Daemon::prepare(&(LISTENER.to_owned() + &WINDOW.replace("100ms", "soon")));
    for command in ["check", "run", "replay -"] {
        let (status, _, error) = folder.complete(&format!("{command} --config tidegate.toml"));
        assert!(
            status == 2
                && error.contains("tidegate.toml:13")
                && error.contains("\"soon\"")
                && error.contains("\"10s\""),
            "{error}"
        );
    }
    assert_eq!(folder.complete("check --config missing.toml").0, 2);
    folder.configure(LISTENER);
    assert_eq!((folder.complete("check --config tidegate.toml").0, folder.path("state").exists()), (0, false));
}

#[test]
fn a_bad_line_of_a_capture_is_named_and_costs_no_other() {
    let folder = Daemon::prepare(&[LISTENER, WINDOW].concat());
    let line = r#"{"at":1767225600000,"source":"in","topic":"a","payload":"2"}"#;
    fs::write(folder.path("capture"), format!("\u{feff}{line}\r\n\r\n{{\"at\":\n{line}")).unwrap();
    let (status, records, error) = folder.complete("replay --config tidegate.toml capture");
    assert!(
        status == 1 && error.contains("capture:3:") && records.contains(r#"{"count":2,"sum":4.0}"#),
        "{error}{records}"
    );
    assert!(!folder.path("state").exists());
}

#[test]
fn the_demo_tells_its_story_and_leaves_nothing_behind() {
    let mut demo = Daemon::prepare("");
    demo.spawn("demo");
    let story = ["north", "boiler", "(clock 7m behind)", "state=offline"];
    demo.wait_for("story", || story.iter().all(|part| demo.read("out").contains(part)).then_some(()));
    assert_eq!(demo.stop(Signal::INT), Some(0));
    let mut left: Vec<_> = fs::read_dir(demo.path("")).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["log", "out", "tidegate.toml"]);
}

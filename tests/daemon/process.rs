//! Runs `tidegate` in a folder of its own.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::common::total;

/// Far longer than anything takes. It only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub const LISTENER: &str =
    "[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"\nlisten = \"127.0.0.1:0\"\nformat = \"value\"\n";
pub const WINDOW: &str =
    "[[window]]\nname = \"w\"\ntype = \"tumbling\"\nsize = \"100ms\"\naggregates = [\"count\", \"sum\"]\n";

pub struct Daemon {
    folder: tempfile::TempDir,
    child: Option<Child>,
}

impl Daemon {
    pub fn prepare(configuration: &str) -> Daemon {
        let daemon = Daemon { folder: tempfile::tempdir().unwrap(), child: None };
        daemon.configure(configuration);
        daemon
    }

    pub fn run(configuration: &str) -> Daemon {
        let mut daemon = Daemon::prepare(configuration);
        daemon.start();
        daemon
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn configure(&self, configuration: &str) {
        let gateway = "[gateway]\nid = \"g\"\nstate_dir = \"state\"\ncommit_interval = \"50ms\"\n";
        fs::write(self.path("tidegate.toml"), [gateway, configuration].concat()).unwrap();
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
        // Without `timedatectl` on the path, the machine's clock counts as set, whatever machine this is.
        command
            .args(arguments.split(' '))
            .current_dir(&self.folder)
            .env("TMPDIR", self.folder.path())
            .env("NOTIFY_SOCKET", self.path("notify"))
            .env("PATH", self.folder.path());
        if self.path("zones").exists() {
            command.env("TZDIR", self.path("zones"));
        }
        command.stdin(Stdio::null());
        command
    }

    /// Runs a command to its end. Returns its status, standard output and standard error.
    pub fn complete(&self, arguments: &str) -> (i32, String, String) {
        let Output { status, stdout, stderr } = self.command(arguments).output().unwrap();
        (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
    }

    /// The records of all its runs add up in one file, and the log starts anew.
    pub fn spawn(&mut self, arguments: &str) {
        let records = File::options().create(true).append(true).open(self.path("out")).unwrap();
        self.child = Some(
            self.command(arguments).stdout(records).stderr(File::create(self.path("log")).unwrap()).spawn().unwrap(),
        );
    }

    pub fn start(&mut self) {
        self.spawn("run --config tidegate.toml");
        self.logged("runs as");
    }

    pub fn stop(&mut self, signal: Signal) -> Option<i32> {
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap().code()
    }

    pub fn kill_and_start(&mut self) {
        self.stop(Signal::KILL);
        self.start();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn wait_for<T>(&self, what: &str, mut find: impl FnMut() -> Option<T>) -> T {
        let began = Instant::now();
        loop {
            if let Some(found) = find() {
                return found;
            }
            assert!(
                began.elapsed() < PATIENCE,
                "no {what}. The log:\n{}\nThe output:\n{}",
                self.read("log"),
                self.read("out")
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Waits for a whole line of the log with this text, and returns what follows the text.
    pub fn logged(&self, text: &str) -> String {
        self.wait_for(text, || Some(self.read("log").split_once(text)?.1.split_once('\n')?.0.to_owned()))
    }

    pub fn listener(&self) -> String {
        self.logged("listens on ")
    }

    /// Each record on standard output, once.
    pub fn records(&self) -> Vec<Value> {
        let mut records: Vec<Value> = Vec::new();
        for record in self.read("out").lines().filter_map(|line| serde_json::from_str(line).ok()) {
            if !records.contains(&record) {
                records.push(record);
            }
        }
        records
    }

    /// Waits until the windows add up to at least the sum, and then expects exactly that.
    pub fn expect_total(&self, count: i64, sum: f64) {
        let found =
            self.wait_for("total", || Some(total(&self.records(), "w", "value")).filter(|found| found.1 >= sum));
        assert_eq!(found, (count, sum));
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.child.is_some() {
            self.stop(Signal::KILL);
        }
    }
}

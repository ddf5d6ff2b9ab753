//! Whether the kernel calls its clock synchronised.
//!
//! Only `adjtimex` tells, and that has no safe binding which builds for 32-bit ARM. `timedatectl` reports the same
//! call, whichever NTP client is in use. Running `timedatectl` is costly, so it is run after a step of the clock, and
//! otherwise at growing intervals.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

pub(super) struct Synced {
    answer: Arc<AtomicBool>,
    nudge: mpsc::SyncSender<()>,
}

fn ask_timedatectl() -> Option<bool> {
    let arguments = ["show", "--property=NTPSynchronized", "--value"];
    let mut command = Command::new("timedatectl");
    // Given the daemon's socket, `timedatectl` would report its own exit to systemd as if it were the service.
    command.args(arguments).env_remove("NOTIFY_SOCKET");
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    match output.stdout.trim_ascii() {
        b"yes" => Some(true),
        b"no" => Some(false),
        _ => None,
    }
}

impl Synced {
    /// Starts a thread that keeps the answer current. If `timedatectl` can't tell, the clock is trusted.
    pub fn watch() -> Synced {
        let answer = Arc::new(AtomicBool::new(false));
        let (nudge, nudges) = mpsc::sync_channel(1);
        let (answered, first_answer) = mpsc::sync_channel(1);
        let shared = answer.clone();
        let watcher = std::thread::Builder::new().spawn(move || {
            let mut interval = MIN_INTERVAL;
            let mut last_answer = None;
            loop {
                last_answer = ask_timedatectl().or(last_answer);
                shared.store(last_answer != Some(false), Ordering::Relaxed);
                _ = answered.try_send(());
                let wait = if last_answer == Some(true) { MAX_INTERVAL } else { interval };
                match nudges.recv_timeout(wait) {
                    Ok(()) => interval = MIN_INTERVAL,
                    Err(mpsc::RecvTimeoutError::Timeout) => interval = (interval * 2).min(MAX_INTERVAL),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        match watcher {
            Ok(_) => _ = first_answer.recv_timeout(FIRST_ANSWER_TIMEOUT),
            Err(_) => answer.store(true, Ordering::Relaxed),
        }
        Synced { answer, nudge }
    }

    pub fn get(&self) -> bool {
        self.answer.load(Ordering::Relaxed)
    }

    pub fn ask_again(&self) {
        _ = self.nudge.try_send(());
    }
}

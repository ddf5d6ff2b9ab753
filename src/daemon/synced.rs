//! Whether the kernel calls its clock synchronised.
//!
//! Only `adjtimex` tells, and that has no safe binding which builds for 32-bit ARM. `timedatectl` reports the same
//! call, whichever NTP client is in use. Asking it is dear, so that is done after a step, and ever more seldom.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

const FIRST_ANSWER_WITHIN: Duration = Duration::from_secs(2);
const PAUSES: std::ops::Range<Duration> = Duration::from_secs(1)..Duration::from_secs(3600);

pub(super) struct Synced {
    answer: Arc<AtomicBool>,
    nudge: mpsc::SyncSender<()>,
}

fn ask() -> Option<bool> {
    let arguments = ["show", "--property=NTPSynchronized", "--value"];
    let mut command = Command::new("timedatectl");
    // Given the daemon's socket, it would report its own exit to systemd as if it were the service.
    command.args(arguments).env_remove("NOTIFY_SOCKET");
    let output = command.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    match output.stdout.trim_ascii() {
        b"yes" => Some(true),
        b"no" => Some(false),
        _ => None,
    }
}

impl Synced {
    /// A clock that no one can be asked about is trusted.
    pub fn watch() -> Synced {
        let answer = Arc::new(AtomicBool::new(false));
        let ((nudge, nudges), (answered, first_answer)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let shared = answer.clone();
        let watcher = std::thread::Builder::new().spawn(move || {
            let (mut pause, mut known) = (PAUSES.start, None);
            loop {
                known = ask().or(known);
                shared.store(known != Some(false), Ordering::Relaxed);
                _ = answered.try_send(());
                match nudges.recv_timeout(if known == Some(true) { PAUSES.end } else { pause }) {
                    Ok(()) => pause = PAUSES.start,
                    Err(mpsc::RecvTimeoutError::Timeout) => pause = (pause * 2).min(PAUSES.end),
                    Err(mpsc::RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        match watcher {
            Ok(_) => _ = first_answer.recv_timeout(FIRST_ANSWER_WITHIN),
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

//! The daemon as a service: its signals, and what it tells systemd.

use std::io;

use rustix::process::Signal;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::Desk;
use crate::liveness;

/// Reloads on SIGHUP. The receiver ends on SIGTERM or SIGINT.
pub(super) fn handle_signals(desk: Desk) -> io::Result<oneshot::Receiver<()>> {
    // With a handler, passing a limit on file size is a failed write and not the end of the process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    let (stopper, stop) = oneshot::channel();
    // As a task, it costs the main loop one cheap poll for each message.
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        _ = stopper.send(());
    });
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            // The daemon logs the outcome.
            _ = desk.reload().await;
        }
    });
    Ok(stop)
}

pub(super) fn notify(state: NotifyState) {
    _ = sd_notify::notify(&[state]);
}

/// From a thread of its own, since verifying a large file after disk trouble keeps the main one busy for minutes.
pub(super) fn feed_watchdog() -> io::Result<()> {
    let Some(period) = sd_notify::watchdog_enabled() else { return Ok(()) };
    let feed = move || {
        loop {
            std::thread::sleep(period / 8);
            if liveness::take() {
                notify(NotifyState::Watchdog);
            }
        }
    };
    std::thread::Builder::new().spawn(feed).map(drop)
}

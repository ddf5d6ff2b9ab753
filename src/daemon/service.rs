//! The daemon as a service: its signals, and what it tells systemd.

use std::io;

use rustix::process::Signal;
use sd_notify::NotifyState;
use tokio::signal::unix::{self, SignalKind, signal};
use tokio::sync::oneshot;

use crate::util::liveness;

/// Signals that have been caught, and wait to be handled.
pub(super) struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
    hangup: unix::Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Signals> {
        // With a handler, passing a limit on file size is a failed write and not the end of the process.
        drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
        Ok(Signals {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// Calls `reload` on SIGHUP. The returned receiver completes on SIGTERM or SIGINT.
    pub fn handle<F>(self, reload: impl Fn() -> F + Send + 'static) -> oneshot::Receiver<()>
    where
        F: Future<Output = ()> + Send,
    {
        let Signals { mut terminate, mut interrupt, mut hangup } = self;
        let (stopper, stop) = oneshot::channel();
        // A task waits for the signals, so that the event loop polls only one cheap channel for each message.
        tokio::spawn(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            _ = stopper.send(());
        });
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                reload().await;
            }
        });
        stop
    }
}

pub(super) fn notify(state: NotifyState) {
    _ = sd_notify::notify(&[state]);
}

/// Feeds systemd's watchdog for as long as the daemon shows signs of life. This takes a thread of its own, since
/// verifying a large file after a storage fault keeps the main thread busy for minutes.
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

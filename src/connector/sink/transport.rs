//! The task of a network sink: it joins the driver to the gateway, the clock and a protocol.

use super::SinkContext;
use super::driver::{Driver, Link, Output, Signal};
use crate::model::time::{Mono, Span};
use crate::plan::Sending;
use crate::util::clock::since_boot;

/// A [`Link`] over real sockets.
pub(super) trait Exchange: Link {
    /// The longest time between two attempts.
    const MAX_WAIT: Span;

    /// Does the link's I/O until it has added at least one signal. This is cancel-safe.
    fn exchange(&mut self, signals: &mut Vec<Signal>) -> impl Future<Output = ()> + Send;
}

pub(super) async fn sleep_until(due: Option<Mono>) {
    match due {
        Some(due) => tokio::time::sleep((due - since_boot()).max(Span::ZERO).to_duration()).await,
        None => std::future::pending().await,
    }
}

/// Returns when the daemon stops.
pub(super) async fn run<T: Exchange>(mut context: SinkContext, sending: Sending, mut transport: T) {
    let mut driver = Driver::new(sending, T::MAX_WAIT, getrandom::u64().unwrap_or(0));
    let mut log = context.retry();
    let mut signals = Vec::new();
    loop {
        // An alarm, or the news that a command is stale, comes before anything more is sent.
        while let Ok(handover) = context.handovers.try_recv() {
            driver.take(handover, since_boot());
        }
        let due = driver.advance(since_boot(), &mut transport);
        for output in driver.outputs() {
            match output {
                Output::Report(report) => context.report(report).await,
                Output::Up(description) => log.connected(description),
                Output::Down(failure) => log.note_failure(failure),
                Output::Slowed(trouble) => log.warn(trouble),
            }
        }
        tokio::select! {
            biased;
            () = transport.exchange(&mut signals) => {}
            handover = context.handovers.recv() => match handover {
                Some(handover) => driver.take(handover, since_boot()),
                None => return,
            },
            () = sleep_until(due) => {}
        }
        let now = since_boot();
        for signal in signals.drain(..) {
            driver.hear(signal, now, &mut transport);
        }
    }
}

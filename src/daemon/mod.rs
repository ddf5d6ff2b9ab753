//! Runs a plan on the real machine: one thread, on which the gateway and the tasks of sources and sinks take turns.
//!
//! While a commit waits for the disk, input waits in the kernel's buffers and is then taken as one batch. That is
//! cheaper than handing every message from one thread to another.

mod health;
mod host;
mod hub;
mod retry;
mod synced;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hashbrown::HashMap;
pub(crate) use health::Health;
use hub::Letter;
pub(crate) use hub::{Hub, Replies};
pub(crate) use retry::Retry;
use rustix::process::{Resource, Rlimit, Signal};
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::gateway::{Action, Event, Gateway, LinkId, Parcel, Reply, Tuning};
use crate::plan::Plan;
use crate::state::StateError;
use crate::store::{DATABASE_FILE, StateDir};
use crate::{sink, source};

/// A stop waits this long at most for input to pause and for the sinks to finish.
const WIND_DOWN: Duration = Duration::from_secs(2);
const LULL: Duration = Duration::from_millis(50);

pub(crate) type Task = std::pin::Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("there is no home directory to keep state in; set `state_dir` under [gateway]")]
    NoStateDir,
    #[error("{}", explain(.0, .1))]
    State(PathBuf, StateError),
    #[error("can't start: {0}")]
    Runtime(#[from] io::Error),
    #[error("a sink can deliver no more; its records wait in the outbox")]
    SinkGone,
}

fn explain(dir: &Path, error: &StateError) -> String {
    let (file, dir) = (dir.join(DATABASE_FILE), dir.display());
    let file = file.display();
    match error {
        StateError::InUse => format!(
            "another tidegate is already running on the state directory {dir}; stop it, or set another `state_dir`"
        ),
        StateError::Io(error) => format!("can't use the state directory {dir}: {error}"),
        StateError::Vanished => {
            format!("{file} was removed while in use. Put it back, or start again with empty state")
        }
        StateError::Newer(version) => format!(
            "{file} has format version {version}, from a newer tidegate, and is left as it is. Install that version again, \
             or move the file away to start with empty state"
        ),
        StateError::Damaged(damage) => format!(
            "{file} is damaged ({damage}), and is left as it is. Restore it from a backup, or move it away to start with \
             empty state, without its open windows and undelivered records"
        ),
    }
}

/// Runs until SIGTERM, SIGINT or SIGHUP, and then commits. `beside` runs on the same thread for as long.
pub fn run(plan: &Plan, beside: impl Future<Output = ()> + Send + 'static) -> Result<(), DaemonError> {
    let dir = plan.gateway.state_dir.as_ref().ok_or(DaemonError::NoStateDir)?;
    // The usual soft limit of 1,024 files would cap the listener's connections, and could starve the store.
    let files = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let stop = stop_signal()?;
        let in_state = |error| DaemonError::State(dir.clone(), error);
        let disk = StateDir::lock(dir).map_err(in_state)?;
        let gateway = Gateway::new(plan.clone(), Box::new(disk), Box::new(host::Machine::new()), Tuning::default());
        let is_paused = watch::Sender::new(false);
        let (hub, letters) = Hub::new(is_paused.subscribe());
        let mut daemon = Daemon { gateway, is_paused, letters, links: HashMap::new(), sinks: Vec::new() };
        tokio::spawn(beside);
        let was_told_to = daemon.serve(plan, hub, stop).await.map_err(in_state)?;
        if was_told_to { Ok(()) } else { Err(DaemonError::SinkGone) }
    });
    // A name lookup or a write to a stalled pipe may never return.
    runtime.shutdown_timeout(LULL);
    outcome
}

fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    // With a handler, passing a limit on file size is a failed write and not the end of the process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    // As a task, it costs the main loop one cheap poll for each message.
    let listener = tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    });
    Ok(async move { _ = listener.await })
}

struct Daemon {
    gateway: Gateway,
    is_paused: watch::Sender<bool>,
    letters: mpsc::Receiver<Letter>,
    links: HashMap<LinkId, mpsc::UnboundedSender<Vec<Reply>>>,
    sinks: Vec<mpsc::UnboundedSender<Vec<Parcel>>>,
}

impl Daemon {
    /// Says whether it was a signal that stopped it.
    async fn serve(&mut self, plan: &Plan, hub: Hub, stop: impl Future<Output = ()>) -> Result<bool, StateError> {
        let mut stop = std::pin::pin!(stop);
        loop {
            let wait = self.gateway.poll()?;
            if self.gateway.is_open() {
                break;
            }
            if timeout(wait.to_duration(), &mut stop).await.is_ok() {
                return Ok(true);
            }
        }
        let dir = plan.gateway.state_dir.as_deref().unwrap_or(Path::new("")).display();
        tracing::info!("tidegate {} runs as `{}`, with its state in {dir}", env!("CARGO_PKG_VERSION"), plan.gateway.id);
        let mut tasks = JoinSet::new();
        for (index, source) in plan.sources.iter().enumerate() {
            tasks.spawn(source::task(index, source, &self.gateway, hub.for_slot(index)));
        }
        for (index, sink) in plan.sinks.iter().enumerate() {
            let (task, parcels) = sink::task(sink, &self.gateway, hub.for_slot(index));
            tasks.spawn(task);
            self.sinks.push(parcels);
        }
        _ = sd_notify::notify(&[NotifyState::Ready]);

        let was_told_to = tokio::select! {
            biased;
            Err(error) = self.work() => return Err(error),
            () = stop => true,
            _ = tasks.join_next() => false,
        };
        _ = sd_notify::notify(&[NotifyState::Stopping]);
        self.wind_down().await?;
        Ok(was_told_to)
    }

    /// It may be cancelled at any point.
    async fn work(&mut self) -> Result<std::convert::Infallible, StateError> {
        let mut alarm = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let wait = self.gateway.poll()?.to_duration();
            self.dispatch();
            if wait.is_zero() {
                // Timers are behind. The tasks get a turn, to keep their connections alive, but their input waits.
                tokio::task::yield_now().await;
                if self.gateway.is_behind() {
                    continue;
                }
            }
            // Moving the alarm for every message is dear, and waking early is harmless.
            let due = Instant::now() + wait;
            if alarm.is_elapsed() || due + Duration::from_millis(2) < alarm.deadline() {
                alarm.set(sleep_until(due));
            }
            tokio::select! {
                biased;
                Some(letter) = self.letters.recv() => self.take(letter)?,
                () = &mut alarm => {}
            }
        }
    }

    /// Takes a letter, and those behind it.
    fn take(&mut self, first: Letter) -> Result<(), StateError> {
        let mut next = Some(first);
        while let Some(Letter { event, replies }) = next {
            match (&event, replies) {
                (Event::Opened(link, _), Some(replies)) => _ = self.links.insert(*link, replies),
                (Event::Closed { link, .. }, _) => _ = self.links.remove(link),
                _ => {}
            }
            self.gateway.handle(event)?;
            next = self.letters.try_recv().ok();
        }
        Ok(())
    }

    /// A task that has gone needs no answer, so failures to send are ignored.
    fn dispatch(&mut self) {
        let is_paused = self.gateway.is_paused();
        self.is_paused.send_if_modified(|known| std::mem::replace(known, is_paused) != is_paused);
        for action in self.gateway.actions() {
            match action {
                Action::Reply(link, replies) => _ = self.links.get(&link).map(|link| link.send(replies)),
                Action::Close(link) => _ = self.links.remove(&link),
                Action::Hand { sink, parcels } => _ = self.sinks.get(sink).map(|sink| sink.send(parcels)),
            }
        }
    }

    /// Stores all that has been received, and lets acks and records go out.
    async fn wind_down(&mut self) -> Result<(), StateError> {
        let deadline = Instant::now() + WIND_DOWN;
        let mut lulls = 0;
        loop {
            lulls = match timeout(LULL, self.letters.recv()).await {
                Ok(Some(letter)) => self.take(letter).map(|()| 0)?,
                _ => lulls + 1,
            };
            // One lull may only mean that the thread was held up, and no task has had its turn.
            let (is_lull, is_last) = (lulls >= 2, Instant::now() >= deadline);
            if is_lull || is_last {
                self.gateway.commit_now()?;
            }
            self.gateway.poll()?;
            self.dispatch();
            if is_last || is_lull && self.gateway.are_sinks_idle() {
                break;
            }
        }
        self.letters.close();
        tokio::task::yield_now().await;
        if let Some(tally) = self.gateway.tally() {
            tracing::info!("stopped. Readings since the state was created: {tally}");
        }
        Ok(())
    }
}

//! The loop that takes events from the tasks to the gateway, and its actions back.
//!
//! The gateway and the tasks take turns on one thread. While a commit waits for the disk, input waits in the kernel's
//! buffers and is then taken as one batch. That is cheaper than handing every message from one thread to another.

mod drain;
mod handle;
mod meter;
mod reload;
pub(crate) mod status;
pub(crate) mod tap;
mod tasks;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use handle::Command;
use hashbrown::HashMap;
use meter::{Meters, SAMPLE_EVERY};
use sd_notify::NotifyState;
use tap::Tap;
use tasks::Tasks;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::service;
use crate::connector::task::{EventSender, QueuedEvent};
use crate::gateway::{Action, ConnectionId, Event, Gateway, KeptTasks, Reply};
use crate::model::time::Mono;
use crate::storage::StateError;

pub(super) use drain::LULL;
pub(crate) use handle::{Answer, DaemonHandle};

pub(crate) struct Daemon {
    pub gateway: Gateway,
    pub tap: Rc<Tap>,
    config: Option<PathBuf>,
    dir: PathBuf,
    is_paused: tokio::sync::watch::Sender<bool>,
    /// Sockets are about to be closed, so they are read even during a pause.
    is_draining: bool,
    inbox: mpsc::Receiver<QueuedEvent>,
    commands: mpsc::Receiver<Command>,
    connections: HashMap<ConnectionId, mpsc::UnboundedSender<Vec<Reply>>>,
    tasks: Tasks,
    started: Mono,
    meters: Meters,
    samples_at: Instant,
    /// When the next `health` record is due.
    reports_at: Mono,
}

impl Daemon {
    /// Returns the way to reach it, too. `ended` is told when a task ends by itself.
    pub(super) fn new(
        gateway: Gateway,
        dir: &Path,
        config: Option<&Path>,
        ended: mpsc::UnboundedSender<()>,
    ) -> (Daemon, DaemonHandle) {
        let tap = Rc::new(Tap::new(gateway.plan()));
        let mut gateway = gateway.observed_by(tap.clone());
        let started = gateway.now().mono;
        let is_paused = tokio::sync::watch::Sender::new(false);
        let (events, inbox) = EventSender::new(is_paused.subscribe());
        let (handle, commands) = DaemonHandle::new();
        let daemon = Daemon {
            config: config.map(Into::into),
            dir: dir.into(),
            tasks: Tasks::new(events, ended),
            connections: HashMap::new(),
            meters: Meters::default(),
            samples_at: Instant::now(),
            reports_at: started + SAMPLE_EVERY,
            gateway,
            tap,
            is_paused,
            is_draining: false,
            inbox,
            commands,
            started,
        };
        (daemon, handle)
    }

    /// Works until `ends` is ready, winds down, and returns its output.
    pub(super) async fn serve<T>(&mut self, ends: impl Future<Output = T>) -> Result<T, StateError> {
        let mut ends = std::pin::pin!(ends);
        let output = loop {
            let asker = tokio::select! {
                biased;
                asker = self.work() => asker?,
                output = &mut ends => break output,
            };
            _ = asker.send(self.reload().await?);
        };
        service::notify(NotifyState::Stopping);
        if self.tasks.have_started() {
            self.wind_down().await?;
        }
        Ok(output)
    }

    /// The store is open for the first time.
    async fn begin(&mut self) {
        let (id, dir) = (&self.gateway.plan().gateway.id, self.dir.display());
        tracing::info!("tidegate {} runs as `{id}`, with its state in {dir}", env!("CARGO_PKG_VERSION"));
        self.tasks.follow(&self.gateway, &KeptTasks::default()).await;
        service::notify(NotifyState::Ready);
    }

    /// Goes on until a reload is asked for. It may be cancelled at any point.
    async fn work(&mut self) -> Result<tokio::sync::oneshot::Sender<Answer<String>>, StateError> {
        let mut alarm = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let wait = self.gateway.poll()?.to_duration();
            if !self.tasks.have_started() && self.gateway.is_open() {
                self.begin().await;
            }
            self.dispatch();
            let mut is_behind = false;
            if wait.is_zero() {
                // Timers are behind. The tasks get a turn, to keep their connections alive, but their input waits.
                tokio::task::yield_now().await;
                is_behind = self.gateway.is_behind();
            }
            let now = Instant::now();
            if now >= self.samples_at && !is_behind {
                self.samples_at = now + SAMPLE_EVERY.to_duration();
                self.take_stock()?;
            }
            // Moving the alarm for every message is dear, and waking early is harmless.
            if alarm.is_elapsed() || now + wait + Duration::from_millis(2) < alarm.deadline() {
                alarm.set(sleep_until(now + wait));
            }
            tokio::select! {
                biased;
                Some(queued) = self.inbox.recv(), if !is_behind => self.take(queued)?,
                Some(command) = self.commands.recv() => match command {
                    Command::Job(job) => job(self)?,
                    Command::Reload(asker) => return Ok(asker),
                },
                () = async {}, if is_behind => {}
                () = &mut alarm => {}
            }
        }
    }

    /// Notes the counters, and tells systemd and upstream how things stand.
    fn take_stock(&mut self) -> Result<(), StateError> {
        let (status, now) = (self.status(), self.gateway.now().mono);
        self.meters.sample(now, status.counters());
        // The tasks have yet to try.
        if status.uptime_ms >= SAMPLE_EVERY / 2 || status.paused.is_some() {
            service::notify(NotifyState::Status(&status.summary()));
        }
        let plan = self.gateway.plan();
        if plan.sends("health") && now + SAMPLE_EVERY / 2 >= self.reports_at {
            self.reports_at = now + plan.gateway.health_interval;
            self.gateway.handle(Event::Health(status.health()))?;
        }
        Ok(())
    }

    /// Its task is given nothing more of what it holds.
    pub fn restart_sink(&mut self, name: &str) {
        if let Some(place) = self.gateway.plan().sinks.iter().position(|sink| sink.name == name) {
            self.tasks.restart_sink(&self.gateway, place);
        }
    }

    /// Takes an envelope, and those behind it.
    fn take(&mut self, first: QueuedEvent) -> Result<(), StateError> {
        let mut next = Some(first);
        while let Some(QueuedEvent { event, replies }) = next {
            let event = self.tasks.place(event);
            match (&event, replies) {
                (Some(Event::Opened(connection, _)), Some(replies)) => {
                    _ = self.connections.insert(*connection, replies)
                }
                (Some(Event::Closed { connection, .. }), _) => _ = self.connections.remove(connection),
                _ => {}
            }
            event.map_or(Ok(()), |event| self.gateway.handle(event))?;
            next = self.inbox.try_recv().ok();
        }
        Ok(())
    }

    /// A task that has gone needs no answer, so failures to send are ignored.
    fn dispatch(&mut self) {
        let is_paused = self.gateway.is_paused() && !self.is_draining;
        self.is_paused.send_if_modified(|known| std::mem::replace(known, is_paused) != is_paused);
        for action in self.gateway.actions() {
            match action {
                Action::Reply(connection, replies) => {
                    _ = self.connections.get(&connection).map(|connection| connection.send(replies))
                }
                Action::Close(connection) => _ = self.connections.remove(&connection),
                Action::Hand { sink, records } => self.tasks.hand(sink, records),
            }
        }
    }
}

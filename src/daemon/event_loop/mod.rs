//! The loop that carries events from the tasks to the gateway, and the gateway's actions back to the tasks.
//!
//! The events that gather during a commit are taken as one batch, each at the time of its arrival, and share the next
//! commit.

mod drain;
mod handle;
mod nap;
mod notices;
mod rates;
mod reload;
pub(crate) mod status;
pub(crate) mod tap;
mod tasks;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use handle::Command;
use hashbrown::HashMap;
use nap::Naps;
use notices::NoticeLog;
use rates::{Rates, SAMPLE_EVERY};
use sd_notify::NotifyState;
use tap::Tap;
use tasks::Tasks;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::service;
use crate::connector::task::{EventSender, QueuedEvent};
use crate::gateway::{Action, ConnectionId, Event, Gateway, KeptTasks, Reply};
use crate::model::time::{Mono, Span};
use crate::storage::StateError;

pub(super) use drain::LULL;
pub(crate) use handle::{Answer, DaemonHandle};

pub(crate) struct Daemon {
    pub gateway: Gateway,
    pub tap: Rc<Tap>,
    config: Option<PathBuf>,
    dir: PathBuf,
    is_paused: tokio::sync::watch::Sender<bool>,
    /// Whether sockets are about to be closed. They are then read even during a pause.
    is_draining: bool,
    inbox: mpsc::UnboundedReceiver<QueuedEvent>,
    /// The first event that waits, taken from the inbox to see when it arrived.
    next_event: Option<QueuedEvent>,
    commands: mpsc::Receiver<Command>,
    connections: HashMap<ConnectionId, mpsc::UnboundedSender<Vec<Reply>>>,
    tasks: Tasks,
    started: Mono,
    /// What opening the state has written. It is no part of the daily rate.
    written_at_start: u64,
    rates: Rates,
    naps: Naps,
    notice_log: NoticeLog,
    next_sample_at: Instant,
    /// When the next `health` record is due.
    next_health_at: Mono,
}

impl Daemon {
    /// Returns the daemon and a handle to it. `ended` gets a message when a task ends by itself.
    pub(super) fn new(
        gateway: Gateway,
        dir: &Path,
        config: Option<&Path>,
        ended: mpsc::UnboundedSender<()>,
    ) -> (Daemon, DaemonHandle) {
        let tap = Rc::new(Tap::new(gateway.plan(), dir));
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
            rates: Rates::default(),
            naps: Naps::default(),
            notice_log: NoticeLog::default(),
            next_sample_at: Instant::now(),
            next_health_at: started + SAMPLE_EVERY,
            gateway,
            tap,
            is_paused,
            written_at_start: 0,
            is_draining: false,
            inbox,
            next_event: None,
            commands,
            started,
        };
        (daemon, handle)
    }

    /// Runs until `stop` is ready, winds down, and returns the output of `stop`.
    pub(super) async fn serve<T>(&mut self, stop: impl Future<Output = T>) -> Result<T, StateError> {
        let mut stop = std::pin::pin!(stop);
        let output = loop {
            let requester = tokio::select! {
                biased;
                requester = self.run_until_reload() => requester?,
                output = &mut stop => break output,
            };
            let outcome = self.reload().await?;
            _ = requester.send(outcome);
        };
        service::notify(NotifyState::Stopping);
        // Taking the status logs the notices that have come up since the last sample.
        self.status();
        if self.tasks.have_started() {
            self.wind_down().await?;
        }
        Ok(output)
    }

    /// Starts the sources and sinks, once the store has first opened.
    async fn start_tasks(&mut self) {
        self.written_at_start = crate::util::liveness::bytes_written();
        let id = &self.gateway.plan().gateway.id;
        let dir = self.dir.display();
        tracing::info!("tidegate {} runs as `{id}`, with its state in {dir}", env!("CARGO_PKG_VERSION"));
        self.tasks.match_plan(&self.gateway, &KeptTasks::default()).await;
        service::notify(NotifyState::Ready);
    }

    /// Runs until a reload is requested, and returns the sender for the answer. It is safe to cancel at any point.
    async fn run_until_reload(&mut self) -> Result<tokio::sync::oneshot::Sender<Answer<String>>, StateError> {
        let mut timer = std::pin::pin!(sleep(Duration::ZERO));
        loop {
            let mut wait = self.poll()?.to_duration();
            if !self.tasks.have_started() && self.gateway.is_open() {
                self.start_tasks().await;
            }
            self.dispatch();
            let mut is_behind = false;
            if wait.is_zero() || self.next_event.is_some() {
                // The tasks get a turn, to keep their connections alive. Their input waits for as long as timers are
                // behind.
                tokio::task::yield_now().await;
                is_behind = self.gateway.is_behind();
            } else {
                wait -= self.nap(wait);
            }
            let now = Instant::now();
            if now >= self.next_sample_at && !is_behind {
                self.next_sample_at = now + SAMPLE_EVERY.to_duration();
                self.sample_and_report()?;
            }
            // Resetting the timer for every message is costly, and waking early is harmless.
            if timer.is_elapsed() || now + wait + Duration::from_millis(2) < timer.deadline() {
                timer.set(sleep_until(now + wait));
            }
            tokio::select! {
                biased;
                Some(command) = self.commands.recv() => match command {
                    Command::Job(job) => {
                        self.naps.note_exchange();
                        job(self)?
                    }
                    Command::Reload(requester) => return Ok(requester),
                },
                () = async {}, if is_behind => {}
                () = async {}, if self.next_event.is_some() => self.handle_events()?,
                Some(queued) = self.inbox.recv() => {
                    self.next_event = Some(queued);
                    self.handle_events()?;
                }
                () = &mut timer => {}
            }
        }
    }

    /// Returns how long it took. The whole thread sleeps, or each message would still wake it.
    fn nap(&mut self, next_timer: Duration) -> Duration {
        // Other sources may cut their frames by the pauses between them.
        let has_only_mqtt = || self.gateway.plan().sources.iter().all(|source| source.transport.mqtt_role().is_some());
        let nap = self.naps.due(std::time::Instant::now()).filter(|nap| *nap < next_timer && has_only_mqtt());
        nap.inspect(|nap| std::thread::sleep(*nap)).unwrap_or_default()
    }

    /// Samples the counters, gives systemd the status, and makes a `health` record if one is due.
    fn sample_and_report(&mut self) -> Result<(), StateError> {
        let status = self.status();
        let now = self.gateway.now().mono;
        self.rates.sample(now, status.counters());
        // Right after the start, the tasks have not tried to connect yet, so only a pause is worth reporting.
        if status.uptime_ms >= SAMPLE_EVERY / 2 || status.paused.is_some() {
            service::notify(NotifyState::Status(&status.summary()));
        }
        let plan = self.gateway.plan();
        if plan.sends("health") && now + SAMPLE_EVERY / 2 >= self.next_health_at {
            self.next_health_at = now + plan.gateway.health_interval;
            let until = self.next_arrival();
            self.gateway.handle_arrived(Event::Health(status.health()), until)?;
        }
        Ok(())
    }

    /// Replaces a sink's task, so that the records which the old task holds are not sent.
    pub fn restart_sink(&mut self, name: &str) {
        if let Some(index) = self.gateway.plan().sinks.iter().position(|sink| sink.name == name) {
            self.tasks.restart_sink(&self.gateway, index);
        }
    }

    /// When the first event that waits has arrived. Without one, this is the end of time.
    fn next_arrival(&mut self) -> Mono {
        if self.next_event.is_none() {
            self.next_event = self.inbox.try_recv().ok();
        }
        self.next_event.as_ref().map_or(Mono::MAX, |queued| queued.arrived)
    }

    fn poll(&mut self) -> Result<Span, StateError> {
        let until = self.next_arrival();
        self.gateway.poll_until(until)
    }

    /// Passes the events that wait to the gateway, but not those that come meanwhile, nor any behind a large input.
    fn handle_events(&mut self) -> Result<(), StateError> {
        for _ in 0..=self.inbox.len() {
            let Some(queued) = self.next_event.take().or_else(|| self.inbox.try_recv().ok()) else { break };
            if let Some(event) = self.tasks.resolve_slot(queued.event) {
                match (&event, queued.replies) {
                    (Event::Opened(connection, _), Some(replies)) => _ = self.connections.insert(*connection, replies),
                    (Event::Closed { connection, .. }, _) => _ = self.connections.remove(connection),
                    _ => {}
                }
                match &event {
                    // A flood gathers by itself.
                    Event::Packets(_, packets) if packets.len() < 300 => self.naps.note_messages(),
                    _ => self.naps.note_exchange(),
                }
                self.gateway.handle_arrived(event, queued.arrived)?;
            }
            if self.gateway.is_busy() {
                break;
            }
        }
        Ok(())
    }

    /// Carries out the gateway's actions. A task that has ended needs no answer, so failures to send are ignored.
    fn dispatch(&mut self) {
        let is_paused = self.gateway.is_paused() && !self.is_draining;
        self.is_paused.send_if_modified(|published| std::mem::replace(published, is_paused) != is_paused);
        for action in self.gateway.actions() {
            self.naps.note_exchange();
            match action {
                Action::Reply(connection, replies) => {
                    if let Some(sender) = self.connections.get(&connection) {
                        _ = sender.send(replies);
                    }
                }
                Action::Close(connection) => _ = self.connections.remove(&connection),
                Action::Hand { sink, handover } => self.tasks.hand(sink, handover),
            }
        }
    }
}

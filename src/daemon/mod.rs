//! Runs a plan on the real machine: one thread, on which the gateway and the tasks of sources and sinks take turns.
//!
//! While a commit waits for the disk, input waits in the kernel's buffers and is then taken as one batch. That is
//! cheaper than handing every message from one thread to another.

mod desk;
mod drain;
mod error;
mod host;
mod meter;
mod reload;
mod service;
pub(crate) mod status;
mod synced;
mod tasks;
pub(crate) mod watch;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use desk::Question;
pub(crate) use desk::{Answer, Desk};
pub use error::DaemonError;
use hashbrown::HashMap;
use meter::{Meters, SAMPLE_EVERY};
use rustix::process::{Resource, Rlimit};
use sd_notify::NotifyState;
use tasks::Tasks;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};
use watch::Watch;

use crate::gateway::{Action, Event, Gateway, Kept, LinkId, Reply, Tuning};
use crate::plan::Plan;
use crate::state::StateError;
use crate::store::StateDir;
use crate::task::{Envelope, Hub};
use crate::time::Mono;
use crate::{control, web};

/// Runs until SIGTERM or SIGINT, and then commits. A reload reads `config`. `beside` runs on the same thread for as long.
pub fn run(
    plan: &Plan,
    config: Option<&Path>,
    beside: impl Future<Output = ()> + Send + 'static,
) -> Result<(), DaemonError> {
    let dir = plan.gateway.state_dir.as_ref().ok_or(DaemonError::NoStateDir)?;
    // The usual soft limit of 1,024 files would cap the listener's connections, and could starve the store.
    let files = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (desk, questions) = Desk::new();
        let stop = service::handle_signals(desk.clone())?;
        service::feed_watchdog()?;
        let in_state = |error| DaemonError::State(dir.clone(), error);
        let (disk, watch) = (StateDir::lock(dir).map_err(in_state)?, Rc::new(Watch::new(plan)));
        let gateway = Gateway::new(plan.clone(), Box::new(disk), Box::new(host::Machine::new()), Tuning::default());
        let mut gateway = gateway.observed_by(watch.clone());
        let (is_paused, started) = (tokio::sync::watch::Sender::new(false), gateway.now().mono);
        let ((hub, inbox), (ended, mut a_task_ends)) = (Hub::new(is_paused.subscribe()), mpsc::unbounded_channel());
        let mut daemon = Daemon {
            config: config.map(Into::into),
            dir: dir.clone(),
            tasks: Tasks::new(hub, ended),
            links: HashMap::new(),
            meters: Meters::default(),
            samples_at: Instant::now(),
            reports_at: started + SAMPLE_EVERY,
            gateway,
            watch,
            is_paused,
            is_draining: false,
            inbox,
            questions,
            started,
        };
        let _sockets = control::serve(dir, &desk);
        plan.status.clone().map(|settings| tokio::spawn(web::serve(settings, desk)));
        tokio::spawn(beside);
        let ends = async {
            tokio::select! {
                _ = stop => true,
                _ = a_task_ends.recv() => false,
            }
        };
        if daemon.serve(ends).await.map_err(in_state)? { Ok(()) } else { Err(DaemonError::SinkGone) }
    });
    // A name lookup or a write to a stalled pipe may never return.
    runtime.shutdown_timeout(drain::LULL);
    outcome
}

pub(crate) struct Daemon {
    pub gateway: Gateway,
    pub watch: Rc<Watch>,
    config: Option<PathBuf>,
    dir: PathBuf,
    is_paused: tokio::sync::watch::Sender<bool>,
    /// Sockets are about to be closed, so they are read even during a pause.
    is_draining: bool,
    inbox: mpsc::Receiver<Envelope>,
    questions: mpsc::Receiver<Question>,
    links: HashMap<LinkId, mpsc::UnboundedSender<Vec<Reply>>>,
    tasks: Tasks,
    started: Mono,
    meters: Meters,
    samples_at: Instant,
    /// When the next `health` record is due.
    reports_at: Mono,
}

impl Daemon {
    /// Returns what `ends` does.
    async fn serve(&mut self, ends: impl Future<Output = bool>) -> Result<bool, StateError> {
        let mut ends = std::pin::pin!(ends);
        let was_told_to = loop {
            let asker = tokio::select! {
                biased;
                asker = self.work() => asker?,
                was_told_to = &mut ends => break was_told_to,
            };
            _ = asker.send(self.reload().await?);
        };
        service::notify(NotifyState::Stopping);
        if self.tasks.have_started() {
            self.wind_down().await?;
        }
        Ok(was_told_to)
    }

    /// The store is open for the first time.
    async fn begin(&mut self) {
        let (id, dir) = (&self.gateway.plan().gateway.id, self.dir.display());
        tracing::info!("tidegate {} runs as `{id}`, with its state in {dir}", env!("CARGO_PKG_VERSION"));
        self.tasks.follow(&self.gateway, &Kept::default()).await;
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
                Some(envelope) = self.inbox.recv(), if !is_behind => self.take(envelope)?,
                Some(question) = self.questions.recv() => match question {
                    Question::Errand(errand) => errand(self)?,
                    Question::Reload(asker) => return Ok(asker),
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
    fn take(&mut self, first: Envelope) -> Result<(), StateError> {
        let mut next = Some(first);
        while let Some(Envelope { event, replies }) = next {
            let event = self.tasks.place(event);
            match (&event, replies) {
                (Some(Event::Opened(link, _)), Some(replies)) => _ = self.links.insert(*link, replies),
                (Some(Event::Closed { link, .. }), _) => _ = self.links.remove(link),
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
                Action::Reply(link, replies) => _ = self.links.get(&link).map(|link| link.send(replies)),
                Action::Close(link) => _ = self.links.remove(&link),
                Action::Hand { sink, parcels } => self.tasks.hand(sink, parcels),
            }
        }
    }
}

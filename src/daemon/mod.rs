//! Runs a plan on the real machine, with its sockets, ports and disk.

pub(crate) mod admin;
mod error;
pub(crate) mod event_loop;
mod host;
mod reactor;
mod service;
mod synced;

use std::path::Path;
use std::rc::Rc;

use admin::{control, http};
use event_loop::{Daemon, LULL};
use rustix::process::{Resource, Rlimit};
use tokio::sync::mpsc;

use crate::gateway::{Gateway, Tuning};
use crate::plan::Plan;
use crate::storage::StateDir;

pub use error::DaemonError;

/// Runs until SIGTERM or SIGINT, and then commits.
///
/// A reload reads the file `config`; with `None` there is no reloading. The future `beside` runs beside the daemon's
/// sources for as long as the daemon does.
pub fn run(
    plan: &Plan,
    config: Option<&Path>,
    beside: impl Future<Output = ()> + Send + 'static,
) -> Result<(), DaemonError> {
    // The usual soft limit of 1,024 files would cap the listener's connections, and could starve the store.
    let files = rustix::process::getrlimit(Resource::Nofile);
    _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

    // A name lookup or a write to a stalled pipe may never return.
    reactor::run(serve(plan, config, beside), LULL)?
}

async fn serve(
    plan: &Plan,
    config: Option<&Path>,
    beside: impl Future<Output = ()> + Send + 'static,
) -> Result<(), DaemonError> {
    let dir = plan.gateway.state_dir.as_ref().ok_or(DaemonError::NoStateDir)?;
    let state_error = |error| DaemonError::State(dir.clone(), error);
    let signals = service::Signals::catch()?;
    service::feed_watchdog()?;

    let disk = StateDir::lock(dir).map_err(state_error)?;
    let gateway = Gateway::new(
        plan.clone(),
        Rc::new(disk),
        Box::new(host::Machine::new()),
        Tuning::for_memory(plan.gateway.memory_limit),
    );
    let (ended, mut task_ends) = mpsc::unbounded_channel();
    let (mut daemon, handle) = Daemon::new(gateway, dir, config, ended);

    let reloader = handle.clone();
    let stop = signals.handle(move || reloader.clone().reload_and_log());
    let _sockets = control::serve(dir, &handle);
    if let Some(settings) = plan.status.clone() {
        tokio::spawn(http::serve(settings, handle));
    }
    tokio::spawn(beside);

    let end = async {
        tokio::select! {
            _ = stop => Ok(()),
            _ = task_ends.recv() => Err(DaemonError::SinkGone),
        }
    };
    daemon.serve(end).await.map_err(state_error)?
}

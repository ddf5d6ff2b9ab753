//! The way from the control socket and the status server to the daemon. A question has one turn of the main loop, so a
//! long list is asked for page by page, and intake goes on in between.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::Daemon;
use crate::storage::{self, StateError};

/// Or why there is none.
pub(crate) type Answer<T> = Result<T, String>;

/// Its error stops the daemon.
type Job = Box<dyn FnOnce(&mut Daemon) -> storage::Result<()> + Send>;

pub(super) enum Command {
    Job(Job),
    Reload(oneshot::Sender<Answer<String>>),
}

#[derive(Clone)]
pub(crate) struct DaemonHandle(mpsc::Sender<Command>);

impl DaemonHandle {
    pub(super) fn new() -> (DaemonHandle, mpsc::Receiver<Command>) {
        let (sender, commands) = mpsc::channel(1);
        (DaemonHandle(sender), commands)
    }

    async fn put<T>(&self, command: impl FnOnce(oneshot::Sender<Answer<T>>) -> Command) -> Answer<T> {
        let (sender, answer) = oneshot::channel();
        _ = self.0.send(command(sender)).await;
        answer.await.unwrap_or(Err("the daemon is stopping".into()))
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Daemon) -> storage::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let job = |sender: oneshot::Sender<_>| {
            Command::Job(Box::new(|daemon| {
                _ = sender.send(look(daemon).map_err(|error| format!("the state can't be read: {error}")));
                Ok(())
            }))
        };
        self.put(job).await
    }

    /// The gateway gets over an I/O error by itself. After any other, it is in no state to go on.
    pub async fn change<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Daemon) -> storage::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let job = |sender: oneshot::Sender<_>| {
            Command::Job(Box::new(|daemon| {
                _ = sender.send(match act(daemon) {
                    Ok(done) => Ok(done),
                    Err(StateError::Io(error)) => Err(format!("the state can't be changed: {error}")),
                    Err(fatal) => return Err(fatal),
                });
                Ok(())
            }))
        };
        self.put(job).await
    }

    /// Answers with what has changed.
    pub async fn reload(&self) -> Answer<String> {
        self.put(Command::Reload).await
    }

    /// For a caller with no use for the answer, which the daemon logs.
    pub async fn reload_and_log(self) {
        _ = self.reload().await;
    }

    /// Between two pages. Sockets are polled only when no task is ready to run.
    pub async fn stand_back(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

//! How the control socket and the status server reach the daemon. A job takes one turn of the event loop, so a long
//! list is fetched page by page, and intake goes on in between.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::Daemon;
use crate::storage::{self, StateError};

/// The result of a command, or the message that tells the operator why it failed.
pub(crate) type Answer<T> = Result<T, String>;

/// A closure that runs on the event loop. An error from a job stops the daemon.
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

    async fn request<T>(&self, command: impl FnOnce(oneshot::Sender<Answer<T>>) -> Command) -> Answer<T> {
        let (sender, answer) = oneshot::channel();
        _ = self.0.send(command(sender)).await;
        answer.await.unwrap_or(Err("the daemon is stopping".into()))
    }

    /// Runs `read` on the event loop. A storage error fails the command, and the daemon goes on.
    pub async fn ask<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Daemon) -> storage::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let job = |sender: oneshot::Sender<_>| {
            Command::Job(Box::new(|daemon| {
                let answer = read(daemon).map_err(|error| format!("the state can't be read: {error}"));
                _ = sender.send(answer);
                Ok(())
            }))
        };
        self.request(job).await
    }

    /// Runs `write` on the event loop. The gateway recovers from an I/O error by itself. Any other error stops the
    /// daemon.
    pub async fn change<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Daemon) -> storage::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let job = |sender: oneshot::Sender<_>| {
            Command::Job(Box::new(|daemon| {
                let answer = match write(daemon) {
                    Ok(output) => Ok(output),
                    Err(StateError::Io(error)) => Err(format!("the state can't be changed: {error}")),
                    Err(fatal) => return Err(fatal),
                };
                _ = sender.send(answer);
                Ok(())
            }))
        };
        self.request(job).await
    }

    /// Reloads the configuration, and returns a description of the changes.
    pub async fn reload(&self) -> Answer<String> {
        self.request(Command::Reload).await
    }

    /// Reloads the configuration, and discards the answer, which the daemon has logged.
    pub async fn reload_and_log(self) {
        _ = self.reload().await;
    }

    /// Lets input in between two pages. A yield would not do, since sockets are polled only when no task is ready to
    /// run.
    pub async fn yield_to_intake(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

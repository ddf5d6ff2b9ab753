//! The way from the control socket and the status server to the daemon. A question has one turn of the main loop, so a
//! long list is asked for page by page, and intake goes on in between.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::Daemon;
use crate::state::{self, StateError};

/// Or why there is none.
pub(crate) type Answer<T> = Result<T, String>;

/// Its error stops the daemon.
type Errand = Box<dyn FnOnce(&mut Daemon) -> state::Result<()> + Send>;

pub(super) enum Question {
    Errand(Errand),
    Reload(oneshot::Sender<Answer<String>>),
}

#[derive(Clone)]
pub(crate) struct Desk(mpsc::Sender<Question>);

impl Desk {
    pub(super) fn new() -> (Desk, mpsc::Receiver<Question>) {
        let (sender, questions) = mpsc::channel(1);
        (Desk(sender), questions)
    }

    async fn put<T>(&self, question: impl FnOnce(oneshot::Sender<Answer<T>>) -> Question) -> Answer<T> {
        let (sender, answer) = oneshot::channel();
        _ = self.0.send(question(sender)).await;
        answer.await.unwrap_or(Err("the daemon is stopping".into()))
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Daemon) -> state::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let errand = |sender: oneshot::Sender<_>| {
            Question::Errand(Box::new(|daemon| {
                _ = sender.send(look(daemon).map_err(|error| format!("the state can't be read: {error}")));
                Ok(())
            }))
        };
        self.put(errand).await
    }

    /// The gateway gets over an I/O error by itself. After any other, it is in no state to go on.
    pub async fn change<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Daemon) -> state::Result<T> + Send + 'static,
    ) -> Answer<T> {
        let errand = |sender: oneshot::Sender<_>| {
            Question::Errand(Box::new(|daemon| {
                _ = sender.send(match act(daemon) {
                    Ok(done) => Ok(done),
                    Err(StateError::Io(error)) => Err(format!("the state can't be changed: {error}")),
                    Err(fatal) => return Err(fatal),
                });
                Ok(())
            }))
        };
        self.put(errand).await
    }

    /// Answers with what has changed.
    pub async fn reload(&self) -> Answer<String> {
        self.put(Question::Reload).await
    }

    /// Between two pages. Sockets are polled only when no task is ready to run.
    pub async fn stand_back(&self) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

//! A job as a coroutine. It is written as `async` code, and the engine polls it a little at a time, between other
//! inputs.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::{Task, alarms, lags, search, windows};
use crate::engine::schema::{Finding, Scope, Stretch};
use crate::model::time::EventTime;
use crate::storage::history::{Coverage, History, Scan, Selection};
use crate::storage::{Key, Result, StateError};

/// A job pauses after about this many readings, which take a few milliseconds.
const EFFORT: usize = 2048;

/// Why a job ends early.
pub(super) enum Stop {
    /// The history lacks something, or a function has turned out to keep state.
    Short,
    Error(StateError),
}

impl From<StateError> for Stop {
    fn from(error: StateError) -> Stop {
        Stop::Error(error)
    }
}

pub(super) type Work<T = ()> = std::result::Result<T, Stop>;

/// What a job and the engine hand each other at a pause.
#[derive(Default)]
pub(super) struct JobChannel {
    selection: Cell<Option<Selection>>,
    scan: Cell<Option<Scan>>,
    finding: Cell<Option<Finding>>,
    /// What the history had when the last scan was made.
    pub coverage: Cell<Coverage>,
    effort: Cell<usize>,
}

impl JobChannel {
    async fn pause(&self) {
        self.effort.set(0);
        let mut has_paused = false;
        poll_fn(|_| if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }).await
    }

    #[inline(always)]
    pub async fn spend(&self, effort: usize) {
        self.effort.set(self.effort.get() + effort);
        if self.effort.get() >= EFFORT {
            self.pause().await;
        }
    }

    pub async fn scan(&self, selection: Selection) -> Work<Scan> {
        self.selection.set(Some(selection));
        self.pause().await;
        self.scan.take().ok_or(Stop::Short)
    }

    pub async fn report(&self, finding: Finding) {
        self.finding.set(Some(finding));
        self.pause().await;
    }
}

/// What must stay the same for a job to go on: the key, whether its epoch has ended, and the stretch.
type Identity = (Key, bool, [EventTime; 3]);

fn identity(key: &Key, scope: &Scope, stretch: &Stretch) -> Identity {
    (key.clone(), scope.ended.is_some(), [stretch.first, stretch.last, stretch.horizon])
}

pub(in crate::engine) struct Job {
    identity: Identity,
    channel: Rc<JobChannel>,
    work: Pin<Box<dyn Future<Output = Work>>>,
}

impl Job {
    pub(super) fn new(key: Key, task: Task) -> Job {
        let channel = Rc::new(JobChannel::default());
        let identity = identity(&key, &task.scope, &task.stretch);
        let own_channel = channel.clone();
        let work = async move {
            match task.chain.rules.last().and_then(|rule| rule.operator.reach()) {
                Some(reach) if task.name.is_empty() => search::find_keys(&own_channel, &task, reach).await,
                Some(reach) => windows::revise(&own_channel, &task, reach).await,
                None if task.chain.rules.last().is_some_and(|rule| rule.spec.kind.has_lags()) => {
                    lags::find_results(&own_channel, &task).await
                }
                None => alarms::find_excursions(&own_channel, &task).await,
            }
        };
        Job { identity, channel, work: Box::pin(work) }
    }

    pub(super) fn key(&self) -> &Key {
        &self.identity.0
    }

    pub(super) fn is_for(&self, key: &Key, scope: &Scope, stretch: &Stretch) -> bool {
        self.identity == identity(key, scope, stretch)
    }

    /// Runs the job to its next pause. It must not be called again after [`Finding::Done`].
    pub(super) fn advance(&mut self, history: &History, coverage: Coverage) -> Result<Option<Finding>> {
        match self.work.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => return Ok(Some(Finding::Done { is_short: false })),
            Poll::Ready(Err(Stop::Short)) => return Ok(Some(Finding::Done { is_short: true })),
            Poll::Ready(Err(Stop::Error(error))) => return Err(error),
            Poll::Pending => {}
        }
        if let Some(selection) = self.channel.selection.take().filter(|_| coverage != Coverage::Off) {
            self.channel.coverage.set(coverage);
            self.channel.scan.set(Some(history.scan(selection)?));
        }
        Ok(self.channel.finding.take())
    }
}

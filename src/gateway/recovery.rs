//! Storage faults. Nothing is acknowledged that isn't stored, and the gateway resumes by itself when it can.
//!
//! After any failed read or write, all that was built on the store is thrown away and loaded again. If the disk is
//! full, the reserve is given up first. The store then opens *drain-only*: it takes no readings, but sinks drain it.

use std::io::{self, ErrorKind};

use serde_json::json;

use super::Gateway;
use super::durable::Durable;
use crate::engine::Input;
use crate::model::time::{Moment, Mono, Span};
use crate::storage::{Opening, Result, Scope, StateError, is_disk_full};
use crate::util::throttle::throttled;

const RETRY: std::ops::Range<Span> = Span(250)..Span::seconds(30);
/// How often a full disk is checked for room. A check costs one system call.
const LOOK_FOR_ROOM: Span = Span::SECOND;
/// On a full disk, this much work is done between two commits at most.
const DRAIN_CALLS: usize = 256;
const DRAIN_BYTES: u64 = 64 << 10;

pub(super) struct StorageFault {
    pub retry_at: Mono,
    /// The backoff before the next retry.
    backoff: Span,
    is_disk_full: bool,
    /// The first error's text. Absent at an ordinary start.
    pub cause: Option<String>,
    /// The number of the failed commit, and for each source how many of its inputs no sender would repeat.
    in_doubt: Option<(u64, Vec<u64>)>,
    /// The head of the outbox when the file was last compacted, unless an operator has changed the outbox since.
    pub compacted: Option<u64>,
}

impl StorageFault {
    /// The state at a start, when the store has yet to be opened.
    pub fn starting() -> StorageFault {
        StorageFault {
            retry_at: Mono::MIN,
            backoff: RETRY.start,
            is_disk_full: false,
            cause: None,
            in_doubt: None,
            compacted: None,
        }
    }
}

impl Gateway {
    /// Turns a step's I/O error into a storage fault, to be retried. An error that waiting can't cure is passed on.
    pub(super) fn survive(&mut self, outcome: Result<()>) -> Result<()> {
        let error = match outcome {
            // A lack of permission at the first start is a mistake in the setup.
            Err(StateError::Io(error)) if self.has_run || error.kind() != ErrorKind::PermissionDenied => error,
            other => return other,
        };
        let mut fault = self.fault.take().unwrap_or_else(StorageFault::starting);
        let unsaved = self.sources.iter_mut().map(|source| std::mem::take(&mut source.unsaved)).collect();
        fault.in_doubt.get_or_insert((self.committed + 1, unsaved));
        fault.is_disk_full = is_disk_full(&error);
        fault.retry_at = self.host.now().mono + fault.backoff;
        let max_backoff = if fault.is_disk_full { Span::seconds(5) } else { RETRY.end };
        fault.backoff = (fault.backoff * 2).min(max_backoff);
        if fault.is_disk_full {
            self.disk.release_reserve();
        }
        self.report_fault(&mut fault, &error);
        self.fault = Some(fault);

        self.durable = None;
        for stream in self.sources.iter_mut().flat_map(|source| source.streams.values_mut()) {
            stream.tear();
        }
        for connection in self.connections.values_mut() {
            connection.session = None;
        }
        self.due = None;
        self.is_full = false;
        self.min_scope = Scope::Log;
        for id in std::mem::take(&mut self.owed) {
            self.drop_connection(id, self.now)?;
        }
        Ok(())
    }

    fn report_fault(&mut self, fault: &mut StorageFault, error: &io::Error) {
        let (what, until) = match is_disk_full(error) {
            true => ("the disk is full", "there is room"),
            false => ("the state can't be stored", "the disk works again"),
        };
        throttled!(
            self.failures,
            error,
            "{what} ({error}); intake is paused, and nothing is acknowledged, until {until}"
        );
        fault.cause.get_or_insert_with(|| error.to_string());
    }

    /// Tries to end a storage fault, if a retry is due.
    pub(super) fn recover(&mut self) -> Result<()> {
        let Some(fault) = &mut self.fault else { return Ok(()) };
        if fault.retry_at > self.host.now().mono {
            return Ok(());
        }
        if self.durable.is_none() {
            let opening = Opening {
                disk: self.disk.clone(),
                limits: self.tuning.store.clone(),
                retention: self.plan.history,
                seed: self.host.random()?,
                is_after_fault: fault.cause.is_some(),
                has_run: self.has_run,
                damage: self.damage.clone(),
            };
            let durable =
                Durable::open(&self.plan, opening, &mut *self.host, self.tuning.cache_bytes, self.observer.clone())?;
            self.sessions_id = durable.sessions_id;
            if !self.has_run {
                durable.outbox.report_leftovers(&durable.store)?;
            }
            // A commit that reported failure may be on the disk all the same.
            if let Some((failed_commit, unsaved)) = fault.in_doubt.take()
                && durable.store.commits() < failed_commit
            {
                for (source, unsaved) in self.sources.iter_mut().zip(unsaved) {
                    source.lost += unsaved;
                }
            }
            self.durable = Some(durable);
            if !fault.is_disk_full {
                self.min_scope = Scope::Checkpoint;
            }
            self.advance_to(Mono::MAX);
            self.commit()?;
            self.has_run = true;
            // The sinks go first, since there may be room for nothing more than draining.
            if let Some(fault) = self.fault.as_mut().filter(|fault| fault.is_disk_full) {
                fault.retry_at = self.host.now().mono + fault.backoff;
                return Ok(());
            }
        }
        self.trim_history()?;
        match self.disk.claim_reserve() {
            Ok(()) => self.resume(),
            Err(error) if is_disk_full(&error) => self.stay_drain_only(&error),
            Err(error) => Err(error.into()),
        }
    }

    fn stay_drain_only(&mut self, error: &io::Error) -> Result<()> {
        let Some(mut fault) = self.fault.take() else { return Ok(()) };
        if fault.cause.is_none() {
            self.report_fault(&mut fault, error);
        }
        fault.retry_at = self.host.now().mono + LOOK_FOR_ROOM;
        self.fault = Some(fault);
        self.make_room()
    }

    /// The gateway's own data may be what fills the disk. So whenever the sinks have taken everything, a few more
    /// windows may close, and when no window is due the file shrinks.
    fn make_room(&mut self) -> Result<()> {
        let now = self.now;
        let (Some(durable), Some(fault)) = (&mut self.durable, &mut self.fault) else { return Ok(()) };
        let is_drained = durable.outbox.backlog() == 0 && self.due.is_none();
        if !is_drained {
            fault.retry_at = now.mono + RETRY.start;
            return Ok(());
        }
        // While a revision waits, which it does until there is room, each call runs only one timer.
        let mut has_more_timers = true;
        for _ in 0..DRAIN_CALLS {
            has_more_timers = durable.work(now)?;
            if !has_more_timers || durable.outbox.backlog() >= DRAIN_BYTES || durable.is_heavy() {
                break;
            }
        }
        if has_more_timers {
            fault.retry_at = now.mono + RETRY.start;
        }
        if durable.has_changes() {
            return self.commit();
        }
        let head = durable.outbox.state.head;
        if fault.compacted != Some(head) {
            fault.compacted = Some(head);
            self.min_scope = Scope::Checkpoint;
            self.commit_and_ack(now)?;
            self.opened_mut()?.store.compact()?;
        }
        Ok(())
    }

    fn resume(&mut self) -> Result<()> {
        let fault = self.fault.take();
        let now = self.advance_to(Mono::MAX);
        let cause = fault.as_ref().and_then(|fault| fault.cause.clone());
        let outcome = self.rejoin(cause.as_deref(), now);
        if outcome.is_err() {
            // The next attempt keeps the longer backoff.
            self.fault = fault;
        } else if cause.is_some() {
            throttled!(self.failures, info, "the state can be stored again, and intake resumes");
        }
        outcome
    }

    /// Tells the engine what happened during the fault.
    fn rejoin(&mut self, cause: Option<&str>, now: Moment) -> Result<()> {
        let Some(durable) = &mut self.durable else { return Ok(()) };
        durable.input(now, Input::Start { boot: &self.host.boot(), paused: false })?;
        self.catch_up(now)?;
        let Some(durable) = &mut self.durable else { return Ok(()) };
        for (source, state) in self.sources.iter().enumerate() {
            durable.input(now, if state.up { Input::SourceUp { source } } else { Input::SourceDown { source } })?;
        }
        if let Some(cause) = cause {
            durable.input(
                now,
                Input::Announcement { key: "disk", data: json!({ "state": "disk_recovered", "reason": cause }) },
            )?;
        }
        self.count_lost(now)?;
        self.must_resume = true;
        self.commit()
    }
}

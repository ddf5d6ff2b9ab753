//! The daemon without its sockets: it owns the engine and the store, and decides when to commit.
//!
//! Sources and sinks reach it as [`Event`]s and are answered with [`Action`]s. Two rules hold throughout: an ack is
//! released only by the commit that holds its reading, and a sink is handed only committed records.

mod commit;
mod damage;
mod durable;
mod event;
mod export;
mod handover;
mod host;
mod identity;
mod ingress;
mod migration;
mod outbox;
mod recovery;
mod reload;
mod replay;
mod schema;

use std::collections::VecDeque;
use std::rc::Rc;

use durable::Durable;
use hashbrown::HashMap;
use ingress::connection::Connection;
use ingress::intake::SourceState;
use outbox::sink_queue::SinkQueue;
use recovery::StorageFault;

use crate::engine::{Counters, Engine, Input};
use crate::model::time::{Moment, Mono, Span};
use crate::plan::Plan;
use crate::storage::{DamageList, Disk, Key, Result, Rows, Scope, StateError};
use crate::util::throttle::Throttle;

pub use damage::DamageReport;
pub use event::{Action, ConnectionId, Defect, Delivery, Event, Packet, Peer, Publish, Reply};
pub use handover::{Handover, Lane, OutboundRecord, Report};
pub use host::{Host, Observer, Tuning};
pub use identity::Hardware;
pub use outbox::backlog::{Backlog, RecordSelector, Waiting};
pub use outbox::sink_queue::Progress;
pub use reload::KeptTasks;

/// The unacknowledged messages that a broker is invited to send: over a default interval's worth at 1,000 a second.
pub const BROKER_WINDOW: u16 = 8192;
/// The unacknowledged messages that a device is invited to send.
pub const DEVICE_WINDOW: u16 = 1024;
/// How often the inputs that are lost during a pause are counted, and the history is trimmed.
const COUNT_LOST: Span = Span::seconds(10);

/// The gateway's methods fail only on errors that waiting can't cure: a newer file, or a lack of permission.
pub struct Gateway {
    plan: Plan,
    disk: Rc<dyn Disk>,
    host: Box<dyn Host>,
    /// The time that the input has reached. While the disk is slow, input waits, and this lags behind the host's.
    now: Moment,
    damage: DamageList,
    tuning: Tuning,
    observer: Option<Rc<dyn Observer>>,
    durable: Option<Durable>,
    /// The seed of MQTT client ids. It is known once the store has been opened.
    sessions_id: u64,
    fault: Option<StorageFault>,
    /// The store has been opened and committed to.
    has_run: bool,
    /// The number of the last commit that is known to be durable.
    committed: u64,
    /// When the next commit is due, not counting the deadlines of brokers' acks.
    due: Option<Mono>,
    /// The next commit has at least this scope.
    min_scope: Scope,
    actions: Vec<Action>,

    sources: Vec<SourceState>,
    connections: HashMap<ConnectionId, Connection>,
    by_name: HashMap<Vec<u8>, ConnectionId>,
    /// Connections that were dropped and have yet to close, with their sources.
    dropped: HashMap<ConnectionId, usize>,
    /// The connections whose replies wait for a commit.
    owed: Vec<ConnectionId>,
    /// Connections whose remembered packets are to be forgotten, and when.
    ambiguous: VecDeque<(Mono, ConnectionId)>,
    deferred_bytes: usize,
    must_resume: bool,
    counts_lost_at: Mono,
    /// The last session that the collector looked at.
    collector_cursor: Key,

    sink_queues: Vec<SinkQueue>,
    /// The number of records that sinks have delivered or refused since the last commit.
    delivered: usize,
    /// The outbox is at its limit, so intake is paused.
    is_full: bool,
    /// The backlog at which the outbox was found full.
    full_at: u64,

    has_warned_of_small_window: bool,
    failures: Throttle,
    pauses: Throttle,
    drops: Throttle,
    dead_letter_log: Throttle,
}

impl Gateway {
    /// The first [`poll`](Self::poll) opens the store.
    pub fn new(plan: Plan, disk: Rc<dyn Disk>, mut host: Box<dyn Host>, tuning: Tuning) -> Gateway {
        Gateway {
            now: host.now(),
            damage: DamageList::default(),
            min_scope: Scope::Log,
            sources: vec![SourceState::default(); plan.sources.len()],
            sink_queues: plan.sinks.iter().map(SinkQueue::new).collect(),
            observer: None,
            durable: None,
            sessions_id: 0,
            fault: Some(StorageFault::starting()),
            has_run: false,
            committed: 0,
            due: None,
            actions: Vec::new(),
            connections: HashMap::new(),
            by_name: HashMap::new(),
            dropped: HashMap::new(),
            owed: Vec::new(),
            ambiguous: VecDeque::new(),
            deferred_bytes: 0,
            must_resume: false,
            counts_lost_at: Mono::MIN,
            collector_cursor: Key::default(),
            delivered: 0,
            is_full: false,
            full_at: 0,
            has_warned_of_small_window: false,
            failures: Throttle::default(),
            pauses: Throttle::default(),
            drops: Throttle::default(),
            dead_letter_log: Throttle::default(),
            plan,
            disk,
            host,
            tuning,
        }
    }

    pub fn observed_by(self, observer: Rc<dyn Observer>) -> Gateway {
        Gateway { observer: Some(observer), ..self }
    }

    pub fn now(&mut self) -> Moment {
        self.host.now()
    }

    /// Lets the input's time go on to `until`, or to the present.
    fn advance_to(&mut self, until: Mono) -> Moment {
        let present = self.host.now();
        let mono = until.max(self.now.mono).min(present.mono);
        self.now = Moment { wall: present.wall - (present.mono - mono), mono, ..present };
        self.now
    }

    fn closed(&self) -> StateError {
        std::io::Error::other(self.storage_fault().unwrap_or("it is still being opened")).into()
    }

    fn opened(&self) -> Result<&Durable> {
        self.durable.as_ref().ok_or_else(|| self.closed())
    }

    fn opened_mut(&mut self) -> Result<&mut Durable> {
        let closed = self.closed();
        self.durable.as_mut().ok_or(closed)
    }

    /// The engine and its rows, for inspection.
    pub fn engine(&self) -> Result<(&Engine, &dyn Rows)> {
        self.opened().map(|durable| (&durable.engine, &durable.store as _))
    }

    pub fn storage_fault(&self) -> Option<&str> {
        self.fault.as_ref()?.cause.as_deref()
    }

    pub fn is_source_up(&self, source: usize) -> bool {
        self.sources.get(source).is_some_and(|state| state.up)
    }

    pub fn progress(&self, sink: usize) -> Progress {
        self.sink_queues.get(sink).map(|queue| queue.progress).unwrap_or_default()
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn is_open(&self) -> bool {
        self.durable.is_some()
    }

    /// The MQTT client id of a source or sink. The store must have been open.
    pub fn client_id(&self, configured: Option<&str>, role: &str, name: &str) -> String {
        configured.map_or_else(|| identity::client_id(self.sessions_id, role, name), String::from)
    }

    /// The topic filters that were removed from a source, which must unsubscribe from them.
    pub fn old_filters(&self, source: &str) -> Vec<String> {
        let Some(durable) = &self.durable else { return Vec::new() };
        let Some(index) = self.plan.source_index(source) else { return Vec::new() };
        durable.old_filters.get(index).cloned().unwrap_or_default()
    }

    /// Whether there is work that must be done before the next event. [`handle`](Self::handle) would do it all before
    /// it returned.
    pub fn is_behind(&self) -> bool {
        self.next_timer().is_some_and(|due| due <= self.now.mono)
    }

    fn next_timer(&self) -> Option<Mono> {
        if self.fault.is_some() {
            return None;
        }
        self.durable.as_ref()?.engine.next_call()
    }

    pub fn counters(&self) -> Option<Counters> {
        self.durable.as_ref().map(|durable| durable.engine.counters())
    }

    /// Whether every connected sink has delivered all that it could be handed.
    pub fn are_sinks_idle(&self) -> bool {
        self.sink_queues.iter().all(SinkQueue::is_idle)
    }

    pub fn actions(&mut self) -> std::vec::Drain<'_, Action> {
        self.actions.drain(..)
    }

    /// Takes an event that has just happened.
    pub fn handle(&mut self, event: Event) -> Result<()> {
        self.handle_arrived(event, Mono::MAX)
    }

    /// Takes an event that has waited since `arrived`.
    pub fn handle_arrived(&mut self, event: Event, arrived: Mono) -> Result<()> {
        let now = self.advance_to(arrived);
        let caught_up = self.catch_up(now);
        self.survive(caught_up)?;
        let outcome = match event {
            Event::Opened(connection, peer) => {
                // A device that never hears back must not wait for ever.
                self.open_connection(connection, peer, now).inspect_err(|_| self.owed.push(connection))
            }
            Event::Packets(connection, packets) => {
                for packet in packets {
                    let outcome = self.finish_input(now).and_then(|()| self.take_packet(connection, packet, now));
                    self.survive(outcome)?;
                }
                Ok(())
            }
            Event::Closed { connection, orderly } => {
                self.dropped.remove(&connection);
                self.close_connection(connection, orderly, now)
            }
            Event::Bytes { source, peer, bytes } => self.take_bytes(source, &peer, &bytes, now),
            Event::HangUp { source, peer } => self.end_stream(source, &peer, now),
            Event::Polled { source, topic, values } => self.take_polled(source, &topic, &values, now),
            Event::Refused { source, .. } if self.fault.is_some() => {
                if let Some(state) = self.sources.get_mut(source) {
                    state.lost += 1;
                }
                Ok(())
            }
            Event::Refused { source, topic, payload, reason } => self.tell(
                now,
                Input::Refused { source, topic: topic.as_deref(), payload: &payload, reason: &reason, count: 1 },
            ),
            Event::SourceState { source, up } => {
                if let Some(state) = self.sources.get_mut(source) {
                    state.up = up;
                }
                let ended = self.end_stream(source, "", now);
                self.survive(ended)?;
                self.tell(now, if up { Input::SourceUp { source } } else { Input::SourceDown { source } })
            }
            Event::Health(data) => self.tell(now, Input::Health(data)),
            Event::Sink { sink, report } => {
                self.take_report(sink, report, now);
                Ok(())
            }
        };
        self.survive(outcome)
    }

    /// Does what is due: timers, a commit, records for the sinks. Call it after any events, and again within the
    /// time that it returns.
    pub fn poll(&mut self) -> Result<Span> {
        self.poll_until(Mono::MAX)
    }

    /// Like [`poll`](Self::poll), while an event that arrived at `until` has yet to be handled. No timer overtakes it.
    pub fn poll_until(&mut self, until: Mono) -> Result<Span> {
        self.advance_to(until);
        let outcome = self.recover().and_then(|()| self.advance());
        self.survive(outcome)?;
        let now = self.host.now().mono;
        let has_immediate_work = |durable: &Durable| {
            durable.store.has_found_damage() || durable.may_have_news_of_damage || durable.engine.has_revisions()
        };
        let has_work = self.fault.is_none() && self.durable.as_ref().is_some_and(has_immediate_work)
            || self.must_resume
            || self.sink_queues.iter().any(SinkQueue::has_more_to_skip);
        let deadlines = [
            self.commit_due(),
            self.next_timer(),
            self.fault.as_ref().map(|fault| fault.retry_at),
            self.ambiguous.front().map(|(due, _)| *due),
            has_work.then_some(now),
        ];
        let waits = self.sink_queues.iter().filter_map(|queue| queue.wait_ends(now));
        // Even with nothing due, the clock is read every second, to notice if it steps.
        let mut sleep = Span::SECOND;
        for due in deadlines.into_iter().flatten().chain(waits) {
            sleep = sleep.min(due - now);
        }
        Ok(sleep.max(Span::ZERO))
    }

    pub fn is_paused(&self) -> bool {
        self.fault.is_some() || self.is_full
    }

    /// Gives the engine an input, unless a storage fault has stopped the engine.
    fn tell(&mut self, now: Moment, input: Input) -> Result<()> {
        self.finish_input(now)?;
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        durable.input(now, input)
    }

    /// Runs some of the timers that are due, and returns whether more are due.
    fn work(&mut self, now: Moment) -> Result<bool> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(false) };
        let has_more = durable.work(now)?;
        if durable.is_heavy() {
            self.commit_and_ack(now)?;
            // That commit left out the sinks' reports.
            self.commit_by(now.mono);
        }
        if !has_more {
            self.introduce_sources(now)?;
        }
        Ok(has_more)
    }

    /// Works off the rest of a large input, if there is one.
    #[inline]
    fn finish_input(&mut self, now: Moment) -> Result<()> {
        if self.is_busy() { self.catch_up(now).and_then(|()| self.commit_if_heavy()) } else { Ok(()) }
    }

    /// Whether a large input has yet to be worked off.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.durable.as_ref().is_some_and(|durable| durable.engine.is_busy())
    }

    fn catch_up(&mut self, now: Moment) -> Result<()> {
        while self.work(now)? {}
        Ok(())
    }

    /// Does a little of the work on late readings. Live input gets its turn in between.
    fn revise(&mut self) -> Result<()> {
        let Some(durable) = self.durable.as_mut().filter(|_| self.fault.is_none()) else { return Ok(()) };
        durable.revise()?;
        if durable.is_heavy() || self.is_over_limit() { self.commit() } else { Ok(()) }
    }

    fn trim_history(&mut self) -> Result<()> {
        self.durable.as_mut().map_or(Ok(()), |durable| durable.store.trim_history(durable.engine.now()))
    }

    fn advance(&mut self) -> Result<()> {
        let now = self.now;
        if self.work(now)? {
            return Ok(());
        }
        self.tell(now, Input::Tick)?;
        if std::mem::take(&mut self.must_resume) || now.mono >= self.counts_lost_at {
            self.counts_lost_at = now.mono + COUNT_LOST;
            self.count_lost(now)?;
            self.resume_connections(now)?;
            self.trim_history()?;
            self.catch_up(now)?;
        }
        self.revise()?;
        self.report_damage(now)?;
        self.settle_ambiguous(now)?;
        self.supply_sinks(now)?;
        self.schedule_commit(now.mono);
        if self.commit_due().is_some_and(|due| due <= now.mono) {
            self.commit()?;
            self.supply_sinks(now)?;
            self.schedule_commit(now.mono);
        }
        Ok(())
    }
}

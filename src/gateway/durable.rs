//! The state that is rebuilt from disk after a failed commit: the store, the engine and the outbox.

use std::rc::Rc;

use super::outbox::Outbox;
use super::schema::Subscriptions;
use super::{Host, Observer, identity, migration, replay};
use crate::engine::{self, Engine, Input, Output, Request};
use crate::model::record::{Body, Origin, Publication, Rejection};
use crate::model::time::{Moment, Span};
use crate::plan::{MqttRole, Plan};
use crate::storage::{Commit, Key, Opening, Result, Rows, Scope, Space, Start, Store};
use crate::util::throttle::{Throttle, throttled};

/// Changes of this size are committed without waiting, to keep memory bounded.
const HEAVY_BYTES: usize = 1 << 20;
/// A checkpoint is due after this much work, so that a recovery takes no longer.
const MAX_WORK_IN_LOG: Span = Span::MINUTE;
/// A checkpoint is due after this many records.
const MAX_RECORDS_IN_LOG: u64 = 250_000;
/// After a crash, this many sequence numbers are skipped. Damage may have erased commits without a trace, and their
/// records may have left, so this is well over what a log can hold.
const SKIPPED_AFTER_CRASH: u64 = 1_000_000;

pub(super) struct Durable {
    pub store: Store,
    pub engine: Engine,
    pub outbox: Outbox,
    pub origin: Origin,
    pub sessions_id: u64,
    /// For each source, the topic filters that it once had and may still be subscribed to.
    pub old_filters: Vec<Vec<String>>,
    /// What the formats want published at their sources' brokers.
    pub requests: Vec<Request>,
    /// An event waits for the next commit.
    pub has_event: bool,
    /// How many devices and groups had their windows rebuilt at the opening, if some had to.
    pub rebuilt: Option<u64>,
    /// Some stored damage may have had no event yet.
    pub may_have_news_of_damage: bool,
    /// The CPU time and the last record at the last checkpoint.
    checkpointed: (Span, u64),
    sinks_take_readings: bool,
    observer: Option<Rc<dyn Observer>>,
    /// A log throttle for each source or function, so that one bad device doesn't hide the rejections of other sources.
    rejections: hashbrown::HashMap<String, Throttle>,
}

impl Durable {
    pub fn open(
        plan: &Plan,
        opening: Opening,
        host: &mut dyn Host,
        cache_bytes: usize,
        observer: Option<Rc<dyn Observer>>,
    ) -> Result<Durable> {
        let cpu_time = host.cpu_time();
        let (mut store, start) = Store::open(opening)?;
        // A checkpoint would hide that the file is a backup, so the new id must go into the first.
        let ids = identity::establish(&mut store, &host.hardware(), start == Start::Restored, host.random()?)?;
        let origin = Origin { gateway: plan.gateway.id.clone(), store: ids.records };
        migration::run(&mut store)?;
        let rebuilt = engine::repair(plan, &mut store)?;

        let mut outbox = Outbox::recover(&mut store, &plan.sinks)?;
        let mut engine = Engine::resume(plan, &mut store, engine::Options { cache_bytes, ..Default::default() })?;
        let skipped = if start == Start::Crashed { SKIPPED_AFTER_CRASH } else { 0 };
        let last_used = engine.last_record().max(outbox.state.head - 1) + skipped;
        let new_records = replay::replay_log(plan, &mut store, &mut engine, &mut outbox, &origin, last_used)?;
        if new_records > 0 {
            tracing::warn!(
                "the log gave {new_records} records that it had not given when it was written; they go out under new ids"
            );
        }
        engine.start_journal();
        let last_record = (engine.last_record() + skipped).max(last_used + new_records);
        engine.skip_records(&mut store, last_record)?;
        if start == Start::Restored || rebuilt.is_some() {
            engine.skip_revisions(&mut store, host.now().wall)?;
        }
        if start == Start::Restored {
            engine.adopt_after_restore(plan, &mut store)?;
        } else {
            engine.adopt(plan, &mut store)?;
        }
        outbox.arrange(&store, &plan.sinks, &engine.removed_rules())?;
        store.trim_history(engine.now())?;

        let mut durable = Durable {
            outbox,
            engine,
            origin,
            sessions_id: ids.sessions,
            old_filters: old_filters(plan, &mut store)?,
            requests: Vec::new(),
            has_event: false,
            rebuilt,
            may_have_news_of_damage: true,
            checkpointed: (cpu_time, last_record),
            sinks_take_readings: plan.sends("reading"),
            rejections: Default::default(),
            observer,
            store,
        };
        durable.input(host.now(), Input::Start { boot: &host.boot(), paused: true })?;
        Ok(durable)
    }

    pub fn input(&mut self, now: Moment, input: Input) -> Result<()> {
        let mut reports_readings = self.sinks_take_readings;
        if let Some(observer) = &self.observer {
            observer.input(now, &input);
            reports_readings |= observer.wants_readings();
        }
        self.engine.report_readings(&mut self.store, reports_readings)?;
        self.engine.handle(&mut self.store, now, input)?;
        self.take_output()
    }

    /// See [`Engine::replan`]. Everything must be committed.
    pub fn replan(&mut self, plan: &Plan, kept: &[Option<usize>]) -> Result<()> {
        self.sinks_take_readings = plan.sends("reading");
        self.old_filters = old_filters(plan, &mut self.store)?;

        self.engine.report_readings(&mut self.store, self.sinks_take_readings)?;
        self.engine.replan(plan, &mut self.store, kept)?;
        self.outbox.arrange(&self.store, &plan.sinks, &self.engine.removed_rules())?;
        self.take_output()
    }

    /// See [`Engine::work`].
    pub fn work(&mut self, now: Moment) -> Result<bool> {
        let has_more = self.engine.work(&mut self.store, now)?;
        self.take_output()?;
        Ok(has_more)
    }

    /// See [`Engine::revise`].
    pub fn revise(&mut self) -> Result<()> {
        if self.engine.revise(&mut self.store)? { self.take_output() } else { Ok(()) }
    }

    pub fn is_heavy(&self) -> bool {
        self.store.pending_bytes() + self.engine.journal_bytes() > HEAVY_BYTES || self.store.is_over_memory()
    }

    pub fn has_changes(&self) -> bool {
        self.engine.has_changes() || self.store.pending_bytes() > 0
    }

    /// Moves the engine's output into the outbox.
    fn take_output(&mut self) -> Result<()> {
        let mut clock_steps = Vec::new();
        for output in self.engine.output() {
            match output {
                Output::Request(request) => self.requests.push(*request),
                Output::ClockSet(steps) => {
                    tracing::info!("the gateway's clock is now synchronised");
                    clock_steps.extend(steps);
                }
                Output::Record(record, mark) => {
                    if let Some(observer) = &self.observer {
                        observer.record(&record, &self.origin);
                    }
                    if let Body::Rejected(rejection) = &record.body {
                        log_rejection(rejection, self.rejections.entry_ref(rejection.subject()).or_default());
                    }
                    self.has_event |= matches!(record.body, Body::Event(_));
                    if self.outbox.keeps(&record) {
                        let publication = Publication { origin: self.origin.clone(), record: *record };
                        self.outbox.append(&mut self.store, publication, mark)?;
                    }
                }
            }
        }
        for (period, step) in clock_steps {
            let recut = self.engine.recut(&mut self.store, period, step, self.outbox.sent_until(period))?;
            self.outbox.correct(&mut self.store, period, step, recut)?;
        }
        Ok(())
    }

    /// The scope that the next commit ought to have.
    pub fn due_scope(&self, cpu_time: Span) -> Result<Scope> {
        let (cpu_then, record_then) = self.checkpointed;
        if cpu_time - cpu_then > MAX_WORK_IN_LOG || self.engine.last_record() - record_then > MAX_RECORDS_IN_LOG {
            return Ok(Scope::Checkpoint);
        }
        self.store.due_scope(self.engine.now(), self.engine.unflushed())
    }

    pub fn commit(&mut self, scope: Scope, cpu_time: Span) -> Result<()> {
        self.note_damage()?;
        let Durable { store, engine, outbox, .. } = self;
        let steps = &engine.take_journal(store)?;
        outbox.flush(store)?;
        let commit =
            Commit { scope, now: engine.now(), steps, unwanted: &outbox.unwanted(), unflushed: engine.unflushed() };
        if store.commit(commit, |rows| engine.flush(rows))? >= Scope::Checkpoint {
            self.checkpointed = (cpu_time, self.engine.last_record());
        }
        self.has_event = false;
        self.outbox.measure(&self.store)
    }
}

fn log_rejection(rejection: &Rejection, throttle: &mut Throttle) {
    let subject = rejection.subject();
    let Rejection { topic, key, reason, payload, .. } = rejection;
    let on_topic = || topic.as_ref().map(|topic| format!(" on {topic:?}")).unwrap_or_default();
    let excerpt = || payload.chars().take(80).collect::<String>();
    // A reason may quote a device's text.
    let reason = || reason.replace(char::is_control, " ");
    match key {
        Some(key) => throttled!(throttle, warn, "function `{subject}` failed for {key:?}: {}", reason()),
        None => throttled!(throttle, warn, "source `{subject}` rejected {:?}{}: {}", excerpt(), on_topic(), reason()),
    }
}

/// A broker keeps a filter until it is unsubscribed, and may have been out of reach when the filter was removed.
/// So every filter that a source ever had is remembered.
fn old_filters(plan: &Plan, rows: &mut dyn Rows) -> Result<Vec<Vec<String>>> {
    let of_source = |source: &crate::plan::SourcePlan| {
        let Some(MqttRole::Subscriber { subscriptions, .. }) = source.transport.mqtt_role() else {
            return Ok(Vec::new());
        };
        let key = Key::new(Space::Subscriptions).text(&source.name);
        let Subscriptions(stored) = rows.load(&key)?.unwrap_or_default();
        let old: Vec<String> = stored.iter().filter(|filter| !subscriptions.contains(filter)).cloned().collect();
        if old.len() + subscriptions.len() != stored.len() {
            rows.save(&key, &Subscriptions([&old[..], subscriptions].concat()))?;
        }
        Ok(old)
    };
    plan.sources.iter().map(of_source).collect()
}

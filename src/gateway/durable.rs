//! The state that is rebuilt from disk after a failed commit: the store, the engine and the outbox.

use std::rc::Rc;

use super::outbox::Outbox;
use super::schema::Subscriptions;
use super::{Host, Observer, Tuning, identity, migration};
use crate::engine::{self, Engine, Input, Output};
use crate::model::record::{Body, Origin, Publication, Rejection};
use crate::model::time::Moment;
use crate::plan::{MqttRole, Plan};
use crate::storage::redb::{Disk, Store};
use crate::storage::{Key, Result, Rows, Space};
use crate::util::throttle::{Throttle, throttled};

/// Changes of this size are committed without waiting, to keep memory bounded.
const HEAVY_BYTES: usize = 2 << 20;

pub(super) struct Durable {
    pub store: Store,
    pub engine: Engine,
    pub outbox: Outbox,
    pub origin: Origin,
    pub sessions_id: u64,
    /// For each source, the topic filters that it once had and may still be subscribed to.
    pub old_filters: Vec<Vec<String>>,
    /// An event waits for the next commit.
    pub has_event: bool,
    sinks_take_readings: bool,
    observer: Option<Rc<dyn Observer>>,
    /// A log throttle for each source or function, so that one bad device doesn't hide the rejections of other sources.
    rejections: hashbrown::HashMap<String, Throttle>,
}

impl Durable {
    pub fn open(
        plan: &Plan,
        disk: &mut dyn Disk,
        host: &mut dyn Host,
        tuning: &Tuning,
        observer: Option<Rc<dyn Observer>>,
    ) -> Result<Durable> {
        let mut store = Store::open(disk.open()?, tuning.checkpoints.clone())?;
        let is_restored = disk.is_behind_mark(store.commits());
        let ids = identity::establish(&mut store, &host.hardware(), is_restored, host.random()?)?;
        // A migration's commits would hide that the file is a backup, so the new id must go into its first commit.
        migration::run(&mut store)?;
        let options = engine::Options {
            cache_bytes: tuning.cache_bytes,
            reports_readings: plan.sends("reading"),
            ..Default::default()
        };
        let engine = Engine::open(plan, &mut store, options)?;
        let mut durable = Durable {
            outbox: Outbox::load(&mut store, &plan.sinks, &engine.removed_rules())?,
            engine,
            origin: Origin { gateway: plan.gateway.id.clone(), store: ids.records },
            sessions_id: ids.sessions,
            old_filters: old_filters(plan, &mut store)?,
            has_event: false,
            sinks_take_readings: plan.sends("reading"),
            rejections: Default::default(),
            observer,
            store,
        };
        durable.input(host.now(), Input::Start { boot: &host.boot(), paused: true })?;
        Ok(durable)
    }

    pub fn input(&mut self, now: Moment, input: Input) -> Result<()> {
        if let Some(observer) = &self.observer {
            observer.input(now, &input);
            self.engine.report_readings(self.sinks_take_readings || observer.wants_readings());
        }
        self.engine.handle(&mut self.store, now, input)?;
        self.take_output()
    }

    /// See [`Engine::replan`]. Everything must be committed.
    pub fn replan(&mut self, plan: &Plan, kept: &[Option<usize>]) -> Result<()> {
        self.sinks_take_readings = plan.sends("reading");
        self.old_filters = old_filters(plan, &mut self.store)?;
        self.engine.report_readings(self.sinks_take_readings);
        self.engine.replan(plan, &mut self.store, kept)?;
        self.outbox = Outbox::load(&mut self.store, &plan.sinks, &self.engine.removed_rules())?;
        self.take_output()
    }

    /// See [`Engine::work`].
    pub fn work(&mut self, now: Moment) -> Result<bool> {
        let has_more = self.engine.work(&mut self.store, now)?;
        self.take_output()?;
        Ok(has_more)
    }

    pub fn is_heavy(&self) -> bool {
        self.store.pending_bytes() > HEAVY_BYTES
    }

    pub fn has_changes(&self) -> bool {
        self.engine.has_changes() || self.store.pending_bytes() > 0
    }

    /// Moves the engine's output into the outbox.
    fn take_output(&mut self) -> Result<()> {
        for output in self.engine.output() {
            match output {
                Output::ClockSet(steps) => {
                    tracing::info!("the gateway's clock is now synchronised");
                    for (unsynced_period, step) in steps {
                        self.outbox.correct(&mut self.store, unsynced_period, step)?;
                    }
                }
                Output::Record(record, mark) => {
                    if let Some(observer) = &self.observer {
                        observer.record(&record, &self.origin);
                    }
                    if let Body::Rejected(rejection) = &record.body {
                        log_rejection(rejection, self.rejections.entry_ref(rejection.subject()).or_default());
                    }
                    // An event is always kept, since a cursor may wait for it.
                    let is_event = matches!(record.body, Body::Event(_));
                    if is_event {
                        self.has_event = true;
                    }
                    if is_event || self.outbox.is_wanted(record.body.kind(), record.body.address().0) {
                        let publication = Publication { origin: self.origin.clone(), record: *record };
                        self.outbox.append(&mut self.store, publication, mark)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Returns whether delivered records are left to delete.
    pub fn commit(&mut self, may_checkpoint: bool) -> Result<bool> {
        self.engine.flush(&mut self.store)?;
        self.outbox.flush(&mut self.store)?;
        let is_more_unwanted = self.store.commit(&self.outbox.unwanted(), may_checkpoint)?;
        self.has_event = false;
        self.outbox.measure(&self.store)?;
        Ok(is_more_unwanted)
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

//! The engine: one ordered stream of inputs in, records and changed rows out.
//!
//! The engine opens no socket or file and reads no clock. Each input comes with its time, and timers run at their own
//! deadlines before any later input. So the results depend only on the inputs, and not on when the caller wakes up,
//! commits or restarts.

mod catalog;
mod clock;
mod counters;
mod filling;
mod inspect;
mod io;
mod migration;
mod notices;
mod rule;
mod runtime;
pub(crate) mod schema;
mod sweep;

use catalog::{Catalog, Source};
use clock::TOLERANCE;
use notices::Notices;
use runtime::Runtime;
use runtime::counters::Disposition;
use runtime::messages::MessageQueue;
use runtime::timer_index::TimerIndex;
use schema::{EngineMeta, Message};
use sweep::{Sweep, SweepKind};

use crate::decode::Decoder;
use crate::model::record::Body;
use crate::model::time::{Moment, Mono};
use crate::plan::Plan;
use crate::storage::{Cache, CachedRows, Key, Result, Rows, Space, StateError};

pub use counters::{Counters, DeviceCounters};
pub use inspect::{Bookmark, DeviceView, Page, StateItem, TimeFrom};
pub use io::{Input, Output};
pub(crate) use migration::migrate_series;

/// One call of [`Engine::work`] ends after this many timers or keys, or once this many records wait to be taken.
const BUDGET: usize = 256;

#[derive(Clone, Debug)]
pub struct Options {
    pub cache_bytes: usize,
    /// Emit a `reading` record for each reading as it is given its time.
    pub reports_readings: bool,
    /// Without a gateway clock, as for a plain file, stamps are taken as they are and no gateway-time timer runs.
    pub has_clock: bool,
}

impl Default for Options {
    fn default() -> Options {
        Options { cache_bytes: 8 << 20, reports_readings: false, has_clock: true }
    }
}

/// Runs a plan's rules on a stream of inputs. After an error, the engine's state is undefined: open a new engine on the
/// committed rows.
pub struct Engine {
    decoders: Vec<Decoder>,
    state: EngineState,
}

/// The engine without its decoders, so that a decoder's callback can borrow the rest.
struct EngineState {
    catalog: Catalog,
    options: Options,
    cache: Cache,
    meta: EngineMeta,
    timer_index: TimerIndex,
    sweep: Option<Sweep>,
    output: Vec<Output>,
    messages: MessageQueue,
    notices: Notices,
}

impl Engine {
    /// Opens an engine on the state in `rows`, under this plan.
    pub fn open(plan: &Plan, rows: &mut dyn Rows, options: Options) -> Result<Engine> {
        let catalog = Catalog::open(plan, rows, |spec| rule::compile(spec, plan))?;
        let mut meta: EngineMeta = rows.load(&Key::new(Space::EngineMeta))?.unwrap_or_default();
        meta.counters.arrange(plan, catalog.sources.len());
        let mut decoders = Vec::from_iter(plan.sources.iter().map(|source| Decoder::new(source.decoding.clone())));
        let state = EngineState {
            notices: Notices::open(plan, &catalog, &mut decoders, rows)?,
            cache: Cache::new(options.cache_bytes),
            meta,
            timer_index: TimerIndex::load(rows)?,
            sweep: catalog.has_retired().then(|| Sweep::new(SweepKind::Retire { round: 0 })),
            messages: MessageQueue::default(),
            output: Vec::new(),
            catalog,
            options,
        };
        Ok(Engine { decoders, state })
    }

    /// Switches to another plan. For each of the plan's sources, `kept` has the index of the old source whose streams
    /// it continues, if any.
    pub fn replan(&mut self, plan: &Plan, rows: &mut dyn Rows, kept: &[Option<usize>]) -> Result<()> {
        self.flush(rows)?;
        let mut old = std::mem::replace(self, Engine::open(plan, rows, self.state.options.clone())?);
        for (decoder, old_index) in self.decoders.iter_mut().zip(kept) {
            if let Some(old_decoder) = old_index.and_then(|index| old.decoders.get_mut(index)) {
                decoder.take_streams_of(old_decoder);
            }
        }
        self.state.notices.note_input(None, self.state.meta.clock.mono());
        let mut runtime = self.state.runtime(rows);
        runtime.review_sources()?;
        runtime.await_expected()
    }

    /// The names of the rules that were removed from the plan, and have yet to send what they hold.
    pub(crate) fn removed_rules(&self) -> Vec<&str> {
        let rules = &self.state.catalog.rules;
        let is_planned = |name: &&str| rules.iter().any(|rule| !rule.retired && rule.spec.name == *name);
        rules.iter().map(|rule| rule.spec.name.as_str()).filter(|name| !is_planned(name)).collect()
    }

    pub fn report_readings(&mut self, is_wanted: bool) {
        self.state.options.reports_readings = is_wanted;
    }

    /// Reserves a sequence number for a record that the engine doesn't make.
    pub fn take_sequence(&mut self) -> u64 {
        let meta = &mut self.state.meta;
        meta.last_record += 1;
        meta.changed = true;
        meta.last_record
    }

    /// Does a bounded amount of the work that is due by `now`, and returns whether more may be due.
    /// [`handle`](Self::handle) does all due work first anyway, but a caller that takes the output and commits between
    /// calls of `work` keeps its memory bounded.
    pub fn work(&mut self, rows: &mut dyn Rows, now: Moment) -> Result<bool> {
        let state = &mut self.state;
        if state.sweep.is_none() && state.meta.has_stepped {
            state.sweep = Some(Sweep::new(SweepKind::Review));
        }
        if state.sweep.is_none() && state.catalog.needs_rescheduling() {
            state.sweep = Some(Sweep::new(SweepKind::Reschedule));
        }
        if state.sweep.is_some() {
            state.sweep(rows)?;
            return Ok(true);
        }
        let now = state.meta.clock.carried(now.mono);
        for _ in 0..BUDGET {
            let Some((deadline, address)) = state.timer_index.take_due(rows, now)? else { return Ok(false) };
            state.meta.clock.advance_to(deadline);
            let mut runtime = state.runtime(rows);
            runtime.wake_up(&address, deadline)?;
            runtime.deliver_messages(None)?;
            if state.is_output_full() {
                break;
            }
        }
        Ok(true)
    }

    pub fn handle(&mut self, rows: &mut dyn Rows, now: Moment, input: Input) -> Result<()> {
        let mut was_down = false;
        match input {
            Input::Start { boot, .. } => was_down = self.state.meta.clock.start(now, boot),
            _ => while self.work(rows, now)? {},
        }
        self.state.observe(now);
        let arrival = self.state.options.has_clock.then(|| self.state.meta.clock.wall());
        let Engine { decoders, state } = self;
        let fed = match input {
            Input::Message { source, .. } | Input::Polled { source, .. } | Input::Bytes { source, .. } => Some(source),
            _ => None,
        };
        state.notices.note_input(fed, state.meta.clock.mono());
        match input {
            Input::Start { paused, .. } => {
                if was_down || paused != state.meta.availability.is_paused() {
                    state.runtime(rows).restart_availability(paused)?;
                }
                state.runtime(rows).await_expected()?;
            }
            Input::Tick => {}
            Input::Message { source, message } => {
                let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                decoder
                    .message(&message, arrival, &mut |decoded| runtime.decoded(source, Some(message.topic), decoded))?;
            }
            Input::Polled { source, topic, values } => {
                let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                decoder.polled(topic, values, arrival, &mut |decoded| runtime.decoded(source, Some(topic), decoded))?;
            }
            Input::Bytes { source, peer, bytes } => {
                let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                decoder.stream(peer, bytes, arrival, &mut |decoded| runtime.decoded(source, None, decoded))?;
            }
            Input::Refused { source, topic, payload, reason, count } => {
                let (mut runtime, source, _) = state.at_source(rows, decoders, source)?;
                runtime.reject(&source.name, topic, None, reason.into(), payload);
                runtime.count(source, Disposition::Rejected, count);
            }
            Input::SourceUp { source } | Input::SourceDown { source } => {
                let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                decoder.end_streams(arrival, &mut |decoded| runtime.decoded(source, None, decoded))?;
                runtime.set_source(source, matches!(input, Input::SourceUp { .. }))?;
            }
            Input::Gap { source, peer } => {
                let (_, _, decoder) = state.at_source(rows, decoders, source)?;
                decoder.skip_frame(peer);
            }
            Input::HangUp { source, peer } => {
                let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                decoder.end_stream(peer, arrival, &mut |decoded| runtime.decoded(source, None, decoded))?;
            }
            Input::FunctionMessage { from, to, body } => {
                state.messages.push(Message { from, to, body, bytes: 0, hops: 0, timing: None });
                state.runtime(rows).deliver_messages(None)?;
            }
            Input::Paused(paused) => state.runtime(rows).set_paused(paused),
            Input::Announcement { key, data } => state.runtime(rows).announce(key, data),
            Input::Health(data) => state.runtime(rows).emit_gateway_record(Body::Health, "health", data),
            Input::End => {
                for source in 0..decoders.len() {
                    let (mut runtime, source, decoder) = state.at_source(rows, decoders, source)?;
                    decoder.end_streams(arrival, &mut |decoded| runtime.decoded(source, None, decoded))?;
                }
                state.sweep = Some(Sweep::new(SweepKind::SettleHolds));
            }
        }
        Ok(())
    }

    /// When the engine next has work to do, on the machine's monotonic clock.
    pub fn next_call(&self) -> Option<Mono> {
        let EngineState { meta, timer_index, sweep, catalog, .. } = &self.state;
        let due = if sweep.is_some() || meta.has_stepped || catalog.needs_rescheduling() {
            Some(meta.clock.mono())
        } else {
            timer_index.earliest()
        };
        due.map(|due| meta.clock.on_machine(due))
    }

    /// Takes the output made since the last call. A record may leave the gateway only once a later flush is durable.
    pub fn output(&mut self) -> std::vec::Drain<'_, Output> {
        self.state.output.drain(..)
    }

    pub fn has_changes(&self) -> bool {
        self.state.meta.changed || self.state.cache.has_changes()
    }

    /// Writes every change to `rows`, which then hold all that is needed to carry on.
    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.state.meta.changed = false;
        rows.save(&Key::new(Space::EngineMeta), &self.state.meta)?;
        self.store_seen_names(rows)?;
        self.state.cache.flush(rows)
    }
}

impl EngineState {
    /// Output is limited as well as keys, because one key of a sliding window can make a record for each overlapping
    /// window.
    fn is_output_full(&self) -> bool {
        self.output.len() >= BUDGET
    }

    fn runtime<'a>(&'a mut self, rows: &'a mut dyn Rows) -> Runtime<'a> {
        let EngineState { catalog, options, cache, meta, timer_index, output, messages, notices, .. } = self;
        Runtime { catalog, options, state: CachedRows { cache, rows }, meta, timer_index, output, messages, notices }
    }

    fn at_source<'a, 'd>(
        &'a mut self,
        rows: &'a mut dyn Rows,
        decoders: &'d mut [Decoder],
        source: usize,
    ) -> Result<(Runtime<'a>, &'a Source, &'d mut Decoder)> {
        let runtime = self.runtime(rows);
        let catalog = runtime.catalog;
        let found = catalog.planned.get(source).zip(decoders.get_mut(source));
        let (id, decoder) = found.ok_or_else(|| StateError::Bug(format!("the plan has no source {source}")))?;
        Ok((runtime, catalog.source(*id)?, decoder))
    }

    fn observe(&mut self, now: Moment) {
        let clock = &mut self.meta.clock;
        let before = (clock.clock_epoch(), clock.unsynced_period());
        let lead = clock.lead();
        let steps = clock.observe(now);
        if (clock.lead() - lead).abs() > TOLERANCE {
            self.meta.has_stepped = true;
        }
        let after = (clock.clock_epoch(), clock.unsynced_period());
        if self.meta.has_stepped || before != after {
            self.meta.changed = true;
        }
        if !steps.is_empty() {
            self.output.push(Output::ClockSet(steps));
        }
    }
}

//! The engine: one ordered stream of inputs in, records and changed rows out.
//!
//! The engine opens no socket or file and reads no clock. Each input comes with its time, and timers run at their own
//! deadlines before any later input. So the results depend only on the inputs, and not on when the caller wakes up,
//! commits or restarts.

mod catalog;
mod clock;
mod counters;
mod filling;
mod history_query;
mod inspect;
mod io;
mod journal;
mod migration;
mod notices;
mod overview;
mod repair;
mod revision;
mod rule;
mod runtime;
pub(crate) mod schema;
mod shadow;
mod steps;
mod sweep;

use catalog::Catalog;
use journal::{JournalWriter, Step};
use notices::Notices;
use runtime::Runtime;
use runtime::messages::MessageQueue;
use runtime::repeats::Repeats;
use runtime::timer_index::TimerIndex;
use schema::{EngineMeta, RareStep, SourceId, Sweep, SweepKind};
use steps::Intake;

use crate::decode::{Decoded, Decoder};
use crate::model::time::{Moment, Mono, Wall};
use crate::plan::Plan;
use crate::storage::{Cache, CachedRows, Key, Result, Rows, Space, Unflushed};

pub use counters::{Counters, DeviceCounters};
pub(crate) use history_query::{HistoryQuery, Margins, QueryError, QueryOptions, QueryRun};
pub use inspect::{Bookmark, DeviceView, Page, StateItem, TimeFrom};
pub use io::{Input, Output, Request};
pub use journal::JournalReader;
pub(crate) use migration::migrate_series;
pub use overview::Place;
pub(crate) use repair::repair;
pub use revision::{Backfill, BackfillError};
pub(crate) use runtime::repeats::REPEAT_AFTER;

/// More than a gateway numbers in years.
const SKIPPED_REVISIONS: u64 = 1_000_000_000;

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
    output: Vec<Output>,
    messages: MessageQueue,
    notices: Notices,
    journal: Option<JournalWriter>,
    intake: Intake,
    /// Reads the first row of deferred steps.
    deferred_reader: Option<JournalReader>,
    repeats: Repeats,
    /// The revision that is being worked out.
    job: Option<revision::Job>,
    /// At the end of the input, every key has been made to expire.
    has_expired_all: bool,
}

impl Engine {
    /// Opens an engine on the state in `rows`, under this plan.
    pub fn open(plan: &Plan, rows: &mut dyn Rows, options: Options) -> Result<Engine> {
        let mut engine = Engine::load(rows, options)?;
        engine.adopt(plan, rows)?;
        Ok(engine)
    }

    /// Opens an engine under the plan that the state last ran under, for [`replay_step`](Self::replay_step) and then
    /// [`adopt`](Self::adopt). `plan` supplies only a program's own functions and watermark generators.
    pub fn resume(plan: &Plan, rows: &mut dyn Rows, options: Options) -> Result<Engine> {
        let mut engine = Engine::load(rows, options)?;
        engine.state.catalog = Catalog::stored(plan, rows, |spec| rule::compile(spec, plan))?;
        Ok(engine)
    }

    fn load(rows: &dyn Rows, options: Options) -> Result<Engine> {
        let state = EngineState {
            notices: Notices::default(),
            cache: Cache::new(options.cache_bytes),
            meta: rows.load(&Key::new(Space::EngineMeta))?.unwrap_or_default(),
            timer_index: TimerIndex::load(rows)?,
            messages: MessageQueue::default(),
            output: Vec::new(),
            journal: None,
            intake: Intake::default(),
            deferred_reader: None,
            repeats: Repeats::default(),
            job: None,
            has_expired_all: false,
            catalog: Catalog::default(),
            options,
        };
        Ok(Engine { decoders: Vec::new(), state })
    }

    /// The changes of meter that the history has readings from before.
    pub(crate) fn meter_changes(&self) -> &[schema::MeterChange] {
        &self.state.catalog.meter_changes
    }

    /// From here on, [`take_journal`](Self::take_journal) has every step.
    pub fn start_journal(&mut self) {
        self.state.journal = Some(JournalWriter::default());
    }

    /// Goes on under this plan.
    pub fn adopt(&mut self, plan: &Plan, rows: &mut dyn Rows) -> Result<()> {
        self.adopt_as(plan, rows, false)
    }

    /// Goes on under this plan from a backup, whose counters may be behind those that upstream has had.
    pub fn adopt_after_restore(&mut self, plan: &Plan, rows: &mut dyn Rows) -> Result<()> {
        self.adopt_as(plan, rows, true)
    }

    fn adopt_as(&mut self, plan: &Plan, rows: &mut dyn Rows, is_restored: bool) -> Result<()> {
        let state = &mut self.state;
        if let Some(history) = rows.history() {
            history.set_retention(plan.history);
        }
        let (rules, sources) = catalog::reconcile(plan, rows, &state.meta, is_restored)?;
        catalog::store(rows, rules.as_deref(), sources.as_ref())?;
        state.note(&Step::Rare(RareStep::Plan(rules, sources)))?;
        state.install(Catalog::configured(plan, rows, |spec| rule::compile(spec, plan))?);
        self.decoders = plan.sources.iter().map(|source| Decoder::new(source.decoding.clone())).collect();
        state.notices = Notices::open(plan, &state.catalog, &mut self.decoders, rows)?;
        Ok(())
    }

    /// Takes the next step of a journal again, and returns false if there is none.
    pub fn replay_step(&mut self, plan: &Plan, rows: &mut dyn Rows, journal: &mut JournalReader) -> Result<bool> {
        let Some(step) = journal.next_step()? else { return Ok(false) };
        let state = &mut self.state;
        match step {
            Step::Rare(RareStep::Plan(rules, sources)) => {
                catalog::store(rows, rules.as_deref(), sources.as_ref())?;
                state.install(Catalog::stored(plan, rows, |spec| rule::compile(spec, plan))?);
            }
            Step::Work { until, units } => {
                for _ in 0..units {
                    state.work_once(rows, until)?;
                }
            }
            // Nothing is due here, unless another version of the program wrote the journal.
            Step::Time(now) => {
                while state.work_once(rows, now.mono)? {}
                state.apply(rows, step)?;
            }
            _ => state.apply(rows, step)?,
        }
        Ok(true)
    }

    /// Switches to another plan. For each of the plan's sources, `kept` has the index of the old source whose streams
    /// it continues, if any.
    pub fn replan(&mut self, plan: &Plan, rows: &mut dyn Rows, kept: &[Option<usize>]) -> Result<()> {
        self.store_seen_names(rows)?;
        let mut old_decoders = std::mem::take(&mut self.decoders);
        self.adopt(plan, rows)?;
        for (decoder, old_index) in self.decoders.iter_mut().zip(kept) {
            if let Some(old_decoder) = old_index.and_then(|index| old_decoders.get_mut(index)) {
                decoder.take_streams_of(old_decoder);
            }
        }
        self.state.notices.note_input(None, self.state.meta.clock.mono());
        self.state.take_now(rows, Step::Rare(RareStep::Reloaded))
    }

    /// The names of the rules that were removed from the plan, and have yet to send what they hold.
    pub(crate) fn removed_rules(&self) -> Vec<&str> {
        let rules = &self.state.catalog.rules;
        let is_planned = |name: &&str| rules.iter().any(|rule| !rule.retired && rule.spec.name == *name);
        rules.iter().map(|rule| rule.spec.name.as_str()).filter(|name| !is_planned(name)).collect()
    }

    #[inline]
    pub fn report_readings(&mut self, rows: &mut dyn Rows, is_wanted: bool) -> Result<()> {
        if is_wanted == self.state.options.reports_readings {
            return Ok(());
        }
        self.state.take_now(rows, Step::Rare(RareStep::ReportReadings(is_wanted)))
    }

    /// The sequence number of the last record.
    pub fn last_record(&self) -> u64 {
        self.state.meta.last_record
    }

    /// Gives no later record this sequence number, or a lower one.
    pub fn skip_records(&mut self, rows: &mut dyn Rows, last: u64) -> Result<()> {
        self.state.take_now(rows, Step::Rare(RareStep::SkipRecords(last)))
    }

    /// For a state that has gone back in time: lifts the numbers of revisions above any that it may have sent since.
    pub fn skip_revisions(&mut self, rows: &mut dyn Rows, now: Wall) -> Result<()> {
        // The clock counts faster than revisions do, so it also clears an earlier restore of the same backup.
        let last = self.state.meta.revision.saturating_add(SKIPPED_REVISIONS).max(now.0.max(0).cast_unsigned());
        self.state.take_now(rows, Step::Rare(RareStep::SkipRevisions(last)))
    }

    /// The engine's monotonic time, which runs on through restarts.
    pub fn now(&self) -> Mono {
        self.state.meta.clock.mono()
    }

    /// What the wall clock showed, or will show, at a time of the engine's.
    pub fn wall_at(&self, time: Mono) -> Wall {
        self.state.wall_at(time)
    }

    /// Whether an earlier input has yet to be worked off.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.state.is_busy()
    }

    /// Does a bounded amount of the work that is due by `now`, and returns whether more may be due.
    /// [`handle`](Self::handle) does all due work first anyway, but a caller that takes the output and commits between
    /// calls of `work` keeps its memory bounded.
    #[inline]
    pub fn work(&mut self, rows: &mut dyn Rows, now: Moment) -> Result<bool> {
        if !self.state.has_immediate_work()
            && self.state.timer_index.earliest().is_none_or(|due| due > self.state.meta.clock.carried(now.mono))
        {
            return Ok(false);
        }
        self.state.work(rows, now.mono)
    }

    /// Takes an input. If that is a large one, [`work`](Self::work) has the rest of it to do.
    pub fn handle(&mut self, rows: &mut dyn Rows, now: Moment, input: Input) -> Result<()> {
        if !matches!(input, Input::Start { .. }) {
            while self.work(rows, now)? {}
            self.state.take_now(rows, Step::Time(now))?;
            self.state.follow_history(rows)?;
        }
        let fed = match input {
            Input::Message { source, .. } | Input::Polled { source, .. } | Input::Bytes { source, .. } => Some(source),
            _ => None,
        };
        self.take_input(rows, now, input)?;
        self.state.notices.note_input(fed, self.state.meta.clock.mono());
        self.state.end_input(rows)
    }

    #[inline(always)]
    fn take_input(&mut self, rows: &mut dyn Rows, now: Moment, input: Input) -> Result<()> {
        let Engine { decoders, state } = self;
        let arrival = state.options.has_clock.then(|| state.meta.clock.wall());
        let rare = match input {
            Input::Tick => return Ok(()),
            Input::Message { source, message, connected_for } => {
                state.repeats.connected_for = connected_for;
                let (id, decoder) = state.catalog.decoder(decoders, source)?;
                return decoder.message(&message, arrival, &mut |decoded| {
                    state.take_decoded(rows, id, Some(message.topic), decoded)
                });
            }
            Input::Polled { source, topic, values } => {
                state.repeats.connected_for = REPEAT_AFTER;
                let (id, decoder) = state.catalog.decoder(decoders, source)?;
                return decoder
                    .polled(topic, values, arrival, &mut |decoded| state.take_decoded(rows, id, Some(topic), decoded));
            }
            Input::Bytes { source, peer, bytes } => {
                state.repeats.note_stream(source, peer, state.meta.clock.mono());
                let (id, decoder) = state.catalog.decoder(decoders, source)?;
                return decoder
                    .stream(peer, bytes, arrival, &mut |decoded| state.take_decoded(rows, id, None, decoded));
            }
            Input::Refused { source, topic, payload, reason, count } => {
                let (id, _) = state.catalog.decoder(decoders, source)?;
                return state.take(rows, steps::rejection(id, topic, None, reason.into(), payload, count));
            }
            Input::Gap { source, peer } => {
                state.catalog.decoder(decoders, source)?.1.skip_frame(peer);
                return Ok(());
            }
            Input::HangUp { source, peer } => {
                state.repeats.end_stream(source, peer);
                let (id, decoder) = state.catalog.decoder(decoders, source)?;
                return decoder.end_stream(peer, arrival, &mut |decoded| state.take_unframed(rows, id, decoded));
            }
            Input::SourceUp { source } | Input::SourceDown { source } => {
                state.repeats.end_stream(source, "");
                let (id, decoder) = state.catalog.decoder(decoders, source)?;
                decoder.end_streams(arrival, &mut |decoded| state.take_unframed(rows, id, decoded))?;
                RareStep::SourceUp(id, matches!(input, Input::SourceUp { .. }))
            }
            Input::End => {
                for source in 0..decoders.len() {
                    let (id, decoder) = state.catalog.decoder(decoders, source)?;
                    decoder.end_streams(arrival, &mut |decoded| state.take_unframed(rows, id, decoded))?;
                }
                RareStep::End
            }
            Input::Start { boot, paused } => {
                RareStep::Start { wall: now.wall, mono: now.mono, synced: now.synced, boot: boot.into(), paused }
            }
            Input::FunctionMessage { from, to, body } => RareStep::Message(from, to, body),
            Input::OutboxFull(is_full) => RareStep::OutboxFull(is_full),
            Input::Announcement { key, data } => RareStep::Announcement(key.into(), data),
            Input::Health(data) => RareStep::Health(data),
        };
        state.take(rows, Step::Rare(rare))
    }

    /// When the engine next has work to do, on the machine's monotonic clock.
    #[inline]
    pub fn next_call(&self) -> Option<Mono> {
        if self.state.has_immediate_work() {
            return Some(Mono::MIN);
        }
        self.state.timer_index.earliest().map(|due| self.state.meta.clock.on_machine(due.max(self.now())))
    }

    /// Takes the output made since the last call. A record may leave the gateway only once a later commit is durable.
    pub fn output(&mut self) -> std::vec::Drain<'_, Output> {
        self.state.output.drain(..)
    }

    /// Whether anything has happened, since the last journal or flush, that is worth a commit.
    pub fn has_changes(&self) -> bool {
        self.state.meta.changed
    }

    #[inline]
    pub fn journal_bytes(&self) -> usize {
        self.state.journal.as_ref().map_or(0, JournalWriter::len)
    }

    /// The steps since the last call.
    pub fn take_journal(&mut self, rows: &mut dyn Rows) -> Result<Vec<u8>> {
        self.state.meta.changed = false;
        self.store_seen_names(rows)?;
        Ok(self.state.journal.as_mut().map(JournalWriter::take).unwrap_or_default())
    }

    pub fn unflushed(&self) -> Unflushed {
        self.state.cache.unflushed()
    }

    /// Writes every change to `rows`, which then hold all that is needed to carry on without the journal so far.
    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.take_journal(rows)?;
        // A recovery starts without reports of readings.
        let reports_readings = self.state.options.reports_readings;
        if reports_readings {
            self.state.note(&Step::Rare(RareStep::ReportReadings(reports_readings)))?;
        }
        rows.save(&Key::new(Space::EngineMeta), &self.state.meta)?;
        self.state.cache.flush(rows)
    }
}

impl EngineState {
    #[inline(always)]
    fn runtime<'a>(&'a mut self, rows: &'a mut dyn Rows) -> Runtime<'a> {
        let EngineState { catalog, options, cache, meta, timer_index, output, messages, notices, repeats, .. } = self;
        Runtime {
            catalog,
            options,
            state: CachedRows { cache, rows },
            meta,
            timer_index,
            output,
            messages,
            notices,
            repeats,
        }
    }

    fn install(&mut self, catalog: Catalog) {
        self.meta.counters.arrange(&catalog);
        self.meta.sweep = catalog.has_retired().then(|| Sweep::new(SweepKind::Retire { round: 0 }));
        self.meta.changed = true;
        self.meta.era = self.meta.era.max(catalog.newest_era());
        self.catalog = catalog;
        self.job = None;
    }

    /// Takes what the end of a stream has left.
    #[inline(never)]
    fn take_unframed(&mut self, rows: &mut dyn Rows, source: SourceId, decoded: Decoded) -> Result<()> {
        self.take_decoded(rows, source, None, decoded)
    }

    /// Whether there is work that waits for no time.
    #[inline]
    fn has_immediate_work(&self) -> bool {
        self.is_busy() || self.meta.sweep.is_some() || self.meta.has_stepped || self.catalog.needs_rescheduling()
    }

    fn work(&mut self, rows: &mut dyn Rows, until: Mono) -> Result<bool> {
        for done in 0..BUDGET {
            if !self.work_once(rows, until)? {
                // At the end of the input, the revisions have to follow.
                return Ok(done > 0 && self.meta.is_ending);
            }
            self.meta.changed = true;
            self.note(&Step::Work { until, units: 1 })?;
            // A revision that is due gets its turn before later timers.
            let is_revision_due = !self.meta.has_no_due_revision && !self.has_immediate_work();
            if self.is_output_full() || is_revision_due {
                break;
            }
        }
        Ok(true)
    }

    /// Does one unit of the work that is due by a time on the machine's clock, and returns false if there is none.
    fn work_once(&mut self, rows: &mut dyn Rows, until: Mono) -> Result<bool> {
        if let Some(settling) = self.meta.settling.take() {
            self.runtime(rows).go_on_settling(settling)?;
        } else if self.is_busy() {
            self.take_deferred(rows)?;
        } else if self.has_immediate_work() {
            self.sweep(rows)?;
        } else {
            let now = self.meta.clock.carried(until);
            let Some((deadline, address)) = self.timer_index.take_due(rows, now)? else { return Ok(false) };
            self.meta.clock.advance_to(deadline);
            let mut runtime = self.runtime(rows);
            runtime.wake_up(&address, deadline)?;
            runtime.deliver_messages(None)?;
        }
        Ok(true)
    }
}

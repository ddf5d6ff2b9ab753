//! The engine: one ordered stream of inputs in, records and changed rows out.
//!
//! It opens no socket or file and reads no clock. Each input comes with its time, and timers run at their own
//! deadlines before any later input. So the results depend on the inputs alone, and not on when the caller wakes up,
//! commits or restarts.

mod address;
mod calls;
mod catalog;
mod chain;
mod context;
mod device;
mod emit;
mod entries;
mod group;
mod hearing;
mod inspect;
mod instance;
mod intake;
mod io;
mod mail;
mod sequence;
mod sweep;
mod tally;
mod timers;
mod wake;
mod world;

pub(crate) use address::SourceId;
use catalog::Catalog;
use catalog::Source;
pub(crate) use context::Context;
pub(crate) use entries::Entry;
pub use inspect::{Bookmark, DeviceView, Holding, Page, TimeFrom};
pub(crate) use instance::Filling;
pub use io::{Input, Output};
pub(crate) use mail::Letter;
use mail::Post;
use sweep::{Chore, Sweep};
pub(crate) use tally::Counted;
pub use tally::{Mishaps, Tally};
pub(crate) use timers::{Due, Timer};
use wake::Wakes;
use world::Root;
pub(crate) use world::{Provenance, World};

use crate::clock::TOLERANCE;
use crate::decode::Decoder;
use crate::plan::Plan;
use crate::record::Body;
use crate::state::{Cache, Key, Result, Rows, Space, State, StateError};
use crate::time::{Moment, Mono};

/// One call of [`Engine::work`] ends after so many timers or keys, or once so many records wait to be taken.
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

/// After an error it is in no defined state: open another on the committed rows.
pub struct Engine {
    decoders: Vec<Decoder>,
    core: Core,
}

/// All of the engine but its decoders, which call into it.
struct Core {
    catalog: Catalog,
    options: Options,
    cache: Cache,
    root: Root,
    wakes: Wakes,
    sweep: Option<Sweep>,
    output: Vec<Output>,
    post: Post,
}

impl Engine {
    /// Carries on from whatever `rows` hold, under this plan.
    pub fn open(plan: &Plan, rows: &mut dyn Rows, options: Options) -> Result<Engine> {
        let catalog = Catalog::reconcile(plan, rows)?;
        let mut root: Root = rows.load(&Key::new(Space::Root))?.unwrap_or_default();
        root.tallies.arrange(plan, catalog.sources.len());
        let core = Core {
            cache: Cache::new(options.cache_bytes),
            root,
            wakes: Wakes::load(rows)?,
            sweep: catalog.has_retired().then(|| Sweep::new(Chore::Retire { round: 0 })),
            post: Post::default(),
            output: Vec::new(),
            catalog,
            options,
        };
        Ok(Engine { decoders: plan.sources.iter().map(|source| Decoder::new(source.decoding.clone())).collect(), core })
    }

    /// Carries on under another plan. `kept` has, for each of its sources, the old place of one whose streams go on.
    pub fn replan(&mut self, plan: &Plan, rows: &mut dyn Rows, kept: &[Option<usize>]) -> Result<()> {
        self.flush(rows)?;
        let mut old = std::mem::replace(self, Engine::open(plan, rows, self.core.options.clone())?);
        for (decoder, place) in self.decoders.iter_mut().zip(kept) {
            place.and_then(|at| old.decoders.get_mut(at)).into_iter().for_each(|old| decoder.take_streams_of(old));
        }
        let mut world = self.core.world(rows);
        world.review_lines()?;
        world.await_expected()
    }

    /// Those that the plan no longer has, and that have yet to send what they hold.
    pub(crate) fn removed_rules(&self) -> Vec<&str> {
        let rules = &self.core.catalog.rules;
        let is_planned = |name: &&str| rules.iter().any(|rule| !rule.retired && rule.spec.name == *name);
        rules.iter().map(|rule| rule.spec.name.as_str()).filter(|name| !is_planned(name)).collect()
    }

    pub fn report_readings(&mut self, is_wanted: bool) {
        self.core.options.reports_readings = is_wanted;
    }

    /// A number for a record that the engine doesn't make.
    pub fn take_sequence(&mut self) -> u64 {
        let root = &mut self.core.root;
        (root.last_record, root.changed) = (root.last_record + 1, true);
        root.last_record
    }

    /// Does a bounded amount of what is due by `now`, and says whether more is. [`handle`](Self::handle) does all of
    /// it first anyway; a caller that takes the output and commits in between keeps its memory bounded.
    pub fn work(&mut self, rows: &mut dyn Rows, now: Moment) -> Result<bool> {
        let core = &mut self.core;
        if core.sweep.is_none() && core.root.has_stepped {
            core.sweep = Some(Sweep::new(Chore::Review));
        }
        if core.sweep.is_none() && core.catalog.needs_rescheduling() {
            core.sweep = Some(Sweep::new(Chore::Reschedule));
        }
        if core.sweep.is_some() {
            return core.sweep(rows).map(|()| true);
        }
        let now = core.root.clock.carried(now.mono);
        for _ in 0..BUDGET {
            let Some((deadline, address)) = core.wakes.take_due(rows, now)? else { return Ok(false) };
            core.root.clock.advance_to(deadline);
            let mut world = core.world(rows);
            world.wake_up(&address, deadline)?;
            world.deliver_letters(None)?;
            if core.has_made_enough() {
                break;
            }
        }
        Ok(true)
    }

    pub fn handle(&mut self, rows: &mut dyn Rows, now: Moment, input: Input) -> Result<()> {
        let mut was_down = false;
        match input {
            Input::Start { boot, .. } => was_down = self.core.root.clock.start(now, boot),
            _ => while self.work(rows, now)? {},
        }
        self.core.observe(now);
        let arrival = self.core.options.has_clock.then(|| self.core.root.clock.wall());
        let Engine { decoders, core } = self;
        match input {
            Input::Start { paused, .. } => {
                if was_down || paused != core.root.hearing.is_paused() {
                    core.world(rows).restart_hearing(paused)?;
                }
                core.world(rows).await_expected()?;
            }
            Input::Tick => {}
            Input::Message { source, message } => {
                let (mut world, source, decoder) = core.at_source(rows, decoders, source)?;
                decoder
                    .message(&message, arrival, &mut |decoded| world.decoded(source, Some(message.topic), decoded))?;
            }
            Input::Bytes { source, peer, bytes } => {
                let (mut world, source, decoder) = core.at_source(rows, decoders, source)?;
                decoder.stream(peer, bytes, arrival, &mut |decoded| world.decoded(source, None, decoded))?;
            }
            Input::Refused { source, topic, payload, reason, count } => {
                let (mut world, source, _) = core.at_source(rows, decoders, source)?;
                world.reject(&source.name, topic, None, reason.into(), payload);
                world.count(source, Counted::Rejected, count);
            }
            Input::SourceUp { source } | Input::SourceDown { source } => {
                let (mut world, source, decoder) = core.at_source(rows, decoders, source)?;
                decoder.end_streams(arrival, &mut |decoded| world.decoded(source, None, decoded))?;
                world.set_source(source, matches!(input, Input::SourceUp { .. }))?;
            }
            Input::Gap { source, peer } => core.at_source(rows, decoders, source)?.2.skip_frame(peer),
            Input::HangUp { source, peer } => {
                let (mut world, source, decoder) = core.at_source(rows, decoders, source)?;
                decoder.end_stream(peer, arrival, &mut |decoded| world.decoded(source, None, decoded))?;
            }
            Input::Letter { from, to, body } => {
                core.post.push(Letter { from, to, body, bytes: 0, hops: 0, timing: None });
                core.world(rows).deliver_letters(None)?;
            }
            Input::Paused(paused) => core.world(rows).set_paused(paused),
            Input::Announcement { key, data } => core.world(rows).announce(key, data),
            Input::Health(data) => core.world(rows).emit_own(Body::Health, "health", data),
            Input::End => {
                for source in 0..decoders.len() {
                    let (mut world, source, decoder) = core.at_source(rows, decoders, source)?;
                    decoder.end_streams(arrival, &mut |decoded| world.decoded(source, None, decoded))?;
                }
                core.sweep = Some(Sweep::new(Chore::SettleHolds));
            }
        }
        Ok(())
    }

    /// When it next wants a call, on the machine's monotonic clock.
    pub fn next_call(&self) -> Option<Mono> {
        let Core { root, wakes, sweep, catalog, .. } = &self.core;
        let due = if sweep.is_some() || root.has_stepped || catalog.needs_rescheduling() {
            Some(root.clock.mono())
        } else {
            wakes.earliest()
        };
        due.map(|due| root.clock.on_machine(due))
    }

    /// What has been made since the last call. A record may leave the gateway only once a later flush is durable.
    pub fn output(&mut self) -> std::vec::Drain<'_, Output> {
        self.core.output.drain(..)
    }

    pub fn has_changes(&self) -> bool {
        self.core.root.changed || self.core.cache.has_changes()
    }

    /// Writes every change to `rows`, which then hold all that is needed to carry on.
    pub fn flush(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.core.root.changed = false;
        rows.save(&Key::new(Space::Root), &self.core.root)?;
        self.core.cache.flush(rows)
    }
}

impl Core {
    /// One key of a sliding window can make as many records as its overlap.
    fn has_made_enough(&self) -> bool {
        self.output.len() >= BUDGET
    }

    fn world<'a>(&'a mut self, rows: &'a mut dyn Rows) -> World<'a> {
        let Core { catalog, options, cache, root, wakes, output, post, .. } = self;
        World { catalog, options, state: State { cache, rows }, root, wakes, output, post }
    }

    fn at_source<'a, 'd>(
        &'a mut self,
        rows: &'a mut dyn Rows,
        decoders: &'d mut [Decoder],
        source: usize,
    ) -> Result<(World<'a>, &'a Source, &'d mut Decoder)> {
        let world = self.world(rows);
        let catalog = world.catalog;
        let found = catalog.planned.get(source).zip(decoders.get_mut(source));
        let (id, decoder) = found.ok_or_else(|| StateError::Damaged(format!("the plan has no source {source}")))?;
        Ok((world, catalog.source(*id)?, decoder))
    }

    fn observe(&mut self, now: Moment) {
        let clock = &mut self.root.clock;
        let before = (clock.era(), clock.doubt());
        let lead = clock.lead();
        let steps = clock.observe(now);
        self.root.has_stepped |= (clock.lead() - lead).abs() > TOLERANCE;
        self.root.changed |= self.root.has_stepped || before != (clock.era(), clock.doubt());
        if !steps.is_empty() {
            self.output.push(Output::ClockSet(steps));
        }
    }
}

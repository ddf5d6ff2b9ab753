//! The one way by which input changes the engine's state: as steps, which the journal keeps.
//!
//! One message can hold a great many readings, and each can make many records. So once an input has done a bounded
//! amount, its other steps are *deferred*: they are stored, and [`Engine::work`](super::Engine::work) takes them one by
//! one, before all else.

use serde_bytes::ByteBuf;

use super::clock::TOLERANCE;
use super::journal::{JournalReader, JournalWriter, Step};
use super::runtime::counters::Disposition;
use super::schema::{Message, RareStep, SourceId, Sweep, SweepKind};
use super::{BUDGET, EngineState, Output, Request};
use crate::decode::Decoded;
use crate::model::limits;
use crate::model::reading::Reading;
use crate::model::record::Body;
use crate::model::time::Moment;
use crate::storage::history::Coverage;
use crate::storage::{Key, Result, Rows, Space};

/// After this many steps, the rest of an input is deferred, even if they made no record. They may have made rows.
const STEPS_AT_ONCE: usize = 2048;
/// Deferred steps are stored in rows of about this size.
const DEFERRED_ROW_BYTES: usize = 15 << 10;

/// How far the present input has come.
#[derive(Default)]
pub(super) struct Intake {
    steps: usize,
    /// The deferred steps that are in no row yet. Present once the input's steps are being deferred.
    deferring: Option<JournalWriter>,
}

fn deferred_key(number: i64) -> Key {
    Key::new(Space::Deferred).number(number)
}

pub(super) fn rejection(
    source: SourceId,
    topic: Option<&str>,
    device: Option<String>,
    reason: String,
    payload: &[u8],
    count: u64,
) -> Step<'static> {
    let payload = ByteBuf::from(&payload[..payload.len().min(limits::QUOTED_BYTES)]);
    Step::Rare(RareStep::Rejected { source, topic: topic.map(Into::into), device, reason, payload, count })
}

impl EngineState {
    /// Whether steps or held readings wait to be worked off. No later input may overtake them.
    pub(super) fn is_busy(&self) -> bool {
        self.meta.settling.is_some() || !self.meta.deferred.rows.is_empty()
    }

    /// Takes a step now, ahead of any that are deferred.
    #[inline(always)]
    pub(super) fn take_now(&mut self, rows: &mut dyn Rows, step: Step) -> Result<()> {
        self.note(&step)?;
        self.apply(rows, step)
    }

    #[inline(always)]
    pub(super) fn note(&mut self, step: &Step) -> Result<()> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.write(step))
    }

    /// Takes or defers a step of the present input.
    #[inline(always)]
    pub(super) fn take(&mut self, rows: &mut dyn Rows, step: Step) -> Result<()> {
        if self.must_defer() { self.defer(rows, &step) } else { self.take_now(rows, step) }
    }

    /// Counts a step of the present input, and returns whether it has to wait.
    #[inline(always)]
    fn must_defer(&mut self) -> bool {
        self.intake.steps += 1;
        let has_done_enough = self.intake.steps > STEPS_AT_ONCE || self.intake.steps > 1 && self.is_output_full();
        has_done_enough || self.is_busy() || self.intake.deferring.is_some()
    }

    /// Like [`take`](Self::take). The step is known only once the reading has been looked up among the earlier ones.
    #[inline(always)]
    fn take_reading(&mut self, rows: &mut dyn Rows, source: SourceId, reading: &Reading) -> Result<()> {
        let is_deferred = self.must_defer();
        let mut runtime = self.runtime(rows);
        let is_repeat = if is_deferred {
            runtime.will_repeat(runtime.catalog.source(source)?, reading)?
        } else {
            runtime.take_reading(source, reading, true)?
        };
        let step = if is_repeat { Step::Repeated(source, reading) } else { Step::Reading(source, reading) };
        if is_deferred { self.defer(rows, &step) } else { self.note(&step) }
    }

    #[inline(never)]
    fn defer(&mut self, rows: &mut dyn Rows, step: &Step) -> Result<()> {
        let deferring = self.intake.deferring.get_or_insert_default();
        deferring.write(step)?;
        if deferring.len() >= DEFERRED_ROW_BYTES { self.store_deferring(rows) } else { Ok(()) }
    }

    fn store_deferring(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let steps = self.intake.deferring.take().map(|mut deferring| deferring.take());
        steps.map_or(Ok(()), |steps| self.take_now(rows, Step::Rare(RareStep::Defer(steps.into()))))
    }

    #[inline]
    pub(super) fn end_input(&mut self, rows: &mut dyn Rows) -> Result<()> {
        self.intake.steps = 0;
        if self.intake.deferring.is_some() { self.store_deferring(rows) } else { Ok(()) }
    }

    /// Takes the first deferred step.
    pub(super) fn take_deferred(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let key = deferred_key(self.meta.deferred.rows.start);
        let mut reader = match self.deferred_reader.take() {
            Some(reader) => reader,
            None => {
                let mut reader = JournalReader::new(rows.get(&key)?.unwrap_or_default());
                for _ in 0..self.meta.deferred.taken {
                    reader.next_step()?;
                }
                reader
            }
        };
        if let Some(step) = reader.next_step()? {
            self.apply(rows, step)?;
        }
        let deferred = &mut self.meta.deferred;
        deferred.taken += 1;
        if !reader.is_at_end() {
            self.deferred_reader = Some(reader);
            return Ok(());
        }
        deferred.rows.start += 1;
        deferred.taken = 0;
        rows.delete(&key)
    }

    /// Takes the steps for one result of a decoder.
    #[inline(always)]
    pub(super) fn take_decoded(
        &mut self,
        rows: &mut dyn Rows,
        source: SourceId,
        topic: Option<&str>,
        decoded: Decoded,
    ) -> Result<()> {
        match decoded {
            Decoded::Reading(reading) => self.take_reading(rows, source, reading),
            other => self.take_unaccepted(rows, source, topic, other),
        }
    }

    #[inline(never)]
    fn take_unaccepted(
        &mut self,
        rows: &mut dyn Rows,
        source: SourceId,
        topic: Option<&str>,
        decoded: Decoded,
    ) -> Result<()> {
        let step = match decoded {
            Decoded::Reading(reading) => Step::Reading(source, reading),
            Decoded::Rejected { reason, payload, device } => rejection(source, topic, device, reason, payload, 1),
            Decoded::AlsoRejected { device } => Step::Rare(RareStep::AlsoRejected(source, device)),
            Decoded::NeedsRows(work) => return work(rows),
            Decoded::State { device, state } => Step::Rare(RareStep::DeviceState(source, device, state.into())),
            Decoded::Request { topic, payload } => {
                self.output.push(Output::Request(Box::new(Request { topic, payload })));
                return Ok(());
            }
            Decoded::Ignored => Step::Rare(RareStep::Ignored(source)),
            Decoded::Filtered(numbered, left_out) => {
                self.take(
                    rows,
                    numbered.map_or(Step::Rare(RareStep::Filtered(source)), |reading| Step::Skipped(source, reading)),
                )?;
                for (device, rule) in self.runtime(rows).unconfirmed_alarms(source, left_out)? {
                    self.take(rows, Step::Rare(RareStep::LeftOut(source, device, rule)))?;
                }
                return Ok(());
            }
        };
        self.take(rows, step)
    }

    /// Changes the state. [`Engine::replay_step`](super::Engine::replay_step) deals with the steps that need more than
    /// the state.
    #[inline(always)]
    pub(super) fn apply(&mut self, rows: &mut dyn Rows, step: Step) -> Result<()> {
        match step {
            Step::Time(now) => self.observe(now),
            Step::Work { .. } => {}
            Step::Reading(source, reading) => _ = self.runtime(rows).take_reading(source, reading, false)?,
            Step::Repeated(source, reading) => {
                let mut runtime = self.runtime(rows);
                let handle = runtime.open_device(runtime.catalog.source(source)?, &reading.device)?;
                runtime.take_repeat(handle, reading)?;
            }
            Step::Skipped(source, reading) => self.runtime(rows).skip_filtered(source, reading)?,
            Step::Rare(rare) => self.apply_rare(rows, rare)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn apply_rare(&mut self, rows: &mut dyn Rows, step: RareStep) -> Result<()> {
        let mut runtime = self.runtime(rows);
        let catalog = runtime.catalog;
        match step {
            RareStep::Start { wall, mono, synced, boot, paused } => {
                self.start(rows, Moment { wall, mono, synced }, &boot, paused)?
            }
            RareStep::Plan(..) => {}
            RareStep::Reloaded => {
                runtime.review_sources()?;
                runtime.await_expected()?;
            }
            RareStep::Rejected { source, topic, device, reason, payload, count } => {
                let source = catalog.source(source)?;
                runtime.reject(&source.name, topic.as_deref(), device.as_deref(), reason, &payload);
                runtime.count_rejection(source, device.as_deref(), count)?;
            }
            RareStep::AlsoRejected(source, device) => {
                runtime.count_rejection(catalog.source(source)?, device.as_deref(), 1)?
            }
            RareStep::Ignored(source) => runtime.count(catalog.source(source)?, Disposition::Ignored, 1),
            RareStep::Filtered(source) => runtime.count(catalog.source(source)?, Disposition::Filtered, 1),
            RareStep::LeftOut(source, device, rule) => runtime.end_unconfirmed_alarm(source, &device, rule)?,
            RareStep::SourceUp(source, is_up) => runtime.set_source(catalog.source(source)?, is_up)?,
            RareStep::Message(from, to, body) => {
                runtime.meta.changed = true;
                runtime.messages.push(Message { from, to, body, bytes: 0, hops: 0, timing: None });
                runtime.deliver_messages(None)?;
            }
            RareStep::OutboxFull(is_full) => runtime.set_outbox_full(is_full),
            RareStep::Announcement(key, data) => runtime.announce(&key, data),
            RareStep::DeviceState(source, device, state) => {
                runtime.report_state(catalog.source(source)?, device, &state)
            }
            RareStep::Health(data) => runtime.emit_gateway_record(Body::Health, "health", data),
            RareStep::End => {
                self.meta.sweep = Some(Sweep::new(SweepKind::SettleHolds));
                self.meta.is_ending = self.meta.history != Coverage::Off;
            }
            RareStep::History(coverage, keep) => (self.meta.history, self.meta.history_keep) = (coverage, keep),
            RareStep::Revised(key, finding) => {
                runtime.take_finding(&key, finding)?;
                self.drop_retired(rows)?;
            }
            RareStep::Backfill(rule, from, to) => runtime.backfill(rule, from, to)?,
            RareStep::Recut(recut) => runtime.recut(recut)?,
            RareStep::ReportReadings(is_wanted) => self.options.reports_readings = is_wanted,
            RareStep::SkipRecords(last) => {
                self.meta.last_record = self.meta.last_record.max(last);
                self.meta.changed = true;
            }
            RareStep::SkipRevisions(last) => {
                self.meta.revision = self.meta.revision.max(last);
                self.meta.changed = true;
            }
            RareStep::Defer(steps) => {
                rows.put(&deferred_key(self.meta.deferred.rows.end), steps.into_vec());
                self.meta.deferred.rows.end += 1;
                self.meta.changed = true;
            }
        }
        Ok(())
    }

    fn start(&mut self, rows: &mut dyn Rows, now: Moment, boot: &str, paused: bool) -> Result<()> {
        let was_down = self.meta.clock.start(now, boot);
        self.observe(now);
        let mut runtime = self.runtime(rows);
        runtime.meta.changed = true;
        if was_down || paused != runtime.meta.availability.is_paused() {
            runtime.restart_availability(paused)?;
        }
        if !paused && (runtime.meta.availability.is_outbox_full || runtime.meta.withheld.is_some()) {
            // The gateway says so again if it still is.
            runtime.set_outbox_full(false);
        }
        runtime.await_expected()
    }

    #[inline]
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

    /// Output is limited as well as keys, because one key of a sliding window can make a record for each overlapping
    /// window.
    pub(super) fn is_output_full(&self) -> bool {
        self.output.len() >= BUDGET
    }
}

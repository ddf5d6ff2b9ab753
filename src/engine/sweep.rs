//! Work that has to visit every key. It is done a few keys at a time, so that memory stays bounded.

use super::EngineState;
use super::catalog::{Catalog, Rule};
use super::clock::Ending;
use super::runtime::Runtime;
use super::runtime::address::Owner;
use super::runtime::context::InstanceKey;
use super::schema::{Basis, Device, Sweep, SweepKind};
use crate::function::Expiry;
use crate::storage::{Key, Result, Rows, Space};

/// At the end of input, a function's last call may send messages that give other addresses new state. This many extra
/// rounds expire that state.
const LAST_ROUNDS: usize = 3;

impl SweepKind {
    /// The round that follows this one.
    pub(super) fn next(self, catalog: &Catalog) -> Option<SweepKind> {
        let has_deeper =
            |round, is_retired| catalog.rules.iter().any(|rule| rule.retired == is_retired && rule.depth > round);
        match self {
            SweepKind::Retire { round } => has_deeper(round, true).then_some(SweepKind::Retire { round: round + 1 }),
            SweepKind::SettleHolds => Some(SweepKind::ExpireAll { round: 0 }),
            SweepKind::ExpireAll { round } => {
                let has_messages = catalog.rules.iter().any(|rule| rule.spec.kind.takes_messages());
                let needs_another_round = if has_messages {
                    round < LAST_ROUNDS || has_deeper(round - LAST_ROUNDS, false)
                } else {
                    has_deeper(round, false)
                };
                needs_another_round.then_some(SweepKind::ExpireAll { round: round + 1 })
            }
            SweepKind::Reschedule | SweepKind::Review => None,
        }
    }

    fn concerns(self, rule: &Rule) -> bool {
        match self {
            SweepKind::Retire { round } => rule.retired && rule.depth == round,
            SweepKind::Reschedule | SweepKind::Review => true,
            SweepKind::SettleHolds => false,
            SweepKind::ExpireAll { round } => rule.depth <= round,
        }
    }
}

impl Sweep {
    pub(super) fn new(kind: SweepKind) -> Sweep {
        Sweep { kind, from: Key::new(Space::Keyed) }
    }

    /// Visits the next device or group. Returns false if none is left.
    pub(super) fn step(&mut self, runtime: &mut Runtime) -> Result<bool> {
        let Some(key) = runtime.state.rows.first_from(&Key::new(Space::Keyed), &self.from)? else { return Ok(false) };
        let (owner, _) = Owner::of(&key)?;
        self.from = owner.prefix().end();
        let is_last_round =
            matches!(self.kind, SweepKind::ExpireAll { .. }) && self.kind.next(runtime.catalog).is_none();
        runtime.messages.is_closed = is_last_round;
        let Some(source) = owner.source else {
            self.visit_instances(runtime, InstanceKey::Named(owner.name))?;
            return Ok(true);
        };
        let has_own_times = |device: &Device| device.basis.and_then(Basis::clock_epoch).is_none();
        if self.kind == SweepKind::Review && runtime.state.read(&owner.device(), has_own_times)? != Some(false) {
            return Ok(true);
        }
        let mut handle = runtime.open_device(runtime.catalog.source(source)?, owner.name)?;
        if self.kind == SweepKind::SettleHolds {
            runtime.settle(&mut handle, Ending::Silent)?;
        }
        self.visit_instances(runtime, InstanceKey::Device(&handle))?;
        if is_last_round {
            runtime.delete_device(handle)?;
        } else {
            runtime.close_device(handle)?;
        }
        Ok(true)
    }

    fn visit_instances(&self, runtime: &mut Runtime, key: InstanceKey) -> Result<()> {
        let is_device = matches!(key, InstanceKey::Device(_));
        for rule in &runtime.catalog.rules {
            if rule.spec.is_per_device() != is_device || !self.kind.concerns(rule) {
                continue;
            }
            let mut instance = runtime.enter(rule, key)?;
            match self.kind {
                SweepKind::Retire { .. } => instance.expire(Expiry::Removed)?,
                SweepKind::ExpireAll { .. } => instance.expire(Expiry::EndOfInput)?,
                SweepKind::Reschedule => {
                    instance.forget_deadlines();
                    instance.apply_changes()?;
                    instance.finish()?
                }
                _ => instance.finish()?,
            }
        }
        Ok(())
    }
}

impl EngineState {
    /// Takes the sweep to its next key. If none is under way, starts the one that is called for.
    pub(super) fn sweep(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let called_for = if self.meta.has_stepped { SweepKind::Review } else { SweepKind::Reschedule };
        let mut sweep = self.meta.sweep.take().unwrap_or_else(|| Sweep::new(called_for));
        let mut runtime = self.runtime(rows);
        let found_key = sweep.step(&mut runtime)?;
        runtime.deliver_messages(None)?;
        if found_key {
            self.meta.sweep = Some(sweep);
            return Ok(());
        }
        self.meta.sweep = sweep.kind.next(&self.catalog).map(Sweep::new);
        self.messages.is_closed = false;
        match sweep.kind {
            SweepKind::Retire { .. } => self.drop_retired(rows)?,
            // The revisions come first, and then start the next sweep.
            SweepKind::SettleHolds if self.meta.is_ending => self.meta.sweep = None,
            SweepKind::Reschedule => self.catalog.note_rescheduled(rows)?,
            SweepKind::Review => self.meta.has_stepped = false,
            _ => {}
        }
        Ok(())
    }
}

//! Work that has to visit every key. It is done a few keys at a time, so that memory stays bounded.

use super::catalog::{Catalog, Rule};
use super::clock::Ending;
use super::runtime::Runtime;
use super::runtime::address::Owner;
use super::runtime::context::InstanceKey;
use super::schema::{Basis, Device};
use super::{BUDGET, EngineState};
use crate::function::Expiry;
use crate::storage::{Key, Result, Rows, Space};

/// At the end of input, last calls may send messages that give other addresses state, so many times over.
const LAST_ROUNDS: usize = 3;

/// A rule's last records may go to a key that the sweep has passed, so it expires in rounds, by its depth in its chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SweepKind {
    /// Changed and removed rules send what they hold.
    Retire { round: usize },
    /// A setting has changed that deadlines depend on: a clock's, an `expire_after`, or those of a `silence`.
    Reschedule,
    /// After a step of the gateway's clock, windows that follow it may be over, or belong to an era that is.
    Review,
    /// At the end of input, held readings go to their rules...
    SettleHolds,
    /// ...and then every key expires.
    ExpireAll { round: usize },
}

impl SweepKind {
    /// The round that follows this one.
    pub fn next(self, catalog: &Catalog) -> Option<SweepKind> {
        let has_deeper =
            |round, is_retired| catalog.rules.iter().any(|rule| rule.retired == is_retired && rule.depth > round);
        match self {
            SweepKind::Retire { round } => has_deeper(round, true).then_some(SweepKind::Retire { round: round + 1 }),
            SweepKind::SettleHolds => Some(SweepKind::ExpireAll { round: 0 }),
            SweepKind::ExpireAll { round } => {
                let has_messages = catalog.rules.iter().any(|rule| rule.spec.kind.takes_messages());
                let is_more = if has_messages {
                    round < LAST_ROUNDS || has_deeper(round - LAST_ROUNDS, false)
                } else {
                    has_deeper(round, false)
                };
                is_more.then_some(SweepKind::ExpireAll { round: round + 1 })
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

pub(super) struct Sweep {
    pub kind: SweepKind,
    from: Key,
}

impl Sweep {
    pub fn new(kind: SweepKind) -> Sweep {
        Sweep { kind, from: Key::new(Space::Keyed) }
    }

    /// Deals with the next device or group. Says whether there was one.
    pub fn step(&mut self, runtime: &mut Runtime) -> Result<bool> {
        let Some(key) = runtime.state.rows.first_from(&Key::new(Space::Keyed), &self.from)? else { return Ok(false) };
        let (owner, _) = Owner::of(&key)?;
        self.from = owner.prefix().end();
        let is_the_end = matches!(self.kind, SweepKind::ExpireAll { .. }) && self.kind.next(runtime.catalog).is_none();
        runtime.messages.is_closed = is_the_end;
        let Some(source) = owner.source else {
            return self.treat(runtime, InstanceKey::Named(owner.name)).map(|()| true);
        };
        let has_own_times = |device: &Device| device.basis.and_then(Basis::clock_epoch).is_none();
        if self.kind == SweepKind::Review && runtime.state.read(&owner.device(), has_own_times)? != Some(false) {
            return Ok(true);
        }
        let mut handle = runtime.open_device(runtime.catalog.source(source)?, owner.name)?;
        if self.kind == SweepKind::SettleHolds {
            runtime.settle(&mut handle, Ending::Silent)?;
        }
        self.treat(runtime, InstanceKey::Device(&handle))?;
        if is_the_end { runtime.delete_device(handle) } else { runtime.close_device(handle) }.map(|()| true)
    }

    fn treat(&self, runtime: &mut Runtime, key: InstanceKey) -> Result<()> {
        let is_here = |rule: &&Rule| rule.spec.is_per_device() == matches!(key, InstanceKey::Device(_));
        for rule in runtime.catalog.rules.iter().filter(is_here).filter(|rule| self.kind.concerns(rule)) {
            let instance = runtime.enter(rule, key)?;
            match self.kind {
                SweepKind::Retire { .. } => instance.expire(Expiry::Removed),
                SweepKind::ExpireAll { .. } => instance.expire(Expiry::EndOfInput),
                _ => instance.finish(),
            }?;
        }
        Ok(())
    }
}

impl EngineState {
    /// Goes on with the sweep, for a bounded number of keys.
    pub(super) fn sweep(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let Some(mut sweep) = self.sweep.take() else { return Ok(()) };
        for _ in 0..BUDGET {
            let mut runtime = self.runtime(rows);
            let was_one = sweep.step(&mut runtime)?;
            runtime.deliver_messages(None)?;
            if !was_one {
                (self.sweep, self.messages.is_closed) = (sweep.kind.next(&self.catalog).map(Sweep::new), false);
                match sweep.kind {
                    SweepKind::Retire { .. } if self.sweep.is_none() => self.catalog.drop_retired(rows)?,
                    SweepKind::Reschedule => self.catalog.note_rescheduled(rows)?,
                    SweepKind::Review => self.meta.has_stepped = false,
                    _ => {}
                }
                return Ok(());
            }
            if self.has_made_enough() {
                break;
            }
        }
        self.sweep = Some(sweep);
        Ok(())
    }
}

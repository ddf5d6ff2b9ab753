//! Work that has to visit every key. It is done a few keys at a time, so that memory stays bounded.

use super::address::Owner;
use super::catalog::{Catalog, Rule};
use super::context::Place;
use super::device::{Basis, Device};
use super::world::World;
use super::{BUDGET, Core};
use crate::clock::Ending;
use crate::function::Expiry;
use crate::state::{Key, Result, Rows, Space};

/// At the end of input, last calls may send messages that give other addresses state, so many times over.
const LAST_ROUNDS: usize = 3;

/// A rule's last records may go to a key that the sweep has passed, so it expires in rounds, by its depth in its chain.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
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

impl Chore {
    /// The round that follows this one.
    pub fn next(self, catalog: &Catalog) -> Option<Chore> {
        let has_deeper =
            |round, is_retired| catalog.rules.iter().any(|rule| rule.retired == is_retired && rule.depth > round);
        match self {
            Chore::Retire { round } => has_deeper(round, true).then_some(Chore::Retire { round: round + 1 }),
            Chore::SettleHolds => Some(Chore::ExpireAll { round: 0 }),
            Chore::ExpireAll { round } => {
                let has_messages = catalog.rules.iter().any(|rule| rule.spec.kind.takes_messages());
                let is_more = if has_messages {
                    round < LAST_ROUNDS || has_deeper(round - LAST_ROUNDS, false)
                } else {
                    has_deeper(round, false)
                };
                is_more.then_some(Chore::ExpireAll { round: round + 1 })
            }
            Chore::Reschedule | Chore::Review => None,
        }
    }

    fn concerns(self, rule: &Rule) -> bool {
        match self {
            Chore::Retire { round } => rule.retired && rule.depth == round,
            Chore::Reschedule | Chore::Review => true,
            Chore::SettleHolds => false,
            Chore::ExpireAll { round } => rule.depth <= round,
        }
    }
}

pub(super) struct Sweep {
    pub chore: Chore,
    from: Key,
}

impl Sweep {
    pub fn new(chore: Chore) -> Sweep {
        Sweep { chore, from: Key::new(Space::Keyed) }
    }

    /// Deals with the next device or group. Says whether there was one.
    pub fn step(&mut self, world: &mut World) -> Result<bool> {
        let Some(key) = world.state.rows.first_from(&Key::new(Space::Keyed), &self.from)? else { return Ok(false) };
        let (owner, _) = Owner::of(&key)?;
        self.from = owner.prefix().end();
        let is_the_end = matches!(self.chore, Chore::ExpireAll { .. }) && self.chore.next(world.catalog).is_none();
        world.post.is_closed = is_the_end;
        let Some(source) = owner.source else { return self.treat(world, Place::Named(owner.name)).map(|()| true) };
        let has_own_times = |device: &Device| device.basis.and_then(Basis::era).is_none();
        if self.chore == Chore::Review && world.state.read(&owner.device(), has_own_times)? != Some(false) {
            return Ok(true);
        }
        let mut visit = world.visit(world.catalog.source(source)?, owner.name)?;
        if self.chore == Chore::SettleHolds {
            world.settle(&mut visit, Ending::Silent)?;
        }
        self.treat(world, Place::Device(&visit))?;
        if is_the_end { world.delete_device(visit) } else { world.leave(visit) }.map(|()| true)
    }

    fn treat(&self, world: &mut World, place: Place) -> Result<()> {
        let is_here = |rule: &&Rule| rule.spec.is_per_device() == matches!(place, Place::Device(_));
        for rule in world.catalog.rules.iter().filter(is_here).filter(|rule| self.chore.concerns(rule)) {
            let instance = world.enter(rule, place)?;
            match self.chore {
                Chore::Retire { .. } => instance.expire(Expiry::Removed),
                Chore::ExpireAll { .. } => instance.expire(Expiry::EndOfInput),
                _ => instance.finish(),
            }?;
        }
        Ok(())
    }
}

impl Core {
    /// Goes on with the sweep, for a bounded number of keys.
    pub(super) fn sweep(&mut self, rows: &mut dyn Rows) -> Result<()> {
        let Some(mut sweep) = self.sweep.take() else { return Ok(()) };
        for _ in 0..BUDGET {
            let mut world = self.world(rows);
            let was_one = sweep.step(&mut world)?;
            world.deliver_letters(None)?;
            if !was_one {
                (self.sweep, self.post.is_closed) = (sweep.chore.next(&self.catalog).map(Sweep::new), false);
                match sweep.chore {
                    Chore::Retire { .. } if self.sweep.is_none() => self.catalog.drop_retired(rows)?,
                    Chore::Reschedule => self.catalog.note_rescheduled(rows)?,
                    Chore::Review => self.root.has_stepped = false,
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

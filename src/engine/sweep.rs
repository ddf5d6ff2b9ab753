//! Work that has to visit every key. It is done a few keys at a time, so that memory stays bounded.

use super::address::Owner;
use super::context::Context;
use super::device::{Basis, Device};
use super::world::World;
use crate::clock::Ending;
use crate::state::{Key, Result, Space};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Chore {
    /// Changed and removed rules send what they hold.
    Retire,
    /// After a step of the gateway's clock, windows that follow it may be over, or belong to an era that is.
    Review,
    /// At the end of input, held readings go to their rules...
    SettleHolds,
    /// ...and then every key expires.
    ExpireAll,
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
        let catalog = world.catalog;
        let concerned = catalog.rules.iter().filter(|rule| match self.chore {
            Chore::Retire => rule.retired,
            Chore::SettleHolds => false,
            Chore::Review | Chore::ExpireAll => true,
        });
        let Some(source) = owner.source else {
            for rule in concerned.filter(|rule| rule.spec.group_by.is_some()) {
                let group = Context::for_group(world, rule, owner.name)?;
                if self.chore == Chore::Review { group.finish() } else { group.expire() }?;
            }
            return Ok(true);
        };
        let has_own_times = |device: &Device| device.basis.and_then(Basis::era).is_none();
        if self.chore == Chore::Review && world.state.read(&owner.device(), has_own_times)? != Some(false) {
            return Ok(true);
        }
        let mut visit = world.visit(catalog.source(source)?, owner.name)?;
        match self.chore {
            Chore::Retire => {
                for rule in concerned.filter(|rule| rule.spec.group_by.is_none()) {
                    Context::for_device(world, rule, &visit)?.expire()?;
                }
            }
            Chore::Review => world.for_each_instance(&visit, |instance| instance.finish())?,
            Chore::SettleHolds => world.settle(&mut visit, Ending::Silent)?,
            Chore::ExpireAll => return world.forget(visit).map(|()| true),
        }
        world.leave(visit).map(|()| true)
    }
}

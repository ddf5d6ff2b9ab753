//! The calls that no reading causes: those at a start, and those that the wake index has due.

use super::address::{Owner, SourceId};
use super::context::{Context, Place};
use super::world::World;
use crate::state::{Key, Result, Space, StateError};
use crate::time::Mono;

impl World<'_> {
    /// Starts the watch on devices that a rule expects.
    pub(super) fn await_expected(&mut self) -> Result<()> {
        let catalog = self.catalog;
        for source in catalog.sources.iter().filter(|source| catalog.planned.contains(&source.id)) {
            for rule in source.rules.iter().filter_map(|&at| catalog.rules.get(at)) {
                for name in rule.logic.expected() {
                    let visit = self.visit(source, name)?;
                    let mut instance = self.enter(rule, Place::Device(&visit))?;
                    rule.logic.on_start(&mut instance);
                    instance.finish()?;
                    self.leave(visit)?;
                }
            }
        }
        self.deliver_letters(None)
    }

    pub(super) fn wake_up(&mut self, address: &Key, due: Mono) -> Result<()> {
        let catalog = self.catalog;
        if address.starts_with(&Key::new(Space::Root)) {
            return self.announce_outage(catalog.source(SourceId(address.after(&Key::new(Space::Root)).id()?))?);
        }
        if address.starts_with(&Key::new(Space::Mail)) {
            return self.wake_letter(address);
        }
        let wake = |mut instance: Context| match instance.address() == *address {
            true => instance.wake(due),
            false => instance.wake_entry(address).and_then(|()| instance.finish()),
        };
        match Owner::of(address)? {
            (Owner { source: Some(source), name }, None) => self.wake_device(catalog.source(source)?, name),
            (Owner { source: Some(source), name }, Some(rule)) => {
                let visit = self.visit(catalog.source(source)?, name)?;
                wake(self.enter(catalog.rule(rule)?, Place::Device(&visit))?)?;
                self.leave(visit)
            }
            (Owner { source: None, name }, Some(rule)) => wake(self.enter(catalog.rule(rule)?, Place::Named(name))?),
            (Owner { source: None, .. }, None) => Err(StateError::Damaged("a timer has no owner".into())),
        }
    }
}

//! The calls that no reading causes: at a start, and when an entry of the timer index is due.

use super::Runtime;
use super::address::Owner;
use super::context::{Context, InstanceKey};
use crate::engine::schema::SourceId;
use crate::model::time::Mono;
use crate::storage::{Key, Result, Space, StateError};

impl Runtime<'_> {
    /// Calls `on_start` for each device that a rule expects.
    pub(in crate::engine) fn await_expected(&mut self) -> Result<()> {
        let catalog = self.catalog;
        for source in catalog.sources.iter().filter(|source| catalog.planned.contains(&source.id)) {
            for rule in source.rules.iter().filter_map(|&index| catalog.rules.get(index)) {
                for name in rule.operator.expected() {
                    let handle = self.open_device(source, name)?;
                    let mut instance = self.enter(rule, InstanceKey::Device(&handle))?;
                    rule.operator.on_start(&mut instance);
                    instance.finish()?;
                    self.close_device(handle)?;
                }
            }
        }
        self.deliver_messages(None)
    }

    pub(in crate::engine) fn wake_up(&mut self, address: &Key, due: Mono) -> Result<()> {
        let catalog = self.catalog;
        if address.starts_with(&Key::new(Space::EngineMeta)) {
            let source = SourceId(address.after(&Key::new(Space::EngineMeta)).id()?);
            return self.announce_outage(catalog.source(source)?);
        }
        if address.starts_with(&Key::new(Space::Stale)) {
            return self.wake_stale(address);
        }
        if address.starts_with(&Key::new(Space::Message)) {
            return self.wake_message(address);
        }
        // The address is that of an instance, or of one of its entries with a time to live.
        let wake = |mut instance: Context| {
            if instance.address() == *address {
                return instance.wake(due);
            }
            instance.wake_entry(address)?;
            instance.finish()
        };
        match Owner::of(address)? {
            (Owner { source: Some(source), name }, None) => self.wake_device(catalog.source(source)?, name),
            (Owner { source: Some(source), name }, Some(rule)) => {
                let handle = self.open_device(catalog.source(source)?, name)?;
                wake(self.enter(catalog.rule(rule)?, InstanceKey::Device(&handle))?)?;
                self.close_device(handle)
            }
            (Owner { source: None, name }, Some(rule)) => {
                wake(self.enter(catalog.rule(rule)?, InstanceKey::Named(name))?)
            }
            (Owner { source: None, .. }, None) => Err(StateError::Bug("a timer has no owner".into())),
        }
    }
}

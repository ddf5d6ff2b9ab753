//! What the births of one node have said, in the gateway's rows: the aliases and types of its metrics, and who is
//! alive.

use crate::decode::schema::{BornMetric, Presence};
use crate::storage::{Key, Result, Rows, Space};

#[derive(Clone, Copy)]
enum Part {
    Presence = 0,
    Metrics = 1,
}

pub(super) struct Births<'a> {
    rows: &'a mut dyn Rows,
    node: Key,
}

impl<'a> Births<'a> {
    pub fn of(rows: &'a mut dyn Rows, source: &str, group: &str, node: &str) -> Births<'a> {
        Births { rows, node: Key::new(Space::Births).text(source).text(group).text(node) }
    }

    fn part(&self, part: Part) -> Key {
        self.node.clone().byte(part as u8)
    }

    /// The node itself is the device with no name.
    fn metrics_of(&self, device: &str) -> Key {
        self.part(Part::Metrics).text(device)
    }

    pub fn presence(&self, device: &str) -> Result<Option<Presence>> {
        self.rows.load(&self.part(Part::Presence).text(device))
    }

    pub fn set_presence(&mut self, device: &str, presence: &Presence) -> Result<()> {
        self.rows.save(&self.part(Part::Presence).text(device), presence)
    }

    /// The devices that have had a birth or a death, the node first.
    pub fn devices(&self) -> Result<Vec<String>> {
        let prefix = self.part(Part::Presence);
        let mut devices = self
            .rows
            .keys_under(&prefix)
            .map(|key| Ok(key?.after(&prefix).text()?.to_owned()))
            .collect::<Result<Vec<_>>>()?;
        devices.sort_unstable();
        Ok(devices)
    }

    /// A node's birth ends the aliases of its devices too, so that none is read by an old name.
    pub fn forget_metrics(&mut self, device: &str) -> Result<()> {
        let prefix = if device.is_empty() { self.part(Part::Metrics) } else { self.metrics_of(device) };
        let keys = self.rows.keys_under(&prefix).collect::<Result<Vec<_>>>()?;
        keys.iter().try_for_each(|key| self.rows.delete(key))
    }

    pub fn remember(&mut self, device: &str, alias: Option<u64>, metric: &BornMetric) -> Result<()> {
        if let Some(alias) = alias {
            self.rows.save(&self.metrics_of(device).byte(0).number(alias.cast_signed()), metric)?;
        }
        self.rows.save(&self.metrics_of(device).byte(1).text(&metric.name), metric)
    }

    pub fn by_alias(&self, device: &str, alias: u64) -> Result<Option<BornMetric>> {
        self.rows.load(&self.metrics_of(device).byte(0).number(alias.cast_signed()))
    }

    pub fn by_name(&self, device: &str, name: &str) -> Result<Option<BornMetric>> {
        self.rows.load(&self.metrics_of(device).byte(1).text(name))
    }
}

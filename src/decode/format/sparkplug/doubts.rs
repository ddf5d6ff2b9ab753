//! A birth that was missed may have given a node's aliases other meanings. The aliases that are read after a gap are
//! remembered, so that the next birth can show whether they were misread.

use hashbrown::{HashMap, HashSet};

use super::births::Births;
use super::message::Sample;
use crate::storage::Result;

/// The most aliases that are remembered, of all nodes together.
const MAX_ALIASES: usize = 16_384;

#[derive(Default)]
pub(super) struct Doubts {
    /// The nodes that have had a gap since their last birth.
    nodes: HashSet<String>,
    /// By node and device: the name that each alias was read as.
    read: HashMap<(String, String), HashMap<u64, String>>,
    count: usize,
}

impl Doubts {
    pub fn note_gap(&mut self, node: &str) {
        self.nodes.get_or_insert_with(node, str::to_owned);
    }

    pub fn note_data(&mut self, node: &str, device: &str, samples: &[Sample]) {
        if self.count >= MAX_ALIASES || !self.nodes.contains(node) {
            return;
        }
        for (alias, name) in samples.iter().filter_map(|sample| Some((sample.alias?, &sample.name))) {
            let read = self.read.entry((node.into(), device.into())).or_default();
            if self.count < MAX_ALIASES && !read.contains_key(&alias) {
                read.insert(alias, name.clone());
                self.count += 1;
            }
        }
    }

    /// Takes a birth that `births` has already. Returns whether it gives another name to an alias that was read.
    pub fn note_birth(&mut self, node: &str, device: &str, births: &Births) -> Result<bool> {
        if device.is_empty() {
            self.nodes.remove(node);
        }
        let read = self.read.remove(&(node.to_owned(), device.to_owned())).unwrap_or_default();
        self.count -= read.len();
        for (alias, name) in read {
            if births.by_alias(device, alias)?.is_some_and(|born| born.name != name) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

//! Finds a query's partition: the values of a reading by which the whole query can be worked out apart.
//!
//! Such a value is a key of every grouping, and every join compares it.

use sqlparser::tokenizer::Span;

use super::{Purpose, Result, refuse};
use crate::model::expression::Node;
use crate::plan::query::{DEVICE, Partition};

/// A value of the readings that has come through unchanged.
#[derive(Clone)]
pub(super) struct Candidate {
    /// The expressions that have the value in the present rows.
    pub columns: Vec<Node>,
    /// Its expression at each source.
    origins: Vec<(String, Node)>,
    description: String,
}

#[derive(Clone)]
pub(super) struct Lineage {
    pub candidates: Vec<Candidate>,
    sources: Vec<String>,
    /// With sessions: how many values say whose sessions they are. The partition must have just those.
    session_keys: Option<usize>,
}

const OTHER_SESSIONS: &str = "whatever is made of sessions must keep the columns of their PARTITION BY in its GROUP BY";

impl Lineage {
    /// For readings that are grouped by these expressions, each with its text.
    pub fn of_source<'k>(source: &str, keys: impl Iterator<Item = (&'k Node, &'k str)>) -> Lineage {
        let candidate = |(key, text): (&Node, &str)| Candidate {
            columns: vec![key.clone()],
            origins: vec![(source.into(), key.clone())],
            description: text.replace(['{', '}'], ""),
        };
        Lineage { candidates: keys.map(candidate).collect(), sources: vec![source.into()], session_keys: None }
    }

    pub fn replace_columns(&mut self, new: &impl Fn(usize) -> Node) {
        let columns = self.candidates.iter_mut().flat_map(|candidate| &mut candidate.columns);
        columns.for_each(|column| column.replace_columns(new));
    }

    /// Keeps the values that say whose sessions they are, all of which must be there.
    pub fn start_sessions(&mut self, keys: &[Node], span: Span) -> Result<()> {
        self.candidates.retain(|candidate| keys.iter().any(|key| candidate.columns.contains(key)));
        if self.candidates.len() < keys.len() || self.session_keys.is_some_and(|earlier| earlier != keys.len()) {
            return refuse(span, "sessions can be partitioned only by columns of the readings that every GROUP BY has");
        }
        self.session_keys = Some(keys.len());
        Ok(())
    }

    /// Keeps the values that are among a grouping's keys, in their order. The first key becomes the column `first`.
    pub fn group(&mut self, keys: &[Node], first: usize) {
        let mut before = std::mem::take(&mut self.candidates);
        for (key, column) in keys.iter().zip(first..) {
            if let Some(index) = before.iter().position(|candidate| candidate.columns.contains(key)) {
                self.candidates.push(Candidate { columns: vec![Node::Column(column)], ..before.remove(index) });
            }
        }
    }

    /// Keeps the values that a join finds `equal`. The right side of a left join may be null.
    pub fn join(&mut self, mut right: Lineage, equal: &[(&Node, &Node)], is_inner: bool) {
        self.candidates.retain_mut(|left| {
            let is_compared = |right: &Candidate| {
                equal.iter().any(|(one, other)| left.columns.contains(one) && right.columns.contains(other))
            };
            // A reading goes to one group, even if both sides take it.
            let agrees = |(source, value): &(String, Node)| {
                left.origins.iter().all(|(other_source, other)| source != other_source || value == other)
            };
            let is_same = |right: &Candidate| is_compared(right) && right.origins.iter().all(agrees);
            let Some(index) = right.candidates.iter().position(is_same) else { return false };
            let Candidate { columns, origins, .. } = right.candidates.remove(index);
            left.columns.extend(columns.into_iter().filter(|_| is_inner));
            left.origins.extend(origins);
            left.origins.sort_by(|one, other| one.0.cmp(&other.0));
            left.origins.dedup();
            true
        });
        self.sources = super::sorted(self.sources.drain(..).chain(right.sources));
    }

    fn is_device(&self, candidate: &Candidate) -> bool {
        matches!(candidate.origins[..], [(_, Node::Column(DEVICE))])
    }

    pub fn partition(&self, purpose: Purpose, span: Span) -> Result<Partition> {
        if self.session_keys.is_some_and(|keys| keys != self.candidates.len()) {
            return refuse(span, OTHER_SESSIONS);
        }
        // The history has one watermark anyway, and small groups are within every limit.
        let can_be_coarser = self.session_keys.is_none() && purpose == Purpose::Rule;
        if self.candidates.iter().any(|candidate| self.is_device(candidate))
            && (can_be_coarser || self.candidates.len() == 1)
        {
            return Ok(Partition::Devices);
        }
        let keys_at = |source: &String| {
            let origins = self.candidates.iter().flat_map(|candidate| &candidate.origins);
            (source.clone(), origins.filter(|(other, _)| other == source).map(|(_, key)| key.clone()).collect())
        };
        let descriptions = Vec::from_iter(self.candidates.iter().map(|candidate| &*candidate.description));
        let description = format!("({})", descriptions.join(", "));
        Ok(Partition::Groups { description, keys: self.sources.iter().map(keys_at).collect() })
    }

    /// Whether the rows' key is the name of their device or group.
    pub fn is_key(&self, partition: &Partition, key: &[Node]) -> bool {
        let is_partition = |candidate: &&Candidate| *partition != Partition::Devices || self.is_device(candidate);
        let candidates = Vec::from_iter(self.candidates.iter().filter(is_partition));
        candidates.len() == key.len()
            && candidates.iter().zip(key).all(|(candidate, key)| candidate.columns.contains(key))
    }
}

//! Finds the conditions by which a rule skips some of a device's readings, while it follows a counter or a held value.
//!
//! Such an aggregate goes from each reading that it gets to the next, and so also counts the time of the skipped ones.
//! That is right if those are bad values or another meter's, and wrong if they are another tariff's. Only the user can
//! tell.

use std::collections::BTreeSet;

use super::query::{EVENT_TIME, Query};
use super::{RuleKind, RuleSpec};
use crate::aggregate::Aggregate;
use crate::model::expression::{Node, Scalar};

/// Stands for a part of the time, such as its hour.
pub const TIME: &str = "event_time";

/// The warning about a condition on `name`.
pub fn warning(name: &str) -> String {
    format!(
        "a counter's rise or a held value also counts across the readings that the condition on `{name}` leaves out. To count only \
         while a condition holds, add up short windows, or use a value that is 0 otherwise. If `{name}` tells meters apart, make it \
         part of the source's `device`"
    )
}

/// The names that a condition reads. Leaving out a counter by its own value, as in `kwh > 0`, does no harm.
fn telling<'a>(names: Vec<&'a str>, aggregates: &[Aggregate], is_own: impl Fn(&str) -> bool) -> Vec<&'a str> {
    let holds_values = aggregates.iter().any(Aggregate::is_of_held_values);
    let is_counter = aggregates.iter().any(Aggregate::is_of_counter);
    names.into_iter().filter(|name| holds_values || is_counter && !is_own(name)).collect()
}

fn names_in(node: &Node) -> Vec<&str> {
    let mut names = Vec::new();
    node.collect_names(&mut names);
    let is_of_time = |node: &Node| matches!(node, Node::Scalar(_, parts) if parts.contains(&Node::Column(EVENT_TIME)));
    names.extend(node.any(&is_of_time).then_some(TIME));
    names
}

impl Query {
    /// The names by which readings are skipped.
    pub fn skips_by(&self) -> BTreeSet<&str> {
        let mut found = BTreeSet::new();
        for grouping in self.windows.first().iter().flat_map(|window| &window.groupings) {
            for (input, aggregates) in &grouping.aggregation.inputs {
                let (filter, value) = match input {
                    Node::Scalar(Scalar::Case, parts) if parts.len() == 2 => (parts.first(), &parts[1]),
                    _ => (None, input),
                };
                let conditions = grouping.filter.iter().chain(&grouping.aggregation.keys).chain(filter);
                let own = names_in(value);
                found.extend(telling(conditions.flat_map(names_in).collect(), aggregates, |name| own.contains(&name)));
            }
        }
        found
    }
}

impl RuleSpec {
    /// The names by which readings are skipped.
    pub fn skips_by(&self) -> BTreeSet<&str> {
        match (&self.kind, self.kind.stage()) {
            _ if self.from.is_some() => BTreeSet::new(),
            (_, Some(stage)) => stage.query.skips_by(),
            (RuleKind::Window(window), None) => {
                let names = self.filters.iter().flat_map(|filter| filter.names()).collect();
                let is_own =
                    |name: &str| window.fields.as_ref().is_some_and(|fields| fields.iter().any(|field| field == name));
                telling(names, &window.aggregates, is_own).into_iter().collect()
            }
            _ => BTreeSet::new(),
        }
    }
}

//! A compiled query.
//!
//! A query runs as a chain of rules, its *stages*: one for `LAG`, if it has any, and one for each length of window. All
//! stages have the keys of the query's [`Partition`]. The groups that are finer than those share a window's state, so a
//! join, or an aggregate of aggregates, is a function of one window's figures.

use std::rc::Rc;

use super::{RuleKind, RuleSpec, Shape, WindowSpec};
use crate::aggregate::Aggregate;
use crate::model::expression::Node;
use crate::model::reading::FieldName;
use crate::model::template::Template;
use crate::model::time::Span;

/// The columns that every reading has beside its named values.
pub const DEVICE: usize = 0;
pub const EVENT_TIME: usize = 1;

/// The first two columns of a window's rows.
pub const START: usize = 0;
pub const END: usize = 1;

/// The name under which one stage hands the next a column of a row, or the value of a `LAG`.
pub fn passed_name(index: usize) -> String {
    format!("#{index}")
}

/// The name of the table of a stage's output. No source has such a name.
pub fn output_table(index: usize) -> String {
    passed_name(index)
}

#[derive(Debug, Default, PartialEq)]
pub struct Query {
    pub sources: Vec<String>,
    pub partition: Partition,
    pub lags: Option<Lags>,
    /// From the one that takes readings to the one whose first output is the result.
    pub windows: Vec<WindowStage>,
    /// Without a window: the condition for a reading, once it has its lags.
    pub filter: Option<Node>,
    pub columns: Vec<Column>,
    /// A `*` also selects whatever fields and labels a reading has.
    pub has_all_fields: bool,
    /// What tells the rows of one window apart.
    pub key: Vec<Node>,
    /// Each device or group of the partition has one row in a window, and that has its name as the key.
    pub has_partition_as_key: bool,
    /// A revision may have fewer rows.
    pub may_withdraw: bool,
    /// The names that are read from readings, in order.
    pub names: Vec<NameUse>,
}

#[derive(Debug, PartialEq)]
pub struct NameUse {
    pub name: String,
    pub is_number: bool,
    /// The query allows for its being missing.
    pub is_optional: bool,
}

#[derive(Debug, Default, PartialEq)]
pub enum Partition {
    #[default]
    Devices,
    Groups {
        /// The grouping expressions, as they were written.
        description: String,
        /// For each source, the expressions that name a reading's group.
        keys: Vec<(String, Vec<Node>)>,
    },
}

#[derive(Debug, PartialEq)]
pub struct Lags {
    /// The other readings are neither results, nor the readings before them.
    pub filter: Option<Node>,
    /// The expressions of `PARTITION BY`, one of which is the device.
    pub partition: Vec<Node>,
    pub lags: Vec<Lag>,
}

#[derive(Debug, PartialEq)]
pub struct Lag {
    pub value: Node,
    /// How many readings back.
    pub offset: usize,
    /// The value while there are too few of those.
    pub default: Node,
}

impl Lags {
    /// How many earlier readings a result depends on.
    pub fn depth(&self) -> usize {
        self.lags.iter().map(|lag| lag.offset).max().unwrap_or(1)
    }
}

#[derive(Debug, PartialEq)]
pub struct WindowStage {
    pub shape: Shape,
    /// One window holds all of the history. A grouping without keys then has a row even without an input.
    pub is_all_time: bool,
    pub groupings: Vec<Grouping>,
    pub outputs: Vec<Relation>,
}

/// Aggregates the inputs of a window as they come.
#[derive(Debug, PartialEq)]
pub struct Grouping {
    /// A source, or an output of the stage before.
    pub table: String,
    pub filter: Option<Node>,
    pub aggregation: Aggregation,
}

/// A `GROUP BY`. Its rows have the window's start and end, then the keys, and then the figures.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Aggregation {
    pub keys: Vec<Node>,
    /// Each expression that is aggregated, with its aggregates.
    pub inputs: Vec<(Node, Vec<Aggregate>)>,
    /// Each is the index of an input, and of one of its aggregates.
    pub figures: Vec<(usize, usize)>,
}

/// The rows of one window.
#[derive(Clone, Debug, PartialEq)]
pub enum Relation {
    /// Those of the stage's grouping with this index.
    Groups(usize),
    Filter(Box<Relation>, Node),
    Aggregate(Box<Relation>, Aggregation),
    Join(Box<Join>),
}

/// Its rows have the columns of the left side, and then those of the right.
#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub left: Relation,
    pub right: Relation,
    /// Expressions of each side's own rows that must be equal.
    pub left_keys: Vec<Node>,
    pub right_keys: Vec<Node>,
    pub condition: Node,
    /// For a left join: how many columns the right side has.
    pub padding: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: FieldName,
    pub value: Node,
    pub kind: Kind,
}

/// What is known of a value before any reading comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Whatever a device sends.
    Any,
    Number,
    Integer,
    Boolean,
    Text,
    Time,
    Histogram,
}

/// What a query is compiled from.
#[derive(Debug)]
pub struct QueryText {
    pub sql: String,
    pub zone: Option<String>,
}

/// One rule of a query's chain.
#[derive(Clone, Debug)]
pub struct Stage {
    pub query: Rc<Query>,
    pub text: Rc<QueryText>,
    pub index: usize,
}

/// Comments and spacing make no difference.
impl PartialEq for Stage {
    fn eq(&self, other: &Stage) -> bool {
        self.index == other.index && self.query == other.query
    }
}

impl Query {
    pub fn stage_count(&self) -> usize {
        (usize::from(self.lags.is_some()) + self.windows.len()).max(1)
    }
}

/// The settings that a query has beside its SQL.
#[derive(Clone, Copy, Default)]
pub struct WindowSettings {
    pub allowed_lateness: Option<Span>,
    pub early: Option<Span>,
    pub hold: Option<Span>,
    pub wraps_at: Option<f64>,
}

/// The chain of rules that runs a query. The last has the query's name, and the others that and their number.
pub fn rules(name: &str, query: Query, text: QueryText, settings: WindowSettings) -> Vec<RuleSpec> {
    let (query, text) = (Rc::new(query), Rc::new(text));
    let count = query.stage_count();
    let name_of = |index: usize| if index + 1 == count { name.into() } else { format!("{name}#{}", index + 1) };
    let group_by = match &query.partition {
        Partition::Devices => None,
        Partition::Groups { description, .. } => Some(Template::literal(description.clone())),
    };
    let rule = |index| RuleSpec {
        name: name_of(index),
        sources: Some(query.sources.clone()),
        group_by: group_by.clone(),
        kind: Stage { query: query.clone(), text: text.clone(), index }.into_kind(settings),
        filters: Vec::new(),
        from: index.checked_sub(1).map(name_of),
        regroup: None,
        expire_after: None,
    };
    (0..count).map(rule).collect()
}

impl Stage {
    fn into_kind(self, settings: WindowSettings) -> RuleKind {
        let Some(window) = self.window() else { return RuleKind::Select(self) };
        let aggregates = window.aggregates();
        let allowed_lateness = settings.allowed_lateness.filter(|_| self.is_last());
        RuleKind::Window(WindowSpec {
            shape: window.shape.clone(),
            allowed_lateness: allowed_lateness.unwrap_or_default(),
            takes_late: allowed_lateness.is_none(),
            early: settings.early.filter(|_| self.is_last()),
            fields: None,
            hold: settings.hold.filter(|_| aggregates.iter().any(Aggregate::is_of_held_values)),
            wraps_at: settings.wraps_at.filter(|_| aggregates.iter().any(Aggregate::is_of_counter)),
            aggregates,
            query: Some(self),
        })
    }

    pub fn is_first(&self) -> bool {
        self.index == 0
    }

    pub fn is_last(&self) -> bool {
        self.index + 1 >= self.query.stage_count()
    }

    pub fn window(&self) -> Option<&WindowStage> {
        self.query.windows.get(self.index.checked_sub(self.query.lags.is_some().into())?)
    }
}

impl WindowStage {
    /// The aggregates of all inputs, each once.
    pub fn aggregates(&self) -> Vec<Aggregate> {
        let inputs = self.groupings.iter().flat_map(|grouping| &grouping.aggregation.inputs);
        let mut aggregates = Vec::from_iter(inputs.flat_map(|(_, aggregates)| aggregates).copied());
        aggregates.sort_unstable_by_key(Aggregate::name);
        aggregates.dedup();
        aggregates
    }
}

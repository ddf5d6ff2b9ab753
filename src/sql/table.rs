//! A table while it is compiled: the columns that can be named, and where its rows come from.

use sqlparser::ast::{Ident, TableAlias};
use sqlparser::tokenizer::Span;

use super::partition::Lineage;
use super::{Result, refuse};
use crate::model::expression::{Node, Operator};
use crate::plan::Shape;
use crate::plan::query::{DEVICE, END, EVENT_TIME, Kind, Relation, START};

/// The columns that stand for the start and the end of a reading's window, until it is grouped.
const READING_START: usize = 2;
const READING_END: usize = 3;

#[derive(Clone, PartialEq)]
pub(super) struct Typed {
    pub node: Node,
    pub kind: Kind,
}

impl Typed {
    pub fn new(kind: Kind, node: Node) -> Typed {
        Typed { node, kind }
    }
}

#[derive(Clone)]
pub(super) struct Column {
    /// The name of its table.
    pub qualifier: Option<String>,
    pub name: String,
    pub value: Typed,
    /// `USING` has merged it with a column of the left side.
    pub is_merged: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, value: Typed) -> Column {
        Column { qualifier: None, name: name.into(), value, is_merged: false }
    }
}

#[derive(Clone)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    /// Present if any other name is a field or a label of a source: the name of that source.
    pub open: Option<String>,
    pub body: Body,
    /// Where an error about the whole table points.
    pub span: Span,
}

#[derive(Clone)]
pub(super) enum Body {
    Readings(Readings),
    Rows(Rows),
}

/// A source's readings, or the rows of a window as the input of a longer one.
#[derive(Clone)]
pub(super) struct Readings {
    pub table: String,
    /// How many windows they have been through.
    pub level: usize,
    /// Absent at level 0.
    pub lineage: Option<Lineage>,
    pub filter: Option<Node>,
    pub has_lags: bool,
    pub window: Option<Windowing>,
}

#[derive(Clone)]
pub(super) struct Windowing {
    pub shape: Shape,
    /// For sessions: whose sessions they are.
    pub partition: Vec<Node>,
    pub span: Span,
}

/// The rows of each window.
#[derive(Clone)]
pub(super) struct Rows {
    pub relation: Relation,
    /// The index of the window's stage.
    pub level: usize,
    pub width: usize,
    pub key: Vec<Node>,
    pub lineage: Lineage,
    pub may_withdraw: bool,
}

/// The last millisecond of a window.
pub(super) fn window_time(end: usize) -> Node {
    Node::binary(Operator::Subtract, Node::Column(end), Node::integer(1))
}

pub(super) fn and(first: Option<Node>, second: Node) -> Option<Node> {
    Some(match first {
        Some(first) => Node::binary(Operator::And, first, second),
        None => second,
    })
}

/// The columns that hold the start and the end of a table's windows.
#[derive(Clone, Copy)]
pub(super) struct WindowColumns {
    pub start: usize,
    pub end: usize,
}

impl WindowColumns {
    pub const OF_READINGS: WindowColumns = WindowColumns { start: READING_START, end: READING_END };
    pub const OF_ROWS: WindowColumns = WindowColumns { start: START, end: END };

    fn has(self, node: &Node) -> bool {
        matches!(node, Node::Column(index) if [self.start, self.end].contains(index))
    }

    pub fn are_in(self, node: &Node) -> bool {
        node.any(&|node| self.has(node))
    }

    /// Whether a value tells one window from another.
    pub fn is_identity(self, node: &Node) -> bool {
        self.has(node) || *node == window_time(self.end)
    }

    /// The same value for the window's rows, if it depends on the window and nothing else.
    pub fn for_rows(self, node: &Node) -> Option<Node> {
        let is_other = |node: &Node| matches!(node, Node::Name(_) | Node::Column(_)) && !self.has(node);
        let mut node = (self.are_in(node) && !node.any(&is_other)).then(|| node.clone())?;
        node.replace_columns(&|index| Node::Column(if index == self.start { START } else { END }));
        Some(node)
    }
}

impl Table {
    pub fn of_source(name: &Ident) -> Table {
        let columns = vec![
            Column::new("device", Typed::new(Kind::Text, Node::Column(DEVICE))),
            Column::new("event_time", Typed::new(Kind::Time, Node::Column(EVENT_TIME))),
        ];
        let readings = Readings {
            table: name.value.clone(),
            level: 0,
            lineage: None,
            filter: None,
            has_lags: false,
            window: None,
        };
        Table { columns, open: Some(name.value.clone()), body: Body::Readings(readings), span: name.span }
    }

    pub fn named(mut self, name: &str) -> Table {
        self.columns.iter_mut().for_each(|column| column.qualifier = Some(name.into()));
        self
    }

    pub fn aliased(mut self, alias: Option<&TableAlias>) -> Result<Table> {
        let Some(TableAlias { name, columns, .. }) = alias else { return Ok(self) };
        if !columns.is_empty() && (columns.len() != self.columns.len() || self.open.is_some()) {
            return refuse(name.span, "these are not as many names as the table has columns");
        }
        for (column, new) in self.columns.iter_mut().zip(columns) {
            column.name.clone_from(&new.name.value);
        }
        Ok(self.named(&name.value))
    }

    pub fn window_columns(&self) -> Option<WindowColumns> {
        match &self.body {
            Body::Readings(readings) => readings.window.as_ref().map(|_| WindowColumns::OF_READINGS),
            Body::Rows(_) => Some(WindowColumns::OF_ROWS),
        }
    }

    pub fn has_sessions(&self) -> bool {
        matches!(
            &self.body,
            Body::Readings(Readings { window: Some(Windowing { shape: Shape::Session { .. }, .. }), .. })
        )
    }

    pub fn has_qualifier(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.qualifier.as_deref() == Some(name))
    }

    pub fn filter(&mut self, condition: Node) {
        match &mut self.body {
            Body::Readings(readings) => readings.filter = and(readings.filter.take(), condition),
            Body::Rows(rows) => rows.filter(condition),
        }
    }
}

impl Rows {
    pub fn filter(&mut self, condition: Node) {
        let relation = std::mem::replace(&mut self.relation, Relation::Groups(0));
        self.relation = Relation::Filter(relation.into(), condition);
        self.may_withdraw = true;
    }
}

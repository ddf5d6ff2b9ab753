//! Compiles Flink's dialect of SQL to the plan's [`Query`].
//!
//! `parse` makes a syntax tree, and `select` turns each `SELECT` of it into a `Table`. A subquery's expressions are put
//! in the place of its columns, so what is left at the end are the groupings of each window, and what is made of their
//! rows.

mod aggregates;
mod expression;
mod functions;
mod grouping;
mod join;
mod lag;
mod parse;
mod partition;
mod select;
mod table;
mod time;
mod window;

use std::ops::Range;

use jiff::tz::TimeZone;
use sqlparser::ast;
use sqlparser::tokenizer::Span;
use table::{Body, Table};

use crate::model::expression::{Node, Scalar};
use crate::model::time::EventTime;
use crate::plan::query::{Column, Lags, NameUse, Query, WindowStage};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A rule, whose input never ends.
    Rule,
    /// One run over the history.
    History { now: EventTime },
}

/// What is wrong, and at which bytes of the SQL.
#[derive(Debug)]
pub(crate) struct SqlError {
    pub message: String,
    pub span: Range<usize>,
}

pub(crate) struct Compiled {
    pub query: Query,
    /// The places that name a source, or a column of one.
    pub mentions: Vec<Mention>,
    pub arrangement: Arrangement,
}

pub(crate) struct Mention<S = Range<usize>> {
    pub source: String,
    pub column: Option<String>,
    pub span: S,
}

/// `ORDER BY`, `OFFSET` and `LIMIT`, which only a query of the history has.
#[derive(Default)]
pub(crate) struct Arrangement {
    pub order: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// The number of trailing columns that exist only for sorting.
    pub hidden_columns: usize,
}

pub(crate) struct SortKey {
    pub column: usize,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

struct Problem {
    message: String,
    span: Span,
}

type Result<T> = std::result::Result<T, Problem>;

fn refuse<T>(span: Span, message: impl Into<String>) -> Result<T> {
    Err(Problem { message: message.into(), span })
}

fn unsupported<T>(span: Span, what: impl std::fmt::Display) -> Result<T> {
    refuse(span, format!("{what} is not supported"))
}

/// A table that `WITH` has named. It is compiled when it is first used.
struct NamedTable<'q> {
    definition: &'q ast::Cte,
    table: Option<Table>,
}

/// What the parts of one query have in common.
struct Compiler<'q> {
    purpose: Purpose,
    zone: Option<TimeZone>,
    named: Vec<NamedTable<'q>>,
    windows: Vec<WindowStage>,
    lags: Option<Lags>,
    mentions: Vec<Mention<Span>>,
    numeric_names: Vec<String>,
    textual_names: Vec<String>,
    optional_names: Vec<String>,
    /// How many nodes have been copied out of subqueries.
    copied_nodes: usize,
    /// How many tables are being compiled, each within the one before.
    depth: usize,
    arrangement: Arrangement,
}

pub(crate) fn compile(sql: &str, zone: Option<TimeZone>, purpose: Purpose) -> std::result::Result<Compiled, SqlError> {
    let locate = |Problem { message, span }| SqlError { message, span: parse::bytes_of(sql, span) };
    let syntax = parse::parse(sql).map_err(locate)?;
    let mut compiler = Compiler {
        purpose,
        zone,
        named: Vec::new(),
        windows: Vec::new(),
        lags: None,
        mentions: Vec::new(),
        numeric_names: Vec::new(),
        textual_names: Vec::new(),
        optional_names: Vec::new(),
        copied_nodes: 0,
        depth: 0,
        arrangement: Arrangement::default(),
    };
    let table = compiler.query(&syntax).map_err(locate)?;
    let query = compiler.finish(table).map_err(locate)?;
    let mention = |Mention { source, column, span }| Mention { source, column, span: parse::bytes_of(sql, span) };
    let mentions = compiler.mentions.into_iter().map(mention).collect();
    Ok(Compiled { query, mentions, arrangement: compiler.arrangement })
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    std::collections::BTreeSet::from_iter(items).into_iter().collect()
}

impl Compiler<'_> {
    fn finish(&mut self, Table { columns, open, body, span }: Table) -> Result<Query> {
        let column = |column: table::Column| Column {
            name: column.name.into(),
            value: column.value.node,
            kind: column.value.kind,
        };
        let name_use = |name: String| NameUse {
            is_number: self.numeric_names.contains(&name) && !self.textual_names.contains(&name),
            is_optional: self.optional_names.contains(&name),
            name,
        };
        let names = sorted(self.mentions.iter().filter_map(|mention| mention.column.clone()));
        let mut query = Query {
            sources: sorted(self.mentions.iter().map(|mention| mention.source.clone())),
            columns: columns.into_iter().map(column).collect(),
            has_all_fields: open.is_some(),
            names: names.into_iter().map(name_use).collect(),
            lags: self.lags.take(),
            ..Query::default()
        };
        match body {
            Body::Readings(readings) if readings.window.is_some() => {
                return refuse(span, "a window needs an aggregate; add GROUP BY window_start, window_end");
            }
            Body::Readings(readings) => {
                query.filter = readings.filter;
                query.has_partition_as_key = true;
            }
            Body::Rows(rows) => {
                query.partition = rows.lineage.partition(self.purpose, span)?;
                query.has_partition_as_key = rows.lineage.is_key(&query.partition, &rows.key);
                query.may_withdraw = rows.may_withdraw || rows.level > 0;
                query.windows = std::mem::take(&mut self.windows);
                query.windows[rows.level].outputs.push(rows.relation);
                query.key = rows.key;
            }
        }
        Ok(query)
    }

    /// A value as text. The source must then keep the texts of the fields in it.
    fn as_text(&mut self, node: Node) -> Node {
        let mut names = Vec::new();
        node.collect_names(&mut names);
        self.textual_names.extend(names.into_iter().map(Into::into));
        Node::Scalar(Scalar::ToText, vec![node])
    }

    /// Notes the names that are used as numbers, so that a text in their place is reported.
    fn note_number(&mut self, node: &Node) {
        if let Node::Name(name) = node {
            self.numeric_names.push(name.clone());
        }
    }
}

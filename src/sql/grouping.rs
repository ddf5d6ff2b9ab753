//! Compiles `GROUP BY`, `HAVING` and `SELECT DISTINCT`.

use sqlparser::ast::{Distinct, Expr, GroupByExpr, OrderByExpr, Select, SelectItem};
use sqlparser::tokenizer::Span;

use super::aggregates::has_aggregate;
use super::expression::{Translator, place};
use super::functions::Call;
use super::partition::Lineage;
use super::select::{count_of, expression_of};
use super::table::{Body, Readings, Rows, Table, Typed, WindowColumns, Windowing, and};
use super::window::{all_time, is_window_function};
use super::{Compiler, Purpose, Result, refuse, unsupported};
use crate::model::expression::Node;
use crate::plan::Shape;
use crate::plan::query::{Aggregation, EVENT_TIME, Grouping, Relation, WindowStage};

/// The column of the first key, after the window's start and end.
const FIRST_KEY: usize = 2;
const MAX_GROUPINGS: usize = 16;

/// The keys and the aggregates of a `SELECT` that groups.
pub(super) struct Groups<'q> {
    pub aggregation: Aggregation,
    /// Absent if all of the history is one window.
    pub window: Option<WindowColumns>,
    /// The window in `GROUP BY`, in the older form.
    pub window_call: Option<Call<'q>>,
    /// The inputs are the rows of one window, which have no order.
    pub is_of_rows: bool,
}

impl Groups<'_> {
    /// A value of the input as a value of the groups, if it is the same for all inputs of a group.
    pub fn key(&self, Typed { node, kind }: &Typed) -> Option<Typed> {
        let key = self.aggregation.keys.iter().position(|key| key == node).map(|index| Node::Column(FIRST_KEY + index));
        Some(Typed::new(*kind, key.or_else(|| self.window?.for_rows(node))?))
    }

    pub fn figure_column(&self, index: usize) -> Node {
        Node::Column(FIRST_KEY + self.aggregation.keys.len() + index)
    }
}

/// A key may also be given by the position or the name of a selected column.
fn selected<'q>(key: &'q Expr, select: &'q Select, table: &Table) -> &'q Expr {
    let is_named = |item: &&SelectItem| match (item, key) {
        (SelectItem::ExprWithAlias { alias, expr }, Expr::Identifier(name)) if alias.value == name.value => {
            !super::expression::mentions(expr, &name.value)
                && table.columns.iter().all(|column| column.name != name.value)
        }
        _ => false,
    };
    let by_position = count_of(key).and_then(|position| select.projection.get(position.checked_sub(1)?));
    let item = by_position.or_else(|| select.projection.iter().find(is_named));
    item.and_then(expression_of).filter(|expr| !has_aggregate(expr)).unwrap_or(key)
}

impl<'q> Compiler<'q> {
    /// What a `SELECT` groups by, unless it doesn't group.
    pub(super) fn grouping_keys(&self, select: &'q Select, order: &[OrderByExpr]) -> Result<Option<Vec<&'q Expr>>> {
        let span = select.select_token.0.span;
        let keys = match &select.group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            _ => return unsupported(span, "this form of GROUP BY"),
        };
        let selected = || select.projection.iter().filter_map(expression_of);
        let aggregates = selected().chain(order.iter().map(|key| &key.expr)).any(has_aggregate);
        let groups = aggregates || !keys.is_empty() || select.having.is_some();
        match select.distinct {
            Some(Distinct::Distinct) if groups => unsupported(span, "SELECT DISTINCT together with GROUP BY"),
            Some(Distinct::Distinct) => Ok(Some(selected().collect())),
            _ => Ok(groups.then(|| keys.iter().collect())),
        }
    }

    pub(super) fn group(
        &mut self,
        mut table: Table,
        written: Vec<&'q Expr>,
        select: &'q Select,
        order: &'q [OrderByExpr],
    ) -> Result<Table> {
        let span = written.first().map_or(select.select_token.0.span, |key| place(key));
        let mut keys = Vec::new();
        let mut window_call = None;
        for key in written {
            match key {
                Expr::Function(function) if is_window_function(&function.name.to_string()) => {
                    let call = Call::of(function)?;
                    table = self.window_in_group_by(table, &call)?;
                    window_call = Some(call);
                }
                _ if select.distinct.is_some() => keys.push(key),
                _ => keys.push(selected(key, select, &table)),
            }
        }
        let is_by_window = |compiler: &mut Compiler<'q>, table: &Table, key: &&'q Expr| {
            let key = Translator::new(compiler, table).translate(key);
            key.is_ok_and(|key| table.window_columns().is_some_and(|window| window.is_identity(&key.node)))
        };
        let has_window = window_call.is_some() || keys.iter().any(|key| is_by_window(self, &table, key));
        if !has_window {
            table = self.without_window(table, span)?;
        }

        let window = table.window_columns().filter(|_| has_window);
        let mut aggregation = Aggregation::default();
        let mut texts = Vec::new();
        for key in keys {
            let node = Translator::new(self, &table).value(key)?.node;
            if window.is_none_or(|window| window.for_rows(&node).is_none()) && !aggregation.keys.contains(&node) {
                aggregation.keys.push(node);
                texts.push(key.to_string());
            }
        }
        if let (Some(_), Body::Readings(Readings { window: Some(window), .. })) = (&window_call, &mut table.body) {
            window.partition.clone_from(&aggregation.keys);
        }

        let is_of_rows = matches!(table.body, Body::Rows(_));
        let mut translator = Translator::new(self, &table);
        translator.groups = Some(Groups { aggregation, window, window_call, is_of_rows });
        let (columns, _) = translator.project(select, order)?;
        translator.aliases.clone_from(&columns);
        let having = select.having.as_ref().map(|having| translator.condition(having)).transpose()?;
        let aggregation = translator.groups.map(|groups| groups.aggregation).unwrap_or_default();

        let mut rows = match table.body {
            Body::Readings(readings) => self.group_readings(readings, aggregation, &texts, span)?,
            Body::Rows(rows) => group_rows(rows, aggregation),
        };
        if let Some(having) = having {
            rows.filter(having);
        }
        Ok(Table { columns, open: None, body: Body::Rows(rows), span })
    }

    /// Makes all of the history one window.
    fn without_window(&mut self, table: Table, span: Span) -> Result<Table> {
        match &table.body {
            Body::Readings(Readings { window: Some(_), .. }) => {
                refuse(span, "add window_start and window_end to GROUP BY")
            }
            Body::Rows(_) if self.purpose == Purpose::Rule => refuse(
                span,
                "this would add up all windows for ever, so its state would grow without bound; add window_start and window_end to GROUP BY, or put a longer window over window_time",
            ),
            Body::Readings(_) if self.purpose == Purpose::Rule => refuse(
                span,
                "without a window this never has a result, and its state would grow without bound; group by a window, such as TUMBLE(event_time, INTERVAL '1' MINUTE)",
            ),
            _ => self.put_in_windows(table, Windowing { shape: all_time(), partition: Vec::new(), span }),
        }
    }

    /// `texts` has each key as it was written.
    fn group_readings(
        &mut self,
        readings: Readings,
        aggregation: Aggregation,
        texts: &[String],
        span: Span,
    ) -> Result<Rows> {
        let Readings { table, level, lineage, filter, has_lags, window } = readings;
        let Some(window) = window else { return refuse(span, "this needs a window") };
        let is_session = matches!(window.shape, Shape::Session { .. });
        if is_session && !window.partition.iter().all(|key| aggregation.keys.contains(key)) {
            return refuse(span, "GROUP BY must have the columns of the session's PARTITION BY");
        }
        let (filter, window_filter) = split_filter(filter);
        let mut per_input =
            aggregation.keys.iter().chain(aggregation.inputs.iter().map(|(input, _)| input)).chain(&filter);
        if per_input.any(|node| WindowColumns::OF_READINGS.are_in(node)) {
            return refuse(
                span,
                "a window's start and end can be combined with other columns only after GROUP BY, as in HAVING",
            );
        }
        if level == 0 && has_lags != self.lags.is_some() {
            return unsupported(span, "a join with a table that has LAG");
        }

        let is_stable = |key: &Node| match &self.lags {
            Some(lags) => lags.partition.contains(key),
            // Each value would make a group that no device ever comes back to.
            None => is_session || self.purpose != Purpose::Rule || !key.any(&|node| *node == Node::Column(EVENT_TIME)),
        };
        let keys = aggregation.keys.iter().zip(texts.iter().map(String::as_str)).filter(|(key, _)| is_stable(key));
        let mut lineage = lineage.unwrap_or_else(|| Lineage::of_source(&table, keys));
        if is_session {
            lineage.start_sessions(&window.partition, window.span)?;
        }
        let stage = self.stage(level, window)?;
        if stage.groupings.len() >= MAX_GROUPINGS {
            return refuse(span, format!("a query joins {MAX_GROUPINGS} tables at most"));
        }
        let mut rows = rows_of(Relation::Groups(stage.groupings.len()), level, lineage, &aggregation);
        stage.groupings.push(Grouping { table, filter, aggregation });
        if let Some(condition) = window_filter {
            rows.filter(condition);
        }
        Ok(rows)
    }

    fn stage(&mut self, level: usize, Windowing { shape, span, .. }: Windowing) -> Result<&mut WindowStage> {
        if level == self.windows.len() {
            let is_all_time = shape == all_time();
            self.windows.push(WindowStage {
                shape: shape.clone(),
                is_all_time,
                groupings: Vec::new(),
                outputs: Vec::new(),
            });
        }
        match self.windows.get_mut(level) {
            Some(stage) if stage.shape == shape => Ok(stage),
            _ => refuse(span, "the two sides of a join must have the same windows"),
        }
    }
}

/// The part of a condition that is about each reading, and the part that is about its window.
fn split_filter(filter: Option<Node>) -> (Option<Node>, Option<Node>) {
    let (mut of_readings, mut of_windows) = (None, None);
    for condition in filter.iter().flat_map(Node::conjuncts) {
        match WindowColumns::OF_READINGS.for_rows(condition) {
            Some(condition) => of_windows = and(of_windows, condition),
            None => of_readings = and(of_readings, condition.clone()),
        }
    }
    (of_readings, of_windows)
}

fn rows_of(relation: Relation, level: usize, mut lineage: Lineage, aggregation: &Aggregation) -> Rows {
    let first_figure = FIRST_KEY + aggregation.keys.len();
    lineage.group(&aggregation.keys, FIRST_KEY);
    let key = (FIRST_KEY..first_figure).map(Node::Column).collect();
    Rows { relation, level, width: first_figure + aggregation.figures.len(), key, lineage, may_withdraw: false }
}

fn group_rows(input: Rows, aggregation: Aggregation) -> Rows {
    // A figure that is a key may get another value.
    let may_withdraw = input.may_withdraw || !aggregation.keys.iter().all(|key| input.key.contains(key));
    let relation = Relation::Aggregate(input.relation.into(), aggregation.clone());
    Rows { may_withdraw, ..rows_of(relation, input.level, input.lineage, &aggregation) }
}

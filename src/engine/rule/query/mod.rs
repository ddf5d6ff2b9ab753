//! Runs the stages of a query. A stage with a window is an ordinary window rule, with a [`QueryWindow`] that makes its
//! fields of each input, and its rows of its figures.

mod fields;
mod relation;
mod scope;
mod select;

use elsa::FrozenVec;
use fields::Fields;
use relation::{Cells, Evaluation};
use scope::{InputScope, RowScope, push_key, to_json};
pub(in crate::engine) use select::Select;
use serde_json::Value;

use crate::engine::runtime::operator::TableRow;
use crate::engine::schema::Bounds;
use crate::model::expression::Node;
use crate::model::reading::Field;
use crate::model::record::{OrderedMap, RowData, WindowFields};
use crate::plan::query::{Column, Kind, Partition, Query, Stage, output_table, passed_name};

fn passes(filter: &Option<Node>, input: TableRow) -> bool {
    filter.as_ref().is_none_or(|filter| filter.holds(&InputScope { input, texts: &FrozenVec::new() }))
}

/// Whether an input passes a `WHERE` of the stage.
pub(in crate::engine) fn wants(stage: &Stage, input: TableRow) -> bool {
    match (stage.window().map(|window| &window.groupings[..]), &stage.query.lags) {
        (Some([only]), _) => passes(&only.filter, input),
        (Some(groupings), _) => {
            groupings.iter().any(|grouping| grouping.table == input.table && passes(&grouping.filter, input))
        }
        (None, Some(lags)) => passes(&lags.filter, input),
        (None, None) => passes(&stage.query.filter, input),
    }
}

/// Writes the name of a reading's group.
pub(in crate::engine) fn push_group_name(name: &mut String, query: &Query, input: TableRow) {
    if let Partition::Groups { keys, .. } = &query.partition
        && let Some((_, keys)) = keys.iter().find(|(source, _)| source == input.table)
    {
        push_key(name, keys, &InputScope { input, texts: &FrozenVec::new() });
    }
}

/// One of the rows that go upstream.
pub(in crate::engine) struct ResultRow {
    pub key: String,
    pub data: RowData,
}

/// A row for the rules that follow.
pub(in crate::engine) struct PassedRow {
    /// Present for the next stage.
    pub table: Option<String>,
    pub key: String,
    pub fields: Vec<Field>,
    pub data: Option<Value>,
}

pub(crate) struct QueryWindow {
    stage: Stage,
    fields: Fields,
}

impl QueryWindow {
    pub(super) fn new(stage: Stage, is_group: bool) -> QueryWindow {
        QueryWindow { fields: Fields::new(&stage, is_group), stage }
    }

    pub(in crate::engine) fn may_withdraw(&self) -> bool {
        self.stage.query.may_withdraw
    }

    /// The rows of each output, or why there are none. `owner` is the name of the device or the group.
    fn outputs(&self, owner: &str, bounds: Bounds, figures: &WindowFields) -> Result<Vec<Vec<Cells>>, String> {
        let Some(window) = self.stage.window() else { return Ok(Vec::new()) };
        let evaluation = Evaluation { window, fields: &self.fields, owner, bounds, figures };
        window.outputs.iter().map(|output| evaluation.rows(output)).collect()
    }

    /// The rows of the last stage. Any other has none, and is only checked.
    pub(in crate::engine) fn results(
        &self,
        owner: &str,
        bounds: Bounds,
        figures: &WindowFields,
    ) -> Result<Vec<ResultRow>, String> {
        let query = &self.stage.query;
        let result = |cells: &Cells| {
            let scope = RowScope { cells, texts: &FrozenVec::new() };
            let mut key = String::new();
            push_key(&mut key, &query.key, &scope);
            let value = |Column { value, kind, .. }: &Column| match value {
                Node::Column(index) if *kind == Kind::Histogram => {
                    cells.get(*index).map_or(Value::Null, |cell| cell.to_json())
                }
                _ => to_json(value.evaluate(&scope), *kind),
            };
            ResultRow {
                key,
                data: OrderedMap(query.columns.iter().map(|column| (column.name.clone(), value(column))).collect()),
            }
        };
        let outputs = self.outputs(owner, bounds, figures)?;
        Ok(outputs.first().filter(|_| self.stage.is_last()).into_iter().flatten().map(result).collect())
    }

    pub(in crate::engine) fn rows_to_pass(
        &self,
        owner: &str,
        bounds: Bounds,
        figures: &WindowFields,
    ) -> Vec<PassedRow> {
        if self.stage.is_last() {
            let pass = |ResultRow { key, data }| {
                let values =
                    data.0.iter().zip(&self.stage.query.columns).filter(|(_, column)| column.kind != Kind::Time);
                let fields = values.filter_map(|((name, json), _)| {
                    Some(Field { name: name.clone(), value: crate::model::value::Value::from_json(json)? })
                });
                PassedRow { table: None, key, fields: fields.collect(), data: Some(data.to_json()) }
            };
            return self.results(owner, bounds, figures).unwrap_or_default().into_iter().map(pass).collect();
        }
        let pass = |output: usize, cells: Cells| {
            let fields = cells
                .iter()
                .enumerate()
                .filter_map(|(index, cell)| Some(Field { name: passed_name(index).into(), value: cell.value()? }));
            PassedRow { table: Some(output_table(output)), key: owner.into(), fields: fields.collect(), data: None }
        };
        let outputs = self.outputs(owner, bounds, figures).unwrap_or_default().into_iter().enumerate();
        outputs.flat_map(|(output, rows)| rows.into_iter().map(move |cells| pass(output, cells))).collect()
    }

    /// The columns of a row that is withdrawn.
    pub(in crate::engine) fn nulls(&self) -> RowData {
        OrderedMap(self.stage.query.columns.iter().map(|column| (column.name.clone(), Value::Null)).collect())
    }

    /// An open window, for inspection.
    pub(super) fn describe(&self, owner: &str, bounds: Bounds, figures: &WindowFields) -> Value {
        if !self.stage.is_last() {
            return serde_json::json!({ "rows": self.rows_to_pass(owner, bounds, figures).len() });
        }
        let rows = self.results(owner, bounds, figures).unwrap_or_default();
        rows.into_iter().map(|row| (row.key, row.data.to_json())).collect()
    }
}

//! Makes the rows of one window from its figures.

use std::collections::BTreeMap;

use elsa::FrozenVec;
use hashbrown::HashMap;

use super::fields::{Fields, split};
use super::scope::{RowScope, push_key, to_cell};
use crate::aggregate::{Accumulator, AccumulatorParts, Aggregate};
use crate::engine::schema::Bounds;
use crate::model::expression::Node;
use crate::model::limits;
use crate::model::reading::{Field, FieldName};
use crate::model::record::{AggregateValue, WindowFields};
use crate::model::value::Number;
use crate::plan::query::{Aggregation, Join, Relation, WindowStage};

pub(super) type Cells = Vec<AggregateValue>;

pub(super) struct Evaluation<'a> {
    pub window: &'a WindowStage,
    pub fields: &'a Fields,
    /// The name of the device or the group.
    pub owner: &'a str,
    pub bounds: Bounds,
    pub figures: &'a WindowFields,
}

fn holds(condition: &Node, cells: &Cells) -> bool {
    condition.holds(&RowScope { cells, texts: &FrozenVec::new() })
}

fn key_of(keys: &[Node], cells: &Cells) -> String {
    let mut key = String::new();
    push_key(&mut key, keys, &RowScope { cells, texts: &FrozenVec::new() });
    key
}

impl Evaluation<'_> {
    pub fn rows(&self, relation: &Relation) -> Result<Vec<Cells>, String> {
        Ok(match relation {
            Relation::Groups(index) => self.groups(*index),
            Relation::Filter(input, condition) => {
                self.rows(input)?.into_iter().filter(|row| holds(condition, row)).collect()
            }
            Relation::Aggregate(input, aggregation) => self.aggregate(self.rows(input)?, aggregation),
            Relation::Join(join) => self.join(join)?,
        })
    }

    /// `figure` is given the index of an input and of one of its aggregates. It has none for an input that was always
    /// null.
    fn row(
        &self,
        aggregation: &Aggregation,
        keys: Cells,
        figure: impl Fn(usize, usize) -> Option<AggregateValue>,
    ) -> Cells {
        let edges =
            [self.bounds.0, self.bounds.1].map(|time| AggregateValue::Number(Number::from_integer(time.0.into())));
        let figures = aggregation.figures.iter().map(|&(input, index)| {
            figure(input, index)
                .unwrap_or_else(|| Accumulator::default().figure(aggregation.inputs[input].1[index], None))
        });
        edges.into_iter().chain(keys).chain(figures).collect()
    }

    fn or_empty_row(&self, mut rows: Vec<Cells>, aggregation: &Aggregation) -> Vec<Cells> {
        if rows.is_empty() && self.window.is_all_time && aggregation.keys.is_empty() {
            rows.push(self.row(aggregation, Vec::new(), |_, _| None));
        }
        rows
    }

    fn groups(&self, index: usize) -> Vec<Cells> {
        let aggregation = &self.window.groupings[index].aggregation;
        let groups = self
            .figures
            .0
            .chunk_by(|(one, _), (other, _)| split(one).0 == split(other).0 && split(one).1 == split(other).1);
        let rows = groups.filter(|fields| split(&fields[0].0).0 == index).map(|fields| {
            let figure = |input, index| {
                let position = fields.binary_search_by_key(&input, |(name, _)| split(name).2).ok()?;
                fields[position].1.0.get(index).map(|(_, figure): &(FieldName, AggregateValue)| figure.clone())
            };
            self.row(aggregation, self.fields.keys(aggregation, split(&fields[0].0).1, self.owner), figure)
        });
        self.or_empty_row(rows.collect(), aggregation)
    }

    fn aggregate(&self, rows: Vec<Cells>, aggregation: &Aggregation) -> Vec<Cells> {
        let parts_of = |(_, aggregates): &(Node, Vec<Aggregate>)| AccumulatorParts::of(aggregates).with_text();
        let parts = Vec::from_iter(aggregation.inputs.iter().map(parts_of));
        let mut groups = BTreeMap::<String, (Cells, Vec<Accumulator>)>::new();
        let name = FieldName::default();
        for cells in &rows {
            let scope = RowScope { cells, texts: &FrozenVec::new() };
            let (_, accumulators) = groups.entry(key_of(&aggregation.keys, cells)).or_insert_with(|| {
                let keys = aggregation.keys.iter().map(|key| to_cell(key.evaluate(&scope)));
                (keys.collect(), vec![Accumulator::default(); parts.len()])
            });
            for (((input, _), parts), accumulator) in aggregation.inputs.iter().zip(&parts).zip(accumulators) {
                if let Some(value) = input.evaluate(&scope).to_value() {
                    accumulator.add(&Field { name: name.clone(), value }, self.bounds.1, *parts);
                }
            }
        }
        let rows = groups.into_values().map(|(keys, accumulators)| {
            self.row(aggregation, keys, |input, index| {
                Some(accumulators[input].figure(aggregation.inputs[input].1[index], None))
            })
        });
        self.or_empty_row(rows.collect(), aggregation)
    }

    fn join(&self, join: &Join) -> Result<Vec<Cells>, String> {
        let mut right = HashMap::<String, Vec<Cells>>::new();
        for cells in self.rows(&join.right)? {
            right.entry(key_of(&join.right_keys, &cells)).or_default().push(cells);
        }
        let mut rows = Vec::new();
        let mut pairs = 0;
        for left in self.rows(&join.left)? {
            let partners = right.get(&key_of(&join.left_keys, &left)).map_or(&[][..], Vec::as_slice);
            pairs += partners.len();
            if pairs > limits::JOINED_ROWS {
                return Err(format!(
                    "the JOIN has over {} pairs of rows in one window; compare more columns in ON",
                    limits::JOINED_ROWS
                ));
            }
            let before = rows.len();
            rows.extend(
                partners.iter().map(|right| [&left[..], right].concat()).filter(|row| holds(&join.condition, row)),
            );
            if let Some(padding) = join.padding.filter(|_| rows.len() == before) {
                rows.push([left, vec![AggregateValue::Undefined; padding]].concat());
            }
        }
        Ok(rows)
    }
}

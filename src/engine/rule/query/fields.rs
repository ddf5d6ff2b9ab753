//! Makes the fields that a window aggregates for a query.
//!
//! A field's name says what it stands for: a character for the grouping, the group's keys as JSON, and a character for
//! the input. So the fields of one group lie together. The names are stored.

use std::cell::{Cell, RefCell};
use std::io::Write;

use elsa::FrozenVec;
use hashbrown::HashMap;

use super::QueryWindow;
use super::scope::InputScope;
use crate::aggregate::{AccumulatorParts, Aggregate};
use crate::engine::runtime::operator::TableRow;
use crate::model::expression::Node;
use crate::model::reading::{Field, FieldName, Value};
use crate::model::record::AggregateValue;
use crate::plan::query::{Aggregation, DEVICE, Grouping, Partition, Stage};

const FIRST_CHARACTER: u32 = '0' as u32;
const MAX_KEY_BYTES: usize = 1024;
/// Beyond this many names, those that are known are forgotten.
const MAX_KNOWN: usize = 4096;

struct Input {
    aggregates: Vec<(FieldName, Aggregate)>,
    parts: AccumulatorParts,
    needs_order: bool,
    /// The names that its expression reads.
    names: Vec<String>,
}

struct Inputs {
    /// The last has no aggregate. It only makes a group exist whose inputs are all null.
    inputs: Vec<Input>,
    /// The names of their fields, if the device is the only key or there is none.
    fixed_names: Option<Vec<FieldName>>,
}

pub(super) struct Fields {
    groupings: Vec<Inputs>,
    is_per_device: bool,
    /// The names of each group's fields, by how they begin.
    known: RefCell<HashMap<Vec<u8>, Vec<FieldName>>>,
    /// Reused buffers.
    prefix: Cell<Vec<u8>>,
    fields: Cell<Vec<Field>>,
}

fn character(index: usize) -> char {
    char::from_u32(FIRST_CHARACTER + index as u32).unwrap_or_default()
}

fn index_of(character: Option<char>) -> usize {
    character.map_or(0, u32::from).wrapping_sub(FIRST_CHARACTER) as usize
}

fn names(prefix: &str, count: usize) -> Vec<FieldName> {
    (0..count).map(|index| format!("{prefix}{}", character(index)).into()).collect()
}

fn names_read_by(value: &Node) -> Vec<String> {
    let mut names = Vec::new();
    value.collect_names(&mut names);
    names.into_iter().map(Into::into).collect()
}

/// The index of a field's grouping, the keys of its group, and the index of its input.
#[inline]
pub(super) fn split(name: &str) -> (usize, &str, usize) {
    let mut characters = name.chars();
    let (grouping, input) = (index_of(characters.next()), index_of(characters.next_back()));
    (grouping, characters.as_str(), input)
}

impl Fields {
    pub fn new(stage: &Stage, is_group: bool) -> Fields {
        let input = |value: &Node, aggregates: &[Aggregate]| Input {
            names: names_read_by(value),
            aggregates: aggregates.iter().map(|aggregate| (aggregate.name().into(), *aggregate)).collect(),
            parts: AccumulatorParts::of(aggregates).with_text().of_group(is_group),
            needs_order: aggregates
                .iter()
                .any(|aggregate| aggregate.needs_order() || is_group && *aggregate == Aggregate::Change),
        };
        let is_per_device = stage.query.partition == Partition::Devices;
        let inputs = |(index, Grouping { aggregation, .. }): (usize, &Grouping)| {
            let inputs = Vec::from_iter(
                aggregation
                    .inputs
                    .iter()
                    .map(|(value, aggregates)| input(value, aggregates))
                    .chain([input(&Node::Unknown, &[])]),
            );
            let is_fixed = aggregation.keys.iter().all(|key| is_per_device && *key == Node::Column(DEVICE));
            Inputs { fixed_names: is_fixed.then(|| names(&character(index).to_string(), inputs.len())), inputs }
        };
        let groupings =
            stage.window().into_iter().flat_map(|window| window.groupings.iter().enumerate()).map(inputs).collect();
        Fields { groupings, is_per_device, known: RefCell::default(), prefix: Cell::default(), fields: Cell::default() }
    }

    #[inline]
    fn input(&self, name: &str) -> Option<&Input> {
        let (grouping, _, input) = split(name);
        self.groupings.get(grouping)?.inputs.get(input)
    }

    /// A key that is the rule's own needn't be in the names.
    fn is_owner(&self, key: &Node) -> bool {
        self.is_per_device && *key == Node::Column(DEVICE)
    }

    /// The values of a group's keys, from the middle of a name.
    pub fn keys(&self, aggregation: &Aggregation, written: &str, owner: &str) -> Vec<AggregateValue> {
        let mut values = serde_json::Deserializer::from_str(written).into_iter().flatten();
        let value = |key| if self.is_owner(key) { Some(AggregateValue::Text(owner.into())) } else { values.next() };
        aggregation.keys.iter().map(value).map(|value| value.unwrap_or(AggregateValue::Undefined)).collect()
    }

    fn write_keys<'a>(&self, prefix: &mut Vec<u8>, keys: &'a [Node], scope: &InputScope<'a>) -> std::io::Result<()> {
        for key in keys.iter().filter(|key| !self.is_owner(key)) {
            let value = key.evaluate(scope);
            match value.text {
                Some(text) => serde_json::to_writer(&mut *prefix, text)?,
                None => serde_json::to_writer(&mut *prefix, &value.number)?,
            }
            prefix.write_all(b" ")?;
        }
        Ok(())
    }

    #[inline]
    fn add<'a>(
        &self,
        fields: &mut Vec<Field>,
        index: usize,
        aggregation: &'a Aggregation,
        scope: &InputScope<'a>,
    ) -> Result<(), String> {
        let Inputs { inputs, fixed_names } = &self.groupings[index];
        if let Some(names) = fixed_names {
            push_values(fields, names, aggregation, scope);
            return Ok(());
        }
        let mut prefix = self.prefix.take();
        prefix.clear();
        prefix.push(character(index) as u8);
        if self.write_keys(&mut prefix, &aggregation.keys, scope).is_err() || prefix.len() > MAX_KEY_BYTES {
            return Err(format!("the values that it is grouped by are over {MAX_KEY_BYTES} bytes long"));
        }
        let mut known = self.known.borrow_mut();
        if known.len() * inputs.len() > MAX_KNOWN {
            known.clear();
        }
        let names =
            known.entry_ref(&prefix[..]).or_insert_with(|| names(&String::from_utf8_lossy(&prefix), inputs.len()));
        push_values(fields, names, aggregation, scope);
        self.prefix.set(prefix);
        Ok(())
    }
}

#[inline(always)]
fn push_values<'a>(fields: &mut Vec<Field>, names: &[FieldName], aggregation: &'a Aggregation, scope: &InputScope<'a>) {
    let before = fields.len();
    for ((input, _), name) in aggregation.inputs.iter().zip(names) {
        if let Some(value) = input.evaluate(scope).to_value() {
            fields.push(Field { name: name.clone(), value });
        }
    }
    if fields.len() == before {
        fields.extend(names.last().map(|name| Field { name: name.clone(), value: Value::Float(0.0) }));
    }
}

impl QueryWindow {
    /// Calls `take` with the fields of an input that the stage wants, or with the reason to reject it.
    #[inline]
    pub(in crate::engine) fn with_fields<T>(
        &self,
        input: TableRow,
        take: impl FnOnce(Result<&[Field], String>) -> T,
    ) -> T {
        let groupings = self.stage.window().map_or(&[][..], |window| &window.groupings);
        let scope = InputScope { input, texts: &FrozenVec::new() };
        let is_wanted = |grouping: &Grouping| {
            groupings.len() == 1 || grouping.table == input.table && super::passes(&grouping.filter, input)
        };
        let mut fields = self.fields.fields.take();
        fields.clear();
        let mut wanted = groupings.iter().enumerate().filter(|(_, grouping)| is_wanted(grouping));
        let made =
            wanted.try_for_each(|(index, grouping)| self.fields.add(&mut fields, index, &grouping.aggregation, &scope));
        let outcome = take(made.map(|()| &fields[..]));
        self.fields.fields.set(fields);
        outcome
    }

    #[inline]
    pub(in crate::engine::rule) fn parts(&self, field: &str) -> AccumulatorParts {
        self.fields.input(field).map(|input| input.parts).unwrap_or_default()
    }

    pub(in crate::engine::rule) fn needs_order(&self, field: &str) -> bool {
        self.fields.input(field).is_some_and(|input| input.needs_order)
    }

    /// The names of a reading that a field's value is made of.
    pub(in crate::engine) fn names_in(&self, field: &str) -> impl Iterator<Item = &str> {
        self.fields.input(field).into_iter().flat_map(|input| &input.names).map(String::as_str)
    }

    pub(in crate::engine::rule) fn aggregates(&self, field: &str) -> &[(FieldName, Aggregate)] {
        self.fields.input(field).map_or(&[], |input| &input.aggregates)
    }
}

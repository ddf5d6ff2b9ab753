//! What a query's expressions read, and the forms in which their values leave.

use std::fmt::Write;

use elsa::FrozenVec;
use serde_json::Value;

use crate::engine::runtime::operator::TableRow;
use crate::model::expression::{Node, Scope};
use crate::model::record::AggregateValue;
use crate::model::value::{Number, Operand};
use crate::plan::query::{DEVICE, EVENT_TIME, Kind};

/// The key of a row without grouping columns.
const WHOLE: &str = "all";

/// A reading, or a row of the stage before.
pub(super) struct InputScope<'a> {
    pub input: TableRow<'a>,
    pub texts: &'a FrozenVec<String>,
}

impl<'a> Scope<'a> for InputScope<'a> {
    fn name(&self, name: &str) -> Operand<'a> {
        let reading = self.input.reading;
        reading.field(name).map_or_else(|| Operand::written(reading.label(name)), |field| Operand::of(&field.value))
    }

    fn column(&self, index: usize) -> Operand<'a> {
        match index {
            DEVICE => Operand { number: None, text: Some(&self.input.reading.device) },
            EVENT_TIME => Operand::from_number(Some(Number::from_integer(self.input.time.0.into()))),
            _ => Operand::default(),
        }
    }

    fn keep(&self, text: String) -> Option<&'a str> {
        Some(self.texts.push_get(text))
    }
}

/// A row of a window.
pub(super) struct RowScope<'a> {
    pub cells: &'a [AggregateValue],
    pub texts: &'a FrozenVec<String>,
}

impl<'a> Scope<'a> for RowScope<'a> {
    fn name(&self, _: &str) -> Operand<'a> {
        Operand::default()
    }

    fn column(&self, index: usize) -> Operand<'a> {
        match self.cells.get(index) {
            Some(AggregateValue::Count(count)) => Operand::from_number(Some(Number::from_integer((*count).into()))),
            Some(AggregateValue::Number(number)) => Operand::from_number(Some(*number)),
            Some(AggregateValue::Text(text)) => Operand { text: Some(text), ..Operand::written(Some(text)) },
            _ => Operand::default(),
        }
    }

    fn keep(&self, text: String) -> Option<&'a str> {
        Some(self.texts.push_get(text))
    }
}

/// Text that looks like a number stays text.
pub(super) fn to_cell(operand: Operand) -> AggregateValue {
    operand.text.map_or(operand.number.into(), |text| AggregateValue::Text(text.into()))
}

pub(super) fn to_json(operand: Operand, kind: Kind) -> Value {
    match (kind, operand.number, operand.text) {
        (Kind::Boolean, Some(_), _) => operand.truth().into(),
        (Kind::Integer | Kind::Time, Some(number), _)
            if let Some(Ok(integer)) = number.to_integer().map(i64::try_from) =>
        {
            integer.into()
        }
        (Kind::Any | Kind::Text, _, Some(text)) => text.into(),
        (_, number, _) => number.map_or(Value::Null, Number::to_json),
    }
}

/// Writes the values of some expressions with a `/` between them. A text that could be misread is in quotes, as in SQL.
pub(super) fn push_key<'a>(key: &mut String, values: &'a [Node], scope: &dyn Scope<'a>) {
    if values.is_empty() {
        key.push_str(WHOLE);
    }
    let is_ambiguous =
        |text: &str| ["", "null"].contains(&text) || text.starts_with('\'') || values.len() > 1 && text.contains('/');
    for (index, value) in values.iter().enumerate() {
        if index > 0 {
            key.push('/');
        }
        match value.evaluate(scope) {
            Operand { text: Some(text), .. } if is_ambiguous(text) => _ = write!(key, "'{}'", text.replace('\'', "''")),
            Operand { text: Some(text), .. } => key.push_str(text),
            Operand { number: Some(number), .. } => _ = write!(key, "{number}"),
            _ => key.push_str("null"),
        }
    }
}

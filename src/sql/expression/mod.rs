//! Translates SQL's expressions into those of the evaluator, and works out their kinds.

mod names;
mod operators;
mod syntax;

use sqlparser::ast::{
    CaseWhen, CastKind, CeilFloorKind, DataType, DateTimeField, ExactNumberInfo, Expr, SelectItem, TrimWhereField,
    Value,
};
pub(super) use syntax::{any_part, mentions, place};

use super::grouping::Groups;
use super::table::{Column, Table, Typed};
use super::{Compiler, Result, refuse, unsupported};
use crate::model::expression::{Builtin, Node, Operator, Scalar};
use crate::model::value;
use crate::plan::query::Kind;

/// These hold for an expression once those of its subqueries are in their places.
const MAX_NODES: usize = 4096;
const MAX_DEPTH: usize = 200;

pub(super) struct Translator<'t, 'q> {
    pub compiler: &'t mut Compiler<'q>,
    /// The table whose columns are named.
    pub table: &'t Table,
    /// Present if the values are those of groups.
    pub groups: Option<Groups<'q>>,
    pub takes_lags: bool,
    /// The selected columns, where their names can be used.
    pub aliases: Vec<Column>,
    /// The selected columns, where they have yet to be worked out.
    pub later_names: &'q [SelectItem],
}

/// The kind of a value that may be any of these.
pub(super) fn common_kind<'v>(values: impl IntoIterator<Item = &'v Typed>) -> Kind {
    let kinds = values.into_iter().filter(|value| value.node != Node::Unknown).map(|value| value.kind);
    let merged = kinds.reduce(|one, other| match (one, other) {
        _ if one == other => one,
        (Kind::Integer | Kind::Number, Kind::Integer | Kind::Number) => Kind::Number,
        _ => Kind::Any,
    });
    merged.unwrap_or(Kind::Any)
}

/// The number of nodes, and the depth.
fn measure(node: &Node) -> (usize, usize) {
    let children = node.children().iter().map(measure);
    children.fold((1, 1), |(count, depth), (more, deeper)| (count + more, depth.max(deeper + 1)))
}

impl<'t, 'q> Translator<'t, 'q> {
    pub fn new(compiler: &'t mut Compiler<'q>, table: &'t Table) -> Translator<'t, 'q> {
        Translator { compiler, table, groups: None, takes_lags: false, aliases: Vec::new(), later_names: &[] }
    }

    pub fn translate(&mut self, expr: &'q Expr) -> Result<Typed> {
        let typed = match self.as_key(expr) {
            Some(key) => key,
            None => self.translate_parts(expr)?,
        };
        let (count, depth) = measure(&typed.node);
        if count > MAX_NODES || depth > MAX_DEPTH {
            return refuse(place(expr), "this expression is too long, with those that it names");
        }
        Ok(typed)
    }

    /// An expression that something else is worked out from.
    pub fn value(&mut self, expr: &'q Expr) -> Result<Typed> {
        match self.translate(expr)? {
            Typed { kind: Kind::Histogram, .. } => refuse(place(expr), "a histogram can only be selected"),
            typed => Ok(typed),
        }
    }

    pub fn number(&mut self, expr: &'q Expr) -> Result<Typed> {
        let typed = self.value(expr)?;
        match typed.kind {
            Kind::Text => refuse(place(expr), "this is text, where a number is wanted; use CAST(… AS DOUBLE)"),
            Kind::Time => {
                refuse(place(expr), "this is a time, where a number is wanted; use TIMESTAMPDIFF, or an INTERVAL")
            }
            _ => {
                self.compiler.note_number(&typed.node);
                Ok(typed)
            }
        }
    }

    pub fn text(&mut self, expr: &'q Expr) -> Result<Typed> {
        match self.value(expr)? {
            Typed { kind: Kind::Time, .. } => unsupported(place(expr), "a time as text"),
            Typed { kind: Kind::Boolean, node } => {
                let is_false = Node::Not(node.clone().into());
                let words = vec![node, Node::Text("TRUE".into()), is_false, Node::Text("FALSE".into())];
                Ok(Typed::new(Kind::Text, Node::Scalar(Scalar::Case, words)))
            }
            typed @ Typed { kind: Kind::Text, .. } => Ok(typed),
            Typed { node, .. } => Ok(Typed::new(Kind::Text, self.compiler.as_text(node))),
        }
    }

    pub fn condition(&mut self, expr: &'q Expr) -> Result<Node> {
        match self.value(expr)? {
            Typed { kind: Kind::Boolean | Kind::Any, node } => Ok(node),
            _ => refuse(place(expr), "expected a condition, such as x > 0"),
        }
    }

    fn translate_parts(&mut self, expr: &'q Expr) -> Result<Typed> {
        match expr {
            Expr::Nested(inner) => self.translate(inner),
            Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => self.column(parts),
            Expr::Value(value) => {
                literal(&value.value).map_or_else(|| unsupported(value.span, format!("the value {value}")), Ok)
            }
            Expr::Function(function) => self.call(function),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::UnaryOp { op, expr } => self.unary(*op, expr),
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            _ => match self.predicate(expr)? {
                Some(node) => Ok(Typed::new(Kind::Boolean, node)),
                None => self.special_form(expr),
            },
        }
    }

    fn case(
        &mut self,
        operand: Option<&'q Expr>,
        branches: &'q [CaseWhen],
        otherwise: Option<&'q Expr>,
    ) -> Result<Typed> {
        let mut arguments = Vec::new();
        let mut results = Vec::new();
        for CaseWhen { condition, result } in branches {
            let condition = match operand {
                Some(operand) => self.comparison(Operator::Equal, operand, condition)?,
                None => self.condition(condition)?,
            };
            let result = self.value(result)?;
            arguments.extend([condition, result.node.clone()]);
            results.push(result);
        }
        if let Some(otherwise) = otherwise {
            let result = self.value(otherwise)?;
            arguments.push(result.node.clone());
            results.push(result);
        }
        Ok(Typed::new(common_kind(&results), Node::Scalar(Scalar::Case, arguments)))
    }

    /// The functions that have a syntax of their own.
    #[inline(never)]
    fn special_form(&mut self, whole: &'q Expr) -> Result<Typed> {
        let text = |function, arguments| Ok(Typed::new(Kind::Text, Node::Scalar(function, arguments)));
        match whole {
            Expr::Cast { kind: CastKind::Cast | CastKind::TryCast, expr, data_type, format: None } => {
                self.cast(expr, data_type)
            }
            Expr::TypedString(typed)
                if let (DataType::Timestamp(..) | DataType::Date, Value::SingleQuotedString(time)) =
                    (&typed.data_type, &typed.value.value) =>
            {
                self.time_literal(time, typed.value.span)
            }
            Expr::Extract { field, expr, .. } => self.part_of(&field.to_string(), expr, false),
            Expr::Floor { expr, field: CeilFloorKind::DateTimeField(field) }
            | Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(field) } => {
                let is_floor = matches!(whole, Expr::Floor { .. });
                match field {
                    DateTimeField::NoDateTime => {
                        let Typed { node, kind } = self.number(expr)?;
                        let node = Node::Call(if is_floor { Builtin::Floor } else { Builtin::Ceil }, vec![node]);
                        Ok(Typed::new(if kind == Kind::Integer { kind } else { Kind::Number }, node))
                    }
                    _ if is_floor => self.part_of(&field.to_string(), expr, true),
                    _ => unsupported(place(expr), "CEIL of a time"),
                }
            }
            Expr::Position { expr, r#in } => self.position(expr, r#in),
            Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                let mut arguments = vec![self.text(expr)?.node];
                for number in std::iter::once(from).chain(substring_for) {
                    arguments.push(self.number(number)?.node);
                }
                text(Scalar::Substring, arguments)
            }
            Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
                let mut arguments = vec![self.text(expr)?.node];
                arguments.extend(trim_what.as_ref().map(|what| self.text(what)).transpose()?.map(|what| what.node));
                let leading = *trim_where != Some(TrimWhereField::Trailing);
                let trailing = *trim_where != Some(TrimWhereField::Leading);
                text(Scalar::Trim { leading, trailing }, arguments)
            }
            Expr::Subquery(_) => refuse(place(whole), "a subquery can stand only in FROM, or in WITH"),
            Expr::Interval(_) => refuse(place(whole), "an INTERVAL can only be added to a time, or size a window"),
            _ => unsupported(place(whole), format!("`{:.60}`", whole.to_string())),
        }
    }

    fn cast(&mut self, expr: &'q Expr, to: &DataType) -> Result<Typed> {
        let name = to.to_string();
        let mut convert = |function| Ok(Node::Scalar(function, vec![self.value(expr)?.node]));
        match name.split('(').next().unwrap_or_default() {
            "DOUBLE" | "DOUBLE PRECISION" | "FLOAT" | "REAL" => {
                Ok(Typed::new(Kind::Number, convert(Scalar::ToNumber)?))
            }
            "TINYINT" | "SMALLINT" | "INT" | "INTEGER" | "BIGINT" => {
                Ok(Typed::new(Kind::Integer, Node::Scalar(Scalar::Truncate, vec![convert(Scalar::ToNumber)?])))
            }
            _ if let DataType::Decimal(digits) | DataType::Dec(digits) | DataType::Numeric(digits) = to => {
                let decimals = if let ExactNumberInfo::PrecisionAndScale(_, scale) = digits { *scale } else { 0 };
                Ok(Typed::new(
                    Kind::Number,
                    Node::Scalar(Scalar::Round, vec![convert(Scalar::ToNumber)?, Node::integer(decimals)]),
                ))
            }
            "BOOLEAN" => Ok(Typed::new(Kind::Boolean, convert(Scalar::ToBoolean)?)),
            "STRING" | "VARCHAR" => self.text(expr),
            "DATE" => self.part_of("DAY", expr, true),
            _ => unsupported(place(expr), format!("a CAST to {name}")),
        }
    }
}

fn literal(value: &Value) -> Option<Typed> {
    Some(match value {
        Value::Number(digits, _) => {
            let value = value::Value::parse_number(digits)?;
            let kind = if matches!(value, value::Value::Integer(_)) { Kind::Integer } else { Kind::Number };
            Typed::new(kind, Node::Number(value.number()?))
        }
        Value::SingleQuotedString(text) => Typed::new(Kind::Text, Node::Text(text.clone())),
        Value::Boolean(truth) => Typed::new(Kind::Boolean, Node::Number((*truth).into())),
        Value::Null => Typed::new(Kind::Any, Node::Unknown),
        _ => return None,
    })
}

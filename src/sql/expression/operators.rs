//! Translates arithmetic, comparisons and the other conditions.

use sqlparser::ast::{BinaryOperator, Expr, InTarget, UnaryOperator};

use super::{Translator, place};
use crate::model::expression::{Builtin, Node, Operator, Scalar};
use crate::model::value::{Number, Value};
use crate::plan::query::Kind;
use crate::sql::table::Typed;
use crate::sql::{Result, refuse, unsupported};

fn not(node: Node) -> Node {
    Node::Not(node.into())
}

fn negated_if(is_negated: bool, node: Node) -> Node {
    if is_negated { not(node) } else { node }
}

fn has(node: Node) -> Node {
    Node::Call(Builtin::Has, vec![node])
}

/// False where the condition is unknown.
fn is_true(node: Node) -> Node {
    Node::Scalar(Scalar::Case, vec![node, Node::integer(1), Node::integer(0)])
}

impl<'q> Translator<'_, 'q> {
    pub(super) fn unary(&mut self, operator: UnaryOperator, operand: &'q Expr) -> Result<Typed> {
        match operator {
            UnaryOperator::Not => Ok(Typed::new(Kind::Boolean, not(self.condition(operand)?))),
            UnaryOperator::Plus => self.number(operand),
            UnaryOperator::Minus => {
                let Typed { node, kind } = self.number(operand)?;
                // Float arithmetic could lose a digit of a large integer.
                let node = match node {
                    Node::Number(number) if let Some(integer) = number.to_integer() => {
                        Node::Number(Number::from_integer(-integer))
                    }
                    _ => Node::binary(Operator::Subtract, Node::integer(0), node),
                };
                Ok(Typed::new(if kind == Kind::Integer { kind } else { Kind::Number }, node))
            }
            _ => unsupported(place(operand), format!("the operator {operator}")),
        }
    }

    pub(super) fn binary(&mut self, left: &'q Expr, written: &BinaryOperator, right: &'q Expr) -> Result<Typed> {
        let operator = match written {
            BinaryOperator::Or => Operator::Or,
            BinaryOperator::And => Operator::And,
            BinaryOperator::Eq => Operator::Equal,
            BinaryOperator::NotEq => Operator::Unequal,
            BinaryOperator::Lt => Operator::Less,
            BinaryOperator::LtEq => Operator::AtMost,
            BinaryOperator::Gt => Operator::Greater,
            BinaryOperator::GtEq => Operator::AtLeast,
            BinaryOperator::Plus => Operator::Add,
            BinaryOperator::Minus => Operator::Subtract,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Remainder,
            BinaryOperator::StringConcat => {
                let sides = vec![self.text(left)?.node, self.text(right)?.node];
                return Ok(Typed::new(Kind::Text, Node::Scalar(Scalar::Concat, sides)));
            }
            _ => return unsupported(place(right), format!("the operator {written}")),
        };
        match operator {
            Operator::Or | Operator::And => {
                Ok(Typed::new(Kind::Boolean, Node::binary(operator, self.condition(left)?, self.condition(right)?)))
            }
            Operator::Add | Operator::Subtract if matches!(right, Expr::Interval(_)) => {
                self.shifted_time(operator, left, right)
            }
            Operator::Add | Operator::Subtract | Operator::Multiply | Operator::Divide | Operator::Remainder => {
                let (left, right) = (self.number(left)?, self.number(right)?);
                let is_whole =
                    (left.kind, right.kind) == (Kind::Integer, Kind::Integer) && operator != Operator::Divide;
                let node = match operator {
                    Operator::Remainder => Node::Scalar(Scalar::Mod, vec![left.node, right.node]),
                    _ => Node::binary(operator, left.node, right.node),
                };
                Ok(Typed::new(if is_whole { Kind::Integer } else { Kind::Number }, node))
            }
            _ => Ok(Typed::new(Kind::Boolean, self.comparison(operator, left, right)?)),
        }
    }

    pub(in crate::sql) fn comparison(&mut self, operator: Operator, left: &'q Expr, right: &'q Expr) -> Result<Node> {
        let is_equality = matches!(operator, Operator::Equal | Operator::Unequal);
        let (one, other) = (self.value(left)?, self.value(right)?);
        let left = self.fit(one.clone(), &other, is_equality, left)?;
        Ok(Node::binary(operator, left, self.fit(other, &one, is_equality, right)?))
    }

    /// Converts a value so that it can be compared with `other`.
    fn fit(&mut self, value: Typed, other: &Typed, is_equality: bool, expr: &Expr) -> Result<Node> {
        let is_number = |kind| matches!(kind, Kind::Number | Kind::Integer);
        if is_number(other.kind) {
            self.compiler.note_number(&value.node);
        }
        Ok(match (value.kind, other.kind, value.node) {
            (_, Kind::Time, Node::Text(text)) => self.time_literal(&text, place(expr))?.node,
            (Kind::Text, _, node) if is_number(other.kind) => Node::Scalar(Scalar::ToNumber, vec![node]),
            // A field that looks like a number is one, whether the device has quoted it or not.
            (Kind::Any, Kind::Text, node) if is_equality => self.compiler.as_text(node),
            (_, Kind::Any, Node::Text(text))
                if !is_equality && let Some(number) = Value::parse_number(&text).and_then(|value| value.number()) =>
            {
                Node::Number(number)
            }
            (.., node) => node,
        })
    }

    /// Absent if the expression is none of the conditions that have a syntax of their own.
    #[inline(never)]
    pub(super) fn predicate(&mut self, whole: &'q Expr) -> Result<Option<Node>> {
        Ok(Some(match whole {
            Expr::IsNull(expr) | Expr::IsUnknown(expr) => not(self.is_present(expr)?),
            Expr::IsNotNull(expr) | Expr::IsNotUnknown(expr) => self.is_present(expr)?,
            Expr::IsTrue(expr) => is_true(self.condition(expr)?),
            Expr::IsNotTrue(expr) => not(is_true(self.condition(expr)?)),
            Expr::IsFalse(expr) => is_true(not(self.condition(expr)?)),
            Expr::IsNotFalse(expr) => not(is_true(not(self.condition(expr)?))),
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                let either = Node::binary(Operator::Or, self.is_present(left)?, self.is_present(right)?);
                let differs =
                    Node::Scalar(Scalar::Coalesce, vec![self.comparison(Operator::Unequal, left, right)?, either]);
                negated_if(matches!(whole, Expr::IsNotDistinctFrom(..)), differs)
            }
            Expr::Between { expr, negated, low, high } => {
                let is_above = self.comparison(Operator::AtLeast, expr, low)?;
                let is_below = self.comparison(Operator::AtMost, expr, high)?;
                negated_if(*negated, Node::binary(Operator::And, is_above, is_below))
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                negated_if(*negated, self.is_in(expr, list)?)
            }
            Expr::In { expr, .. } => return refuse(place(expr), "IN with a subquery is not supported; use a JOIN"),
            Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                let escape = match escape_char.as_ref().map(|escape| self.text(escape)).transpose()? {
                    Some(Typed { node: Node::Text(text), .. }) if text.chars().count() == 1 => text.chars().next(),
                    Some(_) => return refuse(place(pattern), "ESCAPE takes one character, in quotes"),
                    None => None,
                };
                let sides = vec![self.text(expr)?.node, self.text(pattern)?.node];
                negated_if(*negated, Node::Scalar(Scalar::Like(escape), sides))
            }
            _ => return Ok(None),
        }))
    }

    fn is_present(&mut self, expr: &'q Expr) -> Result<Node> {
        let node = self.value(expr)?.node;
        self.note_optional(&node);
        Ok(has(node))
    }

    fn is_in(&mut self, expr: &'q Expr, list: &'q [Expr]) -> Result<Node> {
        let wanted = self.value(expr)?;
        let values = list.iter().map(|item| self.value(item)).collect::<Result<Vec<_>>>()?;
        let any_value = Typed::new(super::common_kind(&values), Node::Unknown);
        let mut arguments = vec![self.fit(wanted.clone(), &any_value, true, expr)?];
        for (value, item) in values.into_iter().zip(list) {
            arguments.push(self.fit(value, &wanted, true, item)?);
        }
        Ok(Node::Scalar(Scalar::In, arguments))
    }
}

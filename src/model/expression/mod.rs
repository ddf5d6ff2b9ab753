//! Expressions over a reading's fields, for `where`, computed fields, conditions and queries.
//!
//! Arithmetic is done on floats, so no division truncates. A missing field is *unknown*, as `NULL` is in SQL: it
//! spreads through arithmetic and comparisons, and only a condition that is known to be true passes.

mod builtin;
mod bytes;
mod calendar;
mod parse;
mod scalar;

use std::cmp::Ordering;

pub use builtin::Builtin;
use bytes::BytesFunction;
pub use calendar::DatePart;
pub use scalar::Scalar;
use serde::{Deserialize, Serialize};

use super::value::{Number, Operand};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Or,
    And,
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
    OrElse,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    fn apply<'a>(self, left: Operand<'a>, right: Operand<'a>) -> Operand<'a> {
        let arithmetic = |apply: fn(f64, f64) -> f64| {
            Operand::from_float(left.float().zip(right.float()).map(|(left, right)| apply(left, right)))
        };
        let order = |holds: fn(Ordering) -> bool| Operand::from_truth(left.compare(right).map(holds));
        // Three-valued logic: one side equal to `deciding` settles the result, even if the other side is unknown.
        let logic = |deciding: bool| {
            let truth = match (left.truth(), right.truth()) {
                (Some(truth), _) | (_, Some(truth)) if truth == deciding => Some(deciding),
                (Some(_), Some(_)) => Some(!deciding),
                _ => None,
            };
            Operand::from_truth(truth)
        };
        let is_equal = || (left.is_known() && right.is_known()).then(|| left.compare(right) == Some(Ordering::Equal));
        match self {
            Operator::Or => logic(true),
            Operator::And => logic(false),
            Operator::Equal => Operand::from_truth(is_equal()),
            Operator::Unequal => Operand::from_truth(is_equal().map(|is_equal| !is_equal)),
            Operator::Less => order(Ordering::is_lt),
            Operator::AtMost => order(Ordering::is_le),
            Operator::Greater => order(Ordering::is_gt),
            Operator::AtLeast => order(Ordering::is_ge),
            Operator::OrElse if left.is_known() => left,
            Operator::OrElse => right,
            Operator::Add => arithmetic(|a, b| a + b),
            Operator::Subtract => arithmetic(|a, b| a - b),
            Operator::Multiply => arithmetic(|a, b| a * b),
            Operator::Divide => arithmetic(|a, b| a / b),
            Operator::Remainder => arithmetic(f64::rem_euclid),
        }
    }
}

/// What the names and columns of an expression stand for.
pub trait Scope<'a> {
    fn name(&self, name: &str) -> Operand<'a>;

    fn column(&self, _index: usize) -> Operand<'a> {
        Operand::default()
    }

    /// Keeps a text that a function has made. Only a query has such functions.
    fn keep(&self, _text: String) -> Option<&'a str> {
        None
    }
}

impl<'a, F: Fn(&str) -> Operand<'a>> Scope<'a> for F {
    fn name(&self, name: &str) -> Operand<'a> {
        self(name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    Unknown,
    Number(Number),
    Text(String),
    Name(String),
    /// A value that a query knows by its position.
    Column(usize),
    Not(Box<Node>),
    Binary(Operator, Box<[Node; 2]>),
    Call(Builtin, Vec<Node>),
    Bytes(BytesFunction, Vec<Node>),
    Scalar(Scalar, Vec<Node>),
}

impl Node {
    pub fn binary(operator: Operator, left: Node, right: Node) -> Node {
        Node::Binary(operator, Box::new([left, right]))
    }

    pub fn integer(integer: i64) -> Node {
        Node::Number(Number::from_integer(integer.into()))
    }

    /// Whether a condition is known to be true.
    pub fn holds<'a>(&'a self, lookup: &dyn Scope<'a>) -> bool {
        self.evaluate(lookup).truth() == Some(true)
    }

    pub fn evaluate<'a>(&'a self, lookup: &dyn Scope<'a>) -> Operand<'a> {
        match self {
            Node::Unknown => Operand::default(),
            Node::Number(number) => Operand::from_number(Some(*number)),
            Node::Text(text) => Operand { number: None, text: Some(text) },
            Node::Name(name) => lookup.name(name),
            Node::Column(index) => lookup.column(*index),
            Node::Scalar(function, arguments) => function.apply(arguments, lookup).unwrap_or_default(),
            Node::Not(inner) => Operand::from_truth(inner.evaluate(lookup).truth().map(|truth| !truth)),
            Node::Binary(operator, sides) => operator.apply(sides[0].evaluate(lookup), sides[1].evaluate(lookup)),
            Node::Call(builtin, arguments) => {
                let argument =
                    |index: usize| arguments.get(index).map(|node| node.evaluate(lookup)).unwrap_or_default();
                builtin.apply([0, 1, 2].map(argument))
            }
            Node::Bytes(..) => Operand::from_number(self.number_of_bytes(lookup)),
        }
    }

    pub fn collect_names<'a>(&'a self, names: &mut Vec<&'a str>) {
        self.walk(&mut |node| {
            if let Node::Name(name) = node {
                names.push(name);
            }
        });
    }

    pub fn children(&self) -> &[Node] {
        match self {
            Node::Unknown | Node::Number(_) | Node::Text(_) | Node::Name(_) | Node::Column(_) => &[],
            Node::Not(inner) => std::slice::from_ref(inner),
            Node::Binary(_, sides) => &sides[..],
            Node::Call(_, arguments) | Node::Bytes(_, arguments) | Node::Scalar(_, arguments) => arguments,
        }
    }

    /// Replaces each column by what `new` gives for its position.
    pub fn replace_columns(&mut self, new: &impl Fn(usize) -> Node) {
        let children = match self {
            Node::Column(index) => return *self = new(*index),
            Node::Unknown | Node::Number(_) | Node::Text(_) | Node::Name(_) => return,
            Node::Not(inner) => std::slice::from_mut(&mut **inner),
            Node::Binary(_, sides) => &mut sides[..],
            Node::Call(_, arguments) | Node::Bytes(_, arguments) | Node::Scalar(_, arguments) => arguments,
        };
        children.iter_mut().for_each(|child| child.replace_columns(new));
    }

    /// Whether this node or one below it passes a test.
    pub fn any(&self, test: &impl Fn(&Node) -> bool) -> bool {
        test(self) || self.children().iter().any(|child| child.any(test))
    }

    /// The conditions that `&&` joins at the top of this one.
    pub fn conjuncts(&self) -> Vec<&Node> {
        match self {
            Node::Binary(Operator::And, sides) => sides.iter().flat_map(Node::conjuncts).collect(),
            _ => vec![self],
        }
    }

    /// Calls `visit` for this node and all below it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Node)) {
        visit(self);
        for child in self.children() {
            child.walk(visit);
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Expression {
    text: String,
    root: Node,
}

/// Compares the parsed trees, so spacing makes no difference.
impl PartialEq for Expression {
    fn eq(&self, other: &Expression) -> bool {
        self.root == other.root
    }
}

impl TryFrom<String> for Expression {
    type Error = String;

    fn try_from(text: String) -> Result<Expression, String> {
        Ok(Expression { root: parse::parse(&text)?, text })
    }
}

impl From<Expression> for String {
    fn from(expression: Expression) -> String {
        expression.text
    }
}

impl Expression {
    /// Whether a reading passes this as a `where`. An unknown result doesn't.
    #[inline]
    pub(crate) fn passes(&self, reading: &super::reading::Reading) -> bool {
        self.evaluate(|name| reading.operand(name)).truth() == Some(true)
    }

    /// Stands in for a text that can't be parsed. Its value is always unknown.
    pub fn unknown(text: String) -> Expression {
        Expression { root: Node::Unknown, text }
    }

    pub fn evaluate<'a>(&'a self, lookup: impl Fn(&str) -> Operand<'a>) -> Operand<'a> {
        self.root.evaluate(&lookup)
    }

    /// Whether the value is bytes, which only [`bytes`](Self::bytes) can give.
    pub fn gives_bytes(&self) -> bool {
        self.root.gives_bytes()
    }

    pub fn bytes<'a>(&'a self, lookup: impl Fn(&str) -> Operand<'a>) -> Option<Vec<u8>> {
        self.root.bytes(&lookup)
    }

    /// The names that `hex` or `base64` reads, which are text however they look.
    pub fn encoded_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        self.root.walk(&mut |node| {
            if let Node::Bytes(function, arguments) = node
                && function.reads_text()
                && let [Node::Name(name)] = &arguments[..]
            {
                names.push(name.as_str());
            }
        });
        names
    }

    /// The fields and variables that the expression reads.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        self.root.collect_names(&mut names);
        names
    }

    /// The names that are not guarded by `has` or `??`.
    pub fn required_names(&self) -> Vec<&str> {
        let mut optional = Vec::new();
        self.root.walk(&mut |node| {
            if let Node::Binary(Operator::OrElse, _) | Node::Call(Builtin::Has, _) = node
                && let Some(guarded) = node.children().first()
            {
                guarded.collect_names(&mut optional);
            }
        });
        let mut names = self.names();
        names.retain(|name| !optional.contains(name));
        names
    }

    /// The names that are compared with a number, or that arithmetic is done on.
    pub fn numeric_names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        self.root.walk(&mut |node| {
            let Node::Binary(operator, sides) = node else { return };
            let is_arithmetic = matches!(
                operator,
                Operator::Add | Operator::Subtract | Operator::Multiply | Operator::Divide | Operator::Remainder
            );
            let has_number = *operator != Operator::OrElse && sides.iter().any(|side| matches!(side, Node::Number(_)));
            for side in sides.iter() {
                if let Node::Name(name) = side
                    && (is_arithmetic || has_number)
                {
                    names.push(name.as_str());
                }
            }
        });
        names
    }

    /// The texts that `name` is compared with.
    pub fn texts_compared_with(&self, name: &str) -> Vec<&str> {
        let mut texts = Vec::new();
        self.root.walk(&mut |node| {
            if let [Node::Name(other), Node::Text(text)] | [Node::Text(text), Node::Name(other)] = node.children()
                && other == name
            {
                texts.push(text.as_str());
            }
        });
        texts
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(text: &str) -> Option<f64> {
        let fields = [("t", "212"), ("id", "007"), ("on", "true"), ("air.rh", "40"), ("a b", "1"), ("state", "jam")];
        let lookup = |name: &str| Operand::written(fields.iter().find(|field| field.0 == name).map(|field| field.1));
        Expression::try_from(text.to_owned()).unwrap().evaluate(lookup).float()
    }

    #[test]
    fn arithmetic_is_as_on_paper() {
        for (text, expected) in [
            ("5 / 9 * (t - 32)", 100.0),
            ("1 / 2", 0.5),
            ("10 - 4 - 3", 3.0),
            ("-air.rh + `a b` * 2e1", -20.0),
            ("-1 % 360", 359.0),
            ("round(2 / 3, 2) + round(1.5)", 2.67),
            ("if(on, max(1, 2), 0) + bit(0x14, 2) + bit(-1, 40)", 4.0),
            ("2 * (gone ?? 3)", 6.0),
            ("i16be(hex('05FC18'), 1) + u8('0xff', 0) + i24le(hex('fe ff ff'), 0)", -747.0),
            ("f32le(base64('AACsQQ'), 0) + length(slice(hex(id ?? ''), 0, 0) ?? hex('0102'))", 23.5),
            ("crc16_modbus(slice(hex('ff01030000000a'), 1, 7))", 52_677.0),
            ("round(degrees(atan2(sin(radians(30)), cos(radians(30)))), 9)", 30.0),
            ("number('-76 dBm') + number(t) + (number(state) ?? 1)", 137.0),
        ] {
            assert_eq!(value_of(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn text_compares_digit_for_digit_and_numbers_by_value() {
        for text in
            ["id == '007' && id != '7' && id == 7", "on == true and not t < 5", "state != 1", "contains(state, 'a')"]
        {
            assert_eq!(value_of(text), Some(1.0), "{text}");
        }
    }

    #[test]
    fn a_missing_field_is_unknown_unless_the_rest_decides() {
        for text in [
            "gone + 1",
            "round(1.25, gone)",
            "gone != 1",
            "!(gone > 1)",
            "gone || false",
            "1 / 0",
            "sqrt(-1)",
            "state * 2",
            "state > 1",
            "u16be(hex('0102'), 1)",
            "u8(hex('01'), -1)",
            "u8(hex(state), 0)",
            "u8(t, 0)",
        ] {
            assert_eq!(value_of(text), None, "{text}");
        }
        assert_eq!(["gone > 1 || on", "gone && false", "has(gone)"].map(value_of), [Some(1.0), Some(0.0), Some(0.0)]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, advice) in [
            ("t = 1", "`==`"),
            ("1 < t < 5", "&&"),
            ("t ^ 2", "pow("),
            ("avg(t)", "`abs`"),
            ("abs(1, 2)", "abs(x)"),
            ("(t", "`)`"),
            ("t > 1,5", "decimal point"),
            ("'jam", "closing"),
            ("", "ends"),
            (&"(".repeat(5000), "too long"),
            (&"1+".repeat(5000), "too long"),
        ] {
            let error = Expression::try_from(text.to_owned()).unwrap_err();
            assert!(error.contains(advice), "{text}: {error}");
        }
    }

    #[test]
    fn a_guarded_name_is_not_required() {
        let expression = Expression::try_from("has(a) && a > (b ?? c) || !d".to_owned()).unwrap();
        assert_eq!(expression.required_names(), ["c", "d"]);
    }
}

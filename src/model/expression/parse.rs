//! Reads an expression, by precedence climbing.

use super::builtin::Builtin;
use super::bytes::BytesFunction;
use super::{Node, Operator};
use crate::model::value::{Number, Value};

/// This limit also bounds the depth of the tree, and so the use of the stack.
const MAX_OPERANDS: usize = 200;

const NOT: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 8;
/// Each operator's token and precedence. A token that is a prefix of another, as `<` is of `<=`, is listed after it.
const OPERATORS: [(&str, Operator, u8); 16] = [
    ("||", Operator::Or, 1),
    ("or", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("and", Operator::And, 2),
    ("==", Operator::Equal, COMPARISON),
    ("!=", Operator::Unequal, COMPARISON),
    ("<=", Operator::AtMost, COMPARISON),
    (">=", Operator::AtLeast, COMPARISON),
    ("<", Operator::Less, COMPARISON),
    (">", Operator::Greater, COMPARISON),
    ("??", Operator::OrElse, 5),
    ("+", Operator::Add, 6),
    ("-", Operator::Subtract, 6),
    ("*", Operator::Multiply, 7),
    ("/", Operator::Divide, 7),
    ("%", Operator::Remainder, 7),
];

pub(super) fn parse(text: &str) -> Result<Node, String> {
    let mut parser = Parser { rest: text.trim(), operands: 0 };
    let root = parser.expression(0)?;
    if parser.rest.is_empty() { Ok(root) } else { Err(parser.unexpected("an operator")) }
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || "_.".contains(character)
}

struct Parser<'a> {
    /// The unparsed text, which never starts with a space.
    rest: &'a str,
    operands: usize,
}

impl<'a> Parser<'a> {
    /// Whether `token` comes next. A word such as `or` doesn't match the start of a longer name.
    fn is_next(&self, token: &str) -> bool {
        let Some(after) = self.rest.strip_prefix(token) else { return false };
        let continues_name = token.ends_with(is_name_char) && after.starts_with(is_name_char);
        !continues_name
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start();
        taken
    }

    fn accept(&mut self, token: &str) -> bool {
        if !self.is_next(token) {
            return false;
        }
        self.take(token.len());
        true
    }

    fn expect_closing_paren(&mut self) -> Result<(), String> {
        if self.accept(")") { Ok(()) } else { Err(self.unexpected("`)`")) }
    }

    fn unexpected(&self, wanted: &str) -> String {
        let advice = match self.rest.chars().next() {
            None => return format!("the expression ends where {wanted} should come"),
            Some('=') => "; to compare, write `==`",
            Some('^' | '*') => "; for a power, write pow(x, 2)",
            Some('&' | '|') => "; write `&&` or `||`, and bit(x, 3) for one bit",
            Some(',') => "; numbers have a decimal point",
            Some('{') => "; fields are named without braces here",
            _ => "; a name with other characters than letters, digits, `_` and `.` goes in backticks",
        };
        format!("expected {wanted} at {:?}{advice}", self.rest.chars().take(20).collect::<String>())
    }

    /// Parses an expression whose operators all have a precedence above `floor`.
    fn expression(&mut self, floor: u8) -> Result<Node, String> {
        let mut left = self.operand()?;
        let mut previous = 0;
        while let Some(&(token, operator, precedence)) = OPERATORS.iter().find(|(token, ..)| self.is_next(token)) {
            if precedence <= floor {
                break;
            }
            if precedence == COMPARISON && previous == COMPARISON {
                return Err("comparisons don't chain; write `1 < x && x < 5`".into());
            }
            previous = precedence;
            self.take(token.len());
            let right = self.expression(precedence)?;
            left = Node::Binary(operator, Box::new([left, right]));
        }
        Ok(left)
    }

    fn operand(&mut self) -> Result<Node, String> {
        self.operands += 1;
        if self.operands > MAX_OPERANDS {
            return Err("the expression is too long; split it into computed fields".into());
        }
        if self.accept("!") || self.accept("not") {
            return Ok(Node::Not(Box::new(self.expression(NOT)?)));
        }
        if self.accept("-") {
            return Ok(negated(self.expression(SIGN)?));
        }
        if self.accept("(") {
            let inner = self.expression(0)?;
            self.expect_closing_paren()?;
            return Ok(inner);
        }
        match self.rest.chars().next() {
            Some(quote @ ('\'' | '"' | '`')) => {
                let length = self.rest[1..].find(quote).ok_or_else(|| format!("a {quote} has no closing one"))?;
                let quoted = self.take(length + 2)[1..=length].to_owned();
                Ok(if quote == '`' { Node::Name(quoted) } else { Node::Text(quoted) })
            }
            Some('0'..='9' | '.') => self.number(),
            Some(first) if is_name_char(first) => self.name(),
            _ => Err(self.unexpected("a field, a number or 'text'")),
        }
    }

    fn number(&mut self) -> Result<Node, String> {
        let is_hex = self.rest.starts_with("0x");
        let is_exponent_sign =
            |index: usize, next: char| !is_hex && "+-".contains(next) && self.rest[..index].ends_with(['e', 'E']);
        let end = self.rest.char_indices().find(|&(index, next)| !is_name_char(next) && !is_exponent_sign(index, next));
        let written = self.take(end.map_or(self.rest.len(), |(index, _)| index));
        let number = match written.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(|integer| Number::from_integer(integer.into())),
            None => Value::parse_number(written).and_then(|value| value.number()),
        };
        number
            .map(Node::Number)
            .ok_or_else(|| format!("{written} is no number; as a field's name it goes in backticks"))
    }

    fn name(&mut self) -> Result<Node, String> {
        let name = self.take(self.rest.find(|next| !is_name_char(next)).unwrap_or(self.rest.len()));
        if !self.accept("(") {
            return Ok(match name {
                "true" => Node::Number(true.into()),
                "false" => Node::Number(false.into()),
                "null" => return Err("to ask whether a field is there, write has(field)".into()),
                _ => Node::Name(name.into()),
            });
        }
        let mut arguments = vec![self.expression(0)?];
        while self.accept(",") {
            arguments.push(self.expression(0)?);
        }
        self.expect_closing_paren()?;
        match BytesFunction::find(name) {
            Some((function, form)) if form.split(',').count() == arguments.len() => {
                Ok(Node::Bytes(function, arguments))
            }
            Some((_, form)) => Err(format!("`{name}` is called as {name}({form})")),
            None => Ok(Node::Call(Builtin::find(name, arguments.len())?, arguments)),
        }
    }
}

/// Negates a node. An integer literal is negated directly, since float arithmetic could lose a digit.
fn negated(node: Node) -> Node {
    if let Node::Number(number) = node
        && let Some(integer) = number.to_integer()
    {
        return Node::Number(Number::from_integer(-integer));
    }
    Node::Binary(Operator::Subtract, Box::new([Node::Number(Number::ZERO), node]))
}

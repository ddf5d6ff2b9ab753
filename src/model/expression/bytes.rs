//! The functions of an expression that make or read bytes. A field that holds bytes has them as text, such as `0x01ab`.

use super::builtin::Builtin;
use super::{Node, Operator, Scope};
use crate::model::binary::{self, NumberLayout};
use crate::model::checksum::Checksum;
use crate::model::value::Number;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BytesFunction {
    Hex,
    Base64,
    Slice,
    Length,
    Read(NumberLayout),
    Checksum(Checksum),
}

impl BytesFunction {
    /// The function of a name, and the arguments that it takes.
    pub fn find(name: &str) -> Option<(BytesFunction, &'static str)> {
        Some(match name {
            "hex" => (BytesFunction::Hex, "text"),
            "base64" => (BytesFunction::Base64, "text"),
            "slice" => (BytesFunction::Slice, "bytes, start, end"),
            "length" => (BytesFunction::Length, "bytes"),
            _ => match NumberLayout::named(name) {
                Some(layout) => (BytesFunction::Read(layout), "bytes, offset"),
                None => (BytesFunction::Checksum(Checksum::named(name)?), "bytes"),
            },
        })
    }

    pub fn reads_text(self) -> bool {
        matches!(self, BytesFunction::Hex | BytesFunction::Base64)
    }
}

type Lookup<'a, 'l> = &'l dyn Scope<'a>;

impl Node {
    pub(super) fn gives_bytes(&self) -> bool {
        match self {
            Node::Bytes(function, _) => function.reads_text() || *function == BytesFunction::Slice,
            Node::Binary(Operator::OrElse, _) | Node::Call(Builtin::If, _) => {
                self.children().iter().any(Node::gives_bytes)
            }
            _ => false,
        }
    }

    fn offset<'a>(&'a self, lookup: Lookup<'a, '_>) -> Option<usize> {
        self.evaluate(lookup).number?.to_integer()?.try_into().ok()
    }

    pub(super) fn bytes<'a>(&'a self, lookup: Lookup<'a, '_>) -> Option<Vec<u8>> {
        match (self, self.children()) {
            (Node::Bytes(BytesFunction::Hex, _), [text]) => binary::from_hex(text.evaluate(lookup).text?),
            (Node::Bytes(BytesFunction::Base64, _), [text]) => binary::from_base64(text.evaluate(lookup).text?),
            (Node::Bytes(BytesFunction::Slice, _), [bytes, start, end]) => {
                bytes.bytes(lookup)?.get(start.offset(lookup)?..end.offset(lookup)?).map(Into::into)
            }
            (Node::Binary(Operator::OrElse, _), [first, second]) => {
                first.bytes(lookup).or_else(|| second.bytes(lookup))
            }
            (Node::Call(Builtin::If, _), [condition, then, otherwise]) => {
                if condition.evaluate(lookup).truth()? { then } else { otherwise }.bytes(lookup)
            }
            _ => binary::from_hex(self.evaluate(lookup).text.filter(|text| text.starts_with("0x"))?),
        }
    }

    /// The number that a function takes from bytes. Bytes themselves are no number.
    pub(super) fn number_of_bytes<'a>(&'a self, lookup: Lookup<'a, '_>) -> Option<Number> {
        let Node::Bytes(function, arguments) = self else { return None };
        match (function, &arguments[..]) {
            (BytesFunction::Length, [bytes]) => Some(Number::from_integer(bytes.bytes(lookup)?.len() as i128)),
            (BytesFunction::Checksum(checksum), [bytes]) => {
                Some(Number::from_integer(checksum.of(&bytes.bytes(lookup)?).into()))
            }
            (BytesFunction::Read(layout), [bytes, offset]) => {
                layout.value(layout.bits(&bytes.bytes(lookup)?, offset.offset(lookup)?)?)?.number()
            }
            _ => None,
        }
    }
}

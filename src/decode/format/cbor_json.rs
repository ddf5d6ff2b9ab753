//! Writes CBOR as JSON, so that the rarer shapes of a payload are read by one piece of code.

use std::fmt::Write;

use serde::de::{MapAccess, SeqAccess};

use super::scalar::{Item, TakeItem, next_key, read_cbor};
use crate::model::value::Value;

struct Writer<'a>(&'a mut String);

pub(super) fn to_json(payload: &[u8]) -> Result<String, String> {
    let mut json = String::new();
    read_cbor(payload, Writer(&mut json))?;
    Ok(json)
}

impl Writer<'_> {
    fn close(self, bracket: char) {
        if self.0.ends_with(',') {
            self.0.pop();
        }
        self.0.push(bracket);
    }
}

impl<'de> TakeItem<'de> for Writer<'_> {
    type Output = ();

    fn value(self, value: Option<Value>) {
        _ = match value {
            None => write!(self.0, "null"),
            Some(value @ (Value::Boolean(_) | Value::Integer(_) | Value::Float(_))) => write!(self.0, "{value}"),
            Some(text) => write!(self.0, "{}", text.to_json()),
        };
    }

    fn array<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        self.0.push('[');
        while items.next_element_seed(Item(Writer(self.0)))?.is_some() {
            self.0.push(',');
        }
        self.close(']');
        Ok(())
    }

    fn map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.push('{');
        let mut key = String::new();
        while next_key(&mut entries, &mut key)? {
            _ = write!(self.0, "{}:", serde_json::Value::from(std::mem::take(&mut key)));
            entries.next_value_seed(Item(Writer(self.0)))?;
            self.0.push(',');
        }
        self.close('}');
        Ok(())
    }
}

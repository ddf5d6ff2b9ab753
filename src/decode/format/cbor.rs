//! The `cbor` format. It flattens maps and arrays into fields by the same rules as `json`.
//!
//! A payload is read twice if it has a list of readings: first for the fields around the list, which may come after it,
//! and then for the readings.

use std::fmt::Write;

use serde::de::{MapAccess, SeqAccess};

use super::nested::{EMPTY_LIST, Nested, NestedKeys, no_list_at, too_deep};
use super::scalar::{Item, TakeItem, next_key, read_cbor};
use super::{BARE_FIELD, Each, Format, FormatSettings, FormatSetup, Parser, cbor_json};
use crate::decode::fields::Fields;
use crate::model::limits;
use crate::model::template::Template;
use crate::model::value::Value;
use crate::settings;

#[derive(Clone, PartialEq)]
pub(super) struct Cbor(Nested);

impl FormatSettings for Cbor {
    const NAME: &'static str = "cbor";
    type Keys = NestedKeys;

    fn compile(keys: NestedKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        keys.compile(setup).map(Cbor)
    }
}

impl Format for Cbor {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(self.clone())
    }

    fn bare_name(&self) -> Option<&Template> {
        self.0.field.as_ref()
    }

    fn is_binary(&self) -> bool {
        true
    }
}

impl Parser for Cbor {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        if let Some(shape) = &self.0.shape {
            return shape.read(&cbor_json::to_json(payload)?, fields, each);
        }
        fields.clear();
        let mut walk = Walk {
            path: String::new(),
            fields,
            list_path: self.0.each.as_deref(),
            pass: Pass::Envelope,
            lists: 0,
            list_length: 0,
            is_too_deep: false,
            each,
        };
        if read_cbor(payload, Step { walk: &mut walk, depth: 0 })? == Shape::Value {
            return Err("not a CBOR map or array".into());
        }
        if walk.is_too_deep {
            return Err(too_deep());
        }
        if walk.lists == 0 {
            if let Some(path) = walk.list_path {
                return Err(no_list_at(path));
            }
            (walk.each)(None, Ok(walk.fields));
            return Ok(());
        }

        walk.fields.within_limits()?;
        walk.fields.close_envelope();
        walk.pass = Pass::ToList;
        read_cbor(payload, Step { walk: &mut walk, depth: 0 }).map(drop)
    }
}

/// What a walk does with the items that it meets.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    /// Values become fields, and lists of readings are counted.
    Envelope,
    /// Items are only checked.
    Check,
    /// The last list of readings is looked for.
    ToList,
    /// Values become the fields of one reading of that list.
    Reading,
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Value,
    Array,
    Map,
}

struct Walk<'a, 'e> {
    path: String,
    fields: &'a mut Fields,
    list_path: Option<&'a str>,
    pass: Pass,
    /// The number of lists of readings. A map may repeat a key, and then the last list wins. The first pass counts up,
    /// and the second counts down to find that list.
    lists: usize,
    list_length: usize,
    is_too_deep: bool,
    each: &'a mut Each<'e>,
}

impl Walk<'_, '_> {
    /// Checks the syntax of the list's remaining items, and returns their number.
    fn check_list<'de, A: SeqAccess<'de>>(&mut self, items: &mut A) -> Result<usize, A::Error> {
        let pass = std::mem::replace(&mut self.pass, Pass::Check);
        let mut length = 0;
        while items.next_element_seed(Item(Step { walk: self, depth: 1 }))?.is_some() {
            length += 1;
        }
        self.pass = pass;
        Ok(length)
    }

    /// Emits the readings of the list, until `each` returns false.
    fn read_list<'de, A: SeqAccess<'de>>(&mut self, items: &mut A) -> Result<(), A::Error> {
        if self.list_length == 0 {
            (self.each)(Some("[]"), Err(EMPTY_LIST.into()));
        }
        let list_path = std::mem::take(&mut self.path);
        let mut allows_bare_values = false;
        self.pass = Pass::Reading;
        for index in 0.. {
            self.fields.clear_reading();
            self.is_too_deep = false;
            let Some(shape) = items.next_element_seed(Item(Element(self)))? else { break };
            if index == 0 {
                allows_bare_values = shape != Shape::Map && self.list_path.is_some();
            }
            self.fields.position = Some((index, self.list_length));
            let reading = if shape != Shape::Map && !allows_bare_values {
                Err("a reading must be a CBOR map".into())
            } else if self.is_too_deep {
                Err(too_deep())
            } else {
                Ok(&mut *self.fields)
            };
            if !(self.each)(None, reading) {
                self.check_list(items)?;
                break;
            }
        }
        self.path = list_path;
        self.pass = Pass::Check;
        Ok(())
    }
}

/// One item at the walk's path.
struct Step<'w, 'a, 'e> {
    walk: &'w mut Walk<'a, 'e>,
    depth: usize,
}

impl Step<'_, '_, '_> {
    fn makes_fields(&self) -> bool {
        matches!(self.walk.pass, Pass::Envelope | Pass::Reading)
    }

    fn is_list_of_readings(&self) -> bool {
        let is_at_path = self.depth == 0 || self.walk.list_path == Some(&self.walk.path);
        is_at_path && matches!(self.walk.pass, Pass::Envelope | Pass::ToList)
    }

    /// Goes into a map or an array.
    fn descend(&mut self) {
        if self.makes_fields() && self.depth >= limits::NESTING {
            self.walk.is_too_deep = true;
        }
        self.depth += 1;
    }
}

impl<'de> TakeItem<'de> for Step<'_, '_, '_> {
    type Output = Shape;

    fn value(self, value: Option<Value>) -> Shape {
        if self.makes_fields() {
            self.walk.fields.push_value(&self.walk.path, value);
        }
        Shape::Value
    }

    fn array<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Shape, A::Error> {
        if self.is_list_of_readings() {
            let walk = self.walk;
            if walk.pass == Pass::Envelope {
                walk.lists += 1;
                walk.list_length = walk.check_list(&mut items)?;
            } else if walk.lists > 1 {
                walk.lists -= 1;
                walk.check_list(&mut items)?;
            } else {
                walk.read_list(&mut items)?;
            }
            return Ok(Shape::Array);
        }

        self.descend();
        let parent_len = self.walk.path.len();
        for index in 0usize.. {
            _ = write!(self.walk.path, ".{index}");
            let item = items.next_element_seed(Item(Step { walk: self.walk, depth: self.depth }))?;
            self.walk.path.truncate(parent_len);
            if item.is_none() {
                break;
            }
        }
        Ok(Shape::Array)
    }

    fn map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Shape, A::Error> {
        let parent_len = self.walk.path.len();
        if self.depth > 0 {
            self.walk.path.push('.');
        }
        let prefix_len = self.walk.path.len();
        self.descend();
        while next_key(&mut entries, &mut self.walk.path)? {
            entries.next_value_seed(Item(Step { walk: self.walk, depth: self.depth }))?;
            self.walk.path.truncate(prefix_len);
        }
        self.walk.path.truncate(parent_len);
        Ok(Shape::Map)
    }
}

/// One item of the list of readings. A map names its own fields, and anything else is a bare value.
struct Element<'w, 'a, 'e>(&'w mut Walk<'a, 'e>);

impl<'w, 'a, 'e> Element<'w, 'a, 'e> {
    fn step_at(self, path: &str, depth: usize) -> Step<'w, 'a, 'e> {
        path.clone_into(&mut self.0.path);
        Step { walk: self.0, depth }
    }
}

impl<'de> TakeItem<'de> for Element<'_, '_, '_> {
    type Output = Shape;

    fn value(self, value: Option<Value>) -> Shape {
        self.step_at(BARE_FIELD, 1).value(value)
    }

    fn array<A: SeqAccess<'de>>(self, items: A) -> Result<Shape, A::Error> {
        self.step_at(BARE_FIELD, 1).array(items)
    }

    fn map<A: MapAccess<'de>>(self, entries: A) -> Result<Shape, A::Error> {
        self.step_at("", 0).map(entries)
    }
}

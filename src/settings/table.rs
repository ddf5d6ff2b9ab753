//! A table whose keys depend on its `type`. Each group of keys is taken out into a struct of its own, and what is left
//! is unknown. Serde's `tag` and `flatten` would do the same, but lose the positions of errors.

use serde::de::{DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use toml::de::{DeTable, DeValue};

use super::{Diagnostic, Name, Result, Spanned, Text, error_at};

pub(crate) struct Table<'i> {
    keys: toml::Spanned<DeTable<'i>>,
    /// The keys that have been asked for so far, to be listed in the error for an unknown key.
    known: Vec<&'static str>,
    pub name: Spanned<String>,
    pub kind: Spanned<String>,
}

#[derive(Deserialize)]
struct Head {
    name: Spanned<Text<Name>>,
    #[serde(rename = "type")]
    kind: Spanned<String>,
}

impl<'i> Table<'i> {
    /// Takes the tables called `[[title]]` out of a file.
    pub fn all(root: &mut DeTable<'i>, title: &str) -> Result<Vec<Table<'i>>> {
        let Some((key, value)) = root.remove_entry(title) else { return Ok(Vec::new()) };
        let not_tables = || Diagnostic::at(key.span(), format!("expected [[{title}]] tables"));
        let DeValue::Array(items) = value.into_inner() else { return Err(not_tables()) };
        let table = |item: toml::Spanned<DeValue<'i>>| {
            let span = item.span();
            let DeValue::Table(keys) = item.into_inner() else { return Err(not_tables()) };
            let mut keys = toml::Spanned::new(span, keys);
            let mut known = Vec::new();
            let Head { name, kind } = Head::deserialize(KeyTaker { keys: &mut keys, known: &mut known })?;
            Ok(Table { keys, known, name: name.map(|name| name.0.0), kind })
        };
        items.into_iter().map(table).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.get_ref().contains_key(key)
    }

    /// Moves these keys into a table of their own, to be read later.
    pub fn split_off(&mut self, keys: impl Iterator<Item = &'static str>) -> Table<'i> {
        let mut moved = DeTable::new();
        for key in keys {
            if !self.known.contains(&key) {
                self.known.push(key);
            }
            moved.extend(self.keys.get_mut().remove_entry(key));
        }
        Table {
            keys: toml::Spanned::new(self.keys.span(), moved),
            known: Vec::new(),
            name: self.name.clone(),
            kind: self.kind.clone(),
        }
    }

    /// The first key that is not in `allowed`, and the position of its value.
    pub fn first_key_except(&self, allowed: &[&str]) -> Option<(&str, std::ops::Range<usize>)> {
        let others = self.keys.get_ref().iter().map(|(key, value)| (key.get_ref().as_ref(), value.span()));
        others.filter(|(key, _)| !allowed.contains(key)).min_by_key(|(_, span)| span.start)
    }

    /// Takes one group of keys: those that `T` has fields for.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(T::deserialize(KeyTaker { keys: &mut self.keys, known: &mut self.known })?)
    }

    /// Takes the last group of keys, and refuses any key that is left. A misspelt key is the likely cause of other
    /// errors, so call this before checking the values.
    pub fn take_last<T: DeserializeOwned>(&mut self) -> Result<T> {
        let taken = self.take()?;
        let Some(key) = self.keys.get_ref().keys().min_by_key(|key| key.span().start) else { return Ok(taken) };
        let kind = self.kind.get_ref();
        let known = self.known.join("`, `");
        Err(Diagnostic::unknown_key(
            key.span(),
            key.get_ref(),
            &format!("with type = \"{kind}\", the keys are `{known}`"),
        ))
    }

    pub fn unknown_type<'a, T>(&self, known: impl IntoIterator<Item = &'a str>) -> Result<T> {
        error_at(&self.kind, format!("unknown type; expected `{}`", Vec::from_iter(known).join("`, `")))
    }
}

/// A deserializer that removes a struct's keys from the table, and leaves the other keys.
struct KeyTaker<'t, 'i> {
    keys: &'t mut toml::Spanned<DeTable<'i>>,
    known: &'t mut Vec<&'static str>,
}

impl<'i> Deserializer<'i> for KeyTaker<'_, 'i> {
    type Error = toml::de::Error;

    fn deserialize_struct<V: Visitor<'i>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.known.extend(fields);
        let taken = fields.iter().filter_map(|field| self.keys.get_mut().remove_entry(*field)).collect();
        toml::de::ValueDeserializer::from(toml::Spanned::new(self.keys.span(), DeValue::Table(taken)))
            .deserialize_struct(name, fields, visitor)
    }

    fn deserialize_any<V: Visitor<'i>>(self, visitor: V) -> Result<V::Value, Self::Error> {
        visitor.visit_unit()
    }

    forward_to_deserialize_any! {
        <W: Visitor<'i>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

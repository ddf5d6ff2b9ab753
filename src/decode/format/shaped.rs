//! Finds the readings of a JSON payload that is neither one object nor a plain list: under keys that are ids, in rows,
//! or in parallel arrays. It works on pieces of the text, so that a large payload needs no tree.

use jiter::{Jiter, JiterError, Peek};

use super::json::flatten_into;
use super::nested::{EMPTY_LIST, no_list_at};
use super::{BARE_FIELD, Each};
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;

#[derive(Clone, PartialEq)]
pub(super) struct Shape {
    pub readings: Readings,
    /// The names of the values in a row that is an array.
    pub columns: Option<Vec<String>>,
    /// The fields that give the id or the time. A step in braces doesn't match them.
    pub needed: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(super) enum Readings {
    /// A path, whose steps in braces match every key.
    At(String),
    /// The paths of arrays that have a value for each reading.
    Parallel(Vec<String>),
}

/// The members of an object or an array: each key or index, with the text of its value. The syntax has been checked.
struct Members<'a> {
    text: &'a str,
    json: Jiter<'a>,
    index: usize,
}

fn members(text: &str) -> Members<'_> {
    Members { text, json: Jiter::new(text.as_bytes()).with_allow_inf_nan(), index: 0 }
}

impl<'a> Members<'a> {
    fn step(&mut self) -> Result<Option<(String, &'a str)>, JiterError> {
        let is_first = self.index == 0;
        let key = match self.text.as_bytes().first() {
            Some(b'{') => if is_first { self.json.next_object()? } else { self.json.next_key()? }.map(String::from),
            Some(b'[') => {
                if is_first { self.json.next_array()? } else { self.json.array_step()? }.map(|_| self.index.to_string())
            }
            _ => None,
        };
        let Some(key) = key else { return Ok(None) };
        let peek: Peek = self.json.peek()?;
        let start = self.json.current_index();
        self.json.known_skip(peek)?;
        self.index += 1;
        Ok(self.text.get(start..self.json.current_index()).map(|value| (key, value)))
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (String, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        self.step().ok().flatten()
    }
}

fn is_nested(value: &str) -> bool {
    value.starts_with(['{', '['])
}

fn join(prefix: &str, key: &str) -> String {
    if prefix.is_empty() { key.into() } else { format!("{prefix}.{key}") }
}

/// What is left of a path after a key. A key may have dots itself.
fn after<'p>(path: &'p str, key: &str) -> Option<&'p str> {
    let rest = path.strip_prefix(key)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

struct Search<'a, 'e> {
    shape: &'a Shape,
    fields: &'a mut Fields,
    each: &'a mut Each<'e>,
    /// How many readings and rejections there have been.
    found: usize,
    goes_on: bool,
}

impl Shape {
    /// `payload` must be valid JSON.
    pub(super) fn read(&self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        fields.clear();
        let payload = payload.trim_ascii();
        let mut search = Search { shape: self, fields, each, found: 0, goes_on: true };
        match &self.readings {
            Readings::Parallel(paths) => search.read_parallel(payload, paths),
            Readings::At(path) => {
                search.descend(payload, path, "");
                if search.found == 0 { Err(format!("no reading at `{path}`")) } else { Ok(()) }
            }
        }
    }
}

impl Search<'_, '_> {
    fn emit(&mut self, text: &str, filled: Result<(), String>) {
        self.found += 1;
        self.goes_on = self.goes_on && (self.each)(Some(text), filled.map(|()| &mut *self.fields));
        self.fields.clear_reading();
    }

    /// Follows `path` from `value`. What it passes on the way becomes the envelope, under names that start with
    /// `prefix`.
    fn descend(&mut self, value: &str, path: &str, prefix: &str) {
        if path.is_empty() {
            return self.read_end(value);
        }
        let variable = path.strip_prefix('{').and_then(|inner| inner.split_once('}'));
        // Beside objects or lists, a plain value says something of them all.
        let has_nested = variable.is_some() && members(value).any(|(_, member)| is_nested(member));
        let needed = &self.shape.needed;
        let rest_after = |key: &str, member: &str| match variable {
            Some(_) if needed.iter().any(|name| after(name, &join(prefix, key)).is_some()) => None,
            Some(_) if has_nested && !is_nested(member) => None,
            Some((_, rest)) => Some(rest.trim_start_matches('.')),
            None => after(path, key),
        };
        let outside = self.fields.envelope_mark();
        let mut around = members(value).filter(|(key, member)| rest_after(key, member).is_none());
        let filled = around.try_for_each(|(key, member)| flatten_into(&join(prefix, &key), member, self.fields));
        if let Err(reason) = filled.and_then(|()| self.fields.within_limits()) {
            return self.emit(value, Err(reason));
        }
        self.fields.close_envelope();
        let inside = self.fields.envelope_mark();
        for (key, member) in members(value) {
            let Some(rest) = rest_after(&key, member).filter(|_| self.goes_on) else { continue };
            match variable {
                Some((name, _)) => {
                    self.fields.push_written(name, &key, Written::Quoted);
                    self.fields.close_envelope();
                    self.descend(member, rest, "");
                    self.fields.return_to(inside);
                }
                None => self.descend(member, rest, &join(prefix, &key)),
            }
        }
        self.fields.return_to(outside);
    }

    /// Reads what the path ends at.
    fn read_end(&mut self, value: &str) {
        let is_one_row =
            self.shape.columns.is_some() && members(value).next().is_some_and(|(_, first)| !is_nested(first));
        if !value.starts_with('[') || is_one_row {
            let filled = self.fill(value);
            return self.emit(value, filled);
        }
        let count = members(value).count();
        if count == 0 {
            self.emit(value, Err(EMPTY_LIST.into()));
        }
        for (index, (_, element)) in members(value).enumerate() {
            let filled = self.fill(element);
            self.fields.position = Some((index, count));
            self.emit(element, filled);
            if !self.goes_on {
                break;
            }
        }
    }

    fn fill(&mut self, reading: &str) -> Result<(), String> {
        match &self.shape.columns {
            _ if reading.starts_with('{') => flatten_into("", reading, self.fields),
            Some(columns) if reading.starts_with('[') => {
                let count = members(reading).count();
                if count != columns.len() {
                    return Err(format!("the row has {count} values where `columns` names {}", columns.len()));
                }
                let mut named = columns.iter().zip(members(reading)).filter(|(column, _)| !column.is_empty());
                named.try_for_each(|(column, (_, value))| flatten_into(column, value, self.fields))
            }
            _ => flatten_into(BARE_FIELD, reading, self.fields),
        }
    }

    /// Collects the arrays at `paths`, and makes fields of all else.
    fn find_arrays<'t>(
        &mut self,
        value: &'t str,
        prefix: &str,
        paths: &[String],
        arrays: &mut Vec<(String, &'t str)>,
    ) -> Result<(), String> {
        for (key, member) in members(value) {
            let path = join(prefix, &key);
            if member.starts_with('[') && paths.contains(&path) {
                // Of two arrays with one name, the later counts.
                arrays.retain(|(other, _)| *other != path);
                arrays.push((path, member));
            } else if is_nested(member) && !key.is_empty() && paths.iter().any(|listed| after(listed, &path).is_some())
            {
                self.find_arrays(member, &path, paths, arrays)?;
            } else {
                flatten_into(&path, member, self.fields)?;
            }
        }
        Ok(())
    }

    fn read_parallel(&mut self, payload: &str, paths: &[String]) -> Result<(), String> {
        let mut arrays = Vec::new();
        self.find_arrays(payload, "", paths, &mut arrays)?;
        self.fields.within_limits()?;
        self.fields.close_envelope();
        let Some((first, count)) = arrays.first().map(|(path, array)| (path, members(array).count())) else {
            return Err(no_list_at(&paths.join("`, `")));
        };
        if let Some((other, _)) = arrays.iter().find(|(_, array)| members(array).count() != count) {
            return Err(format!(
                "the arrays `{first}` and `{other}` differ in length, so their values can't be paired"
            ));
        }
        if count == 0 {
            return Err(EMPTY_LIST.into());
        }
        let mut columns = Vec::from_iter(arrays.iter().map(|(path, array)| (path, members(array))));
        for index in 0..count {
            let mut filled = Ok(());
            for (path, values) in &mut columns {
                let value = values.next().map_or("null", |(_, value)| value);
                filled = filled.and_then(|()| flatten_into(path, value, self.fields));
            }
            self.fields.position = Some((index, count));
            self.emit(payload, filled);
            if !self.goes_on {
                break;
            }
        }
        Ok(())
    }
}

//! The `json` format. Numbers stay as they were written, so that a long id keeps every digit.

use std::fmt::Write;
use std::ops::Range;

use jiter::{Jiter, JiterError, Peek};

use super::nested::{EMPTY_LIST, Nested, NestedKeys, no_list_at, too_deep};
use super::parser::{each_line, text_of};
use super::shaped::Shape;
use super::stencil::Stencil;
use super::{BARE_FIELD, Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;
use crate::model::limits;
use crate::model::template::Template;
use crate::settings;

#[derive(Default, PartialEq)]
pub(super) struct Json(Nested);

impl FormatSettings for Json {
    const NAME: &'static str = "json";
    type Keys = NestedKeys;

    fn compile(keys: NestedKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        keys.compile(setup).map(Json)
    }
}

impl Format for Json {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(JsonParser { each: self.0.each.clone(), shape: self.0.shape.clone(), ..JsonParser::default() })
    }

    fn bare_name(&self) -> Option<&Template> {
        self.0.field.as_ref()
    }
}

#[derive(Default)]
pub(super) struct JsonParser {
    each: Option<String>,
    shape: Option<Shape>,
    path: String,
    stencil: Stencil,
}

enum JsonError {
    Syntax(JiterError),
    TooDeep,
    Bare,
}

/// Where the list of readings lies in a payload, and the number of readings.
type List = (Range<usize>, usize);

impl From<JiterError> for JsonError {
    fn from(error: JiterError) -> JsonError {
        JsonError::Syntax(error)
    }
}

impl From<JsonError> for String {
    fn from(error: JsonError) -> String {
        match error {
            JsonError::Syntax(error) => format!("not valid JSON: {error}"),
            JsonError::TooDeep => too_deep(),
            JsonError::Bare => "not a JSON object or array; for a bare value, set `format = \"value\"`".into(),
        }
    }
}

impl JsonParser {
    /// Fills `fields` with everything except the list of readings, and returns where that list is.
    fn flatten(&mut self, payload: &str, fields: &mut Fields) -> Result<Option<List>, JsonError> {
        fields.clear();
        self.stencil.forget();
        let mut walk = Walk::new(payload, &mut self.path, fields, self.each.as_deref());
        walk.holes = Some(&mut self.stencil.holes);
        match walk.json.peek()? {
            Peek::Object => walk.object(0)?,
            Peek::Array => walk.skip_list()?,
            _ => return Err(JsonError::Bare),
        }
        walk.json.finish()?;
        Ok(walk.list)
    }

    /// Emits the readings of a list that has been checked for syntax.
    fn read_list(&mut self, list: &str, count: usize, fields: &mut Fields, each: &mut Each) -> Result<(), JsonError> {
        let mut walk = Walk::new(list, &mut self.path, fields, None);
        let mut element = walk.json.next_array()?;
        let mut index = 0;
        let allows_bare_values = self.each.is_some() && element != Some(Peek::Object);
        if element.is_none() {
            each(Some(list), Err(EMPTY_LIST.into()));
        }
        while let Some(peek) = element {
            let start = walk.json.current_index();
            walk.json.known_skip(peek)?;
            let text = list.get(start..walk.json.current_index()).unwrap_or_default();
            walk.fields.clear_reading();
            let parsed = match peek {
                Peek::Object => Walk::new(text, walk.path, walk.fields, None).value(peek, 0).map_err(String::from),
                _ if !allows_bare_values => Err("a reading must be a JSON object".into()),
                _ => {
                    let mut bare = Walk::new(text, walk.path, walk.fields, None);
                    bare.path.push_str(BARE_FIELD);
                    bare.value(peek, 1).map_err(String::from)
                }
            };
            walk.fields.position = Some((index, count));
            index += 1;
            if !each(Some(text), parsed.map(|()| &mut *walk.fields)) {
                break;
            }
            element = walk.json.array_step()?;
        }
        Ok(())
    }

    /// Reads a payload that is no single document, if it has one on each line.
    fn parse_lines(
        &mut self,
        payload: &str,
        error: String,
        fields: &mut Fields,
        each: &mut Each,
    ) -> Result<(), String> {
        match payload.split_once('\n') {
            Some((first, _)) if first.starts_with(['{', '[']) && check_syntax(&without_c_floats(first)).is_ok() => {}
            None if is_piece_of_indented(payload) => {
                return Err("this line is a piece of indented JSON; have the device send each object on one line, or set framing = { pause = \"50ms\" }".into());
            }
            _ => return Err(error),
        }
        each_line(payload.as_bytes(), |line| {
            let mut goes_on = true;
            let parsed = self.parse_whole(line, fields, &mut |text, reading| {
                goes_on = each(text, reading);
                goes_on
            });
            parsed.map_or_else(|reason| each(Some(line), Err(reason)), |()| goes_on)
        })
    }

    fn parse_whole(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        if let Some(shape) = &self.shape {
            if check_syntax(payload).is_ok() {
                return shape.read(payload, fields, each);
            }
            let repaired = without_c_floats(payload);
            check_syntax(&repaired)?;
            return shape.read(&repaired, fields, each);
        }
        let repaired;
        let (payload, list) = match self.flatten(payload, fields) {
            Ok(list) => (payload, list),
            Err(_) => {
                repaired = without_c_floats(payload);
                (repaired.as_str(), self.flatten(&repaired, fields)?)
            }
        };
        match (list, &self.each) {
            (Some((list, count)), _) => {
                fields.within_limits()?;
                fields.close_envelope();
                self.read_list(payload.get(list).unwrap_or_default(), count, fields, each)?;
            }
            (None, Some(path)) => return Err(no_list_at(path)),
            (None, None) => {
                self.stencil.cut(payload, fields);
                each(Some(payload), Ok(fields));
            }
        }
        Ok(())
    }
}

impl Parser for JsonParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let Some(payload) = text_of(payload)? else { return Ok(()) };
        if self.stencil.fill(payload, fields).is_none() {
            return self.parse_whole(payload, fields, each).or_else(|error| {
                if check_syntax(&without_c_floats(payload)).is_ok() {
                    Err(error)
                } else {
                    self.parse_lines(payload, error, fields, each)
                }
            });
        }
        each(Some(payload), Ok(fields));
        Ok(())
    }
}

fn check_syntax(text: &str) -> Result<(), JsonError> {
    let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    json.next_skip()?;
    Ok(json.finish()?)
}

fn is_piece_of_indented(line: &str) -> bool {
    let line = line.trim_ascii();
    let is_member = line.starts_with('"') && line.contains("\":");
    is_member || line.bytes().all(|byte| b"{}[], ".contains(&byte))
}

/// Adds the fields of a JSON value, under names that start with `path`.
pub(in crate::decode) fn flatten_into(path: &str, value: &str, fields: &mut Fields) -> Result<(), String> {
    let mut name = String::new();
    let mut walk = Walk::new(value, &mut name, fields, None);
    walk.path.push_str(path);
    let mut flatten = || {
        let peek = walk.json.peek()?;
        walk.value(peek, usize::from(!path.is_empty()))?;
        Ok::<_, JsonError>(walk.json.finish()?)
    };
    Ok(flatten()?)
}

/// Replaces unquoted `nan` and `inf` with `null`. Firmware prints a failed measurement as C does, in lower case, which
/// no JSON parser accepts.
fn without_c_floats(payload: &str) -> String {
    const WORDS: [&str; 4] = ["-nan", "-inf", "nan", "inf"];
    let mut repaired = String::with_capacity(payload.len());
    let mut rest = payload;
    let mut is_quoted = false;
    let mut is_escaped = false;
    while let Some(next) = rest.chars().next() {
        if !is_quoted && let Some(after) = WORDS.into_iter().find_map(|word| rest.strip_prefix(word)) {
            repaired.push_str("null");
            rest = after;
        } else {
            repaired.push(next);
            rest = &rest[next.len_utf8()..];
        }
        if next == '"' && !is_escaped {
            is_quoted = !is_quoted;
        }
        is_escaped = next == '\\' && !is_escaped;
    }
    repaired
}

/// Flattens one JSON value into fields.
struct Walk<'a> {
    text: &'a str,
    json: Jiter<'a>,
    path: &'a mut String,
    fields: &'a mut Fields,
    list_path: Option<&'a str>,
    list: Option<List>,
    /// Collects where each field's value lies in the text.
    holes: Option<&'a mut Vec<Range<usize>>>,
}

impl<'a> Walk<'a> {
    fn new(text: &'a str, path: &'a mut String, fields: &'a mut Fields, list_path: Option<&'a str>) -> Walk<'a> {
        path.clear();
        Walk {
            text,
            json: Jiter::new(text.as_bytes()).with_allow_inf_nan(),
            path,
            fields,
            list_path,
            list: None,
            holes: None,
        }
    }

    fn skip_list(&mut self) -> Result<(), JsonError> {
        let start = self.json.current_index();
        let mut element = self.json.known_array()?;
        let mut count = 0;
        while let Some(peek) = element {
            self.json.known_skip(peek)?;
            element = self.json.array_step()?;
            count += 1;
        }
        self.list = Some((start..self.json.current_index(), count));
        Ok(())
    }

    fn value(&mut self, peek: Peek, depth: usize) -> Result<(), JsonError> {
        match peek {
            Peek::Object | Peek::Array if depth >= limits::NESTING => return Err(JsonError::TooDeep),
            Peek::Object => self.object(depth)?,
            Peek::Array if self.list_path == Some(self.path) => self.skip_list()?,
            Peek::Array => self.array(depth)?,
            _ => self.field(peek)?,
        }
        Ok(())
    }

    fn field(&mut self, peek: Peek) -> Result<(), JiterError> {
        let start = self.json.current_index();
        match peek {
            Peek::String => self.fields.push_written(self.path, self.json.known_str()?, Written::Quoted),
            Peek::Null => {
                self.json.known_null()?;
                self.fields.push(self.path, "");
            }
            _ => {
                if matches!(peek, Peek::True | Peek::False) {
                    self.json.known_bool(peek)?;
                } else {
                    self.json.known_number_bytes(peek)?;
                }
                self.fields.push(self.path, self.text.get(start..self.json.current_index()).unwrap_or_default());
            }
        }
        if let Some(holes) = &mut self.holes
            && holes.len() < limits::PAYLOAD_FIELDS
        {
            holes.push(start..self.json.current_index());
        }
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<(), JsonError> {
        let parent_len = self.path.len();
        let mut key = self.json.known_object()?;
        while let Some(name) = key {
            if depth > 0 {
                self.path.push('.');
            }
            self.path.push_str(name);
            let peek = self.json.peek()?;
            self.value(peek, depth + 1)?;
            self.path.truncate(parent_len);
            key = self.json.next_key()?;
        }
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<(), JsonError> {
        let parent_len = self.path.len();
        let mut element = self.json.known_array()?;
        for index in 0usize.. {
            let Some(peek) = element else { break };
            _ = write!(self.path, ".{index}");
            self.value(peek, depth + 1)?;
            self.path.truncate(parent_len);
            element = self.json.array_step()?;
        }
        Ok(())
    }
}

//! What the formats with objects and arrays share: their keys, and the rules for a list of readings.

use serde::Deserialize;

use super::FormatSetup;
use super::shaped::{Readings, Shape};
use super::value::FieldKey;
use crate::model::limits;
use crate::model::template::Template;
use crate::settings::{Result, Setting, Spanned, distinct, error_at, only_for, plain};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct NestedKeys {
    /// `json`, `cbor`: [where the readings are](payloads.md#many-readings-in-a-payload): a path, or a list of parallel
    /// arrays.
    each: Setting<EachSetting>,
    /// `json`, `cbor`: the path of the one object, JSON text or value to take values from.
    values: Option<String>,
    /// `csv`, `json`, `cbor`: the names of the columns. Default: for `csv`, those in the header.
    columns: Setting<Vec<Spanned<String>>>,
    /// `value`, `influx`, `json`, `cbor`: a template for the name of a field, such as `"{type}"`. Default: its own.
    field: Setting<Template>,
}

#[derive(Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a path in quotes, or a list of them")]
enum EachSetting {
    Path(String),
    Parallel(Vec<String>),
}

#[derive(Clone, Default, PartialEq)]
pub(super) struct Nested {
    /// The path of a plain list of readings.
    pub each: Option<String>,
    /// Present if the readings lie in any other way.
    pub shape: Option<Shape>,
    pub field: Option<Template>,
}

impl NestedKeys {
    pub fn compile(self, setup: &mut FormatSetup) -> Result<Nested> {
        setup.values = self.values;
        let field = FieldKey { field: self.field }.compile(setup);
        let columns = distinct(&self.columns)?;
        let readings = match (plain(&self.each), &self.each) {
            (Some(EachSetting::Parallel(paths)), Some(setting)) => {
                only_for(&self.columns, false, "an `each` that is one path")?;
                if paths.is_empty() {
                    return error_at(setting, "list the arrays, as in [\"time\", \"speed\"]");
                }
                Readings::Parallel(paths)
            }
            (Some(EachSetting::Path(path)), Some(setting)) if columns.is_some() || path.contains('{') => {
                check_steps(&setting.with(path.clone()), setup)?;
                Readings::At(path)
            }
            (Some(EachSetting::Path(path)), _) => return Ok(Nested { each: Some(path), shape: None, field }),
            _ if columns.is_some() => Readings::At(String::new()),
            _ => return Ok(Nested { each: None, shape: None, field }),
        };
        Ok(Nested { each: None, shape: Some(Shape { readings, columns, needed: setup.needed.clone() }), field })
    }
}

fn check_steps(path: &Spanned<String>, setup: &FormatSetup) -> Result<()> {
    for step in path.get_ref().split('.').filter(|step| step.contains(['{', '}'])) {
        let name = step.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        match name.filter(|name| !name.is_empty() && !name.contains(['{', '}'])) {
            None => return error_at(path, "braces go around a whole step, as in \"sensors.{device}\""),
            Some(name) if setup.topic_variables.iter().any(|variable| variable == name) => {
                return error_at(path, format!("a topic has the variable `{name}` too; give one of them another name"));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

pub(super) const EMPTY_LIST: &str = "the list of readings is empty";

pub(super) fn too_deep() -> String {
    format!("nested more than {} levels deep", limits::NESTING)
}

pub(super) fn no_list_at(path: &str) -> String {
    format!("no array at `{path}`")
}

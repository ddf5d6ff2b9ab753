//! Takes a source's `format`, and the keys that go with it, out of its table.

use std::rc::Rc;

use serde::Deserialize;

use super::script::CompileScript;
use super::{Format, FormatType, TYPES};
use crate::decode::Framing;
use crate::model::template::Template;
use crate::settings::{Diagnostic, Result, Setting, Spanned, Table, error_at};

/// What a format and its source tell each other while the format's settings are compiled.
#[derive(Default)]
pub(crate) struct FormatSetup<'a> {
    /// Where the table names the format.
    pub name: Setting<String>,
    /// The fields that the source's settings name, and that a header must therefore have.
    pub needed: Vec<String>,
    /// The fields that are text, however they look.
    pub verbatim: Vec<String>,
    /// The source's `decimal_comma`.
    pub decimal_comma: bool,
    /// The variables of the source's topics.
    pub topic_variables: Vec<String>,
    /// Each topic's `{device}` is the id.
    pub is_named_by_topic: bool,
    /// How the source's stream is cut. Absent if it has messages. The format sets it if it has its own.
    pub framing: Option<Framing>,
    pub compile_script: Option<CompileScript<'a>>,
    /// Set by the format: the path of the one object to take values from.
    pub values: Option<String>,
    /// Set by the format: its templates, whose names the source then checks.
    pub templates: Vec<Spanned<Template>>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct FormatKey {
    /// One of the [formats](payloads.md#formats). Default: `"json"`.
    #[cfg_attr(test, schemars(with = "Option<String>", extend("enum" = Vec::from_iter(TYPES.iter().map(|format| format.name)))))]
    format: Setting<String>,
}

/// The keys of all formats. They are taken out before the source's type looks for unknown keys, and are read
/// afterwards.
pub(crate) struct FormatTable<'i> {
    name: Setting<String>,
    keys: Table<'i>,
}

impl<'i> FormatTable<'i> {
    pub fn take(table: &mut Table<'i>) -> Result<FormatTable<'i>> {
        let FormatKey { format } = table.take()?;
        let keys = table.split_off(TYPES.iter().flat_map(|format| (format.keys)()).copied());
        Ok(FormatTable { name: format, keys })
    }

    pub fn compile(mut self, setup: &mut FormatSetup) -> Result<Rc<dyn Format>> {
        let format_type = self.format_type()?;
        self.refuse_keys_of_others(format_type)?;
        setup.name.clone_from(&self.name);
        let format = (format_type.compile)(&mut self.keys, setup)?;
        let Some((name, framing)) = self.name.as_ref().zip(setup.framing.as_mut()) else { return Ok(format) };
        match format.own_framing() {
            Some(own) if *framing == Framing::Lines => *framing = own,
            Some(_) => return error_at(name, "this format has its own frames, so remove `framing`"),
            None if format.is_binary() && *framing == Framing::Lines => {
                return error_at(
                    name,
                    "a line end can be any byte of this format, so it needs framing = \"cobs\", or a table that describes its frames",
                );
            }
            None => {}
        }
        Ok(format)
    }

    fn format_type(&self) -> Result<&'static FormatType> {
        let Some(name) = &self.name else { return Ok(&TYPES[0]) };
        if let Some(format_type) = TYPES.iter().find(|format| format.name == name.get_ref()) {
            return Ok(format_type);
        }
        let known = Vec::from_iter(TYPES.iter().map(|format| format.name)).join("`, `");
        error_at(name, format!("unknown value `{}`, expected one of `{known}`", name.get_ref()))
    }

    fn refuse_keys_of_others(&self, format_type: &FormatType) -> Result<()> {
        let Some((key, span)) = self.keys.first_key_except((format_type.keys)()) else { return Ok(()) };
        let owners = TYPES.iter().filter(|format| (format.keys)().contains(&key));
        let owners = Vec::from_iter(owners.map(|format| format!("\"{}\"", format.name))).join(" or ");
        Err(Diagnostic::at(span, format!("this key goes with format = {owners}; set that, or remove the key")))
    }
}

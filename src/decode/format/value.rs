//! The `value` format: the whole payload is one bare value.

use super::DecimalCommas;
use serde::Deserialize;

use super::parser::text_of;
use super::{BARE_FIELD, Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::decode::raw_value::Written;
use crate::model::template::Template;
use crate::settings::{self, Setting, plain};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct FieldKey {
    /// `value`, `influx`, `json`, `cbor`: a template for the name of a field, such as `"{type}"`. Default: its own.
    pub field: Setting<Template>,
}

impl FieldKey {
    pub fn compile(self, setup: &mut FormatSetup) -> Option<Template> {
        setup.templates.extend(self.field.clone());
        plain(&self.field)
    }
}

#[derive(PartialEq)]
pub(super) struct BareValue {
    field: Option<Template>,
}

impl FormatSettings for BareValue {
    const NAME: &'static str = "value";
    type Keys = FieldKey;

    fn compile(keys: FieldKey, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(BareValue { field: keys.compile(setup) })
    }
}

impl Format for BareValue {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(BareValueParser)
    }

    fn decimal_commas(&self) -> DecimalCommas {
        DecimalCommas::Anywhere
    }

    fn fields(&self) -> Option<Vec<&str>> {
        Some(vec![BARE_FIELD])
    }

    fn bare_name(&self) -> Option<&Template> {
        self.field.as_ref()
    }
}

struct BareValueParser;

impl Parser for BareValueParser {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let Some(text) = text_of(payload)? else { return Ok(()) };
        fields.clear();
        match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(unquoted) => fields.push_written(BARE_FIELD, unquoted, Written::Quoted),
            None => fields.push(BARE_FIELD, text),
        }
        each(Some(text), Ok(fields));
        Ok(())
    }
}

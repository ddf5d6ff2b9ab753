//! The `bytes` format: the whole payload is one field, for `compute` and `where` to read.

use super::{Each, Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::fields::Fields;
use crate::model::value::Value;
use crate::settings;

const FIELD: &str = "payload";

#[derive(PartialEq)]
pub(super) struct RawBytes;

impl FormatSettings for RawBytes {
    const NAME: &'static str = "bytes";
    type Keys = NoKeys;

    fn compile(_: NoKeys, _: &mut FormatSetup) -> settings::Result<Self> {
        Ok(RawBytes)
    }
}

impl Format for RawBytes {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(RawBytes)
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn fields(&self) -> Option<Vec<&str>> {
        Some(vec![FIELD])
    }
}

impl Parser for RawBytes {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        fields.clear();
        fields.push_value(FIELD, Some(Value::Bytes(payload.into())));
        each(None, Ok(fields));
        Ok(())
    }
}

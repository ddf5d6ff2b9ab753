//! A script that is a source's decoder. It has no state, and reaches nothing but its payload.

use std::path::PathBuf;
use std::rc::Rc;

use rhai::{AST, Blob, Dynamic, Engine, EvalAltResult};
use serde_json::Value;

use super::{Script, ScriptSource, api, convert, settings};
use crate::decode::DecoderScript;
use crate::model::binary::{self, NumberLayout};
use crate::model::checksum;
use crate::model::value::Value as FieldValue;
use crate::settings::{LoadContext, Result, Spanned, error_at};

const HANDLER: &str = "decode";

struct Decoder {
    script: Script,
    takes_topic: bool,
}

impl PartialEq for Decoder {
    fn eq(&self, other: &Decoder) -> bool {
        self.script.source == other.script.source
    }
}

/// The functions that expressions have for bytes.
fn register(engine: &mut Engine, file: &str) {
    api::register_language(engine, file);
    engine.register_fn("hex", |text: &str| binary::from_hex(text).map_or(Dynamic::UNIT, Dynamic::from_blob));
    engine.register_fn("base64", |text: &str| binary::from_base64(text).map_or(Dynamic::UNIT, Dynamic::from_blob));
    engine.register_fn("slice", |bytes: &mut Blob, start: i64, end: i64| {
        let part = || bytes.get(usize::try_from(start).ok()?..usize::try_from(end).ok()?);
        part().map_or(Dynamic::UNIT, |part| Dynamic::from_blob(part.into()))
    });
    // Rhai's own reads JSON as a script, and so refuses some of its escapes.
    engine.register_fn("parse_json", |text: &str| -> std::result::Result<Dynamic, Box<EvalAltResult>> {
        Ok(convert::to_script(&serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))?))
    });
    for (name, layout) in NumberLayout::all() {
        engine.register_fn(name, move |bytes: &mut Blob, offset: i64| {
            match offset.try_into().ok().and_then(|offset| layout.value(layout.bits(bytes, offset)?)) {
                Some(FieldValue::Integer(integer)) => {
                    i64::try_from(integer).map_or_else(|_| integer.to_string().into(), Dynamic::from)
                }
                Some(FieldValue::Float(float)) => float.into(),
                _ => Dynamic::UNIT,
            }
        });
    }
    for (name, checksum) in checksum::NAMES {
        engine.register_fn(name, move |bytes: &mut Blob| i64::from(checksum.of(bytes)));
    }
}

fn parameter_count(ast: &AST) -> Option<usize> {
    ast.iter_functions().find(|function| function.name == HANDLER).map(|function| function.params.len())
}

pub(crate) fn compile_decoder(
    file: &Spanned<PathBuf>,
    params: Value,
    context: &LoadContext,
) -> Result<Rc<dyn DecoderScript>> {
    let source: ScriptSource = settings::read_source(file, params, context)?;
    let script = Script::load(&source, register).or_else(|failure| error_at(file, failure.0))?;
    match parameter_count(&script.ast) {
        Some(count @ (1 | 2)) => Ok(Rc::new(Decoder { script, takes_topic: count == 2 })),
        _ => error_at(file, "a decoder has `fn decode(payload)` or `fn decode(payload, topic)`"),
    }
}

impl DecoderScript for Decoder {
    fn decode(&self, payload: &[u8], topic: &str) -> std::result::Result<Value, String> {
        let mut arguments = vec![Dynamic::from_blob(payload.into())];
        arguments.extend(self.takes_topic.then(|| topic.into()));
        let returned = self.script.call(HANDLER, arguments).map_err(|error| self.script.explain(HANDLER, *error));
        returned.and_then(|returned| convert::from_decoder(&returned)).map_err(|failure| failure.0)
    }
}

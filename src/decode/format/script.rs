//! The `script` format: a Rhai function turns bytes into readings.

use std::path::PathBuf;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::Value;

use super::json::JsonParser;
use super::{Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::Fields;
use crate::settings::{self, Diagnostic, Setting, Spanned};
use crate::util::dyn_eq::DynEq;

/// A compiled script. Scripts are run by a later layer, which lends them to this one.
pub(crate) trait DecoderScript: DynEq {
    /// Returns an object or a list of objects, or else `null` for a payload that is to be ignored.
    fn decode(&self, payload: &[u8], topic: &str) -> Result<Value, String>;
}

pub(crate) type CompileScript<'a> = &'a dyn Fn(&Spanned<PathBuf>, Value) -> settings::Result<Rc<dyn DecoderScript>>;

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(super) struct ScriptKeys {
    /// `script`: the Rhai file with [the decoder](frames.md#a-script-as-the-decoder).
    file: Setting<PathBuf>,
    /// `script`: a table that the script sees as `params`.
    params: Option<serde_json::Map<String, Value>>,
}

pub(super) struct Script(Rc<dyn DecoderScript>);

impl PartialEq for Script {
    fn eq(&self, other: &Script) -> bool {
        self.0.dyn_eq(&*other.0)
    }
}

impl FormatSettings for Script {
    const NAME: &'static str = "script";
    type Keys = ScriptKeys;

    fn compile(keys: ScriptKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        let (Some(file), Some(compile)) = (&keys.file, setup.compile_script) else {
            let message = "this needs one more key, such as: file = \"decoder.rhai\"".into();
            return Err(Diagnostic { message, span: setup.name.as_ref().map(Spanned::span) });
        };
        compile(file, keys.params.unwrap_or_default().into()).map(Script)
    }
}

impl Format for Script {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(ScriptParser { script: self.0.clone(), json: JsonParser::default(), topic: String::new() })
    }

    fn reads_any_bytes(&self) -> bool {
        true
    }

    fn may_ignore(&self) -> bool {
        true
    }
}

struct ScriptParser {
    script: Rc<dyn DecoderScript>,
    json: JsonParser,
    topic: String,
}

impl Parser for ScriptParser {
    fn note_topic(&mut self, topic: &str) {
        topic.clone_into(&mut self.topic);
    }

    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        match self.script.decode(payload, &self.topic)? {
            Value::Null => Ok(()),
            Value::Array(readings) if readings.is_empty() => Ok(()),
            readings @ (Value::Object(_) | Value::Array(_)) => {
                self.json.parse(readings.to_string().as_bytes(), fields, each)
            }
            _ => Err("`decode` must return a map, an array of maps, or ()".into()),
        }
    }
}

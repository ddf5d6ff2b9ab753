//! A sink's `body`: a MiniJinja template of a record or a batch.

mod escape;
mod filters;

use std::sync::Arc;

use minijinja::machinery::{Instruction, get_compiled_template};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use serde_json::{Map, json};

use crate::connector::sink::compose::{JSON, Payload, TEXT};
use crate::model::record::Publication;

pub(in crate::connector::sink) use escape::Escaping;

const NAME: &str = "body";
/// A step of a template takes one, and so do 64 bytes that it makes. That bounds its time and its memory.
const FUEL: u64 = 250_000;
/// What a template of one record can name: the keys of all types of record, and the whole.
const RECORD_NAMES: [&str; 25] = [
    "record",
    "id",
    "gateway",
    "at",
    "type",
    "labels",
    "corrected",
    "unsynced",
    "rule",
    "source",
    "key",
    "epoch",
    "start",
    "end",
    "pane",
    "revision",
    "replaces",
    "fields",
    "skew_ms",
    "time",
    "data",
    "device",
    "topic",
    "reason",
    "payload",
];
const BATCH_NAMES: [&str; 2] = ["records", "gateway"];

#[derive(Clone, Debug)]
pub struct BodyTemplate {
    source: String,
    content_type: Option<(Arc<str>, Escaping)>,
    environment: Arc<Environment<'static>>,
}

impl PartialEq for BodyTemplate {
    fn eq(&self, other: &BodyTemplate) -> bool {
        self.source == other.source && self.content_type == other.content_type
    }
}

fn explain(error: &minijinja::Error, source: &str) -> String {
    let what = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes too much work".into(),
        (ErrorKind::UndefinedError, _) => {
            let place = error.range().and_then(|range| source.get(range)).map(|text| format!(", at `{text:.80}`"));
            format!("it uses a value that the record doesn't have{}", place.unwrap_or_default())
        }
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    format!("{what} (line {} of the template)", error.line().unwrap_or(1))
}

/// Finds the misspelt names, which would fail every record.
fn check_names(environment: &Environment, known: &[&str]) -> Result<(), String> {
    let template = environment.get_template(NAME).map_err(|error| explain(&error, ""))?;
    let is_known =
        |name: &String| known.contains(&name.as_str()) || environment.globals().any(|(global, _)| global == name);
    if let Some(name) = template.undeclared_variables(false).into_iter().filter(|name| !is_known(name)).min() {
        return Err(format!("there is no `{name}` here; this can name `{}`", known.join("`, `")));
    }
    let instructions = &get_compiled_template(&template).instructions;
    let mut state = environment.empty_state();
    for instruction in (0..).map_while(|index| instructions.get(index)) {
        let (what, name, error) = match instruction {
            Instruction::ApplyFilter(name, ..) => ("filter", name, state.apply_filter(name, &[]).err()),
            Instruction::PerformTest(name, ..) => ("test", name, state.perform_test(name, &[]).err()),
            _ => continue,
        };
        if error.is_some_and(|error| matches!(error.kind(), ErrorKind::UnknownFilter | ErrorKind::UnknownTest)) {
            return Err(format!("there is no {what} `{name}`"));
        }
    }
    Ok(())
}

/// Every record has `labels` here, so that a template can ask for one without a test.
fn record_object(publication: &Publication) -> Result<Map<String, serde_json::Value>, String> {
    match serde_json::to_value(publication).map_err(|error| error.to_string())? {
        serde_json::Value::Object(mut record) => {
            record.entry("labels").or_insert_with(|| json!({}));
            Ok(record)
        }
        _ => Err("a record is no object".into()),
    }
}

impl BodyTemplate {
    pub(in crate::connector::sink) fn compile(
        source: &str,
        content_type: Option<(Arc<str>, Escaping)>,
        is_batch: bool,
    ) -> Result<BodyTemplate, String> {
        let mut environment = Environment::new();
        // Its notes would copy the record's values into each error.
        environment.set_debug(false);
        environment.set_fuel(Some(FUEL));
        environment.set_recursion_limit(32);
        environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        environment.set_auto_escape_callback(|_| AutoEscape::Custom("marked".into()));
        environment.set_formatter(|output, _, value| escape::write_marked(output, value));
        filters::add(&mut environment);
        environment.add_template_owned(NAME, source.to_owned()).map_err(|error| explain(&error, source))?;
        check_names(&environment, if is_batch { &BATCH_NAMES } else { &RECORD_NAMES })?;
        Ok(BodyTemplate { source: source.into(), content_type, environment: environment.into() })
    }

    /// Returns `None` if the template gives nothing but white space.
    pub(in crate::connector::sink) fn render(
        &self,
        records: &[&Publication],
        is_batch: bool,
    ) -> Result<Option<Payload>, String> {
        let Some(first) = records.first() else { return Ok(None) };
        let context = if is_batch {
            let objects = records.iter().map(|record| record_object(record)).collect::<Result<Vec<_>, _>>()?;
            minijinja::context! { records => Value::from(Serde(objects)), gateway => &first.origin.gateway }
        } else {
            let record = Value::from(Serde(record_object(first)?));
            minijinja::context! { record => record.clone(), ..record }
        };
        let rendered = self.environment.get_template(NAME).and_then(|template| template.render(context));
        let marked = rendered.map_err(|error| format!("the `body` failed: {}", explain(&error, &self.source)))?;
        let (content_type, escaping) = match &self.content_type {
            Some((content_type, escaping)) => (&**content_type, *escaping),
            None if escape::begins_as_json(&marked) => (JSON, Escaping::Json),
            None => (TEXT, Escaping::Text),
        };
        let text = escaping.fill_in(&marked)?;
        Ok((!text.trim().is_empty()).then(|| Payload::new(text, content_type)))
    }
}

//! The `influx` format: InfluxDB's line protocol. The measurement and the tags can be referred to, but are not values.

use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines, split_lines};

use super::parser::text_of;
use super::value::FieldKey;
use super::{BARE_FIELD, Each, Format, FormatSettings, FormatSetup, Parser};
use crate::decode::fields::{Fields, OwnTime};
use crate::model::template::Template;
use crate::model::value::{Number, Value};
use crate::settings;

#[derive(Clone, PartialEq)]
pub(super) struct Influx {
    field: Option<Template>,
}

impl FormatSettings for Influx {
    const NAME: &'static str = "influx";
    type Keys = FieldKey;

    fn compile(keys: FieldKey, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(Influx { field: keys.compile(setup) })
    }
}

impl Format for Influx {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(self.clone())
    }

    fn has_own_time(&self) -> bool {
        true
    }
}

impl Influx {
    fn fill(&self, line: &ParsedLine, fields: &mut Fields) -> Result<(), String> {
        fields.clear();
        fields.push("measurement", &line.series.measurement);
        for (name, value) in line.series.tag_set.iter().flatten() {
            fields.push(name, value);
        }
        if let Some(time) = line.timestamp {
            fields.push_value("timestamp", Some(Value::Integer(time.into())));
        }
        fields.close_envelope();
        fields.own_time = line.timestamp.map(OwnTime::InAnyUnit);
        for (field_key, value) in &line.field_set {
            let mut name = String::new();
            match &self.field {
                Some(template) => {
                    let lookup = |variable: &str| {
                        if variable == "field" { Some(field_key.as_str()) } else { fields.get(variable) }
                    };
                    template
                        .fill(&mut name, lookup)
                        .map_err(|tag| format!("no field name: the line has no tag `{tag}`"))?;
                }
                // A line whose field is called `value` names its quantity in the measurement.
                None if *field_key == BARE_FIELD => name.push_str(&line.series.measurement),
                None => name.push_str(field_key),
            }
            let value = match value {
                FieldValue::I64(integer) => Some(Value::Integer((*integer).into())),
                FieldValue::U64(integer) => Some(Value::Integer((*integer).into())),
                FieldValue::F64(float) => Number::from_float(*float).map(Value::from),
                FieldValue::Boolean(truth) => Some(Value::Boolean(*truth)),
                FieldValue::String(text) => Some(Value::Text(text.as_str().into())),
            };
            fields.push_value(&name, value);
        }
        Ok(())
    }
}

impl Parser for Influx {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        for text in split_lines(text_of(payload)?.unwrap_or_default()).map(str::trim_ascii) {
            // A comment or an empty line gives nothing.
            for line in parse_lines(text) {
                let line = line.map_err(|error| format!("not valid line protocol: {:.200}", error.to_string()));
                let filled = line.and_then(|line| self.fill(&line, fields));
                if !each(Some(text), filled.map(|()| &mut *fields)) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

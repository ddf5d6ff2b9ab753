//! The `influx` format: InfluxDB's line protocol. The measurement and the tags can be named, and are no values.

use influxdb_line_protocol::{FieldValue, ParsedLine, parse_lines, split_lines};

use super::{BARE_FIELD, Each, Parser};
use crate::decode::fields::{Fields, OwnTime};
use crate::model::template::Template;

pub(super) struct Influx {
    pub field: Option<Template>,
}

impl Influx {
    fn fill(&self, line: &ParsedLine, fields: &mut Fields) -> Result<(), String> {
        fields.clear();
        fields.push("measurement", &line.series.measurement);
        line.series.tag_set.iter().flatten().for_each(|(name, value)| fields.push(name, value));
        line.timestamp.iter().for_each(|time| fields.push("timestamp", &time.to_string()));
        fields.close_envelope();
        fields.own_time = line.timestamp.map(OwnTime::InAnyUnit);
        for (own_name, value) in &line.field_set {
            let mut name = String::new();
            match &self.field {
                Some(template) => template
                    .fill(
                        &mut name,
                        |variable| if variable == "field" { Some(own_name.as_str()) } else { fields.get(variable) },
                    )
                    .map_err(|tag| format!("no field name: the line has no tag `{tag}`"))?,
                // Such lines name their quantity in the measurement.
                None if *own_name == BARE_FIELD => name.push_str(&line.series.measurement),
                None => name.push_str(own_name),
            }
            let text = match value {
                FieldValue::I64(number) => number.to_string(),
                FieldValue::U64(number) => number.to_string(),
                FieldValue::F64(number) => number.to_string(),
                FieldValue::Boolean(truth) => truth.to_string(),
                FieldValue::String(text) => text.as_str().into(),
            };
            fields.push(&name, &text);
        }
        Ok(())
    }
}

impl Parser for Influx {
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        _ = split_lines(payload).map(str::trim_ascii).all(|text| {
            // A comment or an empty line gives nothing.
            parse_lines(text).all(|line| {
                let line = line.map_err(|error| format!("not valid line protocol: {:.200}", error.to_string()));
                each(text, line.and_then(|line| self.fill(&line, fields)).map(|()| &mut *fields))
            })
        });
        Ok(())
    }
}

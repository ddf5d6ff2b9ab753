//! Records in InfluxDB's line protocol. A point with the same measurement, tags and time overwrites another.
//!
//! - A window's tags and time are its identity, so a revision overwrites it and another epoch doesn't.
//! - Any other record has its sequence number below the millisecond, so only its own repeat overwrites it.
//! - Every number and boolean is a float, and text has a field of its own, so no field's type can change.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use crate::gateway::OutboundRecord;

/// The data of a batch or a snapshot.
const GATHERED: [&str; 6] = ["readings", "count", "reason", "device", "idle", "truncated"];
const NANOS_A_MILLI: i128 = 1_000_000;

/// Percent-encodes what line protocol has no escape for, and puts a backslash before what it has one for.
fn escape(name: &str, special: &str, line: &mut String) {
    for character in name.chars() {
        match character {
            _ if character.is_ascii_control() || "\\%".contains(character) => {
                _ = write!(line, "%{:02X}", u32::from(character))
            }
            _ if special.contains(character) => line.extend(['\\', character]),
            _ => line.push(character),
        }
    }
}

#[derive(Clone, Default)]
struct Point<'a> {
    tags: BTreeMap<&'a str, String>,
    fields: BTreeMap<String, String>,
}

impl<'a> Point<'a> {
    fn tag(&mut self, name: &'a str, value: &Value) {
        let text = value.as_str().map(String::from).or(value.as_i64().map(|number| number.to_string()));
        self.tags.extend(text.filter(|text| !text.is_empty()).map(|text| (name, text)));
    }

    fn field(&mut self, name: &str, value: &Value) {
        let below =
            |part: &dyn std::fmt::Display| if name.is_empty() { part.to_string() } else { format!("{name}.{part}") };
        let (name, text) = match value {
            Value::Null => return,
            Value::Object(fields) => return fields.iter().for_each(|(part, value)| self.field(&below(part), value)),
            Value::Array(items) => return items.iter().zip(0..).for_each(|(value, at)| self.field(&below(&at), value)),
            Value::String(text) => {
                let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace(['\n', '\r'], " ");
                (format!("{name}.text"), format!("\"{text}\""))
            }
            // That name is the text's of the field above it.
            _ if name.ends_with(".text") => return self.field(&below(&"number"), value),
            Value::Bool(truth) => (name.into(), u8::from(*truth).to_string()),
            Value::Number(number) => (name.into(), number.to_string()),
        };
        // InfluxDB keeps `time` for itself, and version 2 all that starts with `_`.
        let is_kept =
            ["", "time"].contains(&name.as_str()) || name.starts_with('_') || self.tags.contains_key(name.as_str());
        self.fields.insert(if is_kept { format!("field.{name}") } else { name }, text);
    }

    /// A label could change between two revisions, and as a tag would then make two points of one window.
    fn labels(&mut self, labels: &'a Value, as_tags: &[String]) {
        for (name, value) in labels.as_object().into_iter().flatten() {
            match as_tags.contains(name)
                && !["gateway", "source", "key", "rule", "epoch", "time"].contains(&name.as_str())
            {
                true => self.tag(name, value),
                false => self.field(&format!("label.{name}"), value),
            }
        }
    }

    fn write(&self, measurement: &str, nanos: i128, lines: &mut String) {
        escape(measurement, ", ", lines);
        for (name, value) in &self.tags {
            lines.push(',');
            escape(name, ",= ", lines);
            lines.push('=');
            escape(value, ",= ", lines);
        }
        for ((name, value), separator) in self.fields.iter().zip([' '].into_iter().chain(std::iter::repeat(','))) {
            lines.push(separator);
            escape(name, ",= ", lines);
            _ = write!(lines, "={value}");
        }
        _ = writeln!(lines, "{} {nanos}", if self.fields.is_empty() { " empty=1" } else { "" });
    }
}

fn nanos(time: &Value) -> i128 {
    i128::from(time.as_i64().unwrap_or_default()) * NANOS_A_MILLI
}

pub(crate) fn write(outbound: &OutboundRecord, as_tags: &[String], lines: &mut String) {
    let record: Value = serde_json::from_slice(&outbound.json).unwrap_or_default();
    let mut point = Point::default();
    ["gateway", "source", "epoch"].into_iter().for_each(|name| point.tag(name, &record[name]));
    point.tag("key", &outbound.key.as_str().into());
    point.labels(&record["labels"], as_tags);
    let measurement =
        if ["window", "data"].contains(&outbound.kind.as_str()) { &outbound.rule } else { &outbound.kind };
    if *measurement != outbound.rule {
        point.tag("rule", &record["rule"]);
    }
    if outbound.kind == "window" {
        return window(&record, point, measurement, lines);
    }
    let own_nanos = |time: &Value, item: u64| {
        nanos(time) + i128::from(outbound.sequence.wrapping_add(item.wrapping_mul(7919))) % NANOS_A_MILLI
    };
    // Those of a batch or a snapshot are points of their own.
    let is_item = |item: &Value| item["time"].is_i64() && item["device"].is_string() && item["fields"].is_object();
    let mut data = record["data"].clone();
    if let Some(items) =
        record["data"]["readings"].as_array().filter(|items| !items.is_empty() && items.iter().all(is_item))
    {
        for (item, number) in items.iter().zip(0..) {
            let mut point = point.clone();
            point.tag("source", &item["source"]);
            point.tag("key", &item["device"]);
            point.tag("epoch", &item["epoch"]);
            point.labels(&item["labels"], as_tags);
            point.field("", &item["fields"]);
            match item.get("start") {
                Some(start) => point.write(measurement, nanos(start), lines),
                None => point.write(measurement, own_nanos(&item["time"], number), lines),
            }
        }
        // What a script has put beside them is a point too.
        data.as_object_mut().into_iter().for_each(|rest| rest.retain(|name, _| !GATHERED.contains(&name.as_str())));
        if data.as_object().is_none_or(|rest| rest.is_empty()) {
            return;
        }
    }
    [&data, &record["fields"]].into_iter().for_each(|part| point.field("", part));
    ["topic", "reason", "payload"].into_iter().for_each(|name| point.field(name, &record[name]));
    // An outlier's own time may be beyond what InfluxDB takes.
    let is_timeless = ["outlier", "rejected"].contains(&outbound.kind.as_str());
    if is_timeless {
        point.field("stamp", &record["time"]);
    }
    point.write(measurement, own_nanos(&record[if is_timeless { "at" } else { "time" }], 0), lines);
}

fn window(record: &Value, mut point: Point, measurement: &str, lines: &mut String) {
    let replaced = record["replaces"].as_array().into_iter().flatten().map(|bounds| &bounds[0]);
    for start in replaced.filter(|start| **start != record["start"]) {
        let mut emptied = Point { tags: point.tags.clone(), ..Point::default() };
        for (field, figures) in record["fields"].as_object().into_iter().flatten() {
            let adding =
                ["count", "sum", "increase"].into_iter().filter(|name| *name == "count" || figures.get(name).is_some());
            adding.for_each(|name| emptied.field(&format!("{field}.{name}"), &0.into()));
        }
        emptied.field("replaced", &true.into());
        emptied.write(measurement, nanos(start), lines);
    }
    point.field("", &record["fields"]);
    ["end", "revision", "skew_ms"].into_iter().for_each(|name| point.field(name, &record[name]));
    point.write(measurement, nanos(&record["start"]), lines);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(record: Value) -> String {
        let text = |name: &str| record[name].as_str().unwrap().to_owned();
        let outbound = OutboundRecord {
            sequence: 7,
            ahead: false,
            kind: text("type"),
            rule: text("rule"),
            key: text("key"),
            json: record.to_string().into(),
        };
        let mut lines = String::new();
        write(&outbound, &["site".into()], &mut lines);
        lines
    }

    #[test]
    fn a_session_empties_those_that_it_replaces_unless_it_overwrites_them() {
        let session = json!({ "type": "window", "rule": "w", "key": "d", "epoch": 2, "start": 1, "end": 9, "revision": 0,
            "replaces": [[1, 3], [5, 9]], "labels": { "site": "n", "fw": "1" }, "fields": { "t": { "count": 3, "mean": 1.5, "stddev": null } } });
        let expected = "w,epoch=2,key=d,site=n replaced=1,t.count=0 5000000\n\
                        w,epoch=2,key=d,site=n end=9,label.fw.text=\"1\",revision=0,t.count=3,t.mean=1.5 1000000\n";
        assert_eq!(lines(session), expected);
    }

    #[test]
    fn names_stay_text_and_a_field_keeps_its_type() {
        let event = json!({ "type": "event", "rule": "r", "key": "a b,c=\\\nx y=1", "time": 5, "data": { "time": true, "v": "\"\n", "w": [2] } });
        let expected = "event,key=a\\ b\\,c\\=%5C%0Ax\\ y\\=1,rule=r field.time=1,v.text=\"\\\" \",w.0=2 5000007\n";
        assert_eq!(lines(event), expected);
    }

    #[test]
    fn nothing_beside_a_list_of_readings_is_lost_and_no_field_has_two_types() {
        let lines = |data: Value| {
            let json = json!({ "time": 0, "data": data }).to_string().into();
            let (outbound, mut lines) = (
                OutboundRecord {
                    sequence: 0,
                    ahead: false,
                    kind: "data".into(),
                    rule: "r".into(),
                    key: "k".into(),
                    json,
                },
                String::new(),
            );
            write(&outbound, &[], &mut lines);
            lines
        };
        assert_eq!(lines(json!({ "verdict": 7, "readings": [] })), "r,key=k verdict=7 0\n");
        let item = json!({ "device": "d", "time": 1, "start": 0, "epoch": 4, "fields": { "a": { "text": 5 } } });
        assert_eq!(
            lines(json!({ "verdict": 7, "readings": [item] })),
            "r,epoch=4,key=d a.text.number=5 0\nr,key=k verdict=7 0\n"
        );
    }
}

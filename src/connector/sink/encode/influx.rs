//! Records in InfluxDB's line protocol. A point with the same measurement, tags and time overwrites another.
//!
//! - A window's tags and time are its identity, so a revision overwrites the window and another epoch doesn't.
//! - Any other record has its sequence number in the digits below the millisecond, so only a repeat overwrites it.
//! - Every number and boolean is a float, and text has a field of its own, so no field's type can change.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::{Map, Value};

use crate::gateway::OutboundRecord;
use crate::model::record::{Body, Publication, Rejection, Row, Window};
use crate::model::time::EventTime;

/// The keys that a batch or a snapshot puts in a record's data.
const BATCH_KEYS: [&str; 6] = ["readings", "count", "reason", "device", "idle", "truncated"];
const RESERVED_TAGS: [&str; 6] = ["gateway", "source", "key", "rule", "epoch", "time"];
const NANOS_PER_MILLI: i128 = 1_000_000;

/// Puts a backslash before the `special` characters, and percent-encodes those that line protocol can't escape.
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
    fn tag(&mut self, name: &'a str, text: &str) {
        if !text.is_empty() {
            self.tags.insert(name, text.into());
        }
    }

    /// Adds a label as a field, unless `tag_labels` lists it. A tag that changed between two revisions would make two
    /// points of one window.
    fn label(&mut self, name: &'a str, text: &str, tag_labels: &[String]) {
        if tag_labels.iter().any(|tag| tag == name) && !RESERVED_TAGS.contains(&name) {
            self.tag(name, text);
        } else {
            self.field(&format!("label.{name}"), &text.into());
        }
    }

    fn field(&mut self, name: &str, value: &Value) {
        let child_name =
            |part: &dyn std::fmt::Display| if name.is_empty() { part.to_string() } else { format!("{name}.{part}") };
        let (name, text) = match value {
            Value::Null => return,
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.field(&child_name(key), value);
                }
                return;
            }
            Value::Array(items) => {
                for (index, value) in items.iter().enumerate() {
                    self.field(&child_name(&index), value);
                }
                return;
            }
            Value::String(text) => {
                let text = text.replace('\\', "\\\\").replace('"', "\\\"").replace(['\n', '\r'], " ");
                (format!("{name}.text"), format!("\"{text}\""))
            }
            // `x.text` is reserved for the text of the field `x`.
            _ if name.ends_with(".text") => return self.field(&child_name(&"number"), value),
            Value::Bool(flag) => (name.into(), u8::from(*flag).to_string()),
            Value::Number(number) => (name.into(), number.to_string()),
        };
        // InfluxDB reserves `time`, and version 2 also reserves every name that starts with `_`.
        let is_reserved =
            ["", "time"].contains(&name.as_str()) || name.starts_with('_') || self.tags.contains_key(name.as_str());
        self.fields.insert(if is_reserved { format!("field.{name}") } else { name }, text);
    }

    fn write(&self, measurement: &str, nanos: i128, lines: &mut String) {
        escape(measurement, ", ", lines);
        for (name, value) in &self.tags {
            lines.push(',');
            escape(name, ",= ", lines);
            lines.push('=');
            escape(value, ",= ", lines);
        }
        for (index, (name, value)) in self.fields.iter().enumerate() {
            lines.push(if index == 0 { ' ' } else { ',' });
            escape(name, ",= ", lines);
            _ = write!(lines, "={value}");
        }
        _ = writeln!(lines, "{} {nanos}", if self.fields.is_empty() { " empty=1" } else { "" });
    }
}

fn nanos(time: EventTime) -> i128 {
    i128::from(time.0) * NANOS_PER_MILLI
}

/// The time of a point that only its own repeat may overwrite. `item` tells apart the points of one record.
fn unique_nanos(time: EventTime, sequence: u64, item: u64) -> i128 {
    nanos(time) + i128::from(sequence.wrapping_add(item.wrapping_mul(7919))) % NANOS_PER_MILLI
}

pub(crate) fn write(outbound: &OutboundRecord, tag_labels: &[String], lines: &mut String) {
    let Publication { origin, record } = &*outbound.publication;
    let (rule, key) = record.body.address();
    let mut point = Point::default();
    point.tag("gateway", &origin.gateway);
    point.tag("source", record.body.sender().0.unwrap_or_default());
    point.tag("key", key);
    if let Some(window) = record.body.version() {
        point.tag("epoch", &window.epoch.to_string());
    }
    for (name, text) in &record.labels {
        point.label(name, text, tag_labels);
    }

    let measurement =
        if matches!(record.body, Body::Window(_) | Body::Row(_) | Body::Data(_)) { rule } else { record.body.kind() };
    let has_rule =
        !matches!(record.body, Body::Outlier(_) | Body::Reading(_) | Body::Rejected(Rejection { rule: None, .. }));
    if has_rule && measurement != rule {
        point.tag("rule", rule);
    }

    match &record.body {
        Body::Window(window) => return write_window(window, point, measurement, lines),
        Body::Row(row) => return write_row(row, point, measurement, lines),
        Body::Event(output) | Body::Data(output) | Body::Health(output) => {
            let Some(items) = items_of(&output.data) else {
                point.field("", &output.data);
                return point.write(measurement, unique_nanos(output.time, outbound.sequence, 0), lines);
            };
            for (item, number) in items.iter().zip(0..) {
                let time = item.start.map_or(unique_nanos(item.time, outbound.sequence, number), nanos);
                item.point(point.clone(), tag_labels).write(measurement, time, lines);
            }
            // Any keys that a script has added beside the items make one more point.
            let rest =
                output.data.as_object().into_iter().flatten().filter(|(name, _)| !BATCH_KEYS.contains(&name.as_str()));
            let rest = Map::from_iter(rest.map(|(name, value)| (name.clone(), value.clone())));
            if rest.is_empty() {
                return;
            }
            point.field("", &rest.into());
        }
        Body::Late { reading, .. } | Body::Outlier(reading) | Body::Reading(reading) => {
            for field in &reading.fields {
                point.field(&field.name, &field.to_json());
            }
            // An outlier's timestamp may be outside InfluxDB's range, so it is written as a field.
            if matches!(record.body, Body::Outlier(_)) {
                point.field("stamp", &reading.time.0.into());
            }
        }
        Body::Rejected(rejection) => {
            point.field("topic", &rejection.topic.as_deref().into());
            point.field("reason", &rejection.reason.as_str().into());
            point.field("payload", &rejection.payload.as_str().into());
        }
    }
    point.write(measurement, unique_nanos(record.filed_under(), outbound.sequence, 0), lines);
}

/// A reading in a batch or a snapshot, which is a point of its own.
struct Item<'a> {
    json: &'a Value,
    device: &'a str,
    time: EventTime,
    /// Present if the item stands for a window.
    start: Option<EventTime>,
}

/// Returns `None` unless the data has a non-empty list of readings that are all valid items.
fn items_of(data: &Value) -> Option<Vec<Item<'_>>> {
    let readings = data["readings"].as_array().filter(|readings| !readings.is_empty())?;
    readings.iter().map(Item::of).collect()
}

impl<'a> Item<'a> {
    fn of(json: &'a Value) -> Option<Item<'a>> {
        json["fields"].as_object()?;
        Some(Item {
            json,
            device: json["device"].as_str()?,
            time: EventTime(json["time"].as_i64()?),
            start: json["start"].as_i64().map(EventTime),
        })
    }

    fn point(&self, mut point: Point<'a>, tag_labels: &[String]) -> Point<'a> {
        point.tag("source", self.json["source"].as_str().unwrap_or_default());
        point.tag("key", self.device);
        if let Some(epoch) = self.json["epoch"].as_i64() {
            point.tag("epoch", &epoch.to_string());
        }
        for (name, value) in self.json["labels"].as_object().into_iter().flatten() {
            match value.as_str() {
                Some(text) => point.label(name, text, tag_labels),
                None => point.field(&format!("label.{name}"), value),
            }
        }
        point.field("", &self.json["fields"]);
        point
    }
}

fn write_window(window: &Window, mut point: Point, measurement: &str, lines: &mut String) {
    // A point can't be deleted, so a replaced session gets zero for every additive aggregate.
    for (start, _) in window.replaces.iter().filter(|(start, _)| *start != window.start) {
        let mut emptied = Point { tags: point.tags.clone(), ..Point::default() };
        for (field, aggregates) in &window.fields.0 {
            let additive = aggregates
                .0
                .iter()
                .map(|(name, _)| &**name)
                .filter(|name| ["sum", "increase", "integral", "change"].contains(name));
            for name in additive.chain(["count"]) {
                emptied.field(&format!("{field}.{name}"), &0.into());
            }
        }
        emptied.field("replaced", &true.into());
        emptied.write(measurement, nanos(*start), lines);
    }
    if window.fields.0.is_empty() {
        point.field("replaced", &true.into());
    }
    point.field("", &window.fields.to_json());
    point.field("end", &window.end.0.into());
    point.field("revision", &window.revision.into());
    point.field("skew_ms", &window.skew_ms.map(|skew| skew.0).into());
    point.write(measurement, nanos(window.start), lines);
}

/// A point can't be deleted, so the field `deleted` says whether a row still stands.
fn write_row(row: &Row, mut point: Point, measurement: &str, lines: &mut String) {
    for (start, _) in row.replaces.iter().filter(|(start, _)| *start != row.start) {
        let mut replaced = Point { tags: point.tags.clone(), ..Point::default() };
        replaced.field("deleted", &true.into());
        replaced.write(measurement, nanos(*start), lines);
    }
    for (name, value) in &row.data.0 {
        let is_taken = ["end", "revision", "deleted"].contains(&&**name);
        point.field(&format!("{}{name}", if is_taken { "field." } else { "" }), value);
    }
    point.field("end", &row.end.0.into());
    point.field("revision", &row.revision.into());
    point.field("deleted", &row.deleted.into());
    point.write(measurement, nanos(row.start), lines);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The lines of `record`, after the keys that every record needs have been added.
    fn lines(mut record: Value) -> String {
        record["id"] = "0-7".into();
        record["gateway"] = "g".into();
        record["at"] = 0.into();
        let outbound = OutboundRecord::new(7, serde_json::from_value(record).unwrap()).unwrap();
        let mut lines = String::new();
        write(&outbound, &["site".into()], &mut lines);
        lines
    }

    #[test]
    fn a_session_empties_those_that_it_replaces_unless_it_overwrites_them() {
        let session = json!({ "type": "window", "rule": "w", "key": "d", "epoch": 2, "start": 1, "end": 9, "revision": 0,
            "pane": "on_time", "replaces": [[1, 3], [5, 9]], "labels": { "site": "n", "fw": "1" },
            "fields": { "t": { "count": 3, "mean": 1.5, "stddev": null } } });
        let expected = "w,epoch=2,gateway=g,key=d,site=n replaced=1,t.count=0 5000000\n\
                        w,epoch=2,gateway=g,key=d,site=n end=9,label.fw.text=\"1\",revision=0,t.count=3,t.mean=1.5 1000000\n";
        assert_eq!(lines(session), expected);
    }

    #[test]
    fn names_stay_text_and_a_field_keeps_its_type() {
        let event = json!({ "type": "event", "rule": "r", "key": "a b,c=\\\nx y=1", "time": 5,
            "data": { "time": true, "v": "\"\n", "w": [2] } });
        let expected =
            "event,gateway=g,key=a\\ b\\,c\\=%5C%0Ax\\ y\\=1,rule=r field.time=1,v.text=\"\\\" \",w.0=2 5000007\n";
        assert_eq!(lines(event), expected);
    }

    #[test]
    fn nothing_beside_a_list_of_readings_is_lost_and_no_field_has_two_types() {
        let lines = |data: Value| lines(json!({ "type": "data", "rule": "r", "key": "k", "time": 0, "data": data }));
        assert_eq!(lines(json!({ "verdict": 7, "readings": [] })), "r,gateway=g,key=k verdict=7 7\n");
        let item = json!({ "device": "d", "time": 1, "start": 0, "epoch": 4, "fields": { "a": { "text": 5 } } });
        assert_eq!(
            lines(json!({ "verdict": 7, "readings": [item] })),
            "r,epoch=4,gateway=g,key=d a.text.number=5 0\nr,gateway=g,key=k verdict=7 7\n"
        );
    }

    #[test]
    fn a_name_that_a_json_library_reserves_is_an_ordinary_field() {
        let reading = json!({ "type": "reading", "source": "s", "device": "d", "time": 0,
            "fields": { "$serde_json::private::RawValue": 1.0, "temp": 21.0 } });
        assert_eq!(lines(reading), "reading,gateway=g,key=d,source=s $serde_json::private::RawValue=1.0,temp=21.0 7\n");
    }
}

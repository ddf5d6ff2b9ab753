//! The `senml_json` and `senml_cbor` formats (RFC 8428). Neighbouring records with one base name and time are a reading.

use std::rc::Rc;

use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{BARE_FIELD, Each, Parser};
use crate::decode::fields::{Fields, OwnTime, tidy};
use crate::model::time::{EventTime, Span};

pub(super) const BASE_NAME: &str = "bn";
/// A time below this many seconds counts from now.
const ABSOLUTE_FROM: f64 = (1 << 28) as f64;
const VERSION: f64 = 10.0;

/// A label in JSON, and in CBOR.
type Label = (&'static str, &'static str);

struct SenmlRecord(Map<String, Value>);

impl SenmlRecord {
    fn get(&self, (name, number): Label) -> Option<&Value> {
        self.0.get(name).or_else(|| self.0.get(number)).filter(|value| !value.is_null())
    }

    fn number(&self, label: Label) -> Result<Option<f64>, String> {
        self.get(label)
            .map(|value| value.as_f64().ok_or_else(|| format!("not SenML: `{}` is no number", label.0)))
            .transpose()
    }

    fn text(&self, label: Label) -> Result<Option<&str>, String> {
        self.get(label)
            .map(|value| value.as_str().ok_or_else(|| format!("not SenML: `{}` is no text", label.0)))
            .transpose()
    }
}

/// The base fields, which hold for the records that follow.
#[derive(Default)]
struct Base {
    name: Rc<str>,
    time: f64,
    value: Option<f64>,
    sum: Option<f64>,
}

struct Resolved {
    device: Rc<str>,
    time: f64,
    name: String,
    value: String,
}

fn resolve(record: &SenmlRecord, base: &mut Base, resolved: &mut Vec<Resolved>) -> Result<(), String> {
    if let Some(label) = record.0.keys().find(|label| label.ends_with('_')) {
        return Err(format!("the SenML label `{label:.40}` must be understood, and is unknown"));
    }
    if record.number(("bver", "-1"))?.is_some_and(|version| version > VERSION) {
        return Err("its version of SenML is newer than 10".into());
    }
    base.name = record.text((BASE_NAME, "-2"))?.map_or_else(|| base.name.clone(), Rc::from);
    base.time = record.number(("bt", "-3"))?.unwrap_or(base.time);
    (base.value, base.sum) = (record.number(("bv", "-5"))?.or(base.value), record.number(("bs", "-6"))?.or(base.sum));
    let on_base =
        |own: Option<f64>, base: Option<f64>| own.map(|own| base.map_or(own, |base| tidy(base + own)).to_string());
    let other = || record.get(("vb", "4")).map(Value::to_string);
    let value =
        on_base(record.number(("v", "2"))?, base.value).or(record.text(("vs", "3"))?.map(Into::into)).or_else(other);
    let name = record.text(("n", "0"))?.filter(|name| !name.is_empty()).unwrap_or(BARE_FIELD);
    let time = base.time + record.number(("t", "6"))?.unwrap_or(0.0);
    let sum = on_base(record.number(("s", "5"))?, base.sum).map(|sum| (format!("{name}.sum"), sum));
    let values = value.map(|value| (name.into(), value)).into_iter().chain(sum);
    resolved.extend(values.map(|(name, value)| Resolved { device: base.name.clone(), time, name, value }));
    Ok(())
}

pub(super) struct Senml;

impl Parser for Senml {
    fn parse(&mut self, payload: &str, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let malformed =
            |what: &str, error: serde_json::Error| format!("not a SenML {what}: {:.200}", error.to_string());
        let pack: Vec<&RawValue> = serde_json::from_str(payload).map_err(|error| malformed("pack", error))?;
        let (mut base, mut resolved) = (Base::default(), Vec::new());
        // One at a time, since a parsed record takes a hundred times its text.
        for (record, number) in pack.into_iter().zip(1..) {
            let record = serde_json::from_str(record.get())
                .map_err(|error| malformed(&format!("pack, at its record {number}"), error))?;
            resolve(&SenmlRecord(record), &mut base, &mut resolved)?;
        }
        if resolved.is_empty() {
            return Err("no number or boolean in it".into());
        }
        let is_timed = resolved.iter().any(|record| record.time != 0.0);
        let mut records = resolved.iter().peekable();
        while let Some(&first) = records.peek() {
            fields.clear();
            if !first.device.is_empty() {
                fields.push(BASE_NAME, &first.device);
            }
            fields.close_envelope();
            let millis = (first.time * 1000.0).round() as i64;
            let time = if first.time >= ABSOLUTE_FROM {
                OwnTime::At(EventTime(millis))
            } else {
                OwnTime::FromNow(Span(millis))
            };
            fields.own_time = is_timed.then_some(time);
            let is_part = |record: &Resolved, fields: &Fields| {
                (&record.device, record.time) == (&first.device, first.time)
                    && fields.iter().all(|(name, _)| name != record.name)
            };
            while let Some(record) = records.next_if(|record| std::ptr::eq(*record, first) || is_part(record, fields)) {
                fields.push(&record.name, &record.value);
            }
            if !each(payload, Ok(fields)) {
                break;
            }
        }
        Ok(())
    }
}

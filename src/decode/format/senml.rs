//! The `senml_json` and `senml_cbor` formats (RFC 8428). Neighbouring records with one base name and time are a
//! reading.

use std::rc::Rc;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::parser::text_of;
use super::scalar::{Item, Scalar, TakeItem, next_key, read_cbor};
use super::{BARE_FIELD, Each, Format, FormatSettings, FormatSetup, NoKeys, Parser};
use crate::decode::fields::{Fields, OwnTime};
use crate::model::time::{EventTime, Span};
use crate::model::value::{Number, Value, tidy};
use crate::settings;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct SenmlJson(Naming);

impl FormatSettings for SenmlJson {
    const NAME: &'static str = "senml_json";
    type Keys = NoKeys;

    fn compile(_: NoKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(SenmlJson(Naming::of(setup)))
    }
}

impl Format for SenmlJson {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(*self)
    }

    fn has_own_time(&self) -> bool {
        true
    }

    fn own_id(&self) -> Option<&'static str> {
        (self.0 == Naming::ByBaseName).then_some(BASE_NAME)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct SenmlCbor(Naming);

impl FormatSettings for SenmlCbor {
    const NAME: &'static str = "senml_cbor";
    type Keys = NoKeys;

    fn compile(_: NoKeys, setup: &mut FormatSetup) -> settings::Result<Self> {
        Ok(SenmlCbor(Naming::of(setup)))
    }
}

impl Format for SenmlCbor {
    fn parser(&self) -> Box<dyn Parser> {
        Box::new(*self)
    }

    fn is_binary(&self) -> bool {
        true
    }

    fn has_own_time(&self) -> bool {
        true
    }

    fn own_id(&self) -> Option<&'static str> {
        (self.0 == Naming::ByBaseName).then_some(BASE_NAME)
    }
}

/// What names the device.
#[derive(Clone, Copy, Default, PartialEq)]
enum Naming {
    #[default]
    ByBaseName,
    /// The base name is then the start of each field's name, as in the paths of LwM2M.
    ByTopic,
}

impl Naming {
    fn of(setup: &FormatSetup) -> Naming {
        if setup.is_named_by_topic { Naming::ByTopic } else { Naming::ByBaseName }
    }
}

/// As seconds this is the year 5138, and as milliseconds 1973.
const MILLISECONDS_FROM: f64 = 1e11;
const BASE_NAME: &str = "bn";
/// A time below this many seconds is relative to the time of arrival.
const ABSOLUTE_FROM: f64 = (1 << 28) as f64;
const VERSION: f64 = 10.0;

/// A label's name in JSON, and its number in CBOR.
type Label = (&'static str, &'static str);

/// The base fields, which hold for the records that follow.
#[derive(Default)]
struct Base {
    name: Rc<str>,
    unit: String,
    time: f64,
    value: Option<Number>,
    sum: Option<Number>,
}

/// One value, with the base fields applied.
struct Resolved {
    device: Rc<str>,
    time: f64,
    name: String,
    value: Option<Value>,
}

/// The labels of one record, with their values.
struct SenmlRecord(Vec<(String, Scalar)>);

impl SenmlRecord {
    fn get(&self, (name, number): Label) -> Option<&Scalar> {
        let find = |label: &str| self.0.iter().rfind(|(other, _)| other == label).map(|(_, value)| value);
        find(name).or_else(|| find(number)).filter(|value| !matches!(value, Scalar::Null))
    }

    fn number(&self, label: Label) -> Result<Option<Number>, String> {
        match self.get(label) {
            None => Ok(None),
            Some(Scalar::Value(value @ (Value::Integer(_) | Value::Float(_) | Value::Digits(_)))) => Ok(value.number()),
            Some(_) => Err(format!("not SenML: `{}` is no number", label.0)),
        }
    }

    fn text(&self, label: Label) -> Result<Option<&str>, String> {
        match self.get(label) {
            None => Ok(None),
            Some(Scalar::Value(Value::Text(text))) => Ok(Some(text)),
            Some(_) => Err(format!("not SenML: `{}` is no text", label.0)),
        }
    }

    /// The record's `v`, `vs` or `vb`. The inner value is absent for a number too large for a float, or a nested `vb`.
    fn value(&self, base: Option<Number>) -> Result<Option<Option<Value>>, String> {
        let number = self.number(("v", "2"))?.map(|number| add_base(number, base));
        let text = self.text(("vs", "3"))?.map(|text| Some(Value::Text(text.into())));
        let truth = self
            .get(("vb", "4"))
            .map(|truth| if let Scalar::Value(truth) = truth { Some(truth.clone()) } else { None });
        Ok(number.or(text).or(truth))
    }
}

fn add_base(number: Number, base: Option<Number>) -> Option<Value> {
    let Some(base) = base else { return Some(number.into()) };
    match (base.to_integer(), number.to_integer()) {
        (Some(base), Some(integer)) => Some(Number::from_integer(base + integer).into()),
        _ => Number::from_float(tidy(base.to_float() + number.to_float())).map(Value::from),
    }
}

/// The values of a pack. Its records are resolved one at a time, since a parsed record is far larger than its text.
#[derive(Default)]
struct Pack {
    naming: Naming,
    base: Base,
    values: Vec<Resolved>,
}

impl Pack {
    fn add(&mut self, record: &SenmlRecord) -> Result<(), String> {
        if let Some((label, _)) = record.0.iter().find(|(label, _)| label.ends_with('_')) {
            return Err(format!("the SenML label `{label:.40}` must be understood, and is unknown"));
        }
        if record.number(("bver", "-1"))?.is_some_and(|version| version.to_float() > VERSION) {
            return Err("its version of SenML is newer than 10".into());
        }
        let base = &mut self.base;
        if let Some(name) = record.text((BASE_NAME, "-2"))? {
            base.name = name.into();
        }
        base.time = record.number(("bt", "-3"))?.map_or(base.time, Number::to_float);
        base.value = record.number(("bv", "-5"))?.or(base.value);
        base.sum = record.number(("bs", "-6"))?.or(base.sum);

        if let Some(unit) = record.text(("bu", "-4"))? {
            base.unit = format!("{unit:.300}");
        }
        let own_name = record.text(("n", "0"))?.filter(|name| !name.is_empty());
        let name = own_name.or(record.text(("u", "1"))?).unwrap_or(&base.unit);
        let (device, name) = match self.naming {
            Naming::ByBaseName => (base.name.clone(), name.to_owned()),
            Naming::ByTopic => (Rc::default(), format!("{:.300}{name}", base.name)),
        };
        let name = if name.is_empty() { BARE_FIELD.into() } else { name };
        let time = base.time + record.number(("t", "6"))?.map_or(0.0, Number::to_float);
        if time >= MILLISECONDS_FROM {
            return Err("its time looks like milliseconds, and SenML's times are in seconds".into());
        }
        if let Some(value) = record.value(base.value)? {
            self.values.push(Resolved { device: device.clone(), time, name: name.clone(), value });
        }
        if let Some(sum) = record.number(("s", "5"))? {
            self.values.push(Resolved { device, time, name: format!("{name}.sum"), value: add_base(sum, base.sum) });
        }
        Ok(())
    }

    fn emit(self, payload: Option<&str>, fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        if self.values.is_empty() {
            return Err("no number or boolean in it".into());
        }
        let is_timed = self.values.iter().any(|value| value.time != 0.0);
        let mut values = self.values.into_iter().peekable();
        while let Some(first) = values.next() {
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
            fields.push_value(&first.name, first.value);

            let is_same_reading = |next: &Resolved, fields: &Fields| {
                next.device == first.device && next.time == first.time && !fields.own_names().contains(&next.name)
            };
            while let Some(next) = values.next_if(|next| is_same_reading(next, fields)) {
                fields.push_value(&next.name, next.value);
            }
            if !each(payload, Ok(fields)) {
                break;
            }
        }
        Ok(())
    }
}

/// The outer error is a syntax error. The inner error says why a well-formed item is not SenML.
impl<'de> TakeItem<'de> for Pack {
    type Output = Result<Pack, String>;

    fn value(self, _: Option<Value>) -> Self::Output {
        Err(NOT_AN_ARRAY.into())
    }

    fn array<A: SeqAccess<'de>>(mut self, mut records: A) -> Result<Self::Output, A::Error> {
        let mut number = 0;
        while let Some(record) = records.next_element_seed(Item(SenmlRecord(Vec::new())))? {
            number += 1;
            let record = record.ok_or_else(|| format!("not a SenML pack: its record {number} is no object"));
            if let Err(reason) = record.and_then(|record| self.add(&record)) {
                return IgnoredAny.visit_seq(records).map(|_| Err(reason));
            }
        }
        Ok(Ok(self))
    }

    fn map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Output, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Err(NOT_AN_ARRAY.into()))
    }
}

const NOT_AN_ARRAY: &str = "not a SenML pack: it is no array of records";

impl<'de> TakeItem<'de> for SenmlRecord {
    type Output = Option<SenmlRecord>;

    fn value(self, _: Option<Value>) -> Self::Output {
        None
    }

    fn array<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Output, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| None)
    }

    fn map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self::Output, A::Error> {
        let mut label = String::new();
        while next_key(&mut entries, &mut label)? {
            self.0.push((std::mem::take(&mut label), entries.next_value()?));
        }
        Ok(Some(self))
    }
}

impl Parser for SenmlJson {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let Some(text) = text_of(payload)? else { return Ok(()) };
        let mut reader = serde_json::Deserializer::from_str(text);
        let syntax_error = |error: serde_json::Error| format!("not a SenML pack: {:.200}", error.to_string());
        let pack = Item(Pack { naming: self.0, ..Pack::default() }).deserialize(&mut reader).map_err(syntax_error)?;
        reader.end().map_err(syntax_error)?;
        pack?.emit(Some(text), fields, each)
    }
}

impl Parser for SenmlCbor {
    fn parse(&mut self, payload: &[u8], fields: &mut Fields, each: &mut Each) -> Result<(), String> {
        let pack = read_cbor(payload, Pack { naming: self.0, ..Pack::default() })?;
        pack?.emit(None, fields, each)
    }
}

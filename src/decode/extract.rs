//! Turns parsed fields into a reading: whose it is, when it was taken, and which fields are its values.

use std::fmt::Write;
use std::rc::Rc;

use hashbrown::HashSet;

use super::fields::{Fields, is_missing, number};
use super::format::{BARE_FIELD, Format};
use super::topic::TopicFilter;
use super::{Arrival, Decoding, Marker};
use crate::expression::Operand;
use crate::limits;
use crate::reading::{Field, FieldName, Reading, Stamp};
use crate::template::Template;
use crate::time::{EventTime, Span};

const INTERNED_NAMES: usize = 4096;
/// From here on a float no longer tells neighbouring whole numbers apart.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

/// All that a template may name.
pub(super) struct Scope<'a> {
    pub topic: Option<(&'a str, &'a TopicFilter)>,
    pub fields: &'a Fields,
    pub arrival: Arrival,
}

impl<'a> Scope<'a> {
    fn variable(&self, name: &str) -> Option<&'a str> {
        self.topic.and_then(|(topic, filter)| filter.variable(name, topic)).or_else(|| self.fields.get(name))
    }

    /// What a name stands for in an expression. Fields go by the names that they have as values, too.
    fn operand(&self, decoding: &Decoding, name: &str) -> Operand<'a> {
        let is_renamed = |template: &Template| {
            let mut own = String::new();
            template.fill(&mut own, |name| self.variable(name)).is_ok() && own == name
        };
        let text = self.variable(name).or_else(|| match (&decoding.values, &decoding.format) {
            (Some(object), _) => self.fields.get(&format!("{object}.{name}")),
            (_, Format::Value { field: Some(template) }) if is_renamed(template) => self.fields.get(BARE_FIELD),
            _ => None,
        });
        match (text, name, self.fields.place) {
            (None, "index", Some((number, _))) | (None, "count", Some((_, number))) => {
                Operand::from_number(Some(number as f64))
            }
            _ => Operand::written(text),
        }
    }

    fn fill(&self, template: &Template, what: &str, out: &mut String) -> Result<(), String> {
        template
            .fill(out, |name| self.variable(name).filter(|value| !value.is_empty()))
            .map_err(|name| format!("no {what}: `{name}` is neither in the topic nor in the payload"))
    }
}

pub(super) enum Extracted {
    Reading,
    Filtered,
    /// The reading was filtered out, and what it says is complete remains.
    FilteredMarker,
}

#[derive(Default)]
pub(super) struct Extractor {
    pub reading: Reading,
    /// A marker that claims more than the reading's own time follows the reading by itself.
    pub marker_ahead: Option<Stamp>,
    names: HashSet<FieldName>,
    scratch: String,
}

impl Extractor {
    pub(super) fn compute(&mut self, decoding: &Decoding, topic: Option<(&str, &TopicFilter)>, fields: &mut Fields) {
        for (name, expression) in &decoding.computed {
            let scope = Scope { topic, fields, arrival: Arrival::InFile { after: Stamp::Arrival } };
            self.scratch.clear();
            match expression.evaluate(|name| scope.operand(decoding, name)) {
                Operand { text: Some(text), .. } => self.scratch.push_str(text),
                Operand { number: Some(number), .. } => _ = write!(self.scratch, "{number}"),
                _ => {}
            }
            fields.push_computed(name, &self.scratch);
        }
    }

    pub(super) fn extract(&mut self, decoding: &Decoding, scope: &Scope) -> Result<Extracted, String> {
        let identified = self.device(decoding, scope);
        let id = identified.is_ok().then_some(self.reading.device.as_str());
        let operand = |name: &str| if name == "device" { Operand::written(id) } else { scope.operand(decoding, name) };
        if decoding.filter.as_ref().is_some_and(|filter| filter.evaluate(operand).truth() != Some(true)) {
            self.reading.fields.clear();
            let is_marker = decoding.marker.is_some() && identified.and_then(|()| self.place(decoding, scope)).is_ok();
            return Ok(if is_marker { Extracted::FilteredMarker } else { Extracted::Filtered });
        }
        identified?;
        self.values(decoding, scope)?;
        self.place(decoding, scope).map(|()| Extracted::Reading)
    }

    /// Finds all but the id and the values.
    fn place(&mut self, decoding: &Decoding, scope: &Scope) -> Result<(), String> {
        self.time(decoding, scope)?;
        if self.reading.is_marker() && self.reading.complete.is_none() {
            return Err(match &decoding.values {
                Some(path) => format!("no number or boolean at `{path}`"),
                None => "no number or boolean in it".into(),
            });
        }
        self.reading.sequence = match &decoding.sequence {
            Some(name) => scope.variable(name).and_then(|text| text.trim_ascii().parse().ok()),
            None => None,
        };
        self.reading.labels.clear();
        for name in &decoding.labels {
            if let Some(value) =
                scope.variable(name).or_else(|| scope.operand(decoding, name).text).filter(|value| !value.is_empty())
            {
                self.reading.labels.push((name.clone(), value.into()));
            }
        }
        Ok(())
    }

    fn device(&mut self, decoding: &Decoding, scope: &Scope) -> Result<(), String> {
        let device = &mut self.reading.device;
        device.clear();
        match &decoding.device {
            Some(template) => scope.fill(template, "device id", device)?,
            None => {
                let topic = scope.topic.map(|(topic, _)| topic);
                device.push_str(scope.variable("device").or(topic).unwrap_or(&decoding.source));
            }
        }
        match device.len() {
            0 => Err("the device id is empty".into()),
            1..=limits::NAME_BYTES => Ok(()),
            _ => Err(format!("the device id is over {} bytes long", limits::NAME_BYTES)),
        }
    }

    fn values(&mut self, decoding: &Decoding, scope: &Scope) -> Result<(), String> {
        let Extractor { reading, names, scratch, .. } = self;
        reading.fields.clear();
        let mut renamed = None;
        if let Format::Value { field: Some(template) } = &decoding.format {
            scratch.clear();
            scope.fill(template, "field name", scratch)?;
            if scratch.len() > limits::NAME_BYTES {
                return Err(format!("the field's name is over {} bytes long", limits::NAME_BYTES));
            }
            renamed = Some(scratch.as_str());
        }
        let parsed = scope.fields.iter().filter(|(path, _)| !decoding.reserves(path)).filter_map(|(path, text)| {
            let name = match &decoding.values {
                Some(object) => path.strip_prefix(object.as_str())?.strip_prefix('.')?,
                None => renamed.unwrap_or(path),
            };
            decoding.computed.iter().all(|(computed, _)| computed != name && computed != path).then_some((name, text))
        });
        let computed = scope.fields.computed().filter(|(name, _)| !decoding.reserves(name) && !name.starts_with('_'));
        let computed = computed.map(|(name, text)| (renamed.filter(|_| name == BARE_FIELD).unwrap_or(name), text));
        for (name, text) in parsed.chain(computed) {
            let number = number(text);
            let needs_text = number.is_none_or(|number| number.abs() >= EXACT_BELOW) && !is_missing(text);
            let text = (needs_text && decoding.texts.include(name)).then(|| text.into());
            if number.is_some() || text.is_some() {
                reading.fields.push(Field { name: intern(names, name), number, text });
            }
        }
        // Of two fields with one name, the later counts.
        reading.fields.reverse();
        reading.fields.sort_by(|a, b| a.name.cmp(&b.name));
        reading.fields.dedup_by(|a, b| a.name == b.name);
        if reading.fields.len() > limits::FIELDS {
            return Err(format!("it has more than {} values", limits::FIELDS));
        }
        Ok(())
    }

    fn time(&mut self, decoding: &Decoding, scope: &Scope) -> Result<(), String> {
        let reading = &mut self.reading;
        let own = || stamp(decoding, scope);
        (reading.complete, self.marker_ahead) = (None, None);
        match decoding.marker.as_ref().map_or(Ok(Claim::Nothing), |marker| claim(marker, scope)) {
            Ok(Claim::UpTo(marker)) if reading.is_marker() => {
                (reading.stamp, reading.complete) = (marker, Some(Span::ZERO));
            }
            Ok(Claim::UpTo(marker)) => {
                reading.stamp = own()?;
                match (reading.stamp, marker) {
                    (Stamp::Clock(own), Stamp::Clock(marker)) | (Stamp::Uptime(own), Stamp::Uptime(marker))
                        if marker <= own =>
                    {
                        reading.complete = Some(own - marker);
                    }
                    _ => self.marker_ahead = Some(marker),
                }
            }
            Ok(Claim::UpToOwnTime) => (reading.stamp, reading.complete) = (own()?, Some(Span::ZERO)),
            Err(reason) if reading.is_marker() => return Err(reason),
            // An unreadable marker costs the values beside it nothing.
            Ok(Claim::Nothing) | Err(_) => reading.stamp = own()?,
        }
        Ok(())
    }
}

fn stamp(decoding: &Decoding, scope: &Scope) -> Result<Stamp, String> {
    let stamp = decoding.time.as_ref().map_or(Ok(Stamp::Arrival), |time| time.stamp(scope.fields, scope.arrival))?;
    let Some(offset) = &decoding.offset else { return Ok(stamp) };
    let millis = offset.evaluate(|name| scope.operand(decoding, name)).number;
    let moved = |time: EventTime| {
        let moved = time + Span(millis.ok_or("no time: a field in `time.offset_ms` is missing")?.round() as i64);
        Some(moved).filter(|time| EventTime::PLAUSIBLE.contains(time)).ok_or("`time.offset_ms` is out of range")
    };
    Ok(match stamp {
        Stamp::Clock(time) => Stamp::Clock(moved(time)?),
        Stamp::Uptime(time) => Stamp::Uptime(moved(time)?),
        Stamp::Arrival | Stamp::NeverSet => stamp,
    })
}

/// What a marker field says is complete.
enum Claim {
    Nothing,
    UpToOwnTime,
    UpTo(Stamp),
}

fn claim(marker: &Marker, scope: &Scope) -> Result<Claim, String> {
    let Some(text) = scope.fields.get(&marker.field).filter(|text| !text.is_empty()) else { return Ok(Claim::Nothing) };
    match number(text) {
        Some(0.0) => Ok(Claim::Nothing),
        Some(1.0) => Ok(Claim::UpToOwnTime),
        _ => match marker.read(text, scope.arrival) {
            Ok(Stamp::NeverSet) => Ok(Claim::Nothing),
            Ok(stamp) => Ok(Claim::UpTo(stamp)),
            Err(why) => Err(format!("the marker in field `{}` {why}", marker.field)),
        },
    }
}

fn intern(names: &mut HashSet<FieldName>, name: &str) -> FieldName {
    if let Some(known) = names.get(name) {
        return known.clone();
    }
    if names.len() >= INTERNED_NAMES {
        names.clear();
    }
    let name: FieldName = Rc::from(name);
    names.insert(name.clone());
    name
}

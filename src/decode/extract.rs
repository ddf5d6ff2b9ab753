//! Turns parsed fields into a reading: whose it is, when it was taken, and which fields are its values.

use std::rc::Rc;

use hashbrown::HashSet;

use super::fields::{Fields, number};
use super::format::Format;
use super::topic::TopicFilter;
use super::{Arrival, Decoding, Marker};
use crate::limits;
use crate::reading::{Field, FieldName, Reading, Stamp};
use crate::template::Template;
use crate::time::Span;

const INTERNED_NAMES: usize = 4096;
/// From here on a float no longer tells neighbouring whole numbers apart.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

/// All that a template may name.
pub(super) struct Scope<'a> {
    pub source: &'a str,
    pub topic: Option<(&'a str, &'a TopicFilter)>,
    pub fields: &'a Fields,
    pub arrival: Arrival,
}

impl<'a> Scope<'a> {
    fn variable(&self, name: &str) -> Option<&'a str> {
        self.topic.and_then(|(topic, filter)| filter.variable(name, topic)).or_else(|| self.fields.get(name))
    }

    fn fill(&self, template: &Template, what: &str, out: &mut String) -> Result<(), String> {
        template
            .fill(out, |name| self.variable(name).filter(|value| !value.is_empty()))
            .map_err(|name| format!("no {what}: `{name}` is neither in the topic nor in the payload"))
    }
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
    pub(super) fn extract(&mut self, decoding: &Decoding, scope: &Scope) -> Result<(), String> {
        self.device(decoding, scope)?;
        self.values(decoding, scope)?;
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
            if let Some(value) = scope.variable(name).filter(|value| !value.is_empty()) {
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
                device.push_str(scope.variable("device").or(topic).unwrap_or(scope.source));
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
        for (path, text) in scope.fields.iter().filter(|(path, _)| !decoding.reserves(path)) {
            let name = match &decoding.values {
                Some(object) => path.strip_prefix(object.as_str()).and_then(|rest| rest.strip_prefix('.')),
                None => Some(renamed.unwrap_or(path)),
            };
            let Some(name) = name else { continue };
            let number = number(text);
            let needs_text = number.is_none_or(|number| number.abs() >= EXACT_BELOW) && !is_missing(text);
            let text = (needs_text && decoding.texts.iter().any(|wanted| wanted == name)).then(|| text.into());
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
        let own = || decoding.time.as_ref().map_or(Ok(Stamp::Arrival), |time| time.stamp(scope.fields, scope.arrival));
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

fn is_missing(text: &str) -> bool {
    let word = text.trim_ascii().trim_start_matches(['+', '-']);
    ["", "nan", "inf", "infinity"].iter().any(|missing| word.eq_ignore_ascii_case(missing))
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

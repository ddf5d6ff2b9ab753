//! Turns parsed fields into a reading: whose it is, when it was taken, and which fields are its values.

use std::sync::Arc;

use super::layout::Layouts;
use super::scope::Scope;
use super::{Arrival, Marker};
use crate::model::expression::Expression;
use crate::model::limits;
use crate::model::reading::{Field, Reading, Stamp};
use crate::model::time::{EventTime, Span};
use crate::model::value::{Operand, parse_float};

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
    /// The last one that could be read.
    pub last_stamp: Stamp,
    layouts: Layouts,
    scratch: String,
}

impl Extractor {
    pub(super) fn extract(&mut self, scope: &Scope, arrival: Arrival) -> Result<Extracted, String> {
        let (decoding, identified) = (scope.decoding, self.device(scope));
        let id = identified.is_ok().then_some(self.reading.device.as_str());
        let operand = |name: &str| if name == "device" { Operand::written(id) } else { scope.operand(name) };
        if decoding.filter.as_ref().is_some_and(|filter| filter.evaluate(operand).truth() != Some(true)) {
            self.reading.fields.clear();
            self.reading.sequence = sequence(scope).filter(|_| identified.is_ok());
            // The stamp is what tells a repeat of it.
            self.reading.stamp = stamp(scope, arrival).inspect(|own| self.last_stamp = *own).unwrap_or_default();
            let is_marker = decoding.marker.is_some() && identified.and_then(|()| self.place(scope, arrival)).is_ok();
            return Ok(if is_marker { Extracted::FilteredMarker } else { Extracted::Filtered });
        }
        identified?;
        self.values(scope)?;
        self.place(scope, arrival)?;
        Ok(Extracted::Reading)
    }

    /// Finds all but the id and the values.
    fn place(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let decoding = scope.decoding;
        self.time(scope, arrival)?;
        self.last_stamp = self.reading.stamp;
        if self.reading.is_marker() && self.reading.complete.is_none() {
            return Err(match &decoding.values {
                Some(path) => format!("no number or boolean at `{path}`"),
                None => "no number or boolean in it".into(),
            });
        }
        self.reading.sequence = sequence(scope);
        if !decoding.labels.is_empty() {
            self.labels(scope);
        }
        Ok(())
    }

    fn labels(&mut self, scope: &Scope) {
        for name in &scope.decoding.labels {
            if self.reading.label(name).is_some() {
                continue;
            }
            let text =
                scope.variable(name).or_else(|| scope.text(name)).filter(|text| !text.is_empty()).map(String::from);
            let text = text.or_else(|| scope.operand(name).number.map(|number| number.to_string()));
            self.reading.labels.extend(text.map(|text| (name.clone(), text)));
        }
    }

    fn device(&mut self, scope: &Scope) -> Result<(), String> {
        let (device, known) = (&mut self.reading.device, &scope.decoding.known);
        scope.device_id(device)?;
        self.reading.labels.clear();
        if let Some(own) = known.with_id(device) {
            device.clone_from(&own.name);
            self.reading.labels.clone_from(&own.labels);
        } else if let Some(other) = known.named(device) {
            return Err(format!("its id is the `name` of the device `{}`", other.id));
        }
        Ok(())
    }

    fn values(&mut self, scope: &Scope) -> Result<(), String> {
        let decoding = scope.decoding;
        let Extractor { reading, layouts, scratch, .. } = self;
        let mut renamed = None;
        if let Some(template) = decoding.format.bare_name() {
            scratch.clear();
            scope.fill(template, "field name", scratch)?;
            if scratch.len() > limits::NAME_BYTES {
                return Err(format!("the field's name is over {} bytes long", limits::NAME_BYTES));
            }
            renamed = Some(scratch.as_str());
        }
        let mut count = 0;
        for candidate in layouts.candidates(decoding, scope.fields, renamed) {
            // Of two fields with one name, the later counts.
            let is_taken = candidate.is_second_choice
                && reading.fields[..count].last().is_some_and(|last| last.name == candidate.name);
            let Some(raw) = scope.fields.own_value(candidate.index).filter(|_| !is_taken) else { continue };
            let value = match (candidate.may_be_number, candidate.may_be_text) {
                (true, false) => raw.numeric(),
                (true, true) => raw.number_or_text(),
                (false, true) => raw.as_text(),
                (false, false) => None,
            };
            let Some(value) = value else { continue };
            // The last reading mostly had the same field here.
            match reading.fields.get_mut(count) {
                Some(old) if Arc::ptr_eq(&old.name, &candidate.name) => old.value = value,
                _ => {
                    reading.fields.truncate(count);
                    reading.fields.push(Field { name: candidate.name.clone(), value });
                }
            }
            count += 1;
        }
        if count < reading.fields.len() {
            reading.fields.truncate(count);
        }
        if reading.fields.len() > limits::FIELDS {
            return Err(format!("it has more than {} values", limits::FIELDS));
        }
        Ok(())
    }

    fn time(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        (self.reading.complete, self.marker_ahead) = (None, None);
        match &scope.decoding.marker {
            Some(marker) => self.time_with_marker(marker, scope, arrival)?,
            None => self.reading.stamp = stamp(scope, arrival)?,
        }
        Ok(())
    }

    fn time_with_marker(&mut self, marker: &Marker, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let (reading, own) = (&mut self.reading, || stamp(scope, arrival));
        match claim(marker, scope, arrival) {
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

fn sequence(scope: &Scope) -> Option<u64> {
    scope.variable(scope.decoding.sequence.as_ref()?)?.trim_ascii().parse().ok()
}

fn stamp(scope: &Scope, arrival: Arrival) -> Result<Stamp, String> {
    let Some(time) = &scope.decoding.time else { return Ok(Stamp::Arrival) };
    let mut stamp = time.stamp(scope.fields, arrival)?;
    if let Some(offset) = &scope.decoding.offset {
        stamp = shifted(stamp, offset, scope)?;
    }
    Ok(stamp)
}

fn shifted(stamp: Stamp, offset: &Expression, scope: &Scope) -> Result<Stamp, String> {
    let millis = offset.evaluate(|name| scope.operand(name)).float();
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

fn claim(marker: &Marker, scope: &Scope, arrival: Arrival) -> Result<Claim, String> {
    let Some(text) = scope.fields.get(&marker.field).filter(|text| !text.is_empty()) else { return Ok(Claim::Nothing) };
    match parse_float(text) {
        Some(0.0) => Ok(Claim::Nothing),
        Some(1.0) => Ok(Claim::UpToOwnTime),
        _ => match marker.read(text, arrival) {
            Ok(Stamp::NeverSet) => Ok(Claim::Nothing),
            Ok(stamp) => Ok(Claim::UpTo(stamp)),
            Err(why) => Err(format!("the marker in field `{}` {why}", marker.field)),
        },
    }
}

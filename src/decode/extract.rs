//! Turns parsed fields into a reading: whose it is, when it was taken, and which fields are its values.

use super::fields::{is_missing, number};
use super::format::Format;
use super::layout::Layouts;
use super::scope::Scope;
use super::{Arrival, Marker};
use crate::expression::Operand;
use crate::limits;
use crate::reading::{Field, Reading, Stamp, by_name};
use crate::time::{EventTime, Span};

/// From here on a float no longer tells neighbouring whole numbers apart.
const EXACT_BELOW: f64 = (1u64 << 53) as f64;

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
            let is_marker = decoding.marker.is_some() && identified.and_then(|()| self.place(scope, arrival)).is_ok();
            return Ok(if is_marker { Extracted::FilteredMarker } else { Extracted::Filtered });
        }
        identified?;
        self.values(scope)?;
        self.place(scope, arrival).map(|()| Extracted::Reading)
    }

    /// Finds all but the id and the values.
    fn place(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let decoding = scope.decoding;
        self.time(scope, arrival)?;
        if self.reading.is_marker() && self.reading.complete.is_none() {
            return Err(match &decoding.values {
                Some(path) => format!("no number or boolean at `{path}`"),
                None => "no number or boolean in it".into(),
            });
        }
        self.reading.sequence = sequence(scope);
        for name in &decoding.labels {
            if self.reading.label(name).is_some() {
                continue;
            }
            let text =
                scope.variable(name).or_else(|| scope.text(name)).filter(|text| !text.is_empty()).map(String::from);
            let text = text.or_else(|| scope.operand(name).number.map(|number| number.to_string()));
            self.reading.labels.extend(text.map(|text| (name.clone(), text)));
        }
        Ok(())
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
        for candidate in layouts.candidates(decoding, scope.fields, renamed) {
            // Of two fields with one name, the later counts.
            if reading.fields.last().is_some_and(|last| by_name(&last.name, &candidate.name).is_eq()) {
                continue;
            }
            let text = scope.fields.own_text(candidate.place);
            let number = if candidate.may_be_number { number(text) } else { None };
            let needs_text =
                candidate.may_be_text && number.is_none_or(|number| number.abs() >= EXACT_BELOW) && !is_missing(text);
            if number.is_some() || needs_text {
                reading.fields.push(Field {
                    name: candidate.name.clone(),
                    number,
                    text: needs_text.then(|| text.into()),
                });
            }
        }
        if reading.fields.len() > limits::FIELDS {
            return Err(format!("it has more than {} values", limits::FIELDS));
        }
        Ok(())
    }

    fn time(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let (reading, decoding) = (&mut self.reading, scope.decoding);
        let own = || stamp(scope, arrival);
        (reading.complete, self.marker_ahead) = (None, None);
        match decoding.marker.as_ref().map_or(Ok(Claim::Nothing), |marker| claim(marker, scope, arrival)) {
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
    let decoding = scope.decoding;
    let stamp = decoding.time.as_ref().map_or(Ok(Stamp::Arrival), |time| time.stamp(scope.fields, arrival))?;
    let Some(offset) = &decoding.offset else { return Ok(stamp) };
    let millis = offset.evaluate(|name| scope.operand(name)).number;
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
    match number(text) {
        Some(0.0) => Ok(Claim::Nothing),
        Some(1.0) => Ok(Claim::UpToOwnTime),
        _ => match marker.read(text, arrival) {
            Ok(Stamp::NeverSet) => Ok(Claim::Nothing),
            Ok(stamp) => Ok(Claim::UpTo(stamp)),
            Err(why) => Err(format!("the marker in field `{}` {why}", marker.field)),
        },
    }
}

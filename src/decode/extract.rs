//! Turns parsed fields into a reading: its device, its stamp and its values.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::layout::Layouts;
use super::scope::Scope;
use super::stamp::{RepeatedHour, TimeField};
use super::watch::flaw_of;
use super::{Arrival, Marker};
use crate::model::expression::Expression;
use crate::model::limits;
use crate::model::reading::{Field, FieldName, Reading, Stamp};
use crate::model::time::{EventTime, Span, Wall};
use crate::model::value::{Value, parse_float};

pub(super) enum Extracted {
    Reading,
    Filtered,
    /// The reading's values were filtered out, but its marker still applies.
    FilteredMarker,
}

#[derive(Default)]
pub(super) struct Extractor {
    pub reading: Reading,
    /// A marker later than the reading's stamp, or of another kind. It is emitted separately, after the reading.
    pub marker_ahead: Option<Stamp>,
    /// The most recent stamp that could be parsed.
    pub last_stamp: Stamp,
    /// The index and the name of each field that has text with a digit where a rule wants a number.
    pub texts: Vec<(usize, FieldName)>,
    repeated_hour: RepeatedHour,
    layouts: Layouts,
    scratch: String,
}

impl Extractor {
    pub(super) fn extract(&mut self, scope: &Scope, arrival: Arrival) -> Result<Extracted, String> {
        self.texts.clear();
        let identified = self.read_device(scope);
        if let Some(filter) = &scope.decoding.filter {
            let has_device = identified.is_ok();
            let device = has_device.then_some(self.reading.device.as_str());
            let operand = |name: &str| scope.operand_of_device(name, device);
            if filter.evaluate(operand).truth() != Some(true) {
                return Ok(self.extract_filtered(scope, arrival, has_device));
            }
        }
        identified?;
        self.read_values(scope)?;
        self.read_metadata(scope, arrival)?;
        Ok(Extracted::Reading)
    }

    /// Extracts what still matters of a reading that `where` has filtered out: its sequence number, stamp and marker.
    fn extract_filtered(&mut self, scope: &Scope, arrival: Arrival, has_device: bool) -> Extracted {
        self.reading.fields.clear();
        self.reading.sequence = if has_device { sequence(scope) } else { None };
        // Deduplication needs the stamp to recognise a repeat of this reading.
        match stamp(scope, arrival) {
            Ok(stamp) => {
                self.reading.stamp = stamp;
                self.last_stamp = stamp;
            }
            Err(_) => self.reading.stamp = Stamp::default(),
        }
        if scope.decoding.marker.is_none() || !has_device {
            return Extracted::Filtered;
        }
        match self.read_metadata(scope, arrival) {
            Ok(()) => Extracted::FilteredMarker,
            Err(_) => Extracted::Filtered,
        }
    }

    fn place_in_repeated_hour(&mut self, scope: &Scope, zone: &TimeZone, arrival: Arrival) {
        let (Stamp::Clock(time), Arrival::At(now)) = (self.reading.stamp, arrival) else { return };
        if self.reading.is_marker() || !RepeatedHour::is_near(zone, time) {
            return;
        }
        let nearest_to = |near: EventTime| match stamp(scope, Arrival::At(Wall(near.0))) {
            Ok(Stamp::Clock(time)) => time,
            _ => time,
        };
        self.reading.stamp =
            Stamp::Clock(self.repeated_hour.resolve(&self.reading.device, now.as_event_time(), nearest_to));
    }

    /// Reads the stamp, marker, sequence number and labels. Fails if the reading has neither values nor a marker.
    #[inline(always)]
    fn read_metadata(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let decoding = scope.decoding;
        self.read_time(scope, arrival)?;
        if let Some(TimeField { zone: Some(zone), .. }) = &decoding.uses.time {
            self.place_in_repeated_hour(scope, zone, arrival);
        }
        self.last_stamp = self.reading.stamp;
        if self.reading.is_marker() && self.reading.complete.is_none() {
            return Err(why_no_value(scope));
        }
        self.reading.sequence = sequence(scope);
        if !decoding.labels.is_empty() {
            self.read_labels(scope);
        }
        Ok(())
    }

    fn read_labels(&mut self, scope: &Scope) {
        for name in &scope.decoding.labels {
            if self.reading.label(name).is_some() {
                continue;
            }
            if **name == *"device" && scope.decoding.known.is_renamed(&self.reading.device) {
                self.reading.labels.push((name.clone(), self.reading.device.clone()));
                continue;
            }
            let written = scope.variable(name).or_else(|| scope.text(name));
            if let Some(text) = written
                && !text.is_empty()
            {
                self.reading.labels.push((name.clone(), text.into()));
            } else if let Some(number) = scope.operand(name).number {
                self.reading.labels.push((name.clone(), number.to_string()));
            }
        }
    }

    fn read_device(&mut self, scope: &Scope) -> Result<(), String> {
        let device = &mut self.reading.device;
        let known = &scope.decoding.known;
        scope.device_id(device)?;
        self.reading.labels.clear();
        if let Some(configured) = known.with_id(device) {
            device.clone_from(&configured.name);
            self.reading.labels.clone_from(&configured.labels);
        } else if let Some(other) = known.named(device) {
            return Err(format!("its id is the `name` of the device `{}`", other.id));
        }
        Ok(())
    }

    fn read_values(&mut self, scope: &Scope) -> Result<(), String> {
        let decoding = scope.decoding;
        let Extractor { reading, texts, layouts, scratch, .. } = self;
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
            // Of two fields with one name, the later one wins.
            let is_taken = candidate.is_second_choice
                && reading.fields[..count].last().is_some_and(|last| last.name == candidate.name);
            if is_taken {
                continue;
            }
            let Some(raw) = scope.fields.own_value(candidate.index) else { continue };
            // The usual reading has a number where the last reading had the same field.
            if candidate.may_be_number
                && let Some(old) = reading.fields.get_mut(count)
                && Arc::ptr_eq(&old.name, &candidate.name)
                && raw.overwrite_number(&mut old.value)
            {
                count += 1;
                continue;
            }
            let value = match (candidate.may_be_number, candidate.may_be_text) {
                (true, false) => raw.numeric(),
                (true, true) => raw.number_or_text(),
                (false, true) => raw.as_text(),
                (false, false) => None,
            };
            if matches!(value, None | Some(Value::Text(_))) && candidate.is_wanted_as_number && raw.is_text_with_digit()
            {
                texts.push((candidate.index, candidate.name.clone()));
            }
            let Some(value) = value else { continue };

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

    #[inline(always)]
    fn read_time(&mut self, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        self.reading.complete = None;
        self.marker_ahead = None;
        match &scope.decoding.marker {
            Some(marker) => self.read_time_with_marker(marker, scope, arrival)?,
            None => self.reading.stamp = stamp(scope, arrival)?,
        }
        Ok(())
    }

    fn read_time_with_marker(&mut self, marker: &Marker, scope: &Scope, arrival: Arrival) -> Result<(), String> {
        let reading = &mut self.reading;
        match claim(marker, scope, arrival) {
            Ok(Claim::UpTo(claimed)) if reading.is_marker() => {
                reading.stamp = claimed;
                reading.complete = Some(Span::ZERO);
            }
            Ok(Claim::UpTo(claimed)) => {
                reading.stamp = stamp(scope, arrival)?;
                match (reading.stamp, claimed) {
                    (Stamp::Clock(time), Stamp::Clock(up_to)) | (Stamp::Uptime(time), Stamp::Uptime(up_to))
                        if up_to <= time =>
                    {
                        reading.complete = Some(time - up_to);
                    }
                    _ => self.marker_ahead = Some(claimed),
                }
            }
            Ok(Claim::UpToReading) => {
                reading.stamp = stamp(scope, arrival)?;
                reading.complete = Some(Span::ZERO);
            }
            Err(reason) if reading.is_marker() => return Err(reason),
            // A reading that has values is kept even if its marker is unreadable.
            Ok(Claim::Nothing) | Err(_) => reading.stamp = stamp(scope, arrival)?,
        }
        Ok(())
    }
}

#[inline(always)]
fn sequence(scope: &Scope) -> Option<u64> {
    let field = scope.decoding.sequence.as_ref()?;
    scope.variable(field)?.trim_ascii().parse().ok()
}

#[inline(always)]
fn stamp(scope: &Scope, arrival: Arrival) -> Result<Stamp, String> {
    let Some(time) = &scope.decoding.time else { return Ok(Stamp::Arrival) };
    match &scope.decoding.offset {
        None => time.stamp(scope.fields, arrival),
        Some(offset) => shifted(time.stamp(scope.fields, arrival)?, offset, scope),
    }
}

/// Names the first text that was meant as a number, if there is one.
#[cold]
fn why_no_value(scope: &Scope) -> String {
    let decoding = scope.decoding;
    let reason = decoding
        .values
        .as_ref()
        .map_or("no number or boolean in it".into(), |path| format!("no number or boolean at `{path}`"));
    let mut texts = scope
        .fields
        .iter()
        .filter(|(path, text)| !decoding.reserves(path) && !decoding.is_text(path) && parse_float(text).is_none());
    match texts.find_map(|(path, text)| Some((path, text, flaw_of(text)?))) {
        Some((path, text, flaw)) => format!("{reason}: `{path}` is the text {text:.40?}. {}", flaw.remedy(path, text)),
        None => reason,
    }
}

fn shifted(stamp: Stamp, offset: &Expression, scope: &Scope) -> Result<Stamp, String> {
    let device = scope.device_name();
    let millis = offset.evaluate(|name| scope.operand_of_device(name, device.as_deref())).float();
    let shift = |time: EventTime| {
        let millis = millis.ok_or("no time: a field in `time.offset_ms` is missing")?;
        let shifted = time + Span(millis.round() as i64);
        if EventTime::PLAUSIBLE.contains(&shifted) { Ok(shifted) } else { Err("`time.offset_ms` is out of range") }
    };
    Ok(match stamp {
        Stamp::Clock(time) => Stamp::Clock(shift(time)?),
        Stamp::Uptime(time) => Stamp::Uptime(shift(time)?),
        Stamp::Arrival | Stamp::NeverSet => stamp,
    })
}

/// The time up to which a marker field says that the device has sent everything.
enum Claim {
    Nothing,
    UpToReading,
    UpTo(Stamp),
}

fn claim(marker: &Marker, scope: &Scope, arrival: Arrival) -> Result<Claim, String> {
    let Some(text) = scope.fields.get(&marker.field).filter(|text| !text.is_empty()) else { return Ok(Claim::Nothing) };
    match parse_float(text) {
        Some(0.0) => Ok(Claim::Nothing),
        Some(1.0) => Ok(Claim::UpToReading),
        _ => match marker.read(text, arrival) {
            Ok(Stamp::NeverSet) => Ok(Claim::Nothing),
            Ok(stamp) => Ok(Claim::UpTo(stamp)),
            Err(why) => Err(format!("the marker in field `{}` {why}", marker.field)),
        },
    }
}

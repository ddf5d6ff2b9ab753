//! The `deadband` function: forwards the fields that have moved since they were last forwarded.

pub(super) mod schema;
mod settings;

use schema::{Band, FORWARDED, Forwarded};
use serde_json::{Map, Value};

use super::schema::Position;
use super::{Call, Collection, Function, Outcome, Sample, Slot, reaches};
use crate::model::reading::{Field, Reading};
use crate::model::{limits, value};

pub(super) use schema::Deadband;

impl Band {
    /// Whether `value` has left the band around `last`. A value that is not a number leaves it with any change.
    fn is_exceeded(self, last: &Value, value: &Value) -> bool {
        let number = |json: &Value| if json.is_string() { None } else { value::Value::from_json(json)?.number() };
        let (Some(last), Some(value)) = (number(last), number(value)) else { return last != value };
        let min_distance = match self {
            Band::AnyChange => 0.0,
            Band::Amount(amount) => amount,
            Band::Percent(percent) => last.to_float().abs() * percent / 100.0,
        };
        // Integers have no rounding to allow for.
        let is_exact = value.to_integer().is_some() && last.to_integer().is_some();
        let scale = if is_exact { 0.0 } else { value.to_float().abs().max(last.to_float().abs()) };
        value != last && reaches(value.minus(last).abs(), min_distance, scale)
    }
}

impl Deadband {
    fn watches(&self, field: &Field) -> bool {
        match &self.fields {
            Some(names) => names.iter().any(|name| **name == *field.name),
            None => field.number().is_some(),
        }
    }

    /// Whether to forward `value`, given the field's last forwarded value, which is no later.
    fn is_due(&self, position: Position, value: &Value, (last_position, last_value): &Forwarded) -> bool {
        if position.is_new_epoch_since(*last_position) {
            return true;
        }
        let is_overdue = self.every.is_some_and(|every| position.time() - last_position.time() >= every);
        is_overdue || self.band.is_exceeded(last_value, value)
    }
}

impl Function for Deadband {
    fn takes(&self, reading: &Reading) -> bool {
        reading.fields.iter().any(|field| self.watches(field))
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        if sample.is_overtaken_in_group(call)? {
            call.count_as_late();
            return Ok(());
        }
        let position = sample.position();
        let mut moved = Map::new();
        for field in &sample.reading.fields {
            if !self.watches(field) {
                continue;
            }
            let slot = Slot::Entry(FORWARDED, &field.name);
            let value = field.to_json();
            let last = call.load::<Forwarded>(slot)?;
            if let Some(last @ (last_position, _)) = &last {
                if position.is_behind(*last_position) {
                    call.count_as_late();
                    continue;
                }
                if !self.is_due(position, &value, last) {
                    continue;
                }
            }
            let state = serde_json::to_value((position, &value))?;
            // A device that makes up its field names must not fill the disk.
            let is_new_field = last.is_none();
            if is_new_field && !call.has_room_for(&state) && call.count(Collection::Map(FORWARDED))? >= limits::FIELDS {
                call.clear(Collection::Map(FORWARDED))?;
            }
            call.set(slot, state, None)?;
            moved.insert(field.name.to_string(), value);
        }
        if moved.is_empty() { Ok(()) } else { call.emit(moved.into()) }
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }
}

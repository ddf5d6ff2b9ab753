//! The `deadband` function: forwards the fields that have moved since they were last forwarded.

pub(super) mod schema;
mod settings;

use schema::{Band, FORWARDED, Forwarded};
use serde_json::{Map, Value};

use super::{Call, Collection, Function, Outcome, Sample, Slot, reaches};
use crate::model::reading::{Field, Reading};
use crate::model::{limits, value};

pub(super) use schema::Deadband;

impl Band {
    fn is_left(self, last: &Value, value: &Value) -> bool {
        let number = |json| value::Value::from_json(json)?.number();
        let Some((last, value)) = number(last).zip(number(value)) else { return last != value };
        let least = match self {
            Band::AnyChange => 0.0,
            Band::Amount(amount) => amount,
            Band::Percent(percent) => last.to_float().abs() * percent / 100.0,
        };
        // Integers have no rounding to allow for.
        let is_exact = value.to_integer().and(last.to_integer()).is_some();
        let scale = if is_exact { 0.0 } else { value.to_float().abs().max(last.to_float().abs()) };
        value != last && reaches(value.minus(last).abs(), least, scale)
    }
}

impl Deadband {
    fn watches(&self, field: &Field) -> bool {
        self.fields.as_ref().map_or(field.number().is_some(), |names| names.iter().any(|name| **name == *field.name))
    }
}

impl Function for Deadband {
    fn takes(&self, reading: &Reading) -> bool {
        reading.fields.iter().any(|field| self.watches(field))
    }

    fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        if sample.is_overtaken_in_group(call)? {
            return Ok(());
        }
        let (position, mut moved) = (sample.position(), Map::new());
        for field in &sample.reading.fields {
            if !self.watches(field) {
                continue;
            }
            let (slot, value) = (Slot::Entry(FORWARDED, &field.name), field.to_json());
            let known = call.load::<Forwarded>(slot)?;
            let is_new = known.is_none();
            let is_due = known.is_none_or(|(then, last)| {
                let is_overdue = self.every.is_some_and(|every| position.2 - then.2 >= every);
                position.is_after_a_break(then)
                    || !position.is_behind(then) && (is_overdue || self.band.is_left(&last, &value))
            });
            if is_due {
                // A device that makes up its field names must not fill the disk.
                let state = serde_json::to_value((position, &value))?;
                if is_new && !call.has_room_for(&state) && call.count(Collection::Map(FORWARDED))? >= limits::FIELDS {
                    call.clear(Collection::Map(FORWARDED))?;
                }
                call.set(slot, state, None)?;
                moved.insert(field.name.to_string(), value);
            }
        }
        if moved.is_empty() { Ok(()) } else { call.emit(moved.into()) }
    }

    fn on_revision(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
        self.on_reading(call, sample)
    }
}

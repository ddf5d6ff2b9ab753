//! The `deadband` function: forwards the fields that have moved since they were last forwarded.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::sample::Position;
use super::{Call, Collection, Function, Outcome, Sample, Slot, reaches};
use crate::model::limits;
use crate::model::reading::{Field, Reading};
use crate::model::time::Span;

const FORWARDED: &str = "forwarded";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Deadband {
    /// Absent for every number and boolean.
    pub fields: Option<Vec<String>>,
    pub band: Band,
    pub every: Option<Span>,
}

/// How far a value must move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Band {
    #[default]
    AnyChange,
    Amount(f64),
    /// Of the value that was last forwarded.
    Percent(f64),
}

impl Band {
    fn is_left(self, last: &Value, value: &Value) -> bool {
        let Some((last, value)) = last.as_f64().zip(value.as_f64()) else { return last != value };
        let least = match self {
            Band::AnyChange => 0.0,
            Band::Amount(amount) => amount,
            Band::Percent(percent) => last.abs() * percent / 100.0,
        };
        value != last && reaches((value - last).abs(), least, value.abs().max(last.abs()))
    }
}

impl Deadband {
    fn watches(&self, field: &Field) -> bool {
        self.fields.as_ref().map_or(field.number.is_some(), |names| names.iter().any(|name| **name == *field.name))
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
            let known = call.load::<(Position, Value)>(slot)?;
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

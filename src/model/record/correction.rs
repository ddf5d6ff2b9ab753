//! Moves records to their true times once the gateway's clock is set.
//!
//! Nothing is rewritten in place. A record keeps its mark, and the correction is applied each time the record is
//! read, so a repeat has the same content and a large backlog costs no writes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::{Unsynced, UnsyncedPeriod};
use crate::model::time::{EventTime, Span};
use crate::storage::Result;

/// How far off the clock turned out to be in one stretch of doubt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Correction {
    pub unsynced_period: UnsyncedPeriod,
    pub step: Span,
    /// Records before this one may have left the gateway, so they stay as they are.
    pub from: u64,
    /// So may these, which were sent ahead of their turn.
    pub except: Vec<u64>,
}

/// The record as it leaves the gateway: moved and without its mark, if `find` has a correction that covers it.
pub fn correct(
    json: String,
    mark: Option<Unsynced>,
    find: impl Fn(UnsyncedPeriod) -> Result<Option<Correction>>,
) -> Result<String> {
    let Some(mark) = mark else { return Ok(json) };
    let covers = |correction: &Correction| mark.first >= correction.from && !correction.except.contains(&mark.first);
    let Some(correction) = find(mark.unsynced_period)?.filter(covers) else { return Ok(json) };
    let at_step = mark.made_in.map(find).transpose()?.flatten().map_or(Span::ZERO, |then| then.step);
    Ok(correction.apply(&json, at_step)?)
}

impl Correction {
    fn apply(&self, json: &str, at_step: Span) -> serde_json::Result<String> {
        let mut record: BTreeMap<String, Box<RawValue>> = serde_json::from_str(json)?;
        record.remove("unsynced");
        for (name, value) in &mut record {
            let time = || serde_json::from_str::<EventTime>(value.get());
            *value = match name.as_str() {
                "at" => to_raw_value(&(time()? + at_step))?,
                "time" | "start" | "end" => to_raw_value(&(time()? + self.step))?,
                "replaces" => {
                    let bounds: Vec<[EventTime; 2]> = serde_json::from_str(value.get())?;
                    to_raw_value(&bounds.iter().map(|pair| pair.map(|time| time + self.step)).collect::<Vec<_>>())?
                }
                "data" => to_raw_value(&self.move_readings(serde_json::from_str(value.get())?))?,
                // The engine's epochs are even, so a moved window can't land on one that stayed.
                "epoch" if self.step != Span::ZERO => to_raw_value(&(time()?.0 | 1))?,
                _ => continue,
            };
        }
        serde_json::to_string(&record)
    }

    /// Those of a batch or a snapshot.
    fn move_readings(&self, mut data: Value) -> Value {
        let readings = data.get_mut("readings").and_then(Value::as_array_mut).into_iter().flatten();
        let unmarked =
            readings.filter_map(Value::as_object_mut).filter_map(|item| item.remove("unsynced").map(|_| item));
        for (name, value) in unmarked.flatten() {
            if let ("time" | "start" | "end", Some(time)) = (name.as_str(), value.as_i64()) {
                *value = (EventTime(time) + self.step).0.into();
            }
        }
        data
    }
}

//! The checks of a source's times.

use super::Watch;
use crate::decode::TimeFormat;
use crate::decode::scope::Scope;
use crate::decode::stamp::date_in_any_unit;
use crate::model::reading::{Field, Reading, Stamp};
use crate::model::time::{Span, Wall};

const TIME_WORDS: [&str; 7] = ["ts", "time", "timestamp", "epoch", "unixtime", "date", "datetime"];

/// Whether a number is the present time in some unit, or is any date and has the name of one.
fn looks_like_a_stamp(field: &Field, arrival: Option<Wall>) -> bool {
    let Some(time) = field.number().and_then(date_in_any_unit) else { return false };
    let last_word = field.name.rsplit(['.', '_']).next().unwrap_or_default();
    arrival.is_some_and(|now| (time - now.as_event_time()).abs() < Span::DAY)
        || TIME_WORDS.iter().any(|word| last_word.eq_ignore_ascii_case(word))
}

fn is_time_of_day(text: &str) -> bool {
    text.parse::<jiff::civil::Time>().is_ok() && text.get(..3).is_some_and(|start| start.contains(':'))
}

impl Watch {
    pub(super) fn check_averaged_stamps(&mut self, scope: &Scope, reading: &Reading, arrival: Option<Wall>) {
        let decoding = scope.decoding;
        for field in &reading.fields {
            let name = &*field.name;
            if !looks_like_a_stamp(field, arrival) || !decoding.uses.averaged.include(name) {
                continue;
            }
            self.report("averaged_stamp", name, arrival, || {
                let path = decoding.values.as_ref().map_or(name.into(), |object| format!("{object}.{name}"));
                let remedy = match decoding.time {
                    None => format!("If it is the reading's time, set time = {{ field = {path:?} }}. Otherwise list"),
                    Some(_) => "List".into(),
                };
                format!("`{name}` looks like a timestamp, and a window averages it. {remedy} it under `text`, or give the window `fields`")
            });
        }
    }

    /// Follows one device for a while. An upload could have the wrong pace once, but hardly twice.
    pub(super) fn check_uptime_unit(&mut self, scope: &Scope, reading: &Reading, arrival: Option<Wall>) {
        let (Stamp::Uptime(uptime), Some(now), Some(time)) = (reading.stamp, arrival, &scope.decoding.uses.time) else {
            return;
        };
        let mut is_fast = false;
        if let Some((device, before, then, was_fast)) = &self.last_uptime {
            let waited = now - *then;
            let min_wait = if *device == reading.device { Span::seconds(2) } else { Span::HOUR };
            if waited < min_wait {
                return;
            }
            is_fast = *device == reading.device && (waited * 800..waited * 1250).contains(&(uptime - *before));
            if is_fast && *was_fast {
                self.report("wrong_unit", &time.field, arrival, || {
format!("the counter in `{}` of {:?} runs a thousand times faster than time, so its unit looks wrong, and its readings are placed at their arrival. For milliseconds, set `time.format` to \"uptime_ms\"", time.field, reading.device)
});
            }
        }
        self.last_uptime = Some((reading.device.clone(), uptime, now, is_fast));
    }

    /// A pattern that has only a date may be meant so. It is reported once a device shows that it has more to tell.
    pub(super) fn check_time_of_day(&mut self, scope: &Scope, reading: &Reading, arrival: Option<Wall>) {
        let Some(time) = &scope.decoding.uses.time else { return };
        let Some(text) = scope.fields.get(&time.field).filter(|text| time.lacks_time_of_day(text)) else { return };
        let dated = (reading.device.clone(), text.to_owned());
        let is_repeated = self.last_date.replace(dated.clone()) == Some(dated);
        let has_time_apart = scope.fields.iter().any(|(_, text)| is_time_of_day(text));
        if time.format == TimeFormat::Auto || is_repeated || has_time_apart {
            self.report("date_only", &time.field, arrival, || {
                format!(
                    "the stamps in `{}` are dates without a time of day, such as {text:?}, so all readings of a day are placed at midnight. Name a field that has both in `time`, or remove `time` to stamp readings as they arrive. For one reading a day, give the date's pattern in `time.format`",
                    time.field
                )
            });
        }
    }
}

//! A record as a line for people to read.

use jiff::tz::TimeZone;
use serde_json::Value;

use crate::model::record::{Body, Pane, Record};
use crate::model::time::{EventTime, Span};
use crate::util::escape;

/// The skews worth showing. A smaller skew may well be delay, and a larger skew means an uptime counter or an unset
/// clock.
const NOTABLE_SKEW_MS: std::ops::Range<i64> = 2000..365 * 86_400_000;

/// A time within this much of its record is shown without its date.
const RECENT: Span = Span(6 * Span::HOUR.0);

pub(crate) fn line(record: &Record, zone: &TimeZone) -> String {
    let local = |time: EventTime, pattern: &str| {
        let time = jiff::Timestamp::from_millisecond(time.0).map(|time| zone.to_datetime(time));
        time.unwrap_or_default().strftime(pattern).to_string()
    };
    let moment =
        |time: EventTime| local(time, if (record.at.as_event_time() - time).abs() < RECENT { "%T" } else { "%F %T" });
    let stretch = |start: EventTime, end: EventTime| {
        if end - start < RECENT {
            format!("{}-{}", moment(start), local(end, "%T"))
        } else {
            format!("{} to {}", local(start, "%F %T"), local(end, "%F %T"))
        }
    };
    let (rule, mut key) = record.body.address();
    let (when, what) = match &record.body {
        Body::Window(window) => (stretch(window.start, window.end), describe(&window.fields.to_json())),
        Body::Row(row) => {
            let what = if row.deleted { "withdrawn".into() } else { describe(&row.data.to_json()) };
            (stretch(row.start, row.end), what)
        }
        Body::Event(output) | Body::Data(output) | Body::Health(output) => {
            (moment(output.time), describe(&output.data))
        }
        Body::Late { reading, .. } | Body::Outlier(reading) | Body::Reading(reading) => {
            let fields = reading.fields.iter().map(|field| (&*field.name, field.to_json()));
            (local(reading.time, "%F %T"), describe(&fields.collect()))
        }
        Body::Rejected(rejection) => {
            key = record.body.key().or(rejection.topic.as_deref()).unwrap_or("-");
            (
                local(record.at.as_event_time(), "%F %T"),
                format!("{}: {}", rejection.reason, Value::from(rejection.payload.as_str())),
            )
        }
    };
    let notes = notes(record);
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
    escape::for_terminal(&format!("{:<8} {rule:<10} {key:<12} {when:<19}  {what}{notes}", record.body.kind()))
}

/// What is unusual about a record.
fn notes(record: &Record) -> Vec<String> {
    let mut notes = Vec::new();
    match record.body.version().map(|window| window.pane) {
        None | Some(Pane::OnTime) => {}
        Some(Pane::Early) => notes.push("early".into()),
        Some(Pane::Idle) => notes.push("idle".into()),
        Some(Pane::Late) => notes.push("late".into()),
    }
    if let Body::Window(window) = &record.body
        && let Some(skew) = window.skew_ms.filter(|skew| NOTABLE_SKEW_MS.contains(&skew.abs().0))
    {
        let seconds = jiff::SignedDuration::from_secs((skew.abs().0 + 500) / 1000);
        notes.push(format!("clock {seconds:#} {}", if skew < Span::ZERO { "behind" } else { "ahead" }));
    }
    if record.corrected {
        notes.push("corrected".into());
    }
    if record.unsynced {
        notes.push("unsynced".into());
    }
    notes
}

pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                format!("{name}{}{}", if value.is_object() { ": " } else { "=" }, describe(value))
            };
            fields.iter().map(field).collect::<Vec<_>>().join(" ")
        }
        Value::String(text) => text.clone(),
        Value::Number(number)
            if let Some(float) = number
                .as_f64()
                .filter(|float| number.is_f64() && (*float == 0.0 || (0.1..1e12).contains(&float.abs()))) =>
        {
            ((float * 1000.0).round() / 1000.0).to_string()
        }
        other => other.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::model::record::{Window, WindowFields};
    use crate::model::time::Wall;

    #[test]
    fn a_window_shows_its_date_unless_it_is_short_and_recent() {
        let when = |start_hour: i64, end_hour: i64| {
            let window = Window {
                rule: "w".into(),
                source: None,
                key: "a".into(),
                epoch: 0,
                start: EventTime(start_hour * 3_600_000),
                end: EventTime(end_hour * 3_600_000),
                pane: Pane::OnTime,
                revision: 0,
                replaces: Vec::new(),
                fields: WindowFields::default(),
                skew_ms: None,
            };
            let (at, body) = (Wall(48 * 3_600_000), Body::Window(window));
            let record = Record { sequence: 1, at, corrected: false, unsynced: false, labels: Vec::new(), body };
            Vec::from_iter(line(&record, &TimeZone::UTC).split_whitespace().skip(3)).join(" ")
        };
        assert_eq!(when(47, 48), "23:00:00-00:00:00");
        assert_eq!(when(12, 13), "1970-01-01 12:00:00-13:00:00");
        assert_eq!(when(24, 48), "1970-01-02 00:00:00 to 1970-01-03 00:00:00");
    }
}

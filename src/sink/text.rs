//! A record as a line for people to read.

use jiff::tz::TimeZone;
use serde_json::Value;

use crate::gateway::Parcel;

/// A smaller skew is delay as likely as not, and a larger one belongs to an uptime counter or a clock never set.
const NOTABLE_SKEW_MS: std::ops::Range<i64> = 2000..365 * 86_400_000;

pub(super) fn line(parcel: &Parcel, zone: &TimeZone) -> String {
    let record: Value = serde_json::from_slice(&parcel.json).unwrap_or_default();
    let time = |name: &str| {
        let time = record[name].as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        time.map(|time| zone.to_datetime(time)).unwrap_or_default()
    };
    let (when, what) = match parcel.kind.as_str() {
        "window" => (format!("{}-{}", time("start").strftime("%T"), time("end").strftime("%T")), &record["fields"]),
        "event" | "data" => (time("time").strftime("%T").to_string(), &record["data"]),
        _ => (time("time").strftime("%F %T").to_string(), &record["fields"]),
    };
    let mut notes = Vec::from_iter(record["pane"].as_str().filter(|pane| *pane != "on_time").map(String::from));
    if let Some(skew) = record["skew_ms"].as_i64().filter(|skew| NOTABLE_SKEW_MS.contains(&skew.saturating_abs())) {
        let seconds = jiff::SignedDuration::from_secs((skew as f64 / 1000.0).abs().round() as i64);
        notes.push(format!("clock {seconds:#} {}", if skew < 0 { "behind" } else { "ahead" }));
    }
    notes.extend(["corrected", "unsynced"].into_iter().filter(|mark| record[mark] == true).map(String::from));
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
    let line =
        format!("{:<7} {:<10} {:<12} {when:<17}  {}{notes}", parcel.kind, parcel.rule, parcel.key, describe(what));
    // A device's name must not drive the terminal.
    line.replace(char::is_control, "\u{FFFD}")
}

fn describe(value: &Value) -> String {
    match value {
        Value::Object(fields) => {
            let field = |(name, value): (&String, &Value)| {
                format!("{name}{}{}", if value.is_object() { ": " } else { "=" }, describe(value))
            };
            fields.iter().map(field).collect::<Vec<_>>().join(" ")
        }
        Value::String(text) => text.clone(),
        Value::Number(number)
            if let Some(float) =
                number.as_f64().filter(|float| number.is_f64() && (0.1..1e12).contains(&float.abs())) =>
        {
            ((float * 1000.0).round() / 1000.0).to_string()
        }
        other => other.to_string(),
    }
}

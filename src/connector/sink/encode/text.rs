//! A record as a line for people to read.

use jiff::tz::TimeZone;
use serde_json::Value;

use crate::util::readable::harmless;

/// A smaller skew is delay as likely as not, and a larger one belongs to an uptime counter or a clock never set.
const NOTABLE_SKEW_MS: std::ops::Range<i64> = 2000..365 * 86_400_000;

pub(crate) fn line(json: &[u8], zone: &TimeZone) -> String {
    let record: Value = serde_json::from_slice(json).unwrap_or_default();
    let text = |names: &[&str]| names.iter().find_map(|name| record[name].as_str()).unwrap_or("-");
    let (kind, rule, key) = (text(&["type"]), text(&["rule", "source"]), text(&["key", "device", "topic"]));
    let why = Value::from(format!("{}: {}", text(&["reason"]), record["payload"]));
    let time = |name: &str| {
        let time = record[name].as_i64().and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        time.map(|time| zone.to_datetime(time)).unwrap_or_default()
    };
    let (when, what) = match kind {
        "rejected" => (time("at").strftime("%F %T").to_string(), &why),
        "window" => (format!("{}-{}", time("start").strftime("%T"), time("end").strftime("%T")), &record["fields"]),
        "event" | "data" | "health" => (time("time").strftime("%T").to_string(), &record["data"]),
        _ => (time("time").strftime("%F %T").to_string(), &record["fields"]),
    };
    let mut notes = Vec::from_iter(record["pane"].as_str().filter(|pane| *pane != "on_time").map(String::from));
    if let Some(skew) = record["skew_ms"].as_i64().filter(|skew| NOTABLE_SKEW_MS.contains(&skew.saturating_abs())) {
        let seconds = jiff::SignedDuration::from_secs((skew as f64 / 1000.0).abs().round() as i64);
        notes.push(format!("clock {seconds:#} {}", if skew < 0 { "behind" } else { "ahead" }));
    }
    notes.extend(["corrected", "unsynced"].into_iter().filter(|mark| record[mark] == true).map(String::from));
    let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
    harmless(&format!("{kind:<8} {rule:<10} {key:<12} {when:<19}  {}{notes}", describe(what)))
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
            if let Some(float) =
                number.as_f64().filter(|float| number.is_f64() && (0.1..1e12).contains(&float.abs())) =>
        {
            ((float * 1000.0).round() / 1000.0).to_string()
        }
        other => other.to_string(),
    }
}

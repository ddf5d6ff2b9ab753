//! Reads records as an upstream store would.
#![allow(dead_code, reason = "each test program uses its own part")]

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// 2026-01-01T00:00:00Z
pub const T0: i64 = 1_767_225_600_000;

pub fn int(value: &Value) -> i64 {
    value.as_i64().unwrap_or_else(|| panic!("{value} is no integer"))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

pub fn of_type<'a>(records: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    records.iter().filter(move |record| record["type"] == kind)
}

/// The highest revision of each window that no other replaces, by rule, key and start.
pub fn final_windows(records: &[Value]) -> Vec<&Value> {
    let mut windows = latest_revisions(records, "window");
    windows.retain(|window| window["fields"].as_object().is_some_and(|fields| !fields.is_empty()));
    windows
}

/// Likewise for the rows that have not been withdrawn.
pub fn final_rows(records: &[Value]) -> Vec<&Value> {
    latest_revisions(records, "row").into_iter().filter(|row| row["deleted"] != true).collect()
}

fn latest_revisions<'a>(records: &'a [Value], kind: &'a str) -> Vec<&'a Value> {
    let (mut latest, mut replaced) = (BTreeMap::new(), BTreeSet::new());
    for window in of_type(records, kind) {
        let identity = |start, end| {
            (
                text(&window["rule"]),
                text(&window["key"]),
                int(start),
                int(end),
                int(&window["epoch"]),
                window["source"].to_string(),
            )
        };
        let kept = latest.entry(identity(&window["start"], &window["end"])).or_insert(window);
        assert!(
            std::ptr::eq(*kept, window) || int(&kept["revision"]) < int(&window["revision"]),
            "{window} follows {kept}"
        );
        *kept = window;
        replaced.extend(window["replaces"].as_array().into_iter().flatten().map(|old| identity(&old[0], &old[1])));
    }
    latest.into_iter().filter(|(identity, _)| !replaced.contains(identity)).map(|(_, window)| window).collect()
}

/// The count and sum of a field in one rule's windows, added up under whatever `by` makes of a window.
pub fn totals<K: Ord>(records: &[Value], rule: &str, field: &str, by: impl Fn(&Value) -> K) -> BTreeMap<K, (i64, f64)> {
    let mut totals = BTreeMap::new();
    for window in final_windows(records).into_iter().filter(|window| window["rule"] == rule) {
        let figures = &window["fields"][field];
        if let Some(sum) = figures["sum"].as_f64() {
            let total: &mut (i64, f64) = totals.entry(by(window)).or_default();
            *total = (total.0 + int(&figures["count"]), total.1 + sum);
        }
    }
    totals
}

pub fn total(records: &[Value], rule: &str, field: &str) -> (i64, f64) {
    totals(records, rule, field, |_| ()).get(&()).copied().unwrap_or_default()
}

/// The key and state of each event.
pub fn events(records: &[Value]) -> Vec<String> {
    of_type(records, "event")
        .map(|event| format!("{} {}", text(&event["key"]), text(&event["data"]["state"])))
        .collect()
}

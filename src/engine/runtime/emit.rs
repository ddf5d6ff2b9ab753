//! A function's output: its records, and the reports of its failures.

use serde_json::{Value, json};

use super::Runtime;
use super::context::{Context, InstanceKey};
use crate::function::{Address, Timing};
use crate::model::reading::{Field, Labels};
use crate::model::record::{Body, FunctionOutput, Rejection, Urgency};
use crate::model::time::Span;
use crate::model::{limits, value};
use crate::storage::Result;

/// A function that keeps failing causes an event at most this often.
const REMINDER: Span = Span::HOUR;

/// Turns JSON into fields, and joins nested names with dots. Lists are left out, so that a batch does not become
/// thousands of fields.
fn flatten(value: &Value, path: &str, fields: &mut Vec<Field>) {
    if let Value::Object(inner) = value {
        let dot = if path.is_empty() { "" } else { "." };
        for (name, value) in inner {
            flatten(value, &format!("{path}{dot}{name}"), fields);
        }
    } else if let Some(value) = value::Value::from_json(value)
        && path.len() <= limits::NAME_BYTES
    {
        fields.push(Field { name: path.into(), value });
    }
}

impl Context<'_, '_> {
    pub fn own_address(&self) -> Address {
        let source = self.source().map(|source| source.name.clone());
        Address { function: self.rule.spec.name.clone(), id: self.key().into(), source }
    }

    pub fn forget_after(&self) -> Span {
        if let InstanceKey::Device(handle) = self.instance_key() {
            handle.clock.forget_after
        } else {
            self.rule.forget_after
        }
    }

    /// The device's labels. A key that is not a device has none.
    pub fn labels(&self) -> Labels {
        if let InstanceKey::Device(handle) = self.instance_key() { handle.labels() } else { Labels::new() }
    }

    pub fn emit_data(&mut self, urgency: Urgency, timing: Timing, data: Value) -> Result<()> {
        if self.rule.takes_late && urgency == Urgency::Event && data["state"] == "raised" {
            self.note_alarm(timing.time)?;
        }
        let times = self.rule.time_columns(timing.unsynced_period.is_some());
        if self.has_followers() {
            let mut fields = Vec::new();
            flatten(&data, "", &mut fields);
            self.pass_data(timing, fields, data.clone());
        }
        let Address { function: rule, id: key, source } = self.own_address();
        let output = FunctionOutput { rule, source, key, time: timing.time, data, times };
        let body = if urgency == Urgency::Event { Body::Event(output) } else { Body::Data(output) };
        self.emit_alone(body, timing, self.labels());
        Ok(())
    }
}

impl Runtime<'_> {
    /// Reports a failed call, whose input has had no effect.
    pub fn report_failure(&mut self, address: &Address, reason: String, input: &Value) {
        let now = self.now();
        let reason = Rejection::quote(reason.as_bytes());
        self.counters().total.failed += 1;
        self.meta.failing.retain(|(_, since)| now - *since < REMINDER);
        if !self.meta.failing.iter().any(|(function, _)| *function == address.function) {
            self.meta.failing.push((address.function.clone(), now));
            self.announce(&address.function, json!({ "state": "call_failed", "id": address.id, "reason": reason }));
        }
        let Address { function, id, source } = address.clone();
        let payload = Rejection::quote(input.to_string().as_bytes());
        let rejection =
            Rejection { source, rule: Some(function), key: Some(id), reason, payload, ..Rejection::default() };
        self.emit(Body::Rejected(rejection), Default::default());
    }
}

//! What a function puts out: its records, and the reports of its failures.

use serde_json::{Value, json};

use super::Runtime;
use super::context::{Context, InstanceKey};
use crate::function::{Address, Timing};
use crate::model::reading::{Field, Labels};
use crate::model::record::{Body, FunctionOutput, Rejection, Urgency};
use crate::model::time::Span;
use crate::model::{limits, value};

/// A function that keeps failing gives an event this often.
const REMINDER: Span = Span::HOUR;

/// Nested names are joined with dots. Lists are left out, so that a batch is not taken for thousands of fields.
fn flatten(value: &Value, path: &str, fields: &mut Vec<Field>) {
    if let Value::Object(inner) = value {
        let dot = if path.is_empty() { "" } else { "." };
        for (name, value) in inner {
            flatten(value, &format!("{path}{dot}{name}"), fields);
        }
    } else if let Some(value) = value::Value::from_json(value).filter(|_| path.len() <= limits::NAME_BYTES) {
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

    /// Those of its device.
    pub fn labels(&self) -> Labels {
        if let InstanceKey::Device(handle) = self.instance_key() { handle.labels() } else { Labels::new() }
    }

    pub fn emit_data(&mut self, urgency: Urgency, timing: Timing, data: Value) {
        if self.has_followers() {
            let mut fields = Vec::new();
            flatten(&data, "", &mut fields);
            self.pass(timing, fields, None, Some(data.clone()));
        }
        let Address { function: rule, id: key, source } = self.own_address();
        let note = FunctionOutput { rule, source, key, time: timing.time, data };
        let body = if urgency == Urgency::Event { Body::Event(note) } else { Body::Data(note) };
        self.emit_alone(body, timing, self.labels());
    }
}

impl Runtime<'_> {
    /// A call has failed, and its input has had no effect.
    pub fn report_failure(&mut self, at: &Address, reason: String, input: &Value) {
        let (now, reason) = (self.now(), Rejection::quote(reason.as_bytes()));
        self.counters().total.failed += 1;
        self.meta.failing.retain(|(_, since)| now - *since < REMINDER);
        if !self.meta.failing.iter().any(|(function, _)| *function == at.function) {
            self.meta.failing.push((at.function.clone(), now));
            self.announce(&at.function, json!({ "state": "call_failed", "id": at.id, "reason": reason }));
        }
        let Address { function, id, source } = at.clone();
        let payload = Rejection::quote(input.to_string().as_bytes());
        let rejection =
            Rejection { source, rule: Some(function), key: Some(id), reason, payload, ..Rejection::default() };
        self.emit(Body::Rejected(rejection), Default::default());
    }
}

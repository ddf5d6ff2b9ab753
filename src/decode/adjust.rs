//! Changes parsed fields before they are read: drops the values that mean "no reading", calibrates, and computes.

use super::Decoding;
use super::fields::Fields;
use super::scope::{Route, Scope};
use crate::model::value::{Operand, Value};

pub(super) fn adjust(decoding: &Decoding, route: Route, fields: &mut Fields) {
    if !decoding.missing.is_empty() {
        drop_missing(decoding, fields);
    }
    if decoding.known.is_empty() && decoding.computed.is_empty() {
        return;
    }

    let mut id = String::new();
    let has_id = (Scope { decoding, route, fields }).device_id(&mut id).is_ok();
    let known = decoding.known.with_id(&id).filter(|_| has_id);
    for (name, calibration) in known.iter().flat_map(|device| &device.calibration) {
        if let Some(number) = (Scope { decoding, route, fields }).operand(name).number {
            fields.push_computed(name, calibration.apply(number).map(Value::from));
        }
    }

    let device = Operand::written(has_id.then(|| known.map_or(id.as_str(), |known| &known.name)));
    for (name, expression) in &decoding.computed {
        let scope = Scope { decoding, route, fields };
        let value = match expression.evaluate(|name| if name == "device" { device } else { scope.operand(name) }) {
            Operand { text: Some(text), .. } => Some(Value::Text(text.into())),
            Operand { number, .. } => number.map(Value::from),
        };
        fields.push_computed(name, value);
    }
}

fn drop_missing(decoding: &Decoding, fields: &mut Fields) {
    fields.blank(|name, value| {
        let is_listed = value.number().is_some_and(|number| decoding.missing.contains(&number.to_float()));
        is_listed && !decoding.reserves(name) && !decoding.not_numbers.iter().any(|text_field| text_field == name)
    });
}

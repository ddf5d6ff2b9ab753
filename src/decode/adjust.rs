//! Adjusts parsed fields before extraction: drops the values that mean "no reading", applies calibration, and adds
//! the computed fields.

use super::Decoding;
use super::fields::Fields;
use super::scope::{Route, Scope};
use crate::model::expression::Expression;
use crate::model::value::{Operand, Value};

#[inline]
pub(super) fn adjust(
    decoding: &Decoding,
    route: Route,
    fields: &mut Fields,
    mut on_unknown: impl FnMut(&Scope, &Expression),
) {
    if !decoding.missing.is_empty() {
        drop_missing(decoding, fields);
    }
    if decoding.known.is_empty() && decoding.computed.is_empty() {
        return;
    }

    let mut id = String::new();
    let has_id = (Scope { decoding, route, fields }).device_id(&mut id).is_ok();
    let known = if has_id { decoding.known.with_id(&id) } else { None };
    if let Some(device) = known {
        for (name, calibration) in &device.calibration {
            let scope = Scope { decoding, route, fields };
            if let Some(number) = scope.operand(name).number {
                fields.push_computed(name, calibration.apply(number).map(Value::from));
            }
        }
    }

    let device_name = match known {
        Some(device) => Some(device.name.as_str()),
        None if has_id => Some(id.as_str()),
        None => None,
    };

    for (name, expression) in &decoding.computed {
        let scope = Scope { decoding, route, fields };
        let result = expression.evaluate(|name| scope.operand_of_device(name, device_name));
        if !result.is_known() {
            on_unknown(&scope, expression);
        }
        let value = match result {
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

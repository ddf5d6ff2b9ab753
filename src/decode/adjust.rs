//! Changes parsed fields before they are read: drops the values that mean "no reading", calibrates, and computes.

use super::Decoding;
use super::fields::{Fields, number};
use super::scope::{Route, Scope};
use crate::model::expression::Operand;

pub(super) fn adjust(decoding: &Decoding, route: Route, fields: &mut Fields) {
    if !decoding.missing.is_empty() {
        let is_missing = |text: &str| number(text).is_some_and(|value| decoding.missing.contains(&value));
        fields.blank(|name, text| {
            is_missing(text) && !decoding.reserves(name) && !decoding.not_numbers.iter().any(|own| own == name)
        });
    }
    let mut id = String::new();
    if decoding.known.is_empty() && decoding.computed.is_empty() {
        return;
    }
    let has_id = (Scope { decoding, route, fields }).device_id(&mut id).is_ok();
    let known = decoding.known.with_id(&id).filter(|_| has_id);
    for (name, calibration) in known.iter().flat_map(|device| &device.calibration) {
        if let Some(value) = (Scope { decoding, route, fields }).operand(name).number {
            fields.push_computed(name, &calibration.apply(value).to_string());
        }
    }
    let device = Operand::written(has_id.then(|| known.map_or(id.as_str(), |known| &known.name)));
    for (name, expression) in &decoding.computed {
        let scope = Scope { decoding, route, fields };
        let value = match expression.evaluate(|name| if name == "device" { device } else { scope.operand(name) }) {
            Operand { text: Some(text), .. } => text.into(),
            Operand { number, .. } => number.map(|number| number.to_string()).unwrap_or_default(),
        };
        fields.push_computed(name, &value);
    }
}

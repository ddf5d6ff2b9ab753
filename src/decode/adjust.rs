//! Adjusts parsed fields before extraction: unpacks text, drops the values that mean "no reading", applies calibration,
//! and adds the computed fields.

use super::Decoding;
use super::fields::Fields;
use super::format::{DecimalCommas, flatten_into, plain_number};
use super::raw_value::Written;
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
        if expression.gives_bytes() {
            let bytes = expression.bytes(|name| scope.operand_of_device(name, device_name));
            fields.push_computed(name, bytes.map(|bytes| Value::Bytes(bytes.into())));
            continue;
        }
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

/// Makes fields of the JSON in a string that `values` names, and reads decimal commas.
#[inline]
pub(super) fn unpack(decoding: &Decoding, fields: &mut Fields) -> Result<(), String> {
    if let Some(path) = &decoding.values {
        unpack_json(path, fields)?;
    }
    if decoding.decimal_comma { read_decimal_commas(decoding, fields) } else { Ok(()) }
}

fn unpack_json(path: &str, fields: &mut Fields) -> Result<(), String> {
    let Some(json) = fields.get(path).filter(|text| text.trim_ascii_start().starts_with(['{', '['])).map(String::from)
    else {
        return Ok(());
    };
    flatten_into(path, &json, fields).map_err(|why| format!("the text in `{path}` is {why}"))
}

fn read_decimal_commas(decoding: &Decoding, fields: &mut Fields) -> Result<(), String> {
    let commas = decoding.format.decimal_commas();
    fields.rewrite(|path, text, kind| {
        let may_have_comma = commas == DecimalCommas::Anywhere
            || commas == DecimalCommas::InQuotedText && matches!(kind, Written::Quoted);
        let name =
            decoding.values.as_ref().and_then(|object| path.strip_prefix(object)?.strip_prefix('.')).unwrap_or(path);
        if !may_have_comma || decoding.reserves(path) || decoding.is_text(name) {
            return Ok(None);
        }
        let plain = plain_number(text.trim_ascii(), true)
            .map_err(|why| format!("`{name}` {why}; or else list the field under `text`"))?;
        Ok((plain != text.trim_ascii()).then(|| plain.into_owned()))
    })
}

fn drop_missing(decoding: &Decoding, fields: &mut Fields) {
    fields.blank(|name, value| {
        let is_listed = value.number().is_some_and(|number| decoding.missing.contains(&number.to_float()));
        is_listed && !decoding.reserves(name) && !decoding.is_text(name)
    });
}

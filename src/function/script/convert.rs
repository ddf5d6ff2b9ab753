//! Converts values between a script and the runtime.

use rhai::{Array, Dynamic, Map};
use serde_json::Value;

use crate::function::{Address, Failure, Outcome, Sample};
use crate::model::limits;
use crate::model::time::Span;

pub(super) fn to_script(value: &Value) -> Dynamic {
    match value {
        Value::Null => Dynamic::UNIT,
        Value::Bool(truth) => (*truth).into(),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => integer.into(),
            // A script's integers end at 63 bits, and a float would lose digits.
            None if number.is_u64() => number.to_string().into(),
            None => number.as_f64().unwrap_or_default().into(),
        },
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => items.iter().map(to_script).collect::<Array>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.into(), to_script(value))).collect::<Map>().into()
        }
    }
}

/// Rhai's own conversion would turn a function into its name, and NaN into `null`, without an error.
pub(super) fn from_script(value: &Dynamic) -> Outcome<Value> {
    from_script_at_depth(value, 0, false)
}

/// In a reading, a number that isn't finite is a missing value.
pub(super) fn from_decoder(value: &Dynamic) -> Outcome<Value> {
    from_script_at_depth(value, 0, true)
}

fn from_script_at_depth(value: &Dynamic, depth: usize, is_reading: bool) -> Outcome<Value> {
    if depth > limits::NESTING {
        return Err(Failure(format!("the value is nested more than {} levels deep", limits::NESTING)));
    }
    Ok(if value.is_unit() || is_reading && value.as_float().is_ok_and(|number| !number.is_finite()) {
        Value::Null
    } else if let Ok(truth) = value.as_bool() {
        truth.into()
    } else if let Ok(number) = value.as_int() {
        number.into()
    } else if let Ok(number) = value.as_float() {
        serde_json::Number::from_f64(number)
            .ok_or("the value is not a finite number; was there a division by zero?")?
            .into()
    } else if value.is_string() || value.is_char() {
        value.to_string().into()
    } else if let Ok(items) = value.as_array_ref() {
        items.iter().map(|item| from_script_at_depth(item, depth + 1, is_reading)).collect::<Outcome<_>>()?
    } else if let Ok(fields) = value.as_map_ref() {
        fields
            .iter()
            .map(|(name, field)| Ok((name.as_str(), from_script_at_depth(field, depth + 1, is_reading)?)))
            .collect::<Outcome<_>>()?
    } else {
        return Err("only numbers, text, booleans, (), arrays and maps can be stored or sent".into());
    })
}

/// An integer, or a finite float rounded to an integer. A reading's numbers may be floats, so a float must serve
/// wherever an integer does.
pub(super) fn integer(value: &Dynamic) -> Option<i64> {
    if let Ok(integer) = value.as_int() {
        return Some(integer);
    }
    let float = value.as_float().ok()?;
    float.is_finite().then(|| float.round() as i64)
}

/// An id, a key or a name. 7 and 7.0 are both "7".
pub(super) fn name(value: &Dynamic) -> Outcome<String> {
    match value.as_float() {
        Ok(number) => Ok(number.to_string()),
        Err(_) if value.is_string() || value.is_int() || value.is_char() => Ok(value.to_string()),
        Err(_) if value.is_unit() => Err("an id, key or name is missing: it is ()".into()),
        Err(_) => Err("an id, key or name is text or a number".into()),
    }
}

pub(super) fn duration(value: &Dynamic) -> Outcome<Span> {
    let span = match value.as_immutable_string_ref() {
        Ok(text) => Span::parse(&text),
        Err(_) => integer(value).map(Span),
    };
    span.ok_or_else(|| Failure(format!("{value:?} is no duration; write \"5m\", or a number of milliseconds")))
}

pub(super) fn address(address: &Address) -> Map {
    let parts = [("function", Some(&address.function)), ("id", Some(&address.id)), ("source", address.source.as_ref())];
    parts.into_iter().filter_map(|(name, part)| Some((name.into(), part?.into()))).collect()
}

pub(super) fn address_from(map: &Map) -> Outcome<Address> {
    let part = |key: &str| map.get(key).filter(|part| !part.is_unit()).map(name).transpose();
    match (part("function")?, part("id")?) {
        (Some(function), Some(id)) => Ok(Address { function, id, source: part("source")? }),
        _ => Err("an address is a map with `function` and `id`, and maybe `source`".into()),
    }
}

pub(super) fn sample(sample: &Sample) -> Map {
    let reading = sample.reading;
    let fields = reading.fields.iter().map(|field| (field.name.as_ref().into(), to_script(&field.to_json())));
    let labels = sample.labels.iter().chain(&reading.labels).map(|(name, text)| (name.as_ref().into(), text.into()));
    let mut map = Map::from([
        ("device".into(), reading.device.as_str().into()),
        ("source".into(), sample.source.map_or(Dynamic::UNIT, Into::into)),
        ("time".into(), sample.time().0.into()),
        ("epoch".into(), sample.epoch.into()),
        ("fields".into(), fields.collect::<Map>().into()),
        ("labels".into(), labels.collect::<Map>().into()),
    ]);
    if let Some(window) = sample.window {
        let marks = [("start", window.start.0), ("end", window.end.0), ("revision", window.revision.cast_signed())];
        map.extend(marks.map(|(name, number)| (name.into(), number.into())));
    }
    if let Some(data) = sample.data {
        map.insert("data".into(), to_script(data));
    }
    map
}

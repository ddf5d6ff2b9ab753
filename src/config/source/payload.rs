//! The keys that a source with payloads takes, whatever its format.

use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::decode::{TimeField, TimeFormat};
use crate::model::expression::Expression;
use crate::settings::{ByteSize, Result, Setting, Spanned, Text, error_at, value};

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PayloadKeys {
    /// See [`time`](#time). Default: the format's own time, else the arrival.
    pub(super) time: Option<TimeTable>,
    /// A field that [counts a device's readings](durability.md#sequence-numbers).
    pub(super) sequence: Setting<String>,
    /// The largest message or frame, up to `"8MiB"`. Default: `"1MiB"`.
    max_payload: Setting<Text<ByteSize>>,
    /// MQTT messages are compressed with gzip. `max_payload` limits their content too. Default: `false`.
    pub(super) gzip: Setting<bool>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"ts\" }")]
pub struct TimeTable {
    /// The field with the device's time. Required.
    pub(super) field: Spanned<String>,
    /// How it is [written](sources.md#stamps). Default: `"auto"`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    format: Option<TimeFormat>,
    /// The zone of a time without an offset, such as `"Europe/Berlin"`.
    zone: Setting<Text<TimeZone>>,
    /// An [expression](functions.md#expressions) for milliseconds to add.
    pub(super) offset_ms: Setting<Expression>,
}

impl TimeTable {
    pub(super) fn compile(&self) -> TimeField {
        TimeField {
            field: self.field.get_ref().clone(),
            format: self.format.clone().unwrap_or_default(),
            zone: value(&self.zone),
        }
    }
}

impl PayloadKeys {
    pub(super) fn max_payload(&self) -> Result<usize> {
        match &self.max_payload {
            Some(size) if !(64..=8 << 20).contains(&size.get_ref().0.0) => {
                error_at(size, "this must be from \"64B\" to \"8MiB\"")
            }
            size => Ok(value(size).map_or(1 << 20, |size| size.0 as usize)),
        }
    }
}

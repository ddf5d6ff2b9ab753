//! The keys that a source with payloads takes, whatever its format.

use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use serde::Deserialize;

use crate::decode::{TimeField, TimeFormat};
use crate::model::expression::Expression;
use crate::model::template::Template;
use crate::settings::{ByteSize, FromText, Result, Setting, Spanned, Text, error_at, value};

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
    /// Read `21,5` as 21.5. Default: `false`.
    pub(super) decimal_comma: Option<bool>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, expecting = "a table such as { field = \"ts\" }")]
pub struct TimeTable {
    /// The field with the device's time, or a template of several such as `"{Date} {Time}"`. Required.
    pub(super) field: Spanned<String>,
    /// How it is [written](payloads.md#stamps). Default: `"auto"`.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    format: Option<TimeFormat>,
    /// The zone of a time without an offset, such as `"Europe/Berlin"` or `"+01:00"`.
    zone: Setting<Text<Zone>>,
    /// An [expression](functions.md#expressions) for milliseconds to add.
    pub(super) offset_ms: Setting<Expression>,
}

#[derive(Clone)]
struct Zone(TimeZone);

impl FromText for Zone {
    const EXPECTED: &'static str =
        r#"the name of a time zone, such as "Europe/Berlin" or "UTC", or an offset such as "+01:00""#;

    fn from_text(text: &str) -> Option<Zone> {
        let offset = || strtime::parse("%:z", text).ok()?.offset().map(TimeZone::fixed);
        TimeZone::from_text(text).or_else(offset).map(Zone)
    }
}

impl TimeTable {
    pub(super) fn compile(&self) -> Result<TimeField> {
        let field = self.field.get_ref();
        let template = field.contains('{').then(|| Template::try_from(field.clone())).transpose();
        Ok(TimeField {
            field: field.clone(),
            template: template.or_else(|message| error_at(&self.field, message))?,
            format: self.format.clone().unwrap_or_default(),
            zone: value(&self.zone).map(|zone| zone.0),
        })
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

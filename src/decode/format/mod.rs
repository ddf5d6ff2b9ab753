//! The payload formats: the trait that each implements, and the list of all formats.

mod cbor;
mod csv;
mod influx;
mod json;
mod nested;
mod nmea;
mod pairs;
mod parser;
mod pattern;
mod scalar;
mod senml;
mod spreadsheet;
mod stencil;
mod table;
mod value;

use std::rc::Rc;

use crate::model::template::Template;
#[cfg(test)]
use crate::settings::reference::{Group, group};
use crate::settings::{Result, Table, keys_of};
use crate::util::dyn_eq::DynEq;
use serde::de::DeserializeOwned;

pub(super) use parser::{Each, Parser};
#[cfg(test)]
pub(crate) use table::FormatKey;
pub(crate) use table::{FormatSetup, FormatTable};

/// The field name given to a value that has no name in the payload.
pub(crate) const BARE_FIELD: &str = "value";

/// Every format. The first is the default.
pub(crate) const TYPES: &[FormatType] = &[
    FormatType::of::<json::Json>(),
    FormatType::of::<cbor::Cbor>(),
    FormatType::of::<csv::Csv>(),
    FormatType::of::<value::BareValue>(),
    FormatType::of::<pairs::Pairs>(),
    FormatType::of::<pattern::Pattern>(),
    FormatType::of::<influx::Influx>(),
    FormatType::of::<senml::SenmlJson>(),
    FormatType::of::<senml::SenmlCbor>(),
    FormatType::of::<nmea::Nmea>(),
];

/// A format with its settings.
pub trait Format: DynEq {
    /// Each stream has a parser of its own, which may remember earlier lines.
    fn parser(&self) -> Box<dyn Parser>;

    /// Whether a payload can hold any byte, a line end included.
    fn is_binary(&self) -> bool {
        false
    }

    fn has_own_time(&self) -> bool {
        false
    }

    /// The field that names the device, unless the source says otherwise.
    fn own_id(&self) -> Option<&'static str> {
        None
    }

    /// The format's field names. Absent if the names come from the payload.
    fn fields(&self) -> Option<Vec<&str>> {
        None
    }

    /// The template that names a bare value.
    fn bare_name(&self) -> Option<&Template> {
        None
    }
}

/// How a format's settings are read.
trait FormatSettings: Format + Sized {
    /// The value of `format`.
    const NAME: &'static str;
    /// The keys of a `[[source]]` table that go with this format.
    type Keys: Keys;

    fn compile(keys: Self::Keys, setup: &mut FormatSetup) -> Result<Self>;
}

#[cfg(not(test))]
trait Keys: DeserializeOwned {}
#[cfg(not(test))]
impl<T: DeserializeOwned> Keys for T {}

/// The tests make the configuration reference from the keys' schema.
#[cfg(test)]
trait Keys: DeserializeOwned + schemars::JsonSchema {}
#[cfg(test)]
impl<T: DeserializeOwned + schemars::JsonSchema> Keys for T {}

/// The keys of a format that has none.
#[derive(serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct NoKeys {}

/// A [`FormatSettings`] without its Rust type.
pub(crate) struct FormatType {
    pub name: &'static str,
    keys: fn() -> &'static [&'static str],
    compile: fn(&mut Table, &mut FormatSetup) -> Result<Rc<dyn Format>>,
    #[cfg(test)]
    pub reference: fn() -> Group,
}

impl FormatType {
    const fn of<F: FormatSettings>() -> FormatType {
        FormatType {
            name: F::NAME,
            keys: keys_of::<F::Keys>,
            compile: |table, setup| Ok(Rc::new(F::compile(table.take()?, setup)?)),
            #[cfg(test)]
            reference: group::<F::Keys>,
        }
    }
}

/// The format of a source that supplies typed values in place of payloads. A capture stores those values as JSON.
pub(crate) fn typed_format() -> Rc<dyn Format> {
    Rc::new(json::Json::default())
}

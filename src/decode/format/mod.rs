//! The payload formats: the trait that each implements, and the list of all formats.

mod bytes;
mod cbor;
mod cbor_json;
mod csv;
mod csv_row;
mod dsmr;
mod influx;
mod json;
mod nested;
mod nmea;
mod pairs;
mod parser;
mod pattern;
mod scalar;
mod script;
mod senml;
mod shaped;
mod sparkplug;
mod spreadsheet;
mod stencil;
mod table;
mod value;
mod ve_direct;

use std::rc::Rc;

use super::Framing;
use crate::model::template::Template;
#[cfg(test)]
use crate::settings::reference::{Group, group};
use crate::settings::{Result, Table, keys_of};
use crate::util::dyn_eq::DynEq;
use serde::de::DeserializeOwned;

pub(super) use json::flatten_into;
pub(super) use parser::{Each, News, Parser, Recollection};
pub(crate) use script::DecoderScript;
pub(super) use spreadsheet::plain_number;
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
    FormatType::of::<dsmr::Dsmr>(),
    FormatType::of::<ve_direct::VeDirect>(),
    FormatType::of::<sparkplug::Sparkplug>(),
    FormatType::of::<bytes::RawBytes>(),
    FormatType::of::<script::Script>(),
];

/// A format with its settings.
pub trait Format: DynEq {
    /// Each stream has a parser of its own, which may remember earlier lines.
    fn parser(&self) -> Box<dyn Parser>;

    /// Whether a payload can hold any byte, a line end included.
    fn is_binary(&self) -> bool {
        false
    }

    /// Whether a payload may be other than text, though a stream of them may still be cut into lines.
    fn reads_any_bytes(&self) -> bool {
        self.is_binary()
    }

    /// How a stream of the format is cut, if the format itself says that.
    fn own_framing(&self) -> Option<Framing> {
        None
    }

    /// Whether a payload may rightly give no reading. It is then counted as ignored.
    fn may_ignore(&self) -> bool {
        false
    }

    /// Whether the parser needs [`Parser::recall`] before each message.
    fn has_memory(&self) -> bool {
        false
    }

    /// Which of a parser's texts may have a decimal comma.
    fn decimal_commas(&self) -> DecimalCommas {
        DecimalCommas::InQuotedText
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

#[derive(Clone, Copy, PartialEq)]
pub enum DecimalCommas {
    /// The format has numbers of its own, which have a point.
    InQuotedText,
    Anywhere,
    /// The parser deals with them.
    Nowhere,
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

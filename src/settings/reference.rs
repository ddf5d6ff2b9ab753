//! How a type of source, sink, format or function describes its keys, for the configuration reference and the schema.
//!
//! A key's doc comment is its description. It ends in "Required." or in "Default: …", if the key has either.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::ReplaceBoolSchemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::{Finite, Spanned, Text, keys_of};

/// The keys of one struct.
#[derive(Clone)]
pub(crate) struct Group {
    pub keys: &'static [&'static str],
    pub schema: serde_json::Value,
}

pub(crate) fn group<T: JsonSchema + DeserializeOwned>() -> Group {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(ReplaceBoolSchemas::default());
    Group { keys: keys_of::<T>(), schema: settings.into_generator().into_root_schema_for::<T>().into() }
}

/// Keys under one heading of the reference. Types that share keys give the same heading.
#[derive(Clone)]
pub(crate) struct Section {
    pub heading: &'static str,
    /// The types that take these keys; empty for a nested table. If a type has two forms, its name is followed by a
    /// space and the key that tells the forms apart, as in `tcp listen`.
    pub types: Vec<&'static str>,
    pub groups: Vec<Group>,
}

pub(crate) fn section(heading: &'static str, types: &[&'static str], groups: impl Into<Vec<Group>>) -> Section {
    Section { heading, types: types.into(), groups: groups.into() }
}

pub(crate) fn inner_table<T: JsonSchema + DeserializeOwned>(heading: &'static str) -> Section {
    section(heading, &[], [group::<T>()])
}

/// Gives each type the schema of the type that it is written as in TOML.
macro_rules! written_as {
    ($(impl$(<$generic:ident $(: $bound:ident)?>)? for $target:ty => $form:ty;)*) => {$(
        impl$(<$generic $(: $bound)?>)? JsonSchema for $target {
            fn schema_name() -> Cow<'static, str> {
                <$form>::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                <$form>::json_schema(generator)
            }
        }
    )*};
}

written_as! {
    impl<T: JsonSchema> for Spanned<T> => T;
    impl<T> for Text<T> => String;
    impl for Finite => f64;
    impl for crate::model::template::Template => String;
    impl for crate::model::expression::Expression => String;
}

//! Makes `docs/configuration.md` and `config/schema.json` from the settings' types, and tests that both are current.
//! After a change, run `UPDATE_REFERENCE=1 cargo test --lib reference`.
//!
//! A key's doc comment ends in "Required." or in "Default: …", if it has either.

use std::borrow::Cow;
use std::fmt::Write;

use schemars::generate::SchemaSettings;
use schemars::transform::ReplaceBoolSchemas;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{DeserializeOwned, Error, Visitor, value};
use serde_json::{Map, Value, json};

use super::broker::BrokerKeys;
use super::source::{clock, decoding, format, modbus, mqtt, stream};
use super::{device, function, gateway, rule, sink, window};
use crate::settings::{Finite, Spanned, Text, tls};

macro_rules! written_as {
    ($(impl$(<$generic:ident $(: $bound:ident)?>)? for $own:ty => $form:ty;)*) => {$(
        impl$(<$generic $(: $bound)?>)? JsonSchema for $own {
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
    impl for crate::decode::TopicFilter => String;
    impl for crate::aggregate::Aggregate => String;
}

/// Finds the keys of a struct, in its order.
struct Keys<'a>(&'a mut &'static [&'static str]);

impl<'de> serde::Deserializer<'de> for Keys<'_> {
    type Error = value::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        *self.0 = keys;
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(Error::custom("only the keys are wanted"))
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Keys that belong together.
#[derive(Clone)]
struct Group {
    keys: &'static [&'static str],
    schema: Value,
}

fn group<T: JsonSchema + DeserializeOwned>() -> Group {
    let mut keys: &[&str] = &[];
    _ = T::deserialize(Keys(&mut keys));
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(ReplaceBoolSchemas::default());
    Group { keys, schema: settings.into_generator().into_root_schema_for::<T>().into() }
}

/// The page has each part once, under its heading. The schema has it in each of its types.
struct Section {
    heading: &'static str,
    /// A type that comes in two forms has the key that tells them apart after a space.
    types: &'static [&'static str],
    groups: Vec<Group>,
}

fn part<const N: usize>(heading: &'static str, types: &'static [&'static str], groups: [Group; N]) -> Section {
    Section { heading, types, groups: groups.into() }
}

const SOURCES: &[&str] = &["mqtt", "mqtt_listener", "serial", "tcp url", "tcp listen", "modbus path", "modbus url"];
const WINDOWS: &[&str] = &["tumbling", "sliding", "session"];
const FUNCTIONS: &[&str] = &["silence", "threshold", "deadband", "batch", "snapshot", "script"];
const SINKS: &[&str] = &["mqtt", "http", "file", "stdout"];

/// Each list of tables, the page that explains it, and its parts. The first part is for all of its types.
fn lists() -> [(&'static str, &'static str, Vec<Section>); 4] {
    let sources = vec![
        part("", SOURCES, [group::<decoding::DecodingKeys>()]),
        part("Payloads", SOURCES.split_at(5).0, [group::<format::FormatKeys>()]),
        part("Topics", &["mqtt", "mqtt_listener"], [group::<mqtt::TopicKeys>()]),
        part("The broker of a source", &["mqtt"], [group::<BrokerKeys>(), group::<mqtt::SubscriberKeys>()]),
        part("Listening", &["mqtt_listener", "tcp listen"], [group::<tls::ListenKeys>()]),
        part("Users", &["mqtt_listener"], [group::<mqtt::ListenerKeys>()]),
        part("A serial port", &["serial", "modbus path"], [group::<stream::PortKeys>()]),
        part("A TCP connection", &["tcp url", "modbus url"], [group::<stream::RemoteKeys>()]),
        part("Frames", &["serial", "tcp url", "tcp listen"], [group::<stream::StreamKeys>()]),
        part("Polling", &["modbus path", "modbus url"], [group::<modbus::ModbusKeys>()]),
    ];
    let windows = vec![
        part("", WINDOWS, [group::<rule::InputKeys>(), group::<window::WindowKeys>()]),
        part("On a grid", &["tumbling", "sliding"], [group::<window::GridKeys>()]),
        part("`sliding`", &["sliding"], [group::<window::SlidingKeys>()]),
        part("`session`", &["session"], [group::<window::SessionKeys>()]),
    ];
    let functions = vec![
        part("", FUNCTIONS, [group::<rule::InputKeys>(), group::<function::FunctionKeys>()]),
        part("`silence`", &["silence"], [group::<function::SilenceKeys>()]),
        part("`threshold`", &["threshold"], [group::<function::ThresholdKeys>()]),
        part("`deadband`", &["deadband"], [group::<function::DeadbandKeys>()]),
        part("A `batch` function", &["batch"], [group::<function::BatchKeys>()]),
        part("`snapshot`", &["snapshot"], [group::<function::SnapshotKeys>()]),
        part("`script`", &["script"], [group::<function::ScriptKeys>(), group::<function::ParamsKey>()]),
    ];
    let sinks = vec![
        part("", SINKS, [group::<sink::SinkKeys>()]),
        part("`mqtt`", &["mqtt"], [group::<BrokerKeys>(), group::<sink::MqttKeys>()]),
        part("`http`", &["http"], [group::<sink::HttpKeys>()]),
        part("`file`", &["file"], [group::<sink::FileKeys>()]),
        part("`stdout`", &["stdout"], [group::<sink::StdoutKeys>()]),
    ];
    [
        ("source", "sources.md", sources),
        ("window", "windows.md", windows),
        ("function", "functions.md", functions),
        ("sink", "sinks.md", sinks),
    ]
}

/// The tables that have no `type`.
fn plain_tables() -> [(&'static str, Group); 3] {
    [
        ("[gateway]", group::<gateway::GatewayTable>()),
        ("[status]", group::<super::status::StatusTable>()),
        ("[[device]]", group::<device::DeviceTable>()),
    ]
}

fn inner_tables() -> [(&'static str, Group); 7] {
    [
        ("`time`", group::<format::TimeTable>()),
        ("`clock`", group::<clock::ClockTable>()),
        ("`[[source.user]]`", group::<mqtt::UserTable>()),
        ("`[[source.register]]`", group::<modbus::RegisterKeys>()),
        ("`batch`", group::<sink::BatchTable>()),
        ("TLS of a client", group::<tls::ClientTlsTable>()),
        ("TLS of a listener", group::<tls::ServerTlsTable>()),
    ]
}

fn groups_of<'a>(parts: &'a [Section], kind: &'a str) -> impl Iterator<Item = &'a Group> {
    parts.iter().filter(move |part| part.types.contains(&kind)).flat_map(|part| &part.groups)
}

const INTRODUCTION: &str = "\
# Configuration

<!-- Made from the types in src/config; see src/config/reference.rs. -->

The file is TOML, and unknown keys are errors. Only a source is required; with no sink, records go to standard output.
[`config/schema.json`](../config/schema.json) describes it to editors, and [`config/recipes/`](../config/recipes) has
examples for common devices and services.

- Durations are written `\"250ms\"`, `\"5s\"`, `\"2m\"`, `\"1h30m\"`, `\"30d\"` or `\"1w\"`, and sizes `\"64KiB\"` or `\"500MB\"`.
- `${NAME}` in any string reads the environment, and `${file:PATH}` a file; see [Secrets](security.md#secrets). Write
  `$${` for the two characters themselves.
- A relative path starts at the main file's folder, and `~` is the home directory.
- The files `conf.d/*.toml` beside it add sources, devices, rules and sinks, in the order of their names.
- Every source, rule and sink has a `type`, and a `name` under which its state is kept.
  [Durability](durability.md#a-changed-configuration) says what a change does.
";

fn write_keys(groups: &[Group], page: &mut String) {
    page.push_str("\n| Key | Default | Meaning |\n|---|---|---|\n");
    for (group, key) in groups.iter().flat_map(|group| group.keys.iter().map(move |key| (group, key))) {
        let text = group.schema["properties"][key]["description"]
            .as_str()
            .unwrap_or_else(|| panic!("`{key}` has no doc comment"));
        let (meaning, default) = match text.strip_suffix("Required.") {
            Some(meaning) => (meaning, "required"),
            None => text
                .split_once("Default: ")
                .map_or((text, ""), |(meaning, default)| (meaning, default.trim_end_matches('.'))),
        };
        _ = writeln!(page, "| `{key}` | {default} | {} |", meaning.trim());
    }
}

fn name_types(types: &[&str]) -> String {
    let named = |kind: &&str| match kind.split_once(' ') {
        Some((name, key)) if types.iter().filter(|other| other.starts_with(name)).count() == 1 => {
            format!("`{name}` with `{key}`")
        }
        other => format!("`{}`", other.map_or(*kind, |(name, _)| name)),
    };
    let mut names: Vec<String> = types.iter().map(named).collect();
    names.dedup();
    names.join(", ")
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    for (title, keys) in plain_tables() {
        _ = writeln!(page, "\n## `{title}`");
        write_keys(&[keys], &mut page);
    }
    for (title, explained_in, parts) in lists() {
        for Section { heading, types, groups } in parts {
            _ = match heading {
                "" => writeln!(
                    page,
                    "\n## `[[{title}]]`\n\nThe types are {}; see [{explained_in}]({explained_in}).",
                    name_types(types)
                ),
                _ if heading.contains('`') => writeln!(page, "\n### {heading}"),
                _ => writeln!(page, "\n### {heading}\n\nFor {}.", name_types(types)),
            };
            write_keys(&groups, &mut page);
        }
    }
    page.push_str("\n## Tables within tables\n");
    for (heading, keys) in inner_tables() {
        _ = writeln!(page, "\n### {heading}");
        write_keys(&[keys], &mut page);
    }
    page
}

/// TOML has no null, and editors know no Rust formats.
fn for_toml(schema: &mut Value) {
    match schema {
        Value::Object(keywords) => {
            keywords.retain(|name, value| {
                value.is_object() || !["format", "$schema", "title", "default"].contains(&name.as_str())
            });
            keywords.values_mut().for_each(for_toml);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null() && item != "null");
            items.iter_mut().for_each(for_toml);
        }
        _ => {}
    }
}

fn schema() -> String {
    let mut tables = Map::new();
    for (title, Group { schema, .. }) in plain_tables() {
        tables.insert(
            title.trim_matches(['[', ']']).into(),
            if title.starts_with("[[") { json!({ "type": "array", "items": schema }) } else { schema },
        );
    }
    for (title, _, parts) in lists() {
        let form = |kind: &&str| {
            let mut keys = json!({ "name": { "type": "string" }, "type": { "const": kind.split(' ').next() } });
            groups_of(&parts, kind)
                .flat_map(|group| group.schema["properties"].as_object().unwrap())
                .for_each(|(key, own)| keys[key] = own.clone());
            json!({ "type": "object", "properties": keys, "required": ["name", "type"], "additionalProperties": false })
        };
        tables.insert(
            title.into(),
            json!({ "type": "array", "items": { "anyOf": Vec::from_iter(parts[0].types.iter().map(form)) } }),
        );
    }
    let mut schema = json!({ "type": "object", "properties": tables, "additionalProperties": false });
    for_toml(&mut schema);
    (schema["$schema"], schema["title"]) = ("http://json-schema.org/draft-07/schema#".into(), "tidegate.toml".into());
    format!("{schema:#}\n")
}

#[test]
fn the_page_and_the_schema_are_current() {
    for (file, made) in [("docs/configuration.md", page()), ("config/schema.json", schema())] {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(&path, &made).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == made,
            "run `UPDATE_REFERENCE=1 cargo test --lib reference` to update {file}"
        );
    }
}

#[test]
fn each_type_takes_just_the_keys_that_are_listed_for_it() {
    for (title, _, parts) in lists() {
        for kind in parts[0].types {
            let (name, form) = kind
                .split_once(' ')
                .map_or((*kind, String::new()), |(name, key)| (name, format!("{key} = \"127.0.0.1:1\"")));
            let table = format!("[[{title}]]\nname = \"x\"\ntype = \"{name}\"\n{form}\nunheard_of = 1\n");
            let error = super::parse(&format!("{table}[[source]]\nname = \"in\"\ntype = \"mqtt_listener\""))
                .err()
                .unwrap()
                .to_string();
            let taken = error.lines().next().unwrap().split_once("the keys are").unwrap_or_else(|| panic!("{error}")).1;
            let mut taken: Vec<&str> = taken.split('`').skip(1).step_by(2).collect();
            let mut listed: Vec<&str> =
                groups_of(&parts, kind).flat_map(|group| group.keys).copied().chain(["name", "type"]).collect();
            taken.sort_unstable();
            listed.sort_unstable();
            assert_eq!(taken, listed, "{title} {kind}");
        }
    }
}

//! Makes `docs/configuration.md` and `config/schema.json` from the settings' types, and tests that both are current.
//! After a change, run `UPDATE_REFERENCE=1 cargo test --lib reference`.
//!
//! Each type of source, sink, format and function describes its own keys; see `settings::reference`.

use std::collections::HashSet;
use std::fmt::Write;

use serde_json::{Map, Value, json};

use super::source::{clock, decoding, payload};
use super::{device, function, gateway, rule, window};
use crate::connector::{sink, source};
use crate::decode::format::{self, FormatKey};
use crate::function::spec;
use crate::settings::reference::{Group, Section, group, inner_table, section};
use crate::settings::tls;

/// Each list of tables, the page that explains it, and its sections. The first section is for all of its types.
fn lists() -> [(&'static str, &'static str, Vec<Section>); 4] {
    [
        ("source", "sources.md", sources()),
        ("window", "windows.md", windows()),
        ("function", "functions.md", functions()),
        ("sink", "sinks.md", sinks()),
    ]
}

/// Puts a section of the keys that all types share before the sections of each type. Sections with one heading become
/// one.
fn combine(common: Vec<Group>, sections: impl Iterator<Item = Section>) -> Vec<Section> {
    let mut combined = vec![section("", &[], common)];
    for next in sections {
        for kind in &next.types {
            if !combined[0].types.contains(kind) {
                combined[0].types.push(kind);
            }
        }
        match combined.iter_mut().find(|earlier| earlier.heading == next.heading) {
            Some(earlier) => earlier.types.extend(next.types),
            None => combined.push(next),
        }
    }
    combined
}

fn sources() -> Vec<Section> {
    let mut payload_keys = vec![group::<FormatKey>(), group::<payload::PayloadKeys>()];
    for keys in format::TYPES.iter().map(|format| (format.reference)()) {
        if payload_keys.iter().all(|earlier| earlier.keys != keys.keys) {
            payload_keys.push(keys);
        }
    }
    let with_payloads =
        source::TYPES.iter().filter(|source| source.has_payloads).flat_map(|source| (source.reference)());
    let mut types = Vec::from_iter(with_payloads.flat_map(|section| section.types));
    let mut seen = HashSet::new();
    types.retain(|kind| seen.insert(*kind));

    let shared = [
        section("Payloads", &types, payload_keys),
        inner_table::<payload::TimeTable>("`time`"),
        inner_table::<clock::ClockTable>("`clock`"),
    ];
    let of_types = source::TYPES.iter().flat_map(|source| (source.reference)());
    combine(vec![group::<decoding::DecodingKeys>()], shared.into_iter().chain(of_types))
}

fn windows() -> Vec<Section> {
    let of_types = [
        section("On a grid", &["tumbling", "sliding"], [group::<window::GridKeys>()]),
        section("`sliding`", &["sliding"], [group::<window::SlidingKeys>()]),
        section("`session`", &["session"], [group::<window::SessionKeys>()]),
    ];
    combine(vec![group::<rule::InputKeys>(), group::<window::WindowKeys>()], of_types.into_iter())
}

fn functions() -> Vec<Section> {
    let silence = section("`silence`", &[function::SILENCE], [group::<function::SilenceKeys>()]);
    let built_in = spec::TYPES.iter().map(|function| (function.reference)());
    combine(vec![group::<rule::InputKeys>(), group::<function::FunctionKeys>()], [silence].into_iter().chain(built_in))
}

fn sinks() -> Vec<Section> {
    combine(vec![group::<super::sink::SinkKeys>()], sink::TYPES.iter().flat_map(|sink| (sink.reference)()))
}

fn inner_tables() -> Vec<Section> {
    let mut tables = Vec::from_iter(lists().into_iter().flat_map(|(.., sections)| sections));
    tables.retain(|section| section.types.is_empty());
    tables.push(inner_table::<tls::ClientTlsTable>("TLS of a client"));
    tables.push(inner_table::<tls::ServerTlsTable>("TLS of a listener"));
    tables
}

fn groups_of<'a>(sections: &'a [Section], kind: &'a str) -> impl Iterator<Item = &'a Group> {
    sections.iter().filter(move |section| section.types.contains(&kind)).flat_map(|section| &section.groups)
}

/// The tables that have no `type`.
fn plain_tables() -> [(&'static str, Group); 5] {
    [
        ("[gateway]", group::<gateway::GatewayTable>()),
        ("[history]", group::<gateway::HistoryTable>()),
        ("[status]", group::<super::status::StatusTable>()),
        ("[[device]]", group::<device::DeviceTable>()),
        ("[[query]]", group::<super::query::QueryTable>()),
    ]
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
    let mut written = std::collections::BTreeSet::new();
    let keys = groups.iter().flat_map(|group| group.keys.iter().map(move |key| (group, key)));
    // Several formats may share a key.
    for (group, key) in keys.filter(|(_, key)| written.insert(*key)) {
        let text = group.schema["properties"][key]["description"]
            .as_str()
            .unwrap_or_else(|| panic!("`{key}` has no doc comment"))
            .replace('\n', " ");
        let (meaning, default) = if let Some(meaning) = text.strip_suffix("Required.") {
            (meaning, "required")
        } else if let Some((meaning, default)) = text.split_once("Default: ") {
            (meaning, default.trim_end_matches('.'))
        } else {
            (&*text, "")
        };
        _ = writeln!(page, "| `{key}` | {default} | {} |", meaning.trim());
    }
}

fn name_types(types: &[&str]) -> String {
    let named = |kind: &&str| match kind.split_once(' ') {
        Some((name, key)) if types.iter().filter(|other| other.starts_with(name)).count() == 1 => {
            format!("`{name}` with `{key}`")
        }
        Some((name, _)) => format!("`{}`", name),
        None => format!("`{}`", kind),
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
    for (title, explained_in, sections) in lists() {
        for Section { heading, types, groups } in sections.into_iter().filter(|section| !section.types.is_empty()) {
            _ = match heading {
                "" => writeln!(
                    page,
                    "\n## `[[{title}]]`\n\nThe types are {}; see [{explained_in}]({explained_in}).",
                    name_types(&types)
                ),
                _ if heading.contains('`') => writeln!(page, "\n### {heading}"),
                _ => writeln!(page, "\n### {heading}\n\nFor {}.", name_types(&types)),
            };
            write_keys(&groups, &mut page);
        }
    }
    page.push_str("\n## Tables within tables\n");
    for Section { heading, groups, .. } in inner_tables() {
        _ = writeln!(page, "\n### {heading}");
        write_keys(&groups, &mut page);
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
            for value in keywords.values_mut() {
                for_toml(value);
            }
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null() && item != "null");
            for item in items {
                for_toml(item);
            }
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
    for (title, _, sections) in lists() {
        let form = |kind: &&str| {
            let mut keys = json!({ "name": { "type": "string" }, "type": { "const": kind.split(' ').next() } });
            for group in groups_of(&sections, kind) {
                for (key, property) in group.schema["properties"].as_object().into_iter().flatten() {
                    keys[key] = property.clone();
                }
            }
            json!({ "type": "object", "properties": keys, "required": ["name", "type"], "additionalProperties": false })
        };
        tables.insert(
            title.into(),
            json!({ "type": "array", "items": { "anyOf": Vec::from_iter(sections[0].types.iter().map(form)) } }),
        );
    }
    let mut schema = json!({ "type": "object", "properties": tables, "additionalProperties": false });
    for_toml(&mut schema);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "tidegate.toml".into();
    format!("{schema:#}\n")
}

#[test]
fn the_page_and_the_schema_are_current() {
    for (file, generated) in [("docs/configuration.md", page()), ("config/schema.json", schema())] {
        let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(file);
        if std::env::var_os("UPDATE_REFERENCE").is_some() {
            std::fs::write(&path, &generated).unwrap();
        }
        assert!(
            std::fs::read_to_string(path).unwrap() == generated,
            "run `UPDATE_REFERENCE=1 cargo test --lib reference` to update {file}"
        );
    }
}

#[test]
fn each_type_takes_just_the_keys_that_are_listed_for_it() {
    for (title, _, sections) in lists() {
        for kind in &sections[0].types {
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
                groups_of(&sections, kind).flat_map(|group| group.keys).copied().chain(["name", "type"]).collect();
            taken.sort_unstable();
            listed.sort_unstable();
            // Some formats have a key of the same name.
            listed.dedup();
            assert_eq!(taken, listed, "{title} {kind}");
        }
    }
}

//! Holds the source tree to its rules. `docs/architecture.md` explains them.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};

/// A folder may import only those before it.
const LAYERS: [&str; 17] = [
    "model",
    "net",
    "util",
    "settings",
    "storage",
    "decode",
    "aggregate",
    "function",
    "plan",
    "sql",
    "engine",
    "replay",
    "gateway",
    "connector",
    "config",
    "daemon",
    "cli",
];

fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(sources(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            found.push((path, text));
        }
    }
    found
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').filter(|word| !word.is_empty())
}

#[test]
fn src_has_the_layers_and_no_loose_file() {
    let mut found = Vec::from_iter(fs::read_dir("src").unwrap().map(|entry| entry.unwrap().file_name()));
    found.retain(|name| !LAYERS.iter().chain(&["lib.rs", "main.rs"]).any(|known| name == known));
    assert!(found.is_empty(), "{found:?}");
}

#[test]
fn a_folder_imports_only_those_before_it() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for (path, text) in sources(&Path::new("src").join(layer)) {
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            for path_in_crate in code.flat_map(|line| line.split("crate::").skip(1)) {
                assert!(!path_in_crate.starts_with('{'), "{path:?}: import each folder by itself");
                let folder = words(path_in_crate).next().unwrap();
                assert!(LAYERS[..=index].contains(&folder), "{path:?} imports {folder}");
            }
        }
    }
}

fn is_schema(path: &Path) -> bool {
    path.iter().any(|part| part == "schema" || part == "schema.rs") && !path.ends_with("golden.rs")
}

#[test]
fn only_schema_modules_say_that_a_type_is_stored() {
    for (path, text) in sources(Path::new("src")) {
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap();
        assert!(is_schema(&path) || !code.contains(" Stored for "), "{path:?}");
    }
}

/// The names of a schema's public types, and of the variants of all its enums.
fn types_and_variants(schema: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut is_in_enum = false;
    for line in schema.lines() {
        if line.starts_with("pub struct ") || line.starts_with("pub enum ") {
            names.extend(words(line).nth(2));
        }
        if is_in_enum && line.starts_with("    ") && line[4..].starts_with(char::is_uppercase) {
            names.extend(words(line).next());
        }
        is_in_enum = line.starts_with("enum ") || line.starts_with("pub enum ") || is_in_enum && line != "}";
    }
    names
}

#[test]
fn every_stored_type_and_variant_is_in_a_golden_test() {
    for layer in LAYERS {
        let files = sources(&Path::new("src").join(layer));
        let golden = files.iter().find(|(path, _)| path.ends_with("schema/golden.rs")).map_or("", |(_, text)| text);
        for (path, schema) in files.iter().filter(|(path, _)| is_schema(path)) {
            for name in types_and_variants(schema) {
                assert!(words(golden).any(|word| word == name), "{path:?}: {name} has no golden bytes");
            }
        }
    }
}

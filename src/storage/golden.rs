//! Checks stored types against their golden bytes.
//!
//! Each schema has a `golden.rs` that makes a value of every type and variant, with a distinct value in each field, and
//! a `golden.txt` with their bytes. `ADD_GOLDEN=1 cargo test --lib golden` adds the lines of new names, and never
//! changes a line.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Stored, codec};

pub(crate) struct Golden {
    folder: PathBuf,
    made: Vec<(String, String)>,
}

impl Golden {
    /// `folder` is relative to `src/`.
    pub fn of(folder: &str) -> Golden {
        Golden { folder: Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder), made: Vec::new() }
    }

    pub fn bytes(&mut self, name: &str, bytes: &[u8]) {
        self.made.push((name.into(), bytes.iter().map(|byte| format!("{byte:02x}")).collect()));
    }

    /// Checks a name that is stored, such as a timer's.
    pub fn text(&mut self, name: &str, text: impl std::fmt::Debug) {
        self.made.push((name.into(), format!("{text:?}")));
    }

    pub fn row<T: Stored>(&mut self, name: &str, value: T) {
        let bytes = codec::encode(&value).unwrap();
        let read_back: T = codec::decode(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(codec::encode(&read_back).unwrap(), bytes, "{name} reads back as another value");
        self.bytes(name, &bytes);
    }

    /// Checks a type that is stored as a JSON value.
    pub fn json<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: T) {
        let json = serde_json::to_value(&value).unwrap();
        assert_eq!(
            serde_json::to_value(T::deserialize(&json).unwrap()).unwrap(),
            json,
            "{name} reads back as another value"
        );
        self.made.push((name.into(), json.to_string()));
    }

    pub fn check(self) {
        let path = self.folder.join("golden.txt");
        let mut file = fs::read_to_string(&path).unwrap_or_default();
        let lines = file.lines().filter_map(|line| line.split_once(" = "));
        let mut known = BTreeMap::from_iter(lines.map(|(name, bytes)| (name.to_owned(), bytes.to_owned())));
        for (name, made) in self.made {
            match known.remove(&name) {
                Some(golden) => assert_eq!(made, golden, "the stored form of {name} has changed; see docs/storage.md"),
                None => {
                    assert!(
                        std::env::var_os("ADD_GOLDEN").is_some(),
                        "{name} has no golden bytes; run `ADD_GOLDEN=1 cargo test --lib golden`"
                    );
                    file += &format!("{name} = {made}\n");
                    fs::write(&path, &file).unwrap();
                }
            }
        }
        assert!(known.is_empty(), "these are no longer checked: {:?}", known.keys());
    }
}

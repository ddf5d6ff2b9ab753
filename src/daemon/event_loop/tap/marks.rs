//! Keeps the latest events in two files, to be marked in the page's plots. No result depends on them, so they are not
//! synced, and a failure to write one is ignored.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::model::record::FunctionOutput;
use crate::model::time::EventTime;

const NAMES: [&str; 2] = ["events.jsonl", "events.old.jsonl"];
/// A file has room for about 5,000 events.
const FILE_BYTES: u64 = 512 << 10;
const MAX_STATE_BYTES: usize = 40;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub time: EventTime,
    pub rule: String,
    pub source: Option<String>,
    pub key: String,
    /// Such as `raised`.
    pub state: Option<String>,
}

pub(super) struct MarkLog {
    pub dir: PathBuf,
    file: Option<File>,
}

impl MarkLog {
    pub fn new(dir: &Path) -> MarkLog {
        MarkLog { dir: dir.into(), file: None }
    }

    pub fn add(&mut self, FunctionOutput { rule, source, key, time, data, .. }: &FunctionOutput) -> io::Result<()> {
        let state = data["state"].as_str().filter(|state| state.len() <= MAX_STATE_BYTES).map(Into::into);
        let mark = Mark { time: *time, rule: rule.clone(), source: source.clone(), key: key.clone(), state };
        let [new, old] = NAMES.map(|name| self.dir.join(name));
        let mut file = self.file.take().map_or_else(|| File::options().append(true).create(true).open(&new), Ok)?;
        // With the line break first, a line that a power cut has torn spoils no other.
        file.write_all(format!("\n{}", serde_json::to_string(&mark)?).as_bytes())?;
        if file.metadata()?.len() >= FILE_BYTES {
            return fs::rename(new, old);
        }
        self.file = Some(file);
        Ok(())
    }
}

/// Each event once, though a restart may have made it again.
pub(crate) fn read(dir: &Path, times: Range<EventTime>) -> BTreeSet<Mark> {
    let mut marks = BTreeSet::new();
    for bytes in NAMES.iter().filter_map(|name| fs::read(dir.join(name)).ok()) {
        let all = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Mark>(line).ok());
        marks.extend(all.filter(|mark| times.contains(&mark.time)));
    }
    marks
}

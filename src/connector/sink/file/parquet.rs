//! Turns a file of JSON lines into a Parquet file. Its columns are fixed, so a window or a reading has a row for each
//! field.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

use crate::model::record::{Body, OrderedMap, Publication, Version};
use crate::util::parquet::{self, Kind, Row};

/// The file that is being written. It has no reader, since its name is hidden and doesn't end in `.parquet`.
const DRAFT: &str = ".draft";
const GROUP_CELLS: usize = 100_000;
/// The aggregates that have a column of their own.
const FIGURES: [&str; 6] = ["count", "sum", "min", "max", "mean", "stddev"];

const OF_RECORD: [(&str, Kind); 11] = [
    ("time", Kind::Time),
    ("id", Kind::Text),
    ("gateway", Kind::Text),
    ("made_at", Kind::Time),
    ("type", Kind::Text),
    ("rule", Kind::Text),
    ("source", Kind::Text),
    ("key", Kind::Text),
    ("labels", Kind::Text),
    ("corrected", Kind::Boolean),
    ("unsynced", Kind::Boolean),
];
const OF_VERSION: [(&str, Kind); 5] = [
    ("start_time", Kind::Time),
    ("end_time", Kind::Time),
    ("epoch", Kind::Integer),
    ("revision", Kind::Integer),
    ("deleted", Kind::Boolean),
];
const OF_FIELD: [(&str, Kind); 3] = [("field", Kind::Text), ("data", Kind::Text), ("value", Kind::Float)];
const WIDTH: usize = OF_RECORD.len() + OF_VERSION.len() + OF_FIELD.len() + FIGURES.len();

fn json(value: &impl Serialize) -> Value {
    serde_json::to_string(value).ok().into()
}

fn add_rows(Publication { origin, record }: &Publication, rows: &mut Vec<Row>) {
    let body = &record.body;
    let labels = if record.labels.is_empty() { Value::Null } else { json(&OrderedMap(record.labels.clone())) };
    let of_record: [Value; OF_RECORD.len()] = [
        record.filed_under().0.into(),
        origin.record_id(record.sequence).into(),
        origin.gateway.as_str().into(),
        record.at.0.into(),
        body.kind().into(),
        body.address().0.into(),
        body.sender().0.unwrap_or_default().into(),
        body.key().into(),
        labels,
        record.corrected.into(),
        record.unsynced.into(),
    ];
    let mut add = |version: Option<Version>, is_deleted: bool, of_field: &mut dyn Iterator<Item = Value>| {
        let mut row = Vec::with_capacity(WIDTH);
        row.extend_from_slice(&of_record);
        row.extend([
            version.map(|version| version.start.0).into(),
            version.map(|version| version.end.0).into(),
            version.map(|version| version.epoch).into(),
            version.map(|version| version.revision).into(),
            is_deleted.into(),
        ]);
        row.extend(of_field);
        row.resize(WIDTH, Value::Null);
        rows.push(row);
    };
    let version = body.version();
    let whole = |data: Value| [Value::Null, data].into_iter();
    match body {
        Body::Window(window) if window.fields.0.is_empty() => add(version, true, &mut whole(Value::Null)),
        Body::Window(window) => {
            for (field, figures) in &window.fields.0 {
                let figure = |name: &&str| figures.0.iter().find(|(other, _)| **other == **name)?.1.float();
                let columns = FIGURES.iter().map(figure).map(Value::from);
                add(version, false, &mut [(**field).into(), json(figures), Value::Null].into_iter().chain(columns));
            }
        }
        Body::Row(row) => add(version, row.deleted, &mut whole(json(&row.data))),
        Body::Event(output) | Body::Data(output) | Body::Health(output) => {
            add(None, false, &mut whole(json(&output.data)))
        }
        Body::Late { reading, .. } | Body::Outlier(reading) | Body::Reading(reading) => {
            for field in &reading.fields {
                let number = field.number().map(|number| number.to_float());
                add(None, false, &mut [(*field.name).into(), json(&field.to_json()), number.into()].into_iter());
            }
        }
        Body::Rejected(rejection) => add(None, false, &mut whole(json(rejection))),
    }
    // A session that is replaced gets a last revision, so that one rule finds what stands.
    for &(start, end) in version.map_or(&[][..], |version| version.replaces) {
        let last = version.map(|version| Version { start, end, revision: i64::MAX.cast_unsigned(), ..version });
        add(last, true, &mut whole(Value::Null));
    }
}

/// Records that can't be taken apart, as for data that is nested too deeply, are not lost.
fn keep_as_lines(beside: &Path, lines: &[u8]) -> io::Result<()> {
    let path = beside.with_file_name(super::archive::FILE_NAME);
    tracing::warn!("some records don't fit into Parquet, and are in {}", path.display());
    let mut file = File::options().append(true).create(true).open(path)?;
    file.write_all(lines).and_then(|()| file.sync_data())
}

/// Writes the records in `lines` to a Parquet file beside it, and deletes it. Returns the size of the new file.
///
/// The name of the file comes from its content. So if a crash leaves `lines` behind, the same file is written again.
pub(super) fn roll(lines: &Path) -> io::Result<u64> {
    let columns =
        OF_RECORD.into_iter().chain(OF_VERSION).chain(OF_FIELD).chain(FIGURES.map(|name| (name, Kind::Float)));
    let columns = Vec::from_iter(columns.map(|(name, kind)| (name.to_owned(), kind)));
    let mut reader = BufReader::new(File::open(lines)?);
    let (mut line, mut rows, mut hash) = (Vec::new(), Vec::new(), Xxh3::new());
    let mut misfits = Vec::new();
    let next_row = || {
        while rows.is_empty() {
            line.clear();
            if reader.read_until(b'\n', &mut line)? == 0 {
                return io::Result::Ok(None);
            }
            hash.update(&line);
            match serde_json::from_slice(&line) {
                Ok(publication) => add_rows(&publication, &mut rows),
                // Only a power cut leaves a damaged line, and its record comes again.
                Err(_) if serde_json::from_slice::<IgnoredAny>(&line).is_err() => {}
                Err(_) => misfits.extend_from_slice(&line),
            }
            rows.reverse();
        }
        Ok(rows.pop())
    };
    let draft = lines.with_file_name(DRAFT);
    let file = File::create(&draft)?;
    let written = parquet::write(&columns, GROUP_CELLS, next_row, &file).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(&draft))?;
    fs::rename(&draft, lines.with_file_name(format!("records-{:032x}.parquet", hash.digest128())))?;
    if !misfits.is_empty() {
        keep_as_lines(lines, &misfits)?;
    }
    File::open(lines.parent().unwrap_or(lines))?.sync_all()?;
    fs::remove_file(lines)?;
    Ok(file.metadata()?.len() + misfits.len() as u64)
}

//! The history as a table, with a column for each label and each field.

use std::io::Write;

use serde_json::Value;

use crate::cli::CliError;
use crate::cli::table::csv_error;
use crate::daemon::admin::control::history::{Columns, Contents, HistoryItem};
use crate::util::escape;
use crate::util::parquet::{Kind, Row};

const FIXED: [(&str, Kind); 6] = [
    ("time", Kind::Time),
    ("source", Kind::Text),
    ("device", Kind::Text),
    ("epoch", Kind::Integer),
    ("corrected", Kind::Boolean),
    ("unsynced", Kind::Boolean),
];

pub(super) struct Table {
    /// Each column's heading and kind.
    pub columns: Vec<(String, Kind)>,
    names: Columns,
}

/// No value may lose a digit.
fn kind_of(contents: Contents) -> Kind {
    match contents {
        Contents { has_text: false, has_large_integers: false, .. } => Kind::Float,
        Contents { has_text: false, has_fractions: false, .. } => Kind::Integer,
        _ => Kind::Text,
    }
}

impl Table {
    pub fn new(names: Columns) -> Table {
        let mut columns = Vec::from(FIXED.map(|(heading, kind)| (heading.to_owned(), kind)));
        let fields = names.fields.iter().map(|(name, contents)| ("field_", name, kind_of(*contents)));
        for (prefix, name, kind) in fields.chain(names.labels.iter().map(|name| ("label_", name, Kind::Text))) {
            let mut heading = name.clone();
            // SQL ignores the case of names.
            while heading.is_empty() || columns.iter().any(|(taken, _)| taken.eq_ignore_ascii_case(&heading)) {
                heading.insert_str(0, prefix);
            }
            columns.push((heading, kind));
        }
        Table { columns, names }
    }

    pub fn row(&self, item: HistoryItem) -> Row {
        let HistoryItem { source, device, time, epoch, corrected, unsynced, mut labels, mut fields } = item;
        let mut row: Row =
            vec![time.0.into(), source.into(), device.into(), epoch.into(), corrected.into(), unsynced.into()];
        row.extend(self.names.fields.keys().map(|name| fields.remove(name).unwrap_or_default()));
        row.extend(self.names.labels.iter().map(|name| labels.remove(name).into()));
        row
    }

    pub fn write_csv(
        &self,
        mut next_row: impl FnMut() -> Result<Option<Row>, CliError>,
        out: impl Write,
    ) -> Result<(), CliError> {
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(self.columns.iter().map(|(heading, _)| escape::for_spreadsheet(heading).into_owned()))
            .map_err(csv_error)?;
        while let Some(row) = next_row()? {
            let cells = row.iter().zip(&self.columns).map(|(value, (_, kind))| match (value, kind) {
                (Value::Null, _) => String::new(),
                (Value::String(text), _) => escape::for_spreadsheet(text).into_owned(),
                (_, Kind::Time) => value
                    .as_i64()
                    .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok())
                    .map_or(value.to_string(), |time| format!("{time:.3}")),
                _ => value.to_string(),
            });
            csv.write_record(cells).map_err(csv_error)?;
        }
        Ok(csv.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_that_clash_get_a_prefix_and_text_is_never_a_formula() {
        let number = Contents::default();
        let text = Contents { has_text: true, ..number };
        let fields = [("Time".into(), number), ("site".into(), text), ("=x".into(), number)];
        let table = Table::new(Columns { labels: ["site".into()].into(), fields: fields.into() });
        let item = json!({ "source": "in", "device": "@d", "time": 1500, "epoch": 2, "labels": { "site": "a,b" }, "fields": { "Time": -1.5, "site": "=1+1" } });
        let mut rows = Some(table.row(serde_json::from_value(item).unwrap()));
        let mut csv = Vec::new();
        table.write_csv(|| Ok(rows.take()), &mut csv).unwrap();
        assert_eq!(
            String::from_utf8(csv).unwrap(),
            "time,source,device,epoch,corrected,unsynced,'=x,field_Time,site,label_site\n\
1970-01-01T00:00:01.500Z,in,'@d,2,false,false,,-1.5,'=1+1,\"a,b\"\n"
        );
    }
}

//! `ORDER BY`, `OFFSET` and `LIMIT`.

use std::cmp::Ordering;

use serde_json::Value;

use super::print::Printer;
use crate::cli::CliError;
use crate::sql::{Arrangement, SortKey};

/// Rows are sorted in memory.
const MAX_SORTED: usize = 500_000;

pub(super) struct Arranger {
    arrangement: Arrangement,
    printer: Printer,
    /// The rows that wait to be sorted.
    rows: Vec<Vec<Value>>,
    /// How many rows have been printed or skipped.
    count: usize,
}

/// Numbers come before text.
fn compare(one: &Value, other: &Value, key: &SortKey) -> Ordering {
    let order = match (one, other) {
        (Value::Null, _) | (_, Value::Null) => {
            let nulls_last = one.is_null().cmp(&other.is_null());
            return if key.has_nulls_first { nulls_last.reverse() } else { nulls_last };
        }
        (Value::Number(one), Value::Number(other)) => {
            let by_float = one.as_f64().partial_cmp(&other.as_f64()).unwrap_or(Ordering::Equal);
            by_float.then(one.as_i128().cmp(&other.as_i128()))
        }
        _ => (one.as_str(), one.as_bool()).cmp(&(other.as_str(), other.as_bool())),
    };
    if key.is_descending { order.reverse() } else { order }
}

impl Arranger {
    pub fn new(arrangement: Arrangement, printer: Printer) -> Arranger {
        Arranger { arrangement, printer, rows: Vec::new(), count: 0 }
    }

    fn wanted(&self) -> usize {
        self.arrangement.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.arrangement.offset))
    }

    fn sort(&mut self) {
        let keys = &self.arrangement.order;
        self.rows.sort_by(|one, other| {
            let mut orders = keys.iter().map(|key| compare(&one[key.column], &other[key.column], key));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        });
        self.rows.truncate(self.wanted());
    }

    fn print(&mut self, rows: impl Iterator<Item = Vec<Value>>) -> Result<(), CliError> {
        for row in rows.take(self.wanted() - self.count) {
            self.count += 1;
            if self.count > self.arrangement.offset {
                self.printer.print(row)?;
            }
        }
        Ok(())
    }

    /// Returns whether more rows are wanted.
    pub fn take(&mut self, rows: impl Iterator<Item = Vec<Value>>) -> Result<bool, CliError> {
        if self.arrangement.order.is_empty() {
            return self.print(rows).map(|()| self.count < self.wanted());
        }
        self.rows.extend(rows);
        if self.rows.len() / 2 > self.wanted() {
            self.sort();
        }
        if self.rows.len().min(self.wanted()) > MAX_SORTED {
            return Err(format!(
                "ORDER BY sorts {MAX_SORTED} rows at most; add a LIMIT, or take fewer readings with --from"
            )
            .into());
        }
        Ok(true)
    }

    pub fn finish(mut self) -> Result<(), CliError> {
        self.sort();
        let rows = std::mem::take(&mut self.rows);
        self.print(rows.into_iter())?;
        Ok(self.printer.finish()?)
    }
}

//! Aligned columns.

use std::io::{self, Write};

use crate::engine::Counters;
use crate::util::escape;

pub(super) struct Table {
    /// Whether each column has numbers, which are aligned to the right.
    is_numeric: Vec<bool>,
    rows: Vec<Vec<String>>,
    /// The columns' widths only grow, so that a long list can be printed in parts.
    widths: Vec<usize>,
}

impl Table {
    /// A title that starts with `>` marks a column of numbers.
    pub fn new<'a>(titles: impl IntoIterator<Item = &'a str>) -> Table {
        Table::with_titles(
            titles.into_iter().map(|title| (title.to_uppercase().replace('>', ""), title.starts_with('>'))),
        )
    }

    /// Each title comes with whether its column has numbers.
    pub fn with_titles(titles: impl Iterator<Item = (String, bool)>) -> Table {
        let (titles, is_numeric): (Vec<_>, Vec<_>) =
            titles.map(|(title, is_numeric)| (escape::for_terminal(&title), is_numeric)).unzip();
        Table { rows: vec![titles], widths: vec![0; is_numeric.len()], is_numeric }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| escape::for_terminal(&cell)).collect());
    }

    /// The number of rows that have not been printed. Before the first `print`, the row of titles is one of them.
    pub fn pending_rows(&self) -> usize {
        self.rows.len()
    }

    /// Prints the rows that have been added since the last time.
    pub fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        for row in &self.rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in self.rows.drain(..) {
            let cells = row.iter().zip(&self.is_numeric).zip(&self.widths).map(|((cell, is_numeric), width)| {
                let padding = " ".repeat(width - cell.chars().count());
                if *is_numeric { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
        }
        Ok(())
    }

    /// Where every reading went. A rarer disposition has a column only if some reading had it.
    pub fn of_counters<'a>(
        sources: impl Iterator<Item = (&'a str, Counters)>,
        rules: impl Iterator<Item = (&'a str, Counters)>,
    ) -> Table {
        const ALWAYS_SHOWN: usize = 5;
        let sources = sources.map(|(name, counters)| ("source", name, counters));
        let rules = rules.map(|(name, counters)| ("rule", name, counters));
        let rows = Vec::from_iter(sources.chain(rules));
        let has_count = |column: usize, counters: &Counters| {
            counter_columns(counters).nth(column).is_some_and(|(_, count)| count > 0)
        };
        let is_shown =
            |column: usize| column < ALWAYS_SHOWN || rows.iter().any(|(.., counters)| has_count(column, counters));
        let shown = |counters: &Counters| {
            let columns = counter_columns(counters).enumerate();
            Vec::from_iter(columns.filter(|(column, _)| is_shown(*column)).map(|(_, cell)| cell))
        };
        let titles = Vec::from_iter(shown(&Counters::default()).into_iter().map(|(name, _)| format!(">{name}")));
        let mut table = Table::new(["readings at"].into_iter().chain(titles.iter().map(String::as_str)));
        for (role, name, counters) in &rows {
            let counts = shown(counters).into_iter().map(|(_, count)| count.to_string());
            table.add([format!("{role} {name}")].into_iter().chain(counts));
        }
        table
    }
}

/// The title and the count of every column that a table of counters can have.
fn counter_columns(counters: &Counters) -> impl Iterator<Item = (&'static str, u64)> {
    [("in", counters.received())].into_iter().chain(counters.by_disposition()).chain([("missing", counters.missing)])
}

pub(super) fn or_dash(text: Option<String>) -> String {
    text.unwrap_or("-".into())
}

/// Keeps the kind of an I/O error, since a closed pipe is no failure.
pub(super) fn csv_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

//! Aligned columns.

use std::io::{self, Write};

use crate::engine::Counters;
use crate::util::readable::harmless;

pub(super) struct Table {
    /// A title that starts with `>` is that of a column of numbers.
    titles: Vec<String>,
    rows: Vec<Vec<String>>,
    /// They only grow, so that a long list can be printed in parts.
    widths: Vec<usize>,
}

impl Table {
    pub fn new<'a>(titles: impl IntoIterator<Item = &'a str>) -> Table {
        let titles = Vec::from_iter(titles.into_iter().map(str::to_uppercase));
        Table {
            rows: vec![titles.iter().map(|title| title.replace('>', "")).collect()],
            widths: vec![0; titles.len()],
            titles,
        }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| harmless(&cell)).collect());
    }

    pub fn waiting_rows(&self) -> usize {
        self.rows.len()
    }

    /// Prints the rows that have been added since the last time.
    pub fn print(&mut self, out: &mut impl Write) -> io::Result<()> {
        for row in &self.rows {
            self.widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.chars().count().max(*width));
        }
        for row in self.rows.drain(..) {
            let cells = row.iter().zip(&self.titles).zip(&self.widths).map(|((cell, title), width)| {
                let padding = " ".repeat(width - cell.chars().count());
                if title.starts_with('>') { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(out, "{}", Vec::from_iter(cells).join("  ").trim_end())?;
        }
        Ok(())
    }

    /// Where every reading went. The rarer fates have a column only if some reading had them.
    pub fn of_counters<'a>(
        sources: impl Iterator<Item = (&'a str, Counters)>,
        rules: impl Iterator<Item = (&'a str, Counters)>,
    ) -> Table {
        let rows = Vec::from_iter(sources.map(|own| ("source", own)).chain(rules.map(|own| ("rule", own))));
        let counts = |counters: &Counters| {
            [("in", counters.received())]
                .into_iter()
                .chain(counters.by_disposition())
                .chain([("missing", counters.missing)])
        };
        let is_shown = |at: usize| {
            at < 5 || rows.iter().any(|(_, (_, counters))| counts(counters).nth(at).is_some_and(|own| own.1 > 0))
        };
        let shown = |counters: &Counters| {
            Vec::from_iter(counts(counters).enumerate().filter(|(at, _)| is_shown(*at)).map(|(_, own)| own))
        };
        let titles = Vec::from_iter(shown(&Counters::default()).into_iter().map(|(name, _)| format!(">{name}")));
        let mut table = Table::new(["readings at"].into_iter().chain(titles.iter().map(String::as_str)));
        for (role, (name, counters)) in &rows {
            table.add(
                [format!("{role} {name}")]
                    .into_iter()
                    .chain(shown(counters).into_iter().map(|(_, count)| count.to_string())),
            );
        }
        table
    }
}

pub(super) fn or_dash(text: Option<String>) -> String {
    text.unwrap_or("-".into())
}

//! `[[query]]`: its keys, and the place in the file of an error in its SQL.

use std::ops::Range;

use jiff::tz::TimeZone;
use serde::Deserialize;

use super::files::Files;
use super::names::KnownNames;
use crate::aggregate::Aggregate;
use crate::model::record::GATEWAY_RULE;
use crate::model::time::Span;
use crate::plan::query::{self, Query, QueryText, WindowSettings};
use crate::plan::{RuleKind, RuleSpec, SourcePlan};
use crate::settings::{
    Diagnostic, Finite, Name, Result, Setting, Spanned, Text, at_least, error_at, only_for, plain, value,
};
use crate::sql::{self, Mention, Purpose};

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct QueryTable {
    /// The `rule` of its records. Required.
    name: Spanned<Text<Name>>,
    /// One `SELECT`, in [Flink's dialect](sql.md). Each source is a table. Required.
    sql: Spanned<String>,
    /// The time zone of windows from an hour up, and of dates. A window of a day or more needs one.
    zone: Setting<Text<TimeZone>>,
    /// How long after firing the outermost window still takes late readings. Default: as far back as the history
    /// reaches.
    allowed_lateness: Setting<Text<Span>>,
    /// Also send the rows of open windows that have changed, at this interval.
    early: Setting<Text<Span>>,
    /// How long a value [holds](windows.md#values-that-hold) at most, for `TIME_WEIGHTED_MEAN`, `INTEGRAL` and
    /// `COVERAGE`. Default: until the next.
    hold: Setting<Text<Span>>,
    /// The value at which a [counter](windows.md#counters) goes back to 0.
    wraps_at: Setting<Finite>,
}

pub(super) struct QueryDraft {
    pub stages: Vec<RuleSpec>,
    /// Their spans are in the file.
    mentions: Vec<Mention>,
}

impl QueryTable {
    pub fn name(&self) -> Spanned<String> {
        self.name.with(self.name.get_ref().0.0.clone())
    }

    /// The place in the file of a part of the SQL. Escapes and line ends may have moved the part, so it is searched
    /// for.
    fn place(&self, files: &Files, part: Range<usize>) -> Range<usize> {
        let (sql, whole) = (self.sql.get_ref(), self.sql.span());
        let is_at_end = part.start >= sql.trim_end().len();
        let start = if is_at_end {
            sql.trim_end().floor_char_boundary(sql.trim_end().len().saturating_sub(1))
        } else {
            part.start
        };
        let end = part.end.max(sql.ceil_char_boundary(start + 1));
        let word = sql.get(start..end).and_then(|part| part.lines().next()).unwrap_or_default();
        let written = files.text_at(whole.clone());
        let quotes = if written.starts_with("'''") || written.starts_with("\"\"\"") { 3 } else { 1 };
        let earlier = sql.get(..start).unwrap_or_default().matches(word).count();
        match written.get(quotes..).and_then(|inside| inside.match_indices(word).nth(earlier)) {
            Some((offset, _)) if !word.is_empty() => {
                whole.start + quotes + offset..whole.start + quotes + offset + word.len()
            }
            _ => whole,
        }
    }

    pub fn compile(&self, files: &Files, sources: &[&str]) -> Result<QueryDraft> {
        let name = self.name();
        if name.get_ref() == GATEWAY_RULE {
            return error_at(&name, "the gateway's own events have this name; choose another");
        }
        let zone = value(&self.zone);
        let text = QueryText {
            sql: self.sql.get_ref().clone(),
            zone: zone.as_ref().map(|zone| zone.iana_name().unwrap_or("UTC").into()),
        };
        let sql::Compiled { query, mut mentions, .. } = sql::compile(&text.sql, zone, Purpose::Rule)
            .map_err(|error| Diagnostic::at(self.place(files, error.span), error.message))?;
        mentions.iter_mut().for_each(|mention| mention.span = self.place(files, mention.span.clone()));
        if let Some(unknown) = mentions.iter().find(|mention| !sources.contains(&&*mention.source)) {
            return Err(Diagnostic::at(
                unknown.span.clone(),
                format!("no source has this name; there are `{}`", sources.join("`, `")),
            ));
        }

        let has = |is_wanted: fn(&Aggregate) -> bool| {
            query.windows.iter().any(|window| window.aggregates().iter().any(is_wanted))
        };
        only_for(&self.allowed_lateness, !query.windows.is_empty(), "a window in the query")?;
        only_for(&self.early, !query.windows.is_empty(), "a window in the query")?;
        only_for(&self.hold, has(Aggregate::is_of_held_values), "TIME_WEIGHTED_MEAN, INTEGRAL or COVERAGE")?;
        only_for(&self.wraps_at, has(Aggregate::is_of_counter), "INCREASE or INTERPOLATED_INCREASE")?;
        let settings = WindowSettings {
            allowed_lateness: value(&self.allowed_lateness),
            early: at_least(&self.early, Span(100))?,
            hold: at_least(&self.hold, Span::MILLI)?,
            wraps_at: plain(&self.wraps_at).map(|size| size.0),
        };
        let stages = query::rules(name.get_ref(), query, text, settings);
        for stage in &stages {
            if let RuleKind::Window(window) = &stage.kind {
                let hold = self.hold.clone().filter(|_| window.hold.is_some());
                super::window::check_sizes(&window.shape, &hold, &self.wraps_at)?;
            }
        }
        Ok(QueryDraft { stages, mentions })
    }
}

impl QueryDraft {
    /// Checks the columns against the names that their sources are known to have.
    pub fn check_names(&self, sources: &[SourcePlan]) -> Result<()> {
        for Mention { source, column, span } in &self.mentions {
            if let (Some(source), Some(column)) = (sources.iter().find(|other| other.name == *source), column) {
                KnownNames::of(&source.decoding)
                    .check_operand(column)
                    .map_err(|message| Diagnostic::at(span.clone(), message))?;
            }
        }
        Ok(())
    }
}

/// Checks the names in a rule that takes a query's records.
pub(super) fn check_column_names<'a>(
    mut named: impl Iterator<Item = &'a Spanned<String>>,
    upstream: &RuleSpec,
    query: &Query,
) -> Result<()> {
    let columns = Vec::from_iter(query.columns.iter().map(|column| &*column.name));
    let is_known = |name: &str| query.has_all_fields || ["key", "device"].contains(&name) || columns.contains(&name);
    match named.find(|name| !is_known(name.get_ref())) {
        Some(unknown) => error_at(
            unknown,
            format!("`{}` selects no `{}`; it has `{}`", upstream.name, unknown.get_ref(), columns.join("`, `")),
        ),
        None => Ok(()),
    }
}

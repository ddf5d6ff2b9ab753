//! `tidegate query`.

mod arrange;
mod margins;
mod notes;
mod print;
mod readings;

use std::io::{self, Write};
use std::ops::{ControlFlow, Range};

use arrange::Arranger;
use clap::Args;
use jiff::tz::TimeZone;
use margins::MarginReadings;
use notes::Notes;
use print::{Format, Printer};
use readings::{Flow, Input, Readings};

use super::{CliError, Config, time};
use crate::util::clock;

use crate::daemon::admin::control::history::{Columns, HistoryRequest};
use crate::daemon::admin::control::{ControlClient, Request};
use crate::engine::{HistoryQuery, QueryError, QueryOptions, QueryRun};
use crate::model::expression::{Node, Operator};

use crate::model::time::{EventTime, Span};
use crate::plan::query::{Column, DEVICE, Kind, NameUse, Query, QueryText, WindowSettings};
use crate::settings::Diagnostic;
use crate::sql::{self, Compiled, Purpose};

#[derive(Args)]
pub(super) struct QueryArgs {
    #[command(flatten)]
    config: Config,
    /// One SELECT, in which each source is a table
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// Take the readings from this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d
    #[arg(long, value_name = "T", value_parser = time::parse)]
    from: Option<EventTime>,
    /// Take them up to, but not including, this date, time or age
    #[arg(long, value_name = "T", value_parser = time::parse)]
    to: Option<EventTime>,
    /// The time zone of days, dates and the printed times [default: the machine's]
    #[arg(long, value_parser = TimeZone::get)]
    zone: Option<TimeZone>,
    /// How long a value holds at most, for TIME_WEIGHTED_MEAN, INTEGRAL and COVERAGE
    #[arg(long, value_name = "DURATION", value_parser = parse_hold)]
    hold: Option<Span>,
    /// How to print the rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
}

fn parse_hold(text: &str) -> Result<Span, &'static str> {
    Span::parse(text).filter(|hold| *hold > Span::ZERO).ok_or("write a duration such as 10m")
}

impl From<QueryError> for CliError {
    fn from(error: QueryError) -> CliError {
        CliError::Other(error.to_string())
    }
}

/// The device that every reading must be of, so that the others needn't be read.
fn only_device(query: &Query) -> Option<String> {
    let filter = match (&query.lags, query.windows.first().map(|window| &window.groupings[..])) {
        (Some(lags), _) => &lags.filter,
        (None, Some([only])) => &only.filter,
        (None, Some(_)) => return None,
        (None, None) => &query.filter,
    };
    filter.iter().flat_map(Node::conjuncts).find_map(|condition| match (condition, condition.children()) {
        (Node::Binary(Operator::Equal, _), [Node::Column(DEVICE), Node::Text(device)]) => Some(device.clone()),
        _ => None,
    })
}

/// Puts a column for each name that the readings have in the place of `*`.
fn expand_wildcard(compiled: &mut Compiled, config: &Config, from: EventTime, to: EventTime) -> Result<(), CliError> {
    let Compiled { query, arrangement, .. } = compiled;
    let request = HistoryRequest {
        source: query.sources.first().cloned(),
        device: only_device(query),
        from,
        to,
        wants_columns: true,
    };
    let Columns { labels, fields } =
        ControlClient::ask(&config.config, &Request::History(request))?.next()?.unwrap_or_default();
    for name in labels.into_iter().chain(fields.into_keys()) {
        if query.columns.iter().any(|column| *column.name == name) {
            continue;
        }
        let index = query.columns.len() - arrangement.hidden_columns;
        query
            .columns
            .insert(index, Column { name: name.as_str().into(), value: Node::Name(name.clone()), kind: Kind::Any });
        arrangement.order.iter_mut().filter(|key| key.column >= index).for_each(|key| key.column += 1);
        if let Err(index) = query.names.binary_search_by(|used| used.name.cmp(&name)) {
            query.names.insert(index, NameUse { name, is_number: false, is_optional: true });
        }
    }
    query.has_all_fields = false;
    Ok(())
}

pub(super) fn run(QueryArgs { config, sql, from, to, zone, hold, format, json }: QueryArgs) -> Result<(), CliError> {
    let (from, to) = (from.unwrap_or(EventTime::MIN), to.unwrap_or(EventTime::MAX));
    time::check_order(from, to)?;
    let zone = zone.unwrap_or_else(TimeZone::system);
    let now = clock::wall().as_event_time();
    let mut compiled = sql::compile(&sql, Some(zone.clone()), Purpose::History { now })
        .map_err(|error| Diagnostic::at(error.span, error.message).show("SQL", &sql))?;
    if compiled.query.has_all_fields {
        expand_wildcard(&mut compiled, &config, from, to)?;
    }
    let Compiled { query, arrangement, .. } = compiled;
    let names = Vec::from_iter(query.names.iter().map(|used| used.name.clone()));
    let readings =
        Readings { config: &config.config, sources: query.sources.clone(), device: only_device(&query), names };
    let meter_changes = ControlClient::ask(&config.config, &Request::MeterChanges)?.all()?;

    let shown = query.columns[..query.columns.len() - arrangement.hidden_columns].to_vec();
    let mut arranger = Arranger::new(arrangement, Printer::new(if json { Format::Json } else { format }, shown, zone));
    let notes = Notes::new(&query, from > EventTime::MIN || to < EventTime::MAX);
    let options =
        QueryOptions { windows: WindowSettings { hold, ..WindowSettings::default() }, times: from..to, meter_changes };
    let history_query = HistoryQuery::new(query, QueryText { sql, zone: None }, options);
    let notes = feed(&readings, from..to, &history_query, &mut arranger, notes)?;
    arranger.finish()?;
    notes.iter().for_each(|note| _ = writeln!(io::stderr(), "note: {note}"));
    Ok(())
}

/// Runs the query on what the daemon sends. Returns what may explain a surprising result.
fn feed(
    readings: &Readings,
    times: Range<EventTime>,
    history_query: &HistoryQuery,
    arranger: &mut Arranger,
    mut notes: Notes,
) -> Result<Vec<String>, CliError> {
    let MarginReadings { before, after } = margins::find(readings, history_query, &times)?;
    let mut run = history_query.start()?;
    let mut take_rows = |run: &mut QueryRun| -> Flow {
        let is_open = run.rows.is_empty() || arranger.take(run.rows.drain(..).map(|(_, row)| row))?;
        Ok(if is_open { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    };
    let give = |run: &mut QueryRun, input: &Input| run.feed(input.source, &input.reading, input.time, input.era);

    for input in &before {
        notes.see(input);
        give(&mut run, input)?;
    }
    let flow = readings.each(None, times.clone(), |input| {
        notes.see(input);
        run.pass(input.passed);
        give(&mut run, input)?;
        take_rows(&mut run)
    })?;
    if flow.is_break() {
        return Ok(Vec::new());
    }
    after.iter().try_for_each(|input| give(&mut run, input))?;
    if history_query.margins().hold > Span::ZERO && times.end < EventTime::MAX {
        run.hold_until(times.end.min(clock::wall().as_event_time()));
    }
    loop {
        let has_more = run.close_next()?;
        if take_rows(&mut run)?.is_break() || !has_more {
            break;
        }
    }
    Ok(notes.into_texts())
}

//! Reads the numbers of a device, a group or a query out of the history.

use jiff::tz::TimeZone;
use serde_json::Value;

use crate::daemon::admin::control::history::unreadable;
use crate::daemon::event_loop::Answer;
use crate::engine::schema::MeterChange;
use crate::engine::{HistoryQuery, QueryOptions, QueryRun};
use crate::model::expression::Expression;
use crate::model::reading::Reading;
use crate::model::template::Template;
use crate::model::time::{EventTime, Span};
use crate::plan::query::{Kind, QueryText, WindowSettings};
use crate::plan::{Plan, RuleKind};
use crate::sql::{self, Purpose};
use crate::storage::history::{Entry, Scan};
use crate::util::clock;

/// A query runs in the daemon's memory, which grows with its devices or groups.
const MAX_QUERY_KEYS: usize = 2000;

pub(super) struct Point<'a> {
    pub series: &'a str,
    pub time: EventTime,
    /// Points of different epochs are not joined.
    pub epoch: i64,
    pub value: f64,
}

/// It gets each number, and `None` after each reading. An error ends the reading.
pub(super) type OnPoint<'a> = &'a mut dyn FnMut(Option<Point>) -> Answer<()>;

pub(super) enum Subject {
    /// The scan has only its readings.
    Device,
    Group(Members),
    Query(QueryText, QueryOptions, Span),
}

pub(super) struct Members {
    sources: Option<Vec<String>>,
    filters: Vec<Expression>,
    template: Template,
    key: String,
}

impl Members {
    fn have(&self, Entry { source, reading, .. }: &Entry) -> bool {
        let mut key = String::new();
        self.sources.as_ref().is_none_or(|sources| sources.iter().any(|name| **name == **source))
            && self.filters.iter().all(|filter| filter.passes(reading))
            && self.template.fill(&mut key, |name| reading.text_of(name)).is_ok()
            && key == self.key
    }
}

impl Subject {
    pub fn of_rule(plan: &Plan, name: &str, key: &str, meter_changes: Vec<MeterChange>) -> Option<Subject> {
        let rule = plan.rules.iter().find(|rule| rule.name == name)?;
        let Some(stage) = rule.kind.stage() else {
            let template = rule.group_by.clone().filter(|_| rule.from.is_none())?;
            let (sources, filters) = (rule.sources.clone(), rule.filters.clone());
            return Some(Subject::Group(Members { sources, filters, template, key: key.into() }));
        };
        let mut settings = WindowSettings::default();
        let mut margin = Span::HOUR;
        for own in plan.rules.iter().filter(|own| own.configured_name() == name) {
            if let RuleKind::Window(window) = &own.kind {
                settings.hold = settings.hold.or(window.hold);
                settings.wraps_at = settings.wraps_at.or(window.wraps_at);
                // A day may have 25 hours.
                margin = margin.max(window.longest_life() + Span::HOUR);
            }
        }
        let options = QueryOptions { windows: settings, times: EventTime::MIN..EventTime::MAX, meter_changes };
        Some(Subject::Query(QueryText { sql: stage.text.sql.clone(), zone: stage.text.zone.clone() }, options, margin))
    }

    /// How far beyond a stretch its readings are needed, so that no window at an edge is cut short.
    pub fn margin(&self) -> Span {
        if let Subject::Query(.., margin) = self { *margin } else { Span::ZERO }
    }

    pub fn read(self, mut scan: Scan, visit: OnPoint) -> Answer<()> {
        let members = match self {
            Subject::Device => None,
            Subject::Group(members) => Some(members),
            Subject::Query(text, options, _) => return read_query(text, options, scan, visit),
        };
        while let Some(entry) = scan.next_entry().map_err(unreadable)? {
            if members.as_ref().is_none_or(|members| members.have(entry)) {
                let epoch = if members.is_none() { entry.placing.epoch } else { 0 };
                visit_fields(&entry.reading, entry.placing.time, epoch, visit)?;
            }
            visit(None)?;
        }
        Ok(())
    }
}

fn visit_fields(reading: &Reading, time: EventTime, epoch: i64, visit: OnPoint) -> Answer<()> {
    for field in &reading.fields {
        if let Some(number) = field.number() {
            visit(Some(Point { series: &field.name, time, epoch, value: number.to_float() }))?;
        }
    }
    Ok(())
}

/// Each column of numbers is a series for each combination of the row's texts, such as `north: total`.
fn visit_rows(run: &mut QueryRun, columns: &[(String, Kind)], visit: OnPoint) -> Answer<()> {
    for (time, row) in run.rows.drain(..) {
        let cells = || row.iter().zip(columns).filter(|(_, (_, kind))| *kind != Kind::Time);
        let texts = Vec::from_iter(cells().filter_map(|(cell, _)| Value::as_str(cell))).join(", ");
        for (value, name) in cells().filter_map(|(cell, (name, _))| Some((cell.as_f64()?, name))) {
            let series = if texts.is_empty() { name.clone() } else { format!("{texts}: {name}") };
            visit(Some(Point { series: &series, time, epoch: 0, value }))?;
        }
    }
    visit(None)
}

fn read_query(text: QueryText, options: QueryOptions, mut scan: Scan, visit: OnPoint) -> Answer<()> {
    let zone = text.zone.as_deref().map(TimeZone::get).transpose().map_err(unreadable)?;
    let now = clock::wall().as_event_time();
    let query = sql::compile(&text.sql, zone, Purpose::History { now }).map_err(|error| error.message)?.query;
    let sources = query.sources.clone();
    let columns = Vec::from_iter(query.columns.iter().map(|column| (column.name.to_string(), column.kind)));
    let history_query = HistoryQuery::new(query, text, options);
    let failed = |error| format!("the query can't be run on the history: {error}");
    let mut run = history_query.start().map_err(failed)?;
    while let Some(entry) = scan.next_entry().map_err(unreadable)? {
        let time = entry.placing.time;
        if let Some(source) = sources.iter().position(|source| **source == *entry.source) {
            run.feed(source, &entry.reading, time, entry.placing.era).map_err(failed)?;
        }
        if run.key_count() > MAX_QUERY_KEYS {
            return Err(format!("this query has over {MAX_QUERY_KEYS} devices or groups; use `tidegate query`"));
        }
        run.pass(time.min(scan.frontier()));
        visit_rows(&mut run, &columns, visit)?;
    }
    while run.close_next().map_err(failed)? {
        visit_rows(&mut run, &columns, visit)?;
    }
    Ok(())
}

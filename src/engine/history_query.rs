//! Runs a query once, over readings that come in the order of their times. It is the query's own rules that run, on a
//! shadow.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::Value;

use super::Output;
use super::catalog::Catalog;
use super::rule::compile_stage;
use super::runtime::operator::TableRow;
use super::schema::{EpochEnd, MeterChange};
use super::shadow::Shadow;
use crate::function::Timing;
use crate::model::reading::{FieldName, Reading};
use crate::model::record::{Body, WindowFields};
use crate::model::time::{EventTime, Span};
use crate::plan::query::{self, Lags, Query, QueryText, WindowSettings};
use crate::storage::StateError;

const NAME: &str = "query";
const CACHE_BYTES: usize = 64 << 20;
/// A counter learns its pace from this many readings before a query's times.
const COUNTER_MARGIN: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum QueryError {
    #[error("a reading can't be used: {0}")]
    Rejected(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    State(#[from] StateError),
}

type Result<T> = std::result::Result<T, QueryError>;

/// A query's rules.
pub(crate) struct HistoryQuery {
    catalog: Catalog,
    times: Range<EventTime>,
}

/// What a query needs to know beside its text.
pub(crate) struct QueryOptions {
    pub windows: WindowSettings,
    /// Only these times count. The readings around them may be fed too, and give counters, held values and `LAG` their
    /// start.
    pub times: Range<EventTime>,
    pub meter_changes: Vec<MeterChange>,
}

/// How many readings of each series a query needs on each side of its times.
#[derive(Clone, Copy, Default)]
pub(crate) struct Margins {
    pub before: usize,
    pub after: usize,
    /// How long before the range a held value may have been measured.
    pub hold: Span,
}

pub(crate) struct QueryRun<'a> {
    catalog: &'a Catalog,
    shadow: Shadow<'a>,
    /// The devices or the groups.
    keys: BTreeSet<String>,
    has_window: bool,
    times: Range<EventTime>,
    /// The results that have yet to be taken, each with the start of its window or its reading's time, and a value for
    /// each column.
    pub rows: Vec<(EventTime, Vec<Value>)>,
}

impl HistoryQuery {
    pub fn new(
        query: Query,
        text: QueryText,
        QueryOptions { windows, times, meter_changes }: QueryOptions,
    ) -> HistoryQuery {
        let sources = query.sources.clone();
        let mut catalog = Catalog::of_query(query::rules(NAME, query, text, windows), &sources, compile_stage);
        catalog.meter_changes = meter_changes.into();
        if let Some(first_window) = catalog.rules.iter_mut().find(|rule| rule.operator.reach().is_some()) {
            first_window.counted = Some(times.clone());
        }
        HistoryQuery { catalog, times }
    }

    pub fn margins(&self) -> Margins {
        let rules = &self.catalog.rules;
        let lags = rules.first().and_then(|head| head.spec.kind.stage()?.query.lags.as_ref());
        let depth = lags.map_or(0, Lags::depth);
        let Some(series) = rules.iter().find_map(|rule| rule.operator.reach()).and_then(|reach| reach.series) else {
            return Margins { before: depth, ..Margins::default() };
        };
        let before = depth + if series.is_counter { COUNTER_MARGIN } else { 1 };
        Margins { before, after: series.points().into(), hold: series.hold.unwrap_or_default() }
    }

    /// The series that a reading is a point of. `source` is an index into the query's sources.
    pub fn series_of(&self, source: usize, reading: &Reading, time: EventTime) -> Vec<FieldName> {
        let Some((source, head)) = self.catalog.sources.get(source).zip(self.catalog.rules.first()) else {
            return Vec::new();
        };
        let input = TableRow { table: &source.name, reading, time };
        if head.wants(input) { head.operator.series_of(input) } else { Vec::new() }
    }

    pub fn start(&self) -> Result<QueryRun<'_>> {
        let HistoryQuery { catalog, times } = self;
        let source = catalog.sources.first().ok_or_else(|| StateError::Bug("a query has no source".into()))?;
        let shadow = Shadow::new(catalog, source, CACHE_BYTES)?;
        Ok(QueryRun {
            catalog,
            shadow,
            keys: BTreeSet::new(),
            has_window: false,
            times: times.clone(),
            rows: Vec::new(),
        })
    }
}

impl QueryRun<'_> {
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Notes that no reading from before this time is to come.
    pub fn pass(&mut self, time: EventTime) {
        // A reading at the end of a session still joins it.
        self.shadow.watermark = self.shadow.watermark.max(time - Span(2));
    }

    /// Lets values hold up to this time, even if no reading is as late.
    pub fn hold_until(&mut self, time: EventTime) {
        self.shadow.highest = self.shadow.highest.max(time);
    }

    /// `source` is an index into the query's sources.
    pub fn feed(&mut self, source: usize, reading: &Reading, time: EventTime, era: u32) -> Result<()> {
        let (Some(source), Some(head)) = (self.catalog.sources.get(source), self.catalog.rules.first()) else {
            return Ok(());
        };
        let input = TableRow { table: &source.name, reading, time };
        if !head.wants(input) {
            return Ok(());
        }
        let group = head.spec.group_by.as_ref().map(|template| head.group_of(template, input));
        let group = group.transpose().map_err(QueryError::Rejected)?;
        let key = group.as_ref().unwrap_or(&reading.device);
        if !self.keys.contains(key) {
            self.keys.insert(key.clone());
        }
        self.shadow.turn_to(key);
        self.shadow.feed_reading(source, reading, Timing { time, corrected: false, unsynced_period: None }, era)?;
        self.collect()
    }

    /// Closes the windows of the next key, and returns false if none is left.
    pub fn close_next(&mut self) -> Result<bool> {
        let Some(key) = self.keys.pop_first() else {
            if !std::mem::replace(&mut self.has_window, true) {
                self.add_rows("", (EventTime::MIN, EventTime::MAX), &WindowFields::default())?;
            }
            return Ok(false);
        };
        self.shadow.turn_to(&key);
        let present = self.shadow.highest;
        self.shadow.at_each_rule(|context| context.end_epoch_at(EpochEnd::KeyLost, present))?;
        self.collect().map(|()| true)
    }

    fn add_rows(&mut self, key: &str, bounds: (EventTime, EventTime), figures: &WindowFields) -> Result<()> {
        let Some(query) = self.catalog.rules.last().and_then(|rule| rule.operator.query()) else { return Ok(()) };
        let rows = query.results(key, bounds, figures).map_err(QueryError::Failed)?;
        self.rows
            .extend(rows.into_iter().map(|row| (bounds.0, row.data.0.into_iter().map(|(_, value)| value).collect())));
        Ok(())
    }

    fn collect(&mut self) -> Result<()> {
        for output in std::mem::take(&mut self.shadow.output) {
            let Output::Record(record, _) = output else { continue };
            match record.body {
                Body::Window(window) if window.rule == NAME => {
                    self.has_window = true;
                    self.add_rows(&window.key, (window.start, window.end), &window.fields)?;
                }
                Body::Data(mut output) if self.times.contains(&output.time) => {
                    let stage = self.catalog.rules.last().and_then(|rule| rule.spec.kind.stage());
                    let columns = stage.into_iter().flat_map(|stage| &stage.query.columns);
                    self.rows.push((output.time, columns.map(|column| output.data[&*column.name].take()).collect()));
                }
                Body::Rejected(rejection) => return Err(QueryError::Rejected(rejection.reason)),
                Body::Late { .. } => {
                    return Err(QueryError::Failed(
                        "there are too many devices to put their readings in order; select fewer".into(),
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

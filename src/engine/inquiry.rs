//! Runs a query once, over readings that come in the order of their times. It is the query's own rules that run, on a shadow.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Output;
use super::catalog::Catalog;
use super::rule::compile_stage;
use super::runtime::operator::TableRow;
use super::schema::EpochEnd;
use super::shadow::Shadow;
use crate::function::Timing;
use crate::model::reading::Reading;
use crate::model::record::{Body, WindowFields};
use crate::model::time::{EventTime, Span};
use crate::plan::query::{self, Query, QueryText, WindowSettings};
use crate::storage::StateError;

const NAME: &str = "query";
const CACHE_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum InquiryError {
    #[error("a reading can't be used: {0}")]
    Rejected(String),
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    State(#[from] StateError),
}

type Result<T> = std::result::Result<T, InquiryError>;

/// A query's rules.
pub(crate) struct Inquiry(Catalog);

pub(crate) struct Run<'a> {
    catalog: &'a Catalog,
    shadow: Shadow<'a>,
    /// The devices or the groups.
    keys: BTreeSet<String>,
    has_window: bool,
    /// The results that have yet to be taken, each with the start of its window or its reading's time, and a value for each column.
    pub rows: Vec<(EventTime, Vec<Value>)>,
}

impl Inquiry {
    pub fn new(query: Query, text: QueryText, settings: WindowSettings) -> Inquiry {
        let sources = query.sources.clone();
        let stages = query::rules(NAME, query, text, settings);
        Inquiry(Catalog::of_query(stages, &sources, compile_stage))
    }

    pub fn start(&self) -> Result<Run<'_>> {
        let source = self.0.sources.first().ok_or_else(|| StateError::Bug("a query has no source".into()))?;
        let shadow = Shadow::new(&self.0, source, CACHE_BYTES)?;
        Ok(Run { catalog: &self.0, shadow, keys: BTreeSet::new(), has_window: false, rows: Vec::new() })
    }
}

impl Run<'_> {
    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    /// Notes that no reading from before this time is to come.
    pub fn pass(&mut self, time: EventTime) {
        // A reading at the end of a session still joins it.
        self.shadow.watermark = self.shadow.watermark.max(time - Span(2));
    }

    /// `source` is an index into the query's sources.
    pub fn feed(&mut self, source: usize, reading: &Reading, time: EventTime) -> Result<()> {
        let (Some(source), Some(head)) = (self.catalog.sources.get(source), self.catalog.rules.first()) else {
            return Ok(());
        };
        let input = TableRow { table: &source.name, reading, time };
        if !head.wants(input) {
            return Ok(());
        }
        let group = head.spec.group_by.as_ref().map(|template| head.group_of(template, input));
        let group = group.transpose().map_err(InquiryError::Rejected)?;
        let key = group.as_ref().unwrap_or(&reading.device);
        if !self.keys.contains(key) {
            self.keys.insert(key.clone());
        }
        self.shadow.turn_to(key);
        self.shadow.feed_reading(source, reading, Timing { time, corrected: false, unsynced_period: None })?;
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
        let rows = query.results(key, bounds, figures).map_err(InquiryError::Failed)?;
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
                Body::Data(mut output) => {
                    let stage = self.catalog.rules.last().and_then(|rule| rule.spec.kind.stage());
                    let columns = stage.into_iter().flat_map(|stage| &stage.query.columns);
                    self.rows.push((output.time, columns.map(|column| output.data[&*column.name].take()).collect()));
                }
                Body::Rejected(rejection) => return Err(InquiryError::Rejected(rejection.reason)),
                Body::Late { .. } => {
                    return Err(InquiryError::Failed(
                        "there are too many devices to put their readings in order; select fewer".into(),
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

//! The interface between the runtime and the logic of a rule.

use super::context::Context;
use super::counters::Disposition;
use crate::aggregate::Series;
use crate::engine::rule::{QueryWindow, Reach};
use crate::engine::schema::{Bounds, Due, EpochEnd, Message, SourceId};
use crate::function::{Expiry, Sample};
use crate::model::reading::{FieldName, Reading};
use crate::model::record::ReadingRecord;
use crate::model::time::{EventTime, Span};
use crate::storage::history::Entry;
use crate::storage::{Key, Peek, Result};

/// A rule's input.
pub struct Element<'a> {
    pub sample: Sample<'a>,
    /// The name of the input's source. For a group's record, the name of the rule that made the record.
    pub origin: &'a str,
    /// `None` if the input is another rule's record.
    pub source_id: Option<SourceId>,
    /// The device's watermark from before this reading.
    pub device_watermark: EventTime,
    /// The input revises a window that the rule has already received, or was made from such a revision.
    pub is_revision: bool,
}

/// An input as a query sees it.
#[derive(Clone, Copy)]
pub struct TableRow<'a> {
    /// The name of a source, or of a stage's output.
    pub table: &'a str,
    pub reading: &'a Reading,
    pub time: EventTime,
}

impl<'a> From<&'a Entry> for TableRow<'a> {
    fn from(entry: &'a Entry) -> TableRow<'a> {
        TableRow { table: &entry.source, reading: &entry.reading, time: entry.placing.time }
    }
}

impl<'a> Element<'a> {
    #[inline]
    pub fn row(&self) -> TableRow<'a> {
        TableRow { table: self.origin, reading: self.sample.reading, time: self.sample.time() }
    }

    pub fn reading_record(&self) -> ReadingRecord {
        ReadingRecord::of(self.origin, self.sample.reading, self.sample.time())
    }
}

/// A window that has readings, as inspection shows it.
pub struct OpenWindow {
    pub bounds: Bounds,
    pub readings: u64,
    pub fields: serde_json::Value,
}

/// One field of one device, as a live window rule knows it.
pub struct KnownSeries {
    pub source: SourceId,
    pub device: String,
    pub field: FieldName,
    /// A new series that knows how fast the counter has risen.
    pub pace: Series,
}

/// The logic of a rule. It touches nothing but its [`Context`].
pub(crate) trait Operator {
    /// Whether the rule takes readings through `on_arrival` instead of `on_reading`.
    fn watches_arrivals(&self) -> bool {
        false
    }

    /// The devices for which `on_start` is called whenever the gateway starts.
    fn expected(&self) -> &[String] {
        &[]
    }

    fn on_start(&self, _context: &mut Context) {}

    /// Called when the device is heard, before the reading's timestamp is judged.
    fn on_arrival(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    fn on_reading(&self, _context: &mut Context, _element: &Element) -> Result<Disposition> {
        Ok(Disposition::Accepted)
    }

    fn on_message(&self, _context: &mut Context, _message: &Message) -> Result<()> {
        Ok(())
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()>;

    /// The key's epoch is about to end.
    fn before_epoch_end(&self, _context: &mut Context, _why: EpochEnd) -> Result<()> {
        Ok(())
    }

    /// Whether an input has what the rule is about, if it passes the rule's `where`.
    fn takes(&self, _reading: &Reading) -> bool {
        true
    }

    /// The rule's `where` has left out a reading that has what the rule is about.
    fn on_passed_over(&self, _context: &mut Context, _element: &Element) -> Result<()> {
        Ok(())
    }

    /// The rule has kept its state under new settings.
    fn on_reconfigured(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// Every event-time timer has fired, and the key's times may start again anywhere.
    fn on_epoch_end(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// The open windows of one key, for inspection. `rows` is the prefix of the rule's rows for that key.
    fn open_windows(&self, _peek: &Peek, _rows: &Key, _watermark: EventTime) -> Result<Vec<OpenWindow>> {
        Ok(Vec::new())
    }

    /// Present for a window.
    fn reach(&self) -> Option<&Reach> {
        None
    }

    /// Present for a window of a query.
    fn query(&self) -> Option<&QueryWindow> {
        None
    }

    /// The series of its device in which an input is a point. An empty name stands for whatever a function makes of the
    /// input.
    fn series_of(&self, _input: TableRow) -> Vec<FieldName> {
        vec![FieldName::default()]
    }

    /// An input of this time has been revised, or may be. Returns whether the rule's own results will follow.
    fn on_revised_input(&self, context: &mut Context, time: EventTime) -> Result<bool> {
        context.pass_revised(time);
        Ok(true)
    }

    /// The series of one key. `rows` is the prefix of the rule's rows for that key.
    fn known_series(&self, _peek: &Peek, _rows: &Key) -> Result<Vec<KnownSeries>> {
        Ok(Vec::new())
    }

    /// In a shadow: starts a series from what the live one knows.
    fn seed(&self, _context: &mut Context, _known: &KnownSeries) -> Result<()> {
        Ok(())
    }

    /// In a shadow: the readings so far were only for the series. The wanted windows start at `from`, or else in the
    /// next epoch.
    fn end_warm_up(&self, _context: &mut Context, _from: Option<EventTime>) -> Result<()> {
        Ok(())
    }

    /// How long the instance lasts without input.
    fn expires_after(&self, _context: &Context) -> Option<Span> {
        None
    }

    fn on_expire(&self, _context: &mut Context, _why: Expiry) -> Result<()> {
        Ok(())
    }
}

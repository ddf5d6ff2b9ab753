//! What the runtime calls at each key, and what it gives it.

use super::context::Context;
use super::counters::Disposition;
use crate::engine::schema::{Bounds, Due, Message, SourceId};
use crate::function::{Expiry, Sample};
use crate::model::record::{ReadingRecord, WindowFields};
use crate::model::time::{EventTime, Span};
use crate::storage::{Key, Peek, Result};

/// A rule's input.
pub struct Element<'a> {
    pub sample: Sample<'a>,
    /// The name of its source, or of the rule that made it for a group.
    pub origin: &'a str,
    /// Absent for a record.
    pub source_id: Option<SourceId>,
    /// The watermark of its device, from before this reading.
    pub device_watermark: EventTime,
    /// It revises a window that the rule has had, or was made from such a revision.
    pub is_revision: bool,
}

impl Element<'_> {
    pub fn reading_record(&self) -> ReadingRecord {
        ReadingRecord::of(self.origin, self.sample.reading, self.sample.time())
    }
}

/// A window that has readings, as an operator is shown it.
pub struct OpenWindow {
    pub bounds: Bounds,
    pub readings: u64,
    pub fields: WindowFields,
}

/// The logic of a rule. It touches nothing but its [`Context`].
pub(crate) trait Operator {
    /// Whether it gets `on_arrival`, and has no use for `on_reading`.
    fn watches_arrivals(&self) -> bool {
        false
    }

    /// The devices for which it gets `on_start` whenever the gateway starts.
    fn expected(&self) -> &[String] {
        &[]
    }

    fn on_start(&self, _context: &mut Context) {}

    /// The device was heard, whatever becomes of the reading's time.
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

    /// Every event-time timer has fired, and the key's times may start again anywhere.
    fn on_epoch_end(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// `rows` is the prefix of those that the rule keeps for a key.
    fn open_windows(&self, _peek: &Peek, _rows: &Key, _watermark: EventTime) -> Result<Vec<OpenWindow>> {
        Ok(Vec::new())
    }

    /// How long the instance lasts without input.
    fn expires_after(&self, _context: &Context) -> Option<Span> {
        None
    }

    fn on_expire(&self, _context: &mut Context, _why: Expiry) -> Result<()> {
        Ok(())
    }
}

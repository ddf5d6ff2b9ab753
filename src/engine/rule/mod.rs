//! Rules: what the engine runs at each key. A rule touches nothing but its [`Context`].

mod function;
mod silence;
mod transaction;
mod window;

use std::rc::Rc;

use function::FunctionOperator;

use super::{Context, Disposition, Due, Message, SourceId, StateItem};
use crate::function::{Expiry, Function, Outcome, Registry, Sample, Script};
use crate::model::record::ReadingRecord;
use crate::model::time::{EventTime, Span};
use crate::plan::{RuleKind, RuleSpec};
use crate::storage::{Key, Peek, Result};

/// A rule's input.
pub(crate) struct Element<'a> {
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

    fn on_reading(&self, _context: &mut Context, _timed: &Element) -> Result<Disposition> {
        Ok(Disposition::Accepted)
    }

    fn on_message(&self, _context: &mut Context, _letter: &Message) -> Result<()> {
        Ok(())
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()>;

    /// Every event-time timer has fired, and the key's times may start again anywhere.
    fn on_epoch_end(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    /// `rows` is the prefix of those that the rule keeps for a key.
    fn open_windows(&self, _peek: &Peek, _rows: &Key, _watermark: EventTime) -> Result<Vec<StateItem>> {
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

pub(crate) fn compile(spec: &RuleSpec, registry: &Registry) -> Result<Box<dyn Operator>> {
    let function: Outcome<Rc<dyn Function>> = match &spec.kind {
        RuleKind::Window(window) => return Ok(Box::new(window::Window::new(window, spec.group_by.as_ref())?)),
        RuleKind::Silence(settings) => return Ok(Box::new(silence::Silence::new(settings))),
        RuleKind::Threshold(function) => Ok(Rc::new(function.clone())),
        RuleKind::Deadband(function) => Ok(Rc::new(function.clone())),
        RuleKind::Batch(function) => Ok(Rc::new(function.clone())),
        RuleKind::Snapshot(function) => Ok(Rc::new(function.clone())),
        RuleKind::Script(source) => Script::compile(source).map(|script| Rc::new(script) as _),
        RuleKind::Registered { name, params } => registry.make(name, params),
    };
    Ok(Box::new(FunctionOperator { function, is_foreign: spec.kind.takes_messages() }))
}

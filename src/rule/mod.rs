//! Rules: what the engine runs at each key. A rule touches nothing but its [`Context`].

mod silence;
mod window;

use crate::engine::{Basis, Context, Due, Provenance, Source, World};
use crate::plan::{RuleKind, RuleSpec};
use crate::reading::Reading;
use crate::state::Result;
use crate::time::EventTime;

/// A reading that has been given its time.
pub(crate) struct Timed<'a> {
    pub reading: &'a Reading,
    pub source: &'a Source,
    pub time: EventTime,
    pub basis: Basis,
    /// The watermark of its device, from before this reading.
    pub device_watermark: EventTime,
}

impl Timed<'_> {
    pub fn is_corrected(&self) -> bool {
        matches!(self.basis, Basis::Moved(_))
    }

    /// For the next record, if that carries this reading alone.
    pub fn provenance(&self, world: &World) -> Provenance {
        let unsynced = self.basis.era().and(world.by_gateway_clock().unsynced);
        Provenance { corrected: self.is_corrected(), unsynced }
    }
}

pub(crate) trait Logic {
    /// Whether it gets `on_arrival` in place of `on_reading`.
    fn watches_arrivals(&self) -> bool {
        false
    }

    /// The device was heard, whatever becomes of the reading's time.
    fn on_arrival(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }

    fn on_reading(&self, _context: &mut Context, _timed: &Timed) -> Result<()> {
        Ok(())
    }

    fn on_timer(&self, context: &mut Context, name: &str, due: Due) -> Result<()>;

    /// Every event-time timer has fired, and the key's times may start again anywhere.
    fn on_epoch_end(&self, _context: &mut Context) -> Result<()> {
        Ok(())
    }
}

pub(crate) fn compile(spec: &RuleSpec) -> Result<Box<dyn Logic>> {
    Ok(match &spec.kind {
        RuleKind::Window(window) => Box::new(window::Window::new(window, spec.group_by.as_ref())?),
        RuleKind::Silence { after } => Box::new(silence::Silence { after: *after }),
    })
}

//! Keeps a counter's last value when its series is deleted, because its rule has changed or it has been silent for long. The rise
//! up to its next reading then still counts.

use super::SeriesKeys;
use crate::aggregate::Series;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Fact, LeftCounter, Past, PastKind};
use crate::model::time::Span;
use crate::storage::{Key, Result, codec};

/// Long enough for a meter that is read once a year.
const KEPT_FOR: Span = Span(400 * Span::DAY.0);

/// A digest of the settings that say which values a field's series has.
fn selection(context: &Context) -> Result<u64> {
    let spec = &context.rule.spec;
    // A query's fields are named by their positions.
    let generation = spec.kind.stage().map(|_| context.rule.generation);
    codec::digest(&(&spec.filters, &spec.from, generation))
}

impl SeriesKeys<'_> {
    fn left_key(&self, context: &Context) -> Key {
        let source = self.source.map_or(0, |source| source.0);
        PastKind::Counter.of(context.rule, context.owner).id(source).text(self.device).text(self.field)
    }

    /// Keeps the counter of a series that is about to be deleted, unless its rule is gone for good.
    pub(super) fn leave_counter(&self, context: &mut Context, series: &Series) -> Result<()> {
        if !series.has_level() || !context.has_future() {
            return Ok(());
        }
        let left = LeftCounter { series: series.in_next_epoch(), selection: selection(context)? };
        let (key, kept_until) = (self.left_key(context), context.now() + KEPT_FOR);
        context.note(&key, Fact::Counter(left, kept_until))
    }

    pub(super) fn take_left_counter(&self, context: &mut Context) -> Result<Option<Series>> {
        let key = self.left_key(context);
        let Some(Past(_, Fact::Counter(left, _))) = context.rows().load(&key)? else { return Ok(None) };
        context.state().rows.delete(&key)?;
        Ok((left.selection == selection(context)?).then_some(left.series))
    }
}

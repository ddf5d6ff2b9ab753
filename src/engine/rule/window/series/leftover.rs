//! Keeps a counter's last value when its series is deleted, because its rule has changed or it has been silent for
//! long. The rise up to its next reading then still counts.

use super::SeriesKeys;
use crate::aggregate::Series;
use crate::engine::catalog::Rule;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Fact, LeftCounter, Past, PastKind, SourceId};
use crate::model::time::Span;
use crate::storage::{Key, Result};

/// Long enough for a meter that is read once a year.
const KEPT_FOR: Span = Span(400 * Span::DAY.0);

/// Whether a rule has followed the same readings as a counter ever since it had this generation.
fn has_followed_since(context: &Context, generation: i64) -> bool {
    let rule = context.rule;
    let is_alike = |former: &Rule| {
        let (old, new) = (&former.spec, &rule.spec);
        // A query's fields are named by their positions.
        let has_same_fields = old.kind.stage().is_none() && new.kind.stage().is_none();
        let is_counter = former.operator.reach().and_then(|reach| reach.series).is_some_and(|series| series.is_counter);
        (&old.filters, &old.from, &old.group_by) == (&new.filters, &new.from, &new.group_by)
            && has_same_fields
            && is_counter
    };
    let since = Vec::from_iter(context.former_rules().skip_while(|former| former.generation != generation));
    generation == rule.generation || !since.is_empty() && since.into_iter().all(is_alike)
}

impl SeriesKeys<'_> {
    fn left_key(&self, context: &Context) -> Key {
        let source = SourceId::to_stored(self.source);
        PastKind::Counter.of(context.rule, context.owner).id(source).text(self.device).text(self.field)
    }

    /// Keeps the counter of a series that is about to be deleted, unless its rule is gone for good.
    pub(super) fn leave_counter(&self, context: &mut Context, series: &Series) -> Result<()> {
        if !series.has_level() || !context.has_future() {
            return Ok(());
        }
        let left = LeftCounter { series: series.in_next_epoch(), generation: context.rule.generation };
        let (key, kept_until) = (self.left_key(context), context.now() + KEPT_FOR);
        context.note(&key, Fact::Counter(left, kept_until))
    }

    pub(super) fn take_left_counter(&self, context: &mut Context) -> Result<Option<Series>> {
        let key = self.left_key(context);
        let Some(Past(_, Fact::Counter(left, _))) = context.rows().load(&key)? else { return Ok(None) };
        context.state().rows.delete(&key)?;
        Ok(has_followed_since(context, left.generation).then_some(left.series))
    }
}

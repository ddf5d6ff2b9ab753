//! Sets aside the series that have no point in any open window, so that sending a window doesn't visit them.
//!
//! A key may have far more of those than of the others, as when field names or a group's members come and go.

use super::{SeriesKeys, SeriesRule, for_each_of};
use crate::aggregate::Series;
use crate::engine::runtime::context::Context;
use crate::engine::schema::RowKind;
use crate::model::time::EventTime;
use crate::storage::{Key, Lease, Result};

impl SeriesKeys<'_> {
    fn by_time(&self, series: &Series) -> Key {
        let name = self.segments.get(self.instance.len() + 1..).unwrap_or_default();
        self.instance
            .clone()
            .byte(RowKind::RestingByTime as u8)
            .number(series.newest.unwrap_or(EventTime::MIN).0)
            .bytes(name)
    }

    pub(super) fn put_to_rest(&self, context: &mut Context, series: Lease<Series>) -> Result<()> {
        let series = context.state().remove(series)?;
        context.state().rows.put(&self.by_time(&series), Vec::new());
        let mut row = context.state().lease_or(&self.prefix(RowKind::Resting), Series::default)?;
        *row = series;
        context.state().release(row)
    }

    fn take_resting(&self, context: &mut Context, row: Lease<Series>) -> Result<Series> {
        context.state().rows.delete(&self.by_time(&row))?;
        context.state().remove(row)
    }

    /// The series' row, which is woken if it rests, and is new if there is none.
    pub(super) fn lease(&self, context: &mut Context) -> Result<Lease<Series>> {
        let mut series = context.state().lease_or(&self.prefix(RowKind::Series), Series::default)?;
        if series.is_new()
            && let Some(row) = context.state().lease(&self.prefix(RowKind::Resting))?
        {
            *series = self.take_resting(context, row)?;
        }
        Ok(series)
    }
}

pub(super) fn wake_all(context: &mut Context) -> Result<()> {
    for_each_of(RowKind::Resting, context, |context, keys, row| {
        context.state().release(row)?;
        let series = keys.lease(context)?;
        context.state().release(series)
    })
}

impl SeriesRule {
    /// Whether a series adds nothing to the windows from `start` on, until it gets another point.
    pub(super) fn may_rest(&self, series: &Series, start: EventTime) -> bool {
        let needs_only_points = !(self.has_hold() || self.has_coverage || self.interpolates());
        // A series that reports in every window must not go back and forth.
        needs_only_points
            && series.next.is_none()
            && series.newest.is_some_and(|newest| newest < start - self.max_size())
    }

    /// Deletes the resting series that have had no point for `forget_after` before `limit`.
    pub(super) fn forget_resting(&self, context: &mut Context, limit: EventTime) -> Result<()> {
        let instance = context.prefix();
        let prefix = RowKind::RestingByTime.prefix(context);
        while let Some(key) = context.rows().first_from(&prefix, &prefix)? {
            let mut parts = key.after(&prefix);
            let newest = EventTime(parts.number()?);
            let keys = SeriesKeys::read(&instance, parts)?;
            if limit - newest <= keys.forget_after(context)? {
                break;
            }
            context.state().rows.delete(&key)?;
            if let Some(row) = context.state().lease(&keys.prefix(RowKind::Resting))? {
                let series = context.state().remove(row)?;
                keys.leave_counter(context, &series)?;
            }
            self.delete_parts(context, &keys)?;
        }
        Ok(())
    }
}

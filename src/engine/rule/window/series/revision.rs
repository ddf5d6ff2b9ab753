//! The series' part in revisions: a live one that has missed a point, and one that is made again from the history.

use super::{SeriesKeys, SeriesRule, for_each_series};
use crate::aggregate::Series;
use crate::engine::rule::window::SeriesReach;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::{Element, KnownSeries};
use crate::engine::schema::{Due, EpochEnd, FIRE, IDLE, RowKind, SourceId};
use crate::model::reading::Field;
use crate::model::time::{EventTime, Span};
use crate::storage::{Key, Peek, Result};

impl SeriesRule {
    pub fn reach(&self) -> SeriesReach {
        SeriesReach {
            hold: self.settings.hold,
            is_counter: self.settings.is_counter,
            interpolates: self.interpolates(),
            counts_silent: self.is_group && self.has_coverage,
        }
    }

    /// Notes that the series lack these points, so that the windows of their next points are tainted.
    pub fn note_missed(&self, context: &mut Context, element: &Element, fields: &[Field]) -> Result<()> {
        let instance = context.prefix();
        for field in fields.iter().filter(|field| field.number().is_some()) {
            let keys = SeriesKeys::new(&instance, element.source_id, &element.sample.reading.device, &field.name);
            let time = element.sample.time();
            let series = keys.lease(context)?;
            let newest = series.newest;
            context.state().release(series)?;
            if newest < Some(time) {
                // The newest point carries its value into the open windows, however late it is.
                let in_order = Element { device_watermark: time - Span::MILLI, ..*element };
                self.add(context, &in_order, std::slice::from_ref(field), time)?;
            }
            let mut series = keys.lease(context)?;
            if series.unsure != self.reach().points() {
                series.unsure = self.reach().points();
            }
            context.state().release(series)?;
        }
        Ok(())
    }

    pub fn note_all_missed(&self, context: &mut Context) -> Result<()> {
        super::resting::wake_all(context)?;
        for_each_series(context, |context, _, mut series| {
            series.unsure = self.reach().points();
            context.state().release(series)
        })
    }

    /// The series of an instance, whose rows have this prefix.
    pub fn known(&self, peek: &Peek, rows: &Key) -> Result<Vec<KnownSeries>> {
        let mut known = Vec::new();
        for prefix in [RowKind::Series, RowKind::Resting].map(|kind| rows.clone().byte(kind as u8)) {
            for key in peek.rows.keys_under(&prefix) {
                let key = key?;
                let mut parts = key.after(&prefix);
                let (source, device, field) = (SourceId(parts.id()?), parts.text()?.into(), parts.text()?.into());
                known.extend(peek.read(&key, Series::pace)?.map(|pace| KnownSeries { source, device, field, pace }));
            }
        }
        Ok(known)
    }

    /// Lets a series know how fast its counter has risen, before the readings that it is made again from.
    pub fn seed(&self, context: &mut Context, known: &KnownSeries) -> Result<()> {
        let instance = context.prefix();
        let keys = SeriesKeys::new(&instance, Some(known.source), &known.device, &known.field);
        let mut series = keys.lease(context)?;
        *series = known.pace.clone();
        context.state().release(series)
    }

    /// Settles the points that lie before the wanted windows. Those start at `from`, or else in the next epoch.
    pub fn end_warm_up(&self, context: &mut Context, from: Option<EventTime>) -> Result<()> {
        self.wind_up(context, EpochEnd::NewClock)?;
        if from.is_none() {
            self.end_epoch(context)?;
        }
        let first = from.filter(|_| self.fills_gaps()).map(|from| self.window_at(from));
        context.set_timer(FIRE, first.map(Due::Event));
        context.set_timer(IDLE, None);
        Ok(())
    }
}

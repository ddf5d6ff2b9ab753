//! Turns rules into their stored form, and back.
//!
//! Converting back never fails, so no stored plan can prevent its state from being opened. A part that this program
//! can't read is replaced by a value that no configuration has. The rule then counts as changed, and sends what it
//! holds.

use jiff::tz::TimeZone;

use super::source::stored_expression;
use crate::aggregate::Aggregate;
use crate::decode::ClockSpec;
use crate::engine::rule::find_zone;
use crate::engine::schema::{
    StoredClock, StoredFunction, StoredKind, StoredLength, StoredShape, StoredSilence, StoredSpec, StoredStage,
    StoredWindow,
};
use crate::function::{FunctionSpec, Needs};
use crate::model::template::Template;
use crate::plan::query::{QueryText, Stage};
use crate::plan::{Length, RuleKind, RuleSpec, Shape, SilenceSpec, WindowSpec};
use crate::sql::{self, Purpose};

impl From<ClockSpec> for StoredClock {
    fn from(clock: ClockSpec) -> StoredClock {
        let ClockSpec { corrected, out_of_order, idle_after, forget_after } = clock;
        StoredClock { corrected, out_of_order, idle_after, forget_after }
    }
}

impl From<StoredClock> for ClockSpec {
    fn from(clock: StoredClock) -> ClockSpec {
        let StoredClock { corrected, out_of_order, idle_after, forget_after } = clock;
        ClockSpec { corrected, out_of_order, idle_after, forget_after }
    }
}

impl From<&RuleSpec> for StoredSpec {
    fn from(spec: &RuleSpec) -> StoredSpec {
        let RuleSpec { name, sources, group_by, kind, filters, from, regroup, expire_after } = spec.clone();
        let kind = match kind {
            RuleKind::Window(window) => StoredKind::Window(window.into()),
            RuleKind::Select(stage) => StoredKind::Select(stage.into()),
            RuleKind::Silence(SilenceSpec { after, expected }) => {
                StoredKind::Silence(StoredSilence { after, expected })
            }
            RuleKind::Function(FunctionSpec { kind, is_registered, settings, needs }) => {
                StoredKind::Function(StoredFunction {
                    kind,
                    is_registered,
                    settings,
                    needs_watermark: needs.watermark,
                    is_user_code: needs.is_user_code,
                })
            }
        };
        StoredSpec {
            name,
            sources,
            group_by: group_by.map(Into::into),
            kind,
            filters: filters.into_iter().map(Into::into).collect(),
            from,
            regroup: regroup.map(Into::into),
            expire_after,
        }
    }
}

impl From<&StoredSpec> for RuleSpec {
    fn from(stored: &StoredSpec) -> RuleSpec {
        let StoredSpec { name, sources, group_by, kind, filters, from, regroup, expire_after } = stored.clone();
        let kind = match kind {
            StoredKind::Window(window) => RuleKind::Window(window.into()),
            StoredKind::Select(stage) => RuleKind::Select(stage.into()),
            StoredKind::Silence(StoredSilence { after, expected }) => {
                RuleKind::Silence(SilenceSpec { after, expected })
            }
            StoredKind::Function(StoredFunction { kind, is_registered, settings, needs_watermark, is_user_code }) => {
                let needs = Needs::of_stored(&kind, is_registered, &settings);
                let needs = Needs { watermark: needs_watermark, is_user_code, ..needs };
                RuleKind::Function(FunctionSpec { kind, is_registered, settings, needs })
            }
        };
        let template = |text: String| Template::try_from(text.clone()).unwrap_or_else(|_| Template::literal(text));

        RuleSpec {
            name,
            sources,
            group_by: group_by.map(template),
            kind,
            filters: filters.into_iter().map(stored_expression).collect(),
            from,
            regroup: regroup.map(template),
            expire_after,
        }
    }
}

impl From<WindowSpec> for StoredWindow {
    fn from(window: WindowSpec) -> StoredWindow {
        let WindowSpec { shape, allowed_lateness, early, fields, aggregates, hold, wraps_at, takes_late, query } =
            window;
        let length = |length| match length {
            Length::Fixed(span) => StoredLength::Fixed(span),
            Length::Months(months) => StoredLength::Months(months),
        };
        let shape = match shape {
            Shape::Grid { size, every, offset, zone } => {
                StoredShape::Grid { size: length(size), every: length(every), offset, zone }
            }
            Shape::Session { gap } => StoredShape::Session { gap },
        };
        let aggregates = aggregates.iter().map(Aggregate::name).collect();
        StoredWindow {
            shape,
            allowed_lateness,
            early,
            fields,
            aggregates,
            hold,
            wraps_at,
            takes_late,
            query: query.map(Into::into),
        }
    }
}

impl From<StoredWindow> for WindowSpec {
    fn from(window: StoredWindow) -> WindowSpec {
        let StoredWindow { shape, allowed_lateness, early, fields, aggregates, hold, wraps_at, takes_late, query } =
            window;
        let length = |length| match length {
            StoredLength::Fixed(span) => Length::Fixed(span),
            StoredLength::Months(months) => Length::Months(months),
        };
        let shape = match shape {
            StoredShape::Grid { size, every, offset, zone } => {
                Shape::Grid { size: length(size), every: length(every), offset, zone }
            }
            StoredShape::Session { gap } => Shape::Session { gap },
        };
        let query = query.map(Stage::from);
        let aggregates = match query.as_ref().and_then(Stage::window) {
            Some(window) => window.aggregates(),
            None => aggregates.into_iter().filter_map(|name| name.try_into().ok()).collect(),
        };
        WindowSpec { shape, allowed_lateness, early, fields, aggregates, hold, wraps_at, takes_late, query }
    }
}

impl From<Stage> for StoredStage {
    fn from(Stage { text, index, .. }: Stage) -> StoredStage {
        StoredStage { sql: text.sql.clone(), zone: text.zone.clone(), index: index as u16 }
    }
}

impl From<StoredStage> for Stage {
    fn from(StoredStage { sql, zone, index }: StoredStage) -> Stage {
        let compiled =
            sql::compile(&sql, zone.as_deref().map(|name| find_zone(name).unwrap_or(TimeZone::UTC)), Purpose::Rule);
        let query = compiled.map(|compiled| compiled.query).unwrap_or_default();
        Stage { query: query.into(), text: QueryText { sql, zone }.into(), index: index.into() }
    }
}

//! Makes a window's record, and sends it unless upstream already has the same.

use super::series;
use crate::aggregate::{AccumulatorParts, Aggregate, SeriesAggregate, Summary};
use crate::engine::runtime::Provenance;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Bounds, Lineage, RowKind, Sent, figures_digest};
use crate::function::{Timing, WindowMark};
use crate::model::reading::{Field, FieldName};
use crate::model::record::{self, AggregateValue, Body, OrderedMap, Pane, WindowFields};
use crate::model::time::{EventTime, Span};
use crate::plan::WindowSpec;
use crate::storage::{Key, Result};

impl RowKind {
    /// What the keys of all such rows start with.
    pub fn prefix(self, context: &Context) -> Key {
        context.prefix().byte(self as u8)
    }
}

impl Lineage {
    /// Records from different stretches of doubt would move apart, so a window that has such never moves.
    pub fn join(self, other: Lineage) -> Lineage {
        Lineage(if self.1 == other.1 { self.0.min(other.0) } else { 0 }, other.1, self.2 || other.2)
    }
}

/// A window as it stands.
pub(super) struct PaneDraft<'a> {
    pub bounds: Bounds,
    pub summary: &'a Summary,
    pub sent: Option<Sent>,
    pub replaces: &'a [Bounds],
    /// That of the sessions which it replaces.
    pub inherited: Option<Lineage>,
}

pub(super) struct Panes {
    aggregates: Vec<(FieldName, Aggregate)>,
    pub needs: AccumulatorParts,
    pub needs_order: bool,
    pub lateness: Span,
}

impl Panes {
    pub fn new(spec: &WindowSpec) -> Panes {
        Panes {
            aggregates: spec.aggregates.iter().map(|aggregate| (aggregate.name().into(), *aggregate)).collect(),
            needs: AccumulatorParts::of(&spec.aggregates),
            needs_order: spec.aggregates.iter().any(Aggregate::needs_order),
            lateness: spec.allowed_lateness,
        }
    }

    /// Whether the watermark has deleted the window with this last millisecond.
    pub fn is_gone(&self, context: &Context, window: EventTime) -> bool {
        window + self.lateness <= context.watermark
    }

    pub fn figures<'c>(&self, summary: &Summary, series: impl Fn(&str) -> Option<&'c SeriesAggregate>) -> WindowFields {
        let fields = summary.fields().iter().map(|(name, accumulator)| {
            let figure = |(label, aggregate): &(FieldName, Aggregate)| {
                (label.clone(), accumulator.figure(*aggregate, series(name)))
            };
            (name.clone(), OrderedMap(self.aggregates.iter().map(figure).collect()))
        });
        OrderedMap(fields.collect())
    }

    /// Returns what to remember, if a record was sent and the window stays.
    pub fn send(&self, context: &mut Context, draft: PaneDraft, pane: Pane) -> Result<Option<Sent>> {
        let PaneDraft { bounds: (start, end), summary, sent, replaces, inherited } = draft;
        if summary.readings == 0 {
            return Ok(None);
        }
        // An early pane speaks only of the time so far.
        let until = if pane == Pane::Early { end.min(context.highest()) } else { end };
        let series_aggregates = if self.needs_order {
            series::series_aggregates(context, (start, end), until)?
        } else {
            Default::default()
        };
        let fields = self.figures(summary, |name| series_aggregates.get(name));
        let stays = !self.is_gone(context, end - Span::MILLI);
        let digest = if stays || sent.is_some() { figures_digest(summary.readings, &fields)? } else { 0 };
        let unchanged = sent.filter(|sent| sent.digest == digest);
        let (earlier, revision) =
            (sent.map(|sent| sent.lineage).or(inherited), sent.map_or(0, |sent| sent.revision + 1));
        // An early pane is no result yet.
        let is_passed = context.has_followers() && pane != Pane::Early && !unchanged.is_some_and(|sent| sent.is_passed);
        if is_passed {
            let (revision, is_known) =
                (unchanged.map_or(revision, |sent| sent.revision), earlier.is_some_and(|earlier| earlier.2));
            context.is_revising = is_known;
            let timing = Timing {
                time: end - Span::MILLI,
                corrected: summary.corrected,
                unsynced_period: context.unsynced_period(),
            };
            context.pass(timing, flatten(&fields), Some(WindowMark { start, end, revision }), None);
        }
        if let Some(Sent { revision, lineage: Lineage(first, unsynced_period, _), .. }) = unchanged {
            return Ok((is_passed && stays).then_some(Sent {
                revision,
                digest,
                lineage: Lineage(first, unsynced_period, true),
                is_passed,
            }));
        }

        let own = Lineage(context.next_record(), context.unsynced_period(), is_passed);
        let lineage = earlier.map_or(own, |earlier| earlier.join(own));
        let window = record::Window {
            rule: context.rule.spec.name.clone(),
            source: context.source().map(|source| source.name.clone()),
            key: context.key().into(),
            epoch: context.epoch(),
            replaces: replaces.to_vec(),
            skew_ms: context.skew(),
            start,
            end,
            pane,
            revision,
            fields,
        };
        let unsynced = lineage.1.map(|unsynced_period| (unsynced_period, lineage.0));
        context.emit(
            Body::Window(window),
            Provenance { labels: context.labels(), corrected: summary.corrected, unsynced },
        );
        Ok(stays.then_some(Sent { revision, digest, lineage, is_passed }))
    }
}

/// As the fields of a reading, with names such as `temp.mean`.
fn flatten(fields: &WindowFields) -> Vec<Field> {
    let figures =
        fields.0.iter().flat_map(|(field, figures)| figures.0.iter().map(move |(name, figure)| (field, name, figure)));
    let field = |(field, name, figure): (_, _, &AggregateValue)| {
        Some(Field { name: format!("{field}.{name}").into(), value: figure.value()? })
    };
    figures.filter_map(field).collect()
}

//! Makes a window's record, and sends it unless the same values have already been sent.

use std::borrow::Cow;

use super::Reach;
use super::series::{SeriesFigures, SeriesRule};
use crate::aggregate::{AccumulatorParts, Aggregate, SeriesAggregate, Summary};
use crate::engine::rule::QueryWindow;
use crate::engine::runtime::Provenance;
use crate::engine::runtime::context::Context;
use crate::engine::runtime::operator::Element;
use crate::engine::schema::{Bounds, Lineage, RowKind, Sent, figures_digest};
use crate::function::{Timing, WindowMark};
use crate::model::limits;
use crate::model::reading::{Field, FieldName};
use crate::model::record::{self, AggregateValue, OrderedMap, Pane, WindowFields};
use crate::model::time::{EventTime, Span};
use crate::plan::WindowSpec;
use crate::storage::{Key, Result};

impl RowKind {
    /// The prefix of the keys of an instance's rows of this kind.
    pub fn prefix(self, context: &Context) -> Key {
        context.prefix().byte(self as u8)
    }
}

impl Lineage {
    /// Records from different unsynchronised periods would be corrected by different amounts, so a window that has such
    /// records is never corrected. A first record of 0 marks that.
    pub fn join(self, other: Lineage) -> Lineage {
        let Lineage(first, period, is_passed) = self;
        let Lineage(other_first, other_period, other_is_passed) = other;
        let first = if period == other_period { first.min(other_first) } else { 0 };
        Lineage(first, other_period, is_passed || other_is_passed)
    }
}

/// A window as it stands.
pub(super) struct PaneDraft<'a> {
    pub bounds: Bounds,
    pub summary: &'a Summary,
    pub sent: Option<Sent>,
    pub replaces: &'a [Bounds],
    /// The lineage of the sessions that this window replaces.
    pub inherited: Option<Lineage>,
}

struct Figures {
    fields: WindowFields,
    /// The window is kept beyond its time, for a revision.
    is_retained: bool,
    /// The next readings are sure to revise the window.
    is_short: bool,
}

pub(super) struct Panes {
    aggregates: Vec<(FieldName, Aggregate)>,
    pub needs: AccumulatorParts,
    pub series: Option<SeriesRule>,
    pub is_group: bool,
    pub lateness: Span,
    pub query: Option<QueryWindow>,
    pub max_fields: usize,
}

impl Panes {
    pub fn new(spec: &WindowSpec, series: Option<SeriesRule>, is_group: bool) -> Panes {
        Panes {
            aggregates: spec.aggregates.iter().map(|aggregate| (aggregate.name().into(), *aggregate)).collect(),
            needs: AccumulatorParts::of(&spec.aggregates).of_group(is_group),
            series,
            is_group,
            lateness: spec.allowed_lateness,
            query: spec.query.clone().map(|stage| QueryWindow::new(stage, is_group)),
            max_fields: if spec.query.is_some() { limits::QUERY_FIELDS } else { limits::FIELDS },
        }
    }

    #[inline(always)]
    pub fn add_to(&self, context: &Context, summary: &mut Summary, element: &Element, fields: &[Field]) {
        // The reading that closes a window may already have other labels.
        if !element.sample.labels.is_empty() && context.source().is_some_and(|source| !source.labels.is_empty()) {
            summary.note_labels(element.sample.time(), element.sample.labels);
        }
        let parts_of = |name: &FieldName| self.query.as_ref().map_or(self.needs, |query| query.parts(name));
        summary.add(fields, element.sample.time(), element.sample.timing.corrected, parts_of);
    }

    /// The fields whose aggregates need order.
    pub fn points<'f>(&self, fields: &'f [Field]) -> Cow<'f, [Field]> {
        match &self.query {
            Some(query) if !fields.iter().all(|field| query.needs_order(&field.name)) => {
                fields.iter().filter(|field| query.needs_order(&field.name)).cloned().collect()
            }
            _ => fields.into(),
        }
    }

    /// Adds an input to its series, if there are any. Its slice or session starts at `start`.
    #[inline(always)]
    pub fn add_points(
        &self,
        context: &mut Context,
        element: &Element,
        fields: &[Field],
        start: EventTime,
    ) -> Result<()> {
        self.series.as_ref().map_or(Ok(()), |series| series.add(context, element, &self.points(fields), start))
    }

    /// Whether the watermark has deleted the window with this last millisecond.
    pub fn is_gone(&self, context: &Context, window: EventTime) -> bool {
        window + self.lateness <= context.watermark
    }

    pub fn aggregate_values<'c>(
        &self,
        summary: &Summary,
        series: impl Fn(&str) -> Option<&'c SeriesAggregate>,
    ) -> WindowFields {
        let fields = summary.fields().iter().map(|(name, accumulator)| {
            let value = |(label, aggregate): &(FieldName, Aggregate)| {
                let figure = match (aggregate, series(name)) {
                    // Only the series can tell a group's devices apart.
                    (Aggregate::Change, None) if self.is_group => AggregateValue::Undefined,
                    (Aggregate::Change, _) if !self.is_group => accumulator.figure(*aggregate, None),
                    (_, series) => accumulator.figure(*aggregate, series),
                };
                (label.clone(), figure)
            };
            let aggregates = self.query.as_ref().map_or(&self.aggregates[..], |query| query.aggregates(name));
            (name.clone(), OrderedMap(aggregates.iter().map(value).collect()))
        });
        OrderedMap(fields.collect())
    }

    /// Absent if the window has no readings, and neither a held value nor a counter's gap reaches it.
    fn figures(&self, context: &mut Context, draft: &PaneDraft, pane: Pane) -> Result<Option<Figures>> {
        let PaneDraft { bounds, summary, sent, .. } = *draft;
        let (start, end) = context.rule.clip(bounds);
        // The hour that a zone skips is a window without any length.
        let may_be_reached = start < end && self.series.as_ref().is_some_and(SeriesRule::fills_gaps);
        if summary.readings == 0 && !may_be_reached {
            return Ok(None);
        }
        let Some(series) = &self.series else {
            return Ok(Some(Figures {
                fields: self.aggregate_values(summary, |_| None),
                is_retained: false,
                is_short: false,
            }));
        };
        let until = match context.ending {
            // An early pane covers only the time so far.
            _ if pane == Pane::Early && series.has_hold() => context.present(),
            _ if pane == Pane::Early => context.highest(),
            // The rest of the window belongs to the next epoch.
            Some(ending) if !ending.is_end_of_input => ending.present,
            _ => end,
        };
        let SeriesFigures { fields, is_unsettled, is_short } = series.figures(context, (start, end), until.min(end))?;
        let is_retained = series.retain(context, bounds.1 - Span::MILLI, is_unsettled)?;
        let mut summary = Cow::Borrowed(summary);
        if series.fills_gaps() {
            // An epoch can turn out to have ended before a window that was sent with a held value.
            let is_taken_back = sent.is_some() && summary.readings == 0 && until <= start;
            for (name, _) in fields.iter().filter(|(_, aggregate)| aggregate.is_reached || is_taken_back) {
                summary.to_mut().mention(name, self.max_fields);
            }
        }
        if summary.fields().is_empty() {
            return Ok(None);
        }
        Ok(Some(Figures {
            fields: self.aggregate_values(&summary, |name| fields.get(name)),
            is_retained,
            is_short: series.awaits_reading(context, end, is_short),
        }))
    }

    /// Sends a pane, and passes it to the rule's followers. Returns what to remember about the window, or `None` if
    /// nothing was sent or passed, or if the window is about to be deleted.
    pub fn send(&self, context: &mut Context, draft: PaneDraft, pane: Pane) -> Result<Option<Sent>> {
        let bounds = draft.bounds;
        let is_put_off = context.sends_later(bounds);
        if is_put_off {
            context.taint(bounds.0);
        }
        let is_tainted = context.is_tainted(bounds.0);
        let mut digest = None;
        let sent = self.make(context, draft, pane, |context, window, provenance| {
            if is_put_off {
                return Ok(());
            }
            if is_tainted {
                digest = Some(figures_digest(0, &window.fields)?);
            }
            if context.rule.operator.reach().is_some_and(Reach::is_session) {
                context.note_session(bounds, &window.replaces)?;
            }
            context.send_window(window, provenance)
        })?;
        if is_tainted {
            context.mark_window(bounds, digest, pane == Pane::Early)?;
        }
        Ok(sent)
    }

    /// Calls `emit` with the record, unless it is unchanged.
    #[inline(always)]
    fn make(
        &self,
        context: &mut Context,
        draft: PaneDraft,
        pane: Pane,
        emit: impl FnOnce(&mut Context, record::Window, Provenance) -> Result<()>,
    ) -> Result<Option<Sent>> {
        let PaneDraft { bounds: (start, end), summary, sent, replaces, inherited } = draft;
        let Some(Figures { fields, is_retained, is_short }) = self.figures(context, &draft, pane)? else {
            return Ok(None);
        };
        let stays = is_retained || !self.is_gone(context, end - Span::MILLI);

        let pane = if is_short && pane == Pane::OnTime { Pane::Idle } else { pane };
        let digest = if stays || sent.is_some() { figures_digest(summary.readings, &fields)? } else { 0 };
        let unchanged = sent.filter(|sent| sent.digest == digest);
        let earlier = sent.map(|sent| sent.lineage).or(inherited);
        let revision = match unchanged {
            Some(sent) => sent.revision,
            None => context.number_revision(start, sent.map_or(0, |sent| sent.revision + 1)),
        };
        let labels = summary.labels().map_or_else(|| context.labels(), Clone::clone);
        // Followers get only results, and not a pane that is sure to be revised.
        let is_result = pane != Pane::Early && !is_short;
        let is_passed = context.has_followers() && is_result && !unchanged.is_some_and(|sent| sent.is_passed);
        if is_passed {
            context.is_revising = earlier.is_some_and(|Lineage(_, _, was_passed)| was_passed);
            let timing = Timing {
                time: end - Span::MILLI,
                corrected: summary.corrected,
                unsynced_period: context.unsynced_period(),
            };
            context.pass_window(timing, WindowMark { start, end, revision }, &fields, &labels, replaces);
        }
        if let Some(Sent { revision, lineage: Lineage(first, unsynced_period, _), .. }) = unchanged {
            if !is_passed || !stays {
                return Ok(None);
            }
            let lineage = Lineage(first, unsynced_period, true);
            return Ok(Some(Sent { revision, digest, lineage, is_passed }));
        }

        let current = Lineage(context.next_record(), context.unsynced_period(), is_passed);
        let lineage = earlier.map_or(current, |earlier| earlier.join(current));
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
        let provenance = Provenance { labels, corrected: summary.corrected, unsynced };
        emit(context, window, provenance)?;
        Ok(stays.then_some(Sent { revision, digest, lineage, is_passed }))
    }
}

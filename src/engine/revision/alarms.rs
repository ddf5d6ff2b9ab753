//! Finds the excursions that an alarm has missed, because their readings came out of order.
//!
//! An upload may come in pieces, and a later piece can move the start or the end of an excursion. So the first look, a
//! few seconds after a piece, reports only an excursion that has no hole in its readings. The second comes when the
//! upload seems to be over.

use super::Task;
use super::job::{JobChannel, Work};
use super::reader::{Reader, any_field};
use super::run::{Collector, Until, run};
use super::warm_up::WARM_UP;
use crate::engine::schema::{Excursion, Finding, FoundOutput};
use crate::model::record::{Body, Record, UnsyncedPeriod};
use crate::model::time::{EventTime, Span};
use crate::plan::RuleKind;
use crate::storage::End;
use crate::storage::history::Entry;

/// The most excursions in one step of the journal.
const CHUNK: usize = 128;
/// A silence is a hole if it is this many times as long as the one before or after it.
const HOLE: i64 = 3;

pub(super) async fn find_excursions(channel: &JobChannel, task: &Task) -> Work {
    let reader = Reader::new(channel, task, &task.chain)?;
    let RuleKind::Function(function) = &reader.target.spec.kind else { return Ok(()) };
    let windows = task.chain.rules.iter().filter_map(|rule| rule.operator.reach());
    let size = windows.fold(Span::ZERO, |sum, reach| sum + reach.size());
    let margin = function.needs.looks_back + size;
    // The windows that are still open have nothing to say yet.
    let reached = if size > Span::ZERO { task.reached } else { EventTime::MAX - Span::DAY };

    let edge = task.stretch.first - margin - size * 3;
    let before = reader.nearest(None, &[any_field()], (End::Last, edge), WARM_UP).await?.pop().unwrap_or_default();
    let from = task.chain.first_input(reader.target, before.front().map_or(edge, |entry| entry.placing.time));
    let is_cut_off = before.len() == WARM_UP;
    drop(before);
    let edge = task.stretch.last + margin;
    let last_raise = reader.neighbour(End::First, edge + Span::MILLI).await?.unwrap_or(edge) + size;

    let mut to = last_raise;
    loop {
        let older_until = if is_cut_off { from + margin + size } else { EventTime::MIN };
        let (open, found, seen, holes) = Default::default();
        let mut excursions = Excursions { task, margin, last_raise, older_until, open, found, seen, holes };
        run(reader, from, Until::Watermark(to.min(reached), None), &mut excursions).await?;
        let is_over =
            excursions.open.is_none() || to >= reached || reader.neighbour(End::First, to + Span(2)).await?.is_none();
        if is_over && let Some(raised) = excursions.open.take() {
            excursions.add(raised, None);
        }
        if let Some(finding) = excursions.drain(1) {
            channel.report(finding).await;
        }
        if is_over {
            return Ok(());
        }
        to = to + (to - from).max(Span::MINUTE) * 4;
    }
}

struct Excursions<'t> {
    task: &'t Task,
    /// How long before its alarm an excursion may have begun.
    margin: Span,
    /// A later alarm has nothing to do with the stretch.
    last_raise: EventTime,
    /// An alarm by this time may belong to an excursion that began before the first reading.
    older_until: EventTime,
    open: Option<FoundOutput>,
    found: Vec<Excursion>,
    /// The times of the last two inputs.
    seen: [Option<EventTime>; 2],
    /// In the order of their times.
    holes: Vec<(EventTime, EventTime)>,
}

impl Excursions<'_> {
    fn add(&mut self, raised: FoundOutput, cleared: Option<FoundOutput>) {
        if cleared.as_ref().is_none_or(|cleared| cleared.time >= self.task.stretch.first) {
            self.found.push(Excursion { is_older: raised.time <= self.older_until, raised, cleared });
        }
    }

    fn is_complete(&self, Excursion { raised, cleared, .. }: &Excursion) -> bool {
        let next_hole = self.holes.partition_point(|(_, end)| *end < raised.time - self.margin);
        cleared
            .as_ref()
            .is_some_and(|cleared| self.holes.get(next_hole).is_none_or(|(start, _)| *start >= cleared.time))
    }

    fn drain(&mut self, min: usize) -> Option<Finding> {
        if self.found.len() < min {
            return None;
        }
        let mut found = std::mem::take(&mut self.found);
        found.retain(|excursion| self.task.stretch.looks > 0 || self.is_complete(excursion));
        (!found.is_empty()).then_some(Finding::Excursions(found))
    }
}

impl Collector for Excursions<'_> {
    fn see(&mut self, entry: &Entry) {
        let time = entry.placing.time;
        if self.seen[1] >= Some(time) || self.task.stretch.looks > 0 {
            return;
        }
        if let [Some(first), Some(second)] = self.seen {
            let hole = match (second - first, time - second) {
                (before, after) if before > after * HOLE => Some((first, second)),
                (before, after) if after > before * HOLE => Some((second, time)),
                _ => None,
            };
            self.holes
                .extend(hole.filter(|(_, end)| *end + self.margin >= self.task.stretch.first || self.open.is_some()));
        }
        self.seen = [self.seen[1], Some(time)];
    }

    fn take(
        &mut self,
        record: Record,
        unsynced_period: Option<UnsyncedPeriod>,
        _: &dyn Fn(EventTime, EventTime) -> bool,
    ) {
        let Record { body: Body::Event(output), labels, corrected, .. } = record else { return };
        let event = FoundOutput { time: output.time, corrected, unsynced_period, labels, data: output.data };
        if event.data["state"] == "raised" {
            self.open = Some(event).filter(|event| event.time <= self.last_raise);
        } else if let Some(raised) = self.open.take().filter(|_| event.data["state"] == "cleared") {
            self.add(raised, Some(event));
        }
    }

    fn finding(&mut self) -> Option<Finding> {
        self.drain(CHUNK)
    }
}

//! Works out the windows that a stretch of input has changed.

use std::collections::{BTreeMap, BTreeSet};

use super::Task;
use super::job::{JobChannel, Stop, Work};
use super::lags;
use super::reader::Reader;
use super::run::{Collector, Until, run};
use super::tracks::Members;
use crate::engine::catalog::Rule;
use crate::engine::rule::{Reach, SeriesReach};
use crate::engine::schema::{Bounds, Ended, EpochEnd, Finding, RevisedWindow, Stretch};
use crate::model::record::{AggregateValue, Body, Pane, Record, UnsyncedPeriod};
use crate::model::time::{EventTime, Span};
use crate::model::value::Number;
use crate::storage::End;
use crate::storage::history::Entry;

/// The most windows in one step of the journal.
const CHUNK: usize = 128;
/// The aggregates that upstream adds up over epochs.
const ADDITIVE: [&str; 5] = ["sum", "increase", "interpolated_increase", "change", "integral"];

pub(super) async fn revise(channel: &JobChannel, task: &Task, reach: &Reach) -> Work {
    let Task { stretch, scope, .. } = task;
    let reader = Reader::new(channel, task, &task.chain)?;
    let mut times = (stretch.first, stretch.last);
    if let Some(series) = reach.series.filter(|_| stretch.spreads) {
        times = spread(reader, series, times).await?;
    }
    if stretch.spreads && reader.head.spec.kind.has_lags() && windows_above(reader, reader.target).next().is_none() {
        times.1 = lags::reach(reader, times.0..times.1 + Span::MILLI, End::First).await?;
    }
    let is_query = reader.target.operator.query().is_some();
    // The old rows of a window may have other keys than the new ones, so all of them go first.
    if let Some(former) = task.former.as_ref().filter(|_| is_query) {
        let purpose = Purpose::Empty { kept: BTreeSet::new(), until: EventTime::MAX };
        Windows::new(Reader::new(channel, task, former)?, times, purpose).work_out(scope.ended).await?;
    }
    let mut windows = Windows::new(reader, times, Purpose::Revise);
    windows.is_all_late = task.has_followers && is_all_late(reader, reach, stretch).await?;
    if task.former.is_some() {
        windows.sent = Some(BTreeSet::new());
    } else if let Some(done) = task.done {
        windows.times.0 = times.0.max(done + Span::MILLI);
    }
    windows.work_out(scope.ended).await?;
    let is_short = windows.is_short || reader.chain.first_input(reader.target, stretch.first) < reader.complete_from();

    if let Some(former) = task.former.as_ref().filter(|_| !is_query) {
        let purpose = Purpose::Empty { kept: windows.sent.unwrap_or_default(), until: EventTime::MAX };
        Windows::new(Reader::new(channel, task, former)?, times, purpose).work_out(scope.ended).await?;
    }
    if let Some(recut) = scope.recut.filter(|recut| recut.sent_until > EventTime::MIN) {
        let until = if reach.is_early { EventTime::MAX } else { recut.sent_until };
        let times = (times.0 - recut.step, (times.1 - recut.step).min(until));
        let ended = scope.ended.map(|ended| Ended { present: ended.present - recut.step, ..ended });
        let purpose = Purpose::Empty { kept: BTreeSet::new(), until };
        Windows::new(Reader { correction: None, ..reader }, times, purpose).work_out(ended).await?;
    }
    if is_short { Err(Stop::Short) } else { Ok(()) }
}

/// The windows that come before a rule in its chain, the nearest first.
fn windows_above<'t>(reader: Reader<'t>, rule: &Rule) -> impl Iterator<Item = &'t Reach> + use<'t> {
    reader.chain.rules.iter().take(rule.index).rev().filter_map(|rule| rule.operator.reach())
}

/// Goes from a time over `count` inputs of a rule that follows another window.
async fn pass_inputs(reader: Reader<'_>, rule: &Rule, side: End, mut time: EventTime, count: u8) -> Work<EventTime> {
    let above = Vec::from_iter(windows_above(reader, rule));
    for _ in 0..count {
        let edge = match side {
            End::First => time + Span::MILLI,
            End::Last => above.iter().fold(time, |time, reach| reach.first_start(time)),
        };
        let Some(reading) = reader.neighbour(side, edge).await? else { break };
        time = match side {
            End::First => above.iter().rev().fold(reading, |time, reach| reach.last_window(time)),
            End::Last => reading,
        };
    }
    Ok(time)
}

/// Widens a stretch to the points whose figures depend on it: the next ones, and for a shared rise the earlier ones
/// too.
async fn spread(reader: Reader<'_>, series: SeriesReach, (first, last): Bounds) -> Work<Bounds> {
    let mut times = (first, last + series.hold.unwrap_or_default());
    if windows_above(reader, reader.target).next().is_some() {
        times.1 = times.1.max(pass_inputs(reader, reader.target, End::First, last, series.points()).await?);
        if series.interpolates {
            times.0 = pass_inputs(reader, reader.target, End::Last, first, series.points()).await?;
        }
        return Ok(times);
    }
    let members = Members::survey(reader, first..last + Span::MILLI).await?;
    let sides = [(End::First, last + Span::MILLI), (End::Last, first)];
    for (member, tracks) in members.iter(reader) {
        for side in sides.into_iter().take(if series.interpolates { 2 } else { 1 }) {
            let found = reader.nearest(Some(member), &tracks.names(), side, series.points().into()).await?;
            if series.counts_silent && side.0 == End::First && found.iter().any(|entries| entries.is_empty()) {
                times.1 = times.1.max(reader.task.stretch.horizon);
            }
            for entry in found.iter().flatten() {
                times = (times.0.min(entry.placing.time), times.1.max(entry.placing.time));
            }
        }
    }
    Ok(times)
}

/// Whether the stretch has nothing but its late readings, and no window was sent without readings.
async fn is_all_late(reader: Reader<'_>, reach: &Reach, stretch: &Stretch) -> Work<bool> {
    if stretch.readings == 0 || reader.chain.rules.len() > 1 || reach.series.is_some_and(SeriesReach::fills_gaps) {
        return Ok(false);
    }
    let mut readings = 0;
    let mut cursor = reader.open(None, stretch.first..stretch.last + Span::MILLI).await?;
    while let Some((_, entry)) = cursor.next().await? {
        readings += u64::from(reader.counts(entry));
    }
    Ok(readings == stretch.readings)
}

enum Purpose {
    Revise,
    /// Take back the windows that end before `until`, apart from those that are `kept`.
    Empty {
        kept: BTreeSet<Bounds>,
        until: EventTime,
    },
}

struct Windows<'t> {
    reader: Reader<'t>,
    purpose: Purpose,
    /// The windows that overlap these times are wanted.
    times: Bounds,
    /// By their ends and starts.
    found: BTreeMap<Bounds, RevisedWindow>,
    /// Present if the bounds of all that are found have to be kept.
    sent: Option<BTreeSet<Bounds>>,
    is_all_late: bool,
    /// The nearest inputs on each side of the stretch.
    around: Bounds,
    is_short: bool,
    /// Present if a window can lose all its inputs: the last window so far, and the last that may be missing.
    seen: Option<Bounds>,
    gaps: Vec<Bounds>,
}

impl<'t> Windows<'t> {
    fn new(reader: Reader<'t>, times: Bounds, purpose: Purpose) -> Windows<'t> {
        let around = (EventTime::MIN, EventTime::MAX);
        Windows {
            reader,
            purpose,
            times,
            found: BTreeMap::new(),
            sent: None,
            is_all_late: false,
            around,
            is_short: false,
            seen: None,
            gaps: Vec::new(),
        }
    }

    async fn work_out(&mut self, ended: Option<Ended>) -> Work {
        let (from, to) = self.inputs().await?;
        let Task { stretch, reached, .. } = self.reader.task;
        // At the end of the input, a held value may have reached a marked window that lies beyond the last reading.
        let last_start =
            self.reader.target.operator.reach().map_or(EventTime::MIN, |reach| reach.first_start(stretch.last));
        let ended = ended.map(|ended| match ended.why {
            EpochEnd::EndOfInput => Ended { present: ended.present.max(last_start + Span::MILLI), ..ended },
            _ => ended,
        });
        // Whether a run comes to a window without inputs depends on where the run ends, so a missing one proves
        // nothing.
        let fills_gaps =
            self.reader.target.operator.reach().and_then(|reach| reach.series).is_some_and(SeriesReach::fills_gaps);
        let may_lose_windows =
            matches!(self.purpose, Purpose::Revise) && self.reader.chain.rules.len() > 1 && !fills_gaps && from <= to;
        self.seen = may_lose_windows.then(|| (self.times.0 - Span::MILLI, to.min(stretch.horizon)));
        let last_input = if stretch.is_early { EventTime::PLAUSIBLE.end } else { to + Span(2) };
        let from = lags::reach(self.reader, from..last_input.max(from), End::Last).await?;
        if stretch.is_early && ended.is_none() && *reached < EventTime::MAX {
            run(self.reader, from, Until::Present(to.max(*reached)), self).await?;
        } else if from <= to {
            run(self.reader, from, Until::Watermark(to, ended), self).await?;
        }
        self.note_window(EventTime::MAX);
        while let Some(finding) = self.drain(1) {
            self.reader.channel.report(finding).await;
        }
        Ok(())
    }

    /// The time of the first reading that the wanted windows need, and the watermark that closes the last of them.
    async fn inputs(&self) -> Work<Bounds> {
        let reader = self.reader;
        let horizon = reader.task.stretch.horizon;
        let (mut from, mut to) = self.times;
        for rule in reader.chain.rules.iter().rev() {
            let Some(reach) = rule.operator.reach() else { continue };
            let above = windows_above(reader, rule).fold(Span::ZERO, |sum, reach| sum + reach.size());
            let is_target = rule.index == reader.target.index;
            if let Some(gap) = reach.gap() {
                // A window above may have records where there are no readings.
                let filled = |series: SeriesReach| {
                    if series.interpolates { reader.head.forget_after } else { series.hold.unwrap_or_default() }
                };
                let filled =
                    windows_above(reader, rule).filter_map(|reach| reach.series).map(filled).max().unwrap_or_default();
                // A record is as late as the end of its window.
                let silence = gap + above + filled;
                from = reader.start_of_run(from, silence).await?;
                if is_target {
                    to = reader.end_of_run(to - above, silence, horizon).await?.max(to) + above + filled;
                }
            }
            from = reach.first_start(from);
            if is_target {
                to = reach.last_window(to);
            }
            if let Some(series) = reach.series.filter(|_| above > Span::ZERO) {
                from = pass_inputs(reader, rule, End::Last, from, series.points() + 1).await?;
                if series.interpolates {
                    to = pass_inputs(reader, rule, End::First, to, series.points()).await?;
                }
            }
        }
        // A record at the end of a session still joins it.
        let is_chained_session =
            reader.target.operator.reach().is_some_and(Reach::is_session) && reader.chain.rules.len() > 1;
        Ok((from, to.min(horizon) + Span(is_chained_session.into())))
    }

    /// Notes the last millisecond of a window, and the gap before it if a window fits in there.
    fn note_window(&mut self, last: EventTime) {
        let Reader { chain, target, .. } = self.reader;
        let (Some((previous, limit)), Some(reach)) = (&mut self.seen, target.operator.reach()) else { return };
        let (first, end) = (*previous + Span::MILLI, last.min(*limit + Span::MILLI));
        let has_room = if reach.is_session() { first < end } else { reach.first_window(first) < end };
        if has_room && chain.first_input(target, first) >= self.reader.complete_from() {
            self.gaps.push((*previous, end));
        }
        *previous = last.max(*previous);
    }

    fn drain(&mut self, min: usize) -> Option<Finding> {
        if self.found.len() + self.gaps.len() < min {
            return None;
        }
        // A job that starts again begins behind the last window that it has sent, so the gaps go first.
        if !self.gaps.is_empty() {
            return Some(Finding::Gaps(std::mem::take(&mut self.gaps)));
        }
        let windows = std::mem::take(&mut self.found).into_values().collect();
        Some(if matches!(self.purpose, Purpose::Revise) {
            Finding::Windows(windows)
        } else {
            Finding::Emptied(windows)
        })
    }
}

impl Collector for Windows<'_> {
    fn see(&mut self, entry: &Entry) {
        let (time, stretch) = (entry.placing.time, &self.reader.task.stretch);
        if time < stretch.first {
            self.around.0 = self.around.0.max(time);
        } else if time > stretch.last {
            self.around.1 = self.around.1.min(time);
        }
    }

    fn take(
        &mut self,
        record: Record,
        unsynced_period: Option<UnsyncedPeriod>,
        is_whole: &dyn Fn(EventTime, EventTime) -> bool,
    ) {
        let Reader { task, chain, target, .. } = self.reader;
        let (Body::Window(window), Some(reach)) = (record.body, target.operator.reach()) else { return };
        let bounds @ (start, end) = (window.start, window.end);
        let last = end - Span::MILLI;
        let is_early = window.pane == Pane::Early;
        self.note_window(last);
        if last < self.times.0 || start > self.times.1 || (last > task.stretch.horizon) != is_early {
            return;
        }
        if let Some(sent) = &mut self.sent {
            sent.insert(bounds);
        }
        if !is_whole(chain.first_input(target, reach.anchor(bounds)), last) {
            self.is_short = true;
            return;
        }
        let mut fields = window.fields;
        if let Purpose::Empty { kept, until } = &self.purpose {
            if kept.contains(&bounds) || end >= *until {
                return;
            }
            // A query needs the figures to tell which rows there were.
            let emptied = fields.0.iter_mut().filter(|_| target.operator.query().is_none());
            for (name, value) in emptied.flat_map(|(_, aggregates)| &mut aggregates.0) {
                *value = match &**name {
                    "count" => AggregateValue::Count(0),
                    name if ADDITIVE.contains(&name) => AggregateValue::Number(Number::ZERO),
                    _ => AggregateValue::Undefined,
                };
            }
        }
        let is_new =
            self.is_all_late && last <= task.stretch.new_until && self.around.0 < start && end <= self.around.1;
        let is_provisional = is_early || window.pane == Pane::Idle;
        let Record { labels, corrected, .. } = record;
        self.found.insert(
            (end, start),
            RevisedWindow {
                bounds,
                fields,
                labels,
                corrected,
                unsynced_period,
                is_new,
                is_provisional,
                is_early,
                replaces: Vec::new(),
            },
        );
    }

    fn finding(&mut self) -> Option<Finding> {
        self.drain(CHUNK)
    }
}

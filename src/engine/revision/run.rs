//! Runs a chain over a stretch of the history, with as much of the readings around it as its series need.

use std::rc::Rc;

use super::job::{Stop, Work};
use super::reader::Reader;
use super::tracks::{Members, Track};
use crate::engine::Output;
use crate::engine::catalog::Source;
use crate::engine::rule::SeriesReach;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Due, EARLY, Ended, Finding};
use crate::engine::shadow::Shadow;
use crate::model::record::{Record, UnsyncedPeriod};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::End;
use crate::storage::history::Entry;

/// The watermark moves after this many readings, and over at most this many windows at once.
const BATCH: usize = 64;
const STRIDE: i64 = 256;
const CACHE_BYTES: usize = 2 << 20;
/// What a record costs, in readings.
const RECORD_EFFORT: usize = 8;

/// Takes the results of a run.
pub(super) trait Collector {
    /// Looks at each input of the stretch, before the rules get it.
    fn see(&mut self, entry: &Entry);
    /// Takes a record of the chain's last rule. `is_whole` says whether the history has all that the times from one to
    /// another need.
    fn take(&mut self, record: Record, period: Option<UnsyncedPeriod>, is_whole: &dyn Fn(EventTime, EventTime) -> bool);
    /// What has gathered, if that is worth a step.
    fn finding(&mut self) -> Option<Finding>;
}

/// The series of the chain's first window, whose points are the readings or are made of single readings.
pub(super) fn first_series(reader: Reader) -> Option<SeriesReach> {
    reader.chain.rules.iter().find_map(|rule| rule.operator.reach())?.series
}

pub(super) struct Run<'t, 'c, C> {
    pub reader: Reader<'t>,
    pub shadow: Shadow<'t>,
    collector: &'c mut C,
    /// Kept up only if rises are interpolated.
    pub members: Members,
    /// The readings beyond the stretch, which the last windows' rises depend on.
    pub ahead: Vec<(&'t Source, Rc<Entry>)>,
    /// The times whose windows need a point that the history may have lost.
    pub unsure: Vec<(EventTime, EventTime)>,
    complete_from: EventTime,
    period: Option<UnsyncedPeriod>,
}

/// Where a run ends.
#[derive(Clone, Copy)]
pub(super) enum Until {
    /// At this watermark, or at the end of the epoch if that comes first.
    Watermark(EventTime, Option<Ended>),
    /// After the last reading, with early panes of the windows that are open at this watermark.
    Present(EventTime),
}

/// Runs the chain on the readings from `from` on.
pub(super) async fn run(reader: Reader<'_>, from: EventTime, until: Until, collector: &mut impl Collector) -> Work {
    let Reader { task, chain, .. } = reader;
    let source = task.source.map_or(chain.sources.first(), |source| chain.source(source).ok()).ok_or(Stop::Short)?;
    let mut shadow = Shadow::new(chain, source, CACHE_BYTES)?;
    shadow.turn_to(&task.name);
    let (members, ahead, unsure) = Default::default();
    let mut run =
        Run { reader, shadow, collector, members, ahead, unsure, complete_from: EventTime::MAX, period: None };
    let (times, to, ended) = match until {
        // A reading at the end of a session still joins it.
        Until::Watermark(to, ended) => (from..to + Span(2), to, ended),
        Until::Present(to) => (from..EventTime::PLAUSIBLE.end, to, None),
    };
    if let Some(series) = first_series(reader) {
        run.warm_up(series, times.clone()).await?;
    }
    let has_series = chain.rules.iter().any(|rule| rule.operator.reach().is_some_and(|reach| reach.series.is_some()));
    let mut ended = ended.filter(|_| has_series);
    if ended.is_some() && reader.neighbour(End::First, times.end).await?.is_some() {
        ended = None;
    }

    let mut cursor = reader.open(None, times).await?;
    run.complete_from = reader.complete_from();
    run.shadow.move_watermark((from - Span::MILLI).min(to))?;
    // Finding the slowest series looks at all of them.
    let batch = BATCH.max(run.members.tracks().count());
    // A series' last window reaches the followers only at the end of the epoch.
    let awaits_end = ended.is_some() && chain.rules.len() > 1;
    let mut fed = 0;
    let mut frontier = from;
    while let Some((source, entry)) = cursor.next().await? {
        let time = entry.placing.time;
        // The windows before a change of meter have to reach their followers as those of the old meter.
        if entry.placing.era != run.shadow.meta.era && chain.has_changed_meters() {
            run.advance_before(time.min(frontier), to, awaits_end).await?;
        }
        if reader.counts(entry) {
            run.collector.see(entry);
        }
        run.feed(source, entry)?;
        frontier = cursor.scan.frontier();
        fed += 1;
        if fed % batch == 0 || reader.target.operator.reach().is_none() {
            run.advance_before(time.min(frontier), to, awaits_end).await?;
        }
    }
    for (source, entry) in std::mem::take(&mut run.ahead) {
        run.shadow.feed(source, &entry)?;
    }
    if let Until::Present(_) = until {
        run.advance(to).await?;
        let is_target = |context: &Context| context.rule.index == reader.target.index;
        run.shadow.at_each_rule(|context| {
            if is_target(context) {
                context.rule.operator.on_timer(context, EARLY, Due::Gateway(Mono::MIN))
            } else {
                Ok(())
            }
        })?;
        return run.collect().await;
    }
    let Some(Ended { why, present }) = ended else { return run.advance(to).await };
    let present = present.max(run.shadow.highest);
    run.advance_before(run.shadow.highest, to, awaits_end).await?;
    run.shadow.at_each_rule(|context| context.end_epoch_at(why, present))?;
    run.collect().await
}

impl<'t, C: Collector> Run<'t, '_, C> {
    fn feed(&mut self, source: &Source, entry: &Entry) -> Work {
        self.period = entry.placing.unsynced_period;
        if !self.members.is_empty() {
            self.members.each_track(self.reader, source, entry, |track| track.note(entry.placing.time));
        }
        Ok(self.shadow.feed(source, entry)?)
    }

    /// A window waits for the points that decide its share of a rise, so that it fires once, and whole.
    fn slowest_series(&self, awaits_end: bool) -> EventTime {
        let has_more =
            |track: &&Track| awaits_end || track.times.is_some_and(|(_, last)| track.recent.back() < Some(&last));
        self.members
            .tracks()
            .filter(has_more)
            .filter_map(|track| track.recent.front().copied())
            .min()
            .unwrap_or(EventTime::MAX)
    }

    /// Moves the watermark to just before `time`, as far as the series allow, and to `limit` at most.
    async fn advance_before(&mut self, time: EventTime, limit: EventTime, awaits_end: bool) -> Work {
        self.advance((time.min(self.slowest_series(awaits_end)) - Span::MILLI).min(limit)).await
    }

    async fn advance(&mut self, goal: EventTime) -> Work {
        let windows = self.reader.chain.rules.iter().filter_map(|rule| rule.operator.reach());
        let every =
            windows.map(|reach| reach.every()).min().or(self.reader.head.spec.kind.has_lags().then_some(Span::DAY));
        while let Some(every) = every
            && self.shadow.watermark < goal
        {
            let mut next = self.shadow.watermark;
            if goal - next > every * STRIDE {
                let mut first_timer = EventTime::MAX;
                self.shadow.at_each_rule(|context| {
                    first_timer = first_timer.min(context.next_event_timer());
                    Ok(())
                })?;
                next = next.max(first_timer);
            }
            self.shadow.move_watermark(goal.min(next + every * STRIDE))?;
            self.collect().await?;
        }
        self.collect().await
    }

    async fn collect(&mut self) -> Work {
        if !self.shadow.meta.stateful.is_empty() {
            return Err(Stop::Short);
        }
        if self.shadow.output.is_empty() {
            return Ok(());
        }
        let Run { reader, shadow, collector, unsure, complete_from, period, .. } = self;
        let effort = shadow.output.len() * RECORD_EFFORT;
        let is_whole =
            |from, to| from >= *complete_from && !unsure.iter().any(|(first, last)| *first <= to && from <= *last);
        for output in shadow.output.drain(..) {
            if let Output::Record(record, mark) = output
                && record.body.address().0 == reader.target.spec.name
            {
                collector.take(*record, mark.map(|mark| mark.unsynced_period).or(*period), &is_whole);
            }
        }
        match collector.finding() {
            Some(finding) => reader.channel.report(finding).await,
            None => reader.channel.spend(effort).await,
        }
        Ok(())
    }
}

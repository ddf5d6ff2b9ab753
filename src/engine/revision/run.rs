//! Runs a chain over a stretch of the history, with as much of the readings around it as its series need.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;

use super::job::{Stop, Work};
use super::reader::{Member, Reader, any_field, merged};
use crate::engine::Output;
use crate::engine::catalog::Source;
use crate::engine::rule::SeriesReach;
use crate::engine::runtime::context::Context;
use crate::engine::schema::{Due, EARLY, Ended, EpochEnd, Finding, SourceId};
use crate::engine::shadow::Shadow;
use crate::model::reading::FieldName;
use crate::model::record::{Record, UnsyncedPeriod};
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::End;
use crate::storage::history::{Coverage, Entry};

/// A counter learns its pace from this many points, which a group's members share.
pub(super) const WARM_UP: usize = 1024;
const MIN_WARM_UP: usize = 16;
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
    /// Takes a record of the chain's last rule. `is_whole` says whether the history has all that the times from one to another need.
    fn take(&mut self, record: Record, period: Option<UnsyncedPeriod>, is_whole: &dyn Fn(EventTime, EventTime) -> bool);
    /// What has gathered, if that is worth a step.
    fn finding(&mut self) -> Option<Finding>;
}

/// The points of one field of one device.
#[derive(Default)]
pub(super) struct Track {
    /// The first and the last in the stretch.
    times: Option<(EventTime, EventTime)>,
    /// The last few that the shadow has had.
    recent: VecDeque<EventTime>,
}

#[derive(Default)]
pub(super) struct Tracks {
    fields: BTreeMap<FieldName, Track>,
    /// The device's first epoch in the stretch.
    epoch: Option<i64>,
}

/// The series of a key, by their sources and devices.
#[derive(Default)]
pub(super) struct Members(BTreeMap<u16, BTreeMap<String, Tracks>>);

impl Tracks {
    pub fn names(&self) -> Vec<FieldName> {
        self.fields.keys().cloned().collect()
    }
}

impl Members {
    /// Finds the series that have points between two times.
    pub async fn survey(reader: Reader<'_>, times: Range<EventTime>) -> Work<Members> {
        let mut members = Members::default();
        let mut cursor = reader.open(None, times).await?;
        while let Some((source, entry)) = cursor.next().await? {
            let time = entry.placing.time;
            members.each_track(reader, source, entry, |track| track.times.get_or_insert((time, time)).1 = time);
        }
        Ok(members)
    }

    fn of(&mut self, source: SourceId, device: &str) -> &mut Tracks {
        self.0.entry(source.0).or_default().entry(device.into()).or_default()
    }

    /// Calls `visit` for each series that a reading has a point of.
    fn each_track(&mut self, reader: Reader, source: &Source, entry: &Entry, mut visit: impl FnMut(&mut Track)) {
        if !reader.counts(entry) {
            return;
        }
        let tracks = self.of(source.id, &entry.reading.device);
        tracks.epoch.get_or_insert(entry.placing.epoch);
        for name in reader.head.operator.series_of(entry.into()) {
            visit(tracks.fields.entry(name).or_default());
        }
    }

    pub fn iter<'a>(&'a self, reader: Reader<'a>) -> impl Iterator<Item = (Member<'a>, &'a Tracks)> {
        let known = self
            .0
            .iter()
            .filter_map(move |(source, devices)| Some((reader.chain.source(SourceId(*source)).ok()?, devices)));
        known.flat_map(|(source, devices)| devices.iter().map(move |(device, tracks)| ((source, &**device), tracks)))
    }

    fn tracks(&self) -> impl Iterator<Item = &Track> {
        self.0.values().flat_map(BTreeMap::values).flat_map(|tracks| tracks.fields.values())
    }
}

/// The series of the chain's first window, whose points are the readings or are made of single readings.
pub(super) fn first_series(reader: Reader) -> Option<SeriesReach> {
    reader.chain.rules.iter().find_map(|rule| rule.operator.reach())?.series
}

struct Run<'t, 'c, C> {
    reader: Reader<'t>,
    shadow: Shadow<'t>,
    collector: &'c mut C,
    /// Kept up only if rises are interpolated.
    members: Members,
    /// The readings beyond the stretch, which the last windows' rises depend on.
    ahead: Vec<(&'t Source, Rc<Entry>)>,
    /// The times whose windows need a point that the history may have lost.
    unsure: Vec<(EventTime, EventTime)>,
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
        if !self.members.0.is_empty() {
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
            Some(finding) => reader.desk.report(finding).await,
            None => reader.desk.spend(effort).await,
        }
        Ok(())
    }

    /// Gives each series its last points before the stretch, and finds those after it.
    async fn warm_up(&mut self, series: SeriesReach, times: Range<EventTime>) -> Work {
        let reader = self.reader;
        let mut members = Members::survey(reader, times.clone()).await?;
        // A series may be silent throughout the stretch.
        for known in &reader.task.known {
            members.of(known.source, &known.device).fields.entry(known.field.clone()).or_default();
        }
        // A function has no series of its own to tell that.
        let sides = [(End::Last, times.start), (End::First, times.end)];
        for side in sides.into_iter().filter(|_| reader.head.operator.reach().is_none()) {
            for entry in merged(reader.nearest(None, &[any_field()], side, 1).await?) {
                if let Some(source) = reader.source_of(&entry) {
                    members.each_track(reader, source, &entry, |_| {});
                }
            }
        }
        // The live series of an epoch that has ended are gone, so the history has to tell which were silent.
        let silence =
            if series.interpolates || series.counts_silent { Some(reader.head.forget_after) } else { series.hold };
        if let Some(silence) = silence.filter(|_| reader.task.scope.ended.is_some()) {
            for ((source, device), tracks) in
                Members::survey(reader, times.start - silence..times.start).await?.iter(reader)
            {
                tracks
                    .names()
                    .into_iter()
                    .for_each(|name| _ = members.of(source.id, device).fields.entry(name).or_default());
            }
        }
        let count = if series.is_counter { MIN_WARM_UP.max(WARM_UP / members.iter(reader).count().max(1)) } else { 1 };
        self.shadow.meta.is_warming_up = true;

        // A counter carries on from the epoch before, whose points have to come first.
        let mut before = Vec::new();
        let mut earlier_end = None;
        let mut ends = Vec::new();
        for (member @ (source, device), tracks) in members.iter(reader) {
            let names = tracks.names();
            let found = reader.nearest(Some(member), &names, (End::Last, times.start), count).await?;
            let after = if series.interpolates {
                reader.nearest(Some(member), &names, (End::First, times.end), series.points().into()).await?
            } else {
                vec![VecDeque::new(); names.len()]
            };
            let mut beginners = Vec::new();
            for (((name, track), found), after) in tracks.fields.iter().zip(&found).zip(&after) {
                let first = track.times.map(|(first, _)| first).or(after.front().map(|entry| entry.placing.time));
                self.check_start(series, tracks.epoch, found.back().map(|entry| entry.placing.time), first);
                beginners.extend(first.filter(|_| found.is_empty() && series.is_counter).map(|_| name.clone()));
                ends.extend(after.back().map(|entry| (source.id, device.to_owned(), name.clone(), entry.placing.time)));
                let is_known = |known: &&_| is_series(known, member, name);
                if let Some(known) =
                    reader.task.known.iter().filter(|_| found.len() == count && series.is_counter).find(is_known)
                {
                    self.shadow.at_each_rule(|context| {
                        if context.rule.index == 0 { context.rule.operator.seed(context, known) } else { Ok(()) }
                    })?;
                }
            }
            earlier_end = self.carry_counters(member, &beginners).await?.or(earlier_end);
            before.extend(merged(found).into_iter().map(|entry| (source, entry)));
            self.ahead.extend(merged(after).into_iter().filter_map(|entry| Some((reader.source_of(&entry)?, entry))));
        }
        if let Some(why) = earlier_end {
            self.shadow.at_each_rule(|context| context.rule.operator.before_epoch_end(context, why))?;
            self.shadow.at_each_rule(|context| context.rule.operator.end_warm_up(context, None))?;
            self.shadow.highest = EventTime::MIN;
        }
        for (source, entry) in &before {
            self.shadow.feed(source, entry)?;
            reader.desk.spend(2).await;
        }
        let before = Vec::from_iter(before.into_iter().map(|(_, entry)| entry));
        self.shadow.at_each_rule(|context| context.rule.operator.end_warm_up(context, Some(times.start)))?;
        self.shadow.meta.is_warming_up = false;
        self.shadow.output.clear();
        self.ahead.sort_by_key(|(_, entry)| entry.placing.time);

        if series.interpolates {
            for entry in &before {
                if let Some(source) = reader.source_of(entry) {
                    members.each_track(reader, source, entry, |track| track.note(entry.placing.time));
                }
            }
            for (source, device, name, end) in ends {
                members.of(source, &device).fields.entry(name).or_default().times.get_or_insert((end, end)).1 = end;
            }
            self.members = members;
        }
        Ok(())
    }

    /// Notes the times that depend on a series' `previous` point, if the history may have lost the true one.
    fn check_start(
        &mut self,
        series: SeriesReach,
        epoch: Option<i64>,
        previous: Option<EventTime>,
        first: Option<EventTime>,
    ) {
        let complete_from = self.reader.complete_from();
        let is_new_device = matches!((self.reader.desk.coverage.get(), epoch), (Coverage::After(missing), Some(epoch)) if Mono(epoch) > missing + Span::SECOND);
        if complete_from == EventTime::MIN || previous >= Some(complete_from) || is_new_device {
            return;
        }
        self.unsure.extend(first.map(|first| (if series.interpolates { EventTime::MIN } else { first }, first)));
        self.unsure.extend(series.hold.map(|hold| (EventTime::MIN, complete_from + hold)));
    }

    /// Feeds the end of the epoch before to the counters that begin in this one. Returns why that epoch ended, if there was one.
    async fn carry_counters(&mut self, member: Member<'_>, beginners: &[FieldName]) -> Work<Option<EpochEnd>> {
        if beginners.is_empty() {
            return Ok(None);
        }
        let entries = merged(self.reader.end_of_earlier_epoch(member, beginners, MIN_WARM_UP).await?);
        entries.iter().try_for_each(|entry| self.shadow.feed(member.0, entry))?;
        let has_rule_changed = |last: &Rc<Entry>| last.placing.era < self.reader.task.first_era;
        Ok(entries.last().map(|last| if has_rule_changed(last) { EpochEnd::KeyLost } else { EpochEnd::NewClock }))
    }
}

fn is_series(known: &crate::engine::runtime::operator::KnownSeries, (source, device): Member, field: &str) -> bool {
    known.source == source.id && known.device == device && *known.field == *field
}

impl Track {
    fn note(&mut self, time: EventTime) {
        // A counter's point is decided by the three that follow.
        self.recent.drain(..self.recent.len().saturating_sub(3));
        self.recent.push_back(time);
    }
}

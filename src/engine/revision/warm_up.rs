//! Before a run, gives each series its last points before the stretch, and finds those after it.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::job::Work;
use super::reader::{Member, Reader, any_field, merged};
use super::run::{Collector, Run};
use super::tracks::Members;
use crate::engine::rule::SeriesReach;
use crate::engine::runtime::operator::KnownSeries;
use crate::engine::schema::EpochEnd;
use crate::model::reading::FieldName;
use crate::model::time::{EventTime, Mono, Span};
use crate::storage::End;
use crate::storage::history::{Coverage, Entry};

/// A counter learns its pace from this many points, which a group's members share.
pub(super) const WARM_UP: usize = 1024;
const MIN_WARM_UP: usize = 16;

/// The series that may add to the windows of these times, even those that have no point in them.
async fn find_series(reader: Reader<'_>, series: SeriesReach, times: Range<EventTime>) -> Work<Members> {
    let mut members = Members::survey(reader, times.clone()).await?;
    for known in &reader.task.known {
        members.of(known.source, &known.device).fields.entry(known.field.clone()).or_default();
    }
    // A function has no stored series, so the nearest readings on each side have to name them.
    if reader.head.operator.reach().is_none() {
        for side in [(End::Last, times.start), (End::First, times.end)] {
            for entry in merged(reader.nearest(None, &[any_field()], side, 1).await?) {
                if let Some(source) = reader.source_of(&entry) {
                    members.each_track(reader, source, &entry, |_| {});
                }
            }
        }
    }
    // The live series of an epoch that has ended are gone, so the history has to tell which were silent.
    let silence =
        if series.interpolates || series.counts_silent { Some(reader.head.forget_after) } else { series.hold };
    if let Some(silence) = silence.filter(|_| reader.task.scope.ended.is_some()) {
        let earlier = Members::survey(reader, times.start - silence..times.start).await?;
        for ((source, device), tracks) in earlier.iter(reader) {
            for name in tracks.names() {
                members.of(source.id, device).fields.entry(name).or_default();
            }
        }
    }
    Ok(members)
}

impl<C: Collector> Run<'_, '_, C> {
    pub(super) async fn warm_up(&mut self, series: SeriesReach, times: Range<EventTime>) -> Work {
        let reader = self.reader;
        let mut members = find_series(reader, series, times.clone()).await?;
        let count = if series.is_counter { MIN_WARM_UP.max(WARM_UP / members.iter(reader).count().max(1)) } else { 1 };
        self.shadow.meta.is_warming_up = true;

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
                if series.is_counter && found.is_empty() && first.is_some() {
                    beginners.push(name.clone());
                }
                if series.is_counter && found.len() == count {
                    self.seed(member, name)?;
                }
                if let Some(last) = after.back() {
                    ends.push((source.id, device.to_owned(), name.clone(), last.placing.time));
                }
            }
            earlier_end = self.carry_counters(member, &beginners).await?.or(earlier_end);
            let with_source = |entry: Rc<Entry>| Some((reader.source_of(&entry)?, entry));
            before.extend(merged(found).into_iter().filter_map(with_source));
            self.ahead.extend(merged(after).into_iter().filter_map(with_source));
        }
        // A counter carries on from the epoch before, whose points have to come first.
        if let Some(why) = earlier_end {
            self.shadow.at_each_rule(|context| context.rule.operator.before_epoch_end(context, why))?;
            self.shadow.at_each_rule(|context| context.rule.operator.end_warm_up(context, None))?;
            self.shadow.highest = EventTime::MIN;
        }
        for (source, entry) in &before {
            self.shadow.feed(source, entry)?;
            reader.channel.spend(2).await;
        }
        self.shadow.at_each_rule(|context| context.rule.operator.end_warm_up(context, Some(times.start)))?;
        self.shadow.meta.is_warming_up = false;
        self.shadow.output.clear();
        self.ahead.sort_by_key(|(_, entry)| entry.placing.time);

        if series.interpolates {
            for (source, entry) in &before {
                members.each_track(reader, source, entry, |track| track.note(entry.placing.time));
            }
            for (source, device, name, end) in ends {
                members.of(source, &device).fields.entry(name).or_default().times.get_or_insert((end, end)).1 = end;
            }
            self.members = members;
        }
        Ok(())
    }

    /// Tells a counter the pace that its live series knows, which may come from points before those of the warm-up.
    fn seed(&mut self, (source, device): Member, field: &str) -> Work {
        let is_own =
            |known: &&KnownSeries| known.source == source.id && known.device == device && *known.field == *field;
        let Some(known) = self.reader.task.known.iter().find(is_own) else { return Ok(()) };
        Ok(self.shadow.at_each_rule(|context| {
            if context.rule.index == 0 { context.rule.operator.seed(context, known) } else { Ok(()) }
        })?)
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
        let is_new_device = match (self.reader.channel.coverage.get(), epoch) {
            (Coverage::After(missing), Some(epoch)) => Mono(epoch) > missing + Span::SECOND,
            _ => false,
        };
        if complete_from == EventTime::MIN || previous >= Some(complete_from) || is_new_device {
            return;
        }
        self.unsure.extend(first.map(|first| (if series.interpolates { EventTime::MIN } else { first }, first)));
        self.unsure.extend(series.hold.map(|hold| (EventTime::MIN, complete_from + hold)));
    }

    /// Feeds the end of the epoch before to the counters that begin in this one. Returns why that epoch ended, if there
    /// was one.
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

//! Reads one key's readings from the history.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use super::Task;
use super::job::{JobChannel, Stop, Work};
use crate::engine::catalog::{Catalog, Rule, Source};
use crate::model::reading::FieldName;
use crate::model::record::UnsyncedPeriod;
use crate::model::time::{EventTime, Span};
use crate::storage::End;
use crate::storage::history::{Entry, Scan, Selection};

/// A device, as one of the key's members.
pub(super) type Member<'a> = (&'a Source, &'a str);

/// Stands for any field, where a function decides what the series are.
pub(super) fn any_field() -> FieldName {
    "".into()
}

#[derive(Clone, Copy)]
pub(super) struct Reader<'t> {
    pub channel: &'t JobChannel,
    pub task: &'t Task,
    /// The rules that are run, from the one that takes the readings to the one whose results are wanted.
    pub chain: &'t Catalog,
    pub head: &'t Rule,
    pub target: &'t Rule,
    pub correction: Option<(UnsyncedPeriod, Span)>,
}

/// A scan that passes over the readings of other keys and epochs.
pub(super) struct Cursor<'t> {
    reader: Reader<'t>,
    pub scan: Scan,
    /// It gives the readings of the epochs before the scope's.
    is_of_earlier_epochs: bool,
}

impl<'t> Cursor<'t> {
    pub async fn next(&mut self) -> Work<Option<(&'t Source, &Entry)>> {
        let reader = self.reader;
        let source = loop {
            reader.channel.spend(1).await;
            self.scan.next_entry()?;
            if self.scan.is_short() {
                return Err(Stop::Short);
            }
            let Some(entry) = self.scan.entry() else { return Ok(None) };
            let is_in_epoch =
                if self.is_of_earlier_epochs { reader.is_earlier(entry) } else { reader.is_in_scope(entry) };
            if is_in_epoch
                && let Some(source) = reader.source_of(entry)
                && reader.is_of_key(entry)
            {
                break source;
            }
        };
        Ok(self.scan.entry().map(|entry| (source, entry)))
    }
}

impl<'t> Reader<'t> {
    pub fn new(channel: &'t JobChannel, task: &'t Task, chain: &'t Catalog) -> Work<Reader<'t>> {
        let (head, target) = chain.rules.first().zip(chain.rules.last()).ok_or(Stop::Short)?;
        let correction = task.scope.recut.map(|recut| (recut.period, recut.step));
        Ok(Reader { channel, task, chain, head, target, correction })
    }

    /// Absent if the chain doesn't take the reading's source.
    pub fn source_of(&self, entry: &Entry) -> Option<&'t Source> {
        self.chain.sources.iter().find(|source| *source.name == *entry.source && !source.rules.is_empty())
    }

    fn is_of_key(&self, entry: &Entry) -> bool {
        let is_in_group =
            |template| self.head.group_of(template, entry.into()).is_ok_and(|name| name == self.task.name);
        self.head.spec.group_by.as_ref().is_none_or(is_in_group)
    }

    fn is_in_scope(&self, Entry { placing, .. }: &Entry) -> bool {
        let scope = &self.task.scope;
        scope.eras.contains(&placing.era) && (self.task.source.is_none() || placing.epoch == scope.key_epoch)
    }

    fn is_earlier(&self, Entry { placing, .. }: &Entry) -> bool {
        let scope = &self.task.scope;
        placing.era < scope.eras.start || self.task.source.is_some() && placing.epoch < scope.key_epoch
    }

    /// Whether a reading is an input of the chain.
    pub fn counts(&self, entry: &Entry) -> bool {
        self.head.wants(entry.into()) && self.head.operator.takes(&entry.reading)
    }

    /// Whether an input is a point of a series.
    fn has(&self, entry: &Entry, series: &FieldName) -> bool {
        match self.head.spec.kind.stage() {
            _ if series.is_empty() => true,
            Some(_) => self.head.operator.series_of(entry.into()).contains(series),
            None => entry.reading.field(series).is_some_and(|field| field.number().is_some()),
        }
    }

    /// The time from which the history has all of the key's readings.
    pub fn complete_from(&self) -> EventTime {
        self.task.scope.complete_from(self.channel.coverage.get()).unwrap_or(EventTime::MAX)
    }

    /// Opens a scan of one member's readings, or of all members'.
    pub async fn open(&self, member: Option<Member<'_>>, times: Range<EventTime>) -> Work<Cursor<'t>> {
        let own = self.task.source.map(|source| self.chain.source(source)).transpose()?;
        let member = member.or(own.map(|source| (source, &*self.task.name)));
        let selection = Selection {
            source: member.map(|(source, _)| source.name.clone()),
            device: member.map(|(_, device)| device.into()),
            times,
            corrections: self.correction.into_iter().collect(),
            ..Selection::default()
        };
        Ok(Cursor { reader: *self, scan: self.channel.scan(selection).await?, is_of_earlier_epochs: false })
    }

    /// For each field, the `count` inputs that have it and are nearest to `edge`, in the order of their times.
    /// `End::Last` looks before the edge, and `End::First` from it on. A longer silence than `forget_after` ends the
    /// search.
    pub async fn nearest(
        &self,
        member: Option<Member<'_>>,
        fields: &[FieldName],
        (side, edge): (End, EventTime),
        count: usize,
    ) -> Work<Vec<VecDeque<Rc<Entry>>>> {
        let mut found = vec![VecDeque::<Rc<Entry>>::new(); fields.len()];
        let (mut near, mut far) = (Span::ZERO, Span::seconds(4) * count.max(16) as i64);
        while found.iter().any(|entries| entries.len() < count) && near < self.head.forget_after {
            let times = if side == End::First { edge + near..edge + far } else { edge - far..edge - near };
            let mut more = vec![VecDeque::new(); fields.len()];
            let mut cursor = self.open(member, times).await?;
            while let Some((_, entry)) = cursor.next().await? {
                if !self.counts(entry) {
                    continue;
                }
                let mut copy = None;
                let mut is_enough = side == End::First;
                for ((field, found), more) in fields.iter().zip(&found).zip(&mut more) {
                    let room = count - found.len();
                    if room > 0 && self.has(entry, field) && (side == End::Last || more.len() < room) {
                        more.push_back(copy.get_or_insert_with(|| Rc::new(entry.clone())).clone());
                        more.drain(..more.len().saturating_sub(room));
                    }
                    is_enough &= more.len() == room;
                }
                if is_enough {
                    break;
                }
            }
            for (found, mut more) in found.iter_mut().zip(more) {
                if side == End::Last {
                    std::mem::swap(found, &mut more);
                }
                found.append(&mut more);
            }
            (near, far) = (far, (far * 8).min(self.head.forget_after));
        }
        Ok(found)
    }

    /// The time of the nearest input of any member.
    pub async fn neighbour(&self, side: End, edge: EventTime) -> Work<Option<EventTime>> {
        let found = self.nearest(None, &[any_field()], (side, edge), 1).await?;
        Ok(found.iter().flatten().next().map(|entry| entry.placing.time))
    }

    /// For each field, the last `count` inputs of a member in the epoch before the scope's.
    pub async fn end_of_earlier_epoch(
        &self,
        member: Member<'_>,
        fields: &[FieldName],
        count: usize,
    ) -> Work<Vec<VecDeque<Rc<Entry>>>> {
        let mut found = vec![VecDeque::<Rc<Entry>>::new(); fields.len()];
        let mut cursor =
            Cursor { is_of_earlier_epochs: true, ..self.open(Some(member), EventTime::MIN..EventTime::MAX).await? };
        while let Some((_, entry)) = cursor.next().await? {
            for (_, found) in
                fields.iter().zip(&mut found).filter(|(field, _)| self.counts(entry) && self.has(entry, field))
            {
                found.retain(|other| other.placing.epoch >= entry.placing.epoch);
                if found.back().is_none_or(|last| last.placing.epoch == entry.placing.epoch) {
                    found.push_back(Rc::new(entry.clone()));
                    found.drain(..found.len().saturating_sub(count));
                }
            }
        }
        Ok(found)
    }

    /// The first input of the run that leads up to `time` with no silence longer than `gap`.
    pub async fn start_of_run(&self, mut time: EventTime, gap: Span) -> Work<EventTime> {
        let mut width = gap * 2;
        loop {
            let from = time - width;
            let mut cursor = self.open(None, from..time).await?;
            // Whatever lies before `from` may go on into this stretch.
            let (mut start, mut previous, mut is_cut) = (None, from - Span::MILLI, false);
            while let Some((_, entry)) = cursor.next().await? {
                if self.counts(entry) {
                    let is_after_silence = entry.placing.time - previous > gap;
                    is_cut |= is_after_silence;
                    start =
                        if is_after_silence { Some(entry.placing.time) } else { start.or(Some(entry.placing.time)) };
                    previous = entry.placing.time;
                }
            }
            let Some(start) = start.filter(|_| time - previous <= gap) else { return Ok(time) };
            if is_cut {
                return Ok(start);
            }
            (time, width) = (start, width * 8);
        }
    }

    /// The last input of the run that goes on from `time`, or one beyond `horizon`.
    pub async fn end_of_run(&self, mut time: EventTime, gap: Span, horizon: EventTime) -> Work<EventTime> {
        let mut cursor = self.open(None, time..horizon + gap).await?;
        while let Some((_, entry)) = cursor.next().await?.filter(|(_, entry)| entry.placing.time - time <= gap) {
            if self.counts(entry) {
                time = time.max(entry.placing.time);
            }
        }
        Ok(time)
    }
}

/// The readings that were found for some fields, each once, in the order of their times.
pub(super) fn merged(found: Vec<VecDeque<Rc<Entry>>>) -> Vec<Rc<Entry>> {
    let mut seen = hashbrown::HashSet::new();
    let mut entries = Vec::from_iter(found.iter().flatten().filter(|entry| seen.insert(Rc::as_ptr(entry))).cloned());
    entries.sort_by_key(|entry| entry.placing.time);
    entries
}

//! Which series a key has in a stretch of the history, and how far a run has come in each.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::job::Work;
use super::reader::{Member, Reader};
use crate::engine::catalog::Source;
use crate::engine::schema::SourceId;
use crate::model::reading::FieldName;
use crate::model::time::EventTime;
use crate::storage::history::Entry;

/// The points of one field of one device.
#[derive(Default)]
pub(super) struct Track {
    /// The first and the last in the stretch.
    pub times: Option<(EventTime, EventTime)>,
    /// The last few that the shadow has had.
    pub recent: VecDeque<EventTime>,
}

#[derive(Default)]
pub(super) struct Tracks {
    pub fields: BTreeMap<FieldName, Track>,
    /// The device's first epoch in the stretch.
    pub epoch: Option<i64>,
}

/// The series of a key, by their sources and devices.
#[derive(Default)]
pub(super) struct Members(BTreeMap<u16, BTreeMap<String, Tracks>>);

impl Track {
    pub fn note(&mut self, time: EventTime) {
        // A counter's point is decided by the three that follow.
        self.recent.drain(..self.recent.len().saturating_sub(3));
        self.recent.push_back(time);
    }
}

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

    pub fn of(&mut self, source: SourceId, device: &str) -> &mut Tracks {
        self.0.entry(source.0).or_default().entry(device.into()).or_default()
    }

    /// Calls `visit` for each series that a reading has a point of.
    pub fn each_track(&mut self, reader: Reader, source: &Source, entry: &Entry, mut visit: impl FnMut(&mut Track)) {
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

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn tracks(&self) -> impl Iterator<Item = &Track> {
        self.0.values().flat_map(BTreeMap::values).flat_map(|tracks| tracks.fields.values())
    }
}

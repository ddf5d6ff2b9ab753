//! The latest windows of some devices, for the page's plots. The first devices get a place, and then those that are
//! looked at.

use std::collections::VecDeque;

use hashbrown::HashMap;
use serde::Serialize;

use crate::model::reading::FieldName;
use crate::model::record::{AggregateValue, OrderedMap, Window};
use crate::model::time::{EventTime, Span, Wall};

const DEVICES: usize = 100;
const POINTS: usize = 60;
const FIELDS: usize = 6;

#[derive(Clone, Serialize)]
pub(crate) struct PlotPoint {
    rule: String,
    at: Wall,
    start: EventTime,
    end: EventTime,
    skew_ms: Option<Span>,
    fields: Vec<Plotted>,
}

#[derive(Clone, Serialize)]
struct Plotted {
    name: FieldName,
    aggregate: FieldName,
    value: f64,
    /// The lowest and the highest reading, to go with a mean.
    range: Option<(f64, f64)>,
}

#[derive(Default)]
struct Track {
    source: String,
    points: VecDeque<PlotPoint>,
    looked_at: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// By device. Of namesakes on several sources, only one has a place.
    tracks: HashMap<String, Track>,
    looks: u64,
}

fn plotted((name, OrderedMap(figures)): &(FieldName, OrderedMap<FieldName, AggregateValue>)) -> Option<Plotted> {
    let named = |wanted: &str| figures.iter().find(|(name, _)| **name == *wanted);
    let other = || figures.iter().find(|(name, _)| &**name != "count").or(figures.first());
    let (aggregate, figure) = named("mean").or_else(other)?;
    let range = named("mean").and_then(|_| named("min")?.1.float().zip(named("max")?.1.float()));
    Some(Plotted { name: name.clone(), aggregate: aggregate.clone(), value: figure.float()?, range })
}

impl History {
    pub(super) fn add(&mut self, window: &Window, at: Wall) {
        let Window { rule, source: Some(source), key, start, end, skew_ms, replaces, .. } = window else { return };
        if self.tracks.len() < DEVICES {
            self.tracks.entry_ref(key).or_insert_with(|| Track { source: source.clone(), ..Track::default() });
        }
        let Some(Track { points, .. }) = self.tracks.get_mut(key).filter(|track| track.source == *source) else {
            return;
        };
        points.retain(|point| {
            point.rule != *rule || point.start != *start && !replaces.contains(&(point.start, point.end))
        });
        if points.len() >= POINTS {
            points.pop_front();
        }
        let fields = window.fields.0.iter().filter_map(plotted).take(FIELDS).collect();
        points.push_back(PlotPoint { rule: rule.clone(), at, start: *start, end: *end, skew_ms: *skew_ms, fields });
    }

    /// From now on the device has a place, if need be that of the one that was looked at longest ago.
    pub fn look_at(&mut self, source: &str, device: &str) -> Vec<PlotPoint> {
        if self.tracks.get(device).is_none_or(|track| track.source != source) {
            let oldest = self.tracks.iter().min_by_key(|(_, track)| track.looked_at).map(|(name, _)| name.clone());
            oldest.filter(|_| self.tracks.len() >= DEVICES).map(|name| self.tracks.remove(&name));
            self.tracks.insert(device.into(), Track { source: source.into(), ..Track::default() });
        }
        self.looks += 1;
        let track = self.tracks.entry_ref(device).or_default();
        track.looked_at = self.looks;
        track.points.iter().cloned().collect()
    }
}

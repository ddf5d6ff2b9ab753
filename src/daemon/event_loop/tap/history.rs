//! The latest windows of some devices, for the page's plots. The first devices to report are tracked. A device
//! that an operator views later takes the track of the least recently viewed one.

use std::collections::VecDeque;

use hashbrown::HashMap;
use serde::Serialize;

use crate::model::reading::FieldName;
use crate::model::record::{AggregateValue, OrderedMap, Window};
use crate::model::time::{EventTime, Span, Wall};

const MAX_DEVICES: usize = 100;
const MAX_POINTS: usize = 60;
const MAX_FIELDS: usize = 6;

#[derive(Clone, Serialize)]
pub(crate) struct PlotPoint {
    rule: String,
    at: Wall,
    start: EventTime,
    end: EventTime,
    skew_ms: Option<Span>,
    fields: Vec<PlotField>,
}

#[derive(Clone, Serialize)]
struct PlotField {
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
    /// The value of [`History::views`] when the device was last viewed.
    last_view: u64,
}

#[derive(Default)]
pub(crate) struct History {
    /// The tracks by device name. If several sources have a device of one name, only one of the devices is tracked.
    tracks: HashMap<String, Track>,
    views: u64,
}

/// Picks the aggregate to plot for a field: the mean, else the first that is not the count, else the count.
fn plot_field((name, OrderedMap(values)): &(FieldName, OrderedMap<FieldName, AggregateValue>)) -> Option<PlotField> {
    let named = |wanted: &str| values.iter().find(|(name, _)| **name == *wanted);
    let number = |wanted: &str| named(wanted).and_then(|(_, value)| value.float());
    let mean = named("mean");
    let fallback = || values.iter().find(|(name, _)| &**name != "count").or(values.first());
    let (aggregate, value) = mean.or_else(fallback)?;
    let range = if mean.is_some() { number("min").zip(number("max")) } else { None };
    Some(PlotField { name: name.clone(), aggregate: aggregate.clone(), value: value.float()?, range })
}

impl History {
    pub(super) fn add(&mut self, window: &Window, at: Wall) {
        let Window { rule, source: Some(source), key, start, end, skew_ms, replaces, .. } = window else { return };
        if self.tracks.len() < MAX_DEVICES {
            self.tracks.entry_ref(key).or_insert_with(|| Track { source: source.clone(), ..Track::default() });
        }
        let Some(Track { points, .. }) = self.tracks.get_mut(key).filter(|track| track.source == *source) else {
            return;
        };
        let is_superseded = |point: &PlotPoint| {
            point.rule == *rule && (point.start == *start || replaces.contains(&(point.start, point.end)))
        };
        points.retain(|point| !is_superseded(point));
        if points.len() >= MAX_POINTS {
            points.pop_front();
        }
        let fields = window.fields.0.iter().filter_map(plot_field).take(MAX_FIELDS).collect();
        points.push_back(PlotPoint { rule: rule.clone(), at, start: *start, end: *end, skew_ms: *skew_ms, fields });
    }

    /// Returns the device's points, and starts to track the device. That may evict the least recently viewed device.
    pub fn view(&mut self, source: &str, device: &str) -> Vec<PlotPoint> {
        if self.tracks.get(device).is_none_or(|track| track.source != source) {
            let oldest = self.tracks.iter().min_by_key(|(_, track)| track.last_view).map(|(name, _)| name.clone());
            if self.tracks.len() >= MAX_DEVICES
                && let Some(name) = oldest
            {
                self.tracks.remove(&name);
            }
            self.tracks.insert(device.into(), Track { source: source.into(), ..Track::default() });
        }
        self.views += 1;
        let track = self.tracks.entry_ref(device).or_default();
        track.last_view = self.views;
        track.points.iter().cloned().collect()
    }
}

//! What aggregates store. `docs/storage.md` has the rules for changing it.

#[cfg(test)]
mod golden;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tinyvec::TinyVec;

use super::exact::ExactSum;
use crate::model::reading::{FieldName, Labels};
use crate::model::time::{EventTime, Span};
use crate::model::value::Number;
use crate::storage::Stored;
use crate::storage::codec::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub readings: u64,
    /// Sorted by name.
    pub(super) fields: Vec<(FieldName, Accumulator)>,
    /// Some reading's time was moved.
    #[serde(skip_serializing_if = "is_default")]
    pub corrected: bool,
    /// The time and the labels of the newest reading, if readings bring labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) labels: Option<Box<(EventTime, Labels)>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accumulator {
    pub(super) numbers: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) sum: ExactSum,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) extremes: Option<(Number, Number)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rare: Option<Box<Rare>>,
}

/// The parts that most windows do without.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rare {
    #[serde(skip_serializing_if = "is_default")]
    pub(super) texts: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) squares: ExactSum,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ends: Option<(Point, Point)>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) histogram: Histogram,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) distinct: Distinct,
    /// The sums of the sines and of the cosines.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) directions: (ExactSum, ExactSum),
    #[serde(skip_serializing_if = "is_default")]
    pub(super) buckets: Buckets,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) unique: Distinct<MANY_HASHES>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) text_extremes: Option<(Box<str>, Box<str>)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) text_ends: Option<(TextPoint, TextPoint)>,
}

pub type TextPoint = (EventTime, Box<str>);

/// How many values a query's `COUNT(DISTINCT …)` counts exactly.
pub const MANY_HASHES: usize = 65_536;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub(super) dropped_bits: u32,
    /// Bins and their counts, in order.
    pub(super) bins: Vec<(u64, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Distinct<const MAX_HASHES: usize = 2048>(pub(super) Vec<u64>);

/// Counts by the index of their exponential bucket.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    pub(super) zero: u64,
    pub(super) positive: BTreeMap<i32, u64>,
    pub(super) negative: BTreeMap<i32, u64>,
    /// Some value was beyond the last bucket.
    pub(super) has_overflowed: bool,
}

/// One field of one device, over a part of one slice or session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub settled: SegmentSummary,
    pub waiting: Vec<Point>,
}

/// Any number of consecutive points.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SegmentSummary(pub(super) Option<Stretch>);

/// Consecutive points, reduced to their ends and what happened between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stretch {
    pub(super) first: Point,
    pub(super) last: Point,
    pub(super) area: ExactSum,
    /// The rises that were counted at these points, that from the point before the first included.
    pub(super) increase: ExactSum,
    /// When the last value stops holding, if the window has a `hold`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) expires: Option<EventTime>,
    /// The time between the points in which no value held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) gaps: Span,
}

/// One field of one device: how far its points have been put in order, and what they have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Series {
    /// The time of the newest point that has been settled in this epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settled: Option<EventTime>,
    /// The time of the oldest waiting point.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<EventTime>,
    /// The time of the newest point, from which the series is forgotten.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<EventTime>,
    /// The keys of the segment with the oldest waiting point, and of the last segment. Without a waiting point, the two
    /// are the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub segments: Option<(EventTime, EventTime)>,
    /// A digest of the meter's id and of how its values are worked out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meter: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) counter: Counter,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) progress: Option<Progress>,
    /// The windows that end by this time were sent with the rise that the waiting points will give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreseen: Option<EventTime>,
    /// How many of the next points may give wrong figures, because the series has missed one.
    #[serde(skip_serializing_if = "is_default")]
    pub unsure: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// The last point that is believed.
    pub(super) level: Option<Point>,
    /// The fastest rise in a millisecond. Absent until the first step.
    pub(super) rate: Option<f64>,
    /// The time that the last step took.
    pub(super) interval: Span,
    /// A fall or an implausible rise, and the points that have come since.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) doubtful: Vec<Point>,
}

/// What a counter has risen by in this epoch, for interpolation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub(super) from: EventTime,
    pub(super) to: EventTime,
    pub(super) total: ExactSum,
}

/// A counter's rise between two points that are believed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub from: EventTime,
    pub to: EventTime,
    /// The total at `from`.
    pub(super) before: ExactSum,
    pub(super) rise: ExactSum,
    /// The whole rise counts at `to`, since the gap before it is too long to be filled with windows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_instant: bool,
}

/// A value and its time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Point(pub EventTime, pub Number);

/// An exact sum is stored as a list of terms.
impl Serialize for ExactSum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.terms().collect::<TinyVec<[f64; 4]>>())
    }
}

impl<'de> Deserialize<'de> for ExactSum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<ExactSum, D::Error> {
        Vec::deserialize(deserializer).map(ExactSum::from)
    }
}

impl Stored for ExactSum {}
impl Stored for Summary {}
impl Stored for Segment {}
impl Stored for Series {}
impl Stored for Step {}

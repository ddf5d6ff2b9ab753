//! What aggregates store. `docs/storage.md` has the rules for changing it.

#[cfg(test)]
mod golden;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tinyvec::TinyVec;

use super::exact::ExactSum;
use crate::model::reading::FieldName;
use crate::model::time::EventTime;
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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Histogram {
    pub(super) dropped_bits: u32,
    /// Bins and their counts, in order.
    pub(super) bins: Vec<(u64, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Distinct(pub(super) Vec<u64>);

/// One field of one device, over a part of one slice or session.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub(super) settled: SegmentSummary,
    pub(super) waiting: Vec<Point>,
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
    pub(super) increase: ExactSum,
}

/// Points at one time are ordered by value, so that the order of arrival never matters.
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

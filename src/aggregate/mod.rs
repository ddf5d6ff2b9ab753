//! The aggregates that a window computes for a field.
//!
//! An [`Accumulator`] can be merged, is bounded in size, and ignores arrival order. A [`Segment`] is for the aggregates
//! that need order: it keeps its points sorted until the watermark has passed them, and a [`Series`] then takes them
//! one by one.

mod accumulator;
mod buckets;
mod counter;
mod distinct;
mod exact;
pub(crate) mod format1;
mod histogram;
mod rolling;
mod schema;
mod segment;
mod series;
mod summary;

use serde::Deserialize;

pub use accumulator::AccumulatorParts;
pub use counter::Incident;
pub(crate) use rolling::{Look, Mergeable, Merges, Rolling, Slices};
pub use schema::{Accumulator, Point, Segment, SegmentSummary, Series, Step, Summary};
pub use segment::SeriesAggregate;
pub use series::{Findings, SeriesSettings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "String"))]
#[serde(try_from = "String")]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    First,
    Last,
    Stddev,
    /// In thousandths of a percent.
    Percentile(u32),
    Distinct,
    TimeWeightedMean,
    Increase,
    InterpolatedIncrease,
    Change,
    Integral,
    Coverage,
    CircularMean,
    Histogram,
    /// As `Distinct`, and exact for many more values. Only a query has it.
    Unique,
}

const NAMES: [(&str, Aggregate); 17] = [
    ("count", Aggregate::Count),
    ("sum", Aggregate::Sum),
    ("min", Aggregate::Min),
    ("max", Aggregate::Max),
    ("mean", Aggregate::Mean),
    ("first", Aggregate::First),
    ("last", Aggregate::Last),
    ("stddev", Aggregate::Stddev),
    ("distinct", Aggregate::Distinct),
    ("time_weighted_mean", Aggregate::TimeWeightedMean),
    ("increase", Aggregate::Increase),
    ("interpolated_increase", Aggregate::InterpolatedIncrease),
    ("change", Aggregate::Change),
    ("integral", Aggregate::Integral),
    ("coverage", Aggregate::Coverage),
    ("circular_mean", Aggregate::CircularMean),
    ("histogram", Aggregate::Histogram),
];

impl Aggregate {
    pub fn name(&self) -> String {
        match self {
            Aggregate::Percentile(thousandths) => format!("p{}", f64::from(*thousandths) / 1000.0),
            Aggregate::Unique => "unique".into(),
            _ => NAMES.iter().filter(|(_, named)| named == self).map(|(name, _)| *name).collect(),
        }
    }

    /// Whether the aggregate needs each device's readings in time order.
    pub fn needs_order(&self) -> bool {
        self.is_of_counter() || self.is_of_held_values()
    }

    pub fn is_of_counter(&self) -> bool {
        matches!(self, Aggregate::Increase | Aggregate::InterpolatedIncrease)
    }

    /// Whether the aggregate takes each value to hold until the next.
    pub fn is_of_held_values(&self) -> bool {
        matches!(self, Aggregate::TimeWeightedMean | Aggregate::Integral | Aggregate::Coverage)
    }
}

/// Accepts only the spelling that [`Aggregate::name`] gives: `p50`, but not `p50.0`.
fn parse_percentile(text: &str) -> Option<Aggregate> {
    let percent: f64 = text.strip_prefix('p')?.parse().ok()?;
    if !(0.0..=100.0).contains(&percent) {
        return None;
    }
    let percentile = Aggregate::Percentile((percent * 1000.0).round() as u32);
    (percentile.name() == text).then_some(percentile)
}

impl TryFrom<String> for Aggregate {
    type Error = String;

    fn try_from(text: String) -> Result<Aggregate, String> {
        if let Some((_, aggregate)) = NAMES.iter().find(|(name, _)| *name == text) {
            return Ok(*aggregate);
        }
        if let Some(percentile) = parse_percentile(&text) {
            return Ok(percentile);
        }
        let names = NAMES.map(|(name, _)| name).join("`, `");
        Err(format!("unknown aggregate `{text}`; expected `{names}`, or a percentile such as `p50` or `p99.9`"))
    }
}

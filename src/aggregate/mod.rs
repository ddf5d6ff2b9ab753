//! What a window works out about a field. Every accumulator merges, is bounded in size, and ignores arrival order.
//! A [`Segment`] needs its points in order, as far as the watermark has passed them.

mod accumulator;
mod distinct;
mod exact;
mod histogram;
mod rolling;
mod schema;
mod segment;
mod summary;

use serde::Deserialize;

pub use accumulator::AccumulatorParts;
pub(crate) use rolling::{Look, Mergeable, Merges, Slices};
pub use schema::{Accumulator, Point, Segment, SegmentSummary, Summary};
pub use segment::SeriesAggregate;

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
}

const NAMES: [(&str, Aggregate); 11] = [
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
];

impl Aggregate {
    pub fn name(&self) -> String {
        match self {
            Aggregate::Percentile(thousandths) => format!("p{}", f64::from(*thousandths) / 1000.0),
            _ => NAMES.iter().filter(|(_, named)| named == self).map(|(name, _)| *name).collect(),
        }
    }

    /// Whether it is worked out from each device's readings in order.
    pub fn needs_order(&self) -> bool {
        matches!(self, Aggregate::TimeWeightedMean | Aggregate::Increase)
    }
}

impl TryFrom<String> for Aggregate {
    type Error = String;

    fn try_from(text: String) -> Result<Aggregate, String> {
        let percent = text.strip_prefix('p').and_then(|digits| digits.parse::<f64>().ok());
        let percentile = percent.filter(|percent| (0.0..=100.0).contains(percent));
        let percentile = percentile.map(|percent| Aggregate::Percentile((percent * 1000.0).round() as u32));
        let mut known = NAMES.iter().map(|(_, aggregate)| *aggregate).chain(percentile);
        known.find(|aggregate| aggregate.name() == text).ok_or_else(|| {
            let names = NAMES.map(|(name, _)| name).join("`, `");
            format!("unknown aggregate `{text}`; expected `{names}`, or a percentile such as `p50` or `p99.9`")
        })
    }
}

//! One field's running figures. Only those that the window's aggregates need are kept, and stored.

use serde::{Deserialize, Serialize};

use super::distinct::Distinct;
use super::exact::ExactSum;
use super::histogram::Histogram;
use super::{Aggregate, Point, SeriesAggregate};
use crate::model::reading::Field;
use crate::model::record::AggregateValue;
use crate::model::time::EventTime;
use crate::storage::codec::{self, is_default};

/// Which parts of an accumulator a list of aggregates needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    sum: bool,
    extremes: bool,
    squares: bool,
    ends: bool,
    histogram: bool,
    distinct: bool,
}

impl Needs {
    pub fn of(aggregates: &[Aggregate]) -> Needs {
        let mut needs = Needs::default();
        for aggregate in aggregates {
            match aggregate {
                Aggregate::Sum | Aggregate::Mean => needs.sum = true,
                Aggregate::Min | Aggregate::Max => needs.extremes = true,
                Aggregate::Stddev => (needs.sum, needs.squares) = (true, true),
                Aggregate::First | Aggregate::Last => needs.ends = true,
                Aggregate::Percentile(_) => (needs.histogram, needs.extremes) = (true, true),
                Aggregate::Distinct => needs.distinct = true,
                Aggregate::Count | Aggregate::TimeWeightedMean | Aggregate::Increase => {}
            }
        }
        needs
    }

    pub fn takes_text(&self) -> bool {
        self.distinct
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Accumulator {
    numbers: u64,
    #[serde(skip_serializing_if = "is_default")]
    sum: ExactSum,
    #[serde(skip_serializing_if = "Option::is_none")]
    extremes: Option<(f64, f64)>,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "codec::shared")]
    rare: Option<Box<Rare>>,
}

/// The parts that most windows do without.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Rare {
    #[serde(skip_serializing_if = "is_default")]
    texts: u64,
    #[serde(skip_serializing_if = "is_default")]
    squares: ExactSum,
    #[serde(skip_serializing_if = "Option::is_none")]
    ends: Option<(Point, Point)>,
    #[serde(skip_serializing_if = "is_default")]
    histogram: Histogram,
    #[serde(skip_serializing_if = "is_default")]
    distinct: Distinct,
}

/// Widens a pair of lowest and highest to take in another.
fn widen<T: Copy + PartialOrd>(bounds: &mut Option<(T, T)>, (low, high): (T, T)) {
    let (lowest, highest) = bounds.get_or_insert((low, high));
    if low < *lowest {
        *lowest = low;
    }
    if high > *highest {
        *highest = high;
    }
}

impl Accumulator {
    pub fn add(&mut self, field: &Field, time: EventTime, needs: Needs) {
        if needs.distinct {
            let rare = self.rare.get_or_insert_default();
            rare.distinct.add(field);
            rare.texts += u64::from(field.number.is_none());
        }
        let Some(value) = field.number else { return };
        self.numbers += 1;
        if needs.sum {
            self.sum.add(value);
        }
        if needs.extremes {
            widen(&mut self.extremes, (value, value));
        }
        if needs.squares {
            self.rare.get_or_insert_default().squares.add_product(value, value);
        }
        if needs.ends {
            widen(&mut self.rare.get_or_insert_default().ends, (Point(time, value), Point(time, value)));
        }
        if needs.histogram {
            self.rare.get_or_insert_default().histogram.add(value);
        }
    }

    pub fn merge(&mut self, other: &Accumulator) {
        self.numbers += other.numbers;
        self.sum.merge(&other.sum);
        other.extremes.into_iter().for_each(|extremes| widen(&mut self.extremes, extremes));
        let Some(other) = &other.rare else { return };
        let rare = self.rare.get_or_insert_default();
        rare.texts += other.texts;
        rare.squares.merge(&other.squares);
        other.ends.into_iter().for_each(|ends| widen(&mut rare.ends, ends));
        rare.histogram.merge(&other.histogram);
        rare.distinct.merge(&other.distinct);
    }

    /// `series` is what the field did in the window, for the aggregates that need order.
    pub fn figure(&self, aggregate: Aggregate, series: Option<&SeriesAggregate>) -> AggregateValue {
        let rare = self.rare.as_deref();
        let ends = rare.and_then(|rare| rare.ends);
        AggregateValue::from(match aggregate {
            Aggregate::Count => return AggregateValue::Count(self.numbers + rare.map_or(0, |rare| rare.texts)),
            Aggregate::Distinct => return AggregateValue::Count(rare.map_or(0, |rare| rare.distinct.count())),
            _ if self.numbers == 0 => None,
            Aggregate::Sum => Some(self.sum.value()),
            Aggregate::Mean => Some(self.sum.over(self.numbers as f64)),
            Aggregate::Min => self.extremes.map(|(lowest, _)| lowest),
            Aggregate::Max => self.extremes.map(|(_, highest)| highest),
            Aggregate::First => ends.map(|(first, _)| first.1),
            Aggregate::Last => ends.map(|(_, last)| last.1),
            Aggregate::Stddev => rare.map(|rare| self.deviation(&rare.squares)),
            Aggregate::Percentile(thousandths) => {
                let estimate = rare.and_then(|rare| rare.histogram.percentile(thousandths));
                estimate.zip(self.extremes).map(|(estimate, (lowest, highest))| estimate.max(lowest).min(highest))
            }
            Aggregate::TimeWeightedMean => series.map(SeriesAggregate::mean),
            Aggregate::Increase => series.map(SeriesAggregate::increase),
        })
    }

    /// The sample deviation. Both sums are exact, so their difference loses nothing on large values.
    fn deviation(&self, squares: &ExactSum) -> f64 {
        let count = self.numbers as f64;
        let mut spread = ExactSum::default();
        spread.add_scaled(squares, count);
        spread.subtract_square(&self.sum);
        (spread.value() / (count * (count - 1.0))).sqrt()
    }

    pub fn heap_bytes(&self) -> usize {
        self.rare
            .as_ref()
            .map_or(0, |rare| size_of::<Rare>() + rare.histogram.heap_bytes() + rare.distinct.heap_bytes())
    }
}

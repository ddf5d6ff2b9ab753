//! One field's running figures. Only those that the window's aggregates need are kept, and stored.

use super::exact::ExactSum;
use super::schema::Rare;
use super::{Accumulator, Aggregate, Point, SeriesAggregate};
use crate::model::reading::Field;
use crate::model::record::AggregateValue;
use crate::model::time::EventTime;

/// Which parts of an accumulator a list of aggregates needs.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccumulatorParts {
    sum: bool,
    extremes: bool,
    squares: bool,
    ends: bool,
    histogram: bool,
    distinct: bool,
}

impl AccumulatorParts {
    pub fn of(aggregates: &[Aggregate]) -> AccumulatorParts {
        let mut needs = AccumulatorParts::default();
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
    pub fn add(&mut self, field: &Field, time: EventTime, needs: AccumulatorParts) {
        if needs.distinct {
            let rare = self.rare.get_or_insert_default();
            rare.distinct.add(field);
            rare.texts += u64::from(field.number().is_none());
        }
        let Some(value) = field.number() else { return };
        self.numbers += 1;
        if needs.sum {
            self.sum.add_number(value);
        }
        if needs.extremes {
            widen(&mut self.extremes, (value, value));
        }
        if needs.squares {
            self.rare.get_or_insert_default().squares.add_square(value);
        }
        if needs.ends {
            widen(&mut self.rare.get_or_insert_default().ends, (Point(time, value), Point(time, value)));
        }
        if needs.histogram {
            self.rare.get_or_insert_default().histogram.add(value.to_float());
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
        match aggregate {
            Aggregate::Count => AggregateValue::Count(self.numbers + rare.map_or(0, |rare| rare.texts)),
            Aggregate::Distinct => AggregateValue::Count(rare.map_or(0, |rare| rare.distinct.count())),
            _ if self.numbers == 0 => AggregateValue::Undefined,
            Aggregate::Sum => Some(self.sum.value()).into(),
            Aggregate::Mean => Some(self.sum.over(self.numbers as f64)).into(),
            Aggregate::Min => self.extremes.map(|(lowest, _)| lowest).into(),
            Aggregate::Max => self.extremes.map(|(_, highest)| highest).into(),
            Aggregate::First => ends.map(|(first, _)| first.1).into(),
            Aggregate::Last => ends.map(|(_, last)| last.1).into(),
            Aggregate::Stddev => rare.map(|rare| self.deviation(&rare.squares)).into(),
            Aggregate::Percentile(thousandths) => self.percentile(thousandths).into(),
            Aggregate::TimeWeightedMean => series.map(SeriesAggregate::mean).into(),
            Aggregate::Increase => series.map(SeriesAggregate::increase).into(),
        }
    }

    fn percentile(&self, thousandths: u32) -> Option<f64> {
        let estimate = self.rare.as_ref()?.histogram.percentile(thousandths)?;
        let (lowest, highest) = self.extremes?;
        Some(estimate.max(lowest.to_float()).min(highest.to_float()))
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

//! One field's running totals. Only the parts that the window's aggregates need are kept and stored.

use super::exact::ExactSum;
use super::schema::Rare;
use super::{Accumulator, Aggregate, Point, SeriesAggregate};
use crate::model::reading::{Field, Value};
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
    directions: bool,
    buckets: bool,
    unique: bool,
    /// Text is counted.
    texts: bool,
    /// Text has extremes and ends too.
    ordered_texts: bool,
    /// The values are of several devices, which have no order within one time.
    is_of_group: bool,
}

impl AccumulatorParts {
    pub fn of(aggregates: &[Aggregate]) -> AccumulatorParts {
        let mut parts = AccumulatorParts::default();
        for aggregate in aggregates {
            match aggregate {
                Aggregate::Sum | Aggregate::Mean => parts.sum = true,
                Aggregate::Min | Aggregate::Max => parts.extremes = true,
                Aggregate::Stddev => {
                    parts.sum = true;
                    parts.squares = true;
                }
                Aggregate::First | Aggregate::Last | Aggregate::Change => parts.ends = true,
                Aggregate::Percentile(_) => {
                    parts.histogram = true;
                    parts.extremes = true;
                }
                Aggregate::Distinct => (parts.distinct, parts.texts) = (true, true),
                Aggregate::Unique => parts.unique = true,
                Aggregate::CircularMean => parts.directions = true,
                Aggregate::Histogram => parts.buckets = true,
                Aggregate::Count
                | Aggregate::TimeWeightedMean
                | Aggregate::Increase
                | Aggregate::InterpolatedIncrease
                | Aggregate::Integral
                | Aggregate::Coverage => {}
            }
        }
        parts
    }

    /// As in SQL, text has a count, extremes and ends.
    pub fn with_text(self) -> AccumulatorParts {
        AccumulatorParts { texts: true, ordered_texts: true, ..self }
    }

    pub fn of_group(self, is_of_group: bool) -> AccumulatorParts {
        AccumulatorParts { is_of_group, ..self }
    }

    pub fn takes_text(&self) -> bool {
        self.texts
    }
}

/// Widens `bounds` to include the range from `low` to `high`.
#[inline(always)]
fn widen<T: PartialOrd>(bounds: &mut Option<(T, T)>, (low, high): (T, T)) {
    let Some((lowest, highest)) = bounds else { return *bounds = Some((low, high)) };
    if low < *lowest {
        *lowest = low;
    }
    if high > *highest {
        *highest = high;
    }
}

/// Adds a value to the first and the last. A device's values of one time count in the order of their arrival. A group's
/// are ordered by value, so that it doesn't matter which member was heard first.
#[inline(always)]
fn widen_ends<T: PartialOrd + Clone>(ends: &mut Option<(T, T)>, new: T, time: fn(&T) -> EventTime, is_of_group: bool) {
    let Some((first, last)) = ends.as_mut().filter(|_| !is_of_group) else { return widen(ends, (new.clone(), new)) };
    if time(&new) >= time(last) {
        *last = new;
    } else if time(&new) < time(first) {
        *first = new;
    }
}

impl Rare {
    fn add(&mut self, point: Point, parts: AccumulatorParts) {
        let Point(_, value) = point;
        if parts.squares {
            self.squares.add_square(value);
        }
        if parts.ends {
            widen_ends(&mut self.ends, point, |point| point.0, parts.is_of_group);
        }
        if parts.histogram {
            self.histogram.add(value.to_float());
        }
        if parts.directions {
            let (sine, cosine) = (value.to_float() % 360.0).to_radians().sin_cos();
            self.directions.0.add(sine);
            self.directions.1.add(cosine);
        }
        if parts.buckets {
            self.buckets.add(value.to_float());
        }
    }

    /// The mean direction of `count` values, in degrees. Absent if they cancel out, as north and south do.
    fn circular_mean(&self, count: u64) -> Option<f64> {
        // Rounding hides the error of the sines, which would turn north into 359.99999999999994.
        const PRECISION: f64 = 1e9;
        let sine = self.directions.0.value();
        let cosine = self.directions.1.value();
        if sine.hypot(cosine) * PRECISION < count as f64 {
            return None;
        }
        Some((sine.atan2(cosine).to_degrees() * PRECISION).round().rem_euclid(360.0 * PRECISION) / PRECISION)
    }
}

impl Accumulator {
    #[inline(always)]
    pub fn add(&mut self, field: &Field, time: EventTime, parts: AccumulatorParts) {
        if parts.distinct || parts.unique || parts.texts && !matches!(field.value, Value::Float(_)) {
            self.add_any_value(field, time, parts);
        }
        let Some(value) = field.number() else { return };
        self.numbers += 1;
        if parts.sum {
            self.sum.add_number(value);
        }
        // In SQL, `off` and a label's `007` are ordered as text. A percentile needs the numbers all the same.
        if parts.extremes && !(parts.ordered_texts && !parts.histogram && field.value.text().is_some()) {
            widen(&mut self.extremes, (value, value));
        }
        if parts.squares || parts.ends || parts.histogram || parts.directions || parts.buckets {
            self.rare.get_or_insert_default().add(Point(time, value), parts);
        }
    }

    /// Adds to the parts that take text as well as numbers.
    fn add_any_value(&mut self, field: &Field, time: EventTime, parts: AccumulatorParts) {
        let rare = self.rare.get_or_insert_default();
        rare.texts += u64::from(field.number().is_none());
        if parts.distinct {
            rare.distinct.add(field);
        }
        if parts.unique {
            rare.unique.add(field);
        }
        let Some(text) = field.value.text().filter(|_| parts.ordered_texts) else { return };
        if parts.extremes {
            widen(&mut rare.text_extremes, (text.into(), text.into()));
        }
        if parts.ends {
            widen_ends(&mut rare.text_ends, (time, text.into()), |(time, _)| *time, parts.is_of_group);
        }
    }

    pub fn merge(&mut self, other: &Accumulator) {
        self.numbers += other.numbers;
        self.sum.merge(&other.sum);
        if let Some(extremes) = other.extremes {
            widen(&mut self.extremes, extremes);
        }
        let Some(other) = &other.rare else { return };
        let rare = self.rare.get_or_insert_default();
        rare.texts += other.texts;
        rare.squares.merge(&other.squares);
        if let Some(ends) = other.ends {
            widen(&mut rare.ends, ends);
        }
        rare.histogram.merge(&other.histogram);
        rare.distinct.merge(&other.distinct);
        rare.directions.0.merge(&other.directions.0);
        rare.directions.1.merge(&other.directions.1);
        rare.buckets.merge(&other.buckets);
        rare.unique.merge(&other.unique);
        if let Some(extremes) = &other.text_extremes {
            widen(&mut rare.text_extremes, extremes.clone());
        }
        if let Some(ends) = &other.text_ends {
            widen(&mut rare.text_ends, ends.clone());
        }
    }

    /// The value of one aggregate. The aggregates that need order take their value from `series`, and so does `change`
    /// if there is one.
    pub fn figure(&self, aggregate: Aggregate, series: Option<&SeriesAggregate>) -> AggregateValue {
        let rare = self.rare.as_deref();
        let ends = rare.and_then(|rare| rare.ends);
        match aggregate {
            Aggregate::Count => AggregateValue::Count(self.numbers + rare.map_or(0, |rare| rare.texts)),
            Aggregate::Distinct => AggregateValue::Count(rare.map_or(0, |rare| rare.distinct.count())),
            Aggregate::TimeWeightedMean => series.map(SeriesAggregate::mean).into(),
            Aggregate::Integral => series.map(SeriesAggregate::integral).into(),
            Aggregate::Coverage => series.map(SeriesAggregate::coverage).into(),
            Aggregate::Increase => series.map(SeriesAggregate::increase).into(),
            Aggregate::InterpolatedIncrease => series.map(SeriesAggregate::interpolated_increase).into(),
            Aggregate::Unique => AggregateValue::Count(rare.map_or(0, |rare| rare.unique.count())),
            _ if let Some(text) = self.text_figure(aggregate) => AggregateValue::Text(text.into()),
            _ if self.numbers == 0 => AggregateValue::Undefined,
            Aggregate::Sum => Some(self.sum.value()).into(),
            Aggregate::Mean => Some(self.sum.divided_by(self.numbers as f64)).into(),
            Aggregate::Min => self.extremes.map(|(lowest, _)| lowest).into(),
            Aggregate::Max => self.extremes.map(|(_, highest)| highest).into(),
            Aggregate::First => ends.map(|(first, _)| first.1).into(),
            Aggregate::Last => ends.map(|(_, last)| last.1).into(),
            Aggregate::Stddev => rare.map(|rare| self.deviation(&rare.squares)).into(),
            Aggregate::Percentile(thousandths) => self.percentile(thousandths).into(),
            Aggregate::Change => match series {
                Some(series) => Some(series.change()).into(),
                None => ends.map(|(first, last)| last.1.minus(first.1)).into(),
            },
            Aggregate::CircularMean => rare.and_then(|rare| rare.circular_mean(self.numbers)).into(),
            Aggregate::Histogram => match rare.and_then(|rare| rare.buckets.histogram()) {
                Some(histogram) => AggregateValue::Histogram(histogram.into()),
                None => AggregateValue::Undefined,
            },
        }
    }

    /// The value of an aggregate, if that is a text. Extremes are numbers if there are any.
    fn text_figure(&self, aggregate: Aggregate) -> Option<&str> {
        let rare = self.rare.as_ref()?;
        match (aggregate, &rare.text_extremes, &rare.text_ends) {
            (Aggregate::Min, Some((lowest, _)), _) if self.extremes.is_none() => Some(lowest),
            (Aggregate::Max, Some((_, highest)), _) if self.extremes.is_none() => Some(highest),
            (Aggregate::First, _, Some(((time, text), _))) if rare.ends.is_none_or(|(first, _)| *time <= first.0) => {
                Some(text)
            }
            (Aggregate::Last, _, Some((_, (time, text)))) if rare.ends.is_none_or(|(_, last)| *time >= last.0) => {
                Some(text)
            }
            _ => None,
        }
    }

    fn percentile(&self, thousandths: u32) -> Option<f64> {
        let estimate = self.rare.as_ref()?.histogram.percentile(thousandths)?;
        let (lowest, highest) = self.extremes?;
        Some(estimate.max(lowest.to_float()).min(highest.to_float()))
    }

    /// The sample standard deviation. Both sums are exact, so their difference loses nothing on large values.
    fn deviation(&self, squares: &ExactSum) -> f64 {
        let count = self.numbers as f64;
        let mut spread = ExactSum::default();
        spread.add_scaled(squares, count);
        spread.subtract_square(&self.sum);
        (spread.value() / (count * (count - 1.0))).sqrt()
    }

    pub fn heap_bytes(&self) -> usize {
        let Some(rare) = &self.rare else { return 0 };
        let extremes = rare.text_extremes.as_ref().map_or(0, |(lowest, highest)| lowest.len() + highest.len());
        let ends = rare.text_ends.as_ref().map_or(0, |(first, last)| first.1.len() + last.1.len());
        let hashes = rare.distinct.heap_bytes() + rare.unique.heap_bytes();
        size_of::<Rare>() + rare.histogram.heap_bytes() + rare.buckets.heap_bytes() + hashes + extremes + ends
    }
}

//! The golden bytes of this schema; see `storage::golden`.

use super::*;
use crate::model::reading::Field;
use crate::model::value::Value;
use crate::storage::golden::Golden;

fn number(float: f64) -> Number {
    Number::from_float(float).unwrap()
}

fn point(time: i64, value: f64) -> Point {
    Point(EventTime(time), number(value))
}

#[test]
fn summaries_and_segments_have_their_golden_bytes() {
    let mut golden = Golden::of("aggregate/schema");
    golden.row("exact sum", ExactSum::from(vec![1e20, 1.0, 1e-20]));

    let rare = Rare {
        texts: 1,
        squares: vec![2.0].into(),
        ends: Some((point(3, 4.0), point(5, 6.0))),
        histogram: Histogram { dropped_bits: 7, bins: vec![(8, 9)] },
        distinct: Distinct(vec![10, 11]),
        ..Rare::default()
    };
    let whole = Accumulator {
        numbers: 12,
        sum: vec![13.0].into(),
        extremes: Some((number(14.0), number(15.0))),
        rare: Some(rare.into()),
    };
    let large = Accumulator {
        extremes: Some((Number::from_integer(i64::MIN.into()), Number::from_integer(u64::MAX.into()))),
        ..Accumulator::default()
    };
    golden.row("summary", Summary { readings: 16, fields: vec![("a".into(), whole)], corrected: true, labels: None });
    golden.row(
        "summary of large integers",
        Summary { readings: 1, fields: vec![("a".into(), large)], corrected: false, labels: None },
    );

    let stretch = Stretch {
        first: point(1, 2.0),
        last: point(3, 4.0),
        area: vec![5.0].into(),
        increase: vec![6.0].into(),
        expires: None,
        gaps: Span::ZERO,
    };
    let held = Stretch { expires: Some(EventTime(7)), gaps: Span(8), ..stretch.clone() };
    golden.row("segment with a hold", Segment { settled: SegmentSummary(Some(held)), waiting: Vec::new() });
    golden.row("segment", Segment { settled: SegmentSummary(Some(stretch)), waiting: vec![point(7, 8.0)] });

    let counter =
        Counter { level: Some(point(7, 8.0)), rate: Some(9.0), interval: Span(10), doubtful: vec![point(11, 12.0)] };
    golden.row(
        "series",
        Series {
            settled: Some(EventTime(1)),
            next: Some(EventTime(2)),
            newest: Some(EventTime(3)),
            segments: Some((EventTime(4), EventTime(5))),
            meter: Some(6),
            counter,
            progress: Some(Progress { from: EventTime(13), to: EventTime(14), total: vec![15.0].into() }),
            foreseen: Some(EventTime(16)),
            unsure: 0,
        },
    );
    golden.row("series that has missed a point", Series { unsure: 1, ..Series::default() });
    golden.row(
        "step",
        Step {
            from: EventTime(1),
            to: EventTime(2),
            before: vec![3.0].into(),
            rise: vec![4.0].into(),
            is_instant: true,
        },
    );

    let buckets = Buckets { zero: 3, positive: [(-4, 5)].into(), negative: [(6, 7)].into(), has_overflowed: true };
    let rare = Rare { directions: (vec![1.0].into(), vec![2.0].into()), buckets, ..Rare::default() };
    let fields = vec![("a".into(), Accumulator { rare: Some(rare.into()), ..Accumulator::default() })];
    golden.row("summary of directions and buckets", Summary { readings: 1, fields, corrected: false, labels: None });

    let rare = Rare {
        unique: Distinct(vec![1]),
        text_extremes: Some(("a".into(), "b".into())),
        text_ends: Some(((EventTime(2), "c".into()), (EventTime(3), "d".into()))),
        ..Rare::default()
    };
    let fields = vec![("a".into(), Accumulator { rare: Some(rare.into()), ..Accumulator::default() })];
    golden.row("summary of texts", Summary { readings: 1, fields, corrected: false, labels: None });

    let mut distinct = <Distinct>::default();
    for value in [
        Value::Float(21.5),
        Value::Integer(3),
        Value::Integer((1 << 53) + 1),
        Value::Text("on".into()),
        Value::Bytes([1].into()),
    ] {
        distinct.add(&Field { name: "a".into(), value });
    }
    golden.text("hashes of distinct values", distinct);
    let mut histogram = Histogram::default();
    histogram.add(-1.5);
    histogram.add(2.5);
    golden.text("bins", histogram.bins);
    let labels = Some(Box::new((EventTime(2), vec![("a".into(), "b".into())])));
    golden.row("summary with labels", Summary { readings: 1, labels, ..Summary::default() });
    golden.check();
}

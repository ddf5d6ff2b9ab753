//! The golden bytes of this schema; see `storage::golden`.

use serde_json::json;

use super::*;
use crate::engine::schema::{StoredShape, StoredSilence, StoredWindow};
use crate::gateway::Hardware;
use crate::model::reading::Field;
use crate::model::record::*;
use crate::model::record::{ExponentialHistogram, Row};
use crate::model::time::{EventTime, Span, Wall};
use crate::model::value::{Number, Value};
use crate::plan::Selection;
use crate::storage::Key;
use crate::storage::golden::Golden;

const MARK: Option<StoredMark> =
    Some(StoredMark(Unsynced { unsynced_period: UnsyncedPeriod(3), first: 4, made_in: Some(UnsyncedPeriod(5)) }));

#[test]
fn every_row_of_the_gateway_has_its_golden_bytes() {
    let mut golden = Golden::of("gateway/schema");
    sessions(&mut golden);
    outbox(&mut golden);
    records(&mut golden);
    format_1(&mut golden);
    golden.row("migration, plan", MigrationStep::Plan);
    golden.row("migration, dead letters", MigrationStep::DeadLetters(Key::default().byte(1)));
    golden.row("migration, outbox", MigrationStep::Outbox(1));
    golden.row("migration, series", MigrationStep::Series(Key::default().byte(1)));
    let damage = StoredDamage {
        at: Wall(1),
        file: "a".into(),
        lost: Some("b".into()),
        kept_as: Some("c".into()),
        is_announced: true,
    };
    golden.row("damages", StoredDamages(vec![damage]));
    golden.check();
}

fn sessions(golden: &mut Golden) {
    let hardware =
        Hardware { board_serial: Some("a".into()), machine_id: Some("b".into()), adapters: vec!["c".into()] };
    golden.row("identity", Identity(Ids { sessions: 1, records: 2 }, hardware));
    golden.row(
        "session header",
        SessionHeader {
            connected: Wall(1),
            is_persistent: true,
            reuses_ids: false,
            unreleased: vec![2],
            expires: None,
        },
    );
    golden.row("expiring session", SessionHeader { expires: Some(Wall(3)), ..SessionHeader::default() });
    golden.row("packet batch", PacketBatch(Wall(1), seen(2, b"a", b"b").to_vec().into()));
    golden.row("subscriptions", Subscriptions(vec!["a/+".into()]));
}

fn outbox(golden: &mut Golden) {
    let dropped = |records| Dropped { records, from: Wall(records as i64 + 1), to: Wall(records as i64 + 2) };
    let selection = |rules| StoredSelection(Selection { types: vec!["window".into()], rules });
    for (name, level) in [("roomy", FillLevel::Roomy), ("filling", FillLevel::Filling), ("full", FillLevel::Full)] {
        let cursor = Cursor {
            sink: "a".into(),
            owed: vec![7..8, 9..u64::MAX],
            dropped: Some(dropped(10)),
            notice: Some((13, dropped(14))),
            selection: selection(Some(vec!["b".into()])),
            earlier: vec![(17, selection(None))],
            settled: [0, 0],
        };
        let correctable =
            Correctable { from: 3, oldest: Some(Wall(4)), events: vec![5], events_ahead: 6, ..Correctable::default() };
        golden.row(
            &format!("outbox, {name}"),
            OutboxState { head: 1, offset: 2, level, correctable, cursors: vec![cursor] },
        );
    }
    let cursors = vec![Cursor { settled: [1, 2], selection: selection(None), ..Cursor::new("a") }];
    golden.row("outbox, with events ahead", OutboxState { cursors, ..OutboxState::default() });
    golden.row(
        "latest record",
        LatestRecord { sequence: 1, at: Wall(2), time: EventTime(3), epoch: 4, lacking: vec![(5, 6)], fields: vec![7] },
    );
    let entry = || OutboxEntry {
        offset: 1,
        at: Wall(2),
        kind: "a".into(),
        rule: "b".into(),
        record: vec![6].into(),
        mark: MARK,
        retry: Some(("c".into(), 7)),
    };
    golden.row("outbox entry", entry());
    golden.row("dead letter", DeadLetter("d".into(), entry()));
    golden.row(
        "correction",
        StoredCorrection(Correction {
            unsynced_period: UnsyncedPeriod(1),
            step: Span(2),
            from: 3,
            except: vec![4],
            recut: Vec::new(),
        }),
    );
    let correction = Correction {
        unsynced_period: UnsyncedPeriod(1),
        step: Span(2),
        from: 3,
        except: Vec::new(),
        recut: vec!["a".into()],
    };
    golden.row("correction with a new cut", StoredCorrection(correction));
    let period = |number| Some(UnsyncedPeriod(number));
    let correctable = Correctable { oldest_in: period(1), periods: (period(2), period(3)), ..Correctable::default() };
    golden.row("outbox with unsynced periods", OutboxState { correctable, ..OutboxState::default() });
}

fn records(golden: &mut Golden) {
    let large = AggregateValue::Number(Number::from_integer(u64::MAX.into()));
    let figures = [
        ("count", AggregateValue::Count(7)),
        ("mean", Some(8.0).into()),
        ("max", large),
        ("stddev", AggregateValue::Undefined),
    ];
    let fields = OrderedMap(vec![("d".into(), OrderedMap(figures.map(|(name, value)| (name.into(), value)).into()))]);
    let window = |pane| {
        Body::Window(Window {
            rule: "a".into(),
            source: Some("b".into()),
            key: "c".into(),
            epoch: 1,
            start: EventTime(2),
            end: EventTime(3),
            pane,
            revision: 4,
            replaces: vec![(EventTime(5), EventTime(6))],
            fields: fields.clone(),
            skew_ms: Some(Span(9)),
        })
    };
    let output = || FunctionOutput {
        rule: "a".into(),
        source: Some("b".into()),
        key: "c".into(),
        time: EventTime(1),
        data: json!({ "d": 2 }),
        times: Vec::new(),
    };
    let row = Row {
        rule: "a".into(),
        source: Some("b".into()),
        key: "c".into(),
        epoch: 1,
        start: EventTime(2),
        end: EventTime(3),
        pane: Pane::Late,
        revision: 4,
        replaces: vec![(EventTime(5), EventTime(6))],
        deleted: true,
        data: OrderedMap(vec![("e".into(), json!(7)), ("d".into(), json!(null))]),
        times: vec!["e".into()],
    };
    let reading = || ReadingRecord {
        source: "a".into(),
        device: "b".into(),
        time: EventTime(1),
        fields: vec![Field { name: "c".into(), value: Value::Float(2.5) }],
    };
    let text = |text: &str| Some(text.to_owned());
    let rejection = Rejection {
        source: text("a"),
        topic: text("b"),
        device: text("c"),
        rule: text("d"),
        key: text("e"),
        reason: "f".into(),
        payload: "g".into(),
    };
    let bodies = [
        ("early window", window(Pane::Early)),
        ("window on time", window(Pane::OnTime)),
        ("idle window", window(Pane::Idle)),
        ("late window", window(Pane::Late)),
        ("event", Body::Event(output())),
        ("data", Body::Data(output())),
        ("health", Body::Health(output())),
        ("late", Body::Late { rule: "d".into(), key: "e".into(), reading: reading() }),
        ("outlier", Body::Outlier(reading())),
        ("reading", Body::Reading(reading())),
        ("rejected", Body::Rejected(rejection)),
        ("row with times", Body::Row(row)),
        ("data with times", Body::Data(FunctionOutput { times: vec!["d".into()], ..output() })),
    ];
    let histogram =
        ExponentialHistogram { scale: 1, zero_count: 2, positive: [(-3, 4)].into(), negative: [(5, 6)].into() };
    if let Body::Window(window) = window(Pane::OnTime) {
        let figures = OrderedMap(vec![("histogram".into(), AggregateValue::Histogram(histogram.into()))]);
        let body = Body::Window(Window { fields: OrderedMap(vec![("a".into(), figures)]), ..window });
        let record = Record { sequence: 7, at: Wall(8), corrected: false, unsynced: false, labels: Vec::new(), body };
        golden.row(
            "record, histogram",
            StoredPublication(Publication { origin: Origin { gateway: "x".into(), store: 9 }, record }),
        );
    }
    for ((name, body), index) in bodies.into_iter().zip(0..) {
        let record = Record {
            sequence: 21,
            at: Wall(22),
            corrected: index % 2 == 0,
            unsynced: index % 2 == 1,
            labels: vec![("y".into(), "z".into())],
            body,
        };
        let publication = Publication { origin: Origin { gateway: "x".into(), store: 20 }, record };
        // Format 1 stored this text, and the migration reads it.
        let json = serde_json::to_string(&publication).unwrap();
        let read: Publication = serde_json::from_str(&json).unwrap();
        assert!(
            read == publication || name.ends_with("times") && serde_json::to_string(&read).unwrap() == json,
            "{name}"
        );
        golden.bytes(&format!("JSON of a record, {name}"), json.as_bytes());
        golden.row(&format!("record, {name}"), StoredPublication(publication));
    }
}

fn format_1(golden: &mut Golden) {
    use format1::{Band, Batch, Deadband, RuleKind, Script, Snapshot, Threshold};

    let entry = || format1::OutboxEntry {
        offset: 1,
        at: Wall(2),
        kind: "a".into(),
        rule: "b".into(),
        key: "c".into(),
        json: "{}".into(),
        mark: MARK,
        retry: Some(("d".into(), 6)),
    };
    golden.row("format 1, outbox entry", entry());
    golden.row("format 1, dead letter", format1::DeadLetter("e".into(), entry()));

    let fields = || Some(vec!["a".to_owned()]);
    let deadband = |band| RuleKind::Deadband(Deadband { fields: fields(), band, every: Some(Span(2)) });
    let window = StoredWindow {
        query: None,
        hold: None,
        wraps_at: None,
        takes_late: false,
        shape: StoredShape::Session { gap: Span(1) },
        allowed_lateness: Span(2),
        early: None,
        fields: None,
        aggregates: vec!["sum".into()],
    };
    let kinds = [
        ("window", RuleKind::Window(window)),
        ("silence", RuleKind::Silence(StoredSilence { after: Span(1), expected: Vec::new() })),
        (
            "threshold",
            RuleKind::Threshold(Threshold {
                field: "a".into(),
                above: Some(1.0),
                below: Some(2.0),
                hold: Span(3),
                hysteresis: 4.0,
            }),
        ),
        ("deadband of any change", deadband(Band::AnyChange)),
        ("deadband of an amount", deadband(Band::Amount(1.0))),
        ("deadband in percent", deadband(Band::Percent(1.0))),
        ("batch", RuleKind::Batch(Batch { count: 1, bytes: 2, age: Some(Span(3)), fields: fields() })),
        (
            "snapshot",
            RuleKind::Snapshot(Snapshot { when: "b > 1".into(), before: Span(1), after: Span(2), fields: fields() }),
        ),
        ("script", RuleKind::Script(Script { file: "a".into(), text: "b".into(), params: json!({ "c": 1 }) })),
        ("registered", RuleKind::Registered { name: "a".into(), params: json!({ "b": 1 }) }),
    ];
    for (name, kind) in kinds {
        golden.row(&format!("format 1, {name}"), kind);
    }
}

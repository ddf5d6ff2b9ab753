//! The golden bytes of this schema; see `storage::golden`.

use serde_json::json;

use super::*;
use crate::aggregate::{Series, Summary};
use crate::decode::schema::DigestDifferences;
use crate::engine::journal::{JournalReader, JournalWriter, Step};
use crate::engine::runtime::address::Owner;
use crate::engine::runtime::operator::TableRow;
use crate::engine::runtime::stale::StaleKey;
use crate::function::{Address, Timing};
use crate::model::reading::{Field, Reading, Stamp};
use crate::model::record::{AggregateValue, OrderedMap, UnsyncedPeriod};
use crate::model::time::{EventTime, Moment, Mono, Span, Wall};
use crate::model::value::Value;
use crate::plan::query::QueryText;
use crate::storage::Key;
use crate::storage::golden::Golden;
use crate::storage::history::Coverage;

#[test]
fn every_row_of_the_engine_has_its_golden_bytes() {
    let mut golden = Golden::of("engine/schema");
    keys(&mut golden);
    meta(&mut golden);
    golden.row("seen names", SeenNames([("a".into(), "b".into())].into()));
    devices(&mut golden);
    instances(&mut golden);
    messages(&mut golden);
    windows(&mut golden);
    plans(&mut golden);
    journal(&mut golden);
    late_readings(&mut golden);
    revisions(&mut golden);
    queries(&mut golden);
    golden.check();
}

fn keys(golden: &mut Golden) {
    let parts =
        [RowPart::Held, RowPart::Sequence, RowPart::Group, RowPart::Member, RowPart::MemberByWatermark, RowPart::State];
    golden.bytes("row parts", &parts.map(|part| part as u8));
    golden.bytes("entry kinds", &[EntryKind::Value, EntryKind::List, EntryKind::Map].map(|kind| kind as u8));
    golden.bytes("window rows", &[RowKind::Parts, RowKind::Segments, RowKind::FieldNames].map(|kind| kind as u8));
    golden.bytes(
        "rows of counters",
        &[RowKind::Series as u8, RowKind::Steps as u8, RowKind::Retained as u8, RowPart::Incidents as u8],
    );
    golden.bytes("message rows", &[MessageRow::Delayed, MessageRow::Sender].map(|kind| kind as u8));
    golden.bytes("key of an instance", &Owner { source: Some(SourceId(1)), name: "a" }.instance(RuleId(2)));
    golden.text("names of window timers", (FIRE, IDLE, PURGE, EARLY));
    golden.text("names of a silence", (CHECK, OFFLINE));
    golden.text("second wait of a silence", RECHECK);
}

fn meta(golden: &mut Golden) {
    let clock = GatewayClock {
        mono: Mono(1),
        wall: Wall(2),
        offset: Span(3),
        carry: Span(4),
        boot: "a".into(),
        boots: 5,
        clock_epoch: ClockEpoch(6),
        unsynced_period: Some(UnsyncedPeriod(7)),
        unsynced_periods: 8,
        uncorrected: vec![(UnsyncedPeriod(9), Span(10))],
        unsynced_epochs: vec![(ClockEpoch(11), UnsyncedPeriod(12))],
        ..GatewayClock::default()
    };
    let source = SourceStatus { down: true, since: Some(Mono(13)), announced: false, wake: Some(Mono(14)) };
    let availability =
        SourceAvailability { since: Some(Mono(15)), paused: true, sources: vec![source], is_outbox_full: false };
    let total = StoredCounters {
        accepted: 1,
        held: 2,
        outliers: 3,
        rejected: 4,
        repeated: 5,
        missing: 6,
        ignored: 7,
        late: 8,
        filtered: 9,
        failed: 10,
    };
    let counters = AllCounters { total, sources: vec![StoredCounters::default()], rules: vec![("b".into(), total)] };
    golden.row(
        "meta",
        EngineMeta {
            clock,
            availability,
            counters,
            last_record: 16,
            has_stepped: true,
            last_message: 17,
            suspects: (Mono(18), 19),
            failing: vec![("c".into(), Mono(20))],
            ..EngineMeta::default()
        },
    );
    let kinds = [
        SweepKind::Retire { round: 1 },
        SweepKind::Reschedule,
        SweepKind::Review,
        SweepKind::SettleHolds,
        SweepKind::ExpireAll { round: 2 },
    ];
    for (index, kind) in kinds.into_iter().enumerate() {
        golden.row(
            &format!("meta with sweep {index}"),
            EngineMeta { sweep: Some(Sweep { kind, from: Key::default().byte(3) }), ..EngineMeta::default() },
        );
    }
    let fates = [Fate::Outlier, Fate::Keep, Fate::Adopt(device_clock().skew.unwrap().into())].into();
    golden.row(
        "meta with work to do",
        EngineMeta {
            availability: SourceAvailability { is_outbox_full: true, ..SourceAvailability::default() },
            deferred: Deferred { rows: 1..2, taken: 3 },
            settling: Some(Settling {
                source: SourceId(4),
                device: "a".into(),
                fates,
                is_end: true,
                backlog: 0,
                is_past_step: false,
            }),
            withheld: Some(Withheld { readings: 5, from: Wall(6), to: Wall(7) }),
            ..EngineMeta::default()
        },
    );
}

fn observation() -> Observation {
    Observation { stamp: EventTime(1), arrival: Mono(2) }
}

fn device_clock() -> DeviceClock {
    let anchor = |time| Anchor(Mono(time), Span(time + 1));
    let skew = Skew {
        best: anchor(1),
        previous: Some(anchor(3)),
        round_began: Mono(5),
        round_readings: 6,
        drift: 0.5,
        drift_weight: Span(7),
        proven: true,
    };
    let candidate = |votes| Candidate { first: anchor(8), latest: anchor(10), highest: Span(12), votes, drift: 0.25 };
    let election = Election { standing: vec![candidate(13)], newest: Some(candidate(14)) };
    let hold = Hold {
        began: Mono(15),
        is_lone: true,
        ahead: Some(EventTime(16)),
        burst: observation(),
        fruitless_bursts: 17,
        highest: EventTime(0),
        sweep: Default::default(),
        backlog: 0,
        has_only_repeats: false,
    };
    DeviceClock {
        skew: Some(skew),
        newest: Some(EventTime(18)),
        period: Span(19),
        election: Some(election.into()),
        hold: Some(hold.into()),
        ..DeviceClock::default()
    }
}

fn devices(golden: &mut Golden) {
    let plain = |basis| Device { basis: Some(basis), ..Device::new(&GatewayClock::default()) };
    golden.row("renamed device", Device { is_renamed: true, ..plain(Basis::Own) });
    golden.row("device on its own clock", plain(Basis::Own));
    golden.row("device stamped on arrival", plain(Basis::Arrival(ClockEpoch(1))));
    golden.row(
        "device",
        Device {
            epoch: 1,
            heard: Mono(2),
            watermark: EventTime(3),
            highest: EventTime(4),
            projection: Span(5),
            basis: Some(Basis::Moved(ClockEpoch(6))),
            clock: device_clock(),
            boots: 7,
            wake: Some(Mono(8)),
            held: 9..10,
            counts_uptime: true,
            counter: Some(
                SequenceState { highest: 11, awaited: 12, pages: 13..14, replaying: Some(15), dated_until: None }
                    .into(),
            ),
            memo: vec![16],
            periodic: Some(Mono(17)),
            labels: vec![("a".into(), "b".into())],
            counters: StoredDeviceCounters { late: 18, outliers: 19, rejected: 20 },
            is_renamed: false,
            shortcuts: Default::default(),
        },
    );
    golden.row("incidents", Incidents { glitches: 1, restarts: 2, meter_changes: 3, recent: vec![(4, EventTime(5))] });
    golden.row("sequence page", SequencePage { written: Mono(1), readings: vec![(2, 3)] });

    let stamps = [
        ("arrival", Stamp::Arrival),
        ("never set", Stamp::NeverSet),
        ("clock", Stamp::Clock(EventTime(3))),
        ("uptime", Stamp::Uptime(EventTime(4))),
    ];
    for (name, stamp) in stamps {
        let fields = vec![
            Field { name: "b".into(), value: Value::Integer(5) },
            Field { name: "c".into(), value: Value::Text("d".into()) },
        ];
        let reading = Reading {
            device: "a".into(),
            stamp,
            fields,
            labels: vec![("e".into(), "f".into())],
            sequence: Some(6),
            complete: Some(Span(7)),
        };
        golden.text(&format!("content digest, {name}"), content_digest(&reading).unwrap());
        golden.row(&format!("held reading, {name}"), HeldReading(observation(), reading, false));
    }
}

fn instances(golden: &mut Golden) {
    let dues =
        [Due::Event(EventTime(1)), Due::Projected(EventTime(2)), Due::Gateway(Mono(3)), Due::Either(EventTime(4))];
    let timers = dues.into_iter().zip(0..).map(|(due, hops)| Timer("a".into(), due, hops)).collect();
    golden.row(
        "instance",
        Instance {
            timers,
            wake: Some(Mono(5)),
            active: Some(Mono(6)),
            usage: StateUsage { entries: 7, bytes: 8, appended: 9 },
            ..Instance::default()
        },
    );
    golden.row(
        "instance of an alarm",
        Instance { is_unconfirmed: true, unused_since: Some(Mono(1)), ..Instance::default() },
    );
    let value = json!({ "$serde_json::private::RawValue": [null, true, -1, u64::MAX, 2.5, "a"] });
    golden.row("entry", EntryRow(Entry { value, bytes: 3, expires: Some(Mono(4)) }, Some(Mono(5))));

    let slowest = Slowest { member: Key::default().byte(6), watermark: EventTime(7), leaves: Mono(8) };
    let laggard = Laggard {
        member: Key::default().byte(9),
        goal: Goal { time: EventTime(10), is_passed: true },
        deadline: Mono(11),
    };
    golden.row(
        "group",
        Group {
            epoch: 1,
            highest: EventTime(2),
            clock_epoch: Some(ClockEpoch(3)),
            watermark: EventTime(4),
            follows_gateway: Some(Mono(5)),
            era: 0,
            dormant: None,
            slowest: Some(slowest),
            laggard: Some(laggard),
        },
    );
    let dormant = Dormant {
        below: EventTime(1),
        since: Mono(2),
        idle: Mono(3),
        furthest_behind: (Key::default().byte(4), Span(5)),
    };
    golden.row("group with dormant members", Group { dormant: Some(dormant.into()), ..Group::new(Mono(6), 0) });
    let counter = SequenceState { dated_until: Some((1, EventTime(2))), ..SequenceState::default() };
    golden.bytes("sequence with dates", &serde_cbor::ser::to_vec_packed(&counter).unwrap());
    golden.bytes("rows of resting series", &[RowKind::Resting as u8, RowKind::RestingByTime as u8]);
    golden.row("member", Member { source: SourceId(1), watermark: EventTime(2), projection: Span(3), heard: Mono(4) });
}

fn messages(golden: &mut Golden) {
    let address = |id: &str| Address { function: "a".into(), id: id.into(), source: Some("b".into()) };
    let timing = Timing { time: EventTime(4), corrected: true, unsynced_period: Some(UnsyncedPeriod(5)) };
    let message =
        Message { from: address("c"), to: address("d"), body: json!([1]), bytes: 2, hops: 3, timing: Some(timing) };
    golden.row("delayed message", DelayedMessage(message, Some("e".into())));
    golden.row("delayed count", DelayedCount(1));
    golden.row("named message", NamedMessage(Mono(1), 2));
}

fn windows(golden: &mut Golden) {
    let lineage = |first| Lineage(first, Some(UnsyncedPeriod(4)), true);
    let sent = Some(Sent { revision: 1, digest: 2, lineage: lineage(3), is_passed: true });
    golden.row("slice", Slice { summary: Summary::default(), sent });
    golden.row(
        "session",
        Session {
            end: EventTime(5),
            summary: Summary::default(),
            sent,
            replaces: vec![(EventTime(6), EventTime(7))],
            inherited: Some(lineage(8)),
        },
    );
    golden.row("retained", Retained { first: EventTime(1), changed: Some(EventTime(2)) });
    golden.text("name of the timer for revisions", REVISE);
    golden.row("field names", FieldNames { all: ["a".into()].into(), covers: 1..2 });

    let figures =
        [("count", AggregateValue::Count(1)), ("mean", Some(2.5).into()), ("stddev", AggregateValue::Undefined)];
    let fields = OrderedMap(vec![("a".into(), OrderedMap(figures.map(|(name, value)| (name.into(), value)).into()))]);
    golden.text("figures digest", figures_digest(3, &fields).unwrap());
}

fn plans(golden: &mut Golden) {
    let clock = StoredClock { corrected: true, out_of_order: Span(1), idle_after: Span(2), forget_after: Span(3) };
    golden.text("device clock digest", device_clock_digest("a", "b", clock).unwrap());
    let window = |shape| {
        StoredKind::Window(StoredWindow {
            query: None,

            shape,
            allowed_lateness: Span(4),
            early: Some(Span(5)),
            fields: Some(vec!["a".into()]),
            aggregates: vec!["p99".into()],
            hold: None,
            wraps_at: None,
            takes_late: false,
        })
    };
    let kinds = [
        (
            "grid",
            window(StoredShape::Grid {
                size: StoredLength::Fixed(Span(1)),
                every: StoredLength::Months(2),
                offset: Span(3),
                zone: Some("UTC".into()),
            }),
        ),
        ("session", window(StoredShape::Session { gap: Span(1) })),
        ("silence", StoredKind::Silence(StoredSilence { after: Span(1), expected: vec!["a".into()] })),
        (
            "registered function",
            StoredKind::Function(StoredFunction {
                kind: "a".into(),
                is_registered: true,
                settings: json!({ "b": 1 }),
                needs_watermark: false,
                is_user_code: true,
            }),
        ),
        (
            "built-in function",
            StoredKind::Function(StoredFunction {
                kind: "a".into(),
                is_registered: false,
                settings: json!({ "b": 1 }),
                needs_watermark: false,
                is_user_code: true,
            }),
        ),
    ];
    for (name, kind) in kinds {
        let spec = StoredSpec {
            name: "c".into(),
            sources: Some(vec!["d".into()]),
            group_by: Some("{e}".into()),
            kind,
            filters: vec!["f > 1".into()],
            from: Some("g".into()),
            regroup: Some("{h}".into()),
            expire_after: Some(Span(6)),
        };
        let rules = vec![StoredRule {
            id: RuleId(7),
            generation: 8,
            spec,
            retired: true,
            changes: Changes::default(),
            source_filters: None,
            succession: None,
        }];
        golden.row(
            &format!("plan, {name}"),
            StoredPlan {
                generation: 9,
                sources: vec![("i".into(), clock)],
                rules,
                needs_rescheduling: true,
                device_clocks: 10,
                admissions: 0,
                ..StoredPlan::default()
            },
        );
    }

    let window = StoredWindow {
        query: None,
        shape: StoredShape::Session { gap: Span(1) },
        allowed_lateness: Span(2),
        early: None,
        fields: None,
        aggregates: Vec::new(),
        hold: Some(Span(3)),
        wraps_at: Some(4.0),
        takes_late: false,
    };
    let spec = StoredSpec {
        name: "a".into(),
        sources: None,
        group_by: None,
        kind: StoredKind::Window(window),
        filters: Vec::new(),
        from: None,
        regroup: None,
        expire_after: None,
    };
    let rule = |settings, filter| StoredRule {
        id: RuleId(5),
        generation: 6,
        spec: spec.clone(),
        retired: false,
        changes: Changes { settings, filter, inputs: false },
        source_filters: Some(9),
        succession: None,
    };
    golden.row(
        "plan with changes",
        StoredPlan {
            generation: 7,
            sources: Vec::new(),
            rules: vec![rule(true, false), rule(false, true)],
            needs_rescheduling: true,
            device_clocks: 0,
            admissions: 8,
            ..StoredPlan::default()
        },
    );
    let mut former = StoredRule { succession: Some((1, Mono(2))), ..rule(false, false) };
    if let StoredKind::Window(window) = &mut former.spec.kind {
        window.takes_late = true;
    }
    golden.row("plan with a former window", StoredPlan { former: vec![former], ..StoredPlan::default() });
    let differences = DigestDifferences([("b".into(), [("c".into(), 3)].into())].into());
    let meter_changes = vec![MeterChange { source: "a".into(), era: 1, since: Mono(2), differences }];
    golden.row("plan with a change of meter", StoredPlan { meter_changes, ..StoredPlan::default() });
    golden.row("restored plan", StoredPlan { restores: vec![(1, EventTime(2))], ..StoredPlan::default() });
}

fn sources() -> StoredSources {
    let clock = StoredClock { corrected: true, out_of_order: Span(1), idle_after: Span(2), forget_after: Span(3) };
    let known = StoredKnownDevice {
        id: "a".into(),
        name: "b".into(),
        labels: vec![("c".into(), "d".into())],
        calibration: vec![("e".into(), 4.0, 5.0)],
        clock,
    };
    let source = |(watermarks, waiting)| StoredSource {
        name: "f".into(),
        watermarks,
        waiting,
        known: vec![known.clone()],
        labels: vec!["g".into()],
        takes_any_text: true,
        device: Some("h".into()),
        filter: Some("i".into()),
        topic_variables: vec!["j".into()],
        definitions: vec![("k".into(), "l".into())],
        computed: vec![("m".into(), "n".into())],
        names_its_value: false,
    };
    let kinds = [
        (StoredWatermarks::Bounded, Waiting::Nothing),
        (StoredWatermarks::Punctuated, Waiting::Acknowledged),
        (StoredWatermarks::Custom, Waiting::Everything),
    ];
    StoredSources(kinds.map(source).into())
}

fn journal(golden: &mut Golden) {
    let source = SourceId(1);
    let address = |id: &str| Address { function: "f".into(), id: id.into(), source: None };
    let rare = [
        RareStep::Start { wall: Wall(1), mono: Mono(2), synced: true, boot: "a".into(), paused: false },
        RareStep::Plan(Some(Box::default()), Some(sources())),
        RareStep::Reloaded,
        RareStep::Rejected {
            source,
            topic: Some("a".into()),
            device: Some("b".into()),
            reason: "c".into(),
            payload: vec![2].into(),
            count: 3,
        },
        RareStep::AlsoRejected(source, Some("a".into())),
        RareStep::Ignored(source),
        RareStep::Filtered(source),
        RareStep::LeftOut(source, "a".into(), RuleId(2)),
        RareStep::SourceUp(source, true),
        RareStep::Message(address("a"), address("b"), json!(1)),
        RareStep::OutboxFull(true),
        RareStep::Announcement("a".into(), json!(1)),
        RareStep::Health(json!(1)),
        RareStep::End,
        RareStep::ReportReadings(true),
        RareStep::SkipRecords(1),
        RareStep::Defer(vec![1].into()),
        RareStep::SkipRevisions(1),
    ];
    for (index, step) in rare.into_iter().enumerate() {
        golden.row(&format!("rare step {index}"), step);
    }

    let fields = vec![Field { name: "v".into(), value: Value::Float(1.5) }];
    let plain = Reading { device: "a".into(), stamp: Stamp::Clock(EventTime(100)), fields, ..Reading::default() };
    let odd = Reading {
        stamp: Stamp::Uptime(EventTime(5)),
        labels: vec![("b".into(), "c".into())],
        sequence: Some(6),
        complete: Some(Span(7)),
        ..Reading::default()
    };
    let never_set = Reading { stamp: Stamp::NeverSet, ..plain.clone() };
    let time = |mono, synced| Step::Time(Moment { wall: Wall(mono + 50), mono: Mono(mono), synced });
    let steps = [
        time(10, false),
        Step::Reading(source, &plain),
        time(12, false),
        Step::Work { until: Mono(20), units: 3 },
        time(21, true),
        Step::Skipped(SourceId(2), &odd),
        Step::Reading(source, &never_set),
        Step::Rare(RareStep::End),
    ];
    let mut writer = JournalWriter::default();
    steps.iter().for_each(|step| writer.write(step).unwrap());
    let bytes = writer.take();
    golden.bytes("journal", &bytes);
    let mut reader = JournalReader::new(bytes.clone());
    while let Some(step) = reader.next_step().unwrap() {
        writer.write(&step).unwrap();
    }
    assert_eq!(writer.take(), bytes);
}

fn late_readings(golden: &mut Golden) {
    let clock = GatewayClock {
        epoch_began: Mono(1),
        whole_periods: vec![(UnsyncedPeriod(2), Mono(3), Mono(4))],
        ..GatewayClock::default()
    };
    let settling = Settling {
        source: SourceId(5),
        device: "a".into(),
        fates: [Fate::AtArrival].into(),
        is_end: false,
        backlog: 6,
        is_past_step: true,
    };
    let meta = EngineMeta {
        clock,
        settling: Some(settling),
        history: Coverage::After(Mono(7)),
        history_keep: Span(12),
        era: 8,
        revision: 9,
        stateful: vec![RuleId(10)],
        past_cursor: Some(Key::default().byte(11)),
        ..EngineMeta::default()
    };
    golden.row("meta with a history", meta);
    for (name, standstill) in
        [("may have stopped", Standstill::Suspected(Mono(1))), ("has stopped", Standstill::Proven)]
    {
        let mut clock = DeviceClock {
            last: Some(observation()),
            trusted_at: Some(Mono(3)),
            is_uploading: true,
            standstill: Some(standstill),
            ..device_clock()
        };
        if let Some(hold) = &mut clock.hold {
            hold.highest = EventTime(4);
            hold.sweep = (Span(5), Span(6));
            hold.backlog = 7;
            hold.has_only_repeats = true;
        }
        golden.row(&format!("device whose clock {name}"), Device { clock, ..Device::new(&GatewayClock::default()) });
    }
    let races = [Race::Unset, Race::Suspected { lead: Span(1), since: Mono(2), readings: 3 }, Race::Proven(Span(4))];
    for (index, race) in races.into_iter().enumerate() {
        let clock = DeviceClock { race: Some(race), ..DeviceClock::default() };
        golden.row(&format!("device with race {index}"), Device { clock, ..Device::new(&GatewayClock::default()) });
    }
    golden.row("group of a later era", Group::new(Mono(2), 1));
    let late_panes = Some(LatePanes { first: EventTime(2), last: EventTime(3), since: Mono(4) }.into());
    golden.row(
        "tainted instance",
        Instance { tainted_until: Some(EventTime(1)), is_revised: true, late_panes, ..Instance::default() },
    );
    golden.text("name of the timer for late panes", LATE);
    golden.row("held repeat", HeldReading(observation(), Reading::default(), true));
    let mut journal = JournalWriter::default();
    journal.write(&Step::Repeated(SourceId(1), &Reading::default())).unwrap();
    golden.bytes("journal with a repeat", &journal.take());
}

fn revisions(golden: &mut Golden) {
    golden.bytes("stale rows", &[StaleRow::Work, StaleRow::Queue].map(|kind| kind as u8));
    golden.bytes(
        "past rows",
        &[PastKind::Session, PastKind::Alarm, PastKind::GroupEpoch, PastKind::Recut].map(|kind| kind as u8),
    );
    let key = StaleKey { rule: RuleId(1), owner: Owner { source: Some(SourceId(2)), name: "a" }, epoch: 3 }.key();
    golden.bytes("key of a stale row", &key);
    let bounds = (EventTime(1), EventTime(2));
    let recut = Recut { period: UnsyncedPeriod(1), step: Span(2), sent_until: EventTime(3), ends: EventTime(4) };
    let scope = |why| Scope {
        key_epoch: 5,
        generation: 6,
        eras: 7..8,
        lead: Span(9),
        ended: Some(Ended { why, present: EventTime(10) }),
        recut: Some(recut),
    };
    let stretch = Stretch {
        first: EventTime(1),
        last: EventTime(2),
        horizon: EventTime(3),
        spreads: true,
        readings: 4,
        new_until: EventTime(5),
        is_backfill: false,
        is_early: true,
        looks: 6,
        follows: true,
    };
    let stale = Stale {
        scope: scope(EpochEnd::NewClock),
        waiting: vec![stretch],
        gathering: Some((Mono(1), Mono(2))),
        due: Vec::new(),
        done: Some(EventTime(3)),
        next_look: Some((stretch, Mono(4))),
        sent: vec![(bounds, 5)],
        wake: Some(Mono(6)),
        queued: Some(Mono(7)),
    };
    golden.row("stale", stale);
    let facts = [
        Fact::Session(vec![bounds]),
        Fact::Alarm { is_owed_end: true },
        Fact::GroupEpoch(scope(EpochEnd::KeyLost)),
        Fact::GroupEpoch(scope(EpochEnd::EndOfInput)),
        Fact::Recut(recut),
    ];
    for (index, fact) in facts.into_iter().enumerate() {
        golden.row(&format!("fact {index}"), Past(Mono(1), fact));
    }

    let (labels, unsynced_period) = (vec![("a".into(), "b".to_owned())], Some(UnsyncedPeriod(3)));
    let fields = OrderedMap(vec![("c".into(), OrderedMap(vec![("count".into(), AggregateValue::Count(4))]))]);
    let window = RevisedWindow {
        bounds,
        fields,
        labels: labels.clone(),
        corrected: true,
        unsynced_period,
        is_new: false,
        is_provisional: true,
        is_early: false,
        replaces: Vec::new(),
    };
    let event = FoundOutput { time: EventTime(1), corrected: false, unsynced_period, labels, data: json!(2) };
    let found = FoundKey {
        source: Some(SourceId(3)),
        name: "a".into(),
        epoch: 4,
        eras: (5, 6),
        times: bounds,
        recut: Some(recut),
    };
    let findings = [
        Finding::Windows(vec![window]),
        Finding::Emptied(Vec::new()),
        Finding::Excursions(vec![Excursion { raised: event.clone(), cleared: Some(event), is_older: true }]),
        Finding::Keys(vec![found]),
        Finding::Done { is_short: true },
    ];
    let others = [
        RareStep::History(Coverage::Off, Span(1)),
        RareStep::Backfill(RuleId(1), EventTime(2), EventTime(3)),
        RareStep::Recut(recut),
        RareStep::DeviceState(SourceId(1), "a".into(), "b".into()),
    ];
    for (index, step) in
        findings.map(|finding| RareStep::Revised(key.clone(), finding)).into_iter().chain(others).enumerate()
    {
        golden.row(&format!("step of a revision {index}"), step);
    }
}

fn queries(golden: &mut Golden) {
    let kinds = [RowKind::Unordered as u8, RowKind::Earlier as u8, PastKind::Rows as u8, PastKind::Owed as u8];
    golden.bytes("rows of queries", &kinds);
    golden.text("name of a query's timer", RELEASE);
    let stage = StoredStage { sql: "a".into(), zone: Some("b".into()), index: 1 };
    let window = StoredWindow {
        shape: StoredShape::Session { gap: Span(2) },
        allowed_lateness: Span(3),
        early: None,
        fields: None,
        aggregates: Vec::new(),
        hold: None,
        wraps_at: None,
        takes_late: true,
        query: Some(stage.clone()),
    };
    let rule = |kind| StoredRule {
        id: RuleId(1),
        generation: 2,
        spec: StoredSpec {
            name: "c".into(),
            sources: None,
            group_by: None,
            kind,
            filters: Vec::new(),
            from: None,
            regroup: None,
            expire_after: None,
        },
        retired: false,
        changes: Changes::default(),
        source_filters: None,
        succession: None,
    };
    let rules = [StoredKind::Select(stage), StoredKind::Window(window)].map(rule).into();
    golden.row("plan of a query", StoredPlan { rules, ..StoredPlan::default() });

    let fields = vec![Field { name: "a".into(), value: Value::Float(1.5) }];
    let timing = Timing { time: EventTime(1), corrected: false, unsynced_period: None };
    golden.row(
        "unordered readings",
        Unordered(vec![WaitingReading(timing, Reading { fields: fields.clone(), ..Reading::default() })]),
    );
    let partitions = vec![("b".into(), vec![EarlierReading(EventTime(2), fields)])];
    golden.row("earlier readings", EarlierReadings { changed: Mono(1), partitions });

    let bounds = (EventTime(1), EventTime(2));
    golden.row("sent rows", Past(Mono(1), Fact::Rows(vec![WindowRun(bounds, Span(3), 4)], Mono(5))));
    golden.row("owed result", Past(Mono(1), Fact::Owed));
    golden.bytes("kind of a left counter", &[PastKind::Counter as u8]);
    let left = LeftCounter { series: Series::default(), generation: 2 };
    golden.row("left counter", Past(Mono(1), Fact::Counter(left, Mono(3))));
    for (name, finding) in [("gaps", Finding::Gaps(vec![bounds])), ("results", Finding::Results(Vec::new()))] {
        golden.row(&format!("step with {name}"), RareStep::Revised(Key::default(), finding));
    }

    // A later version compiles the stored SQL, and must give the same meaning to these names.
    let sql = "SELECT COUNT(*), MAX(a), MIN(a), SUM(b) FROM s GROUP BY site, device, c, TUMBLE(event_time, INTERVAL '1' SECOND)";
    let query = crate::sql::compile(sql, None, crate::sql::Purpose::Rule).unwrap().query;
    let text = QueryText { sql: sql.into(), zone: None };
    let spec = &crate::plan::query::rules("q", query, text, Default::default())[0];
    let operator = crate::engine::rule::compile_stage(spec, spec.kind.stage().unwrap());
    let fields = [("a", 7.0), ("b", 8.0), ("c", 9.0)]
        .map(|(name, value)| Field { name: name.into(), value: Value::Float(value) });
    let reading = Reading { fields: fields.into(), labels: vec![("site".into(), "n".into())], ..Reading::default() };
    let input = TableRow { table: "s", reading: &reading, time: EventTime(0) };
    operator.query().unwrap().with_fields(input, |fields| {
        golden.text(
            "fields of a query",
            Vec::from_iter(fields.unwrap().iter().map(|field| format!("{}={}", field.name, field.value))),
        );
    });
}

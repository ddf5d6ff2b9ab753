//! The golden bytes of this schema; see `storage::golden`.

use serde_json::json;

use super::*;
use crate::function::script::ScriptSource;
use crate::model::time::{Mono, Span};
use crate::storage::golden::Golden;

#[test]
fn the_settings_and_the_state_of_functions_have_their_golden_form() {
    let mut golden = Golden::of("function/schema");
    let timing = Timing { time: EventTime(1), corrected: true, unsynced_period: Some(UnsyncedPeriod(2)) };
    let position = Position(1, 2, EventTime(3));
    let fields = || Some(vec!["a".to_owned()]);
    golden.json("timing", StoredTiming::from(timing));
    golden.json("address", StoredAddress { function: "a".into(), id: "b".into(), source: Some("c".into()) });
    golden.text("shared names", NEWEST);

    {
        use crate::function::threshold::schema::*;

        golden.json(
            "threshold",
            Threshold {
                field: "a".into(),
                above: Some(Limit::Fixed(1.0)),
                below: Some(Limit::Fixed(2.0)),
                hold: Span(3),
                hysteresis: 4.0,
            },
        );
        let run = |side| Some(Run { side, since: EventTime(4), is_raised: true, raised_ahead: None });
        golden.json::<[State; 2]>("threshold state", [(position, run(Side::Above)), (position, run(Side::Below))]);
        golden.text("threshold names", (STATE, ALARM));
        golden.json("threshold limit", Limit::Computed("a ?? 1".to_owned().try_into().unwrap()));
        golden.json(
            "threshold run raised ahead",
            run(Side::Above).map(|run| Run { raised_ahead: Some(EventTime(5)), ..run }),
        );
        golden.json(
            "threshold excess",
            Excess { field: "a".into(), value: 1.0, limit: 2.0, timing, measured: Some(Mono(3)) },
        );
        golden.text("threshold names of a wait", (PENDING, TIMER));
    }
    {
        use crate::function::deadband::schema::*;

        golden.json(
            "deadband",
            [Band::AnyChange, Band::Amount(1.0), Band::Percent(2.0)].map(|band| Deadband {
                fields: fields(),
                band,
                every: Some(Span(3)),
            }),
        );
        golden.json::<Forwarded>("deadband state", (position, 4.5.into()));
        golden.text("deadband names", FORWARDED);
    }
    {
        use crate::function::batch::schema::*;

        golden.json("batch", Batch { count: 1, bytes: 2, age: Some(Span(3)), fields: fields() });
        golden.json("batch state", Gathered(3, 4, timing));
        golden.text("batch names", (READINGS, GATHERED, AGE));
    }
    {
        use crate::function::snapshot::schema::*;

        golden.json(
            "snapshot",
            Snapshot {
                when: "a > 1".to_owned().try_into().unwrap(),
                before: Span(2),
                after: Span(3),
                fields: fields(),
            },
        );
        golden.json("snapshot reading", Buffered(timing, "a".into(), Some(true), Some(json!({ "b": 3 }))));
        golden.json::<Trigger>("snapshot trigger", (timing, "a".into()));
        golden.json(
            "snapshot progress",
            Progress {
                epoch: 1,
                arrivals: 2,
                judged: Some(("a".into(), EventTime(3))),
                suspect: Some(EventTime(4)),
                dropped: Some(EventTime(5)),
            },
        );
        golden.text("snapshot names", (READINGS, TRIGGERS, HOLDING, PROGRESS, TIMER, key(EventTime(1), 2)));
    }
    golden.json("script", ScriptSource { file: "a".into(), text: "b".into(), params: json!({ "c": 1 }) });
    golden.check();
}

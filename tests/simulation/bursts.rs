//! Input that is far larger than one commit, and input that waits for a slow one.

use serde_json::{Value, json};
use tidegate::gateway::{Event, Tuning};
use tidegate::time::Span;

use crate::common::*;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::world::World;

const SINK: &str = "sink = [{ name = \"up\", type = \"mqtt\", url = \"mqtt://up\" }]\n";

/// Sends one message, with a power cut after so many calls to the disk. Returns the records, and the most that one
/// commit has made.
fn upload(configuration: &str, payload: &Value, cut_after: Option<u32>) -> (Vec<Value>, u64) {
    let mut world = World::new(
        &[configuration, SINK].concat(),
        vec![Sender::new(0, Some("logger"), false, 10)],
        Tuning::default(),
        1,
    );
    world.run_for(Span::SECOND).unwrap();
    world.senders[0].publish("d", payload.to_string());
    world.medium.state().coming = cut_after.map(|calls| (calls, Fault::PowerCut));
    let mut largest_step = 0;
    for round in 0..2000 {
        let before = world.gateway.counters().map_or(0, |counters| counters.accepted);
        world.send(0).and_then(|()| world.poll()).unwrap();
        largest_step =
            largest_step.max(world.gateway.counters().map_or(0, |counters| counters.accepted).saturating_sub(before));
        if world.medium.state().struck.is_some() {
            world.crash(Fault::PowerCut, Span::SECOND);
        }
        if round % 100 == 0 {
            world.pass(Span::MINUTE);
        }
    }
    assert!(world.medium.state().coming.take().is_none() || cut_after > Some(5));
    world.pass(Span::DAY);
    world.connect_sink(0, true).and_then(|()| world.run_for(Span::MINUTE * 5)).unwrap();
    assert!(world.senders[0].is_done());
    assert_eq!(world.history(Default::default()).len() as u64, world.gateway.counters().unwrap().accepted);
    (std::mem::take(&mut world.upstreams[0].records), largest_step)
}

#[test]
fn a_message_of_many_alarms_is_worked_off_in_steps_and_counts_once_wherever_the_power_is_cut() {
    let configuration = r#"
source = [{ name = "in", type = "mqtt_listener", each = "g" }]
function = [{ name = "hot", type = "threshold", field = "value", above = 1, expire_after = "30d" }]
"#;
    let payload = json!({ "g": ([2, 0].repeat(10_000)) });
    for cut_after in [None, Some(0), Some(1), Some(3), Some(8), Some(14), Some(21)] {
        let (records, largest_step) = upload(configuration, &payload, cut_after);
        let alarms = Vec::from_iter(of_type(&records, "event").filter(|event| event["rule"] == "hot"));
        assert_eq!(alarms.len(), 20_000, "cut after {cut_after:?}");
        assert!(
            alarms
                .iter()
                .zip(["raised", "cleared"].iter().cycle())
                .all(|(alarm, state)| alarm["data"]["state"] == *state)
        );
        assert!(cut_after.is_some() || largest_step < 2000, "{largest_step}");
    }
}

#[test]
fn an_upload_into_many_sliding_windows_is_worked_off_in_steps_also_from_a_hold() {
    let configuration = r#"
source = [{ name = "in", type = "mqtt_listener", each = "g", time = { field = "ts" }, clock = { mode = "MODE" } }]
window = [{ name = "w", type = "sliding", size = "1h", every = "12s", aggregates = ["count", "sum"] }]
"#;
    let payload =
        json!({ "g": Vec::from_iter((0..60).map(|hour| json!({ "ts": T0 + (hour - 60) * 3_600_000, "n": hour }))) });
    for mode in ["device", "corrected"] {
        for cut_after in [None, Some(2), Some(9), Some(20)] {
            let (records, largest_step) = upload(&configuration.replace("MODE", mode), &payload, cut_after);
            assert_eq!(total(&records, "w", "n"), (60 * 300, 1770.0 * 300.0), "{mode}, cut after {cut_after:?}");
            assert!(cut_after.is_some() || largest_step < 10, "{mode}: {largest_step}");
        }
    }
}

#[test]
fn lines_that_wait_for_a_stalled_disk_keep_their_arrival_and_raise_no_alarm_of_silence() {
    let configuration = r#"
source = [{ name = "wire", type = "serial", path = "/dev/x", format = "value", field = "n" }]
function = [{ name = "quiet", type = "silence", after = "2s" }]
"#;
    let mut world = World::new(&[configuration, SINK].concat(), Vec::new(), Tuning::default(), 1);
    world
        .poll()
        .and_then(|_| world.tell(Event::SourceState { source: 0, up: true }))
        .and_then(|()| world.connect_sink(0, true))
        .unwrap();
    let line = |second| (Span::seconds(second), Event::Bytes { source: 0, peer: String::new(), bytes: b"1\n".into() });
    world.tell_after_stall(Span::seconds(10), (1..=10).map(line)).unwrap();
    world.run_for(Span::SECOND).unwrap();
    assert_eq!(world.upstreams[0].records, [] as [Value; 0]);
    let times = world.history(Default::default()).into_iter().map(|entry| entry.placing.time.0 - T0);
    assert!(times.eq((1..=10).map(|second| second * 1000)));
}

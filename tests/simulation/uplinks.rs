//! Slow, metered and fussy uplinks, and sinks that send commands.

use std::collections::VecDeque;

use serde_json::{Value, json};
use tidegate::connector::sink::driver::{Answer, Output};
use tidegate::gateway::{OutboundRecord, Tuning};
use tidegate::time::{Mono, Span};

use crate::common::T0;
use crate::medium::Fault;
use crate::peers::Sender;
use crate::upstream::{Behaviour, Conduct};
use crate::world::World;

const READINGS: &str = "types = [\"reading\", \"event\"]\n";
const COMMANDS: &str = "rules = [\"hot\"]\n";

fn world(sink: &str) -> World {
    let configuration = format!(
        r#"
        source = [{{ name = "air", type = "mqtt_listener", topics = ["{{device}}"], time = {{ field = "ts" }} }}]
        window = [{{ name = "w", type = "tumbling", size = "1m", aggregates = ["count"] }}]
        function = [{{ name = "hot", type = "threshold", field = "temp", above = 30 }}]
        [[sink]]
        name = "up"
        type = "mqtt"
        url = "mqtt://up"
        {sink}"#
    );
    World::new(&configuration, vec![Sender::new(0, Some("device"), false, 1000)], Tuning::default(), 1)
}

/// A sink with so many readings waiting for it.
fn with_backlog(readings: usize, sink: &str) -> World {
    let mut world = world(&format!("{READINGS}{sink}"));
    world.add_readings(readings);
    world
}

impl World {
    fn mono(&self) -> Mono {
        self.machine.now.get().mono
    }

    fn measure(&mut self, device: &str, ago: Span, temp: f64) {
        let stamp = self.machine.now.get().wall - ago;
        self.senders[0].publish(device, json!({ "ts": stamp, "temp": temp }).to_string());
    }

    fn add_readings(&mut self, readings: usize) {
        (0..readings).for_each(|number| self.measure("d", Span::ZERO, -(number as f64)));
        while !self.senders[0].is_done() {
            self.run_for(Span::SECOND).unwrap();
        }
    }

    fn step(&mut self, temp: f64, then: Span) {
        self.measure("boiler", Span::ZERO, temp);
        self.run_for(then).unwrap();
    }

    /// Connects the sink, and returns how long upstream takes to get so many records.
    fn time_to_get(&mut self, records: usize) -> Span {
        let began = self.mono();
        self.connect_sink(0, true).unwrap();
        while self.upstreams[0].records.len() < records {
            assert!(
                self.mono() - began < Span::HOUR,
                "{} came: {:?}",
                self.upstreams[0].records.len(),
                self.upstreams[0].log.last()
            );
            self.run_for(Span(100)).unwrap();
        }
        self.mono() - began
    }

    fn states(&self) -> Vec<&str> {
        self.upstreams[0].records.iter().filter_map(|record| record["data"]["state"].as_str()).collect()
    }

    fn misbehave(&mut self, behaviour: impl FnMut(&[OutboundRecord], Mono) -> Conduct + 'static) {
        self.upstreams[0].behaviour = Box::new(behaviour);
        self.upstreams[0].takes_any_order = true;
    }

    /// A consumer that keeps the last that it gets of a key must end with the newest.
    fn assert_last_arrivals_are_in_order(&self) {
        let mut seen = std::collections::HashSet::new();
        let is_reading = |record: &&Value| record["type"] == "reading";
        let number = |record: &Value| record["id"].as_str().unwrap().split_once('-').unwrap().1.parse::<u64>().unwrap();
        seen.extend(self.upstreams[0].records.iter().filter(is_reading).map(number));
        let last = self.upstreams[0]
            .arrivals
            .iter()
            .rev()
            .map(|(sequence, _)| *sequence)
            .filter(|sequence| seen.remove(sequence));
        assert!(Vec::from_iter(last).is_sorted_by(|one, other| one > other));
    }
}

/// Takes so many messages in any second, and treats the others as told.
fn quota(per_second: usize, excess: fn() -> Conduct) -> Behaviour {
    let mut taken = VecDeque::new();
    Box::new(move |_, now| {
        taken.retain(|time| now - *time < Span::SECOND);
        if taken.len() >= per_second {
            return excess();
        }
        taken.push_back(now);
        Conduct::Take
    })
}

fn busy() -> Conduct {
    Conduct::Answer(Answer::Busy("a quota is used up".into(), None))
}

#[test]
fn a_broker_that_drops_what_exceeds_its_rate_gets_everything_at_nearly_that_rate() {
    for rate in [3, 100, 1000] {
        let mut world = with_backlog(rate * 20 + 200, "");
        world.misbehave(quota(rate, || Conduct::Ignore));
        let at_full_rate = Span::seconds((rate as i64 * 20 + 200) / rate as i64);
        let taken = world.time_to_get(rate * 20 + 200);
        assert!(taken < at_full_rate * 2 + Span::seconds(20), "{rate}: {taken}");
        assert!(world.upstreams[0].log.iter().any(|line| matches!(line, Output::Slowed(_))));
        assert_eq!(world.gateway.progress(0).set_aside, 0);
    }
}

#[test]
fn a_broker_that_says_its_quota_is_used_up_keeps_its_connection() {
    let mut world = with_backlog(2000, "");
    world.misbehave(quota(100, busy));
    assert!(world.time_to_get(2000) < Span::seconds(30));
    assert_eq!(world.upstreams[0].network.connections, 1);
    world.assert_last_arrivals_are_in_order();
}

#[test]
fn a_quota_that_was_used_up_for_hours_leaves_no_low_rate_behind() {
    let mut world = with_backlog(5000, "");
    let mended = world.mono() + Span::HOUR * 2;
    let mut allowed = 1000;
    world.misbehave(move |_, now| {
        allowed -= 1;
        if allowed >= 0 || now > mended { Conduct::Take } else { busy() }
    });
    world.connect_sink(0, true).and_then(|()| world.run_for(Span::HOUR * 2)).unwrap();
    assert!(matches!(world.upstreams[0].log.last(), Some(Output::Down(why)) if why.contains("quota")));
    assert!(world.time_to_get(5000) < Span::seconds(20));
}

#[test]
fn a_rate_limit_holds_in_every_second() {
    let mut world = with_backlog(300, "rate_limit = 20");
    world.upstreams[0].behaviour = quota(20, || panic!("too many"));
    assert!(world.time_to_get(300) < Span::seconds(19));
}

#[test]
fn an_upstream_that_refuses_everything_gets_it_all_once_it_is_mended() {
    let refusals: [fn() -> Conduct; 3] = [
        || Conduct::Answer(Answer::Refused("it doesn't take this topic".into())),
        || Conduct::HangUp,
        || Conduct::Ignore,
    ];
    for (refusal, sink) in refusals.into_iter().flat_map(|refusal| [(refusal, ""), (refusal, "batch = {}")]) {
        let mut world = with_backlog(1000, sink);
        world.misbehave(move |_, _| refusal());
        world.connect_sink(0, true).and_then(|()| world.run_for(Span::HOUR)).unwrap();
        assert!(world.upstreams[0].log.iter().any(|line| matches!(line, Output::Down(_))));
        world.misbehave(|_, _| Conduct::Take);
        assert!(world.time_to_get(1000) < Span::seconds(90));
        assert_eq!(world.gateway.progress(0).set_aside, 0);
    }
}

#[test]
fn whatever_an_upstream_does_only_the_records_that_it_never_takes_are_set_aside() {
    for seed in 0..60 {
        let mut chance = fastrand::Rng::with_seed(seed);
        let mut world = with_backlog(300, ["", "batch.count = 16"][chance.usize(..2)]);
        let network = &mut world.upstreams[0].network;
        network.timeout = chance.bool().then_some(Span::seconds(5));
        network.bytes_per_second = chance.bool().then(|| chance.usize(2000..20_000));
        network.latency = Span(chance.i64(0..800));
        let is_poison = |outbound: &OutboundRecord| outbound.body().kind() == "reading" && outbound.sequence % 97 == 50;
        let hangs_up = chance.bool() && network.timeout.is_none();
        world.misbehave(move |records, _| match chance.u8(..100) {
            _ if records.iter().any(is_poison) && hangs_up => Conduct::HangUp,
            0 => Conduct::Ignore,
            1 => Conduct::HangUp,
            2 => busy(),
            _ if records.iter().any(is_poison) => Conduct::Answer(Answer::Refused("no".into())),
            _ => Conduct::Take,
        });
        world.time_to_get(300);
        world.run_for(Span::MINUTE).unwrap();
        let progress = world.gateway.progress(0);
        assert_eq!((progress.delivered, progress.set_aside, world.states().len()), (300, 3, 3), "seed {seed}");
    }
}

#[test]
fn on_a_slow_link_an_alarm_overtakes_any_backlog_within_three_seconds() {
    for (sink, timeout) in [("", None), ("batch = {}", None), ("batch = {}", Some(Span::seconds(30)))] {
        let mut world = with_backlog(5000, sink);
        let network = &mut world.upstreams[0].network;
        (network.bytes_per_second, network.latency, network.timeout) = (Some(8000), Span(200), timeout);
        world.connect_sink(0, true).unwrap();
        for (number, temp) in [40.0, 20.0].into_iter().cycle().take(20).enumerate() {
            world.step(temp, Span(2500));
            assert_eq!(world.states().len(), number + 1, "{sink}");
        }
        // The link is kept busy all the same.
        let bytes = world.upstreams[0].lines().len();
        assert!((50 * 5500..5000 * 100).contains(&bytes), "{sink}: {bytes}");
    }
}

#[test]
fn events_in_a_stored_backlog_come_first_and_are_not_sent_again_after_a_restart() {
    let mut world = with_backlog(0, "");
    for temp in [40.0, 20.0, 40.0] {
        world.add_readings(3000);
        world.step(temp, Span::SECOND);
        world.gateway.close().unwrap();
        world.crash(Fault::Kill, Span::ZERO);
    }
    world.upstreams[0].network.bytes_per_second = Some(8000);
    assert!(world.time_to_get(3) < Span::SECOND);
    assert_eq!(world.states(), ["raised", "cleared", "raised"]);
    world.gateway.commit_now().unwrap();
    world.crash(Fault::PowerCut, Span::ZERO);
    world.upstreams[0].network.bytes_per_second = None;
    world.time_to_get(9006);
    assert_eq!(world.upstreams[0].arrivals.len(), 9006);
}

#[test]
fn batches_shrink_to_fit_a_timeout_and_grow_again_behind_a_slow_server() {
    let mut world = with_backlog(1000, "batch = {}");
    let network = &mut world.upstreams[0].network;
    (network.bytes_per_second, network.timeout) = (Some(2000), Some(Span::seconds(2)));
    let taken = world.time_to_get(1000);
    assert!(taken.0 < world.upstreams[0].lines().len() as i64 * 2 / 3, "{taken}");

    let mut world = with_backlog(10_000, "batch = {}");
    let network = &mut world.upstreams[0].network;
    (network.latency, network.timeout) = (Span::seconds(3), Some(Span::seconds(30)));
    assert!(world.time_to_get(10_000) < Span::seconds(120));
}

#[test]
fn a_server_that_fails_is_handed_nothing_more_so_that_the_clock_can_still_be_corrected() {
    let mut world = world("rules = [\"hot\"]");
    world.change_clock(|now| now.synced = false);
    world.upstreams[0].network.timeout = Some(Span::SECOND);
    world.misbehave(|_, _| Conduct::Ignore);
    world.connect_sink(0, true).unwrap();
    for temp in [40.0, 20.0, 40.0] {
        world.step(temp, Span::MINUTE);
    }
    assert_eq!(world.upstreams[0].log.iter().filter(|line| matches!(line, Output::Up(_))).count(), 1);
}

#[test]
fn after_an_outage_only_the_latest_command_goes_out() {
    for is_held_by_the_sink in [false, true] {
        let mut world = world(&format!("{COMMANDS}keep = \"latest\""));
        world.misbehave(|_, _| Conduct::Ignore);
        world.poll().and_then(|_| world.connect_sink(0, is_held_by_the_sink)).unwrap();
        world.step(40.0, Span::SECOND);
        world.connect_sink(0, false).unwrap();
        world.misbehave(|_, _| Conduct::Take);
        for temp in [20.0, 40.0, 20.0] {
            world.step(temp, Span::MINUTE);
        }
        world.time_to_get(1);
        world.run_for(Span::MINUTE).unwrap();
        assert_eq!((world.states(), world.gateway.progress(0).stale), (vec!["cleared"], 3));
        assert_eq!(world.gateway.backlog(0).unwrap().bytes, 0);
    }
}

#[test]
fn a_command_that_is_too_old_or_of_unknown_age_is_dropped() {
    for loses_the_time in [false, true] {
        let mut world = world(&format!("{COMMANDS}max_age = \"5m\""));
        world.misbehave(|_, _| Conduct::Ignore);
        world.poll().and_then(|_| world.connect_sink(0, true)).unwrap();
        world.step(40.0, Span::SECOND);
        world.connect_sink(0, false).unwrap();
        world.misbehave(|_, _| Conduct::Take);
        if loses_the_time {
            world.change_clock(|now| now.synced = false);
            world.crash(Fault::PowerCut, Span::SECOND);
        } else {
            world.run_for(Span::MINUTE * 6).unwrap();
        }
        world.step(20.0, Span::MINUTE);
        world.time_to_get(1);
        assert_eq!((world.states(), world.gateway.progress(0).stale), (vec!["cleared"], 1));
    }
}

#[test]
fn a_batch_leaves_before_its_records_are_too_old() {
    let mut world = world(&format!("{READINGS}batch = {{ age = \"10m\" }}\nmax_age = \"30s\""));
    world.poll().and_then(|_| world.connect_sink(0, true)).unwrap();
    world.step(20.0, Span::MINUTE);
    assert_eq!((world.upstreams[0].records.len(), world.gateway.progress(0).stale), (1, 0));
}

#[test]
fn home_assistant_gets_the_latest_value_of_each_field() {
    let mut world = world(&format!("{READINGS}format = \"home_assistant\""));
    for (field, value) in [("hum", 40), ("temp", 20), ("hum", 90), ("temp", 21), ("temp", 22)] {
        world.senders[0].publish("d", json!({ "ts": world.machine.now.get().wall, field: value }).to_string());
        world.run_for(Span::seconds(10)).unwrap();
    }
    world.connect_sink(0, true).and_then(|()| world.run_for(Span::MINUTE)).unwrap();
    let fields = Vec::from_iter(world.upstreams[0].records.iter().map(|record| record["fields"].clone()));
    assert_eq!(fields, [json!({ "hum": 90.0 }), json!({ "temp": 22.0 })]);
}

#[test]
fn a_backlog_changes_no_present_state() {
    for (sink, late_records) in [("", true), ("keep = \"latest\"", false), ("retain = true", true)] {
        let mut world = world(sink);
        let present = std::rc::Rc::new(std::cell::RefCell::new(Vec::new()));
        let seen = present.clone();
        world.upstreams[0].behaviour = Box::new(move |records, _| {
            seen.borrow_mut().extend(
                records.iter().filter(|outbound| !outbound.is_past).map(|outbound| outbound.record().filed_under()),
            );
            Conduct::Take
        });
        world.poll().and_then(|_| world.connect_sink(0, true)).unwrap();
        (0..10).for_each(|_| world.step(20.0, Span::seconds(30)));
        for minutes in (30..60).rev() {
            world.measure("boiler", Span::MINUTE * minutes, if (40..45).contains(&minutes) { 40.0 } else { 20.0 });
        }
        (0..20).for_each(|_| world.step(20.0, Span::seconds(30)));
        assert_eq!(world.states().len(), if late_records { 2 } else { 0 }, "{sink}");
        let present = present.borrow();
        assert_eq!(present.is_sorted() && present[0].0 >= T0, !sink.is_empty(), "{sink}");
        assert!(present.len() >= 13);
    }
}

//! Two minutes at a site, which leave nearly every kind of row in the state. A fixture holds what one format made of
//! them.

use std::fs;
use std::ops::Range;

use serde_json::json;
use tidegate::gateway::{Event, RecordSelector, Tuning};
use tidegate::time::Span;

use crate::common::T0;
use crate::medium::{Fault, Image};
use crate::peers::Sender;
use crate::world::World;

/// The second at which the state is stored.
pub const CUT: i64 = 120;
pub const END: i64 = 150;
pub const CLOUD: usize = 0;
pub const STRICT: usize = 1;

const AIR: usize = 0;
const METERS: usize = 1;
const DOORS: usize = 2;

pub struct Site {
    /// The fixture, with the configuration.
    pub folder: &'static str,
    pub world: World,
    /// The true time, less the gateway's.
    behind: Span,
}

impl Site {
    /// Runs up to the cut. The gateway starts without the time, gets it, and then reboots without it.
    pub fn at_the_cut(folder: &'static str) -> Site {
        let configuration = fs::read_to_string(format!("{folder}/tidegate.toml")).unwrap();
        let senders = vec![
            Sender::new(AIR, Some("air"), false, 100),
            Sender::new(METERS, None, false, 100),
            Sender::new(DOORS, Some("doors"), true, 100),
        ];
        let mut site =
            Site { folder, world: World::new(&configuration, senders, Tuning::default(), 1), behind: Span::ZERO };
        site.lose_the_time(Span::DAY);
        site.run(0..30);
        site.set_the_clock();
        site.run(30..50);
        site.make_rare_records();
        site.run(50..70);
        site.make_dead_letters();
        site.run(70..80);

        site.world.gateway.commit_now().unwrap();
        site.lose_the_time(Span::HOUR);
        site.world.crash(Fault::PowerCut, Span::ZERO);
        site.run(80..CUT);
        site.leave_a_packet_unreleased();
        site
    }

    fn lose_the_time(&mut self, behind: Span) {
        self.behind = behind;
        self.world.change_clock(|now| (now.wall, now.synced) = (now.wall - behind, false));
    }

    pub fn set_the_clock(&mut self) {
        let behind = std::mem::take(&mut self.behind);
        self.world.change_clock(|now| (now.wall, now.synced) = (now.wall + behind, true));
    }

    /// Each device sends the number of the second.
    pub fn run(&mut self, seconds: Range<i64>) {
        for second in seconds {
            let true_time = self.world.machine.now.get().wall + self.behind;
            self.world.pass(Span(T0 + second * 1000 - true_time.0).max(Span::ZERO));
            self.world.poll().unwrap();

            let stamp = T0 + second * 1000;
            let slow_stamp = stamp - 7 * 60_000;
            let state = if second % 40 < 20 { "idle" } else { "running" };
            let senders = &mut self.world.senders;
            senders[AIR].publish("north/attic", json!({ "ts": slow_stamp, "seq": second, "n": second }).to_string());
            senders[METERS].publish("meters/m1", json!({ "ts": stamp, "n": second, "state": state }).to_string());
            if second % 30 < 20 && second % 2 == 0 {
                senders[DOORS]
                    .publish("doors/gate", json!({ "n": second, "open": true, "by": "Zoë \"Z\"" }).to_string());
            }
            self.exchange();
        }
    }

    /// Lets every sender connect, send and get its answers.
    fn exchange(&mut self) {
        for _ in 0..3 {
            (0..self.world.senders.len()).try_for_each(|sender| self.world.send(sender)).unwrap();
            self.world.gateway.commit_now().unwrap();
            self.world.poll().unwrap();
        }
    }

    fn make_rare_records(&mut self) {
        let stamp = T0 + 49_000;
        let meters = &mut self.world.senders[METERS];
        meters.publish("meters/m1", "not JSON".into());
        meters.publish("meters/m1", json!({ "ts": T0 + 1000, "n": 1000 }).to_string());
        meters.publish("meters/m1", json!({ "ts": stamp + 86_400_000, "n": 2000 }).to_string());
        let odd = format!(
            r#"{{"ts":{stamp},"$serde_json::private::RawValue":1,"big":9007199254740993,"huge":1e22,"tiny":5e-324}}"#
        );
        meters.publish("meters/odd", odd);
        self.exchange();
        self.world.tell(Event::Health(json!({ "paused": false, "free_bytes": u64::MAX, "sinks": {} }))).unwrap();
    }

    /// The strict sink refuses its first two records. An operator retries one, and the other stays a dead letter.
    fn make_dead_letters(&mut self) {
        self.world.connect_sink(STRICT, true).unwrap();
        for is_retried in [true, false] {
            self.world.refuse_oldest(STRICT);
            if is_retried {
                assert_eq!(self.world.gateway.retry(&dead_letters(), 0).unwrap(), (1, None));
            }
        }
        self.world.connect_sink(STRICT, false).unwrap();
    }

    /// A QoS 2 packet is stored, and its answer is lost. The device will send it again.
    fn leave_a_packet_unreleased(&mut self) {
        self.world.senders[DOORS].publish("doors/hatch", json!({ "n": 7 }).to_string());
        self.world.loses_replies = true;
        self.world.send(DOORS).unwrap();
        self.world.gateway.commit_now().unwrap();
        self.world.poll().unwrap();
        assert!(!self.world.loses_replies);
    }

    /// Starts again on these files, in the same boot.
    pub fn restart_on(&mut self, image: Image) {
        self.world.medium.swap(image, Fault::Kill);
        self.world.crash(Fault::Kill, Span(500));
    }

    /// The clock is set, the devices go on for a while, and both sinks get all that waits for them.
    pub fn finish(&mut self) {
        self.run(CUT..CUT + 5);
        self.set_the_clock();
        self.run(CUT + 5..END);
        assert_eq!(self.world.gateway.retry(&dead_letters(), 0).unwrap(), (1, None));
        self.world.connect_sink(CLOUD, true).unwrap();
        self.world.connect_sink(STRICT, true).unwrap();
        self.world.run_for(Span::MINUTE * 15).unwrap();
        // Until the day and the month are over.
        self.world.pass(Span::DAY * 2);
        self.world.run_for(Span::MINUTE).unwrap();
    }
}

fn dead_letters() -> RecordSelector {
    RecordSelector { sink: "strict".into(), is_dead_letter: true, before: u64::MAX }
}

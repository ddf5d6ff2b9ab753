//! Drives an engine through a scenario. Times are seconds after `T0`.

use serde_json::{Value, json};
use tidegate::decode::TopicMessage;
use tidegate::engine::{Engine, Input, Options, Output};
use tidegate::plan::Plan;
use tidegate::record::Origin;
use tidegate::storage::{MemoryRows, Rows};
use tidegate::time::{Moment, Mono, Span, Wall};

use crate::common::{T0, final_windows, int, of_type, text};

pub const STAMPED: &str = "time = { field = \"ts\", format = \"unix_ms\" }\n";

pub const SYNCHRONISED: &str = "time = { field = \"ts\", format = \"unix_ms\" }\nclock = { mode = \"device\" }\n";

pub const CORRECTED: &str = "time = { field = \"ts\", format = \"unix_ms\" }\nclock = { mode = \"corrected\" }\n";
pub const MINUTES: &str = "type = \"tumbling\"\nsize = \"60s\"\n";

pub fn millis(seconds: f64) -> i64 {
    (seconds * 1000.0).round() as i64
}

pub fn seconds(time: &Value) -> f64 {
    (int(time) - T0) as f64 / 1000.0
}

/// A source called `in`, on topics `{site}/{device}`.
pub fn source(settings: &str) -> String {
    format!("[[source]]\nname = \"in\"\ntype = \"mqtt_listener\"\ntopics = [\"{{site}}/{{device}}\"]\n{settings}\n")
}

/// A window called `w`, which counts and sums unless the settings say otherwise.
pub fn window(settings: &str) -> String {
    let aggregates = if settings.contains("aggregates") { "" } else { "aggregates = [\"count\", \"sum\"]" };
    format!("[[window]]\nname = \"w\"\n{settings}\n{aggregates}\n")
}

/// A query called `q`.
pub fn query(sql: &str, settings: &str) -> String {
    format!("[[query]]\nname = \"q\"\n{settings}\nsql = '''\n{sql}\n'''\n")
}

pub fn function(name: &str, kind: &str, settings: &str) -> String {
    format!("[[function]]\nname = \"{name}\"\ntype = \"{kind}\"\n{settings}\n")
}

/// A `script` function with this code. Its file is named after the code, so tests can run side by side.
pub fn script(name: &str, settings: &str, code: &str) -> String {
    let folder = std::path::Path::new(env!("CARGO_TARGET_TMPDIR"));
    let file = folder.join(format!("{:x}.rhai", xxhash_rust::xxh3::xxh3_64(code.as_bytes())));
    let draft = tempfile::NamedTempFile::new_in(folder).unwrap();
    std::fs::write(&draft, code).unwrap();
    draft.persist(&file).unwrap();
    function(name, "script", &format!("file = {file:?}\n{settings}"))
}

/// The `data` and `event` records of a rule, as "key time: data".
pub fn notes(records: &[Value], rule: &str) -> Vec<String> {
    let own = records.iter().filter(|record| record["rule"] == rule && record["data"].is_object());
    own.map(|note| {
        format!("{} {}: {}", text(&note["key"]), seconds(&note["time"]), note["data"].to_string().replace('"', ""))
    })
    .collect()
}

pub struct Bench {
    plan: Plan,
    options: Options,
    pub rows: MemoryRows,
    pub engine: Engine,
    pub now: Moment,
    /// True time, in milliseconds after `T0`.
    elapsed: i64,
    boots: u32,
    pub records: Vec<Value>,
}

impl Bench {
    pub fn new(source_settings: &str, window_settings: &str) -> Bench {
        Bench::of(&(source(source_settings) + &window(window_settings)))
    }

    pub fn of(configuration: &str) -> Bench {
        Bench::with(configuration, Options { reports_readings: true, ..Options::default() })
    }

    pub fn with(configuration: &str, options: Options) -> Bench {
        Bench::planned(parse(configuration), options)
    }

    pub fn planned(plan: Plan, options: Options) -> Bench {
        let mut rows = MemoryRows::with_history().unwrap();
        let engine = Engine::open(&plan, &mut rows, options.clone()).unwrap();
        let now = Moment { wall: Wall(T0), mono: Mono(5000), synced: true };
        let mut bench = Bench { plan, options, rows, engine, now, elapsed: 0, boots: 0, records: Vec::new() };
        bench.input(Input::Start { boot: "0", paused: false });
        bench
    }

    pub fn input(&mut self, input: Input) -> &mut Bench {
        let Bench { engine, rows, now, .. } = self;
        if !matches!(input, Input::Start { .. }) {
            while engine.revise(rows).unwrap() || engine.work(rows, *now).unwrap() {}
        }
        engine.handle(rows, *now, input).unwrap();
        while engine.is_busy() {
            engine.work(rows, *now).unwrap();
        }
        rows.history().unwrap().tidy(engine.now()).unwrap();
        let origin = Origin { gateway: "test".into(), store: 1 };
        for output in self.engine.output() {
            if let Output::Record(record, _) = output {
                let json = record.to_json(&origin).unwrap();
                // `tail` and the Parquet files read a record back.
                serde_json::from_str::<tidegate::record::Publication>(&json).expect(&json);
                self.records.push(serde_json::from_str(&json).unwrap());
            }
        }
        self
    }

    /// Lets time pass without telling the engine.
    pub fn skip_to(&mut self, time: f64) -> &mut Bench {
        let passed = Span(millis(time) - self.elapsed);
        assert!(passed >= Span::ZERO, "the scenario goes back to {time}");
        (self.now.wall, self.now.mono, self.elapsed) = (self.now.wall + passed, self.now.mono + passed, millis(time));
        self
    }

    pub fn at(&mut self, time: f64) -> &mut Bench {
        self.skip_to(time).input(Input::Tick)
    }

    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>) -> &mut Bench {
        self.input(Input::Message {
            source: 0,
            message: TopicMessage { topic, payload: payload.as_ref(), retained: false },
            connected_for: Span::HOUR,
        })
    }

    /// A device at site `north` sends `n` with a stamp.
    pub fn send(&mut self, device: &str, stamp: f64, n: f64) -> &mut Bench {
        self.publish(&format!("north/{device}"), json!({ "ts": T0 + millis(stamp), "n": n }).to_string())
    }

    /// A device sends a 1 at each of these times, with its clock off by `skew`.
    pub fn live(&mut self, device: &str, times: impl IntoIterator<Item = i32>, skew: f64) -> &mut Bench {
        for time in times {
            self.at(time.into()).send(device, f64::from(time) + skew, 1.0);
        }
        self
    }

    pub fn step_clock(&mut self, by: f64) -> &mut Bench {
        self.now.wall = self.now.wall + Span(millis(by));
        self.input(Input::Tick)
    }

    pub fn commit(&mut self) -> &mut Bench {
        self.engine.flush(&mut self.rows).unwrap();
        self
    }

    /// Starts a new engine on the committed rows.
    pub fn restart(&mut self) -> &mut Bench {
        self.commit();
        self.engine = Engine::open(&self.plan, &mut self.rows, self.options.clone()).unwrap();
        self.input(Input::Start { boot: &self.boots.to_string(), paused: false })
    }

    /// The power is off until `time`, and the wall clock is then off by `error`.
    pub fn reboot(&mut self, time: f64, error: f64) -> &mut Bench {
        self.skip_to(time);
        (self.now.mono, self.now.wall, self.boots) = (Mono(9000), Wall(T0 + millis(time + error)), self.boots + 1);
        self.restart()
    }

    pub fn reconfigure(&mut self, configuration: &str) -> &mut Bench {
        self.plan = parse(configuration);
        self.restart().input(Input::Tick)
    }

    /// Goes on as if the state had just been restored from a backup.
    pub fn restore(&mut self) -> &mut Bench {
        self.engine.adopt_after_restore(&self.plan, &mut self.rows).unwrap();
        self
    }

    pub fn end(&mut self) -> &mut Bench {
        self.input(Input::End).input(Input::Tick)
    }

    /// The windows since the last call, as "key start..end pane revision: sum".
    pub fn windows(&mut self) -> Vec<String> {
        let records = std::mem::take(&mut self.records);
        let describe = |window: &Value| {
            let (key, pane, revision) = (text(&window["key"]), text(&window["pane"]), &window["revision"]);
            let sum = window["fields"]["n"]["sum"].as_f64().unwrap();
            format!("{key} {}..{} {pane} r{revision}: {sum}", seconds(&window["start"]), seconds(&window["end"]))
        };
        of_type(&records, "window").map(describe).collect()
    }

    /// The times of the records of one type.
    pub fn times(&self, kind: &str) -> Vec<f64> {
        of_type(&self.records, kind).map(|record| seconds(&record["time"])).collect()
    }

    pub fn notes(&self, rule: &str) -> Vec<String> {
        notes(&self.records, rule)
    }

    /// One aggregate of `n` in the final windows of `w`, by the second in which they start. Epochs and keys are added
    /// up.
    pub fn figures(&self, aggregate: &str) -> Vec<(f64, f64)> {
        let mut sums = std::collections::BTreeMap::<i64, f64>::new();
        for window in final_windows(&self.records).into_iter().filter(|window| window["rule"] == "w") {
            let figure =
                window["fields"]["n"][aggregate].as_f64().unwrap_or_else(|| panic!("no {aggregate} in {window}"));
            *sums.entry(int(&window["start"])).or_default() += figure;
        }
        sums.into_iter().map(|(start, sum)| (seconds(&start.into()), (sum * 1e6).round() / 1e6)).collect()
    }

    pub fn sum_of(&self, aggregate: &str) -> f64 {
        (self.figures(aggregate).iter().map(|(_, figure)| figure).sum::<f64>() * 1e4).round() / 1e4
    }

    /// The reasons of the rejections.
    pub fn reasons(&self) -> Vec<String> {
        of_type(&self.records, "rejected").map(|record| text(&record["reason"])).collect()
    }

    pub fn epochs(&self) -> usize {
        of_type(&self.records, "window")
            .map(|window| int(&window["epoch"]))
            .collect::<std::collections::BTreeSet<_>>()
            .len()
    }
}

pub fn parse(configuration: &str) -> Plan {
    tidegate::config::parse(configuration).unwrap_or_else(|error| panic!("{error}"))
}

/// The records of a replay.
pub fn replay(configuration: &str, raw: Option<&str>, input: &[u8]) -> Vec<Value> {
    let (options, mut output) = (tidegate::replay::Options { readings: true, raw: raw.map(Into::into) }, Vec::new());
    let summary = tidegate::replay::run(&parse(configuration), options, input, &mut output).unwrap();
    assert_eq!(summary.first_bad_line, None);
    serde_json::Deserializer::from_slice(&output).into_iter().map(Result::unwrap).collect()
}

pub fn hex(text: &str) -> Vec<u8> {
    text.replace(' ', "")
        .as_bytes()
        .chunks(2)
        .map(|pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap())
        .collect()
}

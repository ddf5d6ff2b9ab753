//! Feeds an engine with a fuzzer's bytes. Whatever they are, it must neither panic nor fail.

use tidegate::engine::{Engine, Input, Options};
use tidegate::plan::Plan;
use tidegate::storage::MemoryRows;
use tidegate::time::{Moment, Mono, Span, Wall};

/// Separates the reads of a stream, and the messages.
pub const SEPARATOR: u8 = 0xF5;

/// A plan for each of the settings, with one source that has `common` too.
pub fn plans(common: &str, settings: &[&str]) -> Vec<Plan> {
    let plan = |own: &&str| {
        let window = "[[window]]\nname = \"w\"\ntype = \"tumbling\"\nsize = \"1m\"";
        tidegate::config::parse(&format!("[[source]]\nname = \"in\"\n{common}\n{own}\n{window}")).unwrap()
    };
    settings.iter().map(plan).collect()
}

pub fn run<'a>(plan: &Plan, inputs: impl Iterator<Item = Input<'a>>) {
    let mut rows = MemoryRows::default();
    let mut engine = Engine::open(plan, &mut rows, Options::default()).unwrap();
    let mut now = Moment { wall: Wall(1_767_225_600_000), mono: Mono(0), synced: true };
    for input in [Input::Start { boot: "0", paused: false }].into_iter().chain(inputs) {
        (now.wall, now.mono) = (now.wall + Span(300), now.mono + Span(300));
        engine.handle(&mut rows, now, input).unwrap();
        while engine.is_busy() {
            engine.work(&mut rows, now).unwrap();
        }
    }
}

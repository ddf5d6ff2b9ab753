//! Turns a running engine's inputs into the lines of a capture.

use super::capture::CaptureLine;
use crate::engine::Input;
use crate::model::time::{Moment, Span};
use crate::plan::Plan;

/// The kinds of input that set a lasting state in the engine. A capture must begin by restoring that state.
#[derive(Clone, Copy, PartialEq)]
enum StateKind {
    Start,
    Intake,
    /// Silence is counted from when a source came back, so both its last `Up` and its last `Down` are kept.
    Up,
    Down,
}

#[derive(Default)]
pub(crate) struct Recorder {
    sources: Vec<String>,
    /// The latest line of each kind and source, in the order of the inputs.
    state_lines: Vec<(StateKind, CaptureLine<'static>)>,
    /// Whether there has been any input other than ticks and state changes.
    has_had_data: bool,
    /// The wall clock's lead over monotonic time, and whether the clock was synchronised, as of the last line.
    last_clock: Option<(Span, bool)>,
    /// A timer may have made a record since the last line.
    owes_tick: bool,
}

impl Recorder {
    pub fn new(plan: &Plan) -> Recorder {
        let mut recorder = Recorder::default();
        recorder.replan(plan);
        recorder
    }

    pub fn replan(&mut self, plan: &Plan) {
        self.sources = plan.sources.iter().map(|source| source.name.clone()).collect();
        self.state_lines.retain(|(_, line)| line.source.as_ref().is_none_or(|name| self.sources.contains(name)));
    }

    /// Tracks the state that a capture begins with. Call this for every input, even while no capture is running.
    pub fn note(&mut self, now: Moment, input: &Input) {
        let kind = match input {
            // A new engine starts paused, and is started again once it may take readings.
            Input::Start { paused: true, .. } => {
                self.state_lines.clear();
                StateKind::Start
            }
            Input::Start { .. } | Input::OutboxFull(_) => StateKind::Intake,
            Input::SourceUp { .. } => StateKind::Up,
            Input::SourceDown { .. } => StateKind::Down,
            Input::Tick => return,
            _ => {
                self.has_had_data = true;
                return;
            }
        };
        let Some(line) = CaptureLine::of(now, input, &self.sources).map(CaptureLine::into_owned) else { return };
        let last = self.state_lines.iter().rfind(|(_, other)| other.source == line.source);
        let is_repeat = last.is_some_and(|(last_kind, _)| *last_kind == kind);
        if line.source.is_some() && is_repeat {
            return;
        }
        self.state_lines.retain(|(other_kind, other)| *other_kind != kind || other.source != line.source);
        self.state_lines.push((kind, line));
    }

    pub fn note_record(&mut self) {
        self.owes_tick = true;
    }

    /// The lines that a capture begins with. If the engine has had no data yet, the lines keep their original times, so
    /// that a replay follows the engine from its very start.
    pub fn prelude(&mut self, now: Moment) -> Vec<String> {
        self.last_clock = None;
        let restamp = |line: &CaptureLine<'static>| if self.has_had_data { line.clone().at(now) } else { line.clone() };
        let lines = self.state_lines.iter().map(|(_, line)| restamp(line));
        lines.filter_map(|line| serde_json::to_string(&line).ok()).collect()
    }

    /// The line for an input. A tick is left out, unless the clock has changed or a timer may have made a record.
    pub fn line(&mut self, now: Moment, input: &Input) -> Option<String> {
        let clock = Some((now.wall.as_event_time().lead_over(now.mono), now.synced));
        let has_clock_changed = self.last_clock != clock;
        self.last_clock = clock;
        let owes_tick = std::mem::take(&mut self.owes_tick);
        if matches!(input, Input::Tick) && !has_clock_changed && !owes_tick {
            return None;
        }
        serde_json::to_string(&CaptureLine::of(now, input, &self.sources)?).ok()
    }
}

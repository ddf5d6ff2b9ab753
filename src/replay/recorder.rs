//! Turns a running engine's inputs into the lines of a capture.

use super::capture::CaptureLine;
use crate::engine::Input;
use crate::model::time::{Moment, Span};
use crate::plan::Plan;

/// An input that sets a state, which a capture must begin with.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Start,
    Intake,
    /// A source's silence counts from its return, so it needs both.
    Up,
    Down,
}

#[derive(Default)]
pub(crate) struct Recorder {
    sources: Vec<String>,
    /// The latest line on each subject, in their order.
    standing: Vec<(Subject, CaptureLine<'static>)>,
    /// Some input has been more than that.
    has_heard: bool,
    /// The wall clock's lead and whether it was set, as the last line has them.
    told: Option<(Span, bool)>,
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
        self.standing.retain(|(_, line)| line.source.as_ref().is_none_or(|name| self.sources.contains(name)));
    }

    /// It is told of every input, whether or not anyone captures.
    pub fn note(&mut self, now: Moment, input: &Input) {
        let subject = match input {
            // A new engine starts paused, and is started again once it may take readings.
            Input::Start { paused: true, .. } => {
                self.standing.clear();
                Subject::Start
            }
            Input::Start { .. } | Input::Paused(_) => Subject::Intake,
            Input::SourceUp { .. } => Subject::Up,
            Input::SourceDown { .. } => Subject::Down,
            Input::Tick => return,
            _ => return self.has_heard = true,
        };
        let Some(line) = CaptureLine::of(now, input, &self.sources).map(CaptureLine::into_owned) else { return };
        let last = self.standing.iter().rfind(|(_, other)| other.source == line.source);
        if line.source.is_some() && last.is_some_and(|(own, _)| *own == subject) {
            return;
        }
        self.standing.retain(|(own, other)| (*own, &other.source) != (subject, &line.source));
        self.standing.push((subject, line));
    }

    pub fn note_record(&mut self) {
        self.owes_tick = true;
    }

    /// An engine that has heard nothing yet can be followed from its very start.
    pub fn prelude(&mut self, now: Moment) -> Vec<String> {
        self.told = None;
        let lines =
            self.standing.iter().map(|(_, line)| if self.has_heard { line.clone().at(now) } else { line.clone() });
        lines.filter_map(|line| serde_json::to_string(&line).ok()).collect()
    }

    /// Absent for a tick that tells nothing.
    pub fn line(&mut self, now: Moment, input: &Input) -> Option<String> {
        let clock = Some((now.wall.as_event_time().lead_over(now.mono), now.synced));
        let is_news = std::mem::replace(&mut self.told, clock) != clock;
        if !std::mem::take(&mut self.owes_tick) && !is_news && matches!(input, Input::Tick) {
            return None;
        }
        serde_json::to_string(&CaptureLine::of(now, input, &self.sources)?).ok()
    }
}

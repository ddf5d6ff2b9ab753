//! Runs a capture or a plain file through the engine on virtual time. A replay opens no connection, port or state file.

mod capture;
mod recorder;

use std::convert::Infallible;
use std::io::{self, BufRead, Read, Write};

use capture::CaptureLine;

use crate::decode::Framing;
use crate::engine::{self, Engine, Input, Output};
use crate::model::record::{Correction, Origin, Record};
use crate::model::time::{Moment, Mono, Wall};
use crate::plan::Plan;
use crate::storage::{MemoryRows, Rows, StateError};

pub use crate::engine::Counters;
pub use crate::model::notice::Notice;
pub(crate) use recorder::Recorder;

/// The largest payload, written with JSON's longest escapes, fits in a line of this length.
const MAX_LINE_BYTES: u64 = 64 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What `tidegate replay` takes as flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Add a `reading` record for each reading.
    pub readings: bool,
    /// The input is a plain file of this source's frames, not a capture.
    pub raw: Option<String>,
}

/// Why a replay ended early.
#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    /// The options don't fit the plan.
    #[error("{0}")]
    Usage(String),
    /// The input could not be read.
    #[error("can't read the input: {0}")]
    Read(io::Error),
    /// The records could not be written.
    #[error("can't write the records: {0}")]
    Write(io::Error),
    /// The engine had an internal error.
    #[error(transparent)]
    State(#[from] StateError),
}

/// The totals of a replay.
#[derive(Debug, Default)]
pub struct Summary {
    /// What became of the readings, over all sources.
    pub counters: Counters,
    /// The counters of each source, in the order of the plan.
    pub sources: Vec<Counters>,
    /// The counters of each rule.
    pub rules: Vec<Counters>,
    /// The likely mistakes in the configuration that the input has shown.
    pub notices: Vec<Notice>,
    /// How many records were written.
    pub records: u64,
    /// How many lines of the capture were invalid, and were skipped.
    pub bad_lines: u64,
    /// The number of the first invalid line, and what is wrong with it.
    pub first_bad_line: Option<(u64, String)>,
}

/// Replays `input`, and writes the records to `output` as JSON lines.
pub fn run(plan: &Plan, options: Options, input: impl BufRead, mut output: impl Write) -> Result<Summary, ReplayError> {
    let summary = run_into(plan, options, input, &mut |record, origin| {
        let mut json = record.to_json(origin)?;
        json.push('\n');
        output.write_all(json.as_bytes())
    })?;
    output.flush().map_err(ReplayError::Write)?;
    Ok(summary)
}

type TakeRecord<'a> = &'a mut dyn FnMut(Box<Record>, &Origin) -> io::Result<()>;

/// Replays `input`, and gives each record to `output`.
pub(crate) fn run_into(
    plan: &Plan,
    options: Options,
    input: impl BufRead,
    output: TakeRecord,
) -> Result<Summary, ReplayError> {
    let raw = options.raw.as_deref().map(|name| find_source(plan, name)).transpose().map_err(ReplayError::Usage)?;
    // Without a clock nothing is a repeat, so only a rule that takes late readings needs the history.
    let needs_history = raw.is_none() || plan.rules.iter().any(|rule| rule.kind.takes_late());
    let mut rows = if needs_history { MemoryRows::with_history()? } else { MemoryRows::default() };
    // All state is in memory anyway, so a small cache would only cost time.
    let settings =
        engine::Options { cache_bytes: 256 << 20, reports_readings: options.readings, has_clock: raw.is_none() };
    let mut replay = Replay {
        engine: Engine::open(plan, &mut rows, settings)?,
        origin: Origin { gateway: plan.gateway.id.clone(), store: 0 },
        corrections: Vec::new(),
        last_record: 0,
        pending: Vec::new(),
        summary: Summary::default(),
        now: None,
        rows,
        output,
    };
    match raw {
        Some(source) => match &plan.sources[source].decoding.framing {
            Framing::Pause(_) => {
                return Err(ReplayError::Usage(
                    "the source's frames end at a pause, which a plain file doesn't show; replay a capture".into(),
                ));
            }
            framing => replay.read_plain_file(source, framing.file_end(), input)?,
        },
        None => replay.read_capture(plan, input)?,
    }
    if let Some(now) = replay.now {
        replay.handle_input(now, Input::End)?;
        replay.handle_input(now, Input::Tick)?;
    }
    Ok(Summary {
        sources: replay.engine.source_counters(),
        rules: replay.engine.rule_counters(),
        counters: replay.engine.counters(),
        notices: replay.engine.notices(None),
        ..replay.summary
    })
}

fn find_source(plan: &Plan, name: &str) -> Result<usize, String> {
    plan.source_index(name).ok_or_else(|| {
        let names: Vec<&str> = plan.sources.iter().map(|source| source.name.as_str()).collect();
        format!("the configuration has no source {name:?}; it has `{}`", names.join("`, `"))
    })
}

struct Replay<'a> {
    engine: Engine,
    rows: MemoryRows,
    origin: Origin,
    corrections: Vec<Correction>,
    last_record: u64,
    /// Reused for the engine's output.
    pending: Vec<Output>,
    summary: Summary,
    now: Option<Moment>,
    output: TakeRecord<'a>,
}

impl Replay<'_> {
    fn read_plain_file(&mut self, source: usize, frame_end: &[u8], mut input: impl BufRead) -> Result<(), ReplayError> {
        let now = Moment { wall: Wall(0), mono: Mono(0), synced: true };
        loop {
            let bytes = input.fill_buf().map_err(ReplayError::Read)?;
            if bytes.is_empty() {
                // The file's last line is whole even without a line end.
                return self.handle_input(now, Input::Bytes { source, peer: "", bytes: frame_end });
            }
            let length = bytes.len();
            self.handle_input(now, Input::Bytes { source, peer: "", bytes })?;
            input.consume(length);
        }
    }

    fn read_capture(&mut self, plan: &Plan, mut input: impl BufRead) -> Result<(), ReplayError> {
        let mut buffer = Vec::new();
        for number in 1.. {
            buffer.clear();
            let length =
                input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut buffer).map_err(ReplayError::Read)?;
            if length == 0 {
                break;
            }
            let text = buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&buffer).trim_ascii();
            if text.is_empty() {
                continue;
            }
            match CaptureLine::parse(text) {
                Ok(line) => match line.input(plan) {
                    Ok(input) => self.handle_input(line.moment(self.now), input)?,
                    Err(reason) => self.count_bad_line(number, reason),
                },
                Err(reason) => self.count_bad_line(number, reason),
            }
        }
        Ok(())
    }

    fn count_bad_line(&mut self, number: u64, reason: String) {
        self.summary.bad_lines += 1;
        self.summary.first_bad_line.get_or_insert((number, reason));
    }

    fn handle_input(&mut self, now: Moment, input: Input) -> Result<(), ReplayError> {
        let is_first = self.now.is_none();
        self.now = Some(now);
        if !matches!(input, Input::Start { .. }) {
            if is_first {
                self.engine.handle(&mut self.rows, now, Input::Start { boot: "", paused: false })?;
            }
            while self.engine.revise(&mut self.rows)? || self.engine.work(&mut self.rows, now)? {
                self.write_records()?;
            }
        }
        self.engine.handle(&mut self.rows, now, input)?;
        self.write_records()
    }

    fn write_records(&mut self) -> Result<(), ReplayError> {
        if let Some(history) = self.rows.history() {
            history.tidy(self.engine.now())?;
        }
        self.pending.extend(self.engine.output());
        for output in self.pending.drain(..) {
            match output {
                Output::Request(_) => {}
                Output::ClockSet(steps) => {
                    for (unsynced_period, step) in steps {
                        // Every record so far has been written.
                        let from = self.last_record + 1;
                        let recut = self.engine.recut(&mut self.rows, unsynced_period, step, None)?;
                        self.corrections.push(Correction { unsynced_period, step, from, except: Vec::new(), recut });
                    }
                }
                Output::Record(mut record, mark) => {
                    self.last_record = record.sequence;
                    if let Some(mark) = mark {
                        let is_recut = |known: &Correction| {
                            known.unsynced_period == mark.unsynced_period
                                && mark.is_recut(record.body.address().0, known)
                        };
                        if record.body.version().is_some() && self.corrections.iter().any(is_recut) {
                            continue;
                        }
                        let find =
                            |period| Ok(self.corrections.iter().find(|known| known.unsynced_period == period).cloned());
                        let Ok(()) = mark.correct::<Infallible>(&mut record, find);
                    }
                    (self.output)(record, &self.origin).map_err(ReplayError::Write)?;
                    self.summary.records += 1;
                }
            }
        }
        Ok(())
    }
}

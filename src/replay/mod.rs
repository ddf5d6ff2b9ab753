//! Runs a capture or a plain file through the engine on virtual time. It opens no connection, port or state.

mod capture;
mod recorder;

use std::convert::Infallible;
use std::io::{self, BufRead, Read, Write};

use capture::CaptureLine;

use crate::engine::{self, Engine, Input, Output};
use crate::model::record::{Correction, Origin};
use crate::model::time::{Moment, Mono, Wall};
use crate::plan::Plan;
use crate::storage::{MemoryRows, StateError};

pub use crate::engine::Counters;
pub(crate) use recorder::Recorder;

/// The largest payload, written with JSON's longest escapes, fits in a line of this length.
const LONGEST_LINE: u64 = 64 << 20;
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
    /// The engine has met a fault of its own.
    #[error(transparent)]
    State(#[from] StateError),
}

/// What a replay came to.
#[derive(Debug, Default)]
pub struct Summary {
    /// Where the readings went, in all.
    pub counters: Counters,
    /// The same for each source, in the order of the plan.
    pub sources: Vec<Counters>,
    /// The same for each rule.
    pub rules: Vec<Counters>,
    /// How many records were written.
    pub records: u64,
    /// Lines of the capture that were no input, and were passed over.
    pub bad_lines: u64,
    /// The first of them, and what is wrong with it.
    pub first_bad_line: Option<(u64, String)>,
}

/// Writes the records as JSON lines.
pub fn run(plan: &Plan, options: Options, input: impl BufRead, output: impl Write) -> Result<Summary, ReplayError> {
    let raw = options.raw.as_deref().map(|name| find_source(plan, name)).transpose().map_err(ReplayError::Usage)?;
    let mut rows = MemoryRows::default();
    // All state is in memory anyway, so a small cache would only cost time.
    let settings =
        engine::Options { cache_bytes: 256 << 20, reports_readings: options.readings, has_clock: raw.is_none() };
    let mut replay = Replay {
        engine: Engine::open(plan, &mut rows, settings)?,
        origin: Origin { gateway: plan.gateway.id.clone(), store: 0 },
        corrections: Vec::new(),
        summary: Summary::default(),
        now: None,
        rows,
        output,
    };
    match raw {
        Some(source) => replay.plain_file(source, plan.sources[source].decoding.framing.end(), input)?,
        None => replay.capture(plan, input)?,
    }
    if let Some(now) = replay.now {
        replay.feed(now, Input::End)?;
        replay.feed(now, Input::Tick)?;
    }
    replay.output.flush().map_err(ReplayError::Write)?;
    let (sources, rules) = (replay.engine.source_counters(), replay.engine.rule_counters());
    Ok(Summary { counters: replay.engine.counters(), sources, rules, ..replay.summary })
}

fn find_source(plan: &Plan, name: &str) -> Result<usize, String> {
    plan.source_index(name).ok_or_else(|| {
        let names: Vec<&str> = plan.sources.iter().map(|source| source.name.as_str()).collect();
        format!("the configuration has no source {name:?}; it has `{}`", names.join("`, `"))
    })
}

struct Replay<W> {
    engine: Engine,
    rows: MemoryRows,
    origin: Origin,
    corrections: Vec<Correction>,
    summary: Summary,
    now: Option<Moment>,
    output: W,
}

impl<W: Write> Replay<W> {
    fn plain_file(&mut self, source: usize, frame_end: &[u8], mut input: impl BufRead) -> Result<(), ReplayError> {
        let now = Moment { wall: Wall(0), mono: Mono(0), synced: true };
        loop {
            let bytes = input.fill_buf().map_err(ReplayError::Read)?;
            let length = bytes.len();
            // The file's last line is whole even without a line end.
            self.feed(now, Input::Bytes { source, peer: "", bytes: if length == 0 { frame_end } else { bytes } })?;
            if length == 0 {
                return Ok(());
            }
            input.consume(length);
        }
    }

    fn capture(&mut self, plan: &Plan, mut input: impl BufRead) -> Result<(), ReplayError> {
        let mut buffer = Vec::new();
        for number in 1.. {
            buffer.clear();
            if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut buffer).map_err(ReplayError::Read)? == 0 {
                break;
            }
            let text = buffer.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&buffer).trim_ascii();
            if text.is_empty() {
                continue;
            }
            let fault = match CaptureLine::parse(text) {
                Ok(line) => match line.input(plan) {
                    Ok(input) => self.feed(line.moment(self.now), input).map(|()| None)?,
                    Err(fault) => Some(fault),
                },
                Err(fault) => Some(fault),
            };
            if let Some(fault) = fault {
                self.summary.bad_lines += 1;
                self.summary.first_bad_line.get_or_insert((number, fault));
            }
        }
        Ok(())
    }

    fn feed(&mut self, now: Moment, input: Input) -> Result<(), ReplayError> {
        let is_first = self.now.replace(now).is_none();
        if !matches!(input, Input::Start { .. }) {
            if is_first {
                self.engine.handle(&mut self.rows, now, Input::Start { boot: "", paused: false })?;
            }
            while self.engine.work(&mut self.rows, now)? {
                self.write_records()?;
            }
        }
        self.engine.handle(&mut self.rows, now, input)?;
        self.write_records()
    }

    fn write_records(&mut self) -> Result<(), ReplayError> {
        for output in self.engine.output() {
            match output {
                Output::ClockSet(steps) => {
                    // Every record so far has been written, and records are numbered from one.
                    let correction = |(unsynced_period, step)| Correction {
                        unsynced_period,
                        step,
                        from: self.summary.records + 1,
                        except: Vec::new(),
                    };
                    self.corrections.extend(steps.into_iter().map(correction));
                }
                Output::Record(mut record, mark) => {
                    if let Some(mark) = mark {
                        let find =
                            |period| Ok(self.corrections.iter().find(|known| known.unsynced_period == period).cloned());
                        let Ok(()) = mark.correct::<Infallible>(&mut record, find);
                    }
                    let mut json = record.to_json(&self.origin).map_err(StateError::from)?;
                    json.push('\n');
                    self.output.write_all(json.as_bytes()).map_err(ReplayError::Write)?;
                    self.summary.records += 1;
                }
            }
        }
        Ok(())
    }
}

//! `tidegate replay`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, IsTerminal, Read, Write};
use std::path::Path;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::CliError;
use super::table::Table;
use crate::config;
use crate::connector::sink::preview::Preview;
use crate::function::Registry;
use crate::model::record::Publication;
use crate::replay::{self, Options, ReplayError};
use crate::util::escape;

const BUFFER_BYTES: usize = 64 << 10;

/// The bar is hidden if the records go to a terminal: they would tear the bar, and they show progress well enough.
fn progress_bar(length: Option<u64>) -> ProgressBar {
    if io::stdout().is_terminal() {
        return ProgressBar::hidden();
    }
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{wide_bar} {bytes} of {total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}"),
    };
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

pub(super) fn run(
    config: &Path,
    registry: Registry,
    mut options: Options,
    sink: Option<&str>,
    input: &Path,
) -> Result<(), CliError> {
    let plan = config::load_for_replay_with(config, registry)?;
    let name = input.display();
    let (reader, length): (Box<dyn Read>, _) = match input.to_str() {
        Some("-") => (Box::new(io::stdin().lock()), None),
        _ => {
            let file = File::open(input).map_err(|error| format!("can't read {name}: {error}"))?;
            let length = file.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
            (Box::new(file), length)
        }
    };
    let raw = options.raw.as_deref().and_then(|raw| plan.source_index(raw));
    if raw.is_some_and(|index| plan.sources[index].decoding.time.is_none()) {
        _ = writeln!(
            io::stderr(),
            "note: the source has no `time`, and a plain file no arrival times, so every reading is at time 0"
        );
    }
    let reader = BufReader::with_capacity(BUFFER_BYTES, progress_bar(length).wrap_read(reader));
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut failures = None;
    let outcome = match sink {
        Some(name) => {
            let mut preview = Preview::new(&plan, name, &mut output)?;
            options.readings |= plan.sends("reading");
            let outcome = replay::run_into(&plan, options, reader, &mut |record, origin| {
                preview.take(Publication { origin: origin.clone(), record: *record })
            });
            let outcome = outcome.and_then(|summary| preview.finish().map(|()| summary).map_err(ReplayError::Write));
            failures = preview.first_failure.map(|first| (first, preview.failures));
            outcome
        }
        None => replay::run(&plan, options, reader, output),
    };
    let summary = match outcome {
        Err(ReplayError::Write(error)) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        outcome => outcome?,
    };
    let sources = plan.sources.iter().map(|source| source.name.as_str()).zip(summary.sources);
    let rules = plan.rules.iter().map(|rule| rule.name.as_str()).zip(summary.rules);
    _ = Table::of_counters(sources, rules).print(&mut io::stderr());
    _ = writeln!(io::stderr(), "readings: {}. Records: {}", summary.counters, summary.records);
    for notice in &summary.notices {
        _ = writeln!(io::stderr(), "warning: {}", escape::for_terminal(&notice.to_string()));
    }
    if let Some(((number, reason), count)) = failures {
        return Err(format!(
            "record {number}: {}\nrecords that would be dead letters: {count}",
            escape::for_terminal(&reason)
        )
        .into());
    }
    match summary.first_bad_line {
        Some((number, fault)) => {
            Err(format!("{name}:{number}: {fault}\nlines passed over: {}", summary.bad_lines).into())
        }
        None => Ok(()),
    }
}

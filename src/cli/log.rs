//! Where the program's log goes.

use std::io;

use tracing_subscriber::prelude::*;

/// Whether systemd has connected standard error to the journal.
fn is_stderr_the_journal() -> bool {
    let Ok(stream) = rustix::fs::fstat(io::stderr()) else { return false };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))
}

/// Logs to the journal, with priorities, if standard error leads there, and otherwise to standard error. Returns
/// whether the log goes to the journal.
pub(super) fn start() -> bool {
    let journal = if is_stderr_the_journal() { tracing_journald::layer().ok() } else { None };
    let journal = journal.map(|layer| {
        use tracing_journald::{Priority, PriorityMappings};
        layer.with_priority_mappings(PriorityMappings { info: Priority::Informational, ..PriorityMappings::new() })
    });
    let is_journal = journal.is_some();
    let plain = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    tracing_subscriber::registry()
        .with(tracing::level_filters::LevelFilter::INFO)
        .with(journal)
        .with((!is_journal).then_some(plain))
        // A program with its own functions may have its own log, too.
        .try_init()
        .ok();
    is_journal
}

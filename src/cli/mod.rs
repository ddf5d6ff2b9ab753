//! The command line. A command's results go to standard output, and all else to standard error.

mod backfill;
mod backup;
mod demo;
mod follow;
mod history;
#[cfg(test)]
mod manual;
mod outbox;
mod query;
mod replay;
mod show;
mod table;
mod time;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueHint};
use tracing_subscriber::prelude::*;

use crate::config::{self, ConfigError};
use crate::daemon::admin::control::devices::{MAX_SORTED, Order, Query};
use crate::daemon::admin::control::{ControlClient, Request, SYSTEM_CONFIG};
use crate::daemon::event_loop::tap::Filter;
use crate::daemon::{self, DaemonError};
use crate::function::Registry;
use crate::plan::Plan;
use crate::replay::{Options, ReplayError};

/// An IoT edge gateway: sensor readings in over MQTT and serial ports, windows by each device's own time, aggregates
/// upstream.
#[derive(Parser)]
#[command(name = "tidegate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon with simulated devices; needs no broker, hardware or configuration
    Demo,
    /// Run the daemon
    Run(Config),
    /// Validate a configuration
    Check(Config),
    /// Print the hash of a password, for a user of the listener
    HashPassword,
    /// Run a capture or a file of readings through a configuration, on virtual time
    Replay {
        #[command(flatten)]
        config: Config,
        /// Also print each reading as it is given its time
        #[arg(long)]
        readings: bool,
        /// INPUT is a plain file of this source's lines, not a capture
        #[arg(long, value_name = "SOURCE")]
        raw: Option<String>,
        /// Print the messages that this sink would send, in place of the records
        #[arg(long, value_name = "SINK")]
        sink: Option<String>,
        /// The file to read, or - for standard input
        input: PathBuf,
    },
    /// Make the running daemon read its configuration again
    Reload(Config),
    /// Show the sources and sinks, where the readings went, the backlog and the disk
    Status(ClientArgs),
    /// Show devices and their clocks
    Devices {
        #[command(flatten)]
        args: ClientArgs,
        /// Show this device alone
        #[arg(conflicts_with_all = ["search", "source", "sort", "limit", "all"])]
        id: Option<String>,
        /// Only those with this in their names
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only those of this source
        #[arg(long)]
        source: Option<String>,
        /// Put the worst first, by this
        #[arg(long, value_enum, default_value_t)]
        sort: Order,
        /// Show so many at most
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=i64::from(MAX_SORTED)))]
        limit: u16,
        /// Show every device, by source and name
        #[arg(long, conflicts_with_all = ["sort", "limit"])]
        all: bool,
    },
    /// Show the open windows, the state and the timers of one key
    State {
        #[command(flatten)]
        args: ClientArgs,
        /// The name of a window, a function or a query
        rule: String,
        /// A device, or the name of a group
        key: String,
    },
    /// Show the recent rejections, and then readings, records and rejections as they happen
    Tail {
        #[command(flatten)]
        args: ClientArgs,
        /// Only those of this source
        #[arg(long)]
        source: Option<String>,
        /// Only those of this device or group
        #[arg(long)]
        device: Option<String>,
        /// Only these types of record
        #[arg(long = "type", value_name = "TYPE", value_delimiter = ',', value_parser = crate::model::record::TYPES)]
        types: Vec<String>,
        /// Stop after the recent rejections
        #[arg(long)]
        recent: bool,
    },
    /// Write the daemon's input to a file that `replay` takes, until Ctrl-C
    Capture {
        #[command(flatten)]
        config: Config,
        /// A new file, or - for standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Show the records that wait or were set aside; export, retry or drop them
    Outbox {
        #[command(flatten)]
        args: ClientArgs,
        #[command(subcommand)]
        action: Option<outbox::Action>,
    },
    /// Print or export the readings that the gateway has kept
    History(history::HistoryArgs),
    /// Run SQL over the readings that the gateway has kept
    Query(query::QueryArgs),
    /// Work out a window rule's past windows from the history, and send them in the place of what upstream has
    Backfill(backfill::BackfillArgs),
    /// Write a copy of the running daemon's state, backlog and history to one file
    Backup {
        #[command(flatten)]
        config: Config,
        /// A new file
        file: PathBuf,
    },
}

#[derive(Args)]
struct Config {
    /// The configuration
    #[arg(long, short, global = true, value_name = "FILE", value_hint = ValueHint::FilePath, default_value = SYSTEM_CONFIG)]
    config: PathBuf,
}

/// A question for the running daemon.
#[derive(Args)]
struct ClientArgs {
    #[command(flatten)]
    config: Config,
    /// Print JSON, one line for each item
    #[arg(long, global = true)]
    json: bool,
}

impl ClientArgs {
    fn send(&self, request: &Request) -> Result<ControlClient, CliError> {
        Ok(ControlClient::ask(&self.config.config, request)?)
    }

    /// Sends a request. With `--json`, prints the answer as it is and returns `None`. Otherwise the caller reads the
    /// answer.
    fn unless_json(&self, request: &Request) -> Result<Option<ControlClient>, CliError> {
        let client = self.send(request)?;
        if self.json {
            follow::copy(client, io::stdout().lock(), Ok)?;
            return Ok(None);
        }
        Ok(Some(client))
    }
}

#[derive(Debug, thiserror::Error)]
enum CliError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("error: {0}")]
    Daemon(#[from] DaemonError),
    #[error("error: {0}")]
    Replay(#[from] ReplayError),
    #[error("error: can't write the output: {0}")]
    Output(#[from] io::Error),
    #[error("error: {0}")]
    Other(String),
    #[error("error: {0}")]
    Usage(String),
}

impl From<String> for CliError {
    fn from(reason: String) -> CliError {
        CliError::Other(reason)
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."))
}

/// Writes a file that only its owner can read. It gets its name once it is whole, and never replaces another.
fn write_new_file<T>(path: &Path, write: impl FnOnce(&File) -> Result<T, CliError>) -> Result<T, CliError> {
    let failed = |error: io::Error| CliError::Other(format!("can't create {}: {error}", path.display()));
    if path.symlink_metadata().is_ok() {
        return Err(format!("{} exists already; name a new file", path.display()).into());
    }
    let draft = tempfile::Builder::new().prefix(".tidegate").tempfile_in(folder_of(path)).map_err(failed)?;
    let outcome = write(draft.as_file())?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path).map_err(|error| failed(error.error))?;
    File::open(folder_of(path))?.sync_all()?;
    Ok(outcome)
}

/// Whether systemd has connected standard error to the journal.
fn is_stderr_the_journal() -> bool {
    let Ok(stream) = rustix::fs::fstat(io::stderr()) else { return false };
    std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))
}

/// Logs to the journal, with priorities, if standard error leads there, and otherwise to standard error. Returns
/// whether the log goes to the journal.
fn start_log() -> bool {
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

/// Runs the command that the program's arguments name.
///
/// It exits with 2 for a mistake in the configuration or the arguments, and with 1 for any other failure.
pub fn main() -> ExitCode {
    main_with(Registry::default())
}

/// As [`main`], for a program with its own types of function. `run`, `check`, `replay` and `reload` all know them.
///
/// ```no_run
/// use tidegate::function::{Call, Function, Outcome, Registry, Sample};
/// use tidegate::serde_json::json;
///
/// struct Echo;
///
/// impl Function for Echo {
///     fn on_reading(&self, call: &mut dyn Call, sample: &Sample) -> Outcome {
///         call.emit(json!({ "temp": sample.reading.number("temp") }))
///     }
/// }
///
/// fn main() -> std::process::ExitCode {
///     tidegate::cli::main_with(Registry::default().with("echo", |_params| Ok(Echo)))
/// }
/// ```
pub fn main_with(registry: Registry) -> ExitCode {
    let command = Cli::parse().command;
    let is_journal = start_log();
    let failure = match execute(command, registry) {
        Err(CliError::Output(error)) if error.kind() == ErrorKind::BrokenPipe => return ExitCode::SUCCESS,
        Ok(()) => return ExitCode::SUCCESS,
        Err(failure) => failure,
    };
    if is_journal {
        tracing::error!("{failure}");
    } else {
        _ = writeln!(io::stderr(), "{failure}");
    }
    match failure {
        CliError::Config(_)
        | CliError::Usage(_)
        | CliError::Daemon(DaemonError::NoStateDir)
        | CliError::Replay(ReplayError::Usage(_)) => 2.into(),
        _ => ExitCode::FAILURE,
    }
}

fn execute(command: Command, registry: Registry) -> Result<(), CliError> {
    match command {
        Command::Demo => Ok(demo::run()?),
        Command::Run(Config { config }) => run(&config, registry),
        Command::Check(Config { config }) => check(&config, registry),
        Command::HashPassword => hash_password(),
        Command::Replay { config, readings, raw, sink, input } => {
            replay::run(&config.config, registry, Options { readings, raw }, sink.as_deref(), &input)
        }
        Command::Reload(Config { config }) => {
            let report = ControlClient::ask(&config, &Request::Reload)?.all::<String>()?.concat();
            Ok(writeln!(io::stdout(), "{}", report)?)
        }
        Command::Status(args) => show::status(&args),
        Command::Devices { args, id: Some(id), .. } => show::device(&args, &id),
        Command::Devices { args, id: None, search, source, sort, limit, all } => {
            let query =
                Query { search: search.unwrap_or_default(), source, order: sort, limit: (!all).then_some(limit) };
            show::devices(&args, &Request::Devices(query))
        }
        Command::State { args, rule, key } => show::state(&args, &rule, &key),
        Command::Tail { args, source, device, types, recent } => {
            follow::tail(&args, &Request::Tail { filter: Filter { source, device, types }, follows: !recent })
        }
        Command::Capture { config, file } => follow::capture(&config.config, &file),
        Command::Outbox { args, action } => outbox::run(&args, action),
        Command::History(args) => history::run(args),
        Command::Query(args) => query::run(args),
        Command::Backfill(args) => backfill::run(args),
        Command::Backup { config, file } => backup::run(&config.config, &file),
    }
}

fn run(config: &Path, registry: Registry) -> Result<(), CliError> {
    let plan = config::load_with(config, registry)?;
    if discards_all_readings(&plan) {
        tracing::warn!("{NO_RULES}");
    }
    Ok(daemon::run(&plan, Some(config), async {})?)
}

fn discards_all_readings(plan: &Plan) -> bool {
    plan.rules.is_empty() && !plan.sends("reading")
}

const NO_RULES: &str =
    "there is no [[window]], [[function]] or [[query]], so readings are counted but nothing is made of them";

fn check(config: &Path, registry: Registry) -> Result<(), CliError> {
    let plan = config::load_with(config, registry)?;
    let counts = [
        (plan.sources.len(), "source"),
        (plan.rules.iter().filter(|rule| !rule.is_inner()).count(), "rule"),
        (plan.sinks.len(), "sink"),
    ];
    let counts = counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
    _ = writeln!(io::stdout(), "{} is valid: {}", config.display(), counts.join(", "));
    if discards_all_readings(&plan) {
        _ = writeln!(io::stderr(), "note: {NO_RULES}");
    }
    Ok(())
}

fn hash_password() -> Result<(), CliError> {
    let password = if io::stdin().is_terminal() {
        rpassword::prompt_password("Password: ").map(String::into_bytes)
    } else {
        // Piped bytes may be a binary password, so only a line ending at their very end is no part of it.
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(io::stdin(), u16::MAX.into()), &mut bytes)
            .map(|_| bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(&bytes).into())
    };
    let hash = match password {
        Ok(password) if password.is_empty() => Err("the password is empty".into()),
        Ok(password) => crate::util::password::hash(&password),
        Err(error) => Err(format!("can't read the password: {error}")),
    };
    _ = writeln!(io::stdout(), "{}", hash?);
    Ok(())
}

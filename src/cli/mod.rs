//! The command line. A command's results go to standard output, and all else to standard error.

mod backfill;
mod backup;
mod demo;
mod follow;
mod history;
mod log;
#[cfg(test)]
mod manual;
mod new_file;
mod outbox;
mod password;
mod query;
mod replay;
mod run;
mod show;
mod table;
mod time;

use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueHint};

use crate::config::ConfigError;
use crate::daemon::DaemonError;
use crate::daemon::admin::control::devices::{MAX_SORTED, Order, Query};
use crate::daemon::admin::control::{ControlClient, Request, SYSTEM_CONFIG};
use crate::daemon::event_loop::tap::Filter;
use crate::function::Registry;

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
        /// Show at most this many devices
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
    let is_journal = log::start();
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
        Command::Run(Config { config }) => run::run(&config, registry),
        Command::Check(Config { config }) => run::check(&config, registry),
        Command::HashPassword => password::run(),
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

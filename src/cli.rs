//! The command line. Records go to standard output, and everything else to standard error.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};

use crate::config::{self, ConfigError};
use crate::daemon::{self, DaemonError};
use crate::plan::Plan;
use crate::replay::{self, ReplayError};

/// An IoT edge gateway: sensor readings in over MQTT and serial ports, windows by each device's own time, aggregates
/// upstream.
#[derive(Parser)]
#[command(version)]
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
        /// The file to read, or - for standard input
        input: PathBuf,
    },
}

#[derive(Args)]
struct Config {
    /// The configuration
    #[arg(long, short, value_name = "FILE", default_value = "/etc/tidegate/tidegate.toml")]
    config: PathBuf,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("error: {0}")]
    Daemon(#[from] DaemonError),
    #[error("error: {0}")]
    Replay(#[from] ReplayError),
    #[error("error: {0}")]
    Input(String),
}

/// Exits 2 for a mistake in the configuration or the arguments, and 1 for any other failure.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false).init();
    let outcome = match command {
        Command::Demo => crate::demo::run().map_err(Failure::from),
        Command::Run(Config { config }) => run(&config),
        Command::Check(Config { config }) => check(&config),
        Command::HashPassword => hash_password(),
        Command::Replay { config, readings, raw, input } => {
            replay(&config.config, replay::Options { readings, raw }, &input)
        }
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    _ = writeln!(io::stderr(), "{failure}");
    match failure {
        Failure::Config(_) | Failure::Daemon(DaemonError::NoStateDir) | Failure::Replay(ReplayError::Usage(_)) => {
            2.into()
        }
        _ => ExitCode::FAILURE,
    }
}

fn run(config: &Path) -> Result<(), Failure> {
    let plan = config::load(config)?;
    if is_pointless(&plan) {
        tracing::warn!("{NO_RULES}");
    }
    Ok(daemon::run(&plan, async {})?)
}

fn is_pointless(plan: &Plan) -> bool {
    plan.rules.is_empty() && !plan.sinks.iter().any(|sink| sink.selection.takes_type("reading"))
}

const NO_RULES: &str = "there is no [[window]] or [[function]], so readings are counted but nothing is made of them";

fn check(config: &Path) -> Result<(), Failure> {
    let plan = config::load(config)?;
    let counts = [(plan.sources.len(), "source"), (plan.rules.len(), "rule"), (plan.sinks.len(), "sink")];
    let counts = counts.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
    _ = writeln!(io::stdout(), "{} is valid: {}", config.display(), counts.join(", "));
    if is_pointless(&plan) {
        _ = writeln!(io::stderr(), "note: {NO_RULES}");
    }
    Ok(())
}

fn hash_password() -> Result<(), Failure> {
    let password = match io::stdin().is_terminal() {
        true => rpassword::prompt_password("Password: "),
        false => io::stdin().lines().next().unwrap_or(Ok(String::new())),
    };
    let hash = match password {
        Ok(password) if password.is_empty() => Err("the password is empty".into()),
        Ok(password) => crate::password::hash(&password),
        Err(error) => Err(format!("can't read the password: {error}")),
    };
    _ = writeln!(io::stdout(), "{}", hash.map_err(Failure::Input)?);
    Ok(())
}

fn replay(config: &Path, options: replay::Options, input: &Path) -> Result<(), Failure> {
    let plan = config::load_for_replay(config)?;
    let name = input.display();
    let reader: Box<dyn BufRead> = match input.to_str() {
        Some("-") => Box::new(io::stdin().lock()),
        _ => {
            let file = File::open(input).map_err(|error| Failure::Input(format!("can't read {name}: {error}")))?;
            Box::new(BufReader::with_capacity(64 << 10, file))
        }
    };
    if options
        .raw
        .as_deref()
        .and_then(|raw| plan.source_index(raw))
        .is_some_and(|at| plan.sources[at].decoding.time.is_none())
    {
        _ = writeln!(
            io::stderr(),
            "note: the source has no `time`, and a plain file no arrival times, so every reading is at time 0"
        );
    }
    let summary = match replay::run(&plan, options, reader, BufWriter::with_capacity(64 << 10, io::stdout().lock())) {
        Err(ReplayError::Write(error)) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
        outcome => outcome?,
    };
    _ = writeln!(io::stderr(), "readings: {}. Records: {}", summary.tally, summary.records);
    match summary.first_bad_line {
        Some((number, fault)) => {
            Err(Failure::Input(format!("{name}:{number}: {fault}\nlines passed over: {}", summary.bad_lines)))
        }
        None => Ok(()),
    }
}

//! `tidegate outbox`.

use std::io::{self, IsTerminal, Write};

use clap::{Args, Subcommand};

use super::show::ago;
use super::table::{Table, or_dash};
use super::{CliError, ClientArgs, follow};
use crate::daemon::admin::control::{Request, SinkRecords};
use crate::gateway::RecordSelector;
use crate::util::readable::size;

#[derive(Subcommand)]
pub(super) enum Action {
    /// Print a sink's waiting records, as JSON lines
    Export(Which),
    /// Queue a sink's set-aside records again
    Retry {
        /// The name of the sink
        sink: String,
    },
    /// Delete a sink's waiting records for good
    Drop {
        #[command(flatten)]
        which: Which,
        /// Don't ask
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
pub(super) struct Which {
    /// The name of the sink
    sink: String,
    /// Those that were set aside, and not those that wait
    #[arg(long)]
    set_aside: bool,
}

impl Which {
    fn selector(self) -> RecordSelector {
        RecordSelector { sink: self.sink, is_dead_letter: self.set_aside, before: u64::MAX }
    }
}

pub(super) fn run(args: &ClientArgs, action: Option<Action>) -> Result<(), CliError> {
    let (request, done) = match action {
        None => return summary(args),
        Some(Action::Export(which)) => {
            return follow::copy(args.send(&Request::Export(which.selector()))?, io::stdout().lock(), Ok);
        }
        Some(Action::Retry { sink }) => (Request::Retry(Which { sink, set_aside: true }.selector()), "queued"),
        Some(Action::Drop { which, yes: true }) => (Request::Drop(which.selector()), "dropped"),
        Some(Action::Drop { which, yes: false }) => (Request::Drop(confirm(args, which.selector())?), "dropped"),
    };
    let count: u64 = args.send(&request)?.all::<u64>()?.iter().sum();
    let told =
        if args.json { serde_json::json!({ done: count }).to_string() } else { format!("records {done}: {count}") };
    Ok(writeln!(io::stdout(), "{told}")?)
}

/// Asks before a drop. Returns `selector` narrowed to the records that the operator was told of.
fn confirm(args: &ClientArgs, selector: RecordSelector) -> Result<RecordSelector, CliError> {
    let sinks = args.send(&Request::Outbox)?.all::<SinkRecords>()?;
    let Some(records) = sinks.iter().find(|records| records.sink == selector.sink) else {
        return Err(format!("there is no sink {:?}", selector.sink).into());
    };
    let (count, kind) =
        if selector.is_dead_letter { (&records.set_aside, "set-aside") } else { (&records.waiting, "waiting") };
    let what = format!("{} {kind} records of sink `{}`", count.records, selector.sink);
    if !io::stdin().is_terminal() {
        return Err(format!("this would delete {what} for good; to do that, add --yes").into());
    }
    write!(io::stderr(), "Delete {what} for good? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(RecordSelector { before: records.before, ..selector }),
        _ => Err("nothing was dropped".to_owned().into()),
    }
}

fn summary(args: &ClientArgs) -> Result<(), CliError> {
    let Some(client) = args.unless_json(&Request::Outbox)? else { return Ok(()) };
    let mut table = Table::new(["sink", ">waiting", ">size", ">oldest", ">set aside", "last reason"]);
    for SinkRecords { sink, removed, waiting, set_aside, .. } in client.all()? {
        table.add([
            if removed { format!("{sink} (removed)") } else { sink },
            waiting.records.to_string(),
            size(waiting.bytes),
            or_dash(waiting.oldest.map(ago)),
            set_aside.records.to_string(),
            or_dash(set_aside.last_reason),
        ]);
    }
    Ok(table.print(&mut io::stdout().lock())?)
}

//! `tidegate backfill`.

use std::io::{self, Write};

use clap::Args;

use super::{CliError, Config, time};
use crate::daemon::admin::control::{ControlClient, Request};
use crate::model::time::EventTime;
use crate::util::readable;

#[derive(Args)]
pub(super) struct BackfillArgs {
    #[command(flatten)]
    config: Config,
    /// The name of a window, or of a query that has one
    rule: String,
    /// From this date, time or age on, such as 2026-03-01, "2026-03-01 14:30" or 2d
    #[arg(long, value_name = "T", value_parser = time::parse)]
    from: EventTime,
    /// Up to this date, time or age
    #[arg(long, value_name = "T", value_parser = time::parse, default_value = "now")]
    to: EventTime,
}

pub(super) fn run(BackfillArgs { config, rule, from, to }: BackfillArgs) -> Result<(), CliError> {
    time::check_order(from, to)?;
    let mut client = ControlClient::ask(&config.config, &Request::Backfill { rule: rule.clone(), from, to })?;
    while let Some((from, to)) = client.next::<(EventTime, EventTime)>()? {
        let (from, to) = (readable::time(from.0), readable::time(to.0));
        writeln!(
            io::stdout(),
            "the daemon is working out the windows of `{rule}` from {from} to {to}; `tidegate status` says `revising` until it is done"
        )?;
    }
    Ok(())
}
